"""Decides where each stored value lives: in an array of the call, or in the scratch block."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fluidrl.backends.native.bands import TILE_ROWS, has_rows, row_size
from fluidrl.backends.native.schedule import Step, Stretch, loop_shape, schedule
from fluidrl.backends.native.tensors import Node, View, squeezed
from fluidrl.backends.native.translate import Translation
from fluidrl.graph.sizes import Size, product

Area = Literal["arrays", "scratch", "tile"]


@dataclass(frozen=True)
class Place:
    """A slot of the call's arrays, a buffer of the scratch block, or one for a tile of a band."""

    area: Area
    index: int


@dataclass
class Layout:
    stretches: list[Stretch]
    places: dict[Node, Place]
    buffer_bytes: list[Size]
    tile_bytes: list[Size]
    # Results that could not be computed where they belong, and are copied there at the end.
    final_copies: list[tuple[Place, Node]]


def size_in_bytes(node: Node) -> Size:
    return product(node.shape) * np.dtype(node.dtype).itemsize


def row_bytes(node: Node) -> int:
    return row_size(node) * np.dtype(node.dtype).itemsize


def lay_out(translation: Translation, in_bands: bool = True) -> Layout:
    """Without `in_bands`, every step is plain C or a matrix product."""
    graph = translation.graph
    results: dict[int, Node] = {}
    taken: set[Node] = set()
    for slot, view in {**translation.outputs, **translation.writes}.items():
        computed = view.is_whole and view.node.op not in ("input", "constant")
        # Each result has a node of its own, even where two are equal.
        own = computed and view.node not in taken
        results[slot] = (
            view if own else graph.node("copy", [view], view.shape, view.dtype, slot=slot)
        ).node
        taken.add(results[slot])
    stretches = schedule(graph.nodes, list(results.values()), in_bands)
    # Each tile goes through all steps of a band, so to what is outside they are one moment.
    moments = [
        steps
        for stretch in stretches
        for steps in ([stretch.steps] if stretch.rows else [[step] for step in stretch.steps])
    ]
    made_in, reads = _uses(moments)
    banded = {x for part in stretches if part.rows for step in part.steps for x in step.nodes}
    for node in banded - taken:
        # With bytes in it, a loop would take four vectors at a time, and leave more rows over.
        if node.dtype == "bool" and node.is_elementwise:
            node.dtype = "int32"

    inputs = {node.attrs["slot"]: node for node in graph.nodes if node.op == "input"}
    places = {node: Place("arrays", slot) for slot, node in inputs.items()}
    final_copies = []
    for slot, node in results.items():
        old_reads = reads[inputs[slot]] if slot in inputs else []
        if all(_read_before(index, view, made_in[node], node) for index, view in old_reads):
            places[node] = Place("arrays", slot)
        else:
            final_copies.append((Place("arrays", slot), node))
    last_use = {node: uses[-1][0] for node, uses in reads.items() if uses}
    last_use.update((node, len(moments)) for _, node in final_copies)

    tile_bytes: list[Size] = []
    for band in (stretch for stretch in stretches if stretch.rows):
        steps = [[step] for step in band.steps]
        inside = {
            node: uses[-1][0]
            for node, uses in _uses(steps)[1].items()
            if node in banded and made_in[node] == last_use[node] and node not in taken
        }
        _assign(steps, inside, places, "tile", tile_bytes, lambda x: TILE_ROWS * row_bytes(x))
    buffer_bytes: list[Size] = []
    _assign(moments, last_use, places, "scratch", buffer_bytes, size_in_bytes)
    return Layout(stretches, places, buffer_bytes, tile_bytes, final_copies)


def totals_of(band: Stretch) -> list[Node]:
    assert band.rows is not None
    return [node for step in band.steps for node in step.nodes if not has_rows(node, band.rows)]


def _uses(
    moments: Sequence[Sequence[Step]],
) -> tuple[dict[Node, int], dict[Node, list[tuple[int, View]]]]:
    """When each node is made, and when and how it is read from memory."""
    made_in, reads = {}, defaultdict(list)
    for index, steps in enumerate(moments):
        for step in steps:
            made_in.update(dict.fromkeys(step.nodes, index))
            for view in step.loads():
                reads[view.node].append((index, view))
    return made_in, reads


def _assign(
    moments: Sequence[Sequence[Step]],
    last_use: Mapping[Node, int],
    places: dict[Node, Place],
    area: Area,
    buffers: list[Size],
    size_of: Callable[[Node], Size],
) -> None:
    """Give a buffer to each node of `last_use` that has no place, reusing those that are free."""
    free: dict[Size, list[Place]] = defaultdict(list)
    for index, size in enumerate(buffers):
        free[size].append(Place(area, index))
    released_after: dict[int, list[Place]] = defaultdict(list)
    for index, steps in enumerate(moments):
        for node in (node for step in steps for node in step.nodes):
            if node in last_use and node not in places:
                size = size_of(node)
                if not free[size]:
                    free[size].append(Place(area, len(buffers)))
                    buffers.append(size)
                places[node] = free[size].pop()
                released_after[last_use[node]].append(places[node])
        for place in released_after[index]:
            free[buffers[place.index]].append(place)


def _read_before(read_in: int, view: View, written_in: int, writer: Node) -> bool:
    """Whether a read of a weight's old value is over before the new one replaces it."""
    if read_in != written_in:
        return read_in < written_in
    return writer.is_elementwise and view.is_whole and squeezed(view.shape) == loop_shape(writer)
