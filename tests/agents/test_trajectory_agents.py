"""The ACER and PCL agents, and the replay that feeds them."""

import gymnasium as gym
import numpy as np
import pytest
from agent_support import start, watch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from run_support import SMALL_RUN, outcome
from tiny_envs import AnySpaces, Counter, Endless

import fluidrl as fl
from fluidrl.agents import agent_type
from fluidrl.agents.acer import ACERNetwork
from fluidrl.errors import SettingsError
from fluidrl.models.networks import Architecture
from fluidrl.training import export, resume

VECTOR = spaces.Box(-1, 1, (3,))
SMALL = {**SMALL_RUN, "num_envs": 3, "rollout_steps": 4, "buffer_size": 100, "learning_starts": 30}


@pytest.mark.parametrize("capacity", [1, 21])
def test_trajectories_are_consecutive_steps_of_one_environment(capacity, monkeypatch):
    """The environments spend steps on resets, so they fill the replay unevenly."""
    monkeypatch.setenv("FLUIDRL_BACKEND", "paddle")
    settings = {"buffer_size": capacity, "learning_starts": 0, "replay_trajectories": 300}
    settings |= {"rollout_steps": 4, "path_length": 2, "replay_updates": 1}
    loop = start("pcl", SyncVectorEnv([Counter] * 3), **settings)
    acted, updates = watch(loop, loop.agent.sample_program), watch(loop)
    kept, taken = max(capacity // 3, 4), np.zeros(3)
    while loop.updates < 12:
        updates.clear()
        loop.advance(loop.env_steps + 1)
        seen = np.stack([feed["obs"] for feed, _ in acted], axis=1).tolist()
        tapes = [[(tag, n) for tag, n in states if n < Counter.length(tag)] for states in seen]
        counts = np.array([len(tape) for tape in tapes])
        assert bool(updates) == (min(counts - taken) >= 4)
        if not updates:
            continue
        taken = counts
        fresh, older = (feed["obs"].reshape(4, -1, 2).swapaxes(0, 1) for feed, _ in updates)
        np.testing.assert_array_equal(fresh, [tape[-4:] for tape in tapes])
        held = [tape[-kept:] for tape in tapes]
        expected = {tuple(tape[t : t + 4]) for tape in held for t in range(len(tape) - 3)}
        assert {tuple(map(tuple, states)) for states in older.tolist()} == expected
        for feed, _ in updates:
            assert feed["continues"].tolist() == [n + 1 < Counter.length(x) for x, n in feed["obs"]]


@pytest.mark.parametrize(
    ("name", "actions", "masked", "settings"),
    [
        pytest.param("acer", spaces.Discrete(4, start=2), True, {}, marks=pytest.mark.slow),
        ("acer", spaces.Box(0.1, 0.3, (2,)), False, {"advantage_samples": 2, "frame_stack": 2}),
        pytest.param(
            "pcl", spaces.MultiDiscrete([2, 3]), True, {"path_length": 3}, marks=pytest.mark.slow
        ),
    ],
)
def test_exact_resume_and_export(tmp_path, name, actions, masked, settings):
    def make():
        return AnySpaces(VECTOR, actions, masked)

    options = SMALL | settings | {"quiet": True}
    whole = fl.train(name, make, out=tmp_path / "whole", **options)
    cut = fl.train(
        name, make, out=tmp_path / "cut", callbacks=lambda p: p.env_steps < 200, **options
    )
    assert cut.summary["env_steps"] == 201 and whole.summary["updates"] == 50 + 2 * 48
    resume(cut, make, quiet=True)
    assert outcome(cut) == outcome(whole)

    policy = fl.load_policy(export(whole, tmp_path / "export", checkpoint="last"))
    batch = np.random.default_rng(0).uniform(-1, 1, (20, *whole.agent.observation_space.shape))
    mask = np.ones((20, whole.agent.decoder.size), bool) if masked else None
    expected = whole.agent.predict(batch, mask)
    np.testing.assert_allclose(policy.predict(batch, action_mask=mask), expected, atol=1e-5)


@pytest.mark.parametrize(("terminate", "value"), [(False, 4.0), (True, 1.7)])
def test_values_bootstrap_through_time_limits_and_skip_idle_steps(terminate, value):
    settings = {"gamma": 0.75, "learning_rate": 0.03, "anneal_learning_rate": True}
    settings |= {"normalize_rewards": False, "normalize_observations": False}
    settings |= {"hidden_sizes": [8], "rollout_steps": 5, "learning_starts": 0}
    loop = start("acer", SyncVectorEnv([lambda: Endless(terminate)] * 2), 1000, **settings)
    loop.advance()
    agent = loop.agent
    with fl.program_guard(fl.Program()) as program:
        values = agent.alg.model.value(agent.encoder.declare())
    # With termination the mean over the three steps of 1, 1 + γ and 1 + γ + γ² is about 1.7.
    found = agent.executor.run(program, {"obs": [[1.0]]}, [values])[0]
    np.testing.assert_allclose(found, value, atol=0.4 if terminate else 0.03)


def test_what_cannot_work_is_refused():
    with pytest.raises(SettingsError, match=r"acer cannot handle MultiDiscrete.* can: .*pcl"):
        agent_type("acer")(VECTOR, spaces.MultiDiscrete([2, 2]))
    with pytest.raises(SettingsError, match=r"advantage\(\) method"):
        agent_type("acer")(VECTOR, VECTOR, model=ACERNetwork(Architecture(), 3))
    with pytest.raises(SettingsError, match="cannot exceed 'rollout_steps'"):
        agent_type("pcl")(VECTOR, VECTOR, {"rollout_steps": 5})


class Aim(gym.Env):
    """One step, in which the best action is half the observation."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(-1, 1, 1).astype("f")
        return self.target, {}

    def step(self, action):
        return self.target, -float((action - self.target / 2)[0] ** 2), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["acer", "pcl"])
def test_defaults_learn_box_actions(name, tmp_path):
    agent = fl.train(name, Aim, steps=50_000, out=tmp_path, quiet=True).agent
    np.testing.assert_allclose(agent.predict([[-0.8], [0], [0.8]]), [[-0.4], [0], [0.4]], atol=0.1)
