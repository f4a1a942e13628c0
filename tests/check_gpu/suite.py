"""Runs a sample of the test suite on the GPU, each test as one check."""

import zlib

import pytest

from .worker import FAILED, PASSED, SKIPPED


def run(session, *arguments):
    options = ["--gpu", "--examples=0.2", "--exitfirst", "--capture=no", "--tb=short", "-qq", "--color=no"]
    plugins_off = ["-p", "no:cacheprovider", "-p", "no:faulthandler"]
    raise SystemExit(pytest.main([*options, *plugins_off, *arguments], [Relay(session)]))


class Relay:
    def __init__(self, session):
        self.session, self.reports = session, []

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        # Shuffled, so that if time runs out, what did run is still a fair sample.
        items.sort(key=lambda item: zlib.crc32(item.nodeid.encode()))
        self.session.plan(item.nodeid for item in items)
        items[:] = [item for item in items if item.nodeid not in self.session.settled]

    def pytest_runtest_logstart(self, nodeid):
        self.reports.clear()
        self.session.start(nodeid)

    def pytest_runtest_logreport(self, report):
        self.reports.append(report)

    def pytest_runtest_logfinish(self, nodeid):
        outcomes = {report.outcome for report in self.reports}
        outcome = FAILED if "failed" in outcomes else SKIPPED if "skipped" in outcomes else PASSED
        self.session.end(nodeid, outcome, "".join(report.longreprtext for report in self.reports))
