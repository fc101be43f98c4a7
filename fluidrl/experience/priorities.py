"""Prioritised replay (Schaul et al. 2016, proportional variant)."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from fluidrl.errors import TrainingError
from fluidrl.experience.collector import Collector
from fluidrl.experience.replay import Fields, Replay
from fluidrl.experience.state import expect_arrays, reading

# A wide tree is shallow, and NumPy's cost here is per call, not per element.
_FAN = 16
_LEAST_ERROR = 1e-6


class SumTree:
    """Non-negative numbers that can be drawn in proportion to their size, a batch at a time."""

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []
        while not self._levels or size > 1:
            size = -(-size // _FAN)
            self._levels.append(np.zeros((size, _FAN)))
        self.values = self._levels[0].reshape(-1)

    def set(self, indices: np.ndarray, values: np.ndarray) -> None:
        self.values[indices] = values
        # Sums are recomputed, not adjusted, so that they depend on the values alone.
        for below, above in pairwise(self._levels):
            indices = indices // _FAN
            above.reshape(-1)[indices] = below.take(indices, axis=0).sum(axis=1)

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """For each fraction in [0, 1), the index where the running sum passes that share."""
        remaining, rows = fractions * self.total, np.arange(len(fractions))
        nodes = np.zeros(len(fractions), np.int64)
        for level in reversed(self._levels):
            children = level.take(nodes, axis=0)
            sums = children.cumsum(axis=1)
            # Rounding must never lead past the last child that has any weight.
            remaining = np.clip(remaining, 0.0, sums[:, -1] * (1 - 1e-15))
            child = (sums > remaining[:, None]).argmax(axis=1)
            remaining -= sums[rows, child] - children[rows, child]
            nodes = nodes * _FAN + child
        return nodes


class PrioritizedReplay(Replay):
    """Draws in proportion to |TD error|^alpha. New transitions get the highest priority so far."""

    _extra_bytes = 9

    def __init__(self, collector: Collector, capacity: int, fields: Fields, alpha: float) -> None:
        super().__init__(collector, capacity, fields)
        self._alpha = alpha
        self._tree = SumTree(self._size)
        self._highest = 1.0
        self._ranked = 0

    def _rank_new_rows(self) -> None:
        """Enter new rows and retire old ones in one go, which keeps `add` cheap."""
        if self._ranked == self._added:
            return
        first_kept = max(self._added - self._kept_rows, 0)
        retired = self._span(max(self._ranked - self._kept_rows, 0), min(first_kept, self._ranked))
        if retired.size:
            self._tree.set(retired, np.zeros(len(retired)))
        new = self._span(max(self._ranked, first_kept), self._added)
        self._tree.set(new, ~self._marks["idle"][new] * self._highest)
        self._ranked = self._added

    def _span(self, first_row: int, end_row: int) -> np.ndarray:
        return np.arange(first_row * self._envs, end_row * self._envs) % self._size

    def draw(self, generator: np.random.Generator, count: int) -> np.ndarray:
        self._rank_new_rows()
        if not self._tree.total:
            raise TrainingError("The replay holds no transition. Raise 'buffer_size'.")
        return self._tree.find(generator.random(count))

    def weights(self, indices: np.ndarray, beta: float) -> np.ndarray:
        """Importance weights, scaled so that the largest along the last axis is 1."""
        priorities = self._tree.values[indices]
        return ((priorities.min(axis=-1, keepdims=True) / priorities) ** beta).astype(np.float32)

    def update(self, indices: np.ndarray, errors: np.ndarray) -> None:
        """Set the priorities of transitions just drawn, from their TD errors."""
        priorities = (np.abs(errors, dtype=np.float64) + _LEAST_ERROR) ** self._alpha
        self._highest = max(self._highest, float(priorities.max()))
        self._tree.set(indices, priorities)

    def _priorities(self, added: int) -> dict[str, np.ndarray]:
        return {"values": self._tree.values[: min(added, self._rows) * self._envs]}

    def get_state(self) -> dict[str, Any]:
        counts = {"highest": self._highest, "ranked": self._ranked}
        return {**super().get_state(), **counts, "priorities": self._priorities(self._added)}

    def set_state(self, state: dict[str, Any]) -> None:
        with reading("replay"):
            highest, ranked = float(state["highest"]), int(state["ranked"])
            expect_arrays(state["priorities"], self._priorities(int(state["added"])))
        values = np.array(state["priorities"]["values"])
        super().set_state(state)
        self._highest, self._ranked, self._tree = highest, ranked, SumTree(self._size)
        for start in range(0, len(values), 65_536):
            part = values[start : start + 65_536]
            self._tree.set(start + np.arange(len(part)), part)
