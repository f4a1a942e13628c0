"""The time that each of an H100's units needs for one launch. The slowest of them is the model's time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from poolkit._geometry import ceil_divide
from simulated_gpu import Access, Imagined, Launch

from .machine_code import MachineCode

# Round figures for the SXM part. None of them was measured for this project.
MULTIPROCESSORS, SCHEDULERS, CLOCK = 132, 4, 1.7e9
MEMORY_BANDWIDTH, L2_BANDWIDTH = 3e12, 5.5e12
LATENCY, LOADS_IN_FLIGHT = 0.6e-6, 8
RESIDENT_THREADS, REGISTERS, SHARED_BYTES = 2048, 1 << 16, 228 << 10
RESERVED_SHARED_BYTES, BARRIER_CYCLES = 1 << 10, 60
WARP, LINE, SECTOR, BANKS = 32, 128, 32, 32

# More would leave a multiprocessor one block, and so nothing to run while that waits for its loads.
MOST_REGISTERS = 128

# These go to the unit for logic, which takes two cycles for a warp.
HALF_RATE = (
    *("ISETP", "FSETP", "SEL", "FSEL", "LOP3", "PLOP3", "PRMT", "SHF", "SGXT", "IADD3", "LEA", "MOV", "F2FP"),
    *("FMNMX", "HMNMX2", "IMNMX", "VIMNMX", "VIMNMX3", "P2R", "R2P"),
)

_SAMPLED_BLOCKS = 12


class Estimate(NamedTuple):
    seconds: dict[str, float]  # by unit
    registers: int

    @property
    def time(self) -> float:
        return max(self.seconds.values())

    @property
    def limit(self) -> str:
        return max(self.seconds, key=self.seconds.__getitem__)


def estimate(launch: Launch, code: MachineCode, contents: Imagined | None = None) -> Estimate:
    sample = np.unique(np.random.default_rng(0).integers(0, launch.blocks, _SAMPLED_BLOCKS))
    accesses, scale = launch.footprint(sample, contents), launch.blocks / len(sample)
    in_memory = [each for each in accesses if each.space == "global"]
    warps = launch.blocks * launch.threads // WARP

    def loads_from(space: str) -> float:
        loads = [each for each in accesses if (each.kind, each.space) == ("load", space)]
        return scale * sum(len(np.unique(each.threads // WARP)) for each in loads) / warps

    loads_per_thread = loads_from("global")
    weights = code.weights(loads_per_thread, loads_from("shared"))
    executed, waiting = code.executed(weights), code.executed(weights, start=code.first_barrier)
    # From its first barrier on, a block asks nothing of memory, and yet keeps its place from the next block.
    on_chip = waiting.total() * launch.threads / (WARP * SCHEDULERS) + waiting["BAR"] * BARRIER_CYCLES
    resident = min(
        RESIDENT_THREADS // launch.threads,
        REGISTERS // (launch.threads * 8 * ceil_divide(code.registers, 8)),
        SHARED_BYTES // (launch.program.sizes["shared"] + RESERVED_SHARED_BYTES),
    )
    waves = max(launch.blocks / (MULTIPROCESSORS * resident), 1)
    cycle = 1 / (MULTIPROCESSORS * CLOCK)
    seconds = {
        "memory": sum(stop - start for start, stop in launch.bounds) / MEMORY_BANDWIDTH,
        "L2": scale * SECTOR * sectors(in_memory, launch.threads) / L2_BANDWIDTH,
        "L1": (scale * sum(map(l1_cycles, accesses)) + warps * executed["SHFL"]) * cycle,
        "issue": warps * executed.total() * cycle / SCHEDULERS,
        "logic": warps * 2 * sum(executed[opcode] for opcode in HALF_RATE) * cycle / SCHEDULERS,
        "latency": waves * (max(loads_per_thread / LOADS_IN_FLIGHT, 1) * LATENCY + on_chip / CLOCK),
    }
    return Estimate(seconds, code.registers)


def l1_cycles(access: Access) -> int:
    """A warp's access takes a cycle for each line, or in shared memory for each word of its busiest bank."""
    if access.space == "global":
        return len(_distinct(access, WARP, LINE))
    words = np.arange(ceil_divide(access.size, 4))[:, None] + _distinct(access, WARP, 4)
    warps, warp = np.unique(words >> 44, return_inverse=True)
    by_bank = np.bincount(
        (warp.reshape(words.shape) * BANKS + words % BANKS).ravel(), None, len(warps) * BANKS
    )
    return int(by_bank.reshape(-1, BANKS).max(axis=1).sum())


def sectors(accesses: Sequence[Access], block: int) -> int:
    """L1 keeps what a block has loaded, but passes each of a warp's stores on."""
    loaded = [_distinct(each, block, SECTOR) for each in accesses if each.kind == "load"]
    stored = [_distinct(each, WARP, SECTOR) for each in accesses if each.kind == "store"]
    return len(np.unique(np.concatenate([[], *loaded]))) + sum(map(len, stored))


def _distinct(access: Access, threads: int, size: int) -> np.ndarray:
    """One number for each piece of memory of this size that each group of this many threads touches."""
    return np.unique(
        (access.threads.astype(np.int64) // threads << 44) + access.addresses // size % (1 << 44)
    )
