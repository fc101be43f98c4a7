import numpy as np
from program_support import assert_close, run

import fluidrl as fl
from fluidrl import layers


def test_a_sum_of_a_million_rows_does_not_drift(backend):
    program = fl.Program()
    with fl.program_guard(program):
        x = layers.data("x", [3])
        means = [layers.reduce_mean(x, dim=0), layers.reduce_mean(x)]
    by_column, overall = run(program, {"x": np.full((1_000_000, 3), 0.1, "f")}, means)
    assert_close(by_column, np.full(3, 0.1), 1e-6)
    assert_close(overall, np.full(1, 0.1), 1e-6)


def test_argmax_finds_a_nan_as_numpy_does(backend):
    rows = np.array([[1, np.nan, 0, 3], [np.nan, 1, np.nan, 0], [0, 2, 2, -np.inf]], "f")
    program = fl.Program()
    with fl.program_guard(program):
        x = layers.data("x", [4])
        fetches = [layers.argmax(x, axis=1), layers.argmin(x, axis=1)]
    largest, smallest = run(program, {"x": rows}, fetches)
    assert largest.tolist() == rows.argmax(axis=1).tolist()
    assert smallest.tolist() == rows.argmin(axis=1).tolist()
