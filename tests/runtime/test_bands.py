"""Programs that run on tiles of the batch, against NumPy in float64."""

import platform
import sys
from itertools import pairwise

import numpy as np
import pytest
from program_support import assert_close, assert_same, normal, run, run_python, weight

import fluidrl as fl
from fluidrl import layers
from fluidrl.backends.native.memory import lay_out
from fluidrl.backends.native.translate import translate
from fluidrl.graph.plan import Plan

WIDTHS = (3, 64, 64, 48, 20, 32, 2)
ACTIVATIONS = ("tanh", "relu", "relu", "tanh", "tanh", None)
# Around a tile and a part; the last takes two rounds of parts.
BATCHES = (1, 3, 63, 64, 70, 256, 257, 2_051, 131_200)


def network(widths=WIDTHS):
    """Its loss weighs each row by a centred feed, whose mean must be known before the band."""
    shapes = [shape for pair in pairwise(widths) for shape in (pair, pair[1:])]
    starts = [normal(*shape, seed=seed) / shape[0] ** 0.5 for seed, shape in enumerate(shapes)]
    with fl.program_guard(fl.Program()) as program:
        weights = [weight(start) for start in starts]
        x = y = layers.data("x", [widths[0]])
        for matrix, bias, name in zip(weights[::2], weights[1::2], ACTIVATIONS, strict=False):
            y = layers.matmul(y, matrix) + bias
            y = getattr(layers, name)(y) if name else y
        gain = layers.data("gain", [1])
        loss = layers.reduce_mean(y * y * (gain - layers.reduce_mean(gain) + 1))
        fetches = [y, loss, *fl.gradients(loss, [x, *weights])]
    return program, fetches, [start.astype("d") for start in starts]


