"""The nodes that write to a ring and read from it. Their twins are in c/buffers.h."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

import numpy as np

from fluidrl.errors import BuildError, IndexRangeError, TrainingError
from fluidrl.loop.buffers.priorities import powers
from fluidrl.loop.buffers.ring import Ring
from fluidrl.loop.environments import Environments
from fluidrl.loop.nodes import Counts, Node, drawing
from fluidrl.loop.values import Rows, Value, arrays_of, counter

# What `Gather` gives beside observations and fields, in the order that C takes them.
NUMBERS = {
    **dict.fromkeys(("reward", "discount", "span"), "float32"),
    **dict.fromkeys(("terminated", "ended", "cut"), "bool"),
}
# Far above any error, and far enough below overflow for every sum of priorities.
_LARGEST_ERROR = 1e100
# The mean return is at most this many spreads from zero.
_LARGEST_MEAN = 5.0


def _row_bytes(array: np.ndarray) -> int:
    return math.prod(array.shape[1:]) * array.itemsize


def require_discount(n_step: int, successors: Iterable[str], used: Container[str]) -> None:
    if n_step > 1 and any(name in used for name in successors) and "discount" not in used:
        raise BuildError(
            "With n_step, each row's successor is its own number of steps away. Multiply its "
            "value by the batch's 'discount', which is 0 after termination."
        )


class Scale(NamedTuple):
    """Rewards are clipped as asked, then divided by the spread in `moments` once there is one.

    Nothing is clipped after that, since it would make unequal rewards equal. Returns that hardly
    vary are kept small by a least spread.
    """

    clip: float
    moments: Value

    def apply(self, rewards: np.ndarray) -> np.ndarray:
        rewards = np.clip(rewards.astype(np.float64), -self.clip, self.clip)
        _, mean, variance = self.moments.array[:, 0]
        least = mean / _LARGEST_MEAN
        square = max(variance, least * least)
        return rewards / math.sqrt(square + 1e-8) if square > 0 else rewards


class Store(Node):
    """Adds the latest step. `columns` has the ring's fields, "reward", "terminated" and "ended"."""

    kernel = "fl_store"

    def __init__(self, name: str, ring: Ring, envs: Environments, columns: Rows) -> None:
        self.label = f"{name}: store the step, with {', '.join(ring.fields) or 'nothing more'}"
        self._ring, self._envs, self._columns = ring, envs, columns
        self.reads = list(columns.values())

    def run(self) -> None:
        envs = self._envs
        rows = map(arrays_of, (envs.before, envs.after, self._columns))
        self._ring.add(np.flatnonzero(~envs.source.idle.array), *rows)

    def arguments(self) -> tuple[Any, ...]:
        ring, envs, columns = self._ring, self._envs, arrays_of(self._columns)
        frames = [
            (x, ring.finals[n], _row_bytes(x), ring.depths[n], envs.before[n].array, after.array)
            for (n, x), after in zip(ring.frames.items(), envs.after.values(), strict=True)
        ]
        fields = [(columns[name], x, _row_bytes(x)) for name, x in ring.fields.items()]
        marks = (columns[name] for name in ("reward", "terminated", "ended"))
        return ring.in_c, frames, fields, *marks, envs.source.idle.array


class Draw(Node):
    """`index` gets `count` trajectories of `length` steps, in time-major rows."""

    kernel = "fl_draw"

    def __init__(
        self, name: str, ring: Ring, generator: np.random.Generator, count: int, length: int
    ) -> None:
        self.label = f"{name}: draw {count}" + f" trajectories of {length}" * (length > 1)
        self._ring, self._generator, self._count, self._length = ring, generator, count, length
        self.index = Value("index", (length * count,), "int64")
        self.writes = [self.index]

    def run(self) -> None:
        starts = self._ring.draw(self._generator, self._count, self._length)
        self.index.array[:] = (starts + np.arange(self._length)[:, None] * self._ring.envs).ravel()

    def arguments(self) -> tuple[Any, ...]:
        random = drawing("random_standard_uniform", self._generator)
        return self._ring.in_c, random, self.index.array, self._count, self._length


class DrawByPriority(Node):
    """`weight` gets the importance weights, scaled so that the largest is 1."""

    kernel = "fl_draw_by_priority"

    def __init__(
        self, name: str, ring: Ring, generator: np.random.Generator, count: int, beta: Value
    ) -> None:
        self.label = f"{name}: draw {count} by priority"
        self._ring, self._generator, self.reads = ring, generator, [beta]
        self.index, self.weight = Value("index", [count], "int64"), Value("weight", [count], "f")
        self.writes = [self.index, self.weight]

    def run(self) -> None:
        ring, index = self._ring, self.index.array
        assert ring.priorities is not None
        index[:] = ring.draw_by_priority(self._generator, len(index))
        priorities = ring.priorities.values[index % ring.size]
        self.weight.array[:] = powers(priorities.min() / priorities, self.reads[0].array[0])

    def arguments(self) -> tuple[Any, ...]:
        random, index = drawing("random_standard_uniform", self._generator), self.index.array
        return self._ring.in_c, random, index, len(index), self.weight.array, self.reads[0].array


