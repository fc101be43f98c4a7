"""Requests for gradients. This module finds what a gradient flows through; Paddle derives it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from fluidrl.errors import BuildError
from fluidrl.graph import modes, ops
from fluidrl.graph.dtypes import is_float
from fluidrl.graph.parameter import Parameter
from fluidrl.graph.program import Op, Variable, current_program
from fluidrl.graph.sequences.loops import Loop, LoopGradient

Gradients = list[tuple[Variable, Variable]]

_FLAT_KINDS = ("stop_gradient", "write", "floor", "ceil", "round", "sign")


def _differentiable_inputs(op: Op) -> list[Variable]:
    if op.kind in _FLAT_KINDS:
        return []
    return [value for value in op.inputs if is_float(value.dtype)]


def _upstream(
    *roots: Variable, leaves: Collection[Variable] = (), into_loops: bool = True
) -> set[Variable]:
    """The variables that a gradient reaches, those that stop it included."""
    reached, pending = set(roots), list(roots)
    while pending:
        variable = pending.pop()
        if variable.stop_gradient or variable in leaves:
            continue
        if variable.op.kind in ("loop", "step_value"):
            origins = variable.op.attrs["loop"].origins(variable) if into_loops else []
        else:
            origins = _differentiable_inputs(variable.op)
        fresh = set(origins) - reached
        reached |= fresh
        pending += fresh
    return reached


def carriers(loss: Variable) -> set[Variable]:
    """The variables that the gradient of `loss` reaches and that do not stop it."""
    return {value for value in _upstream(loss) if not value.stop_gradient}


def _path(upstream: set[Variable], sources: Collection[Variable]) -> set[Variable]:
    """The sources, and the values that carry a gradient to them."""
    wanted, path = set(sources), set[Variable]()
    concerned = {value.op for value in (*upstream, *wanted)}
    for op in filter(concerned.__contains__, current_program().ops):
        fed = any(value in path for value in _differentiable_inputs(op))
        for value in op.outputs:
            carries = fed and value in upstream and not value.stop_gradient
            if carries and op.kind in ("gradients", "loop_gradient"):
                raise BuildError(
                    "Gradients of gradients are not supported. To use a gradient as a constant, "
                    "pass it through layers.stop_gradient."
                )
            if carries or value in wanted:
                path.add(value)
    return path


def _ask_paddle(
    objective: Variable, wanted: Sequence[Variable], leaves: Collection[Variable]
) -> Gradients:
    """The gradients that arrive without passing through a loop."""
    upstream = _upstream(objective, leaves=leaves, into_loops=False)
    sources = [source for source in wanted if source in upstream]
    if not sources:
        return []
    results = [(source.sizes, source.dtype) for source in sources]
    attrs = {"path": frozenset(_path(upstream, sources))}
    outputs = current_program().record("gradients", [objective, *sources], results, attrs)
    return list(zip(sources, outputs, strict=True))


def _weighted_sum(pairs: Gradients) -> Variable:
    """An objective that sends each of these gradients on from its value."""
    sums = [ops.reduce("sum", value * ops.stop_gradient(gradient)) for value, gradient in pairs]
    return sum(sums[1:], sums[0])


def _differentiate(
    objective: Variable, sources: list[Variable], leaves: Collection[Variable] = ()
) -> dict[Variable, Variable]:
    """Paddle differentiates each stretch between loops, and one step of each loop."""
    program, path = current_program(), _path(_upstream(objective, leaves=leaves), sources)
    carried = [
        value
        for op in program.ops
        if op.kind == "loop" and not path.isdisjoint(op.inputs)
        for value in op.outputs
        if value in path and value not in leaves and program.can_use(value)
    ]
    wanted = list(dict.fromkeys([*sources, *carried]))
    totals: dict[Variable, Variable] = {}
    pending: Gradients = []

    def add(pairs: Gradients) -> None:
        for value, gradient in pairs:
            totals[value] = totals[value] + gradient if value in totals else gradient

    def send_on() -> None:
        add(_ask_paddle(_weighted_sum(pending), wanted, leaves))
        pending.clear()

    add(_ask_paddle(objective, wanted, leaves))
    for op in reversed(dict.fromkeys(value.op for value in carried)):
        waiting = _upstream(*(value for value, _ in pending), leaves=leaves, into_loops=False)
        if not waiting.isdisjoint(op.outputs):
            send_on()
        for value, gradient in _through_loop(op.attrs["loop"], totals, path):
            is_end = value in leaves or value.op.kind in ("read", "data", "loop")
            (add if is_end else pending.extend)([(value, gradient)])
    if pending:
        send_on()
    return {x: totals[x] if x in totals else ops.full(x.sizes, 0, x.dtype) for x in sources}


def _through_loop(
    loop: Loop, arrived: Mapping[Variable, Variable], path: Collection[Variable]
) -> Gradients:
    """From the gradients of a loop's outputs, those of the values that it takes from outside."""
    outputs = [x for x in loop.outputs if x.outer in arrived and not x.outer.stop_gradient]
    outside = {*loop.captures, *(port.outer for port in loop.inputs)}
    reached = _upstream(*(port.inner for port in outputs), leaves=outside)
    ports = [port for port in loop.inputs if port.inner in reached and not port.inner.stop_gradient]
    wanted = [(port.outer, port.inner) for port in ports if port.outer in path]
    wanted += [(value, value) for value in loop.captures if value in reached and value in path]
    if not wanted:
        return []
    memories = [port for port in ports if port.update is not None]
    sources = list(dict.fromkeys([*(x.inner for x in memories), *(inner for _, inner in wanted)]))
    with loop.reopened():
        seeds = {port: loop.placeholder(port.result.sizes, port.result.dtype) for port in outputs}
        seeds |= {port: loop.placeholder(port.result.sizes, port.result.dtype) for port in memories}
        objective = _weighted_sum([(port.result, seed) for port, seed in seeds.items()])
        found = _differentiate(objective, sources, {*loop.captures, *loop.placeholders})
    incoming = {port: arrived[port.outer] for port in outputs}
    gradient = LoopGradient(loop, incoming, seeds, found, [inner for _, inner in wanted])
    results = [(outer.sizes, outer.dtype) for outer, _ in wanted]
    inputs = [*loop.op.outputs, *incoming.values()]
    values = current_program().record("loop_gradient", inputs, results, {"gradient": gradient})
    return [(outer, value) for (outer, _), value in zip(wanted, values, strict=True)]