def by_hand(starts, x, gain):
    values = [x.astype("d")]
    for matrix, bias, name in zip(starts[::2], starts[1::2], ACTIVATIONS, strict=False):
        y = values[-1] @ matrix + bias
        y = {"tanh": np.tanh(y), "relu": np.maximum(y, 0), None: y}[name]
        values.append(y)
    factor = (gain - gain.astype("d").mean() + 1) / y.size
    g, gradients = 2 * y * factor, []
    for at in reversed(range(len(starts) // 2)):
        out = values[at + 1]
        g = g * {"tanh": 1 - out**2, "relu": out > 0, None: 1}[ACTIVATIONS[at]]
        gradients[:0] = values[at].T @ g, g.sum(0)
        g = g @ starts[2 * at].T
    return [y, np.sum(y * y * factor).reshape(1), g, *gradients]


def all_batches():
    (program, fetches, starts), results = network(), []
    for batch in BATCHES:
        # Few distinct rows, so that none lies where rounding decides a relu.
        x, gain = np.resize(normal(101, WIDTHS[0]), (batch, WIDTHS[0])), normal(batch, 1, seed=1)
        found = run(program, {"x": x, "gain": gain}, fetches, "native")
        for got, want in zip(found, by_hand(starts, x, gain), strict=True):
            assert_close(got / abs(want).max(), want / abs(want).max(), 1e-5, str(batch))
        results += found
    return np.concatenate([result.ravel() for result in results])


def in_new_process(path, **environment):
    run_python(__file__, path, PYTHONPATH=":".join(sys.path), **environment)
    return np.load(path)


def test_forward_and_backward_share_one_band():
    program, fetches, _ = network()
    bands = [part for part in lay_out(translate(Plan(program, fetches))).stretches if part.rows]
    products = [
        [x for step in band.steps for x in step.nodes if x.op == "matmul"] for band in bands
    ]
    # Three for each layer, and the gradients of the five wide biases.
    assert [len(found) for found in products] == [3 * 6 + 5]
    assert sum("finish" in node.attrs for node in products[0]) == 3 + 5
    # Each of those five comes with its matrix's.
    assert sum(len(x.nodes) == 2 and x.shape is None for x in bands[0].steps) == 5


@pytest.mark.parametrize("widths", [(4, 128, 16, 32, 1), (8, 64, 32, 16, 4), (1, 64, 16, 32, 3)])
def test_other_widths_get_their_gradients(widths):
    program, fetches, starts = network(widths)
    for batch in (4, 100, 600):
        x, gain = normal(batch, widths[0]), normal(batch, 1, seed=1)
        found = run(program, {"x": x, "gain": gain}, fetches, "native")
        for got, want in zip(found, by_hand(starts, x, gain), strict=True):
            assert_close(got / abs(want).max(), want / abs(want).max(), 1e-5, str(batch))


@pytest.mark.parametrize("wanted", [["obs"], ["action"], ["obs", "action"]])
def test_the_gradient_of_a_joined_input_is_made_only_where_it_is_wanted(wanted):
    starts, feed = normal(2, 7, 32), {"obs": normal(70, 5, seed=1), "action": normal(70, 2, seed=2)}
    with fl.program_guard(fl.Program()) as program:
        parts = {name: layers.data(name, rows.shape[1:]) for name, rows in feed.items()}
        joined = layers.concat(list(parts.values()), axis=1)
        one, other = (layers.matmul(joined, weight(start)) for start in starts)
        fetches = fl.gradients(one * other, [parts[name] for name in wanted])
    steps = [x for part in lay_out(translate(Plan(program, fetches))).stretches for x in part.steps]
    made = [x.nodes[0].shape[1] for x in steps if x.nodes[0].op == "matmul"]
    assert sorted(made) == sorted(2 * [32, *(feed[name].shape[1] for name in wanted)])
    one, other = np.hstack(list(feed.values())).astype("d") @ starts
    whole = other @ starts[0].T + one @ starts[1].T
    for name, found in zip(wanted, run(program, feed, fetches, "native"), strict=True):
        assert_close(found, whole[:, :5] if name == "obs" else whole[:, 5:], 1e-4)


def test_a_softmax_over_few_classes_does_not_split_the_band():
    start, x = normal(4, 3), normal(200, 4, seed=1)
    with fl.program_guard(fl.Program()) as program:
        matrix = weight(start)
        logs = layers.log_softmax(layers.matmul(layers.data("x", [4]), matrix))
        fetches = fl.gradients(layers.reduce_mean(logs * np.float32([3, 0, 0])), [matrix])
    assert sum(bool(x.rows) for x in lay_out(translate(Plan(program, fetches))).stretches) == 1
    powers = np.exp(x.astype("d") @ start)
    want = x.T @ ([1, 0, 0] - powers / powers.sum(1, keepdims=True)) / 200
    assert_close(run(program, {"x": x}, fetches, "native")[0], want)


def test_every_batch_is_right_and_threads_change_no_bit(tmp_path):
    alone, shared = (in_new_process(tmp_path / f"{n}.npy", FLUIDRL_THREADS=n) for n in "13")
    assert alone.tobytes() == shared.tobytes()


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86 instruction sets")
@pytest.mark.parametrize(
    "flags", ["-march=x86-64", "-march=haswell", "-march=haswell -D__AVX512F__"]
)
def test_other_instruction_sets_agree(flags, tmp_path):
    other = in_new_process(tmp_path / "other.npy", FLUIDRL_CFLAGS=flags)
    np.testing.assert_allclose(other, all_batches(), atol=1e-5)


@pytest.mark.parametrize("width", [6, 16, 32, 64])
def test_a_rows_result_does_not_depend_on_its_place_in_the_batch(width):
    edges = [0, 1e-20, 0.3, 7.9, 8.5, 9, 9.001, 20, 1e10, 1e30, np.inf, np.nan]
    column = np.float32([*edges, *np.linspace(0, 12, 988)])
    x = np.stack([np.concatenate([column, -column]), np.zeros(2_000, "f")], 1)
    with fl.program_guard(fl.Program()) as program:
        y = layers.tanh(layers.matmul(layers.data("x", [2]), weight(np.ones((2, width)))))
    (together,) = run(program, {"x": x}, [y], "native")
    np.testing.assert_allclose(together[:, 5], np.tanh(x[:, 0].astype("d")), rtol=4e-7)
    assert_same(together, [run(program, {"x": row[None]}, [y], "native")[0][0] for row in x])


@pytest.mark.parametrize("width", [20, 32, 64])
def test_the_small_product_and_the_general_one_give_the_same_bits(width):
    with fl.program_guard(fl.Program()) as program:
        x = layers.data("x", [60])
        y = layers.tanh(layers.fc(size=width)(x))
        fetches = [y, *fl.gradients(layers.fc(size=16)(y), [x])]
    # Only a multiple of four rows, or one, fills the small tiles.
    rows = normal(12, 60)
    whole = run(program, {"x": rows}, fetches, "native")
    for count in (1, 7):
        for part, full in zip(
            run(program, {"x": rows[:count]}, fetches, "native"), whole, strict=True
        ):
            assert part.tobytes() == full[:count].tobytes()


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="this is an x86 processor")
def test_they_do_so_when_tuned_for_zen_too():
    name = f"{__file__}::{test_the_small_product_and_the_general_one_give_the_same_bits.__name__}"
    assert (
        "3 passed"
        in run_python("-m", "pytest", name, FLUIDRL_CFLAGS="-march=haswell -mtune=znver2").stdout
    )


def test_a_weight_that_a_total_replaces_is_read_as_it_was_by_every_tile():
    start, x = normal(16, 16), normal(200, 16, seed=1)
    with fl.program_guard(fl.Program()) as program:
        rows, matrix = layers.data("x", [16]), weight(start)
        layers.assign(layers.matmul(rows, layers.matmul(rows, matrix), transpose_x=True), matrix)
    run(program, {"x": x}, [], "native")
    assert_close(matrix.numpy() / 200, x.T.astype("d") @ (x @ start) / 200)


def test_rows_that_meet_other_rows_wait_for_the_whole_batch():
    start, x = normal(4, 16), normal(300, 4, seed=1)
    with fl.program_guard(fl.Program()) as program:
        y = layers.matmul(layers.data("x", [4]), weight(start))
        mixed = y[::-1] + y[:1] + layers.reduce_max(y, 0) - layers.reduce_mean(y, 0) + y
        result = layers.matmul(mixed + layers.cumsum(y, 0) / 30, weight(start.T))
    y = x.astype("d") @ start
    want = (y[::-1] + y[:1] + y.max(0) - y.mean(0) + y + y.cumsum(0) / 30) @ start.T
    assert_close(run(program, {"x": x}, [result], "native")[0], want, 1e-4)


if __name__ == "__main__":
    np.save(sys.argv[1], all_batches())
