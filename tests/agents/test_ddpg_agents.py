"""The agents of DDPG's family, on a task with a known answer."""

import gymnasium as gym
import numpy as np
import pytest
from agent_support import VECTOR, start, stored
from gymnasium import spaces

import fluidrl as fl
from fluidrl import layers
from fluidrl.agents import agent_type
from fluidrl.errors import BuildError, SettingsError
from fluidrl.models import ModelList

NAMES = ["ddpg", "td3", "sac", "ensemble-ddpg"]


class Aim(gym.Env):
    """One step. The best action is 4 + the observation, which is ±1."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Box(2, 7, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = self.np_random.choice(np.float32([-1, 1]), 1)
        return self.sign, {}

    def step(self, action):
        return self.sign, -float((action - 4 - self.sign)[0] ** 2), True, False, {}


class Own(fl.Model):
    def __init__(self, size=1, soft=False):
        self.actor, self.soft = layers.fc(size=size * (1 + soft)), soft
        self.hidden, self.head = layers.fc(size=64, act="relu"), layers.fc(size=1)

    def policy(self, obs):
        output = self.actor(obs)
        return layers.split(output, 2, dim=1) if self.soft else layers.tanh(output)

    def value(self, obs, action):
        return self.head(self.hidden(layers.concat([obs, action], axis=1)))

    def get_actor_params(self):
        return [self.actor.weight, self.actor.bias]


@pytest.mark.parametrize("name", NAMES)
def test_an_own_model_finds_the_best_action(name):
    model = Own(soft=name == "sac")
    settings = {"learning_rate": 0.02, "anneal_learning_rate": True, "learning_starts": 300}
    # With less noise the critic knows too little of other actions, and half of the seeds fail.
    noisy = {"actor_learning_rate": 0.004, "exploration_noise": 0.4}
    settings |= {"actor_learning_rate": 0.012} if name == "sac" else noisy
    settings |= {"members": 2} if name == "ensemble-ddpg" else {}
    loop = start(name, Aim, 3000, model=model, batch_size=32, **settings)
    loop.advance(3000)
    agent = loop.agent
    assert model is getattr(agent.alg.model, "members", [agent.alg.model])[0]
    np.testing.assert_allclose(agent.predict([[-1], [1]]), [[3], [5]], atol=0.2)
    if name == "sac":
        assert loop.metrics()["alpha"] < 0.5


def test_actions_are_uniform_until_learning_starts():
    loop = start("ddpg", Aim, 2000, model=Own(), learning_starts=5000)
    loop.advance(2000)
    drawn = stored(loop, "action")[:2000]
    np.testing.assert_allclose(np.quantile(drawn, [0, 0.25, 0.5, 1]), [-1, -0.5, 0, 1], atol=0.08)
    # Afterwards the noise is 0.1 of half the range.
    assert loop.agent.sample(np.zeros((4000, 1))).std() == pytest.approx(0.25, rel=0.05)


def test_td3_delays_the_actor_and_the_targets():
    loop = start("td3", Aim, model=Own(), learning_starts=1, policy_delay=3)
    model, target = loop.agent.alg.model, loop.agent.alg.target_model
    watched = [model.head.weight, model.actor.weight, target.head.weight]
    for step in range(1, 7):
        before = [weight.numpy() for weight in watched]
        loop.advance(step)
        moved = [(weight.array != old).any() for weight, old in zip(watched, before, strict=True)]
        assert moved == [True, step % 3 == 0, step % 3 == 0]


def test_a_member_learns_and_predicts_alone():
    models = ModelList([Own(), Own()])
    both = Aim.observation_space, Aim.action_space
    agent = agent_type("ensemble-ddpg")(*both, {"members": 2}, model=models, seed=0)
    obs = np.float32([[1], [-1]])
    for index, member in enumerate(models.members):
        expected = 4.5 + 2.5 * np.tanh(obs @ member.actor.weight.array)
        np.testing.assert_allclose(agent.predict_member(index, obs), expected, rtol=1e-5)
    before = models.get_weights()
    feed = {
        "obs": obs,
        "next_obs": obs,
        "action": obs,
        "reward": [1.0, 2.0],
        "discount": [0.0, 0.0],
    }
    agent.learn_member(1, feed | {"learning_rate": [0.5], "actor_learning_rate": [0.125]})
    # Adam's first step is as long as the rate.
    steps = [abs(new - old).max() for new, old in zip(models.get_weights(), before, strict=True)]
    np.testing.assert_allclose(steps, [0] * 6 + [0.125] * 2 + [0.5] * 4, rtol=1e-3)


def test_what_cannot_work_is_refused():
    with pytest.raises(SettingsError, match=r"tqc cannot handle Discrete actions.* can: dqn"):
        agent_type("tqc")(VECTOR, spaces.Discrete(2))
    with pytest.raises(SettingsError, match="finite bounds"):
        agent_type("td3")(VECTOR, spaces.Box(0, np.inf, (1,)))
    with pytest.raises(SettingsError, match="'alpha' must be above 0"):
        agent_type("sac")(VECTOR, VECTOR, {"alpha": 0})
    with pytest.raises(BuildError, match=r"\(mean, log_std\)"):
        agent_type("sac")(VECTOR, VECTOR, model=Own(3))
    for name in ("ddpg", "ensemble-ddpg"):
        with pytest.raises(BuildError, match=r"shape \[B, 3\]"):
            agent_type(name)(VECTOR, VECTOR, model=Own(1))
    with pytest.raises(SettingsError, match="needs 3 models, not 1"):
        agent_type("ensemble-ddpg")(VECTOR, VECTOR, model=ModelList([Own(3)]))


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_presets_learn_pendulum(tmp_path, name):
    run = fl.train(name, "Pendulum-v1", out=tmp_path, quiet=True)
    assert fl.evaluate(run, episodes=100).mean_return > -175
