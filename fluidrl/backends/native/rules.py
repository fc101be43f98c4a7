"""One rule for each Paddle op that the native back end compiles.

A rule takes a `Call` and the op's inputs as views, and returns a view for each result.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fluidrl.backends.native.scalars import SCALAR_RULES
from fluidrl.backends.native.tensors import Graph, Node, View, with_size
from fluidrl.graph.ops.reduction import is_long_sum
from fluidrl.graph.sizes import Shape, Size, product, slice_bound


class Unsupported(Exception):
    """The native back end has no rule for an op, or for this use of it."""


@dataclass(frozen=True)
class Call:
    name: str
    graph: Graph
    attrs: dict[str, Any]
    # The result's shape, where the recording knows it. It stands in for Paddle's shape operands.
    recorded_shape: Shape | None

    @property
    def shape(self) -> Shape:
        if self.recorded_shape is None:
            raise Unsupported(self.name)
        return self.recorded_shape

    def require(self, condition: object) -> None:
        if not condition:
            raise Unsupported(f"{self.name} with these options")

    def numbers(self, operand: Any) -> list[int]:
        """A constant operand, such as a list of axes."""
        if isinstance(operand, tuple):
            return list(operand)
        self.require(isinstance(operand, View) and operand.node.op == "constant")
        return [int(operand.node.attrs["value"])]

    def axes(self, operand: Any, x: View) -> list[int]:
        return [axis % len(x.shape) for axis in self.numbers(operand)] or list(range(len(x.shape)))


Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


@rule(*SCALAR_RULES)
def _elementwise(call: Call, *operands: View) -> View:
    usual = {"beta": 1.0, "threshold": 20.0, "decimals": 0}
    call.require(all(call.attrs.get(key, value) == value for key, value in usual.items()))
    if call.name.startswith("logical_"):
        operands = tuple(x.cast("bool") for x in operands)
    call.require(len({x.dtype for x in operands[call.name == "where" :]}) == 1)
    if (whole := _folded(call, operands)) is not None:
        return whole
    if call.name in ("floor_divide", "remainder", "divide") and "int" in operands[0].dtype:
        call.require(call.name != "divide" and call.numbers(operands[1])[0] > 0)
    elif call.name == "remainder":
        return float_remainder(*operands)
    else:
        call.require(call.name != "floor_divide")
    return call.graph.elementwise(call.name, *operands)


def _folded(call: Call, operands: tuple[View, ...]) -> View | None:
    """An int64 constant past 2**53 comes from Paddle in two halves, which this joins."""
    combine = {"add": operator.add, "multiply": operator.mul}.get(call.name)
    values = [x.node.attrs.get("value") for x in operands if x.shape == operands[0].shape]
    known = len(values) == 2 and all(isinstance(value, int | float) for value in values)
    if not (combine and known and operands[0].dtype == "int64"):
        return None
    wrapped = (combine(*map(int, values)) + 2**63) % 2**64 - 2**63  # type: ignore[arg-type]
    return call.graph.constant(wrapped, "int64", operands[0].shape)


def float_remainder(x: View, y: View) -> View:
    """C's remainder has the sign of x, and Python's that of y."""
    rest = x.apply("fmod", y)
    return (rest.apply("sign") * y.apply("sign")).apply("less_than", 0).select(rest + y, rest)


def _cast(call: Call, x: View) -> View:
    if x.dtype == "bool":  # one that is fed may be any byte
        return call.graph.elementwise("nonzero", x, dtype=call.attrs["dtype"])
    return x.cast(call.attrs["dtype"])


def _scale(call: Call, x: View, factor: View) -> View:
    bias = call.attrs["bias"]
    factor = factor.reshape(()).cast(x.dtype)
    return x * factor + bias if call.attrs["bias_after_scale"] else (x + bias) * factor


def _full(call: Call) -> View:
    return call.graph.constant(call.attrs["value"], call.attrs["dtype"], tuple(call.attrs["shape"]))


RULES.update(
    {
        "assign": lambda call, x: x,
        "cast": _cast,
        "pow": lambda call, x: x.apply("elementwise_pow", call.attrs["y"]),
        "scale": _scale,
        "add_n": lambda call, terms: functools.reduce(operator.add, terms),
        "full": _full,
        "full_int_array": lambda call: tuple(call.attrs["value"]),
        "arange": lambda call, *_: call.graph.arange(*call.shape),
        "reshape": lambda call, x, _: x.reshape(call.shape),
        "reshape_grad": lambda call, x, g: g.reshape(x.shape),
        "expand": lambda call, x, _: x.broadcast(call.shape),
        "expand_grad": lambda call, x, g, _: g.sum_to(x.shape),
        "transpose": lambda call, x: x.permute(call.attrs["perm"]),
        "transpose_grad": lambda call, g: g.unpermute(
            [i % len(g.shape) for i in call.attrs["perm"]]
        ),
        "flip": lambda call, x: functools.reduce(
            View.flip, call.axes(tuple(call.attrs["axis"]), x), x
        ),
        "concat": lambda call, parts, axis: call.graph.concat(parts, *call.axes(axis, parts[0])),
    }
)
# Ops whose later operands only give a shape, which the recording knows already.
VALUE_OPERANDS = {"arange": 0, "reshape": 1, "expand": 1, "expand_grad": 2}


def _window(call: Call, x: View, starts: Any, stops: Any) -> tuple[int, Size, Size]:
    call.require(len(call.attrs["axes"]) == 1 and not call.attrs["decrease_axis"])
    axis = call.attrs["axes"][0] % len(x.shape)
    start, stop = (slice_bound(call.numbers(end)[0], x.shape[axis]) for end in (starts, stops))
    return axis, start, stop


@rule("slice")
def _slice(call: Call, x: View, starts: Any, stops: Any) -> View:
    axis, start, stop = _window(call, x, starts, stops)
    return x.narrow(axis, start, call.shape[axis] if call.recorded_shape else stop - start)


@rule("slice_grad")
def _slice_gradient(call: Call, x: View, g: View, starts: Any, stops: Any) -> View:
    axis, start, stop = _window(call, x, starts, stops)
    return g.pad(axis, start, x.shape[axis] - stop).reshape(x.shape)


@rule("concat_grad")
def _concat_gradient(call: Call, parts: list[View], g: View, axis_operand: Any) -> list[View]:
    (axis,) = call.axes(axis_operand, g)
    pieces: list[View] = []
    start: Size = 0
    for part in parts:
        place = start, part.shape[axis]
        piece = _columns(g, *place) if axis == 1 and len(parts) == 2 else g.narrow(axis, *place)
        pieces.append(piece.reshape(part.shape))
        start = start + part.shape[axis]
    return pieces


def _columns(view: View, start: Size, count: Size) -> View:
    """A sum of products makes these alone, since those of a critic's observation are not wanted."""
    products = _summed_products(view)
    parts = [view.graph.matmul(x.args[0], x.args[1].narrow(1, start, count)) for x in products]
    return sum(parts[1:], parts[0]) if parts else view.narrow(1, start, count)


