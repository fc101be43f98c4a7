"""A fixed number of consecutive steps, and the advantages computed over them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fluidrl.experience.collector import Collector, Step
from fluidrl.experience.layout import take_rows
from fluidrl.experience.memory import require_memory
from fluidrl.experience.replay import Fields
from fluidrl.experience.state import Arrays, expect, expect_arrays, reading


def gae(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    ended: np.ndarray,
    gamma: float,
    trace_decay: float,
) -> np.ndarray:
    """Generalised advantage estimates for arrays whose first axis is time.

    Termination stops bootstrapping; any end of an episode stops the trace.
    """
    sums = rewards + gamma * np.where(terminated, 0.0, next_values.astype(np.float64)) - values
    carries = np.where(ended, 0.0, gamma * trace_decay)
    # Each pass doubles the span that every sum covers: log₂ T passes in place of T.
    span = 1
    while span < len(sums):
        sums[:-span] += carries[:-span] * sums[span:]
        carries[:-span] = carries[:-span] * carries[span:]
        span *= 2
    return sums.astype(np.float32)


class Rollout:
    """`length` steps of a collector, as arrays of shape [length, num_envs, ...].

    Rows where `idle` is true are no transitions, and must be left out of every loss.
    """

    def __init__(self, collector: Collector, length: int, fields: Fields) -> None:
        self.length, self.filled = length, 0
        grid = (length, collector.num_envs)
        feeds = collector.observations
        size = 2 * length * sum(array.nbytes for array in feeds.values())
        require_memory(size, f"A rollout of {math.prod(grid):,} steps", "rollout_steps")
        self.observations, self.next_observations = (
            {name: np.zeros((length, *array.shape), array.dtype) for name, array in feeds.items()}
            for _ in range(2)
        )
        self.fields = {n: np.zeros((*grid, *shape), dtype) for n, (shape, dtype) in fields.items()}
        self.rewards = np.zeros(grid, np.float32)
        self.terminated, self.ended, self.idle = (np.zeros(grid, bool) for _ in range(3))

    def add(self, step: Step, fields: Mapping[str, np.ndarray]) -> None:
        """Store the next step of the collector."""
        row = self.filled
        for name, array in self.observations.items():
            array[row] = step.observations[name]
            self.next_observations[name][row] = step.next_observations[name]
        for name, array in self.fields.items():
            array[row] = fields[name]
        self.rewards[row] = step.rewards
        if step.interrupted and row:
            self.ended[row - 1] = True
        for env in step.ended:
            self.ended[row, env] = True
            self.terminated[row, env] = env in step.terminated
            self.idle[row, env] = env in step.idle
        self.filled += 1

    def clear(self) -> None:
        """Make room for the next rollout."""
        self.filled = 0
        self.terminated[...] = self.ended[...] = self.idle[...] = False

    def trace_ends(self) -> np.ndarray:
        """Where the next row is not the successor: at the end of an episode or of the rollout."""
        ends = self.ended.copy()
        ends[-1] = True
        return ends

    def flatten(self, arrays: Mapping[str, np.ndarray], *, keep_idle: bool = False) -> Arrays:
        """Merge time and environment into one batch axis, without the idle rows."""
        if not keep_idle and self.idle.any():
            return take_rows(arrays, ~self.idle)
        return {name: array.reshape(-1, *array.shape[2:]) for name, array in arrays.items()}

    def _filled(self, rows: int) -> dict[str, Arrays]:
        marks = {name: getattr(self, name) for name in ("rewards", "terminated", "ended", "idle")}
        groups = {
            "observations": self.observations,
            "next_observations": self.next_observations,
            "fields": self.fields,
            "marks": marks,
        }
        return {name: take_rows(arrays, slice(rows)) for name, arrays in groups.items()}

    def pack(self) -> dict[str, Arrays]:
        """A copy of a full rollout, without the successors that are also the next row."""
        groups = self._filled(self.length)
        del groups["next_observations"]
        packed = {group: {n: a.copy() for n, a in groups[group].items()} for group in groups}
        return packed | {"successors": take_rows(self.next_observations, self.trace_ends())}

    def unpack(self, packs: Sequence[Mapping[str, Arrays]]) -> None:
        """Fill this rollout with packed ones, whose environments stand side by side."""
        groups, width = self._filled(self.length), self.rewards.shape[1] // len(packs)
        successors = groups.pop("next_observations")
        for group, arrays in groups.items():
            for name, array in arrays.items():
                np.concatenate([pack[group][name] for pack in packs], axis=1, out=array)
        ends = self.trace_ends()
        for name, array in successors.items():
            array[:-1] = self.observations[name][1:]
            for index, pack in enumerate(packs):
                envs = slice(index * width, (index + 1) * width)
                array[:, envs][ends[:, envs]] = pack["successors"][name]
        self.filled = self.length

    def get_state(self) -> dict[str, Any]:
        """Views of the filled part, valid until the next `add`."""
        return {"length": self.length, "filled": self.filled, **self._filled(self.filled)}

    def set_state(self, state: dict[str, Any]) -> None:
        with reading("rollout"):
            expect("its length", state["length"], self.length)
            rows = int(state["filled"])
            filled = self._filled(rows)
            for group, arrays in filled.items():
                expect_arrays(state[group], arrays)
        self.clear()
        self.filled = rows
        for group, arrays in filled.items():
            for name, array in arrays.items():
                array[...] = state[group][name]
