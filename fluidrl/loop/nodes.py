"""The tree that a loop records: blocks, and the plain nodes in them.

Each node's `run` is the reference. Its twin in c/nodes.h must give the same bits.
"""

from __future__ import annotations

import ctypes
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fluidrl.errors import TrainingError
from fluidrl.loop.values import Value, counter


class Counts(NamedTuple):
    """How far a loop has come."""

    steps: Value
    updates: Value

    def __str__(self) -> str:
        return f"step {self.steps.array[0]}, update {self.updates.array[0]}"


class Node:
    """One thing that a loop does.

    `kernel` names its C function, which takes `arguments()` as a struct. A kernel that meets
    something wrong changes nothing and gives up; `fail` then raises the error.
    """

    kernel: ClassVar[str | None] = None
    reads: Sequence[Value] = ()
    writes: Sequence[Value] = ()
    label = ""
    seconds = 0.0

    def run(self) -> None:
        raise NotImplementedError

    def run_timed(self) -> None:
        began = time.perf_counter()
        self.run()
        self.seconds += time.perf_counter() - began

    def arguments(self) -> tuple[Any, ...]:
        """Eight bytes each: numbers, and arrays by address. A list is its length and address."""
        raise NotImplementedError

    def fail(self) -> None:
        self.run()

    def prepare(self) -> None:
        """Compile whatever `run` needs."""

    def narrow(self, needed: set[Value]) -> None:
        """Stop filling the values that no later node reads."""

    @property
    def is_needless(self) -> bool:
        """Whether narrowing has left it nothing to do."""
        return False

    @property
    def runs_in_c(self) -> bool:
        return bool(self.kernel) and not any(x.varies for x in (*self.reads, *self.writes))


class Block(Node):
    """Runs its body `count` times. `turn` counts those passes from 0.

    `period` is the number of steps from one round of passes to the next, if it is known.
    """

    def __init__(self, label: str, count: int | Value, period: int = 0) -> None:
        self.label, self.period = label, period
        self.always_runs = isinstance(count, int)
        self.count = count if isinstance(count, Value) else counter("count", count)
        self.turn = counter("turn")
        self.body: list[Node] = []

    def run(self, timed: bool = False) -> None:
        for turn in range(self.count.array[0]):
            self.turn.array[0] = turn
            for node in self.body:
                if isinstance(node, Block):
                    node.run(timed)
                elif timed:
                    node.run_timed()
                else:
                    node.run()

    def leaves(self) -> Iterator[Node]:
        for node in self.body:
            yield from node.leaves() if isinstance(node, Block) else [node]

    def prune(self) -> None:
        self.body = [node for node in self.body if not node.is_needless]
        for node in self.body:
            if isinstance(node, Block):
                node.prune()


class Python(Node):
    """Any function. It works on the values' arrays itself."""

    def __init__(
        self,
        label: str,
        function: Callable[[], Any],
        reads: Sequence[Value] = (),
        writes: Sequence[Value] = (),
    ) -> None:
        self.label, self.reads, self.writes = label, reads, writes
        self.run = function  # type: ignore[method-assign]


class Copy(Node):
    """Converts the type too. A source of one element fills the target."""

    kernel = "fl_copy"

    def __init__(self, target: Value, source: Value) -> None:
        self.label = f"{target.name} = {source.name}" * (target.name != source.name)
        self.reads, self.writes = [source], [target]

    def run(self) -> None:
        (source,), (target,) = self.reads, self.writes
        shape = (-1, *target.shape[1:])
        if target.varies:
            target.array = source.array.reshape(shape).astype(target.dtype)
        else:
            target.array[...] = source.array.reshape(shape if source.array.size > 1 else ())

    def arguments(self) -> tuple[Any, ...]:
        (source,), (target,) = self.reads, self.writes
        return target.in_c, source.in_c, target.array.size, source.array.size == target.array.size


class Increment(Node):
    kernel = "fl_increment"

    def __init__(self, count: Value) -> None:
        self.label, self._count = "count an update", count.array

    def run(self) -> None:
        self._count[0] += 1

    def arguments(self) -> tuple[Any, ...]:
        return (self._count,)


class Clock(Node):
    """How many multiples of `every` a count has passed since the last look; none before `after`."""

    kernel = "fl_clock"

    def __init__(self, now: Value, every: int, after: int) -> None:
        self.now, self._every, self._after = now, every, after
        self.seen, self.due = counter("seen"), counter("due")

    def run(self) -> None:
        now, seen, every = int(self.now.array[0]), int(self.seen.array[0]), self._every
        self.due.array[0] = now // every - seen // every if now >= self._after else 0
        self.seen.array[0] = now

    def arguments(self) -> tuple[Any, ...]:
        return self.now.array, self.seen.array, self.due.array, self._every, self._after


class Reached(Node):
    """`due` is 1 once a count has reached `least`."""

    kernel = "fl_reached"

    def __init__(self, now: Value, least: int) -> None:
        self._now, self._least, self.due = now.array, least, counter("due")

    def run(self) -> None:
        self.due.array[0] = self._now[0] >= self._least

    def arguments(self) -> tuple[Any, ...]:
        return self._now, self.due.array, self._least


class Watch(Node):
    """Stops the run unless a value is finite, or within `bounds` for each of its columns.

    `latest` takes its mean.
    """

    kernel = "fl_watch"

    def __init__(
        self,
        name: str,
        value: Value,
        counts: Counts,
        latest: Value | None = None,
        bounds: tuple[Any, Any] | None = None,
    ) -> None:
        self.label = f"log {name}" if latest is not None else ""
        self._name, self._counts, self._latest = name, counts, latest
        self.reads = [value]
        most = np.finfo(np.float64).max
        self._low, self._high = (np.array(x, np.float64).ravel() for x in bounds or (-most, most))

    def run(self) -> None:
        rows = self.reads[0].array.reshape(-1, len(self._low))
        inside = (rows >= self._low) & (rows <= self._high)
        if not inside.all():
            found = rows[~inside][0]
            if np.isfinite(found):
                raise TrainingError(f"The {self._name} {found} is out of range at {self._counts}.")
            raise TrainingError(
                f"The {self._name} became non-finite ({found}) at {self._counts}. Try a lower "
                "learning_rate, or normalised rewards or observations."
            )
        if self._latest is not None:
            self._latest.array[0] = rows.cumsum(dtype=np.float64)[-1] / rows.size

    def arguments(self) -> tuple[Any, ...]:
        (value,), latest = self.reads, None if self._latest is None else self._latest.array
        return value.in_c, value.array.size, len(self._low), self._low, self._high, latest


class Restore(Node):
    """Puts the flagged rows of a value back to `initial`."""

    kernel = "fl_restore"

    def __init__(self, value: Value, initial: np.ndarray, flags: Value) -> None:
        self.label = f"start {value.name} afresh with each episode"
        self.value, self.initial, self.reads = value, initial, [flags]

    def run(self) -> None:
        self.value.array[self.reads[0].array] = self.initial

    def arguments(self) -> tuple[Any, ...]:
        flags = self.reads[0].array
        return self.value.array, self.initial, self.value.row_bytes, flags, len(flags)


@functools.cache
def _numpy_random() -> ctypes.CDLL:
    # NumPy's guide to extending it opens this module in the same way.
    return ctypes.CDLL(np.random._generator.__file__)


def drawing(function: str, generator: np.random.Generator) -> tuple[Any, ...]:
    """NumPy's own C function and the generator's state, so that C draws what Python would."""
    address = ctypes.cast(getattr(_numpy_random(), function), ctypes.c_void_p).value
    return address, generator.bit_generator.ctypes.bit_generator.value
