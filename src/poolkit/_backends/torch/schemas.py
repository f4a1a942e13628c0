"""How an operation's fields are spelled as the arguments of its operator.

Exported and traced programs store these names and arguments. An axis with `bins` above 0 is adaptive: its
window is worked out from the tensor at hand, so that a stored program serves every extent.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from poolkit._arrays import TensorMeta
from poolkit._backends.torch.tensors import DTYPES, NAMES
from poolkit._boundary import MODES, Boundary, mode_of
from poolkit._footprint import Footprint
from poolkit._geometry import Pooling, Window, adaptive_window
from poolkit._ops.base import OPERATIONS, Operation
from poolkit._ops.checks import check_axes
from poolkit._ops.windowed import Selection

Arguments = Mapping[str, Any]

_WINDOW_LISTS = ("window", "stride", "dilation", "before", "after", "bins")
_MODES = (*MODES, "number")
_RESULTS = ("values", "indices", "taps")


class _Codec(NamedTuple):
    declarations: tuple[str, ...]
    encode: Callable[[Any], Sequence[Any]]
    decode: Callable[[Arguments, TensorMeta], Any]


class _Addition(NamedTuple):
    """Arguments for a part that a field gained after a release. They follow those of all the fields."""

    field: str
    declarations: tuple[str, ...]  # each with a default
    encode: Callable[[Any], Sequence[Any]]  # takes the operation
    decode: Callable[[Arguments, TensorMeta, Any], Any]  # gives the operation with this part


def _encode_pooling(pooling: Pooling) -> Sequence[Any]:
    windows = [Window(bins=window.bins) if window.bins else window for window in pooling.windows]
    columns = [[window[field] for window in windows] for field in range(len(_WINDOW_LISTS))]
    return (pooling.axes, *columns, pooling.ceil_mode)


def _decode_pooling(given: Arguments, x: TensorMeta) -> Pooling:
    axes, columns = given["axes"], [given[name] for name in _WINDOW_LISTS]
    check_axes(x.shape, axes, given["order"], *columns, given.get("size", axes))
    extents = given.get("size") or [x.shape[axis] for axis in axes]
    windows = map(Window._make, zip(*columns, strict=True))
    fitted = (
        adaptive_window(n, each.bins) if each.bins > 0 else each
        for each, n in zip(windows, extents, strict=True)
    )
    return Pooling(axes, tuple(fitted), given["ceil_mode"], _decode_boundary(given, x))


def _encode_boundary(boundary: Sequence[Boundary]) -> Sequence[Any]:
    """Encodes each axis's mode by its place among all modes, and then any numbers."""
    modes = [_MODES.index(mode_of(each)) for each in boundary]
    integers = [_encode_number(each) for each in boundary if isinstance(each, int)]
    return modes, integers, [each for each in boundary if not isinstance(each, (int, str))]


def _decode_boundary(given: Arguments, x: TensorMeta) -> tuple[Boundary, ...]:
    modes, numbers = given.get("boundary", ()), [*given.get("integers", ()), *given.get("floats", ())]
    if not modes:
        return ()
    check_axes(x.shape, given["axes"], given["order"], modes)
    if not set(modes) <= set(range(len(_MODES))) or modes.count(len(MODES)) != len(numbers):
        raise ValueError(f"boundary is {modes} with the numbers {numbers}; give places in {_MODES}")
    return tuple(MODES[mode] if mode < len(MODES) else _decode_number(numbers.pop(0), x) for mode in modes)


def _decode_divisor(given: Arguments, x: TensorMeta) -> str | int:
    counted = "padded" if given["count_include_pad"] else "real"
    return counted if given["divisor"] is None else given["divisor"]


def _encode_number(number: float | None) -> Any:
    """Wraps the upper half of uint64 around, since stored programs hold signed 64-bit integers."""
    return number - 2**64 if isinstance(number, int) and number >= 2**63 else number


def _decode_number(number: Any, x: TensorMeta) -> Any:
    if isinstance(number, float) and math.isnan(number):
        return math.nan
    return number % 2**64 if isinstance(number, int) and x.dtype == "uint64" else number


# By the field's name. Any other field is one argument of its own name.
_CODECS = {
    "pooling": _Codec(
        ("int[] axes", *[f"SymInt[] {name}" for name in _WINDOW_LISTS], "bool ceil_mode"),
        _encode_pooling,
        _decode_pooling,
    ),
    "divisor": _Codec(
        ("int? divisor", "bool count_include_pad"),
        lambda divisor: (None, divisor == "padded") if isinstance(divisor, str) else (divisor, False),
        _decode_divisor,
    ),
    "results": _Codec(
        tuple(f"bool {name}" for name in _RESULTS),
        lambda results: [name in results for name in _RESULTS],
        lambda given, _: tuple(name for name in _RESULTS if given[name]),
    ),
    "nodata": _Codec(
        ("Scalar? nodata",),
        lambda nodata: (_encode_number(nodata),),
        lambda given, x: _decode_number(given["nodata"], x),
    ),
    # `encode` adds the mask itself, and the pooling's boundary.
    "selection": _Codec(
        (
            "Tensor? where=None",
            "int? min_count=None",
            "int[] boundary=[]",
            "int[] integers=[]",
            "float[] floats=[]",
        ),
        lambda selection: (selection.min_count,),
        lambda given, _: Selection(given.get("where"), given.get("min_count")),
    ),
    "dtype": _Codec(
        ("ScalarType dtype",), lambda dtype: (DTYPES[dtype],), lambda given, _: NAMES[given["dtype"]]
    ),
}