def _versions(weight: Parameter, among: Collection[Variable]) -> list[Variable]:
    """The values that a weight takes in the program: as read, and after each write."""
    return [
        op.outputs[0]
        for op in current_program().ops
        if op.attrs.get("weight") is weight and op.outputs[0] in among
    ]


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple) else [values]


def gradients(targets: Any, inputs: Any, target_gradients: Any = None) -> list[Variable | None]:
    """The gradient of the sum of `targets` with respect to each of `inputs`.

    An input is a weight, a data layer or any value in between. The entry is `None` where the
    targets do not depend on it. `target_gradients` weights the targets element by element.
    """
    terms = [ops.as_variable(target) for target in _listed(targets)]
    if not terms or not all(is_float(term.dtype) for term in terms):
        raise BuildError(f"gradients: the targets must be floating-point values, not {terms}.")
    if target_gradients is not None:
        terms = [
            term if scale is None else term * ops.stop_gradient(scale)
            for term, scale in zip(terms, _listed(target_gradients), strict=True)
        ]
    sums = [ops.reduce("sum", term) for term in terms]
    objective = sum(sums[1:], sums[0])
    upstream = _upstream(objective)
    weights = [item for item in _listed(inputs) if isinstance(item, Parameter)]
    modes.follow_gradient(weights, upstream, is_update=False)
    per_input = [
        _versions(item, upstream)
        if isinstance(item, Parameter)
        else [value for value in [ops.as_variable(item)] if value in upstream]
        for item in _listed(inputs)
    ]
    sources = list(dict.fromkeys(source for group in per_input for source in group))
    # A source that stops gradients has one of its own, but must not pass it on to the others.
    requests = [[source] for source in sources if source.stop_gradient]
    requests.append([source for source in sources if not source.stop_gradient])
    found: dict[Variable, Variable] = {}
    for request in filter(None, requests):
        found.update(_differentiate(objective, request))
    return [
        sum((found[source] for source in group[1:]), found[group[0]]) if group else None
        for group in per_input
    ]


def trainable_gradients(
    loss: Variable, weights: Sequence[Parameter]
) -> list[tuple[Parameter, Variable]]:
    """Pair each trainable weight that the loss depends on with its gradient."""
    upstream = carriers(loss)
    reached = {value.op.attrs.get("weight") for value in upstream}
    used = [weight for weight in dict.fromkeys(weights) if weight.trainable and weight in reached]
    modes.follow_gradient(used, upstream, is_update=True)
    pairs = zip(used, gradients(loss, used), strict=True)
    return [(weight, gradient) for weight, gradient in pairs if gradient is not None]
