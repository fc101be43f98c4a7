"""Old-style cases give here what they gave on the original stack; see parity/record.py."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parent / "parity"


def read(path):
    with np.load(path) as stored:
        index, numbers = json.loads(stored["index"].item()), stored["numbers"]
    cases, start = {}, 0
    for case, entries in index.items():
        for key, dtype, shape in entries:
            end = start + math.prod(shape)
            cases.setdefault(case, {})[key] = dtype, numbers[start:end].reshape(shape)
            start = end
    return cases


ORIGINAL = read(FOLDER / "original.npz")


def run_unchanged(script, *arguments, backend):
    command = [sys.executable, "-m", "fluidrl", "legacy", FOLDER / script, *arguments]
    environment = {**os.environ, "FLUIDRL_BACKEND": backend}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module", params=["paddle", pytest.param("native", marks=pytest.mark.slow)])
def replayed(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("parity") / "replayed.npz"
    result = run_unchanged("record.py", path, backend=request.param)
    assert path.exists(), result.stderr
    return read(path), result.stderr


def differences(expected, actual):
    found = sorted(expected.keys() ^ actual.keys())
    for key in filter(actual.__contains__, expected):
        (dtype, want), (own_dtype, have) = expected[key], actual[key]
        if (dtype, want.shape) != (own_dtype, have.shape):
            found.append(f"{key}: {own_dtype}{have.shape} for {dtype}{want.shape}")
        elif not np.all(np.abs(have - want) <= 1e-4):
            found.append(f"{key}: off by {np.abs(have - want).max()}")
    return found


@pytest.mark.parametrize("case", ORIGINAL)
def test_results_match_the_original_stack(replayed, case):
    cases, errors = replayed
    assert case in cases, errors
    assert differences(ORIGINAL[case], cases[case]) == []


def test_compiled_results_match_the_original_stack(tmp_path):
    chosen = ["dqn", "ddpg", "arithmetic"]
    result = run_unchanged("record.py", tmp_path / "some.npz", *chosen, backend="native")
    assert result.returncode == 0, result.stderr
    cases = read(tmp_path / "some.npz")
    assert [line for case in chosen for line in differences(ORIGINAL[case], cases[case])] == []


def test_unittest_cases_that_pass_on_the_original_stack():
    result = run_unchanged("unit_cases.py", backend="paddle")
    assert result.returncode == 0, result.stderr
