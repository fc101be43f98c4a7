import copy

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st
from tiny_envs import AnySpaces, Counter, assert_same

from fluidrl.errors import SettingsError, StorageError
from fluidrl.experience import (
    Collector,
    PrioritizedReplay,
    Replay,
    RewardScaler,
    Rollout,
    RunningMoments,
    gae,
)
from fluidrl.experience.memory import available_memory
from fluidrl.experience.priorities import SumTree

FIELDS = {"place": ((2,), "int64")}


def fill(collector, buffers, history, count):
    for _ in range(count):
        step = collector.step(np.zeros(collector.num_envs, int))
        place = np.array([[len(history), env] for env in range(collector.num_envs)])
        history.append(step)
        for buffer in buffers:
            buffer.add(step, {"place": place})


def check(batch, history, gamma, n_step):
    """Compare a batch with a walk along the steps as they were collected."""
    for row, (time, env) in enumerate(batch.fields["place"]):
        assert env not in history[time].idle
        assert_same(batch.observations["obs"][row], history[time].observations["obs"][env])
        reward, discount = 0.0, 1.0
        for offset, step in enumerate(history[time : time + n_step]):
            if offset and step.interrupted:
                break
            reward, last = reward + discount * step.rewards[env], step
            discount *= 0.0 if env in step.terminated else gamma
            if env in step.ended:
                break
        assert_same(batch.next_observations["obs"][row], last.next_observations["obs"][env])
        assert (batch.rewards[row], batch.discounts[row]) == pytest.approx((reward, discount))


@given(
    envs=st.integers(1, 3),
    rows=st.integers(2, 9),
    stack=st.integers(1, 4),
    n_step=st.integers(1, 4),
    vector=st.booleans(),
    prioritized=st.booleans(),
    counts=st.lists(st.integers(1, 25), min_size=2, max_size=4),
)
def test_replay_gives_back_the_latest_steps(envs, rows, stack, n_step, vector, prioritized, counts):
    source = SyncVectorEnv([Counter] * envs) if vector else Counter
    collector = Collector(source, seed=rows, num_envs=envs, frame_stack=stack)

    def make():
        arguments = (collector, rows * envs, FIELDS)
        return PrioritizedReplay(*arguments, alpha=0.5) if prioritized else Replay(*arguments)

    replay, restored, history = make(), make(), []
    for count in counts:
        restored.set_state(copy.deepcopy(replay.get_state()))
        fill(collector, [replay, restored], history, count)
        assert_same(replay.get_state(), restored.get_state())
        indices = restored.draw(np.random.default_rng(0), 300)
        assert_same(indices, replay.draw(np.random.default_rng(0), 300))
        batch = restored.gather(indices, 0.9, n_step)
        check(batch, history, 0.9, n_step)
        times = range(max(len(history) - rows, 0), len(history))
        kept = {(t, env) for t in times for env in range(envs) if env not in history[t].idle}
        assert set(map(tuple, batch.fields["place"].tolist())) == kept


@pytest.mark.parametrize("stack", [1, 3])
def test_abandoned_episodes_are_cut(stack):
    collector, other = (Collector(Counter, seed=s, num_envs=3, frame_stack=stack) for s in (0, 1))
    replay, rollout, history = Replay(collector, 60, FIELDS), Rollout(collector, 9, FIELDS), []
    fill(collector, [replay, rollout], history, 2)
    other.set_state({**other.get_state(), "interrupted": True})
    fill(other, [replay, rollout], history, 4)
    check(replay.gather(np.arange(18), 0.9, 3), history, 0.9, 3)
    assert rollout.ended[1].all()


def test_each_frame_is_stored_once():
    screen = spaces.Box(0, 255, (84, 84), np.uint8)
    collector = Collector(AnySpaces(screen, spaces.Discrete(2)), seed=0, frame_stack=4)
    assert Replay(collector, 10_000, FIELDS).nbytes < 1.01 * 10_000 * 84 * 84


