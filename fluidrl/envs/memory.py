"""Two small tasks that no policy can solve without a memory."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv

from fluidrl.errors import SettingsError

_POSITIONS = [0, 2]


class CartPoleNoVelocity(CartPoleEnv):
    """CartPole that shows only the cart's position and the pole's angle."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        high = self.observation_space.high[_POSITIONS]  # type: ignore[attr-defined]
        self.observation_space = spaces.Box(-high, high)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = super().reset(seed=seed, options=options)
        return observation[_POSITIONS], info

    def step(self, action: Any) -> Any:
        observation, *rest = super().step(action)
        return observation[_POSITIONS], *rest


class CueRecall(gym.Env):
    """One of `cues` is shown, then `delay` blanks, then a prompt to name the cue.

    An observation is the cue, one-hot, and then the prompt's flag. Only the action at the prompt
    counts. It earns 1 if it is the cue, so the mean return is the share of right answers.
    """

    def __init__(self, delay: int = 10, cues: int = 4) -> None:
        for name, value, least in (("delay", delay, 0), ("cues", cues, 2)):
            if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
                raise SettingsError(
                    f"{name} must be a whole number from {least} up, not {value!r}."
                )
        self.delay, self.cues = delay, cues
        self.observation_space = spaces.Box(0.0, 1.0, (cues + 1,))
        self.action_space = spaces.Discrete(cues)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._cue, self._time = int(self.np_random.integers(self.cues)), 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        answered = self._time > self.delay
        self._time += 1
        return self._observe(), float(answered and action == self._cue), answered, False, {}

    def _observe(self) -> np.ndarray:
        observation = np.zeros(self.cues + 1, np.float32)
        observation[self._cue] = self._time == 0
        observation[-1] = self._time == self.delay + 1
        return observation
