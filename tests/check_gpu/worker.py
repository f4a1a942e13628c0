"""The process that runs one stage's checks, up to the first that fails. Its output tells the supervisor."""

import contextlib
import faulthandler
import importlib
import json
import pkgutil
import sys
import traceback

from .stages import Stage

EVENT = "check-gpu event: "
PASSED, FAILED, SKIPPED, NOT_RUN = "passed", "FAILED", "skipped", "not run"
NOTED = ""  # for facts, which neither pass nor fail

FINDS_GPU = {
    "torch": lambda torch: torch.cuda.is_available(),
    "cupy": lambda cupy: cupy.cuda.is_available(),
    "jax": lambda jax: jax.default_backend() == "gpu",
}


class Session:
    def __init__(self, settled, patience):
        self.settled, self.patience = set(settled), patience

    def _tell(self, *event):
        print(f"\n{EVENT}{json.dumps(event)}", flush=True)

    def plan(self, names):
        self._tell("planned", list(names))

    def start(self, name):
        self._tell("started", name)
        # This timer needs no help from Python, so it also ends a wait inside the driver.
        faulthandler.dump_traceback_later(self.patience, exit=True, file=sys.__stderr__)

    def end(self, name, outcome, text=""):
        faulthandler.cancel_dump_traceback_later()
        self._tell("ended", name, outcome, text)

    def run(self, checks, success=PASSED):
        """`checks` maps names to functions, which may return text for the report."""
        self.plan(checks)
        for name, check in checks.items():
            if name not in self.settled:
                self.start(name)
                try:
                    self.end(name, success, check() or "")
                except Exception:
                    self.end(name, FAILED, traceback.format_exc())
                    return


def lack_of(name):
    """Why a library cannot be used, if so. One that is there but broken raises, which is a failure."""
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name not in (name, name.partition(".")[0]):
            raise
        return f"{name} is not installed"
    return f"{name} finds no GPU" if name in FINDS_GPU and not FINDS_GPU[name](module) else None


def main(fields, settled, simulated):
    faulthandler.enable()
    stage = Stage(*fields)
    session = Session(settled, stage.patience)
    with pkgutil.resolve_name("simulated_gpu:installed")() if simulated else contextlib.nullcontext():
        if lacks := list(filter(None, map(lack_of, stage.needs))):
            session.plan([])
            session.end(f"this stage: {', '.join(lacks)}", SKIPPED)
        else:
            pkgutil.resolve_name(stage.runner)(session, *stage.arguments)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
