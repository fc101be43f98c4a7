"""A rollout, as a loop declares it, and the advantages computed over it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from fluidrl import layers
from fluidrl.algorithms.traces import later, traced_sums
from fluidrl.errors import BuildError
from fluidrl.graph import Program, Variable
from fluidrl.loop.buffers.replay import Buffer, in_range
from fluidrl.loop.buffers.sequences import CutSequences
from fluidrl.loop.feeding import as_value, compute, fitted, run
from fluidrl.loop.minibatches import shuffled_parts
from fluidrl.loop.nodes import Copy
from fluidrl.loop.ordering import Select, Take
from fluidrl.loop.schedules import Schedule
from fluidrl.loop.values import Rows, Value, whole
from fluidrl.spaces.recurrence import STATE


class Rollout(Buffer):
    """Row t · environments + e of its batch is step t of environment e."""

    kind, size_setting = "rollout", "rollout_steps"
    _full: tuple[Value, Rows] | None = None

    @contextmanager
    def full(self) -> Iterator[Rows]:
        """A block that runs on the batch whenever every environment has filled the rollout."""
        with self._when_new(self._kept, f"when the {self.name} is full") as self._full:
            self._recording.full_blocks.append(self._recording.innermost)
            yield dict(self._full[1])
        self._full = None

    def _batch(self, what: str) -> tuple[Value, Rows]:
        if self._full is None:
            raise BuildError(f"rollout.{what} belongs inside `with rollout.full() as batch:`.")
        return self._full

    def _values(self, program: Program, value: Any, rows: Rows, feeds: Mapping[str, Any]) -> Value:
        found = run(self._recording, program, [rows], feeds, {"value": value})["value"]
        count = next(iter(rows.values())).shape[0]
        if not found.has_rows and count > 1:
            raise BuildError(f"A state's value is one number for each row, not {found!r}.")
        return fitted(self._recording, "A state's value", found, [count], "float32", None)

    def bootstrap(self, program: Program, value: Any, /, **feeds: Any) -> Value:
        """The `value` of the successor where a row is "cut", and 0 elsewhere.

        A stored field is fed with the one that has "next_" before its name.
        """
        recording, (index, rows) = self._recording, self._batch("bootstrap")
        result = Value("bootstrap", index.shape, "float32")
        recording.add(Copy(result, Value.of("0", 0.0))).label = ""
        select = recording.add(Select(rows["cut"], self.ring.envs))
        parts = len(index.array) // self.ring.envs
        with recording.block("bootstrap the rows that are cut", select.parts) as block:
            chosen = index.like(self.ring.envs)
            recording.add(Take({chosen: index}, select.order, block.turn, parts, quiet=True))
            successors = {
                name.removeprefix("next_"): column
                for name, column in self._gather(chosen).items()
                if name.startswith("next_")
            }
            found = self._values(program, value, successors, feeds)
            path = select.order, block.turn, parts
            recording.add(Take({found: result}, *path, back=True, quiet=True))
        return result

    def advantages(
        self,
        program: Program,
        value: Any,
        /,
        *,
        trace_decay: float | Schedule = 0.95,
        normalize: bool = False,
        reward: Value | None = None,
        values: Value | None = None,
        **feeds: Any,
    ) -> Rows:
        """Each row's "value", "advantage" and "return", by GAE, with `value` from `program`.

        `reward` stands in for the batch's own, as a cost does. `values` that were stored with the
        steps spare the program's run on them.
        """
        recording, (index, rows) = self._recording, self._batch("advantages")
        reward = rows["reward"] if reward is None else reward
        reward = fitted(recording, "A reward", reward, index.shape, "float32", None)
        if values is None:
            values = self._values(program, value, rows, feeds)
        values = fitted(recording, "A state's value", values, index.shape, "float32", None)
        beyond = self.bootstrap(program, value, **feeds)
        standardizes = normalize and len(index.array) > 1

        def advantages(columns: list[Variable], gamma: Variable, decay: Variable) -> Any:
            rewards, now, after, cut, terminated = (layers.cast(x, "float64") for x in columns)
            # Combined first, they have one length, and so share their loops.
            goes_on = layers.cast(cut + terminated <= 0, "float64")
            known = rewards + layers.where(goes_on > 0, 0.0, gamma * after) - now
            goes_on, known, now = (
                layers.reshape(x, [self._kept, -1]) for x in (goes_on, known, now)
            )
            errors = known + layers.where(goes_on > 0, gamma * later(now, 1), 0.0)
            sums = traced_sums(errors, goes_on * (gamma * decay))
            found = {
                "advantage": _standardized(sums) if standardizes else sums,
                "return": sums + now,
            }
            return {x: layers.cast(layers.reshape(found[x], [-1]), "float32") for x in found}

        columns = [reward, values, beyond, rows["cut"], rows["terminated"]]
        if isinstance(trace_decay, Schedule):
            decay = as_value(recording, "trace_decay", trace_decay, "float64")
        else:
            decay = as_value(recording, "number", np.float64(in_range("trace_decay", trace_decay)))
        rates = np.float64(self.gamma), decay
        return {"value": values} | compute(recording, advantages, columns, *rates)

    @contextmanager
    def sequences(self, batch: Mapping[str, Value], length: int, size: int) -> Iterator[Rows]:
        """Like `loop.minibatches`, but each has about `size` rows of whole sequences."""
        _, rows = self._batch("sequences")
        length, size = whole("length", length, 1), whole("size", size, 1)
        if STATE not in batch:
            raise BuildError(f"Sequences need the {STATE!r} that each step was taken in: store it.")
        steps = self._kept * self.ring.envs
        for name, value in batch.items():
            if not isinstance(value, Value) or value.varies or value.shape[0] != steps:
                raise BuildError(f"sequences: {name} needs a row for each step, not {value!r}.")
        count = -(-self._kept // length) * self.ring.envs
        parts = -(-count // max(size // length, 1))
        with shuffled_parts(self._recording, count, parts) as (order, turn, marks):
            cutting = CutSequences(self.ring, batch, rows["ended"], length, order, turn, parts)
            yield self._recording.add(cutting).rows | marks


def _standardized(values: Variable) -> Variable:
    centered = values - layers.reduce_mean(values)
    return centered / (layers.sqrt(layers.reduce_mean(centered * centered)) + 1e-8)
