"""Optimizers, clipping and regularisers over several steps, against NumPy."""

import functools

import numpy as np
import pytest
from program_support import assert_close, normal, run, weight

import fluidrl as fl
from fluidrl import layers
from fluidrl.errors import BuildError
from fluidrl.graph.optimizer import SGD, Adam, Momentum, RMSProp
from fluidrl.graph.plan import Plan

STARTS = [normal(3, 2, seed=1), normal(2, seed=2)]
BATCHES = [normal(size, 3, seed=size) * scale for size, scale in enumerate([2, 0.1, 1, 3, 1], 1)]
L1, L2 = fl.regularizer.L1Decay, fl.regularizer.L2Decay


def sgd(g, state, t):
    return 0.1 * g


def momentum(g, state, t, nesterov=False):
    state["v"] = 0.8 * state.get("v", 0) + g
    return 0.1 * (g + 0.8 * state["v"] if nesterov else state["v"])


def adam(g, state, t, beta1=0.9, beta2=0.999, epsilon=1e-8):
    state["m"] = beta1 * state.get("m", 0) + (1 - beta1) * g
    state["v"] = beta2 * state.get("v", 0) + (1 - beta2) * g**2
    return 0.1 * state["m"] / (1 - beta1**t) / (np.sqrt(state["v"] / (1 - beta2**t)) + epsilon)


def rmsprop(g, state, t, carry=0.0, centered=False):
    state["s"] = 0.95 * state.get("s", 0) + 0.05 * g**2
    state["m"] = 0.95 * state.get("m", 0) + 0.05 * g * centered
    state["v"] = carry * state.get("v", 0) + 0.1 * g / np.sqrt(state["s"] - state["m"] ** 2 + 1e-6)
    return state["v"]


def unchanged(gradients, weights):
    return gradients


def by_value(gradients, weights):
    return [g.clip(-0.1, 0.3) for g in gradients]


def by_norm(gradients, weights):
    return [g * min(1, 2 / np.linalg.norm(g)) for g in gradients]


def by_global_norm(gradients, weights):
    norm = np.linalg.norm(np.concatenate([g.ravel() for g in gradients]))
    return [g * min(1, 3 / norm) for g in gradients]


def with_l1(gradients, weights):
    return [g + 0.3 * np.sign(w) for g, w in zip(gradients, weights, strict=True)]


def clipped_then_l2(gradients, weights):
    return [g + 0.3 * w for g, w in zip(by_value(gradients, weights), weights, strict=True)]


VALUE_CLIP = fl.clip.GradientClipByValue(0.3, -0.1)
CASES = {
    "sgd": (SGD(0.1), sgd, unchanged),
    "momentum": (Momentum(0.1, 0.8), momentum, unchanged),
    "nesterov": (Momentum(0.1, 0.8, True), functools.partial(momentum, nesterov=True), unchanged),
    "adam": (Adam(0.1), adam, unchanged),
    "adam options": (Adam(0.1, 0.0, 0.7, 0.5), lambda *a: adam(*a, 0.0, 0.7, 0.5), unchanged),
    "rmsprop": (RMSProp(0.1), rmsprop, unchanged),
    "centered": (RMSProp(0.1, 0.95, 1e-6, 0.5, True), lambda *a: rmsprop(*a, 0.5, True), unchanged),
    "value": (SGD(0.1, grad_clip=VALUE_CLIP), sgd, by_value),
    "norm": (SGD(0.1, grad_clip=fl.clip.GradientClipByNorm(2)), sgd, by_norm),
    "global norm": (Adam(0.1, grad_clip=fl.clip.GradientClipByGlobalNorm(3)), adam, by_global_norm),
    "l1": (SGD(0.1, regularization=L1(0.3)), sgd, with_l1),
    "l2": (SGD(0.1, grad_clip=VALUE_CLIP, regularization=L2(0.3)), sgd, clipped_then_l2),
}


@functools.cache
def trained_weights(backend):
    weights = {name: [weight(start) for start in STARTS] for name in CASES}
    with fl.program_guard(fl.Program()) as program:
        x = layers.data("x", [3])
        for name, (w, b) in weights.items():
            CASES[name][0].minimize(layers.reduce_mean((x @ w + b - 1) ** 2))
    for batch in BATCHES:
        run(program, {"x": batch}, backend=backend)
    return weights


