"""An integer sum that its default dtype cannot hold is an OverflowError wherever its value can be seen."""

import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import poolkit as pk
from poolkit._ops.exact_sum import ExactSum

LOWEST, HIGHEST = -(2**63), 2**63 - 1


@pytest.mark.parametrize("library", [np.asarray, np.ma.array, torch.from_numpy, da.from_array])
@pytest.mark.parametrize(
    ("dtype", "limit", "step"), [("i8", HIGHEST, 1), ("i8", LOWEST, -1), ("u8", 2**64 - 1, 1)]
)
def test_the_limit_itself_passes_and_one_more_does_not(library, dtype, limit, step):
    for _ in range(2):
        assert np.asarray(pk.sum_pool(library(np.array([limit - step, step], dtype)), 2)).tolist() == [limit]
        with pytest.raises(OverflowError, match=r"does not fit u?int64"):
            np.asarray(pk.sum_pool(library(np.array([limit, step], dtype)), 2))


def test_only_what_is_summed_counts():
    x = np.array([HIGHEST, HIGHEST, -HIGHEST, 5, 5, 5])
    assert pk.sum_pool(x, 3).tolist() == [HIGHEST, 15]
    assert pk.sum_pool(x, 3, where=x > 0, min_count=3, fill=LOWEST).tolist() == [LOWEST, 15]
    with pytest.raises(OverflowError):
        pk.sum_pool(x, 3, where=x > 0, out=np.empty(2, np.int64))
    assert pk.sum_pool(x[:0].reshape(0, 2), 2, axes=1).shape == (0, 1)


def test_a_named_dtype_and_a_tracer_saturate():
    x = np.full(2, HIGHEST)
    assert pk.sum_pool(x, 2, dtype="int64").tolist() == [HIGHEST]
    assert torch.vmap(lambda a: pk.sum_pool(a, 2))(torch.from_numpy(x[None])).tolist() == [[HIGHEST]]
    assert jax.jit(lambda a: pk.sum_pool(a, 2))(jnp.full(2, 2**30)).tolist() == [2**31 - 1]
    assert "launch" in pk.explain(pk.sum_pool, x, 2)


def test_jax_without_64_bits():
    x = jnp.full(4, 2**30 + 5, "uint32")
    assert pk.sum_pool(x, 2).tolist() == pk.pyramid(x, reduce="sum", levels=1)[0].tolist() == [2**31 + 10] * 2
    for overflowing in (lambda: pk.sum_pool(x, 4), lambda: pk.sum_pool(x.astype("int32"), 2)):
        with pytest.raises(OverflowError, match="int32"):
            overflowing()


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_a_pyramid_of_sums(dtype):
    x = np.full(8, 2**61, dtype) + 1
    assert pk.pyramid(x, reduce="sum", levels=1)[0].tolist() == [2**62 + 2] * 4
    with pytest.raises(OverflowError):
        pk.pyramid(x, reduce="sum")


def test_a_sum_that_must_fit_is_not_looked_at(monkeypatch):
    monkeypatch.setattr(ExactSum, "audit", None)
    assert pk.sum_pool(np.full(3, 2**32 - 1, np.uint32), 3).tolist() == [3 * (2**32 - 1)]
