"""However an array reaches poolkit, every operation gives what it gives for a clean copy of it."""

import array
import tempfile
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import poolkit
import reference
from comparison import as_tuple, assert_equal, assert_matches, assert_memory_order
from memory import Memory, placed

# Height, width and channels. The width is a vector and a bit at any vector width.
LARGE, SMALL, DEEP = (6, 38, 3), (3, 19, 3), (3, 19, 12)
OVERLAPPING = {"window": 3, "stride": 2, "padding": 1}
TILES = {"window": 2}

# For each function, the shape and role of its arrays, and its other arguments.
CALLS = {
    "max_pool": ([(LARGE, "values")], OVERLAPPING | {"return_indices": True}),
    "min_pool": ([(LARGE, "values")], TILES),
    "avg_pool": ([(LARGE, "values")], TILES),
    "sum_pool": ([(LARGE, "values")], OVERLAPPING),
    "lp_pool": ([(LARGE, "values")], TILES | {"p": 1}),
    "mode_pool": ([(LARGE, "labels")], TILES),
    "adaptive_max_pool": ([(LARGE, "values")], {"size": (4, 7)}),
    "adaptive_avg_pool": ([(LARGE, "values")], {"size": (4, 19)}),
    "max_unpool": ([(SMALL, "values"), (SMALL, "indices")], {"size": LARGE}),
    "max_pool_grad": ([(LARGE, "values"), (SMALL, "values")], OVERLAPPING),
    "max_pool_grad_grad": ([(LARGE, "values"), (LARGE, "values")], OVERLAPPING),
    "max_pool_grad_from_indices": ([(SMALL, "values"), (SMALL, "indices")], {"size": LARGE}),
    "max_pool_grad_grad_from_indices": ([(LARGE, "values"), (SMALL, "indices")], {}),
    "avg_pool_grad": ([(SMALL, "values")], TILES | {"size": LARGE}),
    "depth_to_space": ([(DEEP, "values")], {"block": 2}),
    "space_to_depth": ([(LARGE, "values")], {"block": 2}),
}
each_function = pytest.mark.parametrize("function", CALLS)


def clean_arrays(function):
    """Small whole numbers in the dtypes that lists get: ties are common, and sums exact in any order."""
    generator = np.random.default_rng(0)
    bounds = {"values": (-4, 5), "labels": (0, 3), "indices": (-1, LARGE[0] * LARGE[1])}
    return [
        generator.integers(*bounds[role], shape).astype(np.float64 if role == "values" else np.int64)
        for shape, role in CALLS[function][0]
    ]


def call(function, arrays, module=poolkit):
    return getattr(module, function)(*arrays, layout="HWC", **CALLS[function][1])


def plain_copy(value):
    if isinstance(value, torch.Tensor):
        value = value.detach().resolve_neg().numpy()
    value = np.asarray(value)
    return value.astype(value.dtype.newbyteorder("="), order="C")


def assert_clean_result(function, arrays):
    before = [plain_copy(value) for value in arrays]
    actual, expected = as_tuple(call(function, arrays)), as_tuple(call(function, before, reference))
    kind = torch.Tensor if isinstance(arrays[0], torch.Tensor) else np.ndarray
    assert all(type(result) is kind for result in actual)
    assert_matches(tuple(map(plain_copy, actual)), expected)
    for value, copy in zip(arrays, before, strict=True):
        assert_equal(plain_copy(value), copy)


def read_only(values):
    return np.frombuffer(values.tobytes(), values.dtype).reshape(values.shape)


def memory_mapped(values):
    with tempfile.TemporaryFile() as file:
        values.tofile(file)
        return np.memmap(file, values.dtype, "r", shape=values.shape)


def record_field(values):
    records = np.zeros(values.shape, [("flag", "u1"), ("field", values.dtype), ("name", "S2")])
    records["field"] = values
    return records["field"]


def big_endian(values):
    return values.astype(values.dtype.newbyteorder(">"))


