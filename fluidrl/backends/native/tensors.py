"""The compiler's form of a program: nodes that fill buffers, and strided views of them.

Reshaping, transposing, slicing, flipping and broadcasting only make another view.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fluidrl.backends.native.scalars import PREDICATES, SCALAR_RULES
from fluidrl.graph.dtypes import is_float
from fluidrl.graph.ops.reduction import is_long_sum
from fluidrl.graph.sizes import Shape, Size, product, substitute, total

# The compiler unrolls an inner loop this short, and vectorises the one around it if that is simple.
SHORT_LOOP = 8


@dataclass(frozen=True)
class Given:
    """The value of a constant that is one of the plan's `numbers`: finite, and not zero."""

    index: int


@dataclass(eq=False)
class Node:
    """One computation. Its result fills a dense buffer of `shape`, unless it is fused away."""

    op: str
    args: tuple[View, ...]
    shape: Shape
    dtype: str
    attrs: dict[str, Any] = field(default_factory=dict)

    @property
    def is_elementwise(self) -> bool:
        return self.op in SCALAR_RULES


def dense_strides(shape: Shape) -> Shape:
    return tuple(0 if size == 1 else product(shape[i + 1 :]) for i, size in enumerate(shape))


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


@dataclass(frozen=True)
class View:
    """Element i is at `offset + Σ i · strides` of the node. An axis of length 1 has stride 0."""

    graph: Graph
    node: Node
    shape: Shape
    strides: Shape
    offset: Size = 0

    @property
    def dtype(self) -> str:
        return self.node.dtype

    @property
    def is_dense(self) -> bool:
        return self.strides == dense_strides(self.shape)

    @property
    def is_whole(self) -> bool:
        """Whether this is all of its node's buffer, in order."""
        same_count = product(self.shape) == product(self.node.shape)
        return self.is_dense and self.offset == 0 and same_count

    def restrided(self, shape: Sequence[Size], strides: Sequence[Size]) -> View:
        steps = tuple(0 if size == 1 else step for size, step in zip(shape, strides, strict=True))
        return View(self.graph, self.node, tuple(shape), steps, self.offset)

    def dense(self) -> View:
        stored = self.is_dense and self.node.op != "constant"
        return self if stored else self.graph.copy(self)

    def reshape(self, shape: Sequence[Size]) -> View:
        target = tuple(shape)
        if all(step == 0 for step in self.strides):
            return self.restrided(target, [0] * len(target))
        if squeezed(target) == squeezed(self.shape):
            steps = (s for size, s in zip(self.shape, self.strides, strict=True) if size != 1)
            return self.restrided(target, [0 if size == 1 else next(steps) for size in target])
        return self.dense().restrided(target, dense_strides(target))

    def permute(self, order: Sequence[int]) -> View:
        return self.restrided([self.shape[i] for i in order], [self.strides[i] for i in order])

    def unpermute(self, order: Sequence[int]) -> View:
        return self.permute([list(order).index(axis) for axis in range(len(order))])

    def broadcast(self, shape: Shape) -> View:
        if shape == self.shape:
            return self
        return self.restrided(shape, (0,) * (len(shape) - len(self.shape)) + self.strides)

    def narrow(self, axis: int, start: Size, count: Size) -> View:
        part = self.restrided(with_size(self.shape, axis, count), self.strides)
        return replace(part, offset=self.offset + start * self.strides[axis])

    def flip(self, axis: int) -> View:
        last = self.narrow(axis, self.shape[axis] - 1, self.shape[axis])
        return replace(last, strides=with_size(self.strides, axis, self.strides[axis] * -1))

    def apply(self, op: str, *others: View | float) -> View:
        return self.graph.elementwise(op, self, *others)

    def cast(self, dtype: str) -> View:
        if dtype == self.dtype:
            return self
        if dtype == "uint8" and self.dtype.startswith("float"):
            # C leaves a float outside 0 to 255 undefined, and Clang gives 0. NumPy wraps it.
            return self.cast("int32").cast(dtype)
        return self.graph.elementwise("nonzero" if dtype == "bool" else "copy", self, dtype=dtype)

    def select(self, when_true: View | float, when_false: View | float) -> View:
        return self.graph.elementwise("where", self, when_true, when_false)

    def __add__(self, other: View | float) -> View:
        return self.apply("add", other)

    def __sub__(self, other: View | float) -> View:
        return self.apply("subtract", other)

    def __rsub__(self, other: float) -> View:
        return self.graph.elementwise("subtract", other, self)

    def __mul__(self, other: View | float) -> View:
        return self.apply("multiply", other)

    def __truediv__(self, other: View | float) -> View:
        return self.apply("divide", other)

    def __neg__(self) -> View:
        return self * -1

    def reduce(self, combine: str, axes: Sequence[int]) -> View:
        """Combine along axes with add, maximum or minimum, keeping them at length 1."""
        if all(self.shape[axis] == 1 for axis in axes):
            return self
        if combine == "add" and is_long_sum(self.shape, axes, self.dtype):
            return self.cast("float64").reduce(combine, axes).cast(self.dtype)
        order = memory_order([self], self.shape)
        shape = tuple(1 if axis in axes else self.shape[axis] for axis in order)
        result = self.permute(order).accumulate(combine, shape, dense_strides(shape))
        return result.unpermute(order)

    def accumulate(
        self, combine: str, shape: Shape, strides: Shape, overlaps: bool = False
    ) -> View:
        """A new buffer of `shape`, with element i of this view combined into `Σ i · strides`."""
        steps = self.restrided(self.shape, strides).strides
        return self.graph.node(
            "accumulate", [self], shape, self.dtype, combine=combine, into=steps, overlaps=overlaps
        )

    def sum_to(self, shape: Shape) -> View:
        """Undo a broadcast from `shape`."""
        padded = (1,) * (len(self.shape) - len(shape)) + shape
        axes = [i for i, size in enumerate(padded) if size == 1]
        width = padded[-1] if padded else 1
        is_wide = isinstance(width, int) and width >= 8 and axes == [0]
        if is_wide and len(padded) == 2 and is_long_sum(self.shape, axes, self.dtype):
            # A bias is a weight whose input is 1, so its gradient is a product like theirs.
            ones = self.graph.copy(self.graph.constant(1, self.dtype))
            row = ones.broadcast((1, self.shape[0]))
            return self.graph.matmul(row, self, sums_columns=True).reshape(shape)
        return self.reduce("add", axes).reshape(shape)

    def pad(self, axis: int, before: Size, after: Size, value: float = 0) -> View:
        def filler(count: Size) -> list[View]:
            shape = with_size(self.shape, axis, count)
            return [] if count == 0 else [self.graph.constant(value, self.dtype, shape)]

        return self.graph.concat([*filler(before), self, *filler(after)], axis)


