"""Matrix products, and the ops that slide a window over an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluidrl.errors import BuildError
from fluidrl.graph.dtypes import promote
from fluidrl.graph.ops.shaping import (
    broadcast_to,
    concat,
    flip,
    reshape,
    slice_axis,
    transpose,
    unsqueeze,
)
from fluidrl.graph.ops.values import as_float, cast, emit, full, may_equal
from fluidrl.graph.program import Variable
from fluidrl.graph.sizes import describe, product

Pair = tuple[int, int]


def matmul(left: Any, right: Any, transpose_x: bool = False, transpose_y: bool = False) -> Variable:
    """NumPy's `matmul`. The recorded op has two axes, or three with equal leading lengths."""
    a, b = as_float(left), as_float(right)
    dtype = promote(a.dtype, b.dtype)
    x = cast(a if a.ndim > 1 else unsqueeze(a, 0), dtype)
    y = cast(b if b.ndim > 1 else unsqueeze(b, 0 if transpose_y else 1), dtype)
    rows, inner = x.sizes[-2:][:: -1 if transpose_x else 1]
    other_inner, columns = y.sizes[-2:][:: -1 if transpose_y else 1]
    if not may_equal(inner, other_inner):
        raise BuildError(
            f"matmul: the inner lengths of {describe(a.sizes)} and {describe(b.sizes)} differ."
        )
    rank = max(x.ndim, y.ndim)
    leads = [(1,) * (rank - z.ndim) + z.sizes[:-2] for z in (x, y)]
    lead = tuple(p if p != 1 else q for p, q in zip(*leads, strict=True))
    if y.ndim == 2 and (x.ndim == 2 or not transpose_x):
        x = reshape(x, (product(x.sizes[:-1]), x.sizes[-1]))
        sizes = (product(lead) * rows, columns)
    else:
        x, y = (
            reshape(broadcast_to(z, lead + z.sizes[-2:]), (product(lead), *z.sizes[-2:]))
            for z in (x, y)
        )
        sizes = (product(lead), rows, columns)  # type: ignore[assignment]
    flags = {"transpose_x": bool(transpose_x), "transpose_y": bool(transpose_y)}
    result = emit("matmul", [x, y], sizes, dtype, [(inner, other_inner)], **flags)
    kept = [rows] * (a.ndim > 1 or transpose_x) + [columns] * (b.ndim > 1)
    return reshape(result, (*lead, *kept) or (1,))


def image_shape(x: Variable, what: str) -> tuple[int, int, int]:
    if x.ndim != 4 or -1 in x.shape[1:]:
        raise BuildError(f"{what} takes [batch, channels, height, width], not {describe(x.sizes)}.")
    return x.shape[1], x.shape[2], x.shape[3]


def _positions(
    x: Variable, what: str, window: Pair, stride: Pair, padding: Pair, ceil_mode: bool = False
) -> list[int]:
    """How many places a window has on each axis; `padding` is the total of both sides."""
    image = image_shape(x, what)[1:]
    room = [size + pad - span for size, pad, span in zip(image, padding, window, strict=True)]
    if min(room) < 0:
        raise BuildError(f"{what}: a {window[0]}x{window[1]} window does not fit {x!r}.")
    return [(r + (s - 1) * ceil_mode) // s + 1 for r, s in zip(room, stride, strict=True)]


def conv2d(
    x: Variable,
    filters: Variable,
    stride: Pair,
    padding: tuple[int, ...],
    dilation: Pair,
    groups: int,
) -> Variable:
    """`padding` is top, bottom, left, right."""
    count, _, height, width = filters.shape
    window = (dilation[0] * (height - 1) + 1, dilation[1] * (width - 1) + 1)
    places = _positions(x, "conv2d", window, stride, (sum(padding[:2]), sum(padding[2:])))
    attrs: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation}
    return emit(
        "conv2d", [x, filters], (x.sizes[0], count, *places), x.dtype, groups=groups, **attrs
    )


