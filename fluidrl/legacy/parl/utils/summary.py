"""TensorBoard events in the logger's folder. Each is on disk when its call returns."""

from __future__ import annotations

import os
import threading
import time
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fluidrl.legacy.parl.utils import logger
from fluidrl.legacy.unsupported import unsupported_names
from fluidrl.training import events

__all__ = ["add_scalar", "add_histogram", "flush", "close"]

_lock = threading.Lock()
_files: dict[str, BinaryIO] = {}


def add_scalar(
    tag: str,
    scalar_value: Any = None,
    global_step: Any = None,
    walltime: float | None = None,
    *,
    value: Any = None,
    step: Any = None,
) -> None:
    """`value` and `step` are VisualDL's names for the same arguments."""
    number = np.asarray(value if scalar_value is None else scalar_value)
    if number.size != 1 or number.dtype.kind not in "biuf":
        raise ValueError(f"The scalar {tag!r} must be one number, not {number!r}.")
    _write(events.scalar_record(_step(global_step, step), {tag: number.item()}, walltime))


def add_histogram(
    tag: str, values: Any, global_step: Any = None, bins: Any = 30, *, step: Any = None
) -> None:
    bins = 30 if isinstance(bins, str) else bins
    _write(events.histogram_record(_step(global_step, step), tag, values, bins))


def flush() -> None:
    with _lock:
        for file in _files.values():
            os.fsync(file.fileno())


def close() -> None:
    with _lock:
        while _files:
            _files.popitem()[1].close()


def _step(*given: Any) -> int:
    step = next((int(np.asarray(each).item()) for each in given if each is not None), 0)
    return step % 2**64  # the stored form of a negative step


def _write(record: bytes) -> None:
    with _lock:
        if (folder := logger.get_dir()) is None:
            folder = logger.auto_set_dir()
            logger.info("TensorBoard events go to %s.", folder)
        if folder not in _files:
            name = f"events.out.tfevents.{int(time.time())}.{os.getpid()}"
            _files[folder] = Path(folder, name).open("ab", buffering=0)  # noqa: SIM115
            _files[folder].write(events.file_header())
        _files[folder].write(record)


__getattr__ = unsupported_names(__name__)
