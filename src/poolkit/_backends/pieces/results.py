"""NumPy results that are filled piece by piece."""

import numpy as np

from poolkit._arrays import Array
from poolkit._backends.masked import fill_value_for
from poolkit._backends.pieces.parts import Region, is_masked


class UndeclaredMaskError(Exception):
    """A piece of a source turned out to be masked, though its first corner was not."""


class Result:
    """Takes the parts of one result, and holds it as `array`."""

    def __init__(self, array: Array, *, is_masked: bool, is_out: bool) -> None:
        self.is_masked, self.lacks_fill_value = is_masked, not is_out
        self.array = (
            np.ma.MaskedArray(array, np.zeros_like(array, bool)) if is_masked and not is_out else array
        )

    def __setitem__(self, region: Region, part: Array) -> None:
        if is_masked(part) and not self.is_masked:
            raise UndeclaredMaskError
        np.asarray(self.array)[region] = np.asarray(part)
        if self.is_masked:
            self.array[region] = part
        # netCDF4 sets the fill value only of a part in which an element is masked.
        if (
            is_masked(part)
            and self.lacks_fill_value
            and (own := fill_value_for(part, part.dtype)) is not None
        ):
            self.array.fill_value, self.lacks_fill_value = own, False
