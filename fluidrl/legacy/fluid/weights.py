"""Named weights: how they are shared through a scope, and started by a start-up program."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from fluidrl import graph
from fluidrl.errors import BuildError
from fluidrl.graph import new_generator, seeded
from fluidrl.legacy.fluid import framework
from fluidrl.legacy.fluid.core import Scope, global_scope
from fluidrl.legacy.fluid.framework import Program, default_startup_program, in_program
from fluidrl.legacy.fluid.unique_name import LegacyName
from fluidrl.legacy.unsupported import unsupported

known_names: set[str] = set()
_started: weakref.WeakSet[graph.Parameter] = weakref.WeakSet()


class Weight(framework.Variable, graph.Parameter):
    """A native weight under its old name. It joins a scope when a program first uses it."""

    persistable = True

    def __init__(self, like: graph.Parameter, legacy_name: LegacyName) -> None:
        super().__init__(
            like.shape,
            like.initializer,
            name=legacy_name.text,
            dtype=like.dtype,
            trainable=like.trainable,
            learning_rate=like.learning_rate,
            regularizer=like.regularizer,
        )
        self.legacy_name = legacy_name
        self.gradient_clip = getattr(like, "gradient_clip", None)
        self.scope: Scope | None = None
        self.has_run = False
        known_names.add(self.name)

    @in_program
    def __call__(self) -> graph.Variable:
        return super().__call__()

    @property
    def stop_gradient(self) -> bool:
        """As in fluid, setting this affects only the program being built."""
        return not self.trainable or self().stop_gradient

    @stop_gradient.setter
    def stop_gradient(self, value: bool) -> None:
        self().stop_gradient = value

    def join(self, scope: Scope) -> None:
        if self.scope is not None and self.scope.weights.get(self.name) is self:
            del self.scope.weights[self.name]
        self.scope, scope.weights[self.name] = scope, self


class LayerWeight(Weight, framework.Parameter):
    """The weights that `save_params` writes."""


def _can_stand_for(shared: Weight, own: Weight) -> bool:
    return shared.dtype == own.dtype and own.fits(shared.array.shape)


def use_weights(
    own: Sequence[Weight], apply: Callable[[list[Weight]], Any]
) -> tuple[Any, list[Weight]]:
    """Apply a layer with the scope's weights of the same names, where there are any.

    Returns the result, and the weights that were used.
    """
    scope, startup = global_scope(), default_startup_program()
    found = [scope.weights.get(w.name, w) if w.scope is None else w for w in own]
    shared = [(theirs, mine) for theirs, mine in zip(found, own, strict=True) if theirs is not mine]
    try:
        for theirs, mine in shared:
            if not _can_stand_for(theirs, mine):
                raise BuildError(f"{mine!r} cannot share the weight of its name, {theirs!r}.")
        result = apply(found)
    except BuildError:
        # Under another start-up program, a name that has come round again is a new weight.
        if not shared or any(theirs in startup.initializers for theirs, _ in shared):
            raise
        found = list(own)
        result = apply(found)
    for weight, mine in zip(found, own, strict=True):
        if weight.scope is None:
            weight.join(scope)
        startup.will_start(weight, mine.initializer)
    return result, found


def claim(weights: Iterable[graph.Parameter], scope: Scope) -> None:
    """A weight belongs to the scope in which it is first started, run, saved or loaded."""
    for weight in weights:
        if isinstance(weight, Weight) and not weight.has_run:
            weight.has_run = True
            if scope.find_weight(weight.name) is None:
                weight.join(scope)


def require_in_scope(weights: Sequence[graph.Parameter], scope: Scope) -> None:
    """Claim the weights that are still free, and refuse those of another scope."""
    claim(weights, scope)
    for weight in weights:
        if isinstance(weight, Weight) and weight.scope and not scope.sees(weight.scope):
            raise unsupported(
                f"Using a program outside the scope that holds its weight {weight.name}",
                "Build one program for each scope, inside its scope_guard.",
            )


def start(startup: Program, scope: Scope, *, for_agent: bool = False) -> None:
    """Start the weights that were declared since the last run, and leave the others alone.

    A run with nothing new to start is a reset. The first after an agent is made draws that agent's
    weights again, since many agents run it themselves; any other draws everything again.
    """
    chosen = startup.unstarted
    if not (chosen or for_agent or startup.ops):
        chosen = startup.started_for_agent or list(startup.initializers)
    startup.unstarted, startup.started_for_agent = [], chosen if for_agent else []
    claim(chosen, scope)
    homes = {getattr(getattr(weight, "owner", weight), "scope", None) for weight in chosen}
    if homes - {None} and not any(home and scope.sees(home) for home in homes):
        raise unsupported(
            "Starting the same weights in a second scope",
            "Build one program for each scope, inside its scope_guard.",
        )
    with seeded(startup.random_seed or None):
        for weight in chosen:
            home = getattr(getattr(weight, "owner", weight), "scope", None)
            # A weight is drawn when it is made, which serves for its first unseeded start.
            if (weight in _started or startup.random_seed) and (not home or scope.sees(home)):
                initializer = startup.initializers[weight]
                seed = initializer.seed
                generator = np.random.default_rng(seed) if seed else new_generator()
                weight.array[...] = initializer.draw(weight.array.shape, generator)
            _started.add(weight)