def _summed_products(view: View, depth: int = 3) -> list[Node]:
    """The matrix products whose sum it is, or none."""
    node = view.node
    if len(view.shape) != 2 or view.shape != node.shape or not view.is_whole:
        return []
    if node.op == "add" and depth:
        left, right = (_summed_products(x, depth - 1) for x in node.args)
        return left + right if left and right else []
    return [node] if node.op == "matmul" and not node.attrs else []


def _reduced_shape(call: Call, x: View, axes: Any) -> Shape:
    chosen = call.axes(axes, x)
    return tuple(1 if axis in chosen else size for axis, size in enumerate(x.shape))


@rule("sum", "max", "min")
def _reduce(call: Call, x: View, axes: Any) -> View:
    call.require(x.dtype not in ("bool", "uint8") and call.attrs["keepdim"])
    combine = {"sum": "add", "max": "maximum", "min": "minimum"}[call.name]
    return x.cast(call.attrs.get("dtype") or x.dtype).reduce(combine, call.axes(axes, x))


@rule("sum_grad")
def _sum_gradient(call: Call, x: View, g: View, axes: Any) -> View:
    return g.reshape(_reduced_shape(call, x, axes)).broadcast(x.shape)


def first_position(x: View, extreme: View, positions: View, axes: list[int]) -> View:
    """The lowest of `positions` at which `x` equals `extreme`, or is NaN."""
    reached = x.apply("equal", extreme).apply("logical_or", x.apply("not_equal", x))
    return reached.select(positions, 2**31 - 1).reduce("minimum", axes)


