"""How fluid lined up two operands, where that differs from the native rule."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from typing import Any

from fluidrl.errors import BuildError
from fluidrl.graph import Variable, ops
from fluidrl.graph.dtypes import is_float
from fluidrl.graph.operand import Operand
from fluidrl.graph.sizes import Dim, Shape, describe
from fluidrl.legacy.fluid.core import LegacyWarning

# The note on an op that pairs every row with every other.
PAIRS_ROWS = "pairs_rows"


def warn(message: str) -> None:
    """Warn at the line of the user's program."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals["__name__"].startswith("fluidrl."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, LegacyWarning, stacklevel=level)


def pinned(values: Sequence[Variable], free_axis: int | None = None) -> list[Variable]:
    """Where a batch axis meets a fixed length, the batch must have that length when it is run.

    With `free_axis`, as in a concatenation, a length of 1 counts as fixed too.
    """

    def settled(x: Variable) -> Shape:
        sizes = list(x.sizes)
        for axis, column in enumerate(zip(*(value.sizes for value in values), strict=True)):
            fixed = [n for n in column if isinstance(n, int) and (n > 1 or free_axis is not None)]
            if fixed and axis != free_axis and isinstance(sizes[axis], Dim):
                sizes[axis] = fixed[0]
        return tuple(sizes)

    return [ops.reshape(x, settled(x)) for x in values]


def _placed(x: Variable, rank: int, axis: int) -> Variable:
    if x.ndim == rank:
        return x
    sizes = (1,) * (rank - x.ndim if axis == -1 else axis) + x.sizes
    while len(sizes) > rank and sizes[-1] == 1:
        sizes = sizes[:-1]
    if axis < -1 or len(sizes) > rank:
        raise BuildError(f"{describe(x.sizes)} does not fit {rank} axes from axis {axis} on.")
    return ops.reshape(x, sizes + (1,) * (rank - len(sizes)))


def _batch_axes(sizes: Shape) -> int:
    return sum(isinstance(size, Dim) for size in sizes)


def elementwise(kind: str, left: Any, right: Any, axis: int = -1) -> Variable:
    """The shorter operand starts at `axis`, or by default ends where the longer one does."""
    given = [ops.as_variable(left), ops.as_variable(right)]
    rank = max(value.ndim for value in given)
    x, y = pinned([_placed(value, rank, axis) for value in given])
    sizes = tuple(a if a != 1 else b for a, b in zip(x.sizes, y.sizes, strict=True))
    if _batch_axes(sizes) <= max(_batch_axes(x.sizes), _batch_axes(y.sizes)):
        return _binary(kind, x, y)
    warn(
        f"{kind}: {describe(given[0].sizes)} with {describe(given[1].sizes)} pairs every row with "
        f"every other, as {describe(sizes)}. fluid did the same. If that is not meant, squeeze "
        "the column."
    )
    result = _binary(kind, ops.broadcast_to(x, sizes), ops.broadcast_to(y, sizes))
    result.op.attrs[PAIRS_ROWS] = True
    return result


def _binary(kind: str, x: Any, y: Any) -> Variable:
    result = ops.binary(kind, x, y)
    dtypes = [value.dtype for value in (x, y) if isinstance(value, Operand)]
    if kind != "divide" or any(is_float(dtype) or dtype == "bool" for dtype in dtypes):
        return result
    if any(isinstance(value, float) and not value.is_integer() for value in (x, y)):
        return result
    # Whole numbers divide as in C.
    return ops.cast(ops.binary(kind, ops.cast(x, "float64"), ops.cast(y, "float64")), dtypes[0])


def operator(kind: str, left: Any, right: Any) -> Variable:
    """`left + right` and the like: the right operand takes the type of the left."""
    own = left if isinstance(left, Operand) else right
    # A flag that is declared bool is often fed as floats, so it never narrows the other side.
    if own.dtype != "bool":
        if isinstance(left, Operand) and isinstance(right, Operand):
            right = ops.cast(right, own.dtype)
        elif not is_float(own.dtype):
            left, right = (_whole_if_possible(value) for value in (left, right))
    try:
        return _binary(kind, left, right)
    except BuildError:
        batched = isinstance(ops.as_variable(right).sizes[0], Dim)
    return elementwise(kind, left, right, axis=0 if batched else -1)


def _whole_if_possible(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value
