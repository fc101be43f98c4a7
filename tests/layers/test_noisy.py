"""The noisy dense layer: its formula, its start, and where it is quiet."""

import copy

import numpy as np
import pytest
from agent_support import VECTOR
from gymnasium import spaces
from program_support import assert_close, normal, run

import fluidrl as fl
from fluidrl import layers
from fluidrl.agents import agent_type
from fluidrl.deploy import FORMATS
from fluidrl.graph.plan import Plan

X = normal(6, 4)


def weights(layer):
    return layer.weight, layer.bias, layer.weight_sigma, layer.bias_sigma


def test_results_and_gradients_follow_the_factorised_formula(backend):
    with fl.program_guard(fl.Program()) as program:
        layer = layers.noisy_fc(3)
        y = layer(layers.data("x", [4]))
        gradients = fl.gradients(y * y, [w() for w in weights(layer)])
    fetches = [y, *gradients, *Plan(program, [y]).noise]
    found, *slopes, rows, columns = run(program, {"x": X}, fetches)
    rows, columns = (np.sign(e) * np.sqrt(np.abs(e)) for e in (rows, columns))
    weight, bias, spread, bias_spread = (w.array for w in weights(layer))
    noise = np.outer(rows, columns)
    expected = X @ (weight + spread * noise) + bias + bias_spread * columns
    assert_close(found, expected)
    wide, narrow = 2 * X.T @ expected, 2 * expected.sum(0)
    for slope, wanted in zip(slopes, (wide, narrow, wide * noise, narrow * columns), strict=True):
        assert_close(slope, wanted)
    assert (run(program, {"x": X}, fetches)[0] != found).all()
    assert_close(run(program.clone(for_test=True), {"x": X}, [y])[0], X @ weight + bias)


def test_it_starts_by_its_inputs_width_and_so_does_an_early_copy():
    layer = layers.noisy_fc(300, sigma=0.4)
    for each in (layer, copy.deepcopy(layer)):
        with fl.program_guard(fl.Program()):
            each(layers.data("x", [16]))
        weight, bias, *spreads = (w.array for w in weights(each))
        assert all(0.24 < np.abs(x).max() <= 0.25 for x in (weight, bias))
        assert all((x == np.float32(0.1)).all() for x in spreads)


@pytest.mark.parametrize(
    "format", [x if x == "c" else pytest.param(x, marks=pytest.mark.slow) for x in FORMATS]
)
def test_an_export_is_quiet_and_sorts(format, tmp_path):
    with fl.program_guard(fl.Program()) as program:
        layer, x = layers.noisy_fc(5), layers.data("x", [4])
        y = layer(x)
        best = layers.take_along_axis(y, layers.argmax(x, axis=1)[:, None], 1)
        fetches = [layers.sort(y), best]
    policy = fl.load_policy(
        fl.export(program.clone(for_test=True), tmp_path / "out", format, fetch_list=fetches)
    )
    quiet = X @ layer.weight.array + layer.bias.array
    ordered, chosen = policy.run({"x": X})
    assert_close(ordered, np.sort(quiet))
    assert_close(chosen, np.take_along_axis(quiet, X.argmax(1)[:, None], 1))


class Noisy(fl.Model):
    def __init__(self):
        self.layer, self.critic = layers.noisy_fc(4, sigma=5.0), layers.fc(1)

    def value(self, obs):
        return self.layer(obs)


class NoisyPolicy(Noisy):
    policy = Noisy.value

    def value(self, obs):
        return self.critic(obs)


def choices(agent):
    return {int(agent.sample([[1, 0, 0]])[0]) for _ in range(60)}


def test_rainbow_explores_by_noise_or_else_by_epsilon():
    class Plain(Noisy):
        def __init__(self):
            self.layer = layers.fc(4)

    def rainbow(model, **settings):
        settings = {"distributional": False, "epsilon_end": 0} | settings
        both = VECTOR, spaces.Discrete(4)
        return agent_type("rainbow")(*both, settings, model=model, seed=0, backend="paddle")

    noisy = rainbow(Noisy())
    assert len(choices(noisy)) == 4
    assert len({int(noisy.predict([[1, 0, 0]])[0]) for _ in range(20)}) == 1
    assert len(choices(rainbow(Noisy(), noisy=False))) == 1
    assert len(choices(rainbow(Plain(), epsilon_end=1))) == 4


@pytest.mark.parametrize("name", ["ppo", "a2c", "pg", "impala"])
def test_an_on_policy_agent_learns_of_the_policy_that_acted(name):
    agent = agent_type(name)(VECTOR, spaces.Discrete(4), model=NoisyPolicy(), backend="paddle")
    assert not Plan(agent.learn_program, list(agent.learn_outputs.values())).noise
