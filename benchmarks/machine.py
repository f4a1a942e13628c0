"""What the benchmark runs on."""

import os
import platform
import time
from pathlib import Path

TOLERABLE_OTHER_CORES = 0.1


def load_warning(other_cores: float | None) -> str:
    """A sentence to follow another, or nothing if the machine was quiet."""
    if (other_cores or 0) <= TOLERABLE_OTHER_CORES:
        return ""
    return f" **Other processes kept {other_cores:.1f} cores busy meanwhile, so these times are unreliable.**"


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class OtherLoad:
    """Watches for other work on the machine.

    One busy neighbour can push two spinning OpenMP threads onto the same core. A 0.1 ms copy then takes 8 ms.
    """

    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._seconds_at_start = self._seconds()

    def cores(self) -> float | None:
        """The mean number of cores that others used. Our own children count as others until they end."""
        seconds = self._seconds()
        if seconds is None or self._seconds_at_start is None:
            return None
        return max(0, seconds - self._seconds_at_start) / (time.perf_counter() - self._start)

    @staticmethod
    def _seconds() -> float | None:
        path = Path("/proc/stat")
        if not path.exists():
            return None
        # Stolen time is what a virtual machine's host gave to its other guests.
        user, nice, system, _, _, _, _, stolen = map(int, path.read_text().split()[1:9])
        return (user + nice + system + stolen) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def describe_processor() -> str:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    flags = fields.get("flags", fields.get("Features", "")).split()
    names = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}
    vectors = next((name for flag, name in names.items() if flag in flags), platform.machine())
    # A virtual machine may give all generations one name.
    model = f"family {fields['cpu family']}, model {fields['model']}, " if "cpu family" in fields else ""
    return f"{fields.get('model name', platform.processor())} ({model}{vectors}, {usable_cores()} cores)"
