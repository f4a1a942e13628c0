"""Despeckle a telescope's image, smooth and coarsen sea temperatures with gaps for land, and draw them.

The Hubble eXtreme Deep Field is NASA's, in the public domain, and comes with scikit-image. The monthly OSTIA
temperatures come with iris-sample-data: British Crown copyright, under the Open Government Licence.
"""

from pathlib import Path

import iris_sample_data
import numpy as np
import xarray as xr
from matplotlib.dates import YearLocator
from matplotlib.figure import Figure
from skimage import data

import poolkit.xarray  # noqa: F401  (adds the accessor)
from poolkit import ndimage

PICTURE = Path(__file__).resolve().parent.parent / "build" / "filters.png"
CREDIT = "Image: NASA (public domain). Temperatures: OSTIA, British Crown copyright, Open Government Licence."


def despeckle() -> dict[str, np.ndarray]:
    sky = data.hubble_deep_field()
    return {
        "Hubble eXtreme Deep Field": sky,
        "median_filter(size=5)": ndimage.median_filter(sky, 5, axes=(0, 1)),
    }


def smooth_and_coarsen() -> dict[str, xr.DataArray]:
    dataset = xr.load_dataset(Path(iris_sample_data.path) / "ostia_monthly.nc")
    monthly = dataset["surface_temperature"] - 273.15  # (time, latitude, longitude), with NaN on land
    yearly = monthly.poolkit.rolling(time=12, center=True).mean()
    coarse = monthly.poolkit.coarsen(latitude=6, longitude=12).mean()
    return {
        "Monthly sea temperature": monthly,
        "rolling(time=12).mean()": yearly,
        "coarsen(latitude=6, longitude=12).mean()": coarse,
    }


def save_picture(images: dict[str, np.ndarray], cubes: dict[str, xr.DataArray], path: Path) -> None:
    figure = Figure((9, 6), layout="constrained")
    top, bottom = figure.subfigures(2)
    for axes, (title, image) in zip(top.subplots(1, 2), images.items(), strict=True):
        # Brightened, to show the noise of the sky.
        axes.imshow((image[420:520, 330:490] / 255) ** 0.5, interpolation="nearest")
        axes.set_title(title, fontsize=9)
        axes.set_axis_off()
    panels = bottom.subplots(1, 3, sharex=True, sharey=True)
    for axes, (title, cube) in zip(panels, cubes.items(), strict=True):
        equator = cube.sel(latitude=0, method="nearest")
        mesh = axes.pcolormesh(equator.longitude, equator.time, equator, cmap="RdYlBu_r", vmin=22, vmax=31)
        axes.set(xlabel="Degrees east, on the equator", facecolor="0.8")
        axes.set_title(title, fontsize=9)
    panels[0].yaxis.set_major_locator(YearLocator())
    bottom.colorbar(mesh, ax=panels, label="°C")
    figure.supxlabel(CREDIT, fontsize=8)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    save_picture(despeckle(), smooth_and_coarsen(), PICTURE)
    print(f"Saved {PICTURE}")
