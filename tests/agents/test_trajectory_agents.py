"""The ACER and PCL agents, and the replay that feeds them."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from run_support import SMALL_RUN, outcome
from tiny_envs import AnySpaces, Counter, Endless

import fluidrl as fl
from fluidrl.agents import agent_type
from fluidrl.agents.acer import ACERNetwork
from fluidrl.errors import SettingsError, TrainingError
from fluidrl.experience import Collector
from fluidrl.experience.trajectories import TrajectoryReplay
from fluidrl.models.networks import Architecture
from fluidrl.training import export, resume

VECTOR = spaces.Box(-1, 1, (3,))
SMALL = {**SMALL_RUN, "num_envs": 3, "rollout_steps": 4, "buffer_size": 100, "learning_starts": 30}


@pytest.mark.parametrize("capacity", [1, 21])
def test_trajectories_are_consecutive_steps_of_one_environment(capacity):
    collector = Collector(SyncVectorEnv([Counter] * 3), seed=0)
    replay = TrajectoryReplay(collector, capacity, {"number": ((), "i8")}, 4)
    generator, kept, steps = np.random.default_rng(0), max(capacity // 3, 4), []
    with pytest.raises(TrainingError, match="no trajectory"):
        replay.latest()
    for time in range(30):
        steps.append(collector.step(np.zeros(3, int)))
        replay.add(steps[-1], {"number": 3 * time + np.arange(3)})
        assert replay.at_boundary == (time % 4 == 3)
        if time < 3:
            continue
        newest = replay.gather(replay.latest(), 1.0).fields["number"]
        assert newest.tolist() == list(range(3 * time - 9, 3 * time + 3))
        indices = replay.draw_trajectories(generator, 200)
        numbers = replay.gather(indices, 1.0).fields["number"]
        assert (np.diff(numbers.reshape(4, 200), axis=0) == 3).all()
        assert set(numbers[:200]) == set(range(3 * max(time + 1 - kept, 0), 3 * time - 6))
        continues, real = replay.flags(indices)
        assert continues.tolist() == [n % 3 not in steps[n // 3].ended for n in numbers]
        assert real.tolist() == [n % 3 not in steps[n // 3].idle for n in numbers]


@pytest.mark.parametrize(
    ("name", "actions", "masked", "settings"),
    [
        ("acer", spaces.Discrete(4, start=2), True, {}),
        ("acer", spaces.Box(0.1, 0.3, (2,)), False, {"advantage_samples": 2, "frame_stack": 2}),
        ("pcl", spaces.MultiDiscrete([2, 3]), True, {"path_length": 3}),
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
    collector = Collector(SyncVectorEnv([lambda: Endless(terminate)] * 2), seed=0)
    agent = agent_type("acer")(Endless.observation_space, Endless.action_space, settings, seed=0)
    agent.make_trainer(collector, 1000).advance(1000)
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
