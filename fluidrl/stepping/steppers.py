"""Plain environments, behind an interface that always gives true successors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from fluidrl.errors import FeedError
from fluidrl.spaces.actions import split_actions
from fluidrl.stepping.groups import LocalGroup, ProcessGroup
from fluidrl.stepping.packing import Packer
from fluidrl.storage.checks import Arrays

# Rewards, terminated, truncated, and the rows that did not really step.
Outcome = tuple[Sequence[Any], Sequence[Any], Sequence[Any], Sequence[int]]


class Stepper(ABC):
    """Environments that can be stepped, restarted, and brought back to an earlier point.

    One that `waits` spends a step on each reset, as Gymnasium's next-step autoreset does.
    """

    waits = is_remote = False
    first_env: gym.Env | None = None

    def __init__(self, count: int, spaces: tuple[gym.Space, gym.Space], seed: int) -> None:
        self.count = count
        self.observation_space, self.action_space = spaces
        self.pack = Packer(*spaces)
        self.next_seed = int(np.random.SeedSequence(seed).generate_state(1)[0]) % 2**31
        # Each environment's last seeded reset, and how many batches of actions came before it.
        self.seeds = [0] * count
        self.origins = [0] * count

    def _reseed(self, index: int, clock: int) -> int:
        seed = self.seeds[index] = self.next_seed
        self.origins[index] = clock
        # An odd stride visits every 31-bit seed once, far from evaluation's consecutive ones.
        self.next_seed = (seed + 0x4F1BBCDD) % 2**31
        return seed

    @abstractmethod
    def start(self) -> Arrays:
        """Begin a new episode everywhere."""

    @abstractmethod
    def step(self, actions: np.ndarray, frames: Arrays) -> Outcome:
        """Step every environment once, and put the successors in `frames`."""

    def send(self, actions: np.ndarray) -> None:
        """If it `is_remote`, start the `step` that will be called next, with the same actions."""
        raise NotImplementedError

    @abstractmethod
    def entries(self, name: str) -> list[Any]:
        """What each environment's last step had in `info` under that name, or None."""

    @abstractmethod
    def entry_names(self) -> Iterable[Any]:
        """The names that the last step's `info` had."""

    def keep(self, names: list[str]) -> None:  # noqa: B027
        """Say which entries will be asked for."""

    @abstractmethod
    def restart(self, ended: list[int], clock: int) -> Arrays | None:
        """First frames for the episodes after `ended`; None if the next step will bring them."""

    @abstractmethod
    def replay(self, actions: np.ndarray) -> Arrays | None:
        """Repeat the actions since `seeds` and `origins`, and return the frames they lead to."""

    @abstractmethod
    def close(self) -> None:
        """Close the environments that were made here."""


class PlainStepper(Stepper):
    """Plain environments. Every episode has its own seed, so only the last needs replaying."""

    def __init__(self, group: LocalGroup | ProcessGroup, count: int, seed: int) -> None:
        super().__init__(count, group.spaces(), seed)
        self._group = group
        self.first_env = group.envs[0] if isinstance(group, LocalGroup) else None
        self.is_remote = isinstance(group, ProcessGroup)

    def send(self, actions: np.ndarray) -> None:
        assert isinstance(self._group, ProcessGroup)
        self._group.send(split_actions(actions, self.action_space))

    def start(self) -> Arrays:
        resets = [self._group.reset(i, self._reseed(i, 0)) for i in range(self.count)]
        self.pack.detect_masks(resets[0][-1] if isinstance(resets[0], tuple) else None)
        return self.pack(*zip(*resets, strict=True))

    def step(self, actions: np.ndarray, frames: Arrays) -> Outcome:
        results = self._group.step(split_actions(actions, self.action_space))
        try:
            observations, rewards, terminated, truncated, self._infos = zip(*results, strict=True)
        except ValueError:
            raise FeedError(
                "step() must return (observation, reward, terminated, truncated, info)."
            ) from None
        self.pack.fill(frames, observations, self._infos)
        self.pack.check_step(list(observations), self._infos)
        return rewards, terminated, truncated, ()

    def entries(self, name: str) -> list[Any]:
        return [info.get(name) for info in self._infos]

    def entry_names(self) -> Iterable[Any]:
        return self._infos[0]

    def keep(self, names: list[str]) -> None:
        if isinstance(self._group, ProcessGroup):
            self._group.kept = names

    def restart(self, ended: list[int], clock: int) -> Arrays:
        resets = [self._group.reset(i, self._reseed(i, clock)) for i in ended]
        return self.pack(*zip(*resets, strict=True))

    def replay(self, actions: np.ndarray) -> Arrays | None:
        results: list[Any] = [
            self._group.replay(i, seed, split_actions(actions[origin:, i], self.action_space))
            for i, (seed, origin) in enumerate(zip(self.seeds, self.origins, strict=True))
        ]
        if any(result is None for result in results):
            return None
        return self.pack(*zip(*results, strict=True))

    def close(self) -> None:
        self._group.close()