def with_size(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def memory_order(views: Sequence[View], shape: Shape) -> list[int]:
    """The axis order to loop in. Images keep the channels-last layout that convolution gives."""
    axes = list(range(len(shape)))
    for view in views if len(shape) >= 4 else ():
        if all(step != 0 or size == 1 for size, step in zip(shape, view.strides, strict=True)):
            steps = [substitute(step, lambda _: 1000) for step in view.strides]
            return sorted(axes, key=lambda axis: -abs(steps[axis]))  # type: ignore[arg-type]
    return axes


class Graph:
    """Makes nodes, in an order in which they can run. Equal computations become one node."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._known: dict[Any, View] = {}

    def node(self, op: str, args: Sequence[View], shape: Shape, dtype: str, **attrs: Any) -> View:
        key = (op, tuple(args), shape, dtype, repr(attrs))
        if key not in self._known:
            node = Node(op, tuple(args), shape, dtype, attrs)
            self.nodes.append(node)
            self._known[key] = View(self, node, shape, dense_strides(shape))
        return self._known[key]

    def constant(self, value: float | Size | Given, dtype: str, shape: Shape = ()) -> View:
        return self.node("constant", (), (), dtype, value=value).broadcast(shape)

    def arange(self, count: Size) -> View:
        return (
            self.constant(0, "int64", (1,))
            if count == 1
            else self.node("arange", (), (count,), "int64")
        )

    def positions(self, shape: Shape, axis: int) -> View:
        """The position along one axis, for each element of `shape`."""
        line = with_size((1,) * len(shape), axis, shape[axis])
        return self.arange(shape[axis]).reshape(line).broadcast(shape)

    def copy(self, view: View) -> View:
        return self.node("copy", [view], view.shape, view.dtype)

    def elementwise(self, op: str, *operands: View | float, dtype: str | None = None) -> View:
        typed = [x.dtype for x in operands[op == "where" :] if isinstance(x, View)]
        views = [x if isinstance(x, View) else self.constant(x, typed[0]) for x in operands]
        if op == "multiply" and is_float(typed[0]):
            views = [x for x in views if x.node.attrs.get("value") != 1] or views[:1]
        rank = max(len(x.shape) for x in operands if isinstance(x, View))
        shapes = [(1,) * (rank - len(x.shape)) + x.shape for x in operands if isinstance(x, View)]
        shape = tuple(next((n for n in sizes if n != 1), 1) for sizes in zip(*shapes, strict=True))
        views = [x.broadcast(shape) for x in views]
        if op == "multiply" and len(views) == 1:
            return views[0]
        # An axis along which nothing varies is computed once.
        order = memory_order(views, shape)
        loop = tuple(shape[i] if any(x.strides[i] != 0 for x in views) else 1 for i in order)
        args = [x.permute(order).broadcast(loop) for x in views]
        result = self.node(op, args, loop, dtype or ("bool" if op in PREDICATES else typed[0]))
        return result.unpermute(order).broadcast(shape)

    def concat(self, parts: Sequence[View], axis: int) -> View:
        if len(parts) == 1:
            return parts[0]
        shape = with_size(parts[0].shape, axis, total(part.shape[axis] for part in parts))
        order = memory_order(parts, shape)
        args, stored = [part.permute(order) for part in parts], tuple(shape[i] for i in order)
        result = self.node("concat", args, stored, parts[0].dtype, axis=order.index(axis))
        return result.unpermute(order)

    def matmul(self, a: View, b: View, **attrs: Any) -> View:
        """[..., m, k] by [..., k, n], with at most one leading axis and any strides."""
        shape = (*a.shape[:-1], b.shape[-1])
        if b.shape[-2] == 1:
            return (a * b).broadcast(shape)
        args = [x.dense() if x.node.op == "constant" else x for x in (a, b)]
        return self.node("matmul", args, shape, a.dtype, **attrs)

    def windowed_matmul(self, a: View, row_axes: int, b: View) -> View:
        """A product whose left matrix is a view with its first axes as rows, the rest as columns.

        Tables of offsets take the place of a copy, so a convolution needs no unfolded image.
        """
        tables = []
        for shape, strides in (
            (a.shape[:row_axes], a.strides[:row_axes]),
            (a.shape[row_axes:], a.strides[row_axes:]),
        ):
            table = self.constant(0, "int64", shape)
            for axis, step in enumerate(strides):
                table = table + self.positions(shape, axis) * self.constant(step, "int64")
            tables.append(table.reshape([product(shape)]).dense())
        args = [a, b.dense() if b.node.op == "constant" else b, *tables]
        return self.node("matmul", args, (*tables[0].shape, b.shape[1]), a.dtype, windowed=True)
