"""Compares an export with its source program, as the reference back end runs it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from fluidrl.deploy.probes import Feeds
from fluidrl.errors import FeedError
from fluidrl.graph import Variable
from fluidrl.graph.dtypes import is_float
from fluidrl.graph.plan import Plan
from fluidrl.runtime import Executor

_TOLERANCE = 1e-4
# Rounding may settle a near-tie between discrete choices either way.
_SHARE_OF_TIES = 0.01
_NUDGE, _NUDGED_RUNS = 1e-6, 30

# For each probe, each fetch.
Results = list[list[np.ndarray]]


class Reference:
    """What a plan gives for some probes."""

    def __init__(self, plan: Plan, probes: list[Feeds]) -> None:
        self.plan, self.probes = plan, probes
        try:
            self.expected = self._run(probes)
        except FeedError as error:
            raise FeedError(
                f"Cannot verify the export: {error} Pass a feed that the program takes as example=."
            ) from error

    def first_difference(self, run: Callable[[Feeds], list[np.ndarray]]) -> str | None:
        """The name of the first fetch for which `run` gives something else."""
        found = [run(feed) for feed in self.probes]
        for index, fetch in enumerate(self.plan.fetches):
            if not self._agrees(found, index):
                return fetch.name
        return None

    def _agrees(self, found: Results, index: int) -> bool:
        if _forms(found, index) != _forms(self.expected, index):
            return False
        ours = _flat(found, index)
        allowed = _SHARE_OF_TIES * self._follows_a_choice(self.plan.fetches[index])
        wrong = np.ones(ours.shape, bool)
        for results in self._acceptable():
            wrong &= ~_close(ours, _flat(results, index))
            if wrong.mean() <= allowed:
                return True
        return False

    def _acceptable(self) -> Iterator[Results]:
        """The results, then those of inputs nudged just enough to settle ties the other way."""
        yield self.expected
        generator = np.random.default_rng(0)
        real = {feed.name for feed in self.plan.feeds if is_float(feed.dtype)}

        def nudged(name: str, value: np.ndarray) -> np.ndarray:
            factors = 1 + generator.uniform(-_NUDGE, _NUDGE, np.shape(value))
            return value * factors if name in real else value

        for _ in range(_NUDGED_RUNS if real else 0):
            # A nudge may push a computed index out of range.
            with contextlib.suppress(FeedError):
                yield self._run([{k: nudged(k, v) for k, v in x.items()} for x in self.probes])

    def _run(self, probes: list[Feeds]) -> Results:
        executor = Executor("paddle")
        return [executor.run(self.plan.program, feed, self.plan.fetches) for feed in probes]

    def _follows_a_choice(self, fetch: Variable) -> bool:
        ops = Plan(self.plan.program, [fetch]).ops
        return not is_float(fetch.dtype) or any(op.kind in ("argmax", "top_indices") for op in ops)


def _forms(results: Results, index: int) -> list[tuple[tuple[int, ...], np.dtype]]:
    return [(run[index].shape, run[index].dtype) for run in results]


def _flat(results: Results, index: int) -> np.ndarray:
    return np.concatenate([run[index] for run in results], axis=None)


def _close(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    if theirs.dtype.kind != "f":
        return ours == theirs
    # The median, since masking leaves a few huge values that would excuse any error.
    finite = np.abs(theirs[np.isfinite(theirs)])
    scale = float(np.clip(np.median(finite), 1, 100)) if finite.size else 1.0
    return np.isclose(ours, theirs, _TOLERANCE, _TOLERANCE * scale, equal_nan=True)
