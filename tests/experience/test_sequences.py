"""Sequences out of a rollout or a replay, checked on episodes that show their own tag and step."""

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st
from tiny_envs import Counter

from fluidrl.experience import Collector, Rollout
from fluidrl.experience.sequences import (
    PrioritizedSequenceReplay,
    SequenceReplay,
    sequence_minibatches,
)

FIELDS = {"state": ((2,), "float32"), "action": ((), "int64")}
GAMMA = 0.5


def collector_of(envs, vector, frame_stack=1):
    source = SyncVectorEnv([Counter] * envs) if vector else Counter
    return Collector(source, seed=0, num_envs=envs, frame_stack=frame_stack)


def newest(obs):
    return obs[:, -1] if obs.ndim == 3 else obs


def fill(buffer, collector, steps):
    """The state is the observation itself, and the action is its tag's parity."""
    for _ in range(steps):
        seen = newest(collector.observations["obs"])
        actions = seen[:, 0].astype(int) % 2
        buffer.add(collector.step(actions), {"state": seen, "action": actions})


def assert_unbroken(obs, starts, rows, count):
    """Back from each of `rows`, the steps count down to a reset or to the sequence's first."""
    for row in rows:
        while row >= count:
            assert starts[row] == (obs[row, 1] == 0)
            if starts[row]:
                break
            assert obs[row - count].tolist() == [obs[row, 0], obs[row, 1] - 1]
            row -= count


@given(
    envs=st.integers(1, 3),
    vector=st.booleans(),
    frame_stack=st.integers(1, 2),
    burn_in=st.integers(0, 3),
    length=st.integers(2, 7),
    n_step=st.integers(1, 9),
    steps=st.integers(10, 50),
)
def test_replayed_sequences(envs, vector, frame_stack, burn_in, length, n_step, steps):
    collector, rng = collector_of(envs, vector, frame_stack), np.random.default_rng(0)
    replay, count = SequenceReplay(collector, 20 * envs, FIELDS), 12
    fill(replay, collector, steps)
    window = replay.around(replay.draw(rng, count), rng, burn_in, length)
    feeds = replay.gather_sequences(window, burn_in, GAMMA, n_step, lambda r: 2 * r).feeds
    obs, starts = (
        np.concatenate([feeds[n] for n in ("burn_in_" + name, name) if n in feeds])
        for name in ("obs", "starts")
    )
    obs, rows, successors = newest(obs), feeds["rows"], feeds["next_rows"]
    assert len(obs) == (burn_in + length + 1) * count and len(rows) >= length // 3 * count
    np.testing.assert_array_equal(feeds["state"], obs[:count])
    offset = burn_in * count
    assert_unbroken(obs, starts, [*rows + offset, *successors + offset], count)
    for entry, row in enumerate(rows):
        tag, step = obs[row + offset]
        taken = int(min(n_step, Counter.length(tag) - step, length - row // count))
        assert taken and obs[successors[entry] + offset].tolist() == [tag, step + taken]
        rewards = [2 * (step + k + 1 + tag % 2 / 2) * GAMMA**k for k in range(taken)]
        stopped = step + taken == Counter.length(tag) and tag % 2 == 0
        assert feeds["reward"][entry] == pytest.approx(sum(rewards))
        assert feeds["discount"][entry] == (0 if stopped else GAMMA**taken)
        assert feeds["action"][entry] == tag % 2


def test_a_sequence_is_drawn_and_weighted_by_the_sum_of_its_priorities():
    collector, rng = collector_of(1, False), np.random.default_rng(0)
    replay = PrioritizedSequenceReplay(collector, 40, FIELDS, 1.0)
    fill(replay, collector, 40)
    replay.draw(rng, 1)
    priorities = np.where(np.arange(40) == 20, 9.0, 1.0)
    replay.update(np.arange(40), priorities)
    window = replay.around(replay.draw(rng, 20_000), rng, 1, 4)
    shares = np.bincount(window[1], minlength=40) / 20_000
    sums = np.convolve(priorities, np.ones(4), "valid")
    np.testing.assert_allclose(shares[10:30], sums[10:30] / 4 / priorities.sum(), rtol=0.2)
    drawn = replay.gather_sequences(window[:, :50], 1, GAMMA, 1, lambda r: r)
    expected = (4 / sums[window[1, drawn.feeds["rows"] % 50]]) ** 0.5
    np.testing.assert_allclose(replay.sequence_weights(drawn, 0.5), expected, rtol=1e-5)


@given(
    envs=st.integers(1, 3),
    vector=st.booleans(),
    steps=st.integers(2, 12),
    length=st.integers(1, 5),
    size=st.integers(1, 30),
)
def test_each_pass_over_a_rollout_has_every_transition_once(envs, vector, steps, length, size):
    collector = collector_of(envs, vector)
    rollout = Rollout(collector, steps, FIELDS)
    fill(rollout, collector, steps)
    batch = rollout.flatten(rollout.observations | rollout.fields)
    batch["seen"] = batch["obs"]
    epochs = list(sequence_minibatches(rollout, batch, length, size, 2, np.random.default_rng(0)))
    assert len(epochs) == 2
    for feeds in epochs:
        for feed in feeds:
            count = len(feed["state"])
            assert len(feed["obs"]) == count * length <= max(size, length)
            np.testing.assert_array_equal(feed["state"], feed["obs"][:count])
            np.testing.assert_array_equal(feed["seen"], feed["obs"][feed["rows"]])
            assert_unbroken(feed["obs"], feed["starts"], feed["rows"], count)
        learned = [row for feed in feeds for row in feed["seen"].tolist()]
        assert sorted(learned) == sorted(batch["obs"].tolist())
