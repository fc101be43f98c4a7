"""A run's metrics, as CSV and as TensorBoard events."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from fluidrl.errors import SettingsError, StorageError
from fluidrl.loop.declaring import METRIC_NAME
from fluidrl.storage import write_atomic
from fluidrl.storage.atomic import sync
from fluidrl.training import events
from fluidrl.training.folder import RunFolder

Row = dict[str, float]

_EVENTS = "events.out.tfevents.{}.fluidrl"
# A table that was begun without these is not rewritten for them. TensorBoard gets them.
_DIAGNOSTICS = ("gradient_norm", "mean_q", "clip_fraction", "explained_variance")

RUN_COLUMNS = (
    "env_steps",
    "updates",
    "episodes",
    "episode_return",
    "episode_length",
    "eval_return",
    "eval_std",
)


class MetricsLog:
    """Appends rows to both logs, after cutting them back to `from_step`.

    Neither file is replaced without need: `tail -f` and TensorBoard would stay with the old one.
    """

    def __init__(self, folder: RunFolder, metric_names: Iterable[str], from_step: int) -> None:
        self._csv = folder.metrics
        self._columns = list(dict.fromkeys([*RUN_COLUMNS, *metric_names]))
        self._own = set(self._columns)
        self._cut_csv(folder, from_step)
        paths = self._csv, _cut_events(folder.tensorboard, from_step)
        with _writing(folder.path):
            self._files = [path.open("ab") for path in paths]

    def _cut_csv(self, folder: RunFolder, step: int) -> None:
        old = self._csv.read_bytes() if self._csv.exists() else b""
        # Callbacks may have added columns, and an earlier version may have had others.
        header = old.partition(b"\n")[0].decode(errors="replace").split(",")
        if header[0] == RUN_COLUMNS[0] and all(map(METRIC_NAME.fullmatch, header)):
            wanted = (name for name in self._columns if name not in _DIAGNOSTICS)
            self._columns = list(dict.fromkeys([*header, *wanted]))
        rows: list[Row] = []
        # A run never depends on its log, and what cannot be read is in the copy.
        with suppress(StorageError):
            rows = read_metrics(self._csv, skip_damaged=True) if old else []
        kept = [row for row in rows if row["env_steps"] <= step]
        new = _csv_line(self._columns) + b"".join(map(self._line, kept))
        if not new.startswith(old[: old.rfind(b"\n") + 1] or old):
            folder.keep_copy(self._csv)
        if old.startswith(new):
            os.truncate(self._csv, len(new))
        else:
            write_atomic(self._csv, new)

    def append(self, row: Mapping[str, float]) -> None:
        scalars = dict(row)
        record = events.scalar_record(int(scalars.pop("env_steps")), scalars)
        for file, content in zip(self._files, (self._line(row), record), strict=True):
            try:
                file.write(content)
                file.flush()
            except OSError as error:
                raise _unwritable(file.name, error) from error

    def extend(self, row: Mapping[str, float], added: Mapping[str, Any]) -> None:
        """Add a callback's numbers to `row`, which is the latest."""
        for name, value in added.items():
            if name in self._own or not METRIC_NAME.fullmatch(name):
                raise SettingsError(f"Log {name!r} under a lower-case name that the run lacks.")
            if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
                raise SettingsError(f"A metric is one number, and {name!r} is {value!r:.80}.")
        numbers = {name: float(np.asarray(value).item()) for name, value in added.items()}
        table, board = self._files
        with _writing(self._csv):
            if numbers.keys() <= set(self._columns):
                table.truncate(os.fstat(table.fileno()).st_size - len(self._line(row)))
            else:
                self._columns = list(dict.fromkeys([*self._columns, *numbers]))
                earlier = b"".join(map(self._line, read_metrics(self._csv)[:-1]))
                write_atomic(self._csv, _csv_line(self._columns) + earlier)
                table.close()
                table = self._files[0] = self._csv.open("ab")
            table.write(self._line({**row, **numbers}))
            board.write(events.scalar_record(int(row["env_steps"]), numbers))
            table.flush()
            board.flush()

    def sync(self) -> None:
        """Put the rows on the disk, so that a checkpoint is never ahead of them."""
        for file in self._files:
            sync(file.fileno())

    def close(self) -> None:
        for file in self._files:
            # A row that could not be written has been reported already.
            with suppress(OSError):
                file.close()

    def _line(self, row: Mapping[str, float]) -> bytes:
        return _csv_line([_cell(row[name]) if name in row else "" for name in self._columns])


def _cut_events(folder: Path, step: int) -> Path:
    """Drop the events after `step`, and return the file that takes the next."""
    paths = sorted(folder.glob(_EVENTS.format("[0-9]*")))
    is_cut = False
    for path in paths:
        content = path.read_bytes()
        length = len(events.records_up_to(content, step))
        if length < len(content) or not length:
            os.truncate(path, length)
            is_cut = True
    if paths and not is_cut:
        return paths[-1]
    # A reader is already past the cut. It moves on to a file whose name sorts later.
    number = int(paths[-1].name.split(".")[3]) + 1 if paths else 0
    path = folder / _EVENTS.format(f"{number:06}" if number else 0)
    restart = events.restart_record(step + 1) if paths or step else b""
    write_atomic(path, events.file_header() + restart)
    return path


def read_metrics(path: Path, skip_damaged: bool = False) -> list[Row]:
    """Return the rows of a metrics file, without their empty cells."""
    lines = path.read_text("utf-8-sig", "replace").splitlines()
    try:
        header, *records = list(csv.reader(lines)) or [[]]
    except csv.Error as error:
        raise StorageError(f"{path} is damaged: {error}.") from error
    header = [name.strip().lower() for name in header]
    if "env_steps" not in header:
        raise StorageError(f"{path} has no env_steps among the comma-separated names in line 1.")
    # A killed run may have written part of its last line.
    if records and len(records[-1]) < len(header):
        records.pop()
    rows = []
    for number, record in enumerate(records, start=2):
        cells = {name: text for name, text in zip(header, record, strict=False) if text.strip()}
        try:
            row = {name: float(text) for name, text in cells.items()}
        except ValueError as error:
            if skip_damaged:
                continue
            if record is records[-1] and not path.read_bytes().endswith(b"\n"):
                break
            raise StorageError(f"{path}, line {number}: {error}.") from error
        if "env_steps" in row:
            rows.append(row)
    return rows


def _cell(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _csv_line(cells: Sequence[str]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue().encode()


@contextmanager
def _writing(path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _unwritable(path, error) from error


def _unwritable(path: object, error: OSError) -> StorageError:
    return StorageError(f"Cannot write {path}: {error.strerror}.")
