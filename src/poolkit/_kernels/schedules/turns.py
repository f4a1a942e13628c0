"""Several compiled CPU kernels as one, in which they take turns."""

from dataclasses import dataclass

from poolkit._lang import INT64, Value, array, call_kernel, local, loop, parameter


@dataclass(frozen=True)
class InTurns:
    """In a unit of work, each kernel does the same fraction of its own units."""

    signatures: tuple[tuple[int, int], ...]  # each kernel's number of arrays, and of parameters

    def trace(self, begin: Value, end: Value) -> None:
        arguments, first = [], 0
        for kernel, (arrays, parameters) in enumerate(self.signatures):
            words = [array(first + number).number() for number in range(arrays)]
            words += [parameter(("value", kernel, number)) for number in range(parameters)]
            arguments.append(local(len(words) * INT64.size))
            for place, word in enumerate(words):
                arguments[-1].advance(place, INT64.size).store(word)
            first += arrays
        for turn in loop(begin, end):
            for kernel, pointer in enumerate(arguments):
                work, turns = parameter(("work", kernel)), parameter("turns")
                start, stop = turn * work // turns, (turn + 1) * work // turns
                call_kernel(parameter(("code", kernel)), start, stop, pointer)
