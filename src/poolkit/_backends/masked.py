"""Operations on `numpy.ma` arrays: the mask goes in as a second input, and comes out where no result is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from poolkit._arrays import Array
from poolkit._backends.base import Backend
from poolkit._backends.extras import refuse_mask
from poolkit._dtypes import holds
from poolkit._ops.count_pool import count_data


def apply_masked(
    backend: Backend, operation: Any, inputs: Sequence[Array], out: Sequence[Array] = ()
) -> Sequence[Array]:
    """Runs an operation that was described for plain data on a masked first input.

    The first result is masked where a window gives no number, and so the first of `out` must take a mask.
    """
    x, *where = inputs
    if not operation.takes_mask:
        refuse_mask("x", x)
    if out:
        check_masked_out(out[0])
    hidden = np.ma.getmask(x)
    hidden = (~where[0] | hidden) if where else hidden
    plain = [np.asarray(x), np.reshape(hidden, np.shape(hidden) or (1,) * x.ndim)]
    hiding = operation.replace(selection=operation.selection._replace(mask=False))
    values, *others = backend.apply_audited(hiding, plain, [*map(np.asarray, out[:1]), *out[1:]])
    lacking = count_data(backend, hiding, plain) < hiding.fewest_unmasked
    if not out:
        return np.ma.MaskedArray(values, lacking, fill_value=fill_value_for(x, values.dtype)), *others
    out[0].mask = lacking
    return out


def check_masked_out(out: Array) -> None:
    if not isinstance(out, np.ma.MaskedArray) or out.hardmask:
        raise TypeError(
            "x is a masked array, but out cannot take its mask; pass a masked array with a soft mask"
        )


def fill_value_for(x: Array, dtype: np.dtype[Any]) -> float | None:
    """Returns the fill value that was chosen for a masked array, if this dtype holds it.

    None stands for NumPy's default.
    """
    # The defaults, 999999 and 1e20, wrap around or overflow in a narrow dtype.
    with np.errstate(over="ignore"):
        own, default = (
            np.array(each).astype(x.dtype).item() for each in (x.fill_value, np.ma.default_fill_value(x))
        )
    return own if own != default and holds(dtype.name, own) else None
