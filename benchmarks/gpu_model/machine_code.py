"""What NVIDIA's assembler makes of a kernel, and how often a thread runs each of its instructions."""

import collections
import functools
import hashlib
import importlib.metadata
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

_ENTRY = ".visible .entry"
_LABEL = re.compile(r"(\.L_x_\d+):")
_INSTRUCTION = re.compile(r"\s+/\*[0-9a-f]+\*/\s+(?:@!?U?P\d\s+)?(\w+)(.*)")

# A division branches round a call to its slow path, which is no longer than this.
_LONGEST_DETOUR = 8


class Instruction(NamedTuple):
    opcode: str
    target: int | None  # of a branch


class MachineCode(NamedTuple):
    listing: str
    registers: int
    instructions: list[Instruction]

    @property
    def first_barrier(self) -> int:
        """Its place among the instructions, or their end."""
        opcodes = [each.opcode for each in self.instructions]
        return opcodes.index("BAR") if "BAR" in opcodes else len(opcodes)

    def weights(self, loads: float, shared_loads: float = 0) -> list[float]:
        """How often each instruction is run by a thread that makes so many global and shared loads.

        Code outside loops counts once, even where a branch skips it. Of the innermost loops that load from
        global memory, only that with the most loads counts, as often as it takes to make the rest of the
        loads. The same goes for the other loops and shared memory.
        """
        weights = [float(each.opcode != "NOP") for each in self.instructions]
        for place in self._slow_paths():
            weights[place] = 0
        loops = self._innermost_loops()
        for opcode, made in (("LDG", loads), ("LDS", shared_loads)):
            count = functools.partial(self._count, opcode)
            loading = [loop for loop in loops if count(loop)]
            loops = [loop for loop in loops if loop not in loading]
            outside = count(range(len(weights))) - sum(map(count, loading))
            hottest = max(loading, key=count, default=None)
            for loop in loading:
                for place in loop:
                    weights[place] *= max((made - outside) / count(loop), 1) * (loop == hottest)
        return weights

    def executed(self, weights: Sequence[float], start: int = 0) -> collections.Counter[str]:
        """The sum of the weights of each opcode's instructions, from the place `start` on."""
        counts: collections.Counter[str] = collections.Counter()
        for each, weight in zip(self.instructions[start:], weights[start:], strict=True):
            counts[each.opcode] += weight
        return counts

    def _count(self, opcode: str, places: range) -> int:
        return sum(self.instructions[place].opcode == opcode for place in places)

    def _branches(self) -> list[tuple[int, int]]:
        return [(place, target) for place, (_, target) in enumerate(self.instructions) if target is not None]

    def _slow_paths(self) -> list[int]:
        skipped = [range(place + 1, target) for place, target in self._branches()]
        return [
            place
            for run in skipped
            if len(run) < _LONGEST_DETOUR and any(self.instructions[each].opcode == "CALL" for each in run)
            for place in run
        ]

    def _innermost_loops(self) -> list[range]:
        loops = [range(target, place + 1) for place, target in self._branches() if target < place]
        return [
            loop
            for loop in loops
            if not any(other != loop and other[0] in loop and other[-1] in loop for other in loops)
        ]


def assemble(kernels: Iterable[str], cache: Path) -> dict[str, MachineCode]:
    """Each kernel's code for an H100, by its PTX. Listings are kept in `cache`."""
    version = importlib.metadata.version("nvidia-cuda-nvcc")
    kept = {
        ptx: cache / f"k{hashlib.sha256((version + ptx).encode()).hexdigest()[:32]}.sass" for ptx in kernels
    }
    if missing := {path.stem: ptx for ptx, path in kept.items() if not path.exists()}:
        cache.mkdir(parents=True, exist_ok=True)
        for name, listing in _listings(missing):
            (cache / f"{name}.sass").write_text(listing)
    return {ptx: parse(path.read_text()) for ptx, path in kept.items()}


def _listings(kernels: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """All go into one module, since nvdisasm takes longer to start than to read a hundred."""
    module = [next(iter(kernels.values())).partition(_ENTRY)[0]]
    module += [re.sub(r"\bkernel", name, ptx[ptx.index(_ENTRY) :]) for name, ptx in kernels.items()]
    with tempfile.TemporaryDirectory() as folder:
        run = functools.partial(subprocess.run, cwd=folder, capture_output=True, text=True, check=True)
        Path(folder, "all.ptx").write_text("\n".join(module))
        report = run([_tool("nvcc", "ptxas"), "--verbose", "-arch=sm_90", "all.ptx", "-o", "cubin"]).stderr
        code = run([_tool("nvdisasm", "nvdisasm"), "--print-code", "--no-dataflow", "cubin"]).stdout
    reports = dict(re.findall(r"Function properties for (\w+)(.*?Used.*?\n)", report, re.DOTALL))
    for section in code.split("\n.text.")[1:]:
        name = section.partition(":")[0]
        yield name, reports[name] + section


def parse(listing: str) -> MachineCode:
    """Reads what ptxas and then nvdisasm print of a kernel, up to the subroutines that follow it."""
    lines, labels = [], {}
    for line in re.split(r"^\$", listing, flags=re.MULTILINE)[0].splitlines():
        if label := _LABEL.match(line):
            labels[label[1]] = len(lines)
        elif found := _INSTRUCTION.match(line):
            lines.append(found.groups())
    instructions = [
        Instruction(opcode, labels[re.search(r"\.L_x_\d+", rest)[0]] if opcode == "BRA" else None)
        for opcode, rest in lines
    ]
    return MachineCode(listing, int(re.search(r"Used (\d+) registers", listing)[1]), instructions)


def _tool(package: str, name: str) -> str:
    files = importlib.metadata.files(f"nvidia-cuda-{package}")
    return next(str(file.locate()) for file in files if file.name == name)
