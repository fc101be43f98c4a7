"""Decides where each stored value lives: in an array of the call, or in the scratch block."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from fluidrl.graph.sizes import Size, product
from fluidrl.runtime.native.schedule import Step, loop_shape, schedule
from fluidrl.runtime.native.tensors import Node, View, squeezed
from fluidrl.runtime.native.translate import Translation


@dataclass(frozen=True)
class Place:
    """Slot `index` of the call's arrays, or buffer `index` of the scratch block."""

    in_scratch: bool
    index: int


@dataclass
class Layout:
    steps: list[Step]
    places: dict[Node, Place]
    buffer_bytes: list[Size]
    # Results that could not be computed where they belong, and are copied there at the end.
    final_copies: list[tuple[Place, Node]]


def size_in_bytes(node: Node) -> Size:
    return product(node.shape) * np.dtype(node.dtype).itemsize


def lay_out(translation: Translation) -> Layout:
    graph = translation.graph
    results: dict[int, Node] = {}
    for slot, view in {**translation.outputs, **translation.writes}.items():
        computed = view.is_whole and view.node.op not in ("input", "constant")
        # Each result has a node of its own, even where two are equal.
        own = computed and view.node not in results.values()
        results[slot] = (
            view if own else graph.node("copy", [view], view.shape, view.dtype, slot=slot)
        ).node
    steps = schedule(graph.nodes, list(results.values()))
    made_in = {node: index for index, step in enumerate(steps) for node in step.nodes}
    reads: dict[Node, list[tuple[int, View]]] = defaultdict(list)
    for index, step in enumerate(steps):
        for view in step.loads():
            reads[view.node].append((index, view))

    inputs = {node.attrs["slot"]: node for node in graph.nodes if node.op == "input"}
    places = {node: Place(False, slot) for slot, node in inputs.items()}
    final_copies = []
    for slot, node in results.items():
        old_reads = reads[inputs[slot]] if slot in inputs else []
        if all(_read_before(index, view, made_in[node], node) for index, view in old_reads):
            places[node] = Place(False, slot)
        else:
            final_copies.append((Place(False, slot), node))

    last_use = {node: uses[-1][0] for node, uses in reads.items() if uses}
    last_use.update((node, len(steps)) for _, node in final_copies)
    buffer_bytes: list[Size] = []
    free: dict[Size, list[Place]] = defaultdict(list)
    released_after: dict[int, list[Place]] = defaultdict(list)
    for index, step in enumerate(steps):
        for node in step.nodes:
            if node in last_use and node not in places:
                size = size_in_bytes(node)
                if not free[size]:
                    free[size].append(Place(True, len(buffer_bytes)))
                    buffer_bytes.append(size)
                places[node] = free[size].pop()
                released_after[last_use[node]].append(places[node])
        for place in released_after[index]:
            free[buffer_bytes[place.index]].append(place)
    return Layout(steps, places, buffer_bytes, final_copies)


def _read_before(read_in: int, view: View, written_in: int, writer: Node) -> bool:
    """Whether a read of a weight's old value is over before the new one replaces it."""
    if read_in != written_in:
        return read_in < written_in
    return writer.is_elementwise and view.is_whole and squeezed(view.shape) == loop_shape(writer)
