"""Goals that are chosen in hindsight, on an environment whose goals name their own step."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from agent_support import start
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from tiny_envs import AnySpaces, Counter

import fluidrl as fl
from fluidrl.envs.bit_flip import BitFlip
from fluidrl.errors import SettingsError, TrainingError


class Idle(fl.Agent):
    def build_program(self):
        pass


class Tagged(gym.Env):
    """It achieves (episode tag, step), and never its own goal. Even tags end in a fall."""

    observation_space = spaces.Dict(
        {x: spaces.Box(-1, 1e6, (2,)) for x in ("achieved_goal", "desired_goal")}
    )
    action_space = spaces.Discrete(1)

    def __init__(self, longest=7):
        self.longest = longest

    def compute_reward(self, achieved, desired, info):
        """For one goal only: on a batch it gives one number."""
        return float(np.array_equal(achieved, desired)) - 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.now = np.float32([self.np_random.integers(10**6), 0])
        return self.observe(), {}

    def observe(self):
        return {"achieved_goal": self.now.copy(), "desired_goal": np.float32([-1, -1])}

    def step(self, action):
        self.now[1] += 1
        tag, count = self.now
        over = count == tag % self.longest + 1
        return self.observe(), -1.0, over and tag % 2 == 0, over and tag % 2 == 1, {}


class Ending(Tagged):
    def compute_reward(self, achieved, desired, info):
        return self.compute_terminated(achieved, desired, info) - 1.0

    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all(-1)


def batches(make, steps, size, n_step=1, rows=64, after=0, **options):
    found = []

    def build(loop):
        replay = loop.replay(size, gamma=0.5, n_step=n_step)
        replay.use_hindsight(3)
        step = loop.step(loop.value(np.zeros(loop.num_envs, np.int64)))
        replay.add(step)
        with loop.after(after):
            loop.call(
                lambda *x: found.append(x), replay.sample(rows), step["next_obs.achieved_goal"]
            )

    with fl.Loop(Idle(None, "paddle"), make, steps=steps, build=build, **options) as loop:
        loop.advance()
    return found


@given(st.sampled_from([Tagged, Ending]), st.integers(1, 3), st.integers(3, 20), st.integers(1, 3))
def test_a_goal_is_a_later_result_of_the_same_episode(kind, envs, size, n_step):
    for batch, newest in batches(kind, 40, size, n_step, 16, num_envs=envs):
        names = "obs.achieved_goal", "obs.desired_goal", "reward", "discount"
        assert (batch["obs.desired_goal"] == batch["next_obs.desired_goal"]).all()
        for (tag, t), goal, reward, discount in zip(*map(batch.get, names), strict=True):
            last = dict(map(tuple, newest)).get(tag, tag % 7 + 1)
            assert goal[0] == -1 or (goal[0] == tag and t < goal[1] <= last)
            end = min(t + n_step, last)
            arrives = kind is Ending and t < goal[1] <= end
            end = goal[1] if arrives else end
            assert reward == -sum(0.5**k * (t + k + 1 != goal[1]) for k in range(int(end - t)))
            falls = tag % 2 == 0 and end == tag % 7 + 1
            assert discount == (0 if arrives or falls else 0.5 ** (end - t))


def test_goals_are_drawn_evenly_and_in_their_share():
    ((batch, newest),) = batches(partial(Ending, 10**7), 300, 300, rows=20_000, after=300)
    now, goal = batch["obs.achieved_goal"][:, 1], batch["obs.desired_goal"][:, 1]
    assert newest[0, 1] == 300 and np.mean(goal > 0) == pytest.approx(0.75, abs=0.015)
    places = ((goal - now - 0.5) / (300 - now))[(goal > 0) & (now < 200)]
    np.testing.assert_allclose(np.histogram(places, 4, (0, 1))[0] / len(places), 0.25, atol=0.02)


def test_stacks_get_the_goal_in_every_frame_and_workers_change_nothing():
    (*_, (local, _)), (*_, (remote, _)) = (
        batches(Ending, 30, 30, frame_stack=2, num_envs=2, env_processes=n) for n in (0, 1)
    )
    goals = local["obs.desired_goal"]
    assert (goals[:, 0] == goals[:, 1]).all() and (goals == remote["obs.desired_goal"]).all()
    assert set(goals[:, 0, 0]) - {-1} <= set(local["obs.achieved_goal"][:, 1, 0]) != {-1}


@pytest.mark.parametrize("is_told", [True, False])
def test_the_success_rate_is_that_of_the_latest_episodes(is_told):
    outcomes = []

    class Noted(BitFlip):
        def step(self, action):
            *result, info = super().step(action)
            outcomes.extend([result[2]] * (result[2] or result[3]))
            return *result, info if is_told else {}

    loop = start("dqn", Noted(3), 400, her=True, in_c=False)
    loop.advance()
    assert len(outcomes) > 100 and 0 < loop.metrics()["success_rate"] == np.mean(outcomes[-100:])


def test_a_reward_function_may_take_only_batches():
    class Batched(Tagged):
        def compute_reward(self, achieved, desired, info):
            return np.all(achieved == desired, axis=1) - 1.0

    (*_, (ours, _)), (*_, (theirs, _)) = (batches(kind, 20, 20) for kind in (Batched, Tagged))
    assert (ours["reward"] == theirs["reward"]).all() and set(ours["reward"]) == {0, -1}


def test_an_environment_that_breaks_the_convention_is_refused():
    class Paying(Tagged):
        def compute_reward(self, achieved, desired, info):
            return 5.0

    class Asking(Tagged):
        def compute_reward(self, achieved, desired, info):
            return info["force"]

    with pytest.raises(SettingsError, match="'achieved_goal' and a 'desired_goal'"):
        batches(Counter, 9, 9)
    with pytest.raises(SettingsError, match="with compute_reward"):
        batches(AnySpaces(Tagged.observation_space, Tagged.action_space), 9, 9)
    with pytest.raises(TrainingError, match="paid -1 where compute_reward gives 5"):
        batches(Paying, 30, 30)
    with pytest.raises(TrainingError, match="paid 100 where compute_reward gives 0"):
        bonus = gym.wrappers.TransformReward(BitFlip(6), lambda reward: reward or 100)
        start("dqn", bonus, 3000, her=True, learning_starts=500, in_c=False).advance()
    with pytest.raises(TrainingError, match=r"reads info\['force'\]"):
        batches(Asking, 9, 9)
