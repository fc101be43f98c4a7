"""Ops that move elements without computing on them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluidrl.errors import BuildError
from fluidrl.graph.dtypes import promote
from fluidrl.graph.ops.values import (
    as_axes,
    as_axis,
    as_variable,
    cast,
    emit,
    may_equal,
    shared_length,
)
from fluidrl.graph.program import Variable
from fluidrl.graph.sizes import Dim, Size, describe, product, quotient, slice_bound, total

END = 2**31 - 1


def reshape(value: Any, sizes: Sequence[Size]) -> Variable:
    """One length may be -1, and takes what is left."""
    x = as_variable(value)
    if tuple(sizes) == x.sizes:
        return x
    count, target = product(x.sizes), list(sizes)
    if target.count(-1) > 1:
        raise BuildError(f"reshape: only one length may be -1, not several as in {target}.")
    if -1 in target:
        target[target.index(-1)] = quotient(count, product(size for size in target if size != -1))
    # A fixed shape may be asked of a batch, or the reverse; the run checks that.
    if type(count) is type(product(target)) and not may_equal(count, product(target)):
        raise BuildError(f"reshape: cannot make {describe(sizes)} from {describe(x.sizes)}.")
    if tuple(target) == x.sizes:
        return x
    return emit("reshape", [x], target, x.dtype, [(count, product(target))])


def unsqueeze(value: Any, axis: int) -> Variable:
    x = as_variable(value)
    axis = as_axis(axis, x.ndim + 1, "unsqueeze")
    return reshape(x, (*x.sizes[:axis], 1, *x.sizes[axis:]))


def transpose(value: Any, perm: Sequence[int]) -> Variable:
    x = as_variable(value)
    order = as_axes(perm, x.ndim, "transpose")
    if len(order) != x.ndim:
        raise BuildError(f"transpose: {list(perm)} does not list every axis of {x!r}.")
    return emit("transpose", [x], [x.sizes[axis] for axis in order], x.dtype, perm=order)


def broadcast_to(value: Any, sizes: Sequence[Size]) -> Variable:
    """Repeat the axes of length 1; missing axes are added in front."""
    x = as_variable(value)
    padded = (1,) * (len(sizes) - x.ndim) + x.sizes
    pairs = [(have, want) for have, want in zip(padded, sizes, strict=False) if have != 1]
    if len(padded) != len(sizes) or not all(may_equal(*pair) for pair in pairs):
        raise BuildError(f"expand: cannot repeat {describe(x.sizes)} to {describe(sizes)}.")
    x = reshape(x, padded)
    return x if padded == tuple(sizes) else emit("expand", [x], sizes, x.dtype, pairs)


def slice_axis(value: Any, axis: int, start: int, stop: int) -> Variable:
    """`x[start:stop]` on one axis, with Python's rules for the bounds."""
    x = as_variable(value)
    axis = as_axis(axis, x.ndim, "slice")
    size, start, stop = x.sizes[axis], max(int(start), -END), min(int(stop), END)
    count = slice_bound(stop, size) - slice_bound(start, size)
    if count == size:
        return x
    checks = []
    if isinstance(count, Dim) and (0 <= start <= stop < END or (start < 0 and stop == END)):
        # A fixed number of rows from either end keeps a fixed shape.
        fixed = stop - start if start >= 0 else -start
        checks, count = [(count, fixed)], fixed
    sizes = (*x.sizes[:axis], count, *x.sizes[axis + 1 :])
    return emit("slice", [x], sizes, x.dtype, checks, axis=axis, start=start, stop=stop)


def concat(values: Sequence[Any], axis: int) -> Variable:
    if not isinstance(values, list | tuple) or not values:
        raise BuildError("concat takes a list of at least one variable.")
    parts = [as_variable(value) for value in values]
    first = parts[0]
    axis = as_axis(axis, first.ndim, "concat")
    pairs = [
        pair
        for part in parts
        for index, pair in enumerate(zip(first.sizes, part.sizes, strict=False))
        if index != axis
    ]
    if any(part.ndim != first.ndim for part in parts) or not all(may_equal(*p) for p in pairs):
        shapes = ", ".join(describe(part.sizes) for part in parts)
        raise BuildError(f"concat: {shapes} must agree on every axis but {axis}.")
    if len(parts) == 1:
        return first
    dtype = promote(*(part.dtype for part in parts))
    sizes = [shared_length(column) for column in zip(*(x.sizes for x in parts), strict=True)]
    sizes[axis] = total(part.sizes[axis] for part in parts)
    return emit("concat", [cast(part, dtype) for part in parts], sizes, dtype, pairs, axis=axis)


def flip(value: Any, axes: int | Sequence[int]) -> Variable:
    x = as_variable(value)
    # Paddle cannot flip uint8.
    wide = cast(x, "int32") if x.dtype == "uint8" else x
    flipped = emit("flip", [wide], x.sizes, wide.dtype, axes=as_axes(axes, x.ndim, "reverse"))
    return cast(flipped, x.dtype)
