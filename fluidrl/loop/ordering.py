"""The nodes that put rows in an order, and take them in it. Their twins are in c/nodes.h."""

from __future__ import annotations

from typing import Any

import numpy as np

from fluidrl.loop.nodes import Node
from fluidrl.loop.values import Value, counter


class Shuffle(Node):
    kernel = "fl_shuffle"

    def __init__(self, rows: int, generator: np.random.Generator) -> None:
        self.label, self._generator = f"shuffle {rows} rows", generator
        self.order = Value("order", (rows,), "int64")

    def run(self) -> None:
        self.order.array[...] = self._generator.permutation(len(self.order.array))

    def arguments(self) -> tuple[Any, ...]:
        bits = self._generator.bit_generator.ctypes.bit_generator.value
        return bits, self.order.array, len(self.order.array)


class Select(Node):
    """Lists the flagged rows in `order`, as `parts` parts of `size`. The last row pads its part."""

    kernel = "fl_select"

    def __init__(self, flags: Value, size: int) -> None:
        self.reads, self._size = [flags], size
        self.order = Value("order", (-(-flags.array.size // size) * size,), "int64")
        self.parts = counter("parts")

    def run(self) -> None:
        rows = np.flatnonzero(self.reads[0].array)
        self.parts.array[0] = parts = -(-len(rows) // self._size)
        if parts:
            self.order.array[: parts * self._size] = rows[-1]
            self.order.array[: len(rows)] = rows

    def arguments(self) -> tuple[Any, ...]:
        flags = self.reads[0].array
        return flags, flags.size, self._size, self.order.array, self.parts.array


class Take(Node):
    """Fills each small value with rows of a large one: those of part `turn` of `order`.

    The parts are near-equal. With `back`, the rows go from the small values to the large ones.
    """

    kernel = "fl_take"

    def __init__(
        self,
        pairs: dict[Value, Value],
        order: Value,
        turn: Value,
        parts: int,
        back: bool = False,
        quiet: bool = False,
    ) -> None:
        self._pairs, self._order, self._turn = pairs, order.array, turn.array
        self._parts, self._back, self._quiet = parts, back, quiet
        self._connect()

    def _connect(self) -> None:
        small, large = list(self._pairs), list(self._pairs.values())
        self.reads, self.writes = (small, large) if self._back else (large, small)
        verb, names = "collect" if self._back else "take", ", ".join(x.name for x in small)
        self.label = "" if self._quiet else f"{verb} {names}"

    def narrow(self, needed: set[Value]) -> None:
        if not self._back:
            self._pairs = {small: large for small, large in self._pairs.items() if small in needed}
            self._connect()

    @property
    def is_needless(self) -> bool:
        return not self._pairs

    def run(self) -> None:
        turn, total = int(self._turn[0]), len(self._order)
        rows = self._order[total * turn // self._parts : total * (turn + 1) // self._parts]
        for small, large in self._pairs.items():
            if self._back:
                large.array[rows] = small.array
            elif small.varies:
                small.array = large.array.take(rows, axis=0)
            else:
                # The default mode would go through a buffer. No index is out of range.
                large.array.take(rows, axis=0, out=small.array, mode="clip")

    def arguments(self) -> tuple[Any, ...]:
        columns = [(x.array, large.array, x.row_bytes) for x, large in self._pairs.items()]
        return self._order, self._turn, len(self._order) // self._parts, self._back, columns
