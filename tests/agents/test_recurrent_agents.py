"""Recurrent PPO and DQN: learning sees what acting saw, and the state is never lost."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from agent_support import NESTED, SCREEN, VECTOR, start, stored, watch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from tiny_envs import AnySpaces, Counter, assert_same

import fluidrl as fl
from fluidrl import layers
from fluidrl.agents import agent_type
from fluidrl.errors import BuildError, FeedError, SettingsError
from fluidrl.training.config import arrange, build_config, with_presets

SMALL = {"recurrent": True, "recurrent_size": 3, "sequence_length": 3, "batch_size": 6}
PPO = {**SMALL, "num_envs": 2, "rollout_steps": 7, "epochs": 2}
DQN = {**SMALL, "burn_in": 2, "learning_starts": 0, "buffer_size": 30, "train_every": 4}
# Too small to change a float32 weight.
FROZEN = {"learning_rate": 1e-30, "normalize_observations": False, "normalize_rewards": False}
PICK, PICKS = spaces.Discrete(4, start=2), spaces.MultiDiscrete([2, 3])
PUSH = spaces.Box(0.1, 0.3, (2,))
SEEN = spaces.Dict(screen=SCREEN, rest=NESTED)
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def without_compiling(monkeypatch):
    monkeypatch.setenv("FLUIDRL_BACKEND", "paddle")


class Plain(fl.Model):
    def __init__(self, outputs=4, values=1):
        self.logits, self.values = layers.fc(outputs), layers.fc(values)

    def policy(self, obs):
        return self.logits(obs)

    def value(self, obs):
        return self.values(obs)


class Stacked(Plain):
    """Two cells that both heads share, and a path around them."""

    def __init__(self, **sizes):
        super().__init__(**sizes)
        self.low, self.high = layers.lstm(2), layers.gru(3)

    def features(self, obs, memory):
        scaled = obs * np.array([1.0, 2.0, 3.0])
        return layers.concat([obs, memory(self.high, memory(self.low, scaled))], axis=1)

    def policy(self, obs, memory):
        return self.logits(self.features(obs, memory))

    def value(self, obs, memory):
        return self.values(self.features(obs, memory))


def stir(agent):
    rng = np.random.default_rng(0)
    for weight in agent.alg.model.parameters():
        if weight.exists:
            weight.array[...] = rng.normal(size=weight.shape) * 0.6


def vector_of(make, mode):
    return make if mode is None else SyncVectorEnv([make] * 2, autoreset_mode=mode)


@pytest.mark.parametrize(
    ("observed", "actions", "masked", "mode", "model", "settings"),
    [
        (NESTED, PICKS, True, AutoresetMode.NEXT_STEP, None, {"recurrent": "lstm"}),
        pytest.param(VECTOR, PUSH, False, None, None, {"shared_torso": True}, marks=slow),
        (VECTOR, PICK, False, AutoresetMode.SAME_STEP, Stacked, {}),
        (VECTOR, PICK, True, None, Plain, {"sequence_length": 9, "rollout_steps": 4}),
        pytest.param(SEEN, PICK, True, AutoresetMode.DISABLED, None, {}, marks=slow),
    ],
)
def test_ppo_learns_on_the_policy_and_values_that_it_acted_with(
    observed, actions, masked, mode, model, settings
):
    source = vector_of(lambda: AnySpaces(observed, actions, masked), mode)
    settings = {**PPO, **FROZEN, "loss": "kl", "value_clip": 1.0, **settings}
    loop = start("ppo", source, model=model and model(), **settings)
    stir(loop.agent)
    updates = watch(loop)
    loop.advance(60)
    assert len(updates) >= 8
    for feed, results in updates:
        assert abs(results["kl"]) < 1e-5
        expected = np.mean((feed["return"] - feed["value"]) ** 2) / 2
        assert results["value_loss"] == pytest.approx(expected, rel=1e-4)


class Logged(gym.Wrapper):
    """Keeps each episode's observations and rewards, and whether it terminated."""

    def __init__(self, episodes):
        super().__init__(AnySpaces(VECTOR, spaces.Discrete(4)))
        self.episodes = episodes

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        self.episode = {"obs": [observation], "rewards": [], "terminated": False}
        self.episodes.append(self.episode)
        return observation, info

    def step(self, action):
        result = observation, reward, terminated, *_ = self.env.step(action)
        self.episode["obs"].append(observation)
        self.episode["rewards"].append(reward)
        self.episode["terminated"] = terminated
        return result


