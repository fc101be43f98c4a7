"""Stores each frame once, and builds stacks and n-step returns on demand."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fluidrl.errors import TrainingError
from fluidrl.loop.buffers.priorities import Priorities
from fluidrl.spaces.layout import take_rows
from fluidrl.storage import fill
from fluidrl.storage.checks import Arrays, expect, expect_arrays, reading
from fluidrl.storage.memory import require_memory

# Shapes and types of one row, by name.
Forms = Mapping[str, tuple[tuple[int, ...], Any]]

# `final` is 1 + the row of the side table, and 0 while the episode goes on. `age` counts the
# earlier frames of the episode, up to the depth of a stack.
_MARKS: Forms = {
    "reward": ((), "float32"),
    "terminated": ((), "bool"),
    "final": ((), "int32"),
    "age": ((), "int32"),
}
_PRIORITY_BYTES = 9


class Ring:
    """The latest `kept` transitions of each of `envs` environments.

    An environment's transition number n has the index n · envs + environment for ever, and lies at
    that index modulo `size`. Its successor is the next one's frame, unless its episode ended: then
    it is in a side table. `depths` says how many frames each observation stacks.
    """

    def __init__(
        self,
        kept: int,
        envs: int,
        frames: Forms,
        depths: Mapping[str, int],
        fields: Forms,
        alpha: float | None,
        what: tuple[str, str],
    ) -> None:
        self.kept, self.envs, self.depths = kept, envs, dict(depths)
        self._kind, self.stack = what[0], max(depths.values())
        # The oldest transition needs the frames before it, and the newest the one after.
        self.rows = kept + self.stack
        self.size = self.rows * envs
        row_bytes = _PRIORITY_BYTES * (alpha is not None) + sum(
            math.prod(shape) * np.dtype(dtype).itemsize
            for forms in (frames, fields, _MARKS)
            for shape, dtype in forms.values()
        )
        require_memory(self.size * row_bytes, f"A {what[0]} of {kept * envs:,} steps", what[1])
        # The side table could hold every row, but the system backs only the pages that get used.
        self.frames, self.finals, self.fields, self.marks = (
            {name: np.zeros((self.size, *shape), dtype) for name, (shape, dtype) in forms.items()}
            for forms in (frames, frames, fields, _MARKS)
        )
        # Rows of the side table that are free again; their count, and that of all ever used.
        self._free, self._counts = np.zeros(self.size, np.int32), np.zeros(2, np.int64)
        self.added, self.ages = np.zeros(envs, np.int64), np.zeros(envs, np.int32)
        self.priorities = None if alpha is None else Priorities(self.size, alpha)

    @property
    def held(self) -> np.ndarray:
        """How many transitions of each environment can be drawn."""
        return np.minimum(self.added, self.kept)

    def add(self, envs: np.ndarray, before: Arrays, after: Arrays, columns: Arrays) -> None:
        """Store a transition of each of `envs`, from arrays with a row for every environment.

        `columns` has the fields, "reward", "terminated" and "ended".
        """
        here = (self.added[envs] * self.envs + envs) % self.size
        released = self.marks["final"][here]
        for final in released[released > 0]:
            self._free[self._counts[0]] = final - 1
            self._counts[0] += 1
        for name, frames in self.frames.items():
            newest = (envs, -1) if self.depths[name] > 1 else envs
            frames[here] = before[name][newest]
            frames[(here + self.envs) % self.size] = after[name][newest]
        for name, array in self.fields.items():
            array[here] = columns[name][envs]
        for name in ("reward", "terminated"):
            self.marks[name][here] = columns[name][envs]
        self.marks["final"][here], self.marks["age"][here] = 0, self.ages[envs]
        self.ages[envs] = np.minimum(self.ages[envs] + 1, self.stack)
        self.added[envs] += 1
        for env in envs[columns["ended"][envs]]:
            self._end(env)
        if self.priorities is not None:
            # The place of the transition that has just become too old.
            self.priorities.set((here + self.stack * self.envs) % self.size, 0.0)
            self.priorities.set(here, self.priorities.highest[0])

    def _end(self, env: int) -> None:
        """Move a successor to the side table, before the next episode's frame replaces it."""
        if self._counts[0]:
            self._counts[0] -= 1
            slot = self._free[self._counts[0]]
        else:
            slot = self._counts[1]
            self._counts[1] += 1
        following = self.added[env] * self.envs + env
        self.marks["final"][(following - self.envs) % self.size], self.ages[env] = slot + 1, 0
        for name, frames in self.frames.items():
            self.finals[name][slot] = frames[following % self.size]

    def take_as_played(self, places: np.ndarray, ends: np.ndarray, finals: Arrays) -> None:
        """Count the whole episodes that were written straight into an empty ring."""
        self.added[:] = np.bincount(places % self.envs, minlength=self.envs)
        self.marks["final"][ends], self._counts[1] = np.arange(len(ends)) + 1, len(ends)
        for name, array in self.finals.items():
            array[: len(ends)] = finals[name]
        if self.priorities is not None:
            self.priorities.values[places] = self.priorities.highest[0]
            self.priorities.sum_again()

    def cut(self) -> None:
        """End the episodes in progress, as a time limit would."""
        for env in np.flatnonzero(self.ages).tolist():
            self._end(env)

    def draw(self, generator: np.random.Generator, count: int, length: int = 1) -> np.ndarray:
        """Indices from which `length` transitions are stored, uniformly and with replacement."""
        starts = self.held - (length - 1)
        self.require(length)
        found = np.zeros(0, np.int64)
        while len(found) < count:
            # Scaling doubles is several times as fast as `integers`, and uniform to 2⁻⁵³.
            drawn = generator.random(count - len(found)) * (starts.max() * self.envs)
            row, env = np.divmod(drawn.astype(np.int64), self.envs)
            indices = ((self.added - self.held)[env] + row) * self.envs + env
            found = np.concatenate([found, indices[row < starts[env]]])
        return found

    def draw_by_priority(self, generator: np.random.Generator, count: int) -> np.ndarray:
        assert self.priorities is not None
        self.require(1)
        row, env = np.divmod(self.priorities.find(generator.random(count)), self.envs)
        newest = self.added[env] - 1
        return (newest - (newest - row) % self.rows) * self.envs + env

    def require(self, length: int) -> None:
        if self.held.max() < length:
            raise TrainingError(
                f"The replay does not hold {length} step{'s in a row' * (length > 1)} yet. "
                "Draw from it later, with loop.every(..., after=...)."
            )

    def ends_path(self, indices: np.ndarray) -> np.ndarray:
        """Whether each transition is the last of its episode, or the newest of its environment."""
        number, env = np.divmod(indices, self.envs)
        return (self.marks["final"][indices % self.size] > 0) | (number == self.added[env] - 1)

    def observe(self, name: str, indices: np.ndarray, ahead: int = 0) -> np.ndarray:
        """The observations of these transitions, or with `ahead` their successors."""
        places, depth = indices % self.size, self.depths[name]
        back = np.minimum(np.arange(depth - 1, -1, -1), self.marks["age"][places, None] + ahead)
        stacks = self.frames[name][(places[:, None] + (ahead - back) * self.envs) % self.size]
        if ahead:
            finals = self.marks["final"][places]
            stacks[finals > 0, -1] = self.finals[name][finals[finals > 0] - 1]
        return stacks if depth > 1 else stacks[:, 0]

    @property
    def in_c(self) -> tuple[Any, ...]:
        """The `Ring` of c/buffers.h."""
        priorities = ([], None, 0.0) if self.priorities is None else self.priorities.in_c
        counts = self.envs, self.kept, self.rows, self.stack, self.added, self.ages
        return *counts, *self.marks.values(), self._free, self._counts, priorities

    def _filled(self, added: np.ndarray, age: np.ndarray) -> dict[str, Arrays]:
        # A ring that begins in the middle of an episode has the earlier frames at its far end.
        rows = self.rows if age[: self.envs].any() else min(int(added.max()) + 1, self.rows)
        filled = slice(rows * self.envs)
        groups = {"frames": self.frames, "fields": self.fields, "marks": self.marks}
        if self.priorities is not None:
            groups["priorities"] = {"values": self.priorities.values}
        return {name: take_rows(arrays, filled) for name, arrays in groups.items()}

    def _counters(self) -> Arrays:
        highest = {} if self.priorities is None else {"highest": self.priorities.highest}
        return {"added": self.added, "ages": self.ages, **highest}

    def get_state(self) -> dict[str, Any]:
        """Views of the filled part, valid until the next `add`."""
        filled = self._filled(self.added, self.marks["age"])
        # Renumber the side table in order, so that equal contents give equal states.
        final = filled["marks"]["final"]
        finals = take_rows(self.finals, final[final > 0] - 1)
        filled["marks"]["final"] = (np.cumsum(final > 0) * (final > 0)).astype(np.int32)
        shape = [self.rows, self.envs, self.stack]
        return {"shape": shape, "counters": self._counters(), **filled, "finals": finals}

    def check_state(self, state: dict[str, Any]) -> None:
        """C trusts these numbers, so a state is held to them before any of it is taken on."""
        with reading(self._kind):
            shape = [self.rows, self.envs, self.stack]
            expect("(rows, environments, frames)", list(state["shape"]), shape)
            expect_arrays(state["counters"], self._counters())
            added, ages = (np.asarray(state["counters"][key]) for key in ("added", "ages"))
            if added.min() < 0 or added.max() > 2**48:
                raise ValueError("its counts are out of range")
            final, age = (np.asarray(state["marks"][key]) for key in ("final", "age"))
            for group, arrays in self._filled(added, np.ravel(age)).items():
                expect_arrays(state[group], arrays)
            count = np.count_nonzero(final)
            expect_arrays(state["finals"], take_rows(self.frames, slice(count)))
            is_numbered = np.array_equal(np.sort(final[final != 0]), np.arange(count) + 1)
            if not is_numbered or min(ages.min(), age.min()) < 0:
                raise ValueError("its counts are out of range")
            going = np.flatnonzero(ages)
            newest = (added[going] - 1) % self.rows * self.envs + going
            if final[newest[newest < len(final)]].any():
                raise ValueError("an episode goes on that has ended")
            if self.priorities is not None:
                values, highest = state["priorities"]["values"], state["counters"]["highest"]
                self._check_priorities(added, np.asarray(values), np.asarray(highest))

    def _check_priorities(self, added: np.ndarray, values: np.ndarray, highest: np.ndarray) -> None:
        """A draw may land on any place that has one, so only the stored transitions may."""
        values = values.reshape(-1, self.envs)
        back = (added - 1 - np.arange(len(values))[:, None]) % self.rows
        is_held = back < np.minimum(added, self.kept)
        held = np.append(values[is_held], highest)
        if values[~is_held].any() or not (held.min() > 1e-101 and held.max() < 1e101):
            raise ValueError("its priorities are out of range")

    def set_state(self, state: dict[str, Any]) -> None:
        """Large arrays go from their file straight into the ring."""
        self.check_state(state)
        # Only what the state leaves out is cleared, since the state may be views of the rest.
        covered = np.shape(state["marks"]["final"])[0]
        for arrays in self._filled(self.added, self.marks["age"]).values():
            for array in arrays.values():
                array[covered:] = 0
        for name, array in self._counters().items():
            fill(array, state["counters"][name])
        for group, arrays in self._filled(self.added, np.asarray(state["marks"]["age"])).items():
            for name, array in arrays.items():
                fill(array, state[group][name])
        self._counts[:] = 0, np.count_nonzero(self.marks["final"])
        for name, array in self.finals.items():
            fill(array[: self._counts[1]], state["finals"][name])
        if self.priorities is not None:
            self.priorities.sum_again()
