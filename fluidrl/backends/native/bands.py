"""Finds the parts of a program that can run on a few rows of the batch at a time.

In such a *band*, a forward and a backward pass over one tile of rows stay in the cache, and threads
can share the tiles. A node in a band makes its rows from the same rows of others, or is a *total*:
a sum over all rows, to which each tile adds. c/bands.h runs them.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from fluidrl.backends.native.tensors import Node, View, squeezed
from fluidrl.graph.dtypes import is_float
from fluidrl.graph.sizes import Dim, Size, as_feed_axis, evaluate

TILE_ROWS = 64
# A larger matrix would be packed again for each tile, and its product has threads of its own.
_LARGEST_MATRIX = 64 * 64
_MOST_DOTS = 4


@dataclass
class Phase:
    """Nodes in an order in which they can run; in tiles of `rows`, if that is set."""

    nodes: list[Node]
    rows: Dim | None = None


def has_rows(node: Node, rows: Size) -> bool:
    """Whether its buffer is one stretch of a fixed size for each row."""
    first, *others = squeezed(node.shape) or (1,)
    return first == rows and _are_fixed(others)


def row_size(node: Node) -> int:
    return math.prod(size for size in node.shape if isinstance(size, int))


def _are_fixed(sizes: Sequence[Size]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def _fits_tiles(view: View, axis: int | None) -> bool:
    """Whether step i along `axis` reads only row i of its node, or what all rows share."""
    others = [
        pair for at, pair in enumerate(zip(view.shape, view.strides, strict=True)) if at != axis
    ]
    if not _are_fixed([view.offset, *view.strides, *(size for size, _ in others)]):
        return False
    if axis is None or view.strides[axis] == 0:
        return _are_fixed(view.node.shape) and not isinstance(view.node.attrs.get("value"), Dim)
    if not has_rows(view.node, view.shape[axis]) or view.strides[axis] != row_size(view.node):
        return False
    reaches = [evaluate((size - 1) * stride, {}) for size, stride in others]
    first = view.offset + sum(reach for reach in reaches if reach < 0)
    return all(end in range(row_size(view.node)) for end in (first, first + sum(map(abs, reaches))))


def _row_axes(node: Node, rows: Dim) -> list[int | None] | None:
    """The axis of each operand that runs over the rows, if this node can work in tiles."""
    if node.op == "matmul":
        a, b = node.args[:2]
        if len(node.shape) != 2 or node.dtype != "float32" or node.attrs.get("windowed"):
            return None
        fixed = [size for size in (*a.shape, b.shape[1]) if isinstance(size, int)]
        if len(fixed) != 2 or fixed[0] * fixed[1] > _LARGEST_MATRIX:
            return None
        if a.shape[0] == rows:
            return [
                0,
                None,
                *(x.shape.index(rows) if rows in x.shape else None for x in node.args[2:]),
            ]
        is_plain = not (node.attrs.get("bias") or node.attrs.get("relu"))
        return [1, 0] if a.shape[1] == rows and is_plain else None
    if not node.args or any(rows not in view.shape for view in node.args):
        return None
    axis = node.args[0].shape.index(rows)
    if node.op == "accumulate":
        into = node.attrs["into"]
        is_total = (
            _are_fixed(node.shape) and node.attrs["combine"] == "add" and is_float(node.dtype)
        )
        is_by_row = has_rows(node, rows) and into[axis] == row_size(node)
        is_first = squeezed(node.args[0].shape)[0] == rows
        return [axis] if is_first and (is_by_row or (is_total and into[axis] == 0)) else None
    is_tiled = (node.is_elementwise or node.op == "concat") and has_rows(node, rows)
    return [axis] * len(node.args) if is_tiled else None


def _works_in_tiles(node: Node, rows: Dim) -> bool:
    axes = _row_axes(node, rows)
    return axes is not None and all(map(_fits_tiles, node.args, axes))


def phases(nodes: Sequence[Node]) -> list[Phase]:
    products = [node for node in nodes if node.op == "matmul"]
    batches = Counter(node.shape[0] for node in products if as_feed_axis(node.shape[0]))
    if not batches:
        return [Phase(list(nodes))]
    rows = batches.most_common(1)[0][0]
    assert isinstance(rows, Dim)
    numbers = _phase_numbers(nodes, {node for node in nodes if _works_in_tiles(node, rows)}, rows)
    bands = sorted({numbers[node] for node in products if numbers[node] % 2})
    # Tiles gain nothing without a product, so such a band joins the phases around it.
    groups: dict[int, list[Node]] = defaultdict(list)
    for node in nodes:
        number = numbers[node]
        groups[2 * sum(band < number for band in bands) + (number in bands)].append(node)
    for key in [key for key in groups if key % 2]:
        groups[key - 1] += _matrices_in_rows(groups[key], rows)
    return [Phase(groups[key], rows if key % 2 else None) for key in sorted(groups)]


def _matrices_in_rows(band: Sequence[Node], rows: Dim) -> list[Node]:
    """Nodes that lay out a matrix once, where the kernel would for each tile."""
    made: dict[Node, None] = {}
    for node in band:
        if node.op == "matmul" and node.shape[0] == rows:
            a, b, *rest = node.args
            # A head is made of dot products, which read the matrix by columns.
            order = (1, 0) if row_size(node) <= _MOST_DOTS else (0, 1)
            read = b.permute(order)
            if read.strides[1] != 1 and evaluate(read.shape[1], {}) % 16 == 0:
                laid_out = b.graph.node("to_rows", [read], read.shape, b.dtype)
                node.args, made[laid_out.node] = (a, laid_out.permute(order), *rest), None
    return list(made)


def _phase_numbers(nodes: Sequence[Node], tiled: set[Node], rows: Dim) -> dict[Node, int]:
    """Odd numbers are bands. A total is complete only after its band."""
    known = set(nodes)

    def gap(source: Node, user: Node) -> int:
        if source in tiled and user in tiled:
            return 0 if has_rows(source, rows) else 2
        return int(source in tiled or user in tiled)

    def earliest(node: Node) -> int:
        sources = (x.node for x in node.args if x.node in known)
        return max((numbers[x] + gap(x, node) for x in sources), default=int(node in tiled))

    numbers: dict[Node, int] = {}
    for node in nodes:
        numbers[node] = earliest(node)
    # As late as can be: a forward pass then waits for whatever its backward pass needs.
    last = max(numbers.values()) // 2 * 2 + 2
    numbers = {node: last - (node in tiled) for node in nodes}
    for node in reversed(nodes):
        for source in (x.node for x in node.args if x.node in known):
            numbers[source] = min(numbers[source], numbers[node] - gap(source, node))
    # But rows that a band has made are used while they are in the cache.
    for node in nodes:
        if node in tiled and any(x.node in tiled and has_rows(x.node, rows) for x in node.args):
            numbers[node] = earliest(node)
    return numbers
