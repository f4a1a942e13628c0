"""Instructions on integers, bits and predicates."""

import numpy as np

from .bits import DTYPES, UNSIGNED, pack, raw, width
from .opcodes import instruction
from .threads import CARRY

INTEGER = "(?P<kind>[su](?:16|32|64))"
WORD = "(?P<kind>[su](?:32|64))"

_FUNCTIONS = {
    "add": np.add,
    "sub": np.subtract,
    "neg": np.negative,
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
}


@instruction(f"(?P<name>add|sub|neg|abs|min|max).{INTEGER}")
@instruction("(?P<name>add|min|max).(?P<kind>[su]16x2)")
@instruction("(?P<name>and|or|xor|not).(?P<kind>pred|b16|b32|b64)")
def elementwise(threads, *operands, name, kind):
    threads.apply(_FUNCTIONS[name], kind, *operands)


@instruction("(?P<name>min|max).relu.(?P<kind>s32|s16x2)")
def extreme_or_zero(threads, *operands, name, kind):
    threads.apply(lambda a, b: np.maximum(_FUNCTIONS[name](a, b), 0), kind, *operands)


def _high_half(a, b):
    """Of a product of 64-bit integers, by long multiplication in 32-bit digits."""
    (a_high, a_low), (b_high, b_low) = ((raw(each) >> 32, raw(each) & 0xFFFFFFFF) for each in (a, b))
    first = a_high * b_low + (a_low * b_low >> 32)
    second = a_low * b_high + (first & 0xFFFFFFFF)
    high = (a_high * b_high + (first >> 32) + (second >> 32)).view(a.dtype)
    # Read as unsigned, a negative factor is too large by 2^64.
    return high - np.where(a < 0, b, 0) - np.where(b < 0, a, 0)


@instruction(f"(?:mul|mad).(?P<part>lo|hi).{INTEGER}")
@instruction("(?:mul|mad).(?P<part>wide).(?P<kind>[su](?:16|32))")
def multiply(threads, result, a, b, addend=None, *, part, kind):
    a, b = threads.read(a, kind), threads.read(b, kind)
    if part == "lo":
        product = a * b
    elif width(a) == 64:
        product = _high_half(a, b)
    else:
        wide = f"{kind[0]}{2 * width(a)}"
        product = a.astype(DTYPES[wide]) * b.astype(DTYPES[wide])
        if part == "wide":
            kind = wide
        else:
            product = (product >> width(a)).astype(a.dtype)
    threads.write(result, product if addend is None else product + threads.read(addend, kind))


@instruction(f"(?P<name>div|rem).{INTEGER}")
def divide(threads, result, a, b, *, name, kind):
    """Towards zero. A GPU does not trap on a divisor of zero: it gives an unspecified value."""
    a, b = threads.read(a, kind), threads.read(b, kind)
    remainder = np.fmod(a, b)
    answer = remainder if name == "rem" else (a - remainder) // b
    threads.write(result, np.where(b == 0, ~b, answer))


@instruction(f"(?P<name>add|sub)(?P<takes>c)?(?P<gives>.cc)?.{WORD}")
def with_carry(threads, result, a, b, *, name, takes, gives, kind):
    a, b = raw(threads.read(a, kind)), raw(threads.read(b, kind))
    carry = threads.read(CARRY, "pred").astype(a.dtype) if takes else 0
    partial = _FUNCTIONS[name](a, b)
    total = _FUNCTIONS[name](partial, carry)
    if gives:
        wrapped = np.less if name == "add" else np.greater
        threads.write(CARRY, wrapped(partial, a) | wrapped(total, partial))
    threads.write(result, total)


@instruction("(?P<name>shl).(?P<kind>b(?:16|32|64))")
@instruction("(?P<name>shr).(?P<kind>[bsu](?:16|32|64))")
def shift(threads, result, a, count, *, name, kind):
    """As in NumPy, a count of the whole width or more shifts every bit out."""
    a = threads.read(a, kind)
    count = np.minimum(threads.read(count, "u32"), width(a)).astype(a.dtype)
    threads.write(result, a << count if name == "shl" else a >> count)


@instruction("shf.(?P<direction>l|r).(?P<mode>wrap|clamp).b32")
def funnel_shift(threads, result, low, high, count, *, direction, mode):
    both, count = pack([threads.read(low, "b32"), threads.read(high, "b32")]), threads.read(count, "u32")
    count = count & 31 if mode == "wrap" else np.minimum(count, 32)
    threads.write(result, (both << count >> 32 if direction == "l" else both >> count).astype(np.uint32))


def _field(threads, start, length, bits):
    """A bit field's start and length, cut to the register."""
    start = np.minimum(threads.read(start, "u32") & 0xFF, bits)
    length = np.minimum(threads.read(length, "u32") & 0xFF, bits - start)
    return start.astype(UNSIGNED[bits]), length.astype(UNSIGNED[bits])


@instruction(f"bfe.{WORD}")
def extract_field(threads, result, a, start, length, *, kind):
    a = threads.read(a, kind)
    is_empty = threads.read(length, "u32") & 0xFF == 0
    start, length = _field(threads, start, length, width(a))
    above = (width(a) - start - length).view(a.dtype)
    threads.write(result, np.where(is_empty, 0, a << above >> (width(a) - length).view(a.dtype)))


@instruction("bfi.(?P<kind>b32|b64)")
def insert_field(threads, result, field, into, start, length, *, kind):
    field, into = threads.read(field, kind), threads.read(into, kind)
    start, length = _field(threads, start, length, width(into))
    mask = ((1 << length) - 1) << start
    threads.write(result, into & ~mask | field << start & mask)


@instruction("(?P<name>popc|clz).(?P<kind>b32|b64)")
def count_bits(threads, result, a, *, name, kind):
    a = threads.read(a, kind)
    if name == "clz":
        for distance in (1, 2, 4, 8, 16, 32):
            a = a | a >> distance
        a = ~a
    threads.write(result, np.bitwise_count(a))


@instruction("lop3.b32")
def look_up(threads, result, a, b, c, table):
    """Bit 4a + 2b + c of the table is the answer for the bits a, b and c."""
    a, b, c = (threads.read(operand, "b32") for operand in (a, b, c))
    answer = np.zeros(1, np.uint32)
    for row in range(8):
        if table >> row & 1:
            answer = answer | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    threads.write(result, answer)


@instruction("prmt.b32")
def permute_bytes(threads, result, low, high, selectors):
    """Each of four nibbles names one of eight bytes. Its top bit asks for that byte's sign instead."""
    both, picked = pack([threads.read(low, "b32"), threads.read(high, "b32")]), []
    for place in range(4):
        selector = threads.read(selectors, "b32") >> (4 * place)
        byte = (both >> (8 * (selector & 7))).astype(np.int8)
        picked.append(byte >> np.where(selector & 8, 7, 0).astype(np.int8))
    threads.write(result, pack(picked))


@instruction("cvt(?P<saturates>.sat)?.(?P<to>[su](?:8|16|32|64)).(?P<kind>[su](?:8|16|32|64))")
def convert(threads, result, a, *, saturates, to, kind):
    a = threads.read(a, kind)
    if saturates:
        source, target = np.iinfo(a.dtype), np.iinfo(DTYPES[to])
        a = np.clip(a, max(source.min, target.min), min(source.max, target.max))
    threads.write(result, a.astype(DTYPES[to]))
