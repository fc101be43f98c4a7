"""Recurrent models behind the interface of feed-forward ones, so that no loss has to change.

A model is written for one step, and calls `memory(cell, x)` where it remembers. `RecurrentModel`
runs it on one step when acting, and on sequences when learning.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from fluidrl import layers
from fluidrl.errors import BuildError, SettingsError
from fluidrl.graph import Variable, ops
from fluidrl.graph.parameter import ConstantArray
from fluidrl.layers.recurrent import Cell
from fluidrl.models.attributes import find
from fluidrl.models.model import Model
from fluidrl.models.networks import CELLS, ORTHOGONAL, Architecture, Features, Torso

States = dict[Cell, Variable]


@dataclass(eq=False)
class Window:
    """`steps` observations of each of B sequences, in time-major rows: row t · B + b.

    `state` comes before the first step, or before `burn_in`, whose steps only warm it up.
    `starts` marks the rows that begin an episode.
    """

    obs: Features
    state: Variable | None
    steps: int = 1
    starts: Variable | None = None
    burn_in: Window | None = None
    # What has been recorded on this window, so that nothing is unrolled twice.
    results: dict[Any, Any] = field(default_factory=dict)


class History(NamedTuple):
    """What an algorithm passes to a `RecurrentModel` as `obs`: all rows of a window, or some."""

    window: Window
    rows: Variable | None = None


def _outline(value: Variable) -> list[Any]:
    """What makes a value, but for its inputs. Constants and lambdas are made anew on each call."""
    op = value.op
    attrs = [
        x.array.tobytes() if isinstance(x, ConstantArray) else getattr(x, "__code__", x)
        for x in op.attrs.values()
    ]
    return [op.kind, len(op.inputs), value.shape, attrs]


def _same_computation(left: Variable, right: Variable, known: set[tuple[int, int]]) -> bool:
    if left is right or (id(left), id(right)) in known:
        return True
    known.add((id(left), id(right)))
    ours, theirs = left.op, right.op
    if ours.kind == "data" or _outline(left) != _outline(right):
        return False
    pairs = zip(ours.inputs, theirs.inputs, strict=True)
    return all(_same_computation(*pair, known) for pair in pairs)


class Memory:
    """`memory(cell, x)` gives the cell's output [B, size] for x [B, D], and carries its state."""

    def __init__(self, window: Window, before: States | None) -> None:
        self._window, self._before = window, before
        self._calls: dict[Cell, tuple[Variable, Variable]] = {}
        self.after: States = {}

    def __call__(self, cell: Cell, x: Variable) -> Variable:
        if not isinstance(cell, Cell) or not isinstance(x, Variable) or x.ndim != 2:
            raise BuildError(f"memory takes a gru or lstm layer and [B, D], not {cell!r}, {x!r}.")
        if cell not in self._calls:
            output, self.after[cell] = self._run(cell, x)
            self._calls[cell] = x, output
        first, output = self._calls[cell]
        if not _same_computation(first, x, set()):
            raise BuildError(
                f"This {cell.name} is given two different inputs, but it has one state. "
                "Use a layer for each."
            )
        return ops.identity(output)

    def _run(self, cell: Cell, x: Variable) -> tuple[Variable, Variable]:
        window = self._window
        state = None if self._before is None else self._before[cell]
        if window.starts is None or state is None:
            return cell.step(x, state)
        grid = (window.steps, state.sizes[0])
        outputs, last = cell(
            ops.reshape(x, (*grid, x.shape[1])),
            state,
            reset=ops.reshape(window.starts, grid),
            time_major=True,
        )
        return ops.reshape(outputs, (x.sizes[0], cell.size)), last


def has_own_memory(model: Model, methods: Sequence[str]) -> bool:
    """Whether a model holds recurrent layers, and has a method that takes `memory`."""
    return bool(find(model, Cell, enter_owners=False)) and any(
        _takes_memory(getattr(model, name)) for name in methods
    )


def _takes_memory(method: Any) -> bool:
    return "memory" in inspect.signature(method).parameters


