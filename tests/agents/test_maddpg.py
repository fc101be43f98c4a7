"""MADDPG and the PettingZoo adapter."""

import numpy as np
import pytest
from agent_support import NESTED, SCREEN, VECTOR, start
from gymnasium import spaces
from tiny_envs import assert_same

import fluidrl as fl
from fluidrl.agents import agent_type
from fluidrl.errors import FeedError, SettingsError
from fluidrl.experience import make_env
from fluidrl.experience.joint import JointEnv

pettingzoo = pytest.importorskip("pettingzoo")


class Rivals(pettingzoo.ParallelEnv):
    """Each agent is paid for its own best action, and loses more when the other finds its own.

    "early" terminates after one step, and "late" is cut after three.
    """

    def __init__(self):
        self.possible_agents = ["late", "early"]
        self.actions = {"late": spaces.Discrete(3, start=5), "early": spaces.Box(2, 6, (1, 1))}

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return self.actions[agent]

    def reset(self, seed=None, options=None):
        self.agents, self.count = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.actions[agent].contains(action) for agent, action in actions.items())
        self.count += 1
        rewards = {"late": float(actions["late"] == 6)}
        if "early" in actions:
            rewards["early"] = -((actions["early"].item() - 3) ** 2) / 4 - 4 * rewards["late"]
        terminated = {agent: agent == "early" for agent in actions}
        truncated = dict.fromkeys(actions, self.count == 3)
        self.agents = [] if self.count == 3 else ["late"]
        return dict.fromkeys(actions, 0), rewards, terminated, truncated, {}


def test_each_agent_follows_its_own_reward_and_its_own_end():
    settings = {"gamma": 0.5, "learning_starts": 300, "train_every": 2, "tau": 0.1}
    settings |= {"hidden_sizes": [16], "activation": "tanh", "batch_size": 64}
    settings |= {"learning_rate": 0.02, "anneal_learning_rate": True}
    trainer = start("maddpg", lambda: JointEnv(Rivals()), 3000, **settings)
    trainer.advance(3000)
    agent = trainer.agent
    actions = agent.predict([{"late": 0, "early": 0}])
    # The sum of the rewards would be higher if "late" held back.
    assert actions["late"].tolist() == [6] and actions["early"].shape == (1, 1, 1)
    assert actions["early"].item() == pytest.approx(3, abs=0.4)
    for name, action in actions.items():
        assert_same(agent.predict_agent(name, [0]), action)
    best = {"next_obs.late": [0], "next_obs.early": [0]}
    best |= {"next_action.0": [[0.0, 1.0, 0.0]], "next_action.1": [[-0.5]]}
    values = [routine.run(agent.executor, best)["next_q"] for routine in agent.next_q_routines]
    # Only the agent that was cut goes on bootstrapping: 1 / (1 − γ).
    np.testing.assert_allclose(values, [[2], [-4]], atol=0.15)
    with pytest.raises(FeedError, match="no agent 'lat'"):
        agent.predict_agent("lat", [0])


def test_any_spaces_per_agent(tmp_path):
    observations = spaces.Dict([("b", NESTED), ("a", spaces.Dict(x=VECTOR, screen=SCREEN))])
    choices = spaces.MultiDiscrete([[2, 3]], start=[[1, -4]])
    actions = spaces.Dict([("b", choices), ("a", spaces.Box(0.1, 0.3, (2,), np.float64))])
    agent = agent_type("maddpg")(observations, actions, {"hidden_sizes": [8]}, backend="paddle")
    batch = [observations.sample() for _ in range(20)]
    exported = fl.load_policy(fl.export(agent, tmp_path / "policy")).predict(batch)
    for name, space in actions.items():
        assert all(map(space.contains, [*exported[name], *agent.sample(batch)[name]]))
        alone = agent.predict_agent(name, [row[name] for row in batch])
        np.testing.assert_allclose(exported[name], alone, atol=1e-5)


def test_a_run_resumes_exactly_and_exports(tmp_path):
    pytest.importorskip("mpe2")
    options = {"learning_starts": 20, "batch_size": 8, "hidden_sizes": [8], "num_envs": 2}
    options |= {"prioritized": True, "priority_beta": 1.0, "normalize_observations": True}
    options |= {"eval_every": 0, "quiet": True, "env": "simple_speaker_listener_v4"}
    options |= {"preset": False}
    whole = fl.train("maddpg", steps=120, out=tmp_path / "whole", **options)
    first = fl.train("maddpg", steps=66, out=tmp_path / "cut", **options)
    resumed = fl.resume(first, steps=120, quiet=True)
    assert_same(whole.agent.get_state(), resumed.agent.get_state())

    policy = fl.load_policy(fl.export(whole, tmp_path / "policy"))
    env = make_env("mpe2:simple_speaker_listener_v4").env
    (observations, _), total = env.reset(seed=3), 0.0
    while env.agents:
        actions = policy.predict([observations])
        observations, rewards, *_ = env.step({agent: actions[agent][0] for agent in env.agents})
        total += sum(rewards.values())
    assert fl.evaluate(whole, episodes=1, seed=3).mean_return == pytest.approx(total)
    assert fl.evaluate(policy, env, episodes=1, seed=3).mean_return == pytest.approx(total)


def test_what_cannot_work_is_refused(tmp_path):
    mpe = pytest.importorskip("mpe2.simple_v3")
    for algorithm, env, settings, message in [
        ("dqn", Rivals, {}, r"cannot handle Dict actions.* can: maddpg\."),
        ("maddpg", "CartPole-v1", {}, "maddpg cannot handle Discrete"),
        ("maddpg", "simple_spred_v4", {}, "Unknown environment.*simple_spread"),
        ("maddpg", "json:nothing_v0", {}, "Cannot find the parallel_env"),
        ("maddpg", "simple_v3", {"env_kwargs": {"colour": 1}}, "Cannot make simple_v3"),
        ("maddpg", mpe.env(), {}, "takes turns"),
        ("maddpg", Rivals(), {"n_step": 2}, "n_step"),
    ]:
        with pytest.raises(SettingsError, match=message):
            fl.train(algorithm, env, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()