@rule("argmax")
def _argmax(call: Call, x: View, axis: Any) -> View:
    call.require(call.attrs["keepdims"] and not call.attrs["flatten"])
    axes = call.axes(axis, x)
    positions = call.graph.positions(x.shape, axes[0])
    return first_position(x, x.reduce("maximum", axes), positions, axes).cast(call.attrs["dtype"])


@rule("argsort")
def _argsort(call: Call, x: View) -> tuple[Unsupported, View]:
    call.require(call.attrs["axis"] == -1 and call.attrs["descending"])
    rows = x.reshape((product(x.shape[:-1]), x.shape[-1])).dense()
    order = call.graph.node("argsort", [rows], rows.shape, "int64")
    return Unsupported("sort"), order.reshape(x.shape)


@rule("cumsum")
def _cumsum(call: Call, x: View, axis_operand: Any) -> View:
    call.require(not any(call.attrs[key] for key in ("flatten", "exclusive", "reverse")))
    (axis,) = call.axes(axis_operand, x)
    shape = (product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :]))
    return call.graph.node("cumsum", [x.reshape(shape).dense()], shape, x.dtype).reshape(x.shape)


@rule("cumsum_grad")
def _cumsum_gradient(call: Call, x: View, g: View, axis_operand: Any) -> View:
    (axis,) = call.axes(axis_operand, x)
    return _cumsum(call, g.flip(axis), axis_operand).flip(axis)


def _move_rows(call: Call, op: str, index: View, source: View, rows: Size, **attrs: Any) -> View:
    call.require(len(index.shape) == 1)
    width = product(source.shape[1:])
    args = [index.cast("int64").dense(), source.reshape((source.shape[0], width)).dense()]
    result = call.graph.node(op, args, (rows, width), source.dtype, **attrs)
    return result.reshape(with_size(source.shape, 0, rows))


@rule("gather")
def _gather(call: Call, x: View, index: View, axis: Any) -> View:
    call.require(call.numbers(axis) == [0])
    return _move_rows(call, "gather", index, x, call.shape[0])


@rule("gather_grad")
def _gather_gradient(call: Call, x: View, index: View, g: View, axis: Any) -> View:
    terms = g.cast("float64") if is_long_sum(g.shape, [0], g.dtype) else g
    return _move_rows(call, "scatter", index, terms, x.shape[0], assign="+=").cast(g.dtype)


@rule("scatter")
def _scatter(call: Call, base: View, index: View, updates: View) -> View:
    call.require(base.node.attrs.get("value") == 0)
    assign = "=" if call.attrs["overwrite"] else "+="
    return _move_rows(call, "scatter", index, updates, call.shape[0], assign=assign)


@rule("scatter_grad")
def _scatter_gradient(call: Call, index: View, updates: View, g: View) -> tuple[Unsupported, View]:
    return Unsupported(call.name), _move_rows(call, "gather", index, g, updates.shape[0])


def _transposed(x: View, wanted: bool = True) -> View:
    rank = len(x.shape)
    return x.permute([*range(rank - 2), rank - 1, rank - 2]) if wanted else x


def _factors(call: Call, x: View, y: View) -> tuple[View, View]:
    call.require(len(x.shape) == len(y.shape) and (len(x.shape) == 2 or len(x.shape) == 3))
    call.require(len(x.shape) == 2 or (x.shape[0] == 1) == (y.shape[0] == 1))
    return _transposed(x, call.attrs["transpose_x"]), _transposed(y, call.attrs["transpose_y"])


@rule("matmul")
def _matmul(call: Call, x: View, y: View) -> View:
    return call.graph.matmul(*_factors(call, x, y))


@rule("matmul_grad")
def _matmul_gradient(call: Call, x: View, y: View, g: View) -> tuple[View, View]:
    (a, b), matmul, flipped = _factors(call, x, y), call.graph.matmul, _transposed
    for_x = matmul(b, flipped(g)) if call.attrs["transpose_x"] else matmul(g, flipped(b))
    for_y = matmul(flipped(g), a) if call.attrs["transpose_y"] else matmul(flipped(a), g)
    return for_x, for_y
