"""Data layers, and readers that feed them from a bounded queue."""

from __future__ import annotations

import contextlib
import copy
import queue
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fluidrl import layers
from fluidrl.errors import BuildError, FeedError
from fluidrl.graph import Variable
from fluidrl.legacy.fluid import unique_name
from fluidrl.legacy.fluid.core import EOFException, LoDTensor
from fluidrl.legacy.fluid.feeds import DataFeeder
from fluidrl.legacy.fluid.framework import default_main_program, in_program
from fluidrl.legacy.unsupported import unsupported

Source = Callable[[], Iterable[Any]]


@in_program
def data(
    name: str,
    shape: Sequence[int | None],
    append_batch_size: bool = True,
    dtype: Any = "float32",
    lod_level: int = 0,
    type: Any = None,
    stop_gradient: bool = True,
) -> Variable:
    if lod_level > 1:
        raise unsupported(f"data(lod_level={lod_level})", "Sequences have one level.")
    # A scalar is one value, and the batch axis of shape=[] is its only axis.
    lengths = [1] if not append_batch_size and len(shape) == 0 else shape
    return layers.data(name, lengths, append_batch_size, dtype, lod_level)


class Reader:
    """A thread fills the queue from a generator, and each run of the program takes one batch."""

    def __init__(self, capacity: int, variables: Sequence[Variable]) -> None:
        if not isinstance(capacity, int) or capacity < 1:
            raise BuildError(f"A reader's capacity is a whole number from 1 up, not {capacity!r}.")
        self.capacity, self.variables = capacity, list(variables)
        self._names = [variable.name for variable in variables]
        self._feeder = DataFeeder(variables)
        self._source: Source | None = None
        self._batches: queue.Queue[Any] | None = None

    def decorate_tensor_provider(self, reader: Source, places: Any = None) -> None:
        """`reader()` yields batches, each with one array for each variable."""
        self._source = lambda: map(self._as_feed, reader())

    def decorate_paddle_reader(self, reader: Source, places: Any = None) -> None:
        """`reader()` yields lists of samples."""
        self._source = lambda: map(self._feeder.feed, reader())

    decorate_batch_generator = decorate_tensor_provider
    decorate_sample_list_generator = decorate_paddle_reader

    def _as_feed(self, batch: Sequence[Any]) -> dict[str, Any]:
        if len(batch) != len(self._names):
            raise FeedError(f"The reader needs arrays for {self._names}, but got {len(batch)}.")
        # Copies, since the generator may reuse its arrays while these wait.
        copies = [copy.deepcopy(x) if isinstance(x, LoDTensor) else np.array(x) for x in batch]
        return dict(zip(self._names, copies, strict=True))

    def start(self) -> None:
        if self._source is None:
            raise FeedError("The reader has no generator: call decorate_tensor_provider first.")
        self.reset()
        self._batches = queue.Queue(self.capacity)
        threading.Thread(target=self._fill, args=(self._source, self._batches), daemon=True).start()

    def _fill(self, source: Source, batches: queue.Queue[Any]) -> None:
        end: BaseException = EOFException("The reader has no more batches; reset and start it.")
        try:
            for batch in source():
                batches.put(batch)
                if batches is not self._batches:
                    break
        except BaseException as error:
            end = error
        # After a reset nobody empties the queue.
        with contextlib.suppress(queue.Full):
            batches.put(end, block=batches is self._batches)

    def reset(self) -> None:
        """Drop what is queued, and let the thread end."""
        batches, self._batches = self._batches, None
        with contextlib.suppress(queue.Empty):
            while batches is not None:
                batches.get_nowait()

    def completed(self, feed: Mapping[str, Any]) -> Mapping[str, Any]:
        """The feed with the next batch added. An error of the generator is raised here."""
        if all(name in feed for name in self._names):
            return feed
        if (batches := self._batches) is None:
            raise FeedError("The program reads from a reader that is not started: call start().")
        batch = batches.get()
        if isinstance(batch, BaseException):
            batches.put(batch)
            raise batch
        return {**batch, **feed}


def create_py_reader_by_data(
    capacity: int,
    feed_list: Sequence[Variable],
    name: str | None = None,
    use_double_buffer: bool = True,
) -> Reader:
    return Reader(capacity, feed_list)


def py_reader(
    capacity: int,
    shapes: Sequence[Sequence[int]],
    dtypes: Sequence[Any],
    lod_levels: Sequence[int] | None = None,
    name: str | None = None,
    use_double_buffer: bool = True,
) -> Reader:
    described = zip(shapes, dtypes, lod_levels or [0] * len(shapes), strict=True)
    variables = [
        data(unique_name.generate(name or "py_reader"), shape, False, dtype, level)
        for shape, dtype, level in described
    ]
    return Reader(capacity, variables)


def read_file(reader: Reader) -> Variable | list[Variable]:
    """The reader's variables. From here on, each run of the program takes a batch from it."""
    readers = default_main_program().readers
    if reader not in readers:
        readers.append(reader)
    return reader.variables[0] if len(reader.variables) == 1 else list(reader.variables)


def double_buffer(reader: Reader, place: Any = None, name: str | None = None) -> Reader:
    """A reader already works ahead of its program."""
    return reader
