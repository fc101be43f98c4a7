"""What one run of a program needs and gives, for one fetch list."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from fluidrl.errors import BuildError
from fluidrl.graph.dtypes import is_float
from fluidrl.graph.ops.values import REARRANGING
from fluidrl.graph.parameter import Parameter
from fluidrl.graph.program import HOST_KINDS, Op, Program, Variable
from fluidrl.graph.sizes import Dim, FeedAxis, Shape, Size, as_feed_axis, feed_axes, substitute


@dataclass(frozen=True, eq=False)
class IndexCheck:
    """Every element of `values` must lie in [0, bound)."""

    values: Variable
    bound: Size
    op: Op


class Plan:
    """The ops that the fetches and the weight writes depend on, and their interface.

    A back end takes `feeds`, `noise` and `weights` in this order, returns `outputs`, and stores
    `writes`. The outputs are the fetches, then the indices of `late_checks`.
    """

    # The least that a run-time length may be.
    least_length = 1

    def __init__(self, program: Program, fetch_list: Sequence[Any]) -> None:
        self.program = program
        self.fetches = [program.variable(item) for item in fetch_list]
        self.writes = {} if program.for_test else dict(program.writes)
        self.ops = self._live_ops()
        self.feeds = self._results_of("data")
        self._settle()

    def _settle(self) -> None:
        """Work out the interface, from the ops and the feeds."""
        self.noise = self._results_of("noise")
        read = [op.attrs["weight"] for op in self.ops if op.kind == "read"]
        self.weights: list[Parameter] = list(dict.fromkeys([*read, *self.writes]))
        sizes = (size for feed in self.feeds for size in feed.sizes)
        self.axes = list(dict.fromkeys(axis for size in sizes for axis in feed_axes(size)))
        fed = set(self.feeds)
        indices = [op for op in self.ops if op.kind == "checked_index"]
        checks = [check for op in indices if (check := _index_check(op, fed))]
        self.feed_checks = [check for check in checks if check.values in fed]
        self.late_checks = [check for check in checks if check.values not in fed]
        self.outputs = [*self.fetches, *(check.values for check in self.late_checks)]
        self._same_axis = self._equal_axes()

    def inputs_of(self, op: Op) -> tuple[Variable, ...]:
        return used_inputs(op, self.program)

    def holder(self, axis: FeedAxis) -> tuple[Variable, int]:
        """A feed that has this length, and on which axis."""
        return self.program.source_of(axis), axis.axis

    def _live_ops(self) -> list[Op]:
        live: set[Op] = set()
        measured: set[Size] = set()
        pending = [value.op for value in (*self.fetches, *self.writes.values())]
        while pending:
            op = pending.pop()
            if op.kind in HOST_KINDS:
                raise BuildError(
                    f"The sequence op or loop at {op.location} needs fluidrl's executor, so this "
                    "program cannot be exported. Use sequences of one fixed length, and a mask."
                )
            if op in live:
                continue
            live.add(op)
            for value in self.inputs_of(op):
                if value.op not in live:
                    pending.append(value.op)
            for size in sizes_in(op):
                if size not in measured:
                    measured.add(size)
                    pending += [self.program.source_of(axis).op for axis in feed_axes(size)]
        return [op for op in self.program.ops if op in live]

    def _results_of(self, kind: str) -> list[Variable]:
        return [op.outputs[0] for op in self.ops if op.kind == kind]

    def _equal_axes(self) -> dict[FeedAxis, FeedAxis]:
        first = {axis: axis for axis in self.axes}
        for op in self.ops:
            for sizes in op.equal_sizes:
                left, right = map(as_feed_axis, sizes)
                if left and right:
                    kept, merged = sorted((first[left], first[right]), key=self.axes.index)
                    first = {axis: kept if to == merged else to for axis, to in first.items()}
        return first

    def simplified(self, size: Size) -> Size:
        """A length in which feed axes that must be equal are one and the same."""
        return substitute(size, lambda axis: Dim(1, (self._same_axis[axis],)))

    @functools.cached_property
    def numbers(self) -> list[Op]:
        """The real constants that compiled code is given as it runs, so that any value fits it.

        Zero is left out, since it often makes work needless. A user's function may need to know
        its constants.
        """
        if any(op.kind == "paddle_op" for op in self.ops):
            return []
        constants = (op for op in self.ops if op.kind == "full" and is_float(op.outputs[0].dtype))
        return [op for op in constants if 0 < abs(op.attrs["value"]) < math.inf]

    def fingerprint(self) -> str | None:
        """Equal for plans that differ at most in `numbers`; `None` with a user's function."""
        if any(op.kind == "paddle_op" for op in self.ops):
            return None
        values = dict.fromkeys([*self.feeds, *(value for op in self.ops for value in op.outputs)])
        number = {value: i for i, value in enumerate(values)}
        slot = {weight: i for i, weight in enumerate(self.weights)}
        lines: list[Any] = [
            [(feed.sizes, feed.dtype) for feed in self.feeds],
            [number[value] for value in self.outputs],
            [(slot[weight], number[value]) for weight, value in self.writes.items()],
        ]
        given = set(self.numbers)
        # Few differ, and they are slow to spell out.
        forms: dict[Any, int] = {}
        for op in self.ops:
            attrs = {} if op in given else dict(op.attrs)
            attrs.pop("seed", None)
            if "weight" in attrs:
                attrs["weight"] = slot.get(attrs["weight"])
            if "path" in attrs:
                attrs["path"] = sorted(number[value] for value in attrs["path"] if value in number)
            lines += op.kind, list(map(number.__getitem__, self.inputs_of(op))), attrs
            for value in op.outputs:
                lines.append(
                    forms.setdefault((value.sizes, value.dtype, op.equal_sizes), len(forms))
                )
        return hashlib.sha256(repr((lines, forms)).encode()).hexdigest()


def used_inputs(op: Op, program: Program) -> tuple[Variable, ...]:
    """An op's inputs, less the one that the program's mode does not use."""
    if op.kind not in ("by_mode", "write"):
        return op.inputs
    return (op.inputs[program.for_test and not (program.keeps_noise and "explores" in op.attrs)],)


def sizes_in(op: Op) -> Shape:
    sizes: Shape = ()
    for value in op.outputs:
        sizes += value.sizes
    for pair in op.equal_sizes:
        sizes += pair
    if op.attrs:
        sizes += (*[x for x in op.attrs.values() if isinstance(x, Dim)], *op.attrs.get("sizes", ()))
    return sizes


def _index_check(op: Op, feeds: Collection[Variable]) -> IndexCheck | None:
    """Trace an index back to where it is cheapest to check; `None` if it cannot be wrong."""
    values, bound = op.inputs[0], op.attrs["bound"]
    while values not in feeds and (values.op.kind in REARRANGING or _is_widening_cast(values)):
        values = values.op.inputs[0]
    source = values.op
    if source.kind in ("argmax", "top_indices"):
        width = source.inputs[0].sizes[source.attrs.get("axis", -1)]
        if width == bound or (isinstance(width, int) and isinstance(bound, int) and width < bound):
            return None
    return IndexCheck(values, bound, op)


def _is_widening_cast(value: Variable) -> bool:
    op = value.op
    return op.kind == "cast" and value.dtype == "int64" and not is_float(op.inputs[0].dtype)
