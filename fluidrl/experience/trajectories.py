"""A replay that hands out runs of consecutive steps."""

from __future__ import annotations

import numpy as np

from fluidrl.errors import TrainingError
from fluidrl.experience.collector import Collector
from fluidrl.experience.replay import Fields, Replay


class TrajectoryReplay(Replay):
    """A trajectory is `length` steps of one environment, and may span several episodes.

    Indices of B trajectories are flat, for `gather`: entry t · B + b is step t of trajectory b.
    """

    def __init__(self, collector: Collector, capacity: int, fields: Fields, length: int) -> None:
        super().__init__(collector, max(capacity, length * collector.num_envs), fields)
        self.length = length

    @property
    def at_boundary(self) -> bool:
        """Whether a whole number of trajectories has been added."""
        return self._added % self.length == 0

    def latest(self) -> np.ndarray:
        """The newest trajectory of every environment."""
        return self._from(self._starts() - self._envs + np.arange(self._envs))

    def draw_trajectories(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """`count` trajectories, uniformly and with replacement."""
        return self._from(generator.integers(self._starts(), size=count))

    def flags(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each step's episode goes on after it, and whether the step is a transition."""
        return self._marks["final"][indices] == 0, ~self._marks["idle"][indices]

    def _starts(self) -> int:
        """How many of the stored steps have a whole trajectory from them on."""
        count = len(self) - (self.length - 1) * self._envs
        if count < 1:
            raise TrainingError(f"The replay holds no trajectory of {self.length} steps yet.")
        return count

    def _from(self, starts: np.ndarray) -> np.ndarray:
        ahead = np.arange(self.length)[:, None] * self._envs
        return ((self._oldest() + starts + ahead) % self._size).ravel()
