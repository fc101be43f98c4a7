"""The matrix and vector-maths kernels against NumPy in float64, for each instruction set."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest

import fluidrl as fl
from fluidrl import layers

# Around each tile, panel and pass boundary; the last three are large enough to be shared.
SIZES = [(1, 1, 1), (1, 300, 257), (1, 70, 2), (2, 3, 5), (7, 17, 3), (8, 64, 8), (33, 100, 1)]
SIZES += [(17, 2049, 2), (25, 513, 49), (40, 4, 256), (64, 256, 256), (130, 600, 6)]
SIZES += [(m, 70, 35) for m in range(9, 27)] + [(37, 4, 140), (19, 2, 128), (21, 40, 4), (9, 35, 7)]
SIZES += [(m, 30, n) for m in (1, 8) for n in (32, 64, 96, 128)]
SIZES += [(m, k, n) for m, k in ((1, 16), (5, 31), (18, 33)) for n in (1, 2, 4)] + [(14, 300, 40)]
SIZES += [(255, 255, 255), (3000, 100, 30), (20, 700, 650)]
# The kernels for 16 lanes, which the compiler builds from narrower vectors where it must.
WIDEST = pytest.param("-march=native -D__AVX512F__", marks=pytest.mark.slow)


def all_products():
    """Every layout of the operands, with and without the fused bias and relu."""
    program, random, results = fl.Program(), np.random.default_rng(0), []
    with fl.program_guard(program):
        a, b, at, bt = (layers.data(name, [-1, -1]) for name in ("a", "b", "at", "bt"))
        fetches = [layers.matmul(x, y, x is at, y is bt) for x in (a, at) for y in (b, bt)]
        fetches.append(layers.relu(layers.matmul(a[::-1], b) + b[:1]))
    for m, k, n in SIZES:
        x, y = random.normal(size=(m, k)).astype("f"), random.normal(size=(k, n)).astype("f")
        feed = {"a": x, "b": y, "at": x.T, "bt": y.T}
        found = fl.Executor("native").run(program, feed, fetches)
        exact = x.astype("d") @ y.astype("d")
        for got, want in zip(found, [*[exact] * 4, np.maximum(exact[::-1] + y[0], 0)], strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5 * k**0.5 * 3, err_msg=str((m, k, n)))
        results += found
    return np.concatenate([result.ravel() for result in results])


def check_vector_maths():
    references = {
        layers.exp: np.exp,
        layers.log: np.log,
        layers.log1p: np.log1p,
        layers.tanh: np.tanh,
        layers.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
        layers.softplus: lambda x: np.logaddexp(0, x),
    }
    program = fl.Program()
    with fl.program_guard(program):
        fetches = [function(layers.data("x", [])) for function in references]
    magnitudes = np.concatenate([np.linspace(0, 110, 20001), np.geomspace(1e-30, 1e38, 20001)])
    x = np.concatenate([magnitudes, -magnitudes, [np.nan, np.inf, -np.inf, -1]]).astype("f")
    found = fl.Executor("native").run(program, {"x": x}, fetches)
    with np.errstate(all="ignore"):
        for got, reference in zip(found, references.values(), strict=True):
            want = reference(x.astype("d")).astype("f")
            np.testing.assert_allclose(got, want, rtol=6e-7, atol=1e-37)
    tanh = found[list(references).index(layers.tanh)]
    np.testing.assert_array_equal(tanh[abs(x) < 1e-5], x[abs(x) < 1e-5])
    np.testing.assert_array_equal(tanh[abs(x) >= 9], np.sign(x[abs(x) >= 9]))


def in_new_process(path, **environment):
    subprocess.run([sys.executable, __file__, path], env=os.environ | environment, check=True)
    return np.load(path)


def test_threads_do_not_change_a_single_bit(tmp_path):
    alone, shared = (in_new_process(tmp_path / f"{n}.npy", FLUIDRL_THREADS=n) for n in "13")
    assert alone.tobytes() == shared.tobytes()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86 instruction sets")
@pytest.mark.parametrize("flags", ["-march=x86-64", "-march=native -mno-avx512f", WIDEST])
def test_other_instruction_sets_agree(flags, tmp_path):
    other = in_new_process(tmp_path / "other.npy", FLUIDRL_CFLAGS=flags)
    np.testing.assert_allclose(other, all_products(), atol=2e-3)


def test_the_callers_denormals_survive_a_run():
    check_vector_maths()
    assert np.float32(1e-30) * np.float32(1e-10) > 0


if __name__ == "__main__":
    check_vector_maths()
    np.save(sys.argv[1], all_products())
