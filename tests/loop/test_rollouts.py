"""Rollouts, advantages, minibatches and running statistics, against NumPy by hand."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from loop_support import Blank, Learner, World, iterate, outcome_of, plain_loop, worlds
from tiny_envs import assert_same

import fluidrl as fl
from fluidrl.loop.ordering import Shuffle


def advantages_by_hand(world, agent, batch, gamma, decay, cost=False):
    bias, weights = (x.astype(float) for x in agent.model.get_weights())

    def value(tag, count):
        return (np.sin([tag, count]) @ weights + bias).max()

    where = batch["where"].reshape(-1, world.envs, 2)
    found = np.zeros((3, *where.shape[:2]))
    for env in range(world.envs):
        carried = 0.0
        for t in reversed(range(len(where))):
            tag, count, action = world.paths[env][where[t, env, 1]]
            reward, terminated, truncated = outcome_of(tag, count, action)
            after = 0.0 if terminated else value(tag, count + 1)
            error = (2 * count + 2 if cost else reward) + gamma * after - value(tag, count)
            carried = error + gamma * decay * carried * (not (terminated or truncated))
            is_cut = truncated or t == len(where) - 1
            found[:, t, env] = value(tag, count), carried, after * is_cut
    values, advantages, bootstrap = found.reshape(3, -1)
    return {"value": values, "advantage": advantages, "return": values + advantages}, bootstrap


def checked_advantages(world, agent, steps, gamma, decay, normalize=False, in_c=True):
    seen = []

    def look(batch, found, of_cost, bootstrap):
        world.check(batch, gamma)
        expected, beyond = advantages_by_hand(world, agent, batch, gamma, decay)
        if normalize and len(gains := expected["advantage"]) > 1:
            expected["advantage"] = (gains - gains.mean()) / gains.std()
        costs, _ = advantages_by_hand(world, agent, batch, gamma, decay, cost=True)
        for name in expected:
            np.testing.assert_allclose(found[name], expected[name], atol=2e-5)
            np.testing.assert_allclose(of_cost[name], costs[name], atol=2e-5)
        np.testing.assert_allclose(bootstrap, beyond, atol=1e-5)
        seen.append([found, of_cost, bootstrap])

    def build(loop):
        rollout, (step, fields) = loop.rollout(steps, gamma=gamma), world.step(loop)
        rollout.add(step, fields, cost=step.info("cost"))
        critic = agent.value_program, agent.value
        with rollout.full() as batch:
            found = rollout.advantages(*critic, trace_decay=decay, normalize=normalize)
            of_cost = rollout.advantages(*critic, trace_decay=decay, reward=batch.pop("cost"))
            loop.call(look, batch, found, of_cost, rollout.bootstrap(*critic))

    with world.loop(build, agent, in_c=in_c) as loop:
        iterate(loop, 3 * steps + 2)
    assert seen
    return seen


PLAIN_WORLDS = worlds(depths=1).map(lambda x: World(x.kind, x.envs, seed=x.seed))
SHARES = st.sampled_from([0.0, 0.25, 0.5, 1.0])


@settings(max_examples=15)
@given(PLAIN_WORLDS, SHARES, st.floats(0, 1))
def test_advantages_match_the_recursion_on_both_walkers(world, gamma, decay):
    agent = Learner()
    runs = (checked_advantages(world, agent, 7, gamma, decay, in_c=x) for x in (True, False))
    assert_same(*runs)


@pytest.mark.parametrize(("steps", "envs"), [(1, 1), (1, 3), (2, 2), (19, 2), (40, 1)])
def test_advantages_of_any_length_can_be_standardized(steps, envs):
    checked_advantages(World(envs=envs), Learner("paddle"), steps, 0.75, 0.9, normalize=True)


@given(world=worlds(), steps=st.integers(1, 9), size=st.integers(1, 12))
def test_minibatches_have_each_row_of_a_rollout_once(world, steps, size):
    def run(in_c):
        parts, seen = [], []

        def look(batch):
            world.check(batch, 0.5)
            sizes = [len(part["where"]) for part in parts]
            assert max(sizes) <= min(size, min(sizes) + 1)
            assert len(parts) == -(-steps * world.envs // size)
            assert [x.pop("is_last")[0] for x in parts] == [x is parts[-1] for x in parts]
            joined = {name: np.concatenate([part[name] for part in parts]) for name in batch}
            order = np.lexsort(joined["where"].T[::-1]).reshape(world.envs, steps).T.ravel()
            assert_same({name: x[order] for name, x in joined.items()}, batch)
            seen.append(joined)
            parts.clear()

        def build(loop):
            (rollout := loop.rollout(steps, gamma=0.5)).add(*world.step(loop))
            with rollout.full() as batch:
                with loop.minibatches(batch, size) as rows:
                    loop.call(parts.append, rows)
                loop.call(look, batch)

        with world.loop(build, in_c=in_c) as loop:
            iterate(loop, 2 * steps + 2)
            assert seen
            return [seen, loop.get_state()]

    assert_same(run(True), run(False))


def test_each_pass_is_shuffled_anew():
    orders = []

    def build(loop, step):
        with loop.minibatches({"row": loop.value(np.arange(4))}, 2) as rows:
            order = loop.collect(rows["row"])
        loop.call(lambda x: orders.append(tuple(x)), order)

    plain_loop(build).advance(400)
    assert len(set(orders)) == 24


@settings(max_examples=12)
@given(st.sampled_from([2, 3, 4, 5, 8, 9, 127, 128, 129, 1_025]), st.integers(0, 2**32))
def test_the_c_shuffle_is_numpys_and_leaves_the_generator_as_it_does(rows, seed):
    ours, theirs = np.random.default_rng(seed), np.random.default_rng(seed)
    shuffle = Shuffle(rows, ours)
    with plain_loop(lambda loop, step: loop.recording.add(shuffle)) as loop:
        assert shuffle.runs_in_c and "in C" in str(loop)
        for _ in range(3):
            loop.advance(loop.env_steps + 1)
            np.testing.assert_array_equal(shuffle.order.array, theirs.permutation(rows))
    assert ours.bit_generator.state == theirs.bit_generator.state


def following(rows, size):
    agent = Blank(None)
    agent.normalizer, parts = fl.models.Normalizer(3), iter(rows.reshape(-1, size, 3))

    def build(loop, step):
        part = loop.call(next, parts, returns=np.zeros((size, 3), np.float32))
        with loop.minibatches({"rows": part}, size + 1) as batch:
            loop.normalize(agent.normalizer, batch["rows"])

    return plain_loop(build, agent=agent), agent.normalizer


@pytest.mark.parametrize("size", [1, 5])
def test_running_moments_match_numpy(size):
    rows = np.random.default_rng(0).normal(1e4, 2, (40 * size, 3)).astype(np.float32)
    loop, normalizer = following(rows, size)
    for steps in (1, 2, 40):
        loop.advance(steps)
        seen = rows[: steps * size].astype(float)
        moments = loop.get_state()["kept"]["normalizer"]
        np.testing.assert_allclose(moments[1], seen.mean(axis=0), rtol=1e-12)
        np.testing.assert_allclose(moments[2], seen.var(axis=0), atol=1e-9)
        assert normalizer.count.array == len(seen)
        assert_same(normalizer.mean.array, moments[1].astype(np.float32))
        assert_same(normalizer.variance.array, moments[2].astype(np.float32))


@pytest.mark.parametrize("steps", [0, 3])
def test_statistics_that_are_set_are_followed_on_from(steps):
    loop, normalizer = following(np.full((9, 3), 8, np.float32), 1)
    loop.advance(steps)
    normalizer.set_weights([np.array([3]), np.zeros(3), np.full(3, 4.0)])
    loop.advance(steps + 1)
    assert [x[0] for x in normalizer.get_weights()] == [4, 2, 15]


@pytest.mark.parametrize("in_c", [True, False])
@settings(max_examples=8)
@given(world=worlds(depths=1))
def test_rewards_are_clipped_then_scaled_by_the_spread_of_returns(world, in_c):
    batches = []

    def build(loop):
        replay = loop.replay(99, gamma=0.9, normalize_rewards=True, reward_clip=2)
        replay.add(*world.step(loop))
        loop.call(batches.append, replay.sample(20))

    with world.loop(build, in_c=in_c) as loop:
        iterate(loop, 30)
    returns = []
    for path in world.paths:
        for step in path:
            before = returns[-1] if step[1] else 0.0
            returns.append(0.9 * before + np.clip(outcome_of(*step)[0], -2, 2))
    raw = [outcome_of(*world.paths[env][n])[0] for env, n in batches[-1]["where"]]
    expected = np.clip(raw, -2, 2) / max(np.std(returns), abs(np.mean(returns)) / 5)
    np.testing.assert_allclose(batches[-1]["reward"], expected, rtol=1e-6)


@pytest.mark.parametrize("in_c", [True, False])
@pytest.mark.parametrize(
    "rewards",
    [[10.0, 11.0] * 20, [-1001.0, -1000.0] * 20, [0.0] * 998 + [1.0, 2.0], [3.0] * 40, [0.0] * 40],
    ids=["offset", "large offset", "rare", "constant", "none"],
)
def test_normalised_rewards_keep_their_ratios(rewards, in_c):
    class Bandit(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
        coming = iter(rewards)

        def reset(self, *, seed=None, options=None):
            return np.zeros(1, np.float32), {}

        def step(self, action):
            return np.zeros(1, np.float32), next(self.coming), True, False, {}

    batches = []

    def build(loop):
        rollout = loop.rollout(len(rewards), normalize_rewards=True)
        rollout.add(loop.step(loop.value(np.zeros(1, np.int64))))
        with rollout.full() as batch:
            loop.call(batches.append, batch["reward"])

    with fl.Loop(Blank(None), Bandit(), steps=len(rewards), build=build, in_c=in_c) as loop:
        loop.advance(len(rewards))
    spread = max(np.std(rewards), abs(np.mean(rewards)) / 5) or 1
    np.testing.assert_allclose(batches[0], np.divide(rewards, spread), rtol=1e-5)
