"""Four years of daily temperatures on a grid of one degree, with xarray's default options."""

import functools

import numpy as np
import xarray as xr

from . import Job, Work


def smooth_and_coarsen(days: int, scale: float) -> Work:
    shape = [max(days, round(1460 * scale)), *(2 * max(1, round(half * scale)) for half in (90, 180))]
    values = 280 + 10 * np.random.default_rng(0).standard_normal(shape, np.float32)
    coordinates = {
        "time": xr.date_range("2020-01-01", periods=shape[0]),
        "lat": np.linspace(-89.5, 89.5, shape[1]),
        "lon": np.linspace(0.5, 359.5, shape[2]),
    }
    temperature = xr.DataArray(values, coordinates, name="temperature", attrs={"units": "K"})

    def work() -> list[xr.DataArray]:
        rolling = temperature.rolling(time=days, center=True)
        return [each.coarsen(lat=2, lon=2).mean() for each in (rolling.mean(), rolling.std())]

    return work


# For the deviation of 30 days, xarray by itself needs about 18 GiB.
JOBS = {
    f"cube_{days}": Job(
        f"xarray: rolling mean and deviation of a float32 1460x180x360 cube over {days} days, then coarsen",
        functools.partial(smooth_and_coarsen, days),
        tolerance=1e-5,
    )
    for days in (7, 30)
}
