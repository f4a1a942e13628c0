"""Instructions that compare and select."""

import numpy as np

from .bits import UNSIGNED, pack
from .floats import FLOAT, widened
from .opcodes import instruction

_ORDERS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_UNSIGNED_ORDERS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_JOINS = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}

_ORDER = "|".join(_ORDERS)
_FLOAT_TEST = f"(?P<test>(?:{_ORDER})u?|num|nan)"
_INTEGER_TEST = f"(?P<test>{_ORDER}|lo|ls|hi|hs)"
_JOIN = "(?:.(?P<join>and|or|xor))?"
_INTEGER = "(?P<kind>[bsu](?:16|32|64))"


def _compare(test, a, b):
    """A test that ends in u holds if either side is NaN. The others then fail, ne among them."""
    if a.dtype.kind in "iu":
        return _ORDERS[_UNSIGNED_ORDERS.get(test, test)](a, b)
    a, b = widened(a), widened(b)
    is_unordered = np.isnan(a) | np.isnan(b)
    if test in ("nan", "num"):
        return is_unordered if test == "nan" else ~is_unordered
    return np.where(is_unordered, test.endswith("u"), _ORDERS[test[:2]](a, b))


def _answers(threads, a, b, test, kind):
    lanes = zip(threads.read_lanes(a, kind), threads.read_lanes(b, kind), strict=True)
    return [_compare(test, *sides) for sides in lanes]


def _joined(threads, answers, join, other):
    return [_JOINS[join](answer, threads.read(other, "pred")) for answer in answers] if join else answers


@instruction(f"setp.{_INTEGER_TEST}{_JOIN}.{_INTEGER}")
@instruction(f"setp.{_FLOAT_TEST}{_JOIN}.{FLOAT}")
def set_predicate(threads, results, a, b, other=None, *, test, join, kind):
    """A second result is the upper lane's answer, or for one lane the opposite answer."""
    results = results if isinstance(results, list) else [results]
    answers = _answers(threads, a, b, test, kind)
    if len(answers) < len(results):
        answers.append(~answers[0])
    for result, answer in zip(results, _joined(threads, answers, join, other), strict=True):
        threads.write(result, answer)


@instruction(f"set.{_INTEGER_TEST}{_JOIN}.(?P<to>[su]32).{_INTEGER}")
@instruction(f"set.{_FLOAT_TEST}{_JOIN}.(?P<to>[su](?:16|32)|b?f16(?:x2)?|f32).{FLOAT}")
def set_mask(threads, result, a, b, other=None, *, test, join, to, kind):
    """True is 1.0 in a float, and all of a lane's bits in an integer."""
    answers = _joined(threads, _answers(threads, a, b, test, kind), join, other)
    bits = result.bits // len(answers)
    true = {"f16": 0x3C00, "bf16": 0x3F80, "f32": 0x3F80_0000}.get(to.removesuffix("x2"), 2**bits - 1)
    threads.write(result, pack([answer.astype(UNSIGNED[bits]) * true for answer in answers]))


@instruction("selp.[bsuf](?P<bits>16|32|64)")
def select(threads, result, a, b, condition, *, bits):
    a, b = threads.read(a, f"b{bits}"), threads.read(b, f"b{bits}")
    threads.write(result, np.where(threads.read(condition, "pred"), a, b))
