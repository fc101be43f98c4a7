"""Environments small enough to have exact answers."""

from copy import deepcopy

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counter(gym.Env):
    """Shows (episode tag, step), in one reused buffer. Even tags terminate, odd ones are cut."""

    observation_space = spaces.Box(0, 1e6, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.buffer = np.zeros(2, np.float32)
        self.closed = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.buffer[:] = self.np_random.integers(1, 100_000), 0
        return self.buffer, {}

    @staticmethod
    def length(tag):
        return int(tag) % 5 + 1

    def step(self, action):
        self.buffer[1] += 1
        tag, count = self.buffer.tolist()
        over = count == self.length(tag)
        return self.buffer, count + action / 2, over and tag % 2 == 0, over and tag % 2 == 1, {}

    def close(self):
        self.closed = True


class Endless(gym.Env):
    """One state and a reward of 1. Every third step is cut, or with `terminate` is the last."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, terminate=False):
        self.terminate = terminate

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.count += 1
        over = self.count == 3
        return np.ones(1, np.float32), 1.0, over and self.terminate, over, {}


class AnySpaces(gym.Env):
    """Random observations of any space. It fails on an action that is outside or forbidden."""

    def __init__(self, observation_space, action_space, masked=False):
        self.observation_space, self.action_space = deepcopy(observation_space), action_space
        self.masked = masked

    def _observe(self):
        info = {}
        if self.masked:
            counts = np.ravel(getattr(self.action_space, "nvec", None) if self.multi else self.n)
            self.mask = tuple((self.np_random.permutation(n) < (n + 1) // 2) for n in counts)
            info["action_mask"] = self.mask if self.multi else self.mask[0].astype(np.int8)
        return self.observation_space.sample(), info

    multi = property(lambda self: isinstance(self.action_space, spaces.MultiDiscrete))
    n = property(lambda self: self.action_space.n)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self._observe()

    def step(self, action):
        assert self.action_space.contains(action), action
        if self.masked:
            chosen = np.ravel(action - self.action_space.start)
            assert all(mask[index] for mask, index in zip(self.mask, chosen, strict=True))
        observation, info = self._observe()
        chance = self.np_random.random()
        return observation, chance + float(np.sum(action)), chance < 0.1, chance > 0.9, info


def assert_same(left, right):
    """Two states are equal to the bit."""
    if isinstance(left, dict):
        assert left.keys() == right.keys()
        for key in left:
            assert_same(left[key], right[key])
    elif isinstance(left, list):
        for pair in zip(left, right, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(left, right, strict=True)
