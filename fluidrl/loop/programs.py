"""The node that runs a program."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from fluidrl.backends.feeds import FeedChecker, check_index
from fluidrl.backends.native.runner import NativeRunner, program_recipe
from fluidrl.backends.native.toolchain import Recipe
from fluidrl.errors import BuildError, FeedError
from fluidrl.graph import Parameter, Program, Variable
from fluidrl.graph.plan import IndexCheck, Plan
from fluidrl.loop.nodes import Node, drawing
from fluidrl.loop.values import Value
from fluidrl.models.model import sync_check
from fluidrl.runtime.executor import ready_runner

_FILLS = {"normal": "random_standard_normal_fill_f", "uniform": "random_standard_uniform_fill_f"}


def needed_feeds(program: Program, fetches: Sequence[Variable]) -> list[Variable]:
    return list(program.feeds.values()) if program.is_staged else Plan(program, fetches).feeds


class Run(Node):
    """One run of a program, as `Executor.run` makes it. `results` has a value for each fetch."""

    kernel = "fl_program"

    def __init__(
        self,
        name: str,
        program: Program,
        feeds: Mapping[str, Value],
        fetches: Mapping[Variable, str],
        backend: str,
    ) -> None:
        self.name, self.program, self._feeds, self._backend = name, program, dict(feeds), backend
        self._fetches = list(fetches)
        self._runner: Any = None
        self.reads = list(feeds.values())
        if program.is_staged or any(value.varies for value in self.reads):
            shapes = [tuple(map(abs, fetch.shape)) for fetch in fetches]
            varying = [-1 in fetch.shape for fetch in fetches]
        else:
            shapes, varying = self._measure(Plan(program, self._fetches)), [False] * len(fetches)
        self.results = {
            fetch: Value(label, shape, fetch.dtype, has_rows=fetch.shape[0] == -1, varies=varies)
            for (fetch, label), shape, varies in zip(fetches.items(), shapes, varying, strict=False)
        }
        self.writes = list(self.results.values())
        self.describe(feeds)

    def describe(self, inputs: Iterable[str]) -> None:
        given = f" -> {', '.join(x.name for x in self.writes)}" if self.writes else ""
        self.label = f"{self.name}({', '.join(inputs)}){given}"

    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: value.array for name, value in self._feeds.items()}

    def _measure(self, plan: Plan) -> list[tuple[int, ...]]:
        try:
            return FeedChecker(plan).measure(self._arrays()).output_shapes
        except FeedError as error:
            raise BuildError(f"{self.name}: {error}") from None

    def recipe(self) -> Recipe | None:
        """The library that `prepare` will ask for, if that is known."""
        is_ready = (self._backend, *self._fetches) in self.program.compiled
        if is_ready or self._backend == "paddle" or self.program.is_staged:
            return None
        return program_recipe(Plan(self.program, self._fetches))

    def prepare(self) -> None:
        self._runner = ready_runner(self.program, self._fetches, self._backend)

    @property
    def is_stale(self) -> bool:
        """Whether it must be prepared again."""
        return self.program.compiled.get((self._backend, *self._fetches)) is not self._runner

    @property
    def runs_in_c(self) -> bool:
        return super().runs_in_c and isinstance(self._whole, NativeRunner)

    @property
    def _whole(self) -> Any:
        return getattr(self._runner, "whole", self._runner)

    def run(self) -> None:
        for value, array in zip(self.writes, self._runner.call(self._arrays()), strict=True):
            value.put(array)

    def arguments(self) -> tuple[Any, ...]:
        runner = self._whole
        plan, extents = runner.plan, runner.checker.measure(self._arrays())
        spare = dict(self.results)
        outputs = [
            spare.pop(output) if output in spare else Value("", shape, output.dtype)
            for output, shape in zip(plan.outputs, extents.output_shapes, strict=True)
        ]
        fed = [self._feeds[check.values.name] for check in plan.feed_checks]
        computed = outputs[len(plan.fetches) :]
        self._checks: list[tuple[IndexCheck, Value, int]] = [
            *zip(plan.feed_checks, fed, extents.feed_bounds, strict=True),
            *zip(plan.late_checks, computed, extents.late_bounds, strict=True),
        ]
        checks = [(value.in_c, value.array.size, bound) for _, value, bound in self._checks]
        noise = [Value("", shape, "float32").array for shape in extents.noise_shapes]
        # Held, since C has only their addresses, and `random_seed` makes the program drop them.
        generators = self._generators = dict(self.program.generators())
        draws = [
            (drawing(_FILLS[value.op.attrs["distribution"]], generators[value.op]), x, x.size)
            for value, x in zip(plan.noise, noise, strict=True)
        ]
        # An index that the program computes can be judged only after the weights have moved.
        moved = [weight.array for weight in plan.writes] if computed else []
        arrays = [self._feeds[feed.name].array for feed in plan.feeds] + noise
        arrays += [weight.array for weight in plan.weights] + [value.array for value in outputs]
        return (
            *runner.entry_point,
            np.array(list(extents.axes.values()), np.int64),
            arrays,
            checks[: len(fed)],
            draws,
            [(array, np.empty_like(array), array.nbytes) for array in moved],
            checks[len(fed) :],
        )

    def fail(self) -> None:
        for check, value, bound in self._checks:
            check_index(check, value.array, bound)
        raise MemoryError("There is not enough memory for this batch.")


def trained_weights(runs: Iterable[Run]) -> dict[Parameter, str]:
    """The weights that a gradient moves, and in which program. None may be synced to as well."""
    trained: dict[Parameter, str] = {}
    synced: dict[Parameter, str] = {}
    for run in {run.program: run for run in runs}.values():
        for weight, from_gradient in _origins(run.program):
            (trained if from_gradient else synced).setdefault(weight, run.name)
    for weight in trained:
        if weight in synced:
            _refuse_target(weight, trained[weight], synced[weight])
    return trained


@contextmanager
def guarding_syncs(trained: Mapping[Parameter, str]) -> Iterator[None]:
    """What a Python function syncs shows only when it does."""

    def check(target: Parameter) -> None:
        if target in trained:
            _refuse_target(target, trained[target], "sync_weights_to")

    token = sync_check.set(check)
    try:
        yield
    finally:
        sync_check.reset(token)


def _refuse_target(weight: Parameter, trainer: str, syncer: str) -> NoReturn:
    raise BuildError(
        f"{trainer} trains {weight.name}, which {syncer} syncs as a target. Pass the target's "
        "value through layers.stop_gradient, or name the weights to move in minimize's "
        "parameter_list."
    )


def _origins(program: Program) -> Iterable[tuple[Parameter, bool]]:
    """Each write of a trainable weight that comes from a gradient (True) or another weight."""
    gradient, batch = object(), object()
    behind: dict[Variable, frozenset[Any]] = {}
    for op in program.ops if program.writes and not program.for_test else ():
        weight: Any = op.attrs.get("weight")
        if op.kind in ("read", "write"):
            sources = behind[op.inputs[0]] - {weight} if op.kind == "write" else frozenset()
            # Batch norm's scale and shift make up for a batch's statistics, which is no sync.
            if weight.trainable and sources and (gradient in sources or batch not in sources):
                yield weight, gradient in sources
            found = frozenset([weight] if weight.trainable else [])
            # An optimizer's moments hand the gradient on.
            if not weight.trainable and gradient in sources:
                found = frozenset([gradient])
        elif op.kind in ("gradients", "loop_gradient"):
            found = frozenset([gradient])
        else:
            found = frozenset().union(*(behind[value] for value in op.inputs))
            found |= {batch for value in op.outputs if -1 in value.shape}
        behind.update(dict.fromkeys(op.outputs, found))
