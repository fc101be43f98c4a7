import numpy as np
import pytest
from program_support import assert_close, normal, run

import fluidrl as fl
from fluidrl import layers
from fluidrl.errors import BuildError
from fluidrl.layers.recurrent import MOST_STEPS, gru, lstm

STEPS, WIDTH, SIZE = 5, 2, 3


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gru_step(x, h, weight, hidden, bias):
    (xu, xr, xc), (wu, wr, wc) = np.split(x @ weight + bias, 3), np.split(hidden, 3, axis=1)
    u, r = sigmoid(xu + h @ wu), sigmoid(xr + h @ wr)
    return (1 - u) * h + u * np.tanh(xc + (r * h) @ wc)


def lstm_step(x, state, weight, hidden, bias):
    h, c = np.split(state, 2)
    g, i, f, o = np.split(x @ weight + bias + h @ hidden, 4)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return np.concatenate([sigmoid(o) * np.tanh(c), c])


def by_hand(kind, x, state, weights, reset, mask, reverse):
    step = gru_step if kind is gru else lstm_step
    outputs, state = np.zeros((*x.shape[:2], SIZE)), state.astype(float)
    for row in range(len(x)):
        for t in range(STEPS)[:: -1 if reverse else 1]:
            if mask[row, t]:
                state[row] = step(x[row, t], state[row] * (1 - reset[row, t]), *weights)
                outputs[row, t] = state[row, :SIZE]
    return outputs, state


def weights_of(cell):
    return [cell.weight, cell.hidden_weight, cell.bias]


@pytest.mark.parametrize(("kind", "reverse"), [(gru, False), (lstm, True)])
def test_values_and_gradients(backend, kind, reverse):
    cell, rng = kind(SIZE), np.random.default_rng(0)
    reset, mask = rng.random((4, STEPS)) < 0.3, rng.random((4, STEPS)) < 0.7
    mask[0] = False
    feed = {"x": normal(4, STEPS, WIDTH), "state": normal(4, cell.state_size, seed=1)}
    feed["x"][~mask] = np.nan
    with fl.program_guard(fl.Program()) as program:
        x, state = layers.data("x", [STEPS, WIDTH]), layers.data("state", [cell.state_size])
        flags = {name: layers.data(name, [STEPS]) for name in ("reset", "mask")}
        outputs, last = cell(x, state, reverse=reverse, **flags)
        targets = [layers.sin(outputs), last * last]
        gradients = fl.gradients(targets, [x, state, *weights_of(cell)])
    found = run(program, feed | {"reset": reset, "mask": mask}, [outputs, last, *gradients])
    arrays = [a.astype(float) for a in (*feed.values(), *(w.array for w in weights_of(cell)))]

    def results():
        return by_hand(kind, *arrays[:2], arrays[2:], reset, mask, reverse)

    for ours, theirs in zip(found[:2], results(), strict=True):
        assert_close(ours, theirs)
    for array, gradient in zip(arrays, found[2:], strict=True):
        expected = np.zeros(array.shape)
        for index in np.ndindex(array.shape):
            for sign in (1, -1):
                array[index] += sign * 1e-6
                ys, end = results()
                expected[index] += sign * (np.sin(ys).sum() + (end * end).sum()) / 2e-6
                array[index] -= sign * 1e-6
        assert_close(gradient, expected, 1e-4)


@pytest.mark.parametrize("kind", [gru, lstm])
def test_steps_and_either_layout_agree(kind):
    cell = kind(SIZE)
    with fl.program_guard(fl.Program()) as program:
        x = layers.data("x", [STEPS, WIDTH])
        whole = cell(x)
        across, _ = cell(layers.transpose(x, [1, 0, 2]), time_major=True)
        state, outputs = cell.initial_state(x), []
        for t in range(STEPS):
            output, state = cell.step(x[:, t], state)
            outputs.append(output)
        fetches = [*whole, layers.stack(outputs, axis=1), state, across]
    found = run(program, {"x": normal(3, STEPS, WIDTH)}, fetches, "paddle")
    assert_close(found[0], found[2])
    assert_close(found[1], found[3])
    assert_close(found[0], found[4].swapaxes(0, 1))
    assert found[1].shape == (3, cell.state_size) and np.abs(found[1]).min() > 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda cell, x: cell(x[:, 0]), r"takes \[B, T, D\]"),
        (lambda cell, x: cell.step(x), r"takes \[B, D\]"),
        (lambda cell, x: cell(x, x[:, 0]), r"state must be \[B, 6\]"),
        (lambda cell, x: cell(x, reset=x), r"reset must be \[B, 5\]"),
        (lambda cell, x: cell(x, mask=x[:, :2, 0]), r"mask must be \[B, 5\]"),
        (lambda cell, x: cell(x, time_major=True), "fixed number of steps"),
        (lambda cell, x: cell(layers.data("long", [MOST_STEPS + 1, 2])), "at most 512"),
        (lambda cell, x: cell(x.astype("int64")), "floating-point"),
        (lambda cell, x: (cell(x), cell(x[:, :, :1])), "input width"),
        (lambda cell, x: lstm(0), "size"),
    ],
)
def test_mistakes_are_named(call, message):
    with fl.program_guard(fl.Program()), pytest.raises(BuildError, match=message):
        call(lstm(SIZE), layers.data("x", [STEPS, WIDTH]))