@pytest.mark.parametrize("name", CASES)
def test_steps_match_numpy(name, backend):
    _, step, transform = CASES[name]
    expected, states = [start.astype("float64") for start in STARTS], [{}, {}]
    for t, x in enumerate(BATCHES, 1):
        error = (x @ expected[0] + expected[1] - 1) / len(x)
        gradients = transform([x.T @ error, error.sum(0)], expected)
        for values, gradient, state in zip(expected, gradients, states, strict=True):
            values -= step(gradient, state, t)
    for actual, values in zip(trained_weights(backend)[name], expected, strict=True):
        assert_close(actual.numpy(), values)


def test_weights_share_an_optimizers_numbers_but_equal_settings_do_not():
    def plan(weights, **settings):
        with fl.program_guard(fl.Program()) as program:
            adam = Adam(layers.data("rate", [1], append_batch_size=False), **settings)
            adam.minimize(sum(weight([1.0]) * 2 for _ in range(weights)))
        return Plan(program, [])

    # Each further weight brings only the 2 in its loss.
    assert len(plan(5).numbers) == len(plan(2).numbers) + 3
    assert plan(2, beta1=0.5, beta2=0.5, epsilon=0.5).fingerprint() == plan(2).fingerprint()


def test_an_updates_ops_name_the_line_that_asked_for_it():
    with fl.program_guard(fl.Program()) as program:
        Adam(0.1).minimize(weight([1.0]) * 2)
    assert {op.location.partition(":")[0] for op in program.ops} == {"test_optimizers.py"}


def test_adamw_decays_weights_apart_from_the_gradient(backend):
    w, expected, state = weight([1.0, -3.0]), np.array([1.0, -3.0]), {}
    with fl.program_guard(fl.Program()) as program:
        fl.optimizer.AdamW(0.1, weight_decay=0.3).minimize((w - 2) ** 2)
    for t in range(1, 6):
        run(program)
        expected -= adam(2 * (expected - 2), state, t) + 0.1 * 0.3 * expected
    assert_close(w.numpy(), expected)


def test_rates_and_the_choice_of_weights(backend):
    fed, scheduled, left_out = weight([0.0]), weight([0.0], "float64"), weight([0.0])
    halved, frozen = weight([0.0], learning_rate=0.5), weight([0.0], trainable=False)
    decayed = weight([1.0], regularizer=L2(1.0))
    everything = [fed, scheduled, left_out, halved, frozen, decayed]
    with fl.program_guard(fl.Program()) as program:
        loss = layers.sums(everything)
        SGD(layers.data("rate", [1], append_batch_size=False)).minimize(loss, [fed, halved, frozen])
        SGD(layers.piecewise_decay([1, 3], [1.0, 0.1, 0.01])).minimize(loss, [scheduled])
        SGD(1.0, regularization=L2(9.0)).minimize(loss, [decayed])
    for rate in (1, 2.0, [3.0], np.float32(4)):
        run(program, {"rate": rate})
    assert_close([w.numpy()[0] for w in everything], [-10, -1.21, 0, -5, 0, -1])


def test_an_optimizer_shares_its_state_between_programs(backend):
    w, optimizer, programs = weight([1.0]), Adam(0.1), [fl.Program(), fl.Program()]
    for program in programs:
        with fl.program_guard(program):
            optimizer.minimize(w * w)
    expected, state = 1.0, {}
    for t in range(1, 9):
        run(programs[t % 2])
        expected -= adam(2 * expected, state, t)
    assert_close(w.numpy(), [expected])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda w: SGD(-1.0), "learning_rate"),
        (lambda w: SGD(float("nan")), "learning_rate"),
        (lambda w: Adam(beta2=1.0), "beta2"),
        (lambda w: Adam(epsilon=-1.0), "epsilon"),
        (lambda w: RMSProp(0.1, epsilon=float("nan")), "epsilon"),
        (lambda w: SGD(0.1, grad_clip=5.0), "grad_clip"),
        (lambda w: SGD(0.1, regularization=0.01), "regularization"),
        (lambda w: fl.clip.GradientClipByNorm(0), "positive"),
        (lambda w: SGD(w).minimize(w * 2), "one element"),
        (lambda w: SGD(0.1).minimize(w * 2, ["w"]), "parameter_list"),
        (lambda w: SGD(0.1).minimize(w * 2, []), "no gradient"),
        (lambda w: SGD(0.1).minimize(layers.stop_gradient(w)), "no gradient"),
        (lambda w: SGD(0.1).apply_gradients([(w, layers.ones([3]))]), "does not fit"),
    ],
)
def test_mistakes_are_refused(mistake, message):
    with fl.program_guard(fl.Program()), pytest.raises(BuildError, match=message):
        mistake(weight([1.0, 2.0]))
