"""The examples in the docstrings and the manual, and the demos, do what they show."""

import doctest
import importlib
import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import poolkit as pk

ROOT = Path(__file__).resolve().parent.parent
OPTIONS = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS

# Their examples compile dozens of kernels, or start a framework.
SLOW_MODULES = ("poolkit.ndimage._", "poolkit.torch._functions", "poolkit.tf._switching", "poolkit.jax")


def scope():
    return {"np": np, "pk": pk, **{name: getattr(pk, name) for name in pk.__all__}}


def modules_with_examples():
    package = Path(pk.__file__).parent
    for path in sorted(package.rglob("*.py")):
        if ">>>" in path.read_text(encoding="utf-8"):
            name = ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
            yield pytest.param(name, marks=pytest.mark.slow if name.startswith(SLOW_MODULES) else ())


@pytest.fixture(autouse=True)
def restore_thread_count():
    before = pk.get_num_threads()
    yield
    pk.set_num_threads(before)


def assert_passes(example):
    report = []
    failed, _ = doctest.DocTestRunner(optionflags=OPTIONS).run(example, out=report.append, clear_globs=False)
    assert not failed, "".join(report)


@pytest.mark.parametrize("suffix", ["", ".jax", ".ndimage", ".tf", ".torch", ".xarray"])
def test_every_public_function_has_an_example_of_itself(suffix):
    module = importlib.import_module(f"poolkit{suffix}")
    functions = {name: each for name in module.__all__ if not inspect.isclass(each := getattr(module, name))}
    examples = {name: doctest.DocTestParser().get_examples(each.__doc__) for name, each in functions.items()}
    assert not [name for name in examples if not any(f"{name}(" in each.source for each in examples[name])]


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_docstring_examples(name):
    module = importlib.import_module(name)
    for example in doctest.DocTestFinder().find(module, globs={**vars(module), **scope()}):
        assert_passes(example)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/interface.md",
        "docs/science.md",
        "docs/xarray.md",
        "docs/tutorial-filters.md",
        "docs/tutorial-networks.md",
    ],
)
def test_a_page_s_examples(page, monkeypatch, tmp_path, request):
    """Its Python blocks share one scope, in order. Those with prompts have their output checked.

    A tutorial must also draw the pictures that it shows.
    """
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.chdir(tmp_path)
    text = (ROOT / page).read_text(encoding="utf-8")
    request.addfinalizer(pk.disable)
    blocks = re.findall(r"^```(?:python|pycon)\n(.*?)^```", text, re.M | re.S)
    assert blocks
    names = scope()
    for block in blocks:
        if ">>>" in block:
            example = doctest.DocTestParser().get_doctest(block, {}, page, None, 0)
            example.globs = names
            assert_passes(example)
        else:
            exec(block, names)
    assert {path.name for path in tmp_path.glob("*.png")} == set(re.findall(r"\(pictures/(.+?)\)", text))


def test_the_demo_s_results_and_picture(tmp_path):
    from PIL import Image
    from skimage import data

    demo = runpy.run_path(str(ROOT / "examples" / "demo.py"))
    demo["save_picture"](demo["pool_and_check"](data.astronaut()), tmp_path / "demo.png")
    with Image.open(tmp_path / "demo.png") as picture:
        assert picture.width > 3 * 512


@pytest.mark.slow
def test_the_filters_results_and_picture(tmp_path):
    import scipy.ndimage
    import xarray as xr
    from PIL import Image

    example = runpy.run_path(str(ROOT / "examples" / "filters.py"))
    images, cubes = example["despeckle"](), example["smooth_and_coarsen"]()
    (sky, despeckled), (monthly, yearly, coarse) = images.values(), cubes.values()
    np.testing.assert_array_equal(despeckled, scipy.ndimage.median_filter(sky, (5, 5, 1)))
    xr.testing.assert_allclose(yearly, monthly.rolling(time=12, center=True).mean())
    xr.testing.assert_allclose(coarse, monthly.coarsen(latitude=6, longitude=12).mean())
    example["save_picture"](images, cubes, tmp_path / "filters.png")
    with Image.open(tmp_path / "filters.png") as picture:
        assert picture.width > 500


def test_the_headline_is_that_of_the_measured_tables():
    from benchmarks import headline, manual

    written = manual.read_block(manual.README, "headline").strip()
    assert written == headline.headline(), "run `python -m benchmarks.headline`"


def test_the_architecture_s_tables_list_every_schedule():
    from poolkit._schedules import cpu, gpu

    text = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    for device, schedules in (("CPU", cpu.SCHEDULES), ("GPU", gpu.SCHEDULES)):
        section = text.partition(f"### On a {device}\n")[2].partition("\n##")[0]
        listed = re.findall(r"\w+", " ".join(re.findall(r"^\| (`.+?) \|", section, re.M)))
        assert sorted(listed) == sorted(each.name for each in schedules)