def replayed(agent, episodes, program, value):
    """By each observation's bytes: its episode, its step, and values from the episode's start."""
    after = agent.predict_state if program is agent.predict_program else None
    found = {}
    for episode in episodes:
        state, values = np.zeros((1, program.feeds["state"].shape[1]), "f"), []
        for step, obs in enumerate(episode["obs"]):
            feed = {"obs": obs[None], "state": state}
            values.append(agent.executor.run(program, feed, [value])[0][0])
            if after is None:
                state = agent.explore(feed)[1]["next_state"]
            else:
                (state,) = agent.executor.run(program, feed, [after])
            found[obs.tobytes()] = episode, step, values
    return found


def test_ppo_bootstraps_from_the_state_of_the_episode_that_was_cut():
    episodes = []
    settings = {**PPO, **FROZEN, "gae_lambda": 0, "epochs": 1}
    source = vector_of(lambda: Logged(episodes), AutoresetMode.NEXT_STEP)
    loop = start("ppo", source, **settings)
    agent, updates = loop.agent, watch(loop)
    stir(agent)
    loop.advance(100)
    known, cut = replayed(agent, episodes, agent.value_program, agent.state_value), 0
    for feed, _ in updates:
        for obs, found in zip(feed["obs"][feed["rows"]], feed["return"], strict=True):
            episode, step, values = known[obs.tobytes()]
            last = step + 2 == len(values)
            cut += last and not episode["terminated"]
            future = 0 if last and episode["terminated"] else values[step + 1]
            assert found == pytest.approx(episode["rewards"][step] + 0.99 * future, abs=1e-4)
    assert cut > 2


@pytest.mark.parametrize(
    ("mode", "model", "settings"),
    [
        (None, None, {"recurrent": "lstm", "dueling": True, "n_step": 2, "prioritized": True}),
        (AutoresetMode.NEXT_STEP, Stacked, {"burn_in": 0, "n_step": 1, "double": False}),
    ],
)
def test_dqn_errors_are_those_of_episodes_replayed_from_their_start(mode, model, settings):
    episodes = []
    source, settings = vector_of(lambda: Logged(episodes), mode), {**DQN, **FROZEN, **settings}
    loop = start("dqn", source, model=model and model(values=4), **settings)
    agent, updates = loop.agent, watch(loop)
    stir(agent)
    agent.alg.sync_target()
    loop.advance(100)
    known = replayed(agent, episodes, agent.predict_program, agent.predict_values)
    assert len(updates) > 20
    for feed, results in updates:
        for entry, row in enumerate(feed["rows"]):
            episode, step, values = known[feed["obs"][row].tobytes()]
            room = 3 - row // len(feed["state"])
            rewards = episode["rewards"][step : step + min(settings["n_step"], room)]
            end = step + len(rewards)
            future = 0 if end + 1 == len(values) and episode["terminated"] else values[end].max()
            target = np.polyval([future, *rewards[::-1]], 0.99)
            expected = target - values[step][feed["action"][entry]]
            assert results["td_error"][entry] == pytest.approx(expected, abs=1e-4)


def test_no_gradient_flows_into_the_burn_in():
    agent = agent_type("dqn")(VECTOR, PICK, DQN)
    with fl.program_guard(agent.learn_program):
        feeds = [agent.learn_program.feeds[name] for name in ("burn_in_obs", "state", "obs")]
        found = fl.gradients(agent.learn_outputs["loss"], feeds)
    assert [gradient is None for gradient in found] == [True, True, False]


def test_episodes_that_cannot_be_resumed_restart_with_no_memory():
    loop = start("ppo", Counter, **PPO)
    loop.advance(2)
    saved = copy.deepcopy(loop.get_state())
    assert saved["kept"]["state"].any()
    saved["environments"]["observations"]["obs"] += 1
    with pytest.warns(RuntimeWarning, match="new episodes"):
        loop.set_state(saved)
    loop.advance(4)
    assert not stored(loop, "state")[2:4].any() and stored(loop, "next_state")[2:4].any()


