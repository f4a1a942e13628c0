"""The processes in which libraries are checked and timed, as their driver sees them."""

import contextlib
import os
import subprocess
import sys
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from .libraries import Library

ROOT = Path(__file__).resolve().parent.parent
TIMEOUT_SECONDS, STOPPING_SECONDS = 300, 3

# With glibc's defaults, large outputs are mapped afresh on every call. These settings, which users do not
# have, take the page faults out and leave the kernels.
REUSE_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}


def environment(allocator: str) -> dict[str, str]:
    """This process's, with the allocator's settings, and with the checkout ahead of any installed poolkit."""
    # An installed package has bytecode, so compiling Python source must not count toward a first call.
    dropped = {*REUSE_FREED_MEMORY, "PYTHONDONTWRITEBYTECODE"}
    inherited = {name: value for name, value in os.environ.items() if name not in dropped}
    search_path = [str(ROOT / "src"), str(ROOT), os.environ.get("PYTHONPATH")]
    return {
        **inherited,
        **(REUSE_FREED_MEMORY if allocator == "reuse" else {}),
        "PYTHONPATH": os.pathsep.join(filter(None, search_path)),
    }


def restart_reusing_freed_memory() -> None:
    """For a benchmark that runs in one process: malloc reads its settings only as the process starts."""
    if not REUSE_FREED_MEMORY.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment("reuse"))


class LibraryError(Exception):
    """A library raised, gave a wrong result, hung or crashed."""

    def __init__(self, summary: str, details: str = "") -> None:
        super().__init__(summary)
        self.details = details


class NoAnswerError(LibraryError):
    """A request ran out of time."""


class WorkerProcess:
    """Runs a module that calls `worker.serve`, and that sleeps between requests.

    The process starts at the first request, and again at the first after a crash.
    """

    def __init__(self, module: str, variables: dict[str, str]) -> None:
        self._module, self._variables = module, variables
        self._process: subprocess.Popen | None = None

    def request(self, method: str, *arguments: object, timeout: float = TIMEOUT_SECONDS) -> Any:
        """Calls a method of the worker. A process that does not answer in time is ended."""
        if self._process is None:
            self._start()
        try:
            self._connection.send((method, *arguments))
            if not self._connection.poll(timeout):
                self.stop()
                raise NoAnswerError(f"No answer in {timeout:.0f} s")
            result, failure = self._connection.recv()
        except (EOFError, ConnectionError):
            raise LibraryError(f"The process ended with status {self.stop()}") from None
        if failure:
            raise LibraryError(*failure)
        return result

    def stop(self) -> int | None:
        """Ends the process, and returns its exit status."""
        process, self._process = self._process, None
        if process is None:
            return None
        process.kill()
        self._connection.close()
        # One that is stuck inside a GPU's driver may never end.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(STOPPING_SECONDS)
        return process.returncode

    def _start(self) -> None:
        self._connection, their_end = Pipe()
        with their_end:
            self._process = subprocess.Popen(
                [sys.executable, "-X", "faulthandler", "-m", self._module, str(their_end.fileno())],
                env=self._variables,
                pass_fds=[their_end.fileno()],
                stdout=sys.stderr,  # Standard output is the report's.
            )


class LibraryProcess(WorkerProcess):
    """Runs a `worker.Worker` for one library."""

    def __init__(self, library: Library, device: str, allocator: str) -> None:
        super().__init__(f"{__package__}.worker", environment(allocator) | library.environment)
        self.library, self._device = library, device
        self._start()

    def _start(self) -> None:
        super()._start()
        try:
            self.version, self.hardware = self.request("open", self.library, self._device)
        except LibraryError:
            self.stop()
            raise
