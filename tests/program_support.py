"""Small tools for tests that build and run programs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import fluidrl as fl
from fluidrl import layers


def run(program, feed=None, fetch_list=(), backend=None):
    return fl.Executor(backend).run(program, feed, list(fetch_list))


def weight(values, dtype="float32", **attr):
    start = fl.initializer.NumpyArrayInitializer(np.asarray(values))
    return layers.create_parameter(
        np.shape(values), dtype, attr=fl.ParamAttr(initializer=start, **attr)
    )


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def assert_close(actual, expected, tolerance=1e-5, message=""):
    assert np.shape(actual) == np.shape(expected), message
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=message)


def assert_same(actual, expected):
    """Two lists of arrays are equal bit for bit."""
    for left, right in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(left, right, strict=True)


def run_python(*arguments, cwd=None, **environment):
    """Run a fresh interpreter, which must succeed."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, **environment},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    return result


def blocks_of(name):
    """The Python blocks of a page of the manual."""
    page = (Path(__file__).parents[1] / "docs" / name).read_text("utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert blocks
    return blocks


def run_manual_page(name, cwd):
    """Run a page's Python blocks as one script."""
    return run_python("-c", "\n".join(blocks_of(name)), cwd=cwd)
