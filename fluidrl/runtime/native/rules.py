"""One rule for each Paddle op that the native back end compiles.

A rule takes a `Call` and the op's inputs as views, and returns a view for each result.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fluidrl.graph.sizes import Shape, Size, product, slice_bound
from fluidrl.runtime.native.scalars import SCALAR_RULES
from fluidrl.runtime.native.tensors import Graph, View, with_size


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
    if call.name in ("floor_divide", "remainder", "divide") and "int" in operands[0].dtype:
        call.require(call.name != "divide" and call.numbers(operands[1])[0] > 0)
    return call.graph.elementwise(call.name, *operands)


def _scale(call: Call, x: View, factor: View) -> View:
    bias = call.attrs["bias"]
    factor = factor.reshape(()).cast(x.dtype)
    return x * factor + bias if call.attrs["bias_after_scale"] else (x + bias) * factor


def _full(call: Call) -> View:
    return call.graph.constant(call.attrs["value"], call.attrs["dtype"], tuple(call.attrs["shape"]))


def _power_slope(base: View, exponent: View | float) -> View:
    return base.apply("elementwise_pow", exponent - 1) * exponent


RULES.update(
    {
        "assign": lambda call, x: x,
        "cast": lambda call, x: x.cast(call.attrs["dtype"]),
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

# Each takes the op's input or its output, whichever Paddle keeps, and the incoming gradient.
_UNARY_GRADIENTS: dict[str, Callable[[View, View], View]] = {
    "exp": lambda out, g: g * out,
    "expm1": lambda out, g: g * (out + 1),
    "sqrt": lambda out, g: g * 0.5 / out,
    "tanh": lambda out, g: g * (1 - out * out),
    "sigmoid": lambda out, g: g * out * (1 - out),
    "relu": lambda out, g: out.apply("greater_than", 0).select(g, 0),
    "log": lambda x, g: g / x,
    "log1p": lambda x, g: g / (x + 1),
    "abs": lambda x, g: g * x.apply("sign"),
    "softplus": lambda x, g: g * x.apply("sigmoid"),
    "sin": lambda x, g: g * x.apply("cos"),
    "cos": lambda x, g: -g * x.apply("sin"),
    "erf": lambda x, g: g * (-x * x).apply("exp") * (2 / math.sqrt(math.pi)),
}


@rule(*(f"{name}_grad" for name in _UNARY_GRADIENTS))
def _unary_gradient(call: Call, kept: View, g: View) -> View:
    return _UNARY_GRADIENTS[call.name.removesuffix("_grad")](kept, g)


@rule("pow_grad")
def _pow_gradient(call: Call, x: View, g: View) -> View:
    return g * _power_slope(x, call.attrs["y"])


def _share_of_larger(x: View, y: View, g: View) -> View:
    return x.apply("greater_than", y).select(g, x.apply("equal", y).select(g * 0.5, 0))


def _power_gradients(x: View, y: View, g: View) -> tuple[View, View]:
    by_exponent = g * x.apply("log") * x.apply("elementwise_pow", y)
    flat_in_exponent = x.apply("equal", 0).apply("logical_and", y.apply("greater_equal", 0))
    by_base = y.apply("equal", 0).select(0, g * _power_slope(x, y))
    return by_base, flat_in_exponent.select(0, by_exponent)


_BINARY_GRADIENTS: dict[str, Callable[..., tuple[View, View]]] = {
    "add": lambda x, y, g: (g, g),
    "subtract": lambda x, y, g: (g, -g),
    "multiply": lambda x, y, g: (g * y, g * x),
    "divide": lambda x, y, out, g: (g / y, -g * out / y),
    "maximum": lambda x, y, g: (_share_of_larger(x, y, g), _share_of_larger(y, x, g)),
    "minimum": lambda x, y, g: (_share_of_larger(y, x, g), _share_of_larger(x, y, g)),
    "elementwise_pow": _power_gradients,
}


@rule(*(f"{name}_grad" for name in _BINARY_GRADIENTS))
def _binary_gradient(call: Call, x: View, y: View, *rest: View) -> tuple[View, View]:
    for_x, for_y = _BINARY_GRADIENTS[call.name.removesuffix("_grad")](x, y, *rest)
    return for_x.sum_to(x.shape), for_y.sum_to(y.shape)


@rule("where_grad")
def _where_gradient(call: Call, condition: View, x: View, y: View, g: View) -> tuple[View, View]:
    return condition.select(g, 0).sum_to(x.shape), condition.select(0, g).sum_to(y.shape)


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
        pieces.append(g.narrow(axis, start, part.shape[axis]).reshape(part.shape))
        start = start + part.shape[axis]
    return pieces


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


@rule("max_grad", "min_grad")
def _extreme_gradient(call: Call, x: View, out: View, g: View, axes: Any) -> View:
    reached = x.apply("equal", out).cast(x.dtype)
    return reached * (g / reached.reduce("add", call.axes(axes, x)))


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
    return _move_rows(call, "scatter", index, g, x.shape[0], assign="+=")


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
