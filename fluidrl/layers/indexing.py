"""Layers that take positions. One that is out of range, or negative, fails the run."""

from __future__ import annotations

from fluidrl.errors import BuildError
from fluidrl.graph import Variable, ops
from fluidrl.graph.dtypes import promote
from fluidrl.graph.ops import Value
from fluidrl.graph.ops.values import may_equal
from fluidrl.graph.sizes import Size, describe
from fluidrl.layers.base import layer, whole_numbers


def without_column_axis(index: Variable) -> Variable:
    """As in fluid, an index of shape [..., 1] means the same as one of shape [...]."""
    is_column = index.ndim > 1 and index.sizes[-1] == 1
    return ops.reshape(index, index.sizes[:-1]) if is_column else index


def _matches(index: Variable, depth: Size) -> Variable:
    return ops.unsqueeze(index, -1) == ops.reshape(ops.arange(depth), (1,) * index.ndim + (depth,))


def _row_index(index: Value, rows: Size, what: str) -> Variable:
    flat = without_column_axis(ops.checked_index(index, rows, what))
    if flat.ndim != 1:
        raise BuildError(f"{what}: the index must be [N] or [N, 1], not {describe(flat.sizes)}.")
    return flat


@layer
def one_hot(input: Value, depth: int, name: str | None = None) -> Variable:
    """float32 rows with a single 1: [B] or [B, 1] becomes [B, depth]."""
    (depth,) = whole_numbers(depth, "one_hot: depth", 1, count=1)
    index = without_column_axis(ops.checked_index(input, depth, "one_hot"))
    return ops.cast(_matches(index, depth), "float32")


def picked(input: Value, index: Value, what: str) -> Variable:
    x = ops.as_variable(input)
    if x.ndim < 2:
        raise BuildError(f"{what}: expected rows to choose from, not {x!r}.")
    chosen = ops.checked_index(index, x.sizes[-1], what)
    given = chosen.sizes
    chosen = without_column_axis(chosen) if chosen.ndim == x.ndim else chosen
    if chosen.ndim != x.ndim - 1 or not all(map(may_equal, chosen.sizes, x.sizes)):
        raise BuildError(f"{what}: {x!r} needs one index for each row, not {describe(given)}.")
    return ops.reduce("sum", ops.where(_matches(chosen, x.sizes[-1]), x, 0), -1)


@layer
def pick(x: Value, index: Value, name: str | None = None) -> Variable:
    """One entry of each row, such as Q(s, a): [B, N] with [B] or [B, 1] gives [B]."""
    return picked(x, index, "pick")


@layer
def gather(input: Value, index: Value, name: str | None = None) -> Variable:
    """The rows `input[index]`."""
    x = ops.as_variable(input)
    return ops.gather(x, _row_index(index, x.sizes[0], "gather"))


@layer
def scatter(
    input: Value, index: Value, updates: Value, name: str | None = None, overwrite: bool = True
) -> Variable:
    """A copy with the rows `index` replaced: by the last update for each, or by their sum."""
    x, new = ops.as_variable(input), ops.as_variable(updates)
    new = ops.cast(new, promote(x.dtype, new.dtype))
    rows = x.sizes[0]
    targets = _row_index(index, rows, "scatter")
    if new.sizes[1:] != x.sizes[1:] or not may_equal(new.sizes[0], targets.sizes[0]):
        raise BuildError(f"scatter: updates {new!r} must be one row of {x!r} for each index.")
    # For each row, the number of the last update that names it, counted from 1.
    last = ops.scatter(targets, ops.arange(new.sizes[0]) + 1, rows, overwrite=True)
    if overwrite:
        replacement = ops.gather(new, ops.binary("maximum", last - 1, 0))
    else:
        replacement = ops.scatter(targets, new + 0, rows, overwrite=False)
    return ops.where(ops.reshape(last > 0, (rows,) + (1,) * (x.ndim - 1)), replacement, x)


def _along_axis(x: Variable, index: Variable, axis: int) -> Variable:
    """For an index that is known to be in range."""
    places = None
    for at, size in enumerate(x.sizes):
        line = tuple(size if other == at else 1 for other in range(x.ndim))
        steps = index if at == axis else ops.reshape(ops.arange(size), line)
        places = steps if places is None else places * ops.length(size, "int64") + steps
    assert places is not None
    return ops.reshape(ops.gather(ops.reshape(x, [-1]), ops.reshape(places, [-1])), places.sizes)


@layer
def take_along_axis(input: Value, indices: Value, axis: int, name: str | None = None) -> Variable:
    """As in NumPy: on axis 1, `result[i, j] = input[i, indices[i, j]]`.

    Both have the same rank, and their other axes broadcast.
    """
    x = ops.as_variable(input)
    axis = ops.as_axis(axis, x.ndim, "take_along_axis")
    index = ops.checked_index(indices, x.sizes[axis], "take_along_axis")
    others = (pair for at, pair in enumerate(zip(x.sizes, index.sizes, strict=False)) if at != axis)
    if index.ndim != x.ndim or not all(1 in pair or may_equal(*pair) for pair in others):
        raise BuildError(
            f"take_along_axis: indices of shape {describe(index.sizes)} do not fit {x!r}. They "
            f"need its rank, and its lengths or 1 on every axis but {axis}."
        )
    return _along_axis(x, index, axis)


def topk(input: Value, k: int) -> tuple[Variable, Variable]:
    """The k largest entries on the last axis, largest first, and their positions."""
    x = ops.as_variable(input)
    positions = ops.top_indices(x, *whole_numbers(k, "topk: k", 1, count=1))
    return _along_axis(x, positions, x.ndim - 1), positions


@layer
def sort(
    input: Value, axis: int = -1, descending: bool = False, name: str | None = None
) -> Variable:
    """The values in order along an axis of fixed length. NaN counts as the largest."""
    x = ops.as_variable(input)
    order, axis = list(range(x.ndim)), ops.as_axis(axis, x.ndim, "sort")
    if x.shape[axis] < 1:
        raise BuildError(f"sort: axis {axis} of {x!r} has no fixed length.")
    order[axis], order[-1] = order[-1], order[axis]
    falling, _ = topk(ops.transpose(x, order), x.shape[axis])
    return ops.transpose(falling if descending else falling[..., ::-1], order)