class _Prelude(Model):
    """Memory for a feed-forward model: a cell's output joins the vector of its observation."""

    def __init__(self, architecture: Architecture) -> None:
        assert architecture.recurrent is not None
        plain = replace(architecture, hidden_sizes=architecture.hidden_sizes[:1], recurrent=None)
        self.torso = Torso(plain, ORTHOGONAL)
        self.cell = CELLS[architecture.recurrent](architecture.recurrent_size)

    def forward(self, obs: Features, memory: Memory) -> Features:
        *images, vector = obs if isinstance(obs, list) else [obs]
        if vector.ndim != 2:
            raise SettingsError(
                "The observation has no vector that a memory could join, so your model must hold "
                "its own gru or lstm, and take `memory` after `obs`. See docs/recurrent.md."
            )
        vector = layers.concat([vector, memory(self.cell, self.torso.forward(obs))], axis=1)
        return [*images, vector] if images else vector


class RecurrentModel(Model):
    """`network`, with methods that take a `History`. The first of `methods` is the one that acts.

    A network with no memory of its own gets the one that `architecture` describes. `example` is an
    observation in a scratch program, on which the cells are found. The state is theirs side by
    side. Those that acting needs come first, and take `acting_state_size` columns.
    """

    def __init__(
        self, network: Any, methods: Sequence[str], architecture: Architecture, example: Features
    ) -> None:
        self.network = network
        self.prelude = None if has_own_memory(network, methods) else _Prelude(architecture)
        self._methods = list(methods)
        trial = Window(example, None)
        self._apply(methods[0], trial)
        self.acting_state_size = sum(cell.state_size for cell in self._memory(trial).after)
        if not self.acting_state_size:
            raise SettingsError(f"The model's {methods[0]}() never calls memory(cell, x).")
        for method in methods[1:]:
            self._apply(method, trial)
        # Sorted after the names above, so that the weights keep their paths in those.
        self.used_cells = list(self._memory(trial).after)
        self.state_size = sum(cell.state_size for cell in self.used_cells)
        held = {*find(network, Cell).values(), *find(self.prelude, Cell).values()}
        if not held.issuperset(self.used_cells):
            raise SettingsError("Make each gru or lstm once, and keep it in the model.")

    def policy(self, obs: History) -> Any:
        return _take_rows(self._apply("policy", obs.window), obs.rows)

    def value(self, obs: History) -> Any:
        return _take_rows(self._apply("value", obs.window), obs.rows)

    def policy_and_value(self, obs: History) -> Any:
        if not hasattr(self.network, "policy_and_value"):
            return self.policy(obs), self.value(obs)
        return _take_rows(self._apply("policy_and_value", obs.window), obs.rows)

    def next_state(self, obs: History) -> Variable:
        """The state after a window, as wide as the state before it."""
        for method in self._methods if self._is_whole(obs.window) else self._methods[:1]:
            self._apply(method, obs.window)
        after = self._memory(obs.window).after
        return layers.concat([after[cell] for cell in self.used_cells if cell in after], axis=1)

    def _is_whole(self, window: Window) -> bool:
        return window.state is not None and window.state.shape[1] == self.state_size

    def _apply(self, method: str, window: Window) -> Any:
        if (self, method) not in window.results:
            if window.burn_in is not None:
                self._apply(method, window.burn_in)
            function, memory = getattr(self.network, method), self._memory(window)
            if self.prelude is not None:
                result = function(self.prelude.forward(window.obs, memory))
            elif _takes_memory(function):
                result = function(window.obs, memory=memory)
            else:
                result = function(window.obs)
            window.results[self, method] = result
        return window.results[self, method]

    def _memory(self, window: Window) -> Memory:
        if self not in window.results:
            window.results[self] = Memory(window, self._states_before(window))
        return window.results[self]

    def _states_before(self, window: Window) -> Any:
        if window.burn_in is not None:
            return _Detached(self._memory(window.burn_in).after)
        if window.state is None:
            return None
        states, start = {}, 0
        for cell in self.used_cells:
            if start < window.state.shape[1]:
                states[cell] = window.state[:, start : start + cell.state_size]
            start += cell.state_size
        return states


class _Detached:
    """States that no gradient flows back into. More may be added to them later."""

    def __init__(self, states: Mapping[Cell, Variable]) -> None:
        self._states = states

    def __getitem__(self, cell: Cell) -> Variable:
        return layers.stop_gradient(self._states[cell])


def _take_rows(result: Any, rows: Variable | None) -> Any:
    """Results without a batch axis, such as a spread for all states, stay as they are."""
    if isinstance(result, tuple | list):
        return tuple(_take_rows(part, rows) for part in result)
    batched = isinstance(result, Variable) and result.shape[0] == -1
    return layers.gather(result, rows) if batched and rows is not None else result
