"""What only a GPU has: barriers, shuffles, and inline PTX where LLVM's own instructions are much worse."""

from poolkit._lang.builder import current, isa
from poolkit._lang.types import BFLOAT16, INT32, MASK, Type, signed
from poolkit._lang.values import Value, bitcast, cast, instruction
from poolkit._lang.vectors import gather_lanes, shuffle

WARP = 32


def inline(llvm_type: str, template: str, constraints: str, *operands: object) -> str:
    """Emits an inline PTX instruction that has no side effect, and returns its result."""
    call = f'call {llvm_type} asm "{template};", "{constraints}"({", ".join(map(str, operands))})'
    return current().pure(f"{call} nounwind willreturn memory(none)")


def barrier() -> None:
    """Waits for the block's other threads, and for their stores. Every one of them must get here."""
    current().declarations["declare void @llvm.nvvm.barrier0()"] = None
    current().statement("call void @llvm.nvvm.barrier0()")


def assume(condition: Value) -> None:
    """Lets LLVM take a condition for granted, such as that a parameter has some value."""
    current().declarations["declare void @llvm.assume(i1)"] = None
    current().statement(f"call void @llvm.assume({condition})")


def opaque(value: Value) -> Value:
    """Copies 32- or 64-bit numbers so that LLVM cannot see how they were computed. ptxas drops the copy.

    LLVM turns a comparison with a select, or a select of a sum, into more selects, which run at half rate.
    """
    bits = value.type.bits
    constraints = {32: "=r,r", 64: "=l,l"}[bits]
    lanes = [shuffle(value, [lane]) for lane in range(value.lanes)]
    copies = [inline(lane.llvm_type, f"mov.b{bits} $0, $1", constraints, lane) for lane in lanes]
    return gather_lanes([(Value(value.type, 1, copy), 0) for copy in copies])


def compares_halves(element: Type) -> bool:
    """Whether a type is a 16-bit float that the chip compares without converting it."""
    return element.is_half and isa().capability >= (90 if element == BFLOAT16 else 53)


def compares_pairs(value: Value) -> bool:
    return value.lanes > 1 and compares_halves(value.type)


def compare_pairs(test: str, left: Value, right: Value) -> Value:
    """Compares 16-bit floats two at a time by PTX's `test`, and gives an int16 of all ones where it holds.

    Such a mask also selects two at once.
    """
    template = f"set.{test}.u32.{'bf16' if left.type == BFLOAT16 else 'f16'}x2 $0, $1, $2"
    masks = [
        inline("i32", template, "=r,r,r", *pair) for pair in zip(_words(left), _words(right), strict=True)
    ]
    return _from_words([Value(INT32, 1, mask) for mask in masks], signed(16), left.lanes)


def passes_or_is_nan(test: str, left: Value, right: Value) -> Value:
    """Whether one 16-bit float passes PTX's `test` against another, or is a NaN.

    The second comparison takes in the first. From LLVM's own code, ptxas would make a select for each.
    """
    kind = "bf16" if left.type == BFLOAT16 else "f16"
    one, other = (bitcast(each, signed(16)) for each in (left, right))
    nan = Value(MASK, 1, inline("i1", f"setp.nan.{kind} $0, $1, $1", "=b,h", one))
    return Value(MASK, 1, inline("i1", f"setp.{test}.or.{kind} $0, $1, $2, $3", "=b,h,h,b", one, other, nan))


def store_if(wanted: Value, address: object, value: Value, *, is_shared: bool) -> None:
    """Stores a value if a condition holds. LLVM would branch, and move all that it can behind the branch."""
    bits, parts = value.type.bits * value.lanes, _words(value)
    if bits < 32:
        parts = [cast("trunc", parts[0], signed(16))]
    registers = ", ".join(f"${2 + number}" for number in range(len(parts)))
    shape = f"v{len(parts)}.b32 [$1], {{{registers}}}" if len(parts) > 1 else f"b{bits} [$1], $2"
    template = f"@$0 st.{'shared' if is_shared else 'global'}.{shape};"
    constraints = ",".join(["b,l", *("h" if bits < 32 else "r" for _ in parts)])
    operands = ", ".join(map(str, (wanted, address, *parts)))
    current().statement(f'call void asm sideeffect "{template}", "{constraints},~{{memory}}"({operands})')


def butterfly(value: Value, distance: int) -> Value:
    """Returns the value of the thread whose number differs in this bit. The whole warp must take part."""
    builder, function = current(), "i32 @llvm.nvvm.shfl.sync.bfly.i32"
    builder.declarations[f"declare {function}(i32, i32, i32, i32)"] = None
    calls = [f"call {function}(i32 -1, {word}, i32 {distance}, i32 {WARP - 1})" for word in _words(value)]
    return _from_words([Value(INT32, 1, builder.impure(call)) for call in calls], value.type, value.lanes)


def _words(value: Value) -> list[Value]:
    """Splits a value into the 32-bit registers that hold it. The last may repeat a lane."""
    if value.type.bits >= 32:
        count = value.type.bits // 32
        lanes = [bitcast(shuffle(value, [lane]), signed(32 * count)) for lane in range(value.lanes)]
        return [cast("trunc", lane >> 32 * word, INT32) for lane in lanes for word in range(count)]
    step = 32 // value.type.bits
    picks = [min(lane, value.lanes - 1) for lane in range(value.lanes + step - 1)]
    parts = [shuffle(value, picks[first : first + step]) for first in range(0, value.lanes, step)]
    return [instruction(INT32, 1, f"bitcast {part} to i32") for part in parts]


def _from_words(words: list[Value], element: Type, lanes: int) -> Value:
    if element.bits >= 32:
        count, whole = element.bits // 32, signed(element.bits)
        shifted = [cast("zext", word, whole) << 32 * (place % count) for place, word in enumerate(words)]
        joined = [
            sum(shifted[first + 1 : first + count], shifted[first]) for first in range(0, len(words), count)
        ]
        return gather_lanes([(bitcast(each, element), 0) for each in joined])
    step = 32 // element.bits
    parts = [
        instruction(element, step, f"bitcast {word} to {isa().llvm_type(element, step)}") for word in words
    ]
    return gather_lanes([(parts[lane // step], lane % step) for lane in range(lanes)])
