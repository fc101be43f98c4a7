"""The model and the simulated environment, on a game whose true chances are known."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from agent_support import start
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from hypothesis import given
from hypothesis import strategies as st
from program_support import assert_close, assert_same, run

import fluidrl as fl
from fluidrl import layers
from fluidrl.agents.world import (
    SimulatedEnv,
    Steps,
    WorldEnv,
    WorldModel,
    frame_accuracy,
    record_steps,
)
from fluidrl.agents.world.latent import noisy_bits, symbol_log_probs
from fluidrl.envs.falling_block import CHANCES, FallingBlock, branch_shares
from fluidrl.errors import FeedError, SettingsError

GAME = FallingBlock()
SMALL = {"filters": 16, "hidden_size": 32}
ROWS = 6


@functools.cache
def recorded(seed=0):
    return record_steps(FallingBlock, 4000, seed=seed)


@functools.cache
def fitted(latent_bits=8, seed=0):
    both = GAME.observation_space, GAME.action_space
    world = WorldModel(*both, latent_bits=latent_bits, seed=seed, **SMALL)
    world.fit(recorded(seed), 2000, seed=seed)
    return world


def shares(world, **options):
    frames = recorded(99).observations
    futures = (world.predict(frames, np.full(len(frames), a), **options) for a in (0, 1))
    return np.array([branch_shares(frames, future.next_observations) for future in futures])


def test_the_game_has_the_chances_that_it_states():
    for action, chances in enumerate(CHANCES):
        steps = recorded().take(recorded().actions == action)
        assert_close(branch_shares(steps.observations, steps.next_observations), chances, 0.03)


@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in (1, 2, 3))])
def test_futures_are_valid_frames_in_the_true_proportions(seed):
    found = shares(fitted(8, seed))
    assert found.sum(axis=1).min() > 0.96
    np.testing.assert_allclose(found, CHANCES, atol=0.06)


@pytest.mark.slow
def test_without_the_latent_they_are_not():
    likeliest, drawn = (shares(fitted(0), sample_pixels=mode) for mode in (False, True))
    assert np.abs(likeliest - CHANCES).max() > 0.3
    assert drawn.sum(axis=1).max() < 0.5


def test_a_step_that_is_surer_than_the_least_chance_takes_no_luck():
    def distinct(least_chance):
        world = WorldModel(
            GAME.observation_space,
            GAME.action_space,
            least_chance=least_chance,
            **SMALL,
        )
        world.set_weights(fitted().get_weights())
        frames = np.repeat(GAME.reset()[0][None], 100, axis=0)
        return len(np.unique(world.predict(frames, np.ones(100, int))[0], axis=0))

    # The block has three likely futures, and only a few pixels are in doubt.
    assert distinct(9.0) == 1 and distinct(0.5) >= 3


def test_rewards_and_ends_agree_with_the_imagined_frame():
    steps = recorded(99)
    frames, rewards, terminated = fitted().predict(steps.observations, steps.actions)
    assert np.mean(terminated == steps.terminated) > 0.99
    landed_right = frames[:, -1, 5:].any(axis=1)
    assert np.mean(np.abs(rewards - landed_right) < 0.25) > 0.97
    assert landed_right.mean() == pytest.approx(steps.rewards.mean(), abs=0.02)


@pytest.mark.slow
def test_the_back_ends_learn_alike():
    both = GAME.observation_space, GAME.action_space
    losses = [
        WorldModel(*both, seed=0, backend=backend, **SMALL).fit(recorded(), 3)
        for backend in ("paddle", "native")
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-2)


def test_symbols_have_the_probabilities_of_the_noisy_bits():
    fl.seed(0)
    with fl.program_guard(fl.Program()) as program:
        scores = layers.data("scores", [4])
        fetches = [noisy_bits(scores), symbol_log_probs(scores)]
    bits, logs = run(
        program, {"scores": np.tile([-1, 0, 0.3, 1.5], (20_000, 1))}, fetches, "paddle"
    )
    counts = np.bincount((bits > 0) @ 2 ** np.arange(4), minlength=16)
    assert_close(counts / 20_000, np.exp(logs[0, 0]), 0.01)


def test_accuracy_counts_whole_frames_within_episodes():
    frames = np.array([0, 1, 2, 0, 1], np.uint8)[:, None, None] + np.zeros((2, 2), np.uint8)
    ended = np.array([0, 0, 1, 0, 0], bool)
    steps = Steps(frames, np.array([1, 1, 0, 1, 1]), np.zeros(5), ended, frames + 1, ended)

    def advance(observations, actions):
        following = observations + 1
        following[actions == 0, 0, 0] = 9
        return following

    assert [frame_accuracy(advance, steps, n) for n in (1, 2, 3)] == [4 / 5, 2 / 3, 0]
    with pytest.raises(SettingsError, match="No recorded episode has 4 steps"):
        frame_accuracy(advance, steps, 4)


@functools.cache
def simulation(mode=AutoresetMode.DISABLED, limit=None):
    return SimulatedEnv(fitted(), GAME.reset()[0][None], ROWS, limit, mode)


@given(st.lists(st.booleans(), min_size=ROWS, max_size=ROWS), st.integers(0, 99))
def test_resetting_some_rows_leaves_the_others_alone(mask, seed):
    env, mask, actions = simulation(limit=2), np.array(mask), np.ones(ROWS, int)
    first, _ = env.reset(seed=seed)
    before = env.step(actions)[0]
    after, _ = env.reset(options={"reset_mask": mask})
    assert (before != first).any(axis=(1, 2)).all()
    assert_same([after[mask], after[~mask]], [first[mask], before[~mask]])
    # The others are a step further on, so they meet their limit first.
    assert_same([env.step(actions)[3]], [~mask])


def test_starts_are_drawn_evenly_or_by_a_function():
    starts = np.unique(recorded().observations, axis=0)[:3]
    first, _ = SimulatedEnv(fitted(), starts, 3000).reset(seed=0)
    found, counts = np.unique(first, axis=0, return_counts=True)
    assert_same([found], [starts.astype(found.dtype)])
    assert (abs(counts - 1000) < 100).all()
    queue = iter(np.tile(starts, (9, 1, 1)))
    env = SimulatedEnv(fitted(), lambda _, n: [next(queue) for _ in range(n)], 2, 1, "SameStep")
    assert (env.reset(seed=0)[0] == starts[:2]).all()
    assert (env.step([0, 0])[0] == starts[[2, 0]]).all()


def test_a_loop_steps_a_simulation_without_python():
    assert issubclass(WorldEnv, fl.ProgramEnv)
    assert "Python" not in str(start("a2c", simulation(), hidden_sizes=[16]))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_autoreset_mode(mode):
    env, actions = simulation(mode, 2), np.zeros(ROWS, int)
    first, _ = env.reset(seed=0)
    assert first in env.observation_space and not env.step(actions)[3].any()
    frames, _, terminated, truncated, info = env.step(actions)
    assert truncated.all() and not terminated.any()
    last = np.stack(info["final_obs"]) if mode is AutoresetMode.SAME_STEP else frames
    # A learned model draws a wrong frame now and then, so the reference is its own uncut run.
    uncut = simulation()
    uncut.reset(seed=0)
    previous, expected = (uncut.step(actions)[0] for _ in range(2))
    assert (expected != first).any() and (expected != previous).any()
    assert_same([last], [expected])
    if mode is AutoresetMode.DISABLED:
        with pytest.raises(gym.error.ResetNeeded, match="have ended"):
            env.step(actions)
        return
    if mode is AutoresetMode.NEXT_STEP:
        frames, *outcome, _ = env.step(actions)
        assert not np.any(outcome)
    assert_same([frames], [first])
    assert [env.step(actions)[3].all() for _ in range(2)] == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("a2c", {"learning_rate": 1e-2, "backend": "paddle"}),
        ("dqn", {"train_every": 6, "target_every": 200}),
        ("acer", {}),
    ],
)
def test_other_agents_learn_the_real_game_in_the_simulation(algorithm, settings, tmp_path):
    env = simulation(AutoresetMode.NEXT_STEP, 50)
    run = fl.train(algorithm, env, steps=5000, hidden_sizes=[16], out=tmp_path, **settings)
    # Always pushing right earns 0.85, and random play 0.48.
    assert fl.evaluate(run.agent, FallingBlock, episodes=300).mean_return > 0.75


@pytest.mark.slow
@pytest.mark.parametrize(
    ("frames", "actions"),
    [
        (spaces.Box(3, 200, (2, 11, 13), np.uint8), spaces.Box(-2, 6, (2, 1))),
        (spaces.MultiBinary((3, 1, 2)), spaces.MultiDiscrete([2, 3], start=[5, -1])),
    ],
)
def test_other_spaces_are_learned_and_saved(frames, actions, tmp_path):
    frames.seed(0), actions.seed(0)
    stacks = np.array([[frames.sample() for _ in range(3)] for _ in range(2)])
    taken = np.array([actions.sample() for _ in range(2)])
    steps = Steps(stacks[:, :2], taken, np.array([-30, 500]), np.array([1, 0]), stacks[:, 1:])
    world, twin = (WorldModel(frames, actions, frame_stack=2, seed=seed) for seed in (0, 1))
    world.fit(steps, 1500, batch_size=4)
    world.save(tmp_path / "world")
    twin.restore(tmp_path / "world")
    future = world.predict(steps.observations, taken)
    assert_same(future, twin.predict(steps.observations, taken))
    assert all(stack in world.observation_space for stack in future.next_observations)
    assert np.mean(future.next_observations == steps.next_observations) > 0.95
    np.testing.assert_allclose(future.rewards, steps.rewards, atol=5)
    assert future.terminated.tolist() == [True, False]


def test_bad_input_changes_nothing():
    world, env, steps = fitted(), simulation(), recorded().take(slice(4))
    before = [*world.get_weights(), env.reset(seed=0)[0]]
    for call, message in [
        (lambda: world.learn(steps._replace(rewards=np.full(4, np.nan))), "NaN"),
        (lambda: world.learn(steps._replace(rewards=np.full(4, 9), actions=[2] * 4)), "not in"),
        (lambda: world.fit(steps._replace(rewards=np.full(3, 9)), 1), "number of rows"),
        (lambda: world.predict(steps.observations * 255, steps.actions), "from 0 to 1"),
        (lambda: world.predict(steps.observations[0], steps.actions), "shape"),
        (lambda: env.step(np.full(ROWS, 2)), "not in"),
        (lambda: env.step([0]), "an action of"),
        (lambda: env.reset(options={"reset_mask": [0, 1]}), "6 bools"),
    ]:
        with pytest.raises(FeedError, match=message):
            call()
    assert_same(
        [*world.get_weights(), env.reset(options={"reset_mask": np.zeros(ROWS, bool)})[0]], before
    )
    with pytest.raises(gym.error.ResetNeeded, match="before the first step"):
        SimulatedEnv(world, steps.observations).step(np.zeros(64, int))
