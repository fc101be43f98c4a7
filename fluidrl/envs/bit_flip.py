"""The task that hindsight replay was first shown on (Andrychowicz et al. 2017)."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from fluidrl.agents.settings import checked


class BitFlip(gym.Env):
    """Each action flips one bit. A step costs 1, unless it makes the bits equal to the goal.

    An episode is cut after as many steps as there are bits.
    """

    def __init__(self, bits: int = 15) -> None:
        self.bits = checked("bits", bits, least=1, most=1_024)
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict({x: spaces.MultiBinary(self.bits) for x in keys})
        self.action_space = spaces.Discrete(self.bits)

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return np.all(achieved_goal == desired_goal, axis=-1)

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def _observe(self) -> dict[str, np.ndarray]:
        now = {x: self._state.copy() for x in ("observation", "achieved_goal")}
        return now | {"desired_goal": self._goal.copy()}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        if (self._state == self._goal).all():
            self._goal[self.np_random.integers(self.bits)] ^= 1
        self._elapsed = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._state[action] ^= 1
        self._elapsed += 1
        is_there = bool(self.compute_terminated(self._state, self._goal, {}))
        is_late = self._elapsed >= self.bits
        return self._observe(), is_there - 1.0, is_there, is_late, {"is_success": is_there}
