"""A tiny game with known random branches, to check what a world model imagines."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np

# For each action, the chances that the block moves left, straight down and right.
CHANCES = ((0.45, 0.35, 0.2), (0.1, 0.3, 0.6))
_HEIGHT, _WIDTH, _START = 10, 9, 4


class FallingBlock(gym.Env):
    """A block two pixels tall falls for four steps. Landing right of its start is worth 1."""

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, 1, (_HEIGHT, _WIDTH), np.uint8)
        self.action_space = gym.spaces.Discrete(len(CHANCES))
        self._row, self._column = 0, _START

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._row, self._column = 0, _START
        return self._frame(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise ValueError(f"The action must be 0 or 1, not {action!r}.")
        if self._row == _HEIGHT - 2:
            raise gym.error.ResetNeeded("The block has landed. Call reset().")
        self._row += 2
        self._column += int(self.np_random.choice(3, p=CHANCES[action])) - 1
        landed = self._row == _HEIGHT - 2
        return self._frame(), float(landed and self._column > _START), landed, False, {}

    def _frame(self) -> np.ndarray:
        frame = np.zeros((_HEIGHT, _WIDTH), np.uint8)
        frame[self._row : self._row + 2, self._column] = 1
        return frame


def branch_shares(frames: np.ndarray, next_frames: np.ndarray) -> np.ndarray:
    """The shares of `next_frames` that are exactly the left, straight and right successor.

    The rest, 1 less their sum, could not have followed `frames`.
    """
    successors = (np.roll(frames, (2, shift), axis=(1, 2)) for shift in (-1, 0, 1))
    return np.array([(next_frames == frame).all(axis=(1, 2)).mean() for frame in successors])
