"""Which calls of batch norm and dropout are in training mode, and when statistics move.

In a program with updates, a call is in training mode only if an update trains the weight that its
result meets next. So a target, a pass behind `stop_gradient` and a critic under the actor's update
all act as at test time. That is known only at `minimize`, so a call records both modes, and its
`Site` rewires the `by_mode` op that chooses between them.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from fluidrl.graph import ops
from fluidrl.graph.parameter import Parameter
from fluidrl.graph.program import (
    Op,
    Program,
    Variable,
    current_program,
    outside_models,
    program_guard,
)

# Ops that leave a weight recognisable.
_VIEWS = ("reshape", "transpose", "expand", "identity", "cast")
_UPDATING = ("gradients", "loop_gradient", "write")
# The programs in which a weight's call is in training mode only for want of an update.
_by_default: weakref.WeakKeyDictionary[Parameter, weakref.WeakSet[Program]] = (
    weakref.WeakKeyDictionary()
)


@dataclass(eq=False)
class Site:
    """One call. `next_values(site)` records what each weight becomes when `statistics` move."""

    op: Op
    in_training: Variable
    statistics: Sequence[Parameter] = ()
    next_values: Callable[[Site], Mapping[Parameter, Variable]] | None = None
    # Inside `acting_mode`, and that block's argument.
    is_acting: bool = False
    move_when: Variable | None = None
    is_trained: bool = False
    # The weight that tells whose call it is.
    own: Parameter | None = None
    # The writes that its moves have recorded.
    writes: list[Op] = field(default_factory=list)

    def choose(self, training: bool) -> None:
        at_test = self.op.inputs[1]
        if training and not self.is_acting:
            self.op.inputs = (self.in_training, at_test)
        else:
            # No plan reads the third input. It keeps the branch on the path of gradients and among
            # the captures of loops, since a later update may choose it.
            self.op.inputs = (at_test, at_test, self.in_training)
        current_program().compiled.clear()

    @outside_models()
    def move(self) -> None:
        """Record a step of the statistics, unless another call of the layer has one."""
        program = current_program()
        taken = {op.attrs["weight"] for site in _sites(program) for op in site.writes}
        if self.next_values and (taken.isdisjoint(self.statistics) or program.fluid_rules):
            self.writes += [ops.write(*pair).op for pair in self.next_values(self).items()]

    def cancel_moves(self) -> None:
        program = current_program()
        for op in self.writes:
            statistic, before = op.attrs["weight"], op.inputs[1]
            op.inputs = (before, before)
            if program.writes.get(statistic) is op.outputs[0] and before.op.kind == "read":
                del program.writes[statistic]
        self.writes = []


def _site(op: Op) -> Site:
    # Not among `attrs`, which describe the computation and key the compile cache.
    return vars(op).setdefault("site", Site(op, op.inputs[0]))


def _sites(program: Program, start: int = 0) -> list[Site]:
    return [_site(op) for op in program.ops[start:] if op.kind == "by_mode" and not op.attrs]


def exploring(noisy: Variable, quiet: Variable) -> Variable:
    """A weight with its noise, whether or not an update trains it, and without at test time."""
    return ops.by_mode(noisy, quiet, explores=True)


def _weight_in(value: Variable) -> Parameter | None:
    while value.op.kind in _VIEWS or "explores" in value.op.attrs:
        value = value.op.inputs["explores" in value.op.attrs]
    return value.op.attrs["weight"] if value.op.kind in ("read", "write") else None


def _last_weight(value: Variable) -> Parameter | None:
    """The trainable weight that was applied last on the way to a value."""
    needed = {value}
    for op in reversed(current_program().ops):
        if not needed.isdisjoint(op.outputs):
            for weight in map(_weight_in, op.inputs):
                if weight is not None and weight.trainable:
                    return weight
            needed.update(op.inputs)
    return None


def _next_weights(site: Site) -> tuple[Variable, list[Parameter]]:
    """Where a call's result first meets trainable weights, and which.

    After a network's last weights, it is the result itself with those.
    """
    program, (result,) = current_program(), site.op.outputs
    reached = {result}
    for op in program.ops[program.ops.index(site.op) + 1 :]:
        if op.kind not in _UPDATING and not reached.isdisjoint(op.inputs):
            weights = [w for w in map(_weight_in, op.inputs) if w is not None and w.trainable]
            if weights:
                return op.outputs[0], weights
            reached.update(op.outputs)
    last = _last_weight(result)
    return result, [] if last is None else [last]


def switch(
    in_training: Variable,
    at_test: Variable,
    statistics: Sequence[Parameter] = (),
    next_values: Callable[[Site], Mapping[Parameter, Variable]] | None = None,
) -> Variable:
    """The value for this call's mode. The last two arguments are those of its `Site`."""
    program, result = current_program(), ops.by_mode(in_training, at_test)
    site = _site(result.op)
    site.statistics, site.next_values = statistics, next_values
    own = site.own = statistics[0] if statistics else _last_weight(at_test)
    if not program.fluid_rules and (program.losses or (own is not None and own.is_copy)):
        site.choose(training=False)
    else:
        site.move()
        if own is not None and not program.fluid_rules:
            _by_default.setdefault(own, weakref.WeakSet()).add(program)
    return result


def treat_as_copy(weight: Parameter) -> None:
    """Give a weight the modes of a deep copy's, also in the programs that are already built."""
    weight.is_copy = True
    for program in _by_default.pop(weight, ()):
        with program_guard(program):
            for site in _sites(program):
                if site.own is weight and not site.is_trained:
                    site.choose(training=False)
                    site.cancel_moves()


def follow_gradient(
    weights: Collection[Parameter], upstream: Collection[Variable], *, is_update: bool
) -> None:
    """Put the calls that a gradient trains in training mode, and move their statistics.

    `upstream` holds the values that it reaches. An update puts all other calls in test mode.
    """
    program, wanted = current_program(), set(weights)
    sites = [site for site in _sites(program) if not site.is_trained]
    if program.fluid_rules or not wanted:
        return
    for site in sites if is_update else ():
        site.choose(training=False)
        site.cancel_moves()
    for site in sites:
        meeting, met = _next_weights(site)
        if _carries(meeting, upstream) and not wanted.isdisjoint(met):
            site.is_trained = True
            site.choose(training=True)
            site.move()


def _carries(meeting: Variable, reached: Collection[Variable]) -> bool:
    return any(value in reached and not value.stop_gradient for value in meeting.op.outputs)


def moves_statistics(program: Program) -> bool:
    return any(site.writes for site in _sites(program))


@contextlib.contextmanager
def acting_mode(move_when: Variable | None = None) -> Iterator[None]:
    """Batch norm, dropout and noisy layers inside act as at test time, even under an update.

    That update still moves the statistics, after they were used. A move that changes the layer's
    results waits for a run in which the bool `move_when` is true.
    """
    program = current_program()
    start = len(program.ops)
    yield
    for op in program.ops[start:]:
        if "explores" in op.attrs:
            op.inputs = (op.inputs[1], op.inputs[1])
    for site in _sites(program, start):
        site.is_acting = True
        site.choose(training=False)
        if move_when is not None:
            site.move_when = move_when
        if not site.is_trained:
            site.cancel_moves()