def behind_array_method(values):
    return SimpleNamespace(__array__=lambda dtype=None, copy=None: values)


VIEWS = {
    "fortran": np.asfortranarray,
    "transposed": lambda values: placed(values, Memory(order=(2, 0, 1))),
    "flipped": lambda values: placed(values, Memory(steps=(-1, -1, -1))),
    "stepped": lambda values: placed(values, Memory(steps=(2, 3, 1))),
    "broadcast": lambda values: np.broadcast_to(values[:1, :, :1], values.shape),
    "unaligned": lambda values: placed(values, Memory(offset=1)),
    "read_only": read_only,
    "memory_mapped": memory_mapped,
    "record_field": record_field,
    "memoryview": memoryview,
    "array_method": behind_array_method,
}
COPIED = {
    "big_endian": big_endian,
    "big_endian_broadcast": lambda values: VIEWS["broadcast"](big_endian(values)),
    "nested_list": np.ndarray.tolist,
    "list_of_arrays": list,
}
FORMS = VIEWS | COPIED


def negated_lazily(tensor):
    """The imaginary part of a conjugate holds the opposite of what its memory does."""
    return torch.complex(tensor, -tensor).conj().imag if tensor.is_floating_point() else tensor


TENSOR_FORMS = {
    "transposed": lambda tensor: tensor.permute(2, 0, 1).contiguous().permute(1, 2, 0),
    "stepped": lambda tensor: tensor.repeat_interleave(2, 0).repeat_interleave(3, 1)[1::2, 2::3],
    "expanded": lambda tensor: tensor[:1, :, :1].expand(tensor.shape),
    "negative_bit": negated_lazily,
    "parameter": lambda tensor: torch.nn.Parameter(tensor, requires_grad=tensor.is_floating_point()),
}


@each_function
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.sampled(2)
def test_numpy(function, form):
    assert_clean_result(function, [FORMS[form](values) for values in clean_arrays(function)])


@each_function
@pytest.mark.parametrize("form", TENSOR_FORMS)
def test_tensors(function, form):
    assert_clean_result(
        function, [TENSOR_FORMS[form](torch.tensor(values)) for values in clean_arrays(function)]
    )


@pytest.mark.parametrize("function", [name for name, (arrays, _) in CALLS.items() if len(arrays) == 2])
@pytest.mark.parametrize("form", ["fortran", "flipped", "big_endian", "nested_list"])
@pytest.mark.parametrize("awkward", [0, 1])
def test_arrays_of_one_call_may_differ(function, form, awkward):
    arrays = clean_arrays(function)
    arrays[awkward] = FORMS[form](arrays[awkward])
    assert_clean_result(function, arrays)


@pytest.mark.parametrize("form", VIEWS)
def test_no_copy_where_strides_serve(form):
    x = VIEWS[form](np.zeros((256, 256, 3)))
    # Compiling allocates too.
    poolkit.max_pool(x, 8, layout="HWC")
    tracemalloc.start()
    try:
        poolkit.max_pool(x, 8, layout="HWC")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < np.asarray(x).nbytes / 2


def test_a_byte_swapped_copy_keeps_the_memory_order():
    x = big_endian(np.asfortranarray(clean_arrays("min_pool")[0]))
    assert_memory_order(call("min_pool", [x]), x)


def test_dtype_may_be_that_of_big_endian_input():
    x = np.array([1, 3], ">u2")
    assert_equal(poolkit.sum_pool(x, 2, dtype=x.dtype), np.array([4], np.uint16))


def test_a_list_of_gradients_takes_the_dtype_of_x():
    assert_equal(poolkit.max_pool_grad(np.float32([1, 2]), [5], 2), np.float32([0, 5]))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "make", [np.matrix, tuple, lambda values: array.array("q", values), lambda _: range(4)]
)
def test_other_sequences(make):
    result = poolkit.max_pool(make([0, 1, 2, 3]), 2, axes=-1)
    assert type(result) is np.ndarray
    assert result.ravel().tolist() == [1, 3]