def test_a_replay_that_cannot_fit_is_refused(tmp_path):
    with pytest.raises(SettingsError, match="Lower 'buffer_size'"):
        Replay(Collector(Counter, seed=0), 10**13, FIELDS)
    (tmp_path / "outer/inner").mkdir(parents=True)
    (tmp_path / "outer/inner/memory.max").write_text("max\n")
    (tmp_path / "outer/memory.max").write_text("1000\n")
    (tmp_path / "cgroup").write_text("0::/outer/inner\n")
    assert available_memory(tmp_path, tmp_path / "cgroup") == 0


def test_a_state_of_another_size_is_refused():
    collector = Collector(Counter, seed=0)
    with pytest.raises(StorageError, match="replay"):
        Replay(collector, 10, FIELDS).set_state(Replay(collector, 11, FIELDS).get_state())


@given(st.lists(st.integers(0, 9), min_size=1, max_size=600).filter(any))
def test_sum_tree_matches_a_cumulative_sum(values):
    tree = SumTree(len(values))
    tree.set(np.arange(len(values)), np.array(values, float))
    fractions = (np.arange(sum(values)) + 0.5) / sum(values)
    assert tree.find(fractions).tolist() == np.repeat(np.arange(len(values)), values).tolist()
    assert all(values[i] for i in tree.find(np.array([0.0, np.nextafter(1.0, 0)])))


def test_priorities_set_frequencies_and_weights():
    collector = Collector(Counter, seed=0)
    replay, generator = PrioritizedReplay(collector, 8, FIELDS, 0.5), np.random.default_rng(0)
    fill(collector, [replay], [], 3)
    replay.draw(generator, 1)
    replay.update(np.arange(3), np.array([1.0, -4.0, 9.0], np.float32))
    fill(collector, [replay], [], 1)
    shares = np.bincount(replay.draw(generator, 40_000)) / 40_000
    np.testing.assert_allclose(shares, np.array([1, 2, 3, 3]) / 9, atol=0.01)
    weights = replay.weights(np.arange(4), 0.5)
    np.testing.assert_allclose(weights, np.array([1, 2, 3, 3]) ** -0.5, rtol=1e-5)


@given(st.integers(1, 40), st.floats(0, 1), st.floats(0, 1))
def test_gae_matches_the_recursion(length, gamma, decay):
    generator = np.random.default_rng(length)
    rewards, values, next_values = generator.normal(size=(3, length, 2))
    chance = generator.random((length, 2))
    terminated, ended = chance < 0.1, chance < 0.2
    expected, carried = np.zeros((length, 2)), 0.0
    for t in reversed(range(length)):
        delta = rewards[t] + gamma * ~terminated[t] * next_values[t] - values[t]
        expected[t] = carried = delta + gamma * decay * ~ended[t] * carried
    found = gae(rewards, values, next_values, terminated, ended, gamma, decay)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=8))
def test_running_moments_match_numpy(sizes):
    rows = np.random.default_rng(0).normal(1e4, 2, (sum(sizes), 3)).astype(np.float32)
    moments = RunningMoments((3,))
    for part in np.split(rows, np.cumsum(sizes)):
        moments.update(part)
    np.testing.assert_allclose(moments.mean, rows.mean(axis=0, dtype=float))
    np.testing.assert_allclose(moments.variance, rows.var(axis=0, dtype=float), atol=1e-9)


def test_rewards_are_clipped_then_scaled_by_the_spread_of_returns():
    collector, history = Collector(Counter, seed=0), []
    fill(collector, [], history, 30)
    scaler, returns, running = RewardScaler(1, 0.9, normalize=True, clip=2.0), [], 0.0
    for step in history:
        scaler.observe(step)
        returns.append(0.9 * running + min(step.rewards[0], 2.0))
        running = 0.0 if step.ended else returns[-1]
    np.testing.assert_allclose(scaler(np.array([1.0, -5.0])), np.array([1, -2]) / np.std(returns))
