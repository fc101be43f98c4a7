"""Sharing, copying, syncing, getting and setting weights."""

import copy
import pickle

import numpy as np
import pytest
from program_support import assert_close, assert_same, normal, run, run_python

import fluidrl as fl
from fluidrl import layers
from fluidrl.errors import WeightsError

X = normal(6, 3) * 2 + 1


class Net(fl.Model):
    def __init__(self, width=4):
        self.stack = [layers.fc(width), {"norm": layers.batch_norm(momentum=0.5)}]
        self.gain = layers.create_parameter([width])

    def __call__(self, x, is_test=True):
        return self.stack[1]["norm"](self.stack[0](x), is_test) * self.gain


def by_hand(model, x):
    gain, bias, matrix, shift, mean, variance, scale = model.get_weights()
    return ((x @ matrix + bias - mean) / np.sqrt(variance + 1e-5) * scale + shift) * gain


def predictor(model):
    with fl.program_guard(fl.Program()) as program:
        y = model(layers.data("x", [3]))
    return lambda: run(program, {"x": X}, [y])[0]


def random_net(seed, width=4):
    model, rng = Net(width), np.random.default_rng(seed)
    predictor(model)
    model.set_weights([rng.uniform(0.5, 2, w.shape) for w in model.get_weights()])
    return model


def test_programs_share_a_layer_and_learning_leaves_the_target_alone(backend):
    model = random_net(0)
    target, before = copy.deepcopy(model), model.get_weights()
    predict = predictor(model)
    assert_close(predict(), by_hand(model, X))
    with fl.program_guard(fl.Program()) as learn:
        x = layers.data("x", [3])
        goal = target(x) ** 2
        goal.stop_gradient = True
        fl.optimizer.Adam(0.1).minimize(layers.mse_loss(model(x, is_test=False), goal))
    run(learn, {"x": X})
    gain, _, matrix, shift, mean, variance, scale = model.get_weights()
    hidden = X @ before[2] + before[1]
    assert_close(mean, (before[4] + hidden.mean(0)) / 2)
    assert_close(variance, (before[5] + hidden.var(0)) / 2)
    for moved, index in ((gain, 0), (matrix, 2), (shift, 3), (scale, 6)):
        assert_close(abs(moved - before[index]), np.full(moved.shape, 0.1), 1e-3)
    assert_close(predict(), by_hand(model, X))
    assert_same(target.get_weights(), before)


@pytest.mark.parametrize("decay", [0.0, 0.9, 1.0])
@pytest.mark.parametrize("recorded", [False, True], ids=["at once", "in a program"])
def test_sync_matches_numpy(decay, recorded, backend):
    source, target = random_net(1), random_net(2)
    predict, kept, expected = predictor(target), source.get_weights(), target.get_weights()
    predict()
    with fl.program_guard(fl.Program()) as program:
        source.record_sync_to(target, decay)
    for _ in range(3):
        if recorded:
            run(program)
        else:
            source.sync_weights_to(target, decay)
        expected = [decay * t + (1 - decay) * s for t, s in zip(expected, kept, strict=True)]
    for pair in zip(target.get_weights(), expected, strict=True):
        assert_close(*pair, 1e-6 if decay == 0.9 else 0)
    assert_close(predict(), by_hand(target, X))
    assert_same(source.get_weights(), kept)


def test_weights_move_between_models_as_copies(backend):
    source, other, unbuilt = random_net(1), random_net(2), Net()
    predict, weights = predictor(other), source.get_weights()
    predict()
    other.set_weights(weights)
    unbuilt.set_weights(weights)
    for array in weights:
        array[...] = 0
    assert_close(predict(), by_hand(source, X))
    assert_close(predictor(unbuilt)(), predict())
    assert_close(predictor(pickle.loads(pickle.dumps(source)))(), predict())


def test_weights_are_ordered_by_attribute_path():
    norm = [f"stack.1.norm.{n}" for n in ("bias", "moving_mean", "moving_variance", "weight")]
    assert list(Net().named_parameters()) == ["gain", "stack.0.bias", "stack.0.weight", *norm]


def test_a_copy_has_its_own_storage_and_an_early_copy_its_own_draw():
    model = Net()
    early = copy.deepcopy(model)
    predictor(model)
    predictor(early)
    late, before = copy.deepcopy(model), model.get_weights()
    assert_same(late.get_weights(), before)
    assert (early.stack[0].weight.numpy() != model.stack[0].weight.numpy()).all()
    late.set_weights([w + 1 for w in before])
    assert_same(model.get_weights(), before)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m, w: m.set_weights(w[:-1]), "7 weights, but 6"),
        (lambda m, w: m.set_weights([*w[:-1], np.ones(1)]), "stack.1.norm.weight has shape"),
        (lambda m, w: m.set_weights([*w[:2], w[2].T, *w[3:]]), r"\[3, 4\]"),
        (lambda m, w: m.set_weights([*w[:-1], list("abcd")]), "holds float32"),
        (lambda m, w: m.set_weights([*w[:-1], np.full(4, 1e300)]), "cannot hold"),
        (lambda m, w: m.set_weights(dict(enumerate(w))), "list of arrays"),
        (lambda m, w: random_net(1, width=5).sync_weights_to(m), "in the target"),
        (lambda m, w: fl.Model().sync_weights_to(m), "structure"),
        (lambda m, w: Net().sync_weights_to(m), "no weights yet"),
        (lambda m, w: m.sync_weights_to(m), "another model"),
        (lambda m, w: random_net(1).sync_weights_to(m, 1.5), "decay"),
        (lambda m, w: random_net(1).sync_weights_to(m, float("nan")), "decay"),
    ],
)
def test_a_mistake_changes_nothing(mistake, message):
    model = random_net(0)
    before = model.get_weights()
    with pytest.raises(WeightsError, match=message):
        mistake(model, [w + 1 for w in before])
    assert_same(model.get_weights(), before)


def test_a_wrong_count_is_an_assertion_error_when_optimised():
    script = """
import fluidrl as fl
try:
    fl.Model().set_weights([[1.0]])
except AssertionError:
    print("refused")
"""
    assert run_python("-O", "-c", script).stdout == "refused\n"