def photograph(mode):
    pixels = np.random.default_rng(0).integers(0, 256, LARGE, np.uint8)
    if mode.startswith("I;16"):
        return Image.frombytes(mode, LARGE[1::-1], pixels[..., :2].tobytes())
    return Image.fromarray(pixels).convert(mode)


@pytest.mark.parametrize("function", [name for name, (arrays, _) in CALLS.items() if arrays[0][0] == LARGE])
def test_pillow_image(function):
    # Pillow's only floating-point mode has one channel, and so no axis for it.
    image, layout = (
        (photograph("F"), "HW") if function == "lp_pool" or "grad" in function else (photograph("RGB"), "HWC")
    )
    planes = [values[..., 0] for values in clean_arrays(function)[1:]]
    others = [plane.astype(np.float32) if plane.dtype.kind == "f" else plane for plane in planes]
    options = CALLS[function][1] | {"layout": layout}
    expected = getattr(reference, function)(np.array(image), *others, **options)
    assert_matches(getattr(poolkit, function)(image, *others, **options), expected)


@pytest.mark.parametrize("mode", ["L", "I", "I;16", "I;16B"])
def test_pillow_mode(mode):
    image = photograph(mode)
    assert_matches(poolkit.avg_pool(image, 2), reference.avg_pool(plain_copy(image), 2))


@pytest.mark.parametrize("function", ["max_pool", "min_pool", "sum_pool", "mode_pool"])
def test_any_byte_but_zero_is_true(function):
    """Pillow's one-bit images hold 255 for True, and a view of bytes as bool may hold anything."""
    mixed = np.random.default_rng(0).choice(np.uint8([0, 0, 1, 2, 128, 255]), (6, 150)).view(bool)
    options = {"return_indices": True} if function == "max_pool" else {}
    for mask in (photograph("1"), mixed):
        clean = np.asarray(mask).view(np.uint8) != 0
        expected = getattr(reference, function)(clean, 2, **options)
        assert_matches(getattr(poolkit, function)(mask, 2, **options), expected)


MASKED = np.ma.masked_equal([1.0, 2.0], 2)


@pytest.mark.parametrize(
    "x",
    [[MASKED, MASKED], [[MASKED]], [1.0, np.ma.masked], behind_array_method(MASKED)],
    ids=["rows", "nested rows", "element", "array method"],
)
def test_a_mask_is_not_lost_in_conversion(x):
    with pytest.raises(TypeError, match="nodata"):
        poolkit.max_pool(x, 2, axes=-1)


@pytest.mark.parametrize(
    "claim", [{"__dlpack_device__": lambda: (2, 0)}, {"__cuda_array_interface__": {}}], ids=["dlpack", "cuda"]
)
def test_an_unknown_gpu_array_is_not_fetched(claim):
    with pytest.raises(TypeError, match="GPU"):
        poolkit.max_pool(SimpleNamespace(**vars(behind_array_method(np.ones(4))), **claim), 2)


@pytest.mark.parametrize(
    "x", ["1234", {1, 2}, iter([1, 2]), [1, None], ["1", "2"], [[1, 2], [3]], [2**70, 1]]
)
def test_what_is_no_array_of_numbers_is_refused(x):
    with pytest.raises((TypeError, ValueError), match=r"\bx\b"):
        poolkit.max_pool(x, 2)


def test_a_list_that_holds_itself_is_refused():
    rows = []
    rows.append(rows)
    with pytest.raises(ValueError, match="nested"):
        poolkit.max_pool(rows, 2)


@pytest.mark.parametrize(
    "out", [[0.0], memoryview(np.zeros(1)), np.zeros(1, ">f8")], ids=["list", "buffer", "swapped"]
)
def test_out_is_never_converted(out):
    with pytest.raises(TypeError, match=r"\bout\b"):
        poolkit.max_pool([1.0, 2.0], 2, out=out)
