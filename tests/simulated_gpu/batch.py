"""Runs some blocks of a launch at once, with one NumPy operation for all threads at an instruction."""

from collections import defaultdict

import numpy as np

from .faults import Fault
from .meetings import is_meeting, may_proceed
from .program import EXITS
from .threads import WARP, Predicated, Threads

# Minutes of work, so that an endless loop fails its test in the end.
MOST_STEPS = 30_000_000


class Batch:
    """The threads that are furthest back in the text go first, so that those that parted join up again."""

    def __init__(self, launch, blocks, spaces, generator):
        self.program, self.block_size = launch.program, launch.threads
        self.spaces, self.generator = spaces, generator
        self.size = len(blocks) * self.block_size
        self.has_ended = np.zeros(self.size, bool)
        thread = np.tile(np.arange(self.block_size, dtype=np.uint32), len(blocks))
        self.registers = {
            "%tid.x": thread,
            "%laneid": thread % WARP,
            "%ctaid.x": np.repeat(np.uint32(blocks), self.block_size),
            "%ntid.x": np.uint32([self.block_size]),
            "%nctaid.x": np.uint32([launch.blocks]),
        }
        # By basic block, arrays of thread numbers.
        self._ready, self._waiting = defaultdict(list), defaultdict(list)
        self._steps = 0

    @np.errstate(all="ignore")
    def run(self):
        self._ready[0].append(np.arange(self.size))
        while self._ready:
            place = min(self._ready)
            parts = self._ready.pop(place) + self._waiting.pop(place, [])
            numbers = parts[0] if len(parts) == 1 else np.sort(np.concatenate(parts), kind="stable")
            self._advance(Threads(self, numbers), place)
            if self._waiting and not self._ready:
                self._release()

    def _release(self):
        """Wakes threads whose shuffle was held up by others that have since ended."""
        for place, parts in self._waiting.items():
            meeting = self.program.blocks[place][0]
            if may_proceed(Threads(self, np.concatenate(parts)), meeting).any():
                self._ready[place] = []
                return
        raise Fault(f"only some of the threads that must meet reach {meeting.text}")

    def _advance(self, threads, place):
        """Runs the threads for as long as they stay together, and no others are further back."""
        while True:
            block = self.program.blocks[place]
            if is_meeting(block[0].opcode) and not (proceeds := may_proceed(threads, block[0])).all():
                threads.save()
                self._waiting[place].append(threads.numbers[~proceeds])
                if not proceeds.any():
                    return
                threads = Threads(self, threads.numbers[proceeds])
            routes = self._run_block(threads, block, place + 1)
            place = routes[0][0]
            if len(routes) > 1 or place is None or place >= min(self._ready, default=place + 1):
                break
            if place in self._waiting:
                break
        if any(place is not None for place, _ in routes):
            threads.save()
        for place, numbers in routes:
            if place is None:
                self.has_ended[numbers] = True
            else:
                self._ready[place].append(numbers)

    def _run_block(self, threads, block, following):
        """Pairs of the next block, or None for the end, and the threads that go there."""
        self._steps += len(block)
        if self._steps > MOST_STEPS:
            raise Fault(f"a loop that has not ended after {MOST_STEPS} instructions")
        for instruction in block:
            guard = instruction.guard and threads.read(instruction.guard, "pred")
            all_do = guard is None or guard.all()
            if instruction.execute is None:
                target = None if instruction.opcode in EXITS else self.program.labels[instruction.operands[0]]
                if all_do or not guard.any():
                    return [(target if all_do else following, threads.numbers)]
                return [(target, threads.numbers[guard]), (following, threads.numbers[~guard])]
            try:
                if all_do:
                    instruction.execute(threads, *instruction.operands)
                elif guard.any():
                    instruction.execute(Predicated(threads, guard), *instruction.operands)
            except Exception as error:
                error.add_note(f"at {instruction.text}")
                raise
            for name in instruction.last_uses:
                threads.values.pop(name, None)
        return [(following, threads.numbers)]
