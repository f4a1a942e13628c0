"""The driver's handle on one library's process."""

import os
import subprocess
import sys
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from .libraries import Library

ROOT = Path(__file__).resolve().parent.parent
TIMEOUT_SECONDS = 300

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


class LibraryProcess:
    """Runs a `worker.Worker`, which sleeps between requests. After a crash, the next request restarts it."""

    def __init__(self, library: Library, device: str, allocator: str) -> None:
        self.library = library
        self._device = device
        self._environment = environment(allocator) | library.environment
        self._start()

    def request(self, method: str, *arguments: object) -> Any:
        if self._process.returncode is not None:
            self._start()
        return self._exchange(method, *arguments)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()

    def _start(self) -> None:
        self._connection, their_end = Pipe()
        with their_end:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-X",
                    "faulthandler",
                    "-m",
                    f"{__package__}.worker",
                    str(their_end.fileno()),
                ],
                env=self._environment,
                pass_fds=[their_end.fileno()],
                stdout=sys.stderr,  # Standard output is the report's.
            )
        try:
            self.version, self.hardware = self._exchange("open", self.library, self._device)
        except LibraryError:
            self.stop()
            raise

    def _exchange(self, method: str, *arguments: object) -> Any:
        try:
            self._connection.send((method, *arguments))
            if not self._connection.poll(TIMEOUT_SECONDS):
                self.stop()
                raise LibraryError(f"No answer in {TIMEOUT_SECONDS} s")
            result, failure = self._connection.recv()
        except (EOFError, ConnectionError):
            self.stop()
            raise LibraryError(f"The process ended with status {self._process.returncode}") from None
        if failure:
            raise LibraryError(*failure)
        return result
