"""Requests for gradients. This module finds what a gradient flows through; Paddle derives it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from fluidrl.errors import BuildError
from fluidrl.graph import ops
from fluidrl.graph.dtypes import is_float
from fluidrl.graph.parameter import Parameter
from fluidrl.graph.program import Op, Variable, current_program

_FLAT_KINDS = ("stop_gradient", "write", "floor", "ceil", "round", "sign")


def _differentiable_inputs(op: Op) -> list[Variable]:
    if op.kind in _FLAT_KINDS:
        return []
    return [value for value in op.inputs if is_float(value.dtype)]


def _upstream(objective: Variable) -> set[Variable]:
    """The variables that a gradient reaches, those that stop it included."""
    reached, pending = {objective}, [objective]
    while pending:
        variable = pending.pop()
        if not variable.stop_gradient:
            fresh = set(_differentiable_inputs(variable.op)) - reached
            reached |= fresh
            pending += fresh
    return reached


def _differentiate(objective: Variable, sources: list[Variable]) -> dict[Variable, Variable]:
    program, upstream, wanted = current_program(), _upstream(objective), set(sources)
    path: set[Variable] = set()
    for op in program.ops:
        fed = any(value in path for value in _differentiable_inputs(op))
        for value in op.outputs:
            carries = fed and value in upstream and not value.stop_gradient
            if carries and op.kind == "gradients":
                raise BuildError(
                    "Gradients of gradients are not supported. To use a gradient as a constant, "
                    "pass it through layers.stop_gradient."
                )
            if carries or value in wanted:
                path.add(value)
    results = [(source.sizes, source.dtype) for source in sources]
    outputs = program.record("gradients", [objective, *sources], results, {"path": frozenset(path)})
    return dict(zip(sources, outputs, strict=True))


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
    upstream = {value for value in _upstream(loss) if not value.stop_gradient}
    reached = {value.op.attrs.get("weight") for value in upstream}
    used = [weight for weight in dict.fromkeys(weights) if weight.trainable and weight in reached]
    pairs = zip(used, gradients(loss, used), strict=True)
    return [(weight, gradient) for weight, gradient in pairs if gradient is not None]