class Prioritize(Node):
    """An index whose transition has left the ring is passed over."""

    kernel = "fl_prioritize"

    def __init__(self, name: str, ring: Ring, index: Value, errors: Value, counts: Counts) -> None:
        self.label = f"{name}: set priorities from {errors.name}"
        self._ring, self._counts, self.reads = ring, counts, [index, errors]

    def run(self) -> None:
        ring, index, errors = self._ring, self.reads[0].array, self.reads[1].array.ravel()
        assert ring.priorities is not None
        if not (sound := np.abs(errors, dtype=np.float64) <= _LARGEST_ERROR).all():
            raise TrainingError(
                f"The priority became non-finite ({errors[~sound][0]}) at {self._counts}."
            )
        number, env = np.divmod(index, ring.envs)
        if (unknown := (index < 0) | (number >= ring.added[env])).any():
            raise IndexRangeError(f"prioritize: no step has had the index {index[unknown][0]}.")
        present = number >= ring.added[env] - ring.kept
        errors = np.broadcast_to(errors, index.shape)
        ring.priorities.set_from_errors(index[present] % ring.size, errors[present])

    def arguments(self) -> tuple[Any, ...]:
        index, errors = self.reads
        each = errors.array.size == index.array.size
        return self._ring.in_c, index.array, index.array.size, errors.in_c, each, _LARGEST_ERROR


class Latest(Node):
    """Once every environment has `length` new steps, `ready` is 1 and `index` has the latest."""

    kernel = "fl_latest"

    def __init__(self, ring: Ring, length: int) -> None:
        self._ring, self.length = ring, length
        self.ready, self.taken = counter("ready"), np.zeros(ring.envs, np.int64)
        self.index = Value("index", (length * ring.envs,), "int64")

    def run(self) -> None:
        added, envs = self._ring.added, self._ring.envs
        self.ready.array[0] = ready = (added - self.taken).min() >= self.length
        if ready:
            numbers = added + np.arange(-self.length, 0)[:, None]
            self.index.array[:], self.taken[:] = (numbers * envs + np.arange(envs)).ravel(), added

    def arguments(self) -> tuple[Any, ...]:
        return self._ring.in_c, self.length, self.taken, self.ready.array, self.index.array


class Gather(Node):
    """Fills `rows` with the transitions at `index`, each extended over up to `n_step` steps."""

    kernel = "fl_gather"

    def __init__(self, ring: Ring, index: Value, gamma: float, n_step: int, scale: Scale) -> None:
        self._ring, self._n_step, self._scale = ring, n_step, scale
        self.reads = [index, scale.moments]
        self._powers = gamma ** np.arange(n_step + 1.0)
        self._spans = np.concatenate([[0.0], self._powers.cumsum()])
        count = len(index.array)
        self.rows: Rows = {}
        for name, frames in ring.frames.items():
            depth = (ring.depths[name],) if ring.depths[name] > 1 else ()
            for key in (name, "next_" + name):
                self.rows[key] = Value(key, (count, *depth, *frames.shape[1:]), frames.dtype)
        for name, array in ring.fields.items():
            self.rows[name] = Value(name, (count, *array.shape[1:]), array.dtype)
        for name, dtype in NUMBERS.items():
            self.rows[name] = Value(name, (count,), dtype)
        self.writes = list(self.rows.values())

    def narrow(self, needed: set[Value]) -> None:
        self.rows = {name: value for name, value in self.rows.items() if value in needed}
        self.writes = list(self.rows.values())
        self.label = f"gather {', '.join(self.rows)}"
        require_discount(self._n_step, [f"next_{name}" for name in self._ring.frames], self.rows)

    @property
    def is_needless(self) -> bool:
        return not self.rows

    def run(self) -> None:
        ring, index, scaled = self._ring, self.reads[0].array, self._scale.apply
        last, taken = index.copy(), np.ones(len(index), np.int64)
        total = scaled(ring.marks["reward"][index % ring.size])
        for step in range(1, self._n_step):
            going = ~ring.ends_path(last)
            last[going] += ring.envs
            taken += going
            rewards = scaled(ring.marks["reward"][last[going] % ring.size])
            total[going] += rewards * self._powers[step]
        terminated = ring.marks["terminated"][last % ring.size]
        numbers = {
            "reward": total,
            "discount": np.where(terminated, 0.0, self._powers[taken]),
            "span": self._spans[taken],
            "terminated": terminated,
            "ended": ring.marks["final"][last % ring.size] > 0,
            "cut": ring.ends_path(last) & ~terminated,
        }
        for name, value in self.rows.items():
            if name in numbers:
                value.array[...] = numbers[name]
            elif name in ring.fields:
                value.array[...] = ring.fields[name][index % ring.size]
            elif name in ring.frames:
                value.array[...] = ring.observe(name, index)
            else:
                value.array[...] = ring.observe(name.removeprefix("next_"), last, ahead=1)

    def arguments(self) -> tuple[Any, ...]:
        ring, (index, moments), out = self._ring, self.reads, arrays_of(self.rows)
        frames = [
            (x, ring.finals[n], _row_bytes(x), ring.depths[n], out.get(n), out.get("next_" + n))
            for n, x in ring.frames.items()
        ]
        fields = [(out[name], x, _row_bytes(x)) for name, x in ring.fields.items() if name in out]
        places = np.zeros((2, len(index.array)), np.int64)
        path = (
            self._n_step,
            self._powers,
            self._spans,
            self._scale.clip,
            _LARGEST_MEAN,
            moments.array,
        )
        numbers = (out.get(name) for name in NUMBERS)
        return ring.in_c, index.array, len(index.array), *places, *path, frames, fields, *numbers
