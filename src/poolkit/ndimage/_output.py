"""SciPy's `input`, and its `output`: a dtype, or any array of any dtype, which may be the input itself."""

from typing import Any, NamedTuple

import numpy as np

from poolkit._api.arrays import Argument, any_array
from poolkit._api.units import carries_unit, magnitude
from poolkit._arrays import Array
from poolkit._backends import backend_of
from poolkit._backends.extras import refuse_mask, unit_of, warn
from poolkit._backends.memory import MemoryBackend
from poolkit._backends.numpy import NUMPY
from poolkit._backends.stored import STORED
from poolkit._ops.checks import check_real, check_shape
from poolkit.ndimage._elements import PARTS, is_lazy


class Output(NamedTuple):
    """The result's dtype and, if the caller gave an array, where the result goes and what is returned."""

    dtype: str
    array: Array = None
    given: Any = None

    @property
    def is_foreign(self) -> bool:
        """Whether the array takes values only by assignment, as a Zarr array or xarray's `DataArray` does."""
        return self.array is not None and backend_of(self.array) is None


def source_of(input: Any, *, may_be_complex: bool = False) -> Argument:
    if isinstance(input, np.ma.MaskedArray):
        raise TypeError(
            "input is a masked array, whose mask SciPy's filters disregard; pass input.data for their "
            "result, or use a function such as poolkit.median_pool, which skips what is masked"
        )
    source = refusing_masks(any_array("input", magnitude(input))).in_native_order()
    if isinstance(source.array, np.ndarray):
        source = source._replace(array=np.asarray(source.array))  # A matrix, say, has only two axes.
    source = source._replace(unit=unit_of(input)) if carries_unit(input) else source
    if not (may_be_complex and source.dtype in PARTS):
        check_real(source.meta)
    return source


def refusing_masks(argument: Argument) -> Argument:
    """Refuses masked Dask chunks. Pools skip what they mask, so a correlation would take it for 0."""
    if not is_lazy(argument.backend):
        return argument
    from poolkit._backends.dask.graph import without_masks

    return argument._replace(array=without_masks(argument.array, argument.name))


def parse_output(source: Argument, output: Any) -> Output:
    """Parses the output of a filter whose results are real."""
    target = _parse(source, output)
    check_real(source.meta._replace(name="output", dtype=target.dtype))
    return target


def parse_output_of_sums(source: Argument, output: Any, *, is_complex: bool) -> Output:
    """Parses the output of a filter that takes complex numbers. `is_complex` says whether its results are."""
    target = _parse(source, output)
    if target.dtype in PARTS:
        return target
    check_real(source.meta._replace(name="output", dtype=target.dtype))
    if not is_complex:
        return target
    if target.array is not None or isinstance(output, str):
        raise TypeError(f"output has dtype {target.dtype}, but the result is complex; give a complex one")
    if output is not None:
        warn(f"promoting specified output dtype to complex, since {target.dtype} cannot hold the result")
    is_narrow = target.dtype == "bfloat16" or np.can_cast(target.dtype, np.complex64)
    return Output(source.backend.available_dtype("complex64" if is_narrow else "complex128"))


def _parse(source: Argument, output: Any) -> Output:
    backend = NUMPY if source.backend is STORED else source.backend
    if output is None:
        return Output(source.dtype)
    if backend_of(output) is None and not _is_array_like(output):
        dtype = backend.dtype_name(output)
        if dtype is None:
            raise TypeError(f"output is {output!r}; give a dtype or a {backend.name}")
        return Output(backend.available_dtype(dtype))
    if not isinstance(backend, MemoryBackend):
        raise TypeError(f"output is an array, but a {backend.name} cannot be written in place; give a dtype")

    if backend is NUMPY and (isinstance(output, np.ndarray) or backend_of(output) is None):
        refuse_mask("output", output)
        array = _writable_form(magnitude(output))
    else:
        array = source.same_backend("output", output).array
    check_shape(source.meta._replace(name="output", shape=tuple(array.shape)), source.shape)
    # A file's or a DataArray's unit is only a label, which says nothing against an input that has none.
    is_bound_to_unit = source.unit or isinstance(output, np.ndarray) or carries_unit(output)
    if is_bound_to_unit and unit_of(output) not in (None, source.unit):
        raise ValueError(f"output has the unit {unit_of(output)}, and the result has not; pass a plain array")
    if backend_of(array) and not backend.is_writable(array):
        raise ValueError("output is read-only; pass a writable array")
    dtype = backend.dtype_name(array.dtype) or str(array.dtype)
    return Output(dtype, array, output if isinstance(output, np.ndarray) or carries_unit(output) else array)


def _is_array_like(value: Any) -> bool:
    """Whether a value is an array rather than a dtype. NumPy would take any object with a `dtype` for one."""
    protocols = ("shape", "__array__", "__array_interface__", "buffer_info")
    return not isinstance(value, (type, np.dtype)) and any(hasattr(value, each) for each in protocols)


def _writable_form(output: Any) -> Array:
    """Returns a bare view of the output's memory or, if it has none to share, the object to assign to."""
    if isinstance(output, np.ndarray):
        return np.asarray(output)
    if hasattr(output, "__setitem__") and isinstance(getattr(output, "dtype", None), np.dtype):
        inner = getattr(output, "data", None) if getattr(output, "_in_memory", False) else None
        return inner if type(inner) is np.ndarray and inner.flags.writeable else output
    view = np.asarray(output)
    if view.size and not np.may_share_memory(view, np.asarray(output)):
        raise TypeError(f"output is a {type(output).__name__}, which gives only copies; pass a NumPy array")
    return view
