"""NaN stays NaN, and large inputs neither overflow nor get clamped."""

import functools

import numpy as np
import pytest
from program_support import assert_close, run

import fluidrl as fl
from fluidrl import layers as L

FUNCTIONS = (
    *("abs", "ceil", "cos", "erf", "exp", "expm1", "floor", "log", "log1p", "relu", "round"),
    *("sigmoid", "sin", "softplus", "sqrt", "tanh", "softsign", "leaky_relu", "relu6", "elu"),
    *("swish", "gelu", "logsigmoid", "softmax", "log_softmax", "cumsum", "sign"),
)
KEEP_NAN = {
    **{name: getattr(L, name) for name in FUNCTIONS},
    "clip": lambda x: L.clip(x, 0.0, 1.0),
    "max left": lambda x: L.elementwise_max(x, 1.0),
    "max right": lambda x: L.elementwise_max(1.0, x),
    "min left": lambda x: L.elementwise_min(x, 1.0),
    "min right": lambda x: L.elementwise_min(1.0, x),
    "reduce_max": lambda x: L.reduce_max(x, 1),
    "reduce_min": lambda x: L.reduce_min(x, 1),
    "logsumexp": lambda x: L.logsumexp(x, 1),
    "huber_loss": lambda x: L.huber_loss(x, 0.0),
    "times zero": lambda x: x * 0.0,
    "fc": lambda x: L.fc(3, act="relu")(x),
    "topk": lambda x: L.topk(x, 2)[0],
}
KEEP_NAN_IN_IMAGES = {"pool2d": lambda x: L.pool2d(L.reshape(x, [0, 1, 1, 19]), [1, 19])}


@functools.cache
def results_with_nan(backend):
    """Row i has its NaN in column i, and the last row has none."""
    x = np.linspace(0.1, 2, 20 * 19).reshape(20, 19)
    x[np.arange(19), np.arange(19)] = np.nan
    results = {}
    for functions in (KEEP_NAN, KEEP_NAN_IN_IMAGES):
        with fl.program_guard(fl.Program()) as program:
            values = [function(L.data("x", [19])) for function in functions.values()]
        results.update(zip(functions, run(program, {"x": x}, values, backend), strict=True))
    return results


@pytest.mark.parametrize("name", [*KEEP_NAN, *KEEP_NAN_IN_IMAGES])
def test_nan_stays_in_its_row(name, backend):
    rows = np.isnan(results_with_nan(backend)[name].reshape(20, -1)).any(1)
    assert rows.tolist() == [True] * 19 + [False]


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def log_softmax(x):
    return x - np.logaddexp.reduce(x, 1, keepdims=True)


LARGE = {
    "sigmoid": (sigmoid, lambda x: sigmoid(x) * sigmoid(-x)),
    "tanh": (np.tanh, lambda x: 1 - np.tanh(x) ** 2),
    "softplus": (lambda x: np.logaddexp(0, x), sigmoid),
    "logsigmoid": (lambda x: -np.logaddexp(0, -x), lambda x: sigmoid(-x)),
    "elu": (lambda x: np.maximum(x, np.expm1(x.clip(max=0))), lambda x: np.exp(x.clip(max=0))),
    "softmax": (lambda x: np.exp(log_softmax(x)), np.zeros_like),
    "log_softmax": (log_softmax, lambda x: 1 - 4 * np.exp(log_softmax(x))),
}


def test_large_inputs(backend):
    with fl.program_guard(fl.Program()) as program:
        x = L.data("x", [4])
        values = [getattr(L, name)(x) for name in LARGE]
        gradients = [fl.gradients(value, x)[0] for value in values]
    given = np.array([[-1e4, -100, 100, 1e4], [-70, 1, 30, 89], [-1e30, 1e-20, -200, 1e30]])
    results = run(program, {"x": given}, values + gradients)
    for index, (name, (value, gradient)) in enumerate(LARGE.items()):
        assert_close(results[index], value(given), message=name)
        assert_close(results[index + len(LARGE)], gradient(given), message=f"gradient of {name}")


def test_a_masked_action_has_probability_zero(backend):
    with fl.program_guard(fl.Program()) as program:
        x = L.data("x", [3])
        loss = L.softmax_with_cross_entropy(x, L.data("label", [], dtype="int64"))
        soft = L.softmax_with_cross_entropy(x, np.array([0.5, 0.0, 0.5]), soft_label=True)
        fetches = [L.softmax(x), L.log_softmax(x), loss, soft, *fl.gradients(loss, x)]
    feed = {"x": [[1.0, -np.inf, 1.0]], "label": [2]}
    probabilities, logarithms, loss, soft, gradient = run(program, feed, fetches)
    assert probabilities.tolist() == [[0.5, 0.0, 0.5]]
    assert_close(logarithms, [[-np.log(2), -np.inf, -np.log(2)]])
    assert_close([loss, soft], [[[np.log(2)]]] * 2)
    assert_close(gradient, [[0.5, 0.0, -0.5]])


def test_gradients_at_kinks_and_ties(backend):
    with fl.program_guard(fl.Program()) as program:
        x = L.data("x", [3])
        values = [L.relu(x), L.abs(x), L.clip(x, 0.0, 2.0), L.reduce_max(x, 1)]
        values.append(L.elementwise_max(x, x) + L.elementwise_min(x, x))
        gradients = [fl.gradients(value, x)[0] for value in values]
        rounded = L.round(x * 2 + 0.5)
    results = run(program, {"x": [[0, 1, 1]]}, [*gradients, rounded])
    expected = [[0, 1, 1], [0, 1, 1], [0, 1, 1], [0, 0.5, 0.5], [2, 2, 2], [0, 2, 2]]
    assert [result[0].tolist() for result in results] == expected
