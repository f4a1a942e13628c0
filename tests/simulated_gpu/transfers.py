"""Instructions that move values between registers and memory."""

import numpy as np

from .bits import DTYPES, UNSIGNED, pack, unpack
from .faults import Fault
from .opcodes import instruction

_SHAPE = "(?:.v(?P<lanes>2|4|8))?.(?P<kind>[bsu](?:8|16|32|64)|f32|f64)"


@instruction("mov.(?P<kind>pred|[bsu](?:16|32|64)|f32|f64)")
@instruction("cvta(?:.to)?.global.(?P<kind>u64)")
def move(threads, result, a, *, kind):
    if isinstance(result, list):
        parts = unpack(threads.read(a, kind), UNSIGNED[int(kind[1:]) // len(result)])
        for register, part in zip(result, parts, strict=True):
            threads.write(register, part)
    elif isinstance(a, list):
        threads.write(result, pack([threads.read(part, f"b{int(kind[1:]) // len(a)}") for part in a]))
    else:
        threads.write(result, threads.read(a, kind))


def _addresses(threads, address, size):
    is_short = getattr(address.base, "bits", 64) == 32
    addresses = threads.read(address.base, "s32" if is_short else "s64").astype(np.int64) + address.offset
    if np.bitwise_or.reduce(addresses) % size:
        raise Fault(f"a misaligned access of {size} bytes")
    return addresses


def _listed(operand):
    return operand if isinstance(operand, list) else [operand]


@instruction(f"ld.(?P<space>param|shared|local|global|global.nc){_SHAPE}")
def load(threads, results, address, *, space, lanes, kind):
    size = DTYPES[kind].itemsize * int(lanes or 1)
    rows = threads.batch.spaces[space].load(threads, _addresses(threads, address, size), size)
    for result, column in zip(_listed(results), rows.view(DTYPES[kind]).T, strict=True):
        threads.write(result, np.ascontiguousarray(column))


@instruction(f"st.(?P<space>shared|local|global){_SHAPE}")
def store(threads, address, sources, *, space, lanes, kind):
    rows = np.empty((len(threads.numbers), int(lanes or 1)), DTYPES[kind])
    for column, source in zip(rows.T, _listed(sources), strict=True):
        column[:] = threads.read(source, kind)
    rows = rows.view(np.uint8)
    addresses = threads.each(_addresses(threads, address, rows.shape[1]))
    threads.batch.spaces[space].store(threads, addresses, rows)


@instruction("atom(?:.relaxed)?(?:.gpu|.sys)?.global.exch.(?P<kind>b32|b64)")
def exchange(threads, result, address, value, *, kind):
    """Threads that meet at an address take their turns in an order that differs from launch to launch."""
    memory, size = threads.batch.spaces["global"], DTYPES[kind].itemsize
    addresses = threads.each(_addresses(threads, address, size))
    order = np.lexsort((threads.batch.generator.permutation(len(addresses)), addresses))
    given = threads.each(threads.read(value, kind))[order]
    is_first = np.append(True, np.diff(addresses[order]) != 0)
    is_last = np.roll(is_first, -1)
    taken = np.empty_like(given)
    held = memory.load(threads, addresses, size).view(given.dtype)[order, 0]
    taken[order] = np.where(is_first, held, np.roll(given, 1))
    left = np.empty_like(given)
    left[order] = given[is_last][np.cumsum(is_first) - 1]
    memory.store(threads, addresses, left[:, None].view(np.uint8))
    threads.write(result, taken)
