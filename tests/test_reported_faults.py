"""Small cases with written answers, each modelled on another library's fault (see `prompted_by`)."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

import reference
from comparison import assert_matches

LINES = Path(__file__).with_name("reported_faults.jsonl").read_text().splitlines()
CASES = [json.loads(line) for line in LINES]
each_answer = pytest.mark.parametrize(
    "case", [pytest.param(case, id=case["name"]) for case in CASES if "expected" in case]
)


def number(value):
    """JSON has no NaN or infinity, so the file holds them as strings."""
    return float(value) if value in ("nan", "inf", "-inf") else value


def array(entry, dtype=None):
    return np.array(list(map(number, entry["values"])), dtype or entry["dtype"]).reshape(entry["shape"])


def answer(function, case):
    options = {name: number(value) for name, value in case["kwargs"].items()}
    result = function(*map(array, case["args"]), **options)
    return result[1] if options.get("return_indices") else result


def on(backend, case):
    if not backend.supports(case["args"][0]["dtype"]):
        pytest.skip(f"{backend.name} has no {case['args'][0]['dtype']}")
    return lambda *arrays, **options: backend.call(case["call"], *arrays, **options)


@each_answer
def test_reference_gives_known_answer(case):
    assert_matches(array(case["expected"]), answer(getattr(reference, case["call"]), case))


@each_answer
@pytest.mark.backends("native", "simulated_gpu", "torch", "torch_cuda", "cupy")
def test_known_answer(backend, case):
    expected = array(case["expected"])
    if case["call"].endswith("avg_pool") and reference.is_float(expected.dtype):
        # The written value, with the rounding error that this window allows.
        value = array(case["expected"], np.longdouble)
        expected = dataclasses.replace(answer(getattr(reference, case["call"]), case), value=value)
    assert_matches(answer(on(backend, case), case), expected)


@pytest.mark.parametrize("case", [pytest.param(case, id=case["name"]) for case in CASES if "raises" in case])
def test_known_refusal(backend, case):
    with pytest.raises({"ValueError": ValueError}[case["raises"]], match="window"):
        answer(on(backend, case), case)
