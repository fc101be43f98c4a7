"""What gradients flow through, and the order in which writes take effect."""

import numpy as np
import pytest
from program_support import assert_close, run, weight

import fluidrl as fl
from fluidrl import layers
from fluidrl.errors import BuildError


def scalars(arrays):
    return [array.item() for array in arrays]


def test_updates_take_effect_in_the_order_written(backend):
    a, b = weight([2.0]), weight([3.0])
    with fl.program_guard(fl.Program()) as program:
        before = a * b
        fl.optimizer.SGD(0.5).minimize(before, [a])
        between = a * a * b
        fl.optimizer.SGD(1.0).minimize(between, [b])
        fl.optimizer.SGD(0.1).minimize(a * a * b, [a])
        after = a * b
    x, y = 2.0, 3.0
    for _ in range(3):
        first = x * y
        x -= 0.5 * y
        second = x * x * y
        y -= x * x
        x -= 0.2 * x * y
        assert_close(
            scalars(run(program, {}, [before, between, after, a])), [first, second, x * y, x]
        )


def test_a_loss_built_before_a_write_keeps_the_old_value(backend):
    w = weight([3.0])
    with fl.program_guard(fl.Program()) as program:
        old = w * w
        layers.assign(w + 7, w)
        gradients = [fl.gradients(loss, w)[0] for loss in (old, w * w, old + w * w)]
    assert scalars(run(program, {}, gradients)) == [6, 20, 26]


def test_weights_can_swap_and_rotate(backend):
    values = np.arange(4.0).reshape(2, 2)
    a, b, c, d = (weight(values + 10 * i) for i in range(4))
    with fl.program_guard(fl.Program()) as program:
        old_a, old_b, old_c = a(), b(), c()
        layers.assign(old_b, a)
        layers.assign(old_a, b)
        layers.assign(layers.transpose(old_c, [1, 0]), c)
        layers.assign(d @ d, d)
    fetched = run(program, {}, [old_a, old_c])
    assert_close(fetched, [values, values + 20])
    expected = [values + 10, values, values.T + 20, (values + 30) @ (values + 30)]
    assert_close([w.numpy() for w in (a, b, c, d)], expected)


def test_stop_gradient_set_after_use_counts_from_then_on(backend):
    w = weight([3.0])
    with fl.program_guard(fl.Program()) as program:
        goal = w * 2
        loss = goal * w
        gradients = fl.gradients(loss, w)
        goal.stop_gradient = True
        gradients += fl.gradients(loss, [w, goal])
        goal.stop_gradient = False
        gradients += fl.gradients(loss, w)
    assert scalars(run(program, {}, gradients)) == [12, 6, 3, 12]


def test_stopping_a_layer_that_changes_nothing_leaves_its_input_alone(backend):
    idle = [
        lambda x: layers.cast(x, "float32"),
        lambda x: layers.reshape(x, [1]),
        lambda x: layers.concat([x]),
        lambda x: layers.clip(x),
        lambda x: layers.split(x, 1)[0],
        lambda x: x[:],
        lambda x: x.astype("float32"),
        layers.assign,
    ]
    with fl.program_guard(fl.Program()) as program:
        x, gradients = layers.data("x", [1], append_batch_size=False), []
        for layer in idle:
            copy = layer(x)
            copy.stop_gradient = True
            gradients += fl.gradients(copy * x, x)
    assert scalars(run(program, {"x": 5}, gradients)) == [5] * len(idle)


def test_gradients_of_values_in_between(backend):
    actor, critic, unused = weight([2.0]), weight([5.0]), weight([1.0])
    with fl.program_guard(fl.Program()) as program:
        obs = layers.data("obs", [])
        action = obs * actor
        q = critic * action * action + action
        *direct, nothing = fl.gradients(q, [action, actor, obs, q, unused])
        chained = fl.gradients(action, actor, target_gradients=direct[0])
        summed = fl.gradients([q, action], action, [None, obs])
    assert nothing is None
    results = run(program, {"obs": [1, 3]}, direct + chained + summed)
    expected = [[21, 61], [204], [42, 122], [1, 1], [204], [22, 64]]
    assert [result.tolist() for result in results] == expected


def test_gradients_of_gradients_are_refused():
    with fl.program_guard(fl.Program()):
        x = layers.data("x", [])
        (slope,) = fl.gradients(x**3, x)
        with pytest.raises(BuildError, match="Gradients of gradients"):
            fl.gradients(slope * slope, x)
