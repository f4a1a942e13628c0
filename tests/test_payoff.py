"""The rule for when a call of SciPy or xarray is worth a compilation."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from poolkit._switch import payoff
from poolkit._switch.payoff import NOT_YET, SMALL


def outcomes(savings, exact):
    kernel = object()
    return [payoff.reason_to_decline(kernel, saving, exact=exact, compilation=1) for saving in savings]


@pytest.mark.parametrize("exact", [True, False])
def test_a_kernel_is_compiled_once_its_calls_would_have_repaid_that(exact):
    assert outcomes([2, 0.001, 0], exact) == [None, None, SMALL]
    assert outcomes([0.25] * 5, exact) == [NOT_YET] * 3 + [None] * 2
    assert outcomes([0.75], exact) == outcomes([0.75], exact) == [NOT_YET]


def test_on_a_worker_the_rounding_does_not_depend_on_earlier_calls():
    savings = [0.05] * 30 + [2, 0.05, 0.25]
    with ThreadPoolExecutor(1) as pool:
        rounded, exact = (pool.submit(outcomes, savings, each).result() for each in (False, True))
    assert rounded == [NOT_YET] * 30 + [None, NOT_YET, None]
    assert exact == outcomes(savings, True)


def test_calls_on_workers_do_not_count_for_the_main_thread():
    def call(exact):
        return payoff.reason_to_decline(call, 0.75, exact=exact, compilation=1)

    with ThreadPoolExecutor(1) as pool:
        list(pool.map(call, [True, False] * 2))
    assert call(False) == NOT_YET