def _decode_fill(given: Arguments, x: TensorMeta, operation: Any) -> Any:
    dtype = next(iter(operation.result_dtypes()), None) or x.dtype
    fill = _decode_number(given.get("fill"), x._replace(dtype=dtype))
    return operation.replace(selection=operation.selection._replace(fill=fill))


def _encode_footprint(operation: Any) -> Sequence[Any]:
    runs, weights, heights = operation.pooling.footprint or Footprint()
    return list(runs), [each for vector in weights for each in vector], len(weights) > 1, list(heights)


def _decode_footprint(given: Arguments, x: TensorMeta, operation: Any) -> Any:
    runs, numbers, heights = (given.get(name, ()) for name in ("footprint", "weights", "heights"))
    if not (runs or numbers or heights):
        return operation
    ends = list(itertools.accumulate(given["window"][:-1])) if given.get("weights_by_axis") else []
    weights = (
        tuple(numbers[start:stop] for start, stop in zip([0, *ends], [*ends, None], strict=True))
        if numbers
        else ()
    )
    return operation.replace(pooling=operation.pooling._replace(footprint=Footprint(runs, weights, heights)))


# In the order in which they were added, which stored programs hold. A new one goes last.
_ADDITIONS = (
    _Addition(
        "selection",
        ("Scalar? fill=None",),
        lambda operation: (_encode_number(operation.selection.fill),),
        _decode_fill,
    ),
    _Addition(
        "pooling",
        ("int[] footprint=[]", "float[] weights=[]", "bool weights_by_axis=False", "float[] heights=[]"),
        _encode_footprint,
        _decode_footprint,
    ),
)

_TYPES = {bool: "bool", int: "int", float: "float", str: "str", tuple[int, ...]: "int[]"}
_MAY_BE_SYMBOLIC = ("size", "blocks")


def _codec(field: dataclasses.Field[Any]) -> _Codec:
    name = field.name
    if name in _CODECS:
        return _CODECS[name]
    default = "" if field.default is dataclasses.MISSING else f"={field.default!r}"
    declaration = f"{'SymInt[]' if name in _MAY_BE_SYMBOLIC else _TYPES[field.type]} {name}{default}"  # type: ignore[index]
    # PyTorch leaves out trailing arguments that are at their defaults.
    return _Codec((declaration,), lambda value: (value,), lambda given, _: given.get(name, field.default))


_FIELDS = {
    name: [(field.name, _codec(field)) for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    for name, kind in OPERATIONS.items()
}
_APPENDED = {
    name: [each for each in _ADDITIONS if each.field in dict(fields)] for name, fields in _FIELDS.items()
}
_DECLARATIONS = {
    name: [
        *(each for _, codec in fields for each in codec.declarations),
        *(each for addition in _APPENDED[name] for each in addition.declarations),
    ]
    for name, fields in _FIELDS.items()
}


def returns_list(name: str) -> bool:
    return OPERATIONS[name].returns_list


def schema(name: str) -> str:
    arguments = [*(f"Tensor {operand}" for operand in OPERATIONS[name].operands), *_DECLARATIONS[name]]
    return f"{name}({', '.join(arguments)}) -> Tensor{'[]' * returns_list(name)}"


def encode(operation: Any, inputs: Sequence[Any]) -> list[Any]:
    """Returns the arguments of an operation's operator. `torch.compile` traces this function."""
    count = len(operation.operands)
    arguments, mask = list(inputs[:count]), inputs[count] if len(inputs) > count else None
    for name, codec in _FIELDS[operation.name]:
        values = codec.encode(getattr(operation, name))
        arguments += (
            [mask, *values, *_encode_boundary(operation.pooling.boundary)] if name == "selection" else values
        )
    for addition in _APPENDED[operation.name]:
        arguments += addition.encode(operation)
    return arguments


def decode(name: str, arguments: Sequence[Any], x: TensorMeta) -> Operation:
    """Rebuilds an operation from the arguments after its operands, in which True stands for a mask."""
    given = {
        declaration.split()[1].partition("=")[0]: tuple(value) if isinstance(value, list) else value
        for declaration, value in zip(_DECLARATIONS[name], arguments, strict=False)
    }
    operation = OPERATIONS[name](*(codec.decode(given, x) for _, codec in _FIELDS[name]))
    for addition in _APPENDED[name]:
        operation = addition.decode(given, x, operation)
    return operation
