"""Instructions at which threads wait for each other: a block's barrier, and a warp's shuffle."""

import numpy as np

from .bits import poison
from .faults import Fault
from .opcodes import instruction
from .threads import WARP


def is_meeting(opcode):
    return opcode.startswith(("bar", "shfl"))


def may_proceed(threads, meeting):
    """For each of these threads, whether all that it waits for are among them."""
    batch, numbers = threads.batch, threads.numbers
    if meeting.opcode.startswith("bar"):
        blocks = numbers // batch.block_size
        return np.bincount(blocks)[blocks] == batch.block_size
    # A shuffle does not wait for threads that have ended.
    is_absent = ~batch.has_ended
    is_absent[numbers] = False
    absent = np.packbits(is_absent, bitorder="little").view(np.uint32)
    return absent[numbers // WARP] & threads.read(meeting.operands[-1], "b32") == 0


@instruction("bar(?:rier)?(?:.cta)?.sync(?:.aligned)?")
def barrier(threads, number):
    if number != 0:
        raise Fault("unknown instruction: a barrier other than 0")
    block_size = threads.batch.block_size
    threads.batch.spaces["shared"].synchronise(threads.numbers[::block_size] // block_size)


@instruction("shfl.sync.(?P<mode>up|down|bfly|idx).b32")
def shuffle(threads, results, value, step, limits, members, *, mode):
    """`limits` holds a mask that cuts the warp into segments, and under it a bound on the source's lane."""
    numbers, members = threads.numbers, threads.read(members, "b32")
    lane, step, limits = numbers % WARP, threads.read(step, "s32") % WARP, threads.read(limits, "s32")
    if not (members >> lane & 1).all():
        raise Fault("a shuffle by a thread that its mask leaves out")
    segment = limits >> 8 & 31
    bound = lane & segment | limits & 31 & ~segment
    sources = {
        "up": lane - step,
        "down": lane + step,
        "bfly": lane ^ step,
        "idx": lane & segment | step & ~segment,
    }
    is_in_range = sources[mode] >= bound if mode == "up" else sources[mode] <= bound
    source = np.where(is_in_range, sources[mode], lane)
    # What comes from a thread that takes no part is undefined.
    offered = poison(threads.batch.size, np.uint32)
    offered[numbers] = threads.read(value, "b32")
    taken = np.where(members >> source & 1, offered[numbers - lane + source], poison(1, np.uint32))
    result, in_range = results if isinstance(results, list) else (results, None)
    threads.write(result, taken)
    threads.write(in_range, is_in_range)
