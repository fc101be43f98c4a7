"""A plan's inputs, outputs and run-time conditions as JSON, and their enforcement.

Inference engines do not check what they are fed: they broadcast uneven batches and wrap indices.
A length is stored as a number, as `["axis", feed, index]`, or as `[operator, left, right]`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fluidrl import layers
from fluidrl.errors import FeedError, IndexRangeError
from fluidrl.graph import Program, Variable, program_guard
from fluidrl.graph.plan import IndexCheck, Plan
from fluidrl.graph.sizes import Size, fold
from fluidrl.runtime.feeds import FeedChecker

Feeds = dict[str, np.ndarray]

_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "mul": operator.mul,
    "add": operator.add,
    "floordiv": operator.floordiv,
    "min": min,
    "max": max,
}


def describe_plan(plan: Plan) -> dict[str, Any]:
    """`computed_indices` are further outputs: indices that the program had to clamp if wrong."""
    pairs = dict.fromkeys(pair for op in plan.ops for pair in op.equal_sizes)
    return {
        "inputs": [_describe(feed) for feed in plan.feeds],
        "outputs": [_describe(fetch) for fetch in plan.fetches],
        "equal_lengths": [[_length_to_json(size) for size in pair] for pair in pairs],
        "input_indices": [_describe_check(check) for check in plan.feed_checks],
        "computed_indices": [_describe_check(check) for check in plan.late_checks],
    }


class Signature:
    """Enforces what `describe_plan` stored."""

    def __init__(self, manifest: Mapping[str, Any]) -> None:
        self._manifest = manifest
        with program_guard(Program()) as program:
            inputs = [layers.data(**entry, append_batch_size=False) for entry in manifest["inputs"]]
        self.input_names = [variable.name for variable in inputs]
        self._checker = FeedChecker(Plan(program, inputs))

    def feeds(self, feed: Mapping[str, Any]) -> Feeds:
        """Return the inputs in order, as arrays that the program can safely take."""
        arrays, _ = self._checker.check(feed)
        feeds = {name: arrays[name] for name in self.input_names}
        for left, right in self._manifest["equal_lengths"]:
            if _length(left, feeds) != _length(right, feeds):
                shapes = ", ".join(f"{name!r} is {list(a.shape)}" for name, a in feeds.items())
                raise FeedError(f"The feeds differ in length: {shapes}.")
        for check in self._manifest["input_indices"]:
            _check_index(f"Feed {check['name']!r}", feeds[check["name"]], check["bound"], feeds)
        return feeds

    def outputs(self, feeds: Feeds, results: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the fetches among a run's results, if its computed indices were in range."""
        count = len(self._manifest["outputs"])
        for check, values in zip(self._manifest["computed_indices"], results[count:], strict=True):
            what = f"An index computed from {', '.join(map(repr, feeds))}"
            _check_index(what, values, check["bound"], feeds)
        return list(results[:count])


def _describe(variable: Variable) -> dict[str, Any]:
    return {"name": variable.name, "shape": list(variable.shape), "dtype": variable.dtype}


def _describe_check(check: IndexCheck) -> dict[str, Any]:
    return {"name": check.values.name, "bound": _length_to_json(check.bound)}


def _length_to_json(size: Size) -> Any:
    def rule(kind: str) -> Callable[[Any, Any], Any]:
        return lambda left, right: [kind, left, right]

    rules = {kind: rule(kind) for kind in _OPERATORS}
    return fold(size, lambda axis: ["axis", axis.feed, axis.axis], int, rules)


def _length(stored: Any, feeds: Feeds) -> int:
    if isinstance(stored, int):
        return stored
    kind, left, right = stored
    if kind == "axis":
        return feeds[left].shape[right]
    return _OPERATORS[kind](_length(left, feeds), _length(right, feeds))


def _check_index(what: str, values: np.ndarray, bound: Any, feeds: Feeds) -> None:
    limit = _length(bound, feeds)
    if (wrong := values[(values < 0) | (values >= limit)]).size:
        raise IndexRangeError(f"{what} holds {wrong[0]}, which is outside 0 to {limit - 1}.")
