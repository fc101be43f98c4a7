"""Running statistics, for normalising observations and rewards."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fluidrl.experience.collector import Step
from fluidrl.experience.state import expect_arrays, reading

_REWARD_LIMIT = 10.0


class RunningMoments:
    """The mean and variance of all rows so far, in float64 (Chan et al.'s parallel update)."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.count = 0
        self.mean, self.variance = np.zeros(shape), np.ones(shape)

    def update(self, rows: np.ndarray) -> None:
        if not len(rows):
            return
        self.count += len(rows)
        share = len(rows) / self.count
        single = len(rows) == 1
        shift = (rows[0] if single else rows.mean(axis=0, dtype=np.float64)) - self.mean
        spread = 0.0 if single else rows.var(axis=0, dtype=np.float64)
        self.mean = self.mean + share * shift
        self.variance = (1 - share) * (self.variance + share * shift * shift) + share * spread

    def get_state(self) -> dict[str, Any]:
        return {"count": self.count, "arrays": {"mean": self.mean, "variance": self.variance}}

    def set_state(self, state: dict[str, Any]) -> None:
        with reading("statistics"):
            expect_arrays(state["arrays"], self.get_state()["arrays"])
            self.count = int(state["count"])
        self.mean, self.variance = (np.array(state["arrays"][n]) for n in ("mean", "variance"))


class RewardScaler:
    """Clips rewards to ±`clip` (0 is off), then divides by the spread of the discounted return.

    Buffers keep raw rewards, and this is applied when they are read, so old and new ones agree.
    """

    def __init__(self, num_envs: int, gamma: float, *, normalize: bool, clip: float) -> None:
        self.normalize, self._clip, self._gamma = normalize, clip, gamma
        self._returns = [0.0] * num_envs
        self._count, self._mean, self._squares = 0, 0.0, 0.0

    def observe(self, step: Step) -> None:
        """Follow one step. Plain floats are several times as fast as arrays of this size."""
        returns, clip = self._returns, self._clip
        if step.interrupted:
            returns[:] = [0.0] * len(returns)
        for env, reward in enumerate(step.rewards):
            if env in step.idle:
                continue
            value = self._gamma * returns[env] + (max(-clip, min(clip, reward)) if clip else reward)
            returns[env] = 0.0 if env in step.ended else value
            self._count += 1
            shift = value - self._mean
            self._mean += shift / self._count
            self._squares += shift * (value - self._mean)

    def take_moments(self) -> np.ndarray:
        """Hand over the statistics gathered so far, and start them afresh."""
        moments = self.get_state()["moments"]
        self._count, self._mean, self._squares = 0, 0.0, 0.0
        return moments

    def add_moments(self, moments: np.ndarray) -> None:
        """Merge in the statistics of another scaler."""
        count, mean, squares = moments.tolist()
        if count:
            shift, share = mean - self._mean, count / (self._count + count)
            self._squares += squares + shift * shift * self._count * share
            self._mean += shift * share
            self._count += int(count)

    def __call__(self, rewards: np.ndarray) -> np.ndarray:
        if self._clip:
            rewards = np.clip(rewards, -self._clip, self._clip)
        if self.normalize and self._squares:
            spread = math.sqrt(self._squares / self._count + 1e-8)
            rewards = np.clip(rewards / spread, -_REWARD_LIMIT, _REWARD_LIMIT)
        return rewards

    def get_state(self) -> dict[str, Any]:
        moments = np.array([self._count, self._mean, self._squares], np.float64)
        return {"returns": np.array(self._returns), "moments": moments}

    def set_state(self, state: dict[str, Any]) -> None:
        with reading("reward statistics"):
            expect_arrays(state, self.get_state())
        self._returns = state["returns"].tolist()
        count, self._mean, self._squares = state["moments"].tolist()
        self._count = int(count)
