from __future__ import annotations

from collections.abc import Sequence
from typing import Any


class VectorEnv:
    """Steps several environments. One that ends is reset, and gives its new first observation."""

    def __init__(self, envs: Sequence[Any]) -> None:
        self.envs, self.envs_num = envs, len(envs)

    def reset(self) -> list[Any]:
        return [env.reset() for env in self.envs]

    def step(self, actions: Sequence[Any]) -> tuple[list[Any], ...]:
        if len(actions) != self.envs_num:
            raise ValueError(f"Got {len(actions)} actions for {self.envs_num} environments.")
        rows = []
        for env, action in zip(self.envs, actions, strict=True):
            observation, reward, done, info = env.step(action)
            rows.append((env.reset() if done else observation, reward, done, info))
        return tuple(list(column) for column in zip(*rows, strict=True))
