"""The two ways to go through a loop's tree: in Python, which is the reference, and in C."""

from __future__ import annotations

import ctypes
import functools
import struct
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fluidrl.backends.native.toolchain import Recipe, build
from fluidrl.errors import CompileError
from fluidrl.loop.nodes import Block, Node
from fluidrl.loop.values import Value

_C_FOLDER = Path(__file__).parent / "c"
# As in c/walker.c.
_LEAF, _ENTER, _AGAIN, _END = range(4)
_DONE = -1
_AT, _UNTIL, _NANOSECONDS = range(3)


class PythonWalker:
    def __init__(self, root: Block, steps: Value, timed: bool) -> None:
        self._root, self._steps, self._timed = root, steps.array, timed

    def walk(self, until: int, seconds: float) -> None:
        """Whole iterations, until the step count is `until` or more, or `seconds` have passed."""
        deadline = time.monotonic() + seconds
        while self._steps[0] < until:
            self._root.run(self._timed)
            if time.monotonic() > deadline:
                return


def _recipe() -> Recipe:
    identity = "".join(path.read_text() for path in sorted(_C_FOLDER.glob("*.[ch]")))
    # Contraction would round differently from NumPy. -O2 runs no faster, and compiles slower.
    flags = ("-O1", "-ffp-contract=off", "-I", str(_C_FOLDER))
    return Recipe(identity, (_C_FOLDER / "walker.c").read_text, flags)


@functools.cache
def _library() -> ctypes.CDLL:
    path = build(_recipe())
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise CompileError(f"Could not load compiled code: {error}") from error


def walker_recipe() -> Recipe | None:
    """None once the walker is loaded."""
    return None if _library.cache_info().currsize else _recipe()


class CWalker:
    """Flattens the tree into instructions. C stops at a node that it lacks, and then goes on."""

    def __init__(self, root: Block, steps: Value, timed: bool) -> None:
        self._library, self._timed = _library(), timed
        # C holds only the addresses of these.
        self._held: list[np.ndarray] = []
        self._code: list[tuple[Any, ...]] = []
        self._nodes: list[Node] = []
        self._resume: list[Callable[[], Any]] = []
        self._add_body(root)
        self._add(root, (_END, 0, 0, 0))
        self._seconds = np.zeros(len(self._code))
        times = self._seconds if timed else None
        self._state = self._packed((0, 0, 0, 0, steps.array, self._code, times))
        self._walk = functools.partial(self._library.fl_walk, self._state.ctypes._as_parameter_)

    def _add(self, node: Node, instruction: tuple[Any, ...], resume: Any = None) -> None:
        self._code.append(instruction)
        self._nodes.append(node)
        self._resume.append(resume)

    def _add_body(self, block: Block) -> None:
        for node in block.body:
            if isinstance(node, Block):
                start = len(self._code)
                self._add(node, ())
                self._add_body(node)
                self._add(node, (_AGAIN, node.count.array, node.turn.array, start + 1))
                self._code[start] = (_ENTER, node.count.array, node.turn.array, len(self._code))
            elif node.runs_in_c:
                kernel = ctypes.cast(getattr(self._library, str(node.kernel)), ctypes.c_void_p)
                self._add(node, (_LEAF, kernel.value, self._packed(node.arguments()), 0), node.fail)
            else:
                run = node.run_timed if self._timed else node.run
                self._add(node, (_LEAF, 0, 0, 0), run)

    def _packed(self, fields: tuple[Any, ...]) -> np.ndarray:
        return np.array(list(self._words(fields)), np.int64)

    def _words(self, field: Any) -> Iterator[int]:
        if isinstance(field, tuple):
            for part in field:
                yield from self._words(part)
        elif isinstance(field, list):
            yield len(field)
            yield from self._words(self._packed(tuple(field)))
        elif isinstance(field, np.ndarray):
            assert field.flags.c_contiguous
            self._held.append(field)
            yield field.ctypes.data
        elif isinstance(field, float):
            yield struct.unpack("q", struct.pack("d", field))[0]
        else:
            yield int(field or 0)

    def walk(self, until: int, seconds: float) -> None:
        state, walk, resume = self._state, self._walk, self._resume
        state[_AT], state[_UNTIL], state[_NANOSECONDS] = -1, until, int(seconds * 1e9)
        while (stopped_at := walk()) != _DONE:
            if stopped_at >= 0:
                resume[stopped_at]()
        if self._timed:
            for node, spent in zip(self._nodes, self._seconds.tolist(), strict=True):
                node.seconds += spent
            self._seconds[...] = 0
