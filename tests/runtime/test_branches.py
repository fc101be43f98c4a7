"""C that compilers get wrong. Above all, loops must not branch on elements; c/choose.h says why."""

import re
import shutil

import numpy as np
import pytest
from program_support import assert_close, normal, run

import fluidrl as fl
from fluidrl import layers
from fluidrl.backends.native.compilers import C_FOLDER
from fluidrl.backends.native.scalars import SCALAR_RULES


def test_no_rule_for_an_element_branches():
    texts = [(C_FOLDER / name).read_text("utf-8") for name in ("vector_math.h", "choose.h")]
    for text in [*SCALAR_RULES.values(), *texts]:
        code = re.sub(r"(?s:/\*.*?\*/)|#.*", "", text)
        assert not re.search(r"\?|&&|\|\||\b(if|while|switch)\b", code), text


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_gradient_that_gcc_12_miscompiled(dtype):
    with fl.program_guard(fl.Program()) as program:
        x = layers.data("x", [2, 3], dtype=dtype)
        peaks = [layers.reduce_max(layers.elu(x), axis) for axis in (1, 2)]
        fetches = fl.gradients([layers.sin(peak) for peak in peaks], [x])
    for batch in (8, 16, 67):
        fed = normal(batch, 2, 3).astype(dtype)
        bent = np.where(fed > 0, fed, np.expm1(fed))
        wins = sum(bent == bent.max(axis, keepdims=True) for axis in (1, 2))
        expected = wins * np.cos(bent) * np.where(fed > 0, 1, np.exp(fed))
        assert_close(run(program, {"x": fed}, fetches, "native")[0], expected)


@pytest.fixture(params=["gcc", "clang"])
def compiler(request, monkeypatch):
    if not shutil.which(request.param):
        pytest.skip(f"needs {request.param}")
    monkeypatch.setenv("CC", request.param)


def test_the_overlapping_windows_that_clang_14_miscompiled(compiler):
    with fl.program_guard(fl.Program()) as program:
        images = [layers.data(f"x{width}", [1, 5, width]) for width in range(3, 9)]
        ones = fl.initializer.Constant(1)
        sums = [layers.conv2d(1, (1, 2), param_attr=ones, bias_attr=False)(x) for x in images]
        fetches = fl.gradients([y * y for y in sums], images)
    feed = {x.name: normal(16, *x.shape[1:]) for x in images}
    for x, found in zip(feed.values(), run(program, feed, fetches, "native"), strict=True):
        slopes = np.pad(2 * (x[..., 1:] + x[..., :-1]), [(0, 0)] * 3 + [(1, 1)])
        assert_close(found, slopes[..., 1:] + slopes[..., :-1])


def test_a_float_outside_a_bytes_range_wraps_under_each_compiler(compiler):
    with fl.program_guard(fl.Program()) as program:
        x = layers.data("x", [16])
        casts = [layers.cast(y, "uint8") for y in (x, layers.fill_constant([16], "float32", -1))]
    fed = np.linspace(-300, 300, 64, dtype="float32").reshape(4, 16)
    wrapped, constant = run(program, {"x": fed}, casts, "native")
    assert wrapped.tolist() == (np.trunc(fed) % 256).tolist()
    assert constant.tolist() == [255] * 16