def test_evaluation_keeps_each_episodes_state_apart():
    agent = agent_type("ppo")(VECTOR, PUSH, PPO, seed=0)
    stir(agent)

    def alone(seed):
        env, state, total, over = AnySpaces(VECTOR, PUSH), agent.initial_state(), 0, False
        obs, _ = env.reset(seed=seed)
        while not over:
            actions, state = agent.predict([obs], state=state)
            obs, reward, *ends, _ = env.step(actions[0])
            total, over = total + reward, any(ends)
        return total

    result = fl.evaluate(agent, lambda: AnySpaces(VECTOR, PUSH), episodes=20)
    np.testing.assert_allclose(result.returns, list(map(alone, range(20))), rtol=1e-5)


def test_the_state_is_required_and_checked():
    agent, obs = agent_type("ppo")(VECTOR, PICK, PPO, seed=0), np.ones((2, 3))
    assert (agent.state_size, agent.training_state_size) == (3, 6)
    for act in (agent.predict, agent.sample):
        for state, message in [
            (None, "recurrent, and needs"),
            (np.zeros((1, 3)), r"shape \[2, 3\]"),
            (np.full((2, 3), 1e300), "infinity"),
            ([["0"] * 3] * 2, "numbers"),
        ]:
            with pytest.raises(FeedError, match=message):
                act(obs, state=state)
    state = agent.initial_state(2)
    assert_same(agent.predict(obs, state=state)[1], agent.sample(obs, state=state)[1])
    with pytest.raises(FeedError, match="not recurrent"):
        agent_type("ppo")(VECTOR, PICK).predict(obs, state=state)


class Reused(Stacked):
    def value(self, obs, memory):
        return self.values(memory(self.low, -obs))


class Forgetful(Stacked):
    def policy(self, obs, memory):
        return self.logits(obs)


@pytest.mark.parametrize(
    ("observed", "model", "settings", "error", "message"),
    [
        (VECTOR, Stacked, {}, SettingsError, "recurrent=true"),
        (VECTOR, Reused, PPO, BuildError, "two different inputs"),
        (VECTOR, Forgetful, PPO, SettingsError, "never calls memory"),
        (SCREEN, Plain, PPO, SettingsError, "its own gru or lstm"),
        (VECTOR, Plain, {"recurrent": "rnn"}, SettingsError, "none, gru, lstm"),
    ],
)
def test_models_that_cannot_remember_are_refused(observed, model, settings, error, message):
    with pytest.raises(error, match=message):
        agent_type("ppo")(observed, PICK, settings, model=model())


def test_runs_that_cannot_work_are_refused_before_they_start(tmp_path):
    options = {"out": tmp_path / "run", "recurrent": True}
    with pytest.raises(SettingsError, match="cannot use actors"):
        fl.train("ppo", "CartPole-v1", actors=2, **options)
    with pytest.raises(BuildError, match=r"at least 24 steps.* Raise buffer_size"):
        fl.train("dqn", "CartPole-v1", buffer_size=10, **options)
    assert not (tmp_path / "run").exists()


def test_the_setting_takes_a_name_or_a_switch():
    kind = agent_type("ppo").settings_type
    found = [kind.from_mapping({"recurrent": value}) for value in (True, " LSTM", False)]
    assert [settings.recurrent for settings in found] == ["gru", "lstm", "none"]
    assert found[2] == kind() and found[0].normalize_observations
    chosen = kind.from_mapping({"recurrent": True, "normalize_observations": False})
    assert not chosen.normalize_observations


@pytest.mark.parametrize(("cell", "steps"), [(True, 256), ("lstm", 256), (False, 32), ("None", 32)])
def test_a_memory_can_have_a_preset_of_its_own(cell, steps):
    layer = with_presets(arrange({"algorithm": "ppo", "recurrent": cell}), "CartPole-v1")
    assert build_config(layer).settings.rollout_steps == steps


@slow
@pytest.mark.parametrize("name", ["ppo", "dqn"])
@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_the_setting_alone_learns_to_recall_a_cue(name, cell, tmp_path):
    options = {"recurrent": cell, "preset": False, "backend": "native", "stop_return": 1.0}
    run = fl.train(name, "fluidrl.envs:CueRecall-v0", out=tmp_path, eval_episodes=50, **options)
    assert fl.evaluate(run, episodes=200).mean_return > 0.95
