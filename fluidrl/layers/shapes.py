"""Layers that rearrange elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from fluidrl.errors import BuildError
from fluidrl.graph import Variable, ops
from fluidrl.graph.ops import Value
from fluidrl.graph.sizes import Dim, product
from fluidrl.layers.activations import Activation, activation
from fluidrl.layers.base import layer, whole_numbers


@layer
def reshape(
    x: Value, shape: Sequence[int], act: Activation = None, name: str | None = None
) -> Variable:
    """In `shape`, 0 copies that axis of x, and one -1 takes what is left."""
    value, lengths = ops.as_variable(x), whole_numbers(shape, "reshape: shape", -1)
    if 0 in lengths[value.ndim :]:
        raise BuildError(f"reshape: a 0 in {list(lengths)} has no axis of {value!r} to copy.")
    sizes = [value.sizes[axis] if size == 0 else size for axis, size in enumerate(lengths)]
    return activation(act)(ops.reshape(value, sizes))


@layer
def flatten(x: Value, axis: int = 1, name: str | None = None) -> Variable:
    """A matrix: the axes before `axis` become its rows, and the rest its columns."""
    value = ops.as_variable(x)
    if not 0 <= axis <= value.ndim:
        raise BuildError(f"flatten: axis {axis} is out of range for {value!r}.")
    return ops.reshape(value, (product(value.sizes[:axis]), product(value.sizes[axis:])))


@layer
def squeeze(input: Value, axes: Sequence[int] = (), name: str | None = None) -> Variable:
    """Drop the listed axes, which must have length 1, or all such axes if none is listed."""
    x = ops.as_variable(input)
    dropped = ops.as_axes(axes, x.ndim, "squeeze") or [i for i, n in enumerate(x.sizes) if n == 1]
    for axis in dropped:
        if x.sizes[axis] != 1 and not isinstance(x.sizes[axis], Dim):
            raise BuildError(f"squeeze: axis {axis} of {x!r} does not have length 1.")
    return ops.reshape(x, [n for axis, n in enumerate(x.sizes) if axis not in dropped] or [1])


@layer
def unsqueeze(input: Value, axes: int | Sequence[int], name: str | None = None) -> Variable:
    """Insert an axis of length 1 at each position in turn."""
    x = ops.as_variable(input)
    for axis in axes if isinstance(axes, Sequence) else [axes]:
        x = ops.unsqueeze(x, axis)
    return x


@layer
def transpose(x: Value, perm: Sequence[int], name: str | None = None) -> Variable:
    """Axis i of the result is axis `perm[i]` of x."""
    return ops.transpose(x, perm)


@layer
def concat(input: Sequence[Value], axis: int = 0, name: str | None = None) -> Variable:
    """Join values along an axis."""
    return ops.concat(input, axis)


@layer
def stack(x: Sequence[Value], axis: int = 0, name: str | None = None) -> Variable:
    """Join values of one shape along a new axis."""
    return ops.concat([ops.unsqueeze(value, axis) for value in x], axis)


def split(input: Value, num_or_sections: int | Sequence[int], dim: int = -1) -> list[Variable]:
    """Cut into that many equal parts, or into the listed lengths, of which one may be -1."""
    x = ops.as_variable(input)
    axis = ops.as_axis(dim, x.ndim, "split")
    size = x.sizes[axis]
    if not isinstance(num_or_sections, Sequence):
        (count,) = whole_numbers(num_or_sections, "split: num_or_sections", 1, count=1)
        if isinstance(size, int) and size % count:
            raise BuildError(f"split: axis {axis} of {x!r} does not divide into {count} parts.")
        return unstack(ops.reshape(x, (*x.sizes[:axis], count, -1, *x.sizes[axis + 1 :])), axis)
    lengths = list(whole_numbers(num_or_sections, "split: num_or_sections", -1))
    if isinstance(size, int) and lengths.count(-1) == 1:
        lengths[lengths.index(-1)] = size - sum(lengths) - 1
    if sum(lengths) != size or min(lengths) < 1:
        raise BuildError(f"split: {list(num_or_sections)} does not add up to axis {axis} of {x!r}.")
    edges = itertools.pairwise([0, *itertools.accumulate(lengths)])
    return [slice(x, [axis], [start], [stop]) for start, stop in edges]


def unstack(x: Value, axis: int = 0) -> list[Variable]:
    """The entries along an axis of fixed length, each without that axis."""
    value = ops.as_variable(x)
    axis = ops.as_axis(axis, value.ndim, "unstack")
    if value.shape[axis] == -1:
        raise BuildError(f"unstack: axis {axis} of {value!r} has no fixed length.")
    parts = (ops.slice_axis(value, axis, i, i + 1) for i in range(value.shape[axis]))
    return [squeeze(part, [axis]) for part in parts]


@layer
def slice(
    input: Value,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    name: str | None = None,
) -> Variable:
    """`input[start:end]` on each listed axis. `x[:, a:b]` works too."""
    x = ops.as_variable(input)
    if not len(axes) == len(starts) == len(ends):
        raise BuildError("slice: axes, starts and ends must be equally long.")
    for axis, start, end in zip(ops.as_axes(axes, x.ndim, "slice"), starts, ends, strict=True):
        x = ops.slice_axis(x, axis, *whole_numbers([start, end], "slice: a bound", -(2**63)))
    return x


@layer
def expand(x: Value, expand_times: Sequence[int], name: str | None = None) -> Variable:
    """Tile x: axis i is repeated `expand_times[i]` times."""
    value, times = ops.as_variable(x), whole_numbers(expand_times, "expand: expand_times", 1)
    if len(times) != value.ndim:
        raise BuildError(f"expand: {list(times)} must have one entry for each axis of {value!r}.")
    for axis, count in enumerate(times):
        if count > 1:
            before, after = value.sizes[:axis], value.sizes[axis:]
            rows = ops.reshape(value, (product(before), 1, product(after)))
            tiled = ops.broadcast_to(rows, (product(before), count, product(after)))
            value = ops.reshape(tiled, (*before, count * after[0], *after[1:]))
    return value


@layer
def expand_as(x: Value, target_tensor: Value, name: str | None = None) -> Variable:
    """Repeat the axes of length 1 to the shape of the target, its batch axis included."""
    return ops.broadcast_to(x, ops.as_variable(target_tensor).sizes)


@layer
def reverse(x: Value, axis: int | Sequence[int], name: str | None = None) -> Variable:
    """Reverse the order along one or more axes."""
    return ops.flip(x, axis)
