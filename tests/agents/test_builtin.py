import copy

import numpy as np
import pytest
from agent_support import NESTED, NORMALIZED, SCREEN, VECTOR, parts, start
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from tiny_envs import AnySpaces, Counter, Endless, assert_same

import fluidrl as fl
from fluidrl import layers
from fluidrl.agents import agent_type
from fluidrl.agents.decoder import ActionDecoder
from fluidrl.agents.encoder import ObservationEncoder
from fluidrl.errors import BuildError, FeedError, SettingsError, StorageError, TrainingError
from fluidrl.experience import ObservationLayout, make_env, run_episodes

QUICK_Q = {"learning_starts": 10, "batch_size": 8, "buffer_size": 40, "target_every": 7}


@pytest.mark.parametrize(
    ("name", "observations", "actions", "masked", "settings"),
    [
        (
            "dqn",
            NESTED,
            spaces.Discrete(4, start=2),
            True,
            {**QUICK_Q, **NORMALIZED, "prioritized": True, "n_step": 3, "dueling": True}
            | {"num_envs": 3, "train_every": 5, "updates_per_train": 2, "frame_stack": 2}
            | {"epsilon_persistence": 0.5},
        ),
        ("pal", SCREEN, spaces.Discrete(3), True, {**QUICK_Q, "optimizer": "centered_rmsprop"}),
        ("dpp", VECTOR, spaces.Discrete(3), True, {**QUICK_Q, "exploration": "boltzmann"}),
        ("pg", VECTOR, spaces.MultiDiscrete([2, 3], start=[1, -1]), True, {"rollout_steps": 3}),
        (
            "pg",
            spaces.Dict(x=VECTOR, screen=SCREEN),
            spaces.Box(0.1, 0.3, (2, 1), np.float64),
            False,
            {**NORMALIZED, "num_envs": 2, "rollout_steps": 6, "anneal_learning_rate": True},
        ),
    ],
)
def test_a_run_is_the_same_however_it_is_cut(name, observations, actions, masked, settings):
    def make():
        return AnySpaces(observations, actions, masked)

    whole, first = start(name, make, **settings), start(name, make, **settings)
    second = start(name, make, seed=1, **settings)
    whole.advance(100)
    for until in (1, 29, 30, 57, 100):
        first.advance(until)
        assert 0 <= first.env_steps - until < first.collector.num_envs
        stack = first.settings.frame_stack
        run_episodes(first.agent.predict, make, 2, seed=0, frame_stack=stack)
        for source, target in zip(parts(first), parts(second), strict=True):
            target.set_state(copy.deepcopy(source.get_state()))
        first, second = second, first
    assert whole.updates > 2 and whole.metrics() == first.metrics()
    assert tuple(whole.metrics()) == whole.metric_names
    for ours, theirs in zip(parts(whole), parts(first), strict=True):
        assert_same(ours.get_state(), theirs.get_state())


@pytest.mark.parametrize("terminate", [False, True])
def test_a_time_limit_does_not_stop_bootstrapping(backend, terminate):
    settings = {"gamma": 0.75, "learning_rate": 0.02, "anneal_learning_rate": True}
    settings |= {"target_every": 20, "learning_starts": 30, "epsilon_end": 1, "train_every": 2}
    settings |= {"n_step": 1, "normalize_observations": False}
    trainer = start("dqn", Endless(terminate), 1500, **settings)
    trainer.advance(1500)
    agent = trainer.agent
    (values,) = agent.executor.run(agent.predict_program, {"obs": [[1.0]]}, [agent.predict_values])
    # Where a third of the steps terminate, the value is 1 / (1 − ⅔γ) instead.
    np.testing.assert_allclose(values, 2.0 if terminate else 4.0, atol=0.15 if terminate else 0.02)


def test_the_baseline_bootstraps_through_time_limits_and_idle_steps(backend):
    settings = {"gamma": 0.75, "learning_rate": 0.03, "rollout_steps": 5}
    trainer = start("pg", SyncVectorEnv([Endless] * 2), normalize_rewards=False, **settings)
    trainer.advance(2500)
    values = trainer.agent.values({"obs": np.ones((1, 1), "f")})
    np.testing.assert_allclose(values, 4.0, atol=0.05)


def encode(space, batch):
    layout = ObservationLayout(space)
    with fl.program_guard(fl.Program()) as program:
        features = ObservationEncoder(layout, normalize=False).declare()
    return fl.Executor().run(program, layout.feed(batch), [features])[0]


def test_encoding(backend):
    observation = {"a": (1, [1, 0]), "b": {"picks": [1, 2], "x": [5.0, 6.0]}}
    assert encode(NESTED, [observation]).tolist() == [[0, 0, 1, 1, 0, 1, 0, 0, 0, 1, 5, 6]]
    frames = np.random.default_rng(0).integers(256, size=(2, 3, 8, 9, 2), dtype=np.uint8)
    expected = np.moveaxis(frames, -1, 2).reshape(2, 6, 8, 9) / 255
    found = encode(spaces.Box(0, 255, frames.shape[1:], np.uint8), frames)
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_box_actions_are_scaled_and_stay_inside(backend):
    space = spaces.Box(np.array([0.1, -4.0]), np.array([0.3, 0.7]), dtype=np.float64)
    decoder = ActionDecoder(space)
    with fl.program_guard(fl.Program()) as program:
        decoded = decoder.decode(decoder.declare())
    (actions,) = fl.Executor().run(program, {"action": [[0, -1], [9, 1], [-9, 0.0]]}, [decoded])
    np.testing.assert_allclose(actions, [[0.2, -4], [0.3, 0.7], [0.1, -1.65]], rtol=1e-6)
    assert all(space.contains(action.astype(float)) for action in actions)