def _with_zeros(x: Variable, axis: int, length: int) -> Variable:
    """`x`, made up to `length` on an axis."""
    missing = (*x.sizes[:axis], length - x.shape[axis], *x.sizes[axis + 1 :])
    return concat([x, full(missing, 0, x.dtype)], axis) if missing[axis] else x


def _filters_by_phase(filters: Variable, stride: Pair, dilation: Pair, groups: int) -> Variable:
    """[in, out / groups, h, w] as `conv2d` filters, one for each group, phase and channel."""
    for axis, step, gap in zip((2, 3), stride, dilation, strict=True):
        if gap > 1:
            before, after = filters.sizes[:axis], filters.sizes[axis + 1 :]
            spread = _with_zeros(unsqueeze(filters, axis + 1), axis + 1, gap)
            filters = slice_axis(reshape(spread, (*before, -1, *after)), axis, 0, 1 - gap)
        filters = _with_zeros(filters, axis, -(-filters.shape[axis] // step) * step)
    channels, count, height, width = filters.shape
    rows, columns = height // stride[0], width // stride[1]
    grouped = transpose(reshape(filters, (groups, channels // groups, count, -1)), (0, 2, 1, 3))
    taps = reshape(grouped, (groups, -1, rows, stride[0], columns, stride[1]))
    phases = transpose(taps, (0, 3, 5, 1, 2, 4))
    return flip(reshape(phases, (-1, channels // groups, rows, columns)), (2, 3))


def conv_transpose(
    x: Variable,
    filters: Variable,
    stride: Pair,
    corner: Sequence[int],
    size: Sequence[int],
    dilation: Pair,
    groups: int,
) -> Variable:
    """`size` rows and columns of the transposed convolution, from the pixel `corner` on.

    Output pixels with the same position modulo the stride are a plain convolution of the input.
    So one `conv2d` gives all these phases as channels, and they are then interleaved.
    """
    bank = _filters_by_phase(filters, stride, dilation, groups)
    padding, starts = [], []
    for i, step in enumerate(stride):
        first, last = corner[i] // step, (corner[i] + size[i] - 1) // step
        reach = bank.shape[i + 2] - 1
        before = max(reach - first, 0)
        padding += [before, max(max(last, reach - before) - (x.shape[i + 2] - 1), 0)]
        starts.append(corner[i] - (reach - before) * step)
    # Channels stay last in between, as the native back end stores them.
    phases = transpose(conv2d(x, bank, (1, 1), tuple(padding), (1, 1), groups), (0, 2, 3, 1))
    batch, rows, columns, _ = phases.sizes
    cells = reshape(phases, (batch * rows, columns, groups, *stride, filters.shape[1]))
    sizes = (batch, rows * stride[0], columns * stride[1], groups * filters.shape[1])
    image = reshape(transpose(cells, (0, 3, 1, 4, 2, 5)), sizes)
    for axis, start, count in zip((1, 2), starts, size, strict=True):
        image = slice_axis(image, axis, start, start + count)
    return transpose(image, (0, 3, 1, 2))


def pool2d(
    x: Variable,
    mode: str,
    window: Pair,
    stride: Pair,
    padding: Pair,
    ceil_mode: bool,
    exclusive: bool,
) -> Variable:
    places = _positions(x, "pool2d", window, stride, (2 * padding[0], 2 * padding[1]), ceil_mode)
    for count, size, span, step, pad in zip(
        places, x.shape[2:], window, stride, padding, strict=True
    ):
        if pad >= span or (count - 1) * step >= size + pad:
            raise BuildError(f"pool2d: some windows would lie wholly outside {x!r}.")
    attrs: dict[str, Any] = {"mode": mode, "window": window, "stride": stride, "padding": padding}
    attrs.update(ceil_mode=bool(ceil_mode), exclusive=bool(exclusive))
    return emit("pool2d", [x], (*x.sizes[:2], *places), x.dtype, **attrs)
