"""The examples in the docstrings and the README, and the demo, do what they show."""

import doctest
import importlib
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import poolkit as pk

ROOT = Path(__file__).resolve().parent.parent
OPTIONS = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS


def scope():
    return {"np": np, "pk": pk, **{name: getattr(pk, name) for name in pk.__all__}}


def modules_with_examples():
    package = Path(pk.__file__).parent
    for path in sorted(package.rglob("*.py")):
        if ">>>" in path.read_text():
            yield ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")


@pytest.fixture(autouse=True)
def restore_thread_count():
    before = pk.get_num_threads()
    yield
    pk.set_num_threads(before)


def assert_passes(example):
    report = []
    failed, _ = doctest.DocTestRunner(optionflags=OPTIONS).run(example, out=report.append, clear_globs=False)
    assert not failed, "".join(report)


@pytest.mark.parametrize("name", pk.__all__)
def test_a_public_function_has_an_example_of_itself(name):
    examples = doctest.DocTestParser().get_examples(getattr(pk, name).__doc__)
    assert any(f"{name}(" in example.source for example in examples)


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_docstring_examples(name):
    module = importlib.import_module(name)
    for example in doctest.DocTestFinder().find(module, globs={**vars(module), **scope()}):
        assert_passes(example)


@pytest.mark.parametrize("page", ["README.md", "docs/interface.md", "docs/science.md", "docs/xarray.md"])
def test_a_page_s_examples(page, monkeypatch, tmp_path, request):
    """Its Python blocks share one scope, in order. Those with prompts have their output checked."""
    monkeypatch.chdir(tmp_path)
    request.addfinalizer(pk.disable)
    blocks = re.findall(r"^```(?:python|pycon)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    assert blocks
    names = scope()
    for block in blocks:
        if ">>>" in block:
            example = doctest.DocTestParser().get_doctest(block, {}, page, None, 0)
            example.globs = names
            assert_passes(example)
        else:
            exec(block, names)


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