def test_statistics_are_weights_of_the_agent():
    trainer = start("pg", Counter, num_envs=2, rollout_steps=10, **NORMALIZED)
    trainer.advance(20)
    seen = trainer.rollout.observations["obs"].reshape(-1, 2)
    weights = trainer.agent.encoder.normalizers["obs"]
    np.testing.assert_allclose(weights.mean.array, seen.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(weights.variance.array, seen.var(axis=0), rtol=1e-5)
    assert weights.mean in trainer.agent.predict_program.parameters()


class Table(fl.Model):
    def __init__(self, size):
        self.layer = layers.fc(size=size, bias_attr=False)

    def value(self, obs):
        return self.layer(obs)


@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        ({"epsilon_end": 0.3}, [0.1, 0, 0.1, 0.8]),
        ({"exploration": "boltzmann", "temperature_end": 0.5}, np.array([1, 0, 4, 9]) / 14),
    ],
)
def test_exploration_with_an_own_model(backend, settings, shares):
    model, both = Table(4), (spaces.Discrete(1), spaces.Discrete(4))
    agent = agent_type("dqn")(*both, settings, model=model, masked=True, seed=0)
    model.set_weights([np.log([[1, 9, 2, 3]]) - 5])
    observations, mask = np.zeros(20_000, int), np.tile([1, 0, 1, 1], (20_000, 1))
    assert agent.alg.model is model and set(agent.predict(observations, mask)) == {3}
    found = np.bincount(agent.sample(observations, mask)) / 20_000
    np.testing.assert_allclose(found, shares, rtol=0.08)


def test_what_cannot_work_is_refused():
    dqn, two = agent_type("dqn"), spaces.Discrete(2)
    with pytest.raises(SettingsError, match=r"dqn cannot handle Box actions.* can: .*pg"):
        dqn(VECTOR, VECTOR)
    with pytest.raises(SettingsError, match="finite bounds"):
        agent_type("pg")(VECTOR, spaces.Box(-np.inf, 1, (1,)))
    with pytest.raises(SettingsError, match=r"policy\(\) method"):
        agent_type("pg")(VECTOR, two, model=Table(2))
    with pytest.raises(BuildError, match=r"shape \[B, 2\]"):
        dqn(VECTOR, two, model=Table(3))
    agent = dqn(VECTOR, two, masked=True)
    for observation, mask, message in [
        ([0, 0, np.nan], [[1, 1]], "NaN"),
        ([0, 0, 0], None, "needs an action_mask"),
        ([0, 0, 0], [[0, 0]], "allows no action"),
        ([0, 0, 0], [[1, 1], [1, 1]], "2 rows"),
    ]:
        with pytest.raises(FeedError, match=message):
            agent.predict([observation], mask)


def test_a_non_finite_loss_stops_training():
    trainer = start("dqn", Counter, **QUICK_Q)
    trainer.advance(20)
    trainer.agent.alg.model.parameters()[0].array[...] = np.nan
    with pytest.raises(TrainingError, match=r"loss became non-finite .* at step 24"):
        trainer.advance(30)


def test_a_mismatched_state_changes_nothing():
    trainer = start("pg", Counter, rollout_steps=5)
    other = start("pg", Counter, rollout_steps=6)
    trainer.advance(16)
    before = copy.deepcopy(trainer.get_state())
    with pytest.raises(StorageError, match="rollout"):
        trainer.set_state(other.get_state())
    assert_same(trainer.get_state(), before)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dqn", "al", "pal", "dpp", "pg"])
def test_defaults_learn_cartpole(name):
    def make():
        return make_env("CartPole-v1")

    sizes = agent_type(name).settings_type().hidden_sizes
    trainer = start(name, make, 200_000, hidden_sizes=sizes)
    for until in range(5_000, 200_001, 5_000):
        trainer.advance(until)
        episodes = run_episodes(trainer.agent.predict, make, 10, seed=0)
        if np.mean([episode.episode_return for episode in episodes]) >= 475:
            return
    pytest.fail("The return never reached 475.")


@pytest.mark.parametrize("masked", [False, True])
def test_persistent_exploration_repeats_allowed_actions(masked):
    settings = {"epsilon_persistence": 0.6, "learning_starts": 10**6, "num_envs": 4}
    space, chosen = spaces.Discrete(4, start=2), []

    class Logged(AnySpaces):
        def step(self, action):
            chosen.append(action - 2)
            return super().step(action)

    trainer = start("dqn", lambda: Logged(spaces.Discrete(1), space, masked), **settings)
    trainer.advance(4000)
    assert trainer.replay.gather(np.arange(4000), 1.0).fields["action"].tolist() == chosen
    # A mask allows the last action half of the time, and then one other.
    expected = 0.5 * (0.6 + 0.4 / 2) if masked else 0.6 + 0.4 / 4
    assert np.mean(np.equal(chosen[4:], chosen[:-4])) == pytest.approx(expected, abs=0.03)
