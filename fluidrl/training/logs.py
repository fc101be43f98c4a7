"""A run's metrics, as CSV and as TensorBoard events."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from fluidrl.errors import StorageError
from fluidrl.storage import write_atomic
from fluidrl.training import events
from fluidrl.training.folder import RunFolder
from fluidrl.training.text import read_text

Row = dict[str, float]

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
    """Appends rows to both logs, after cutting them back to `from_step`."""

    def __init__(self, folder: RunFolder, metric_names: Iterable[str], from_step: int) -> None:
        self._csv = folder.metrics
        self._events = folder.tensorboard / "events.out.tfevents.0.fluidrl"
        rows = read_metrics(self._csv) if from_step and self._csv.exists() else []
        rows = [row for row in rows if row["env_steps"] <= from_step]
        self._columns = list(dict.fromkeys([*RUN_COLUMNS, *metric_names]))
        write_atomic(self._csv, _csv_line(self._columns) + b"".join(map(self._line, rows)))
        recorded = self._events.read_bytes() if self._events.exists() else b""
        write_atomic(
            self._events, events.records_up_to(recorded, from_step) or events.file_header()
        )

    def append(self, row: Mapping[str, float]) -> None:
        scalars = {name: value for name, value in row.items() if name != "env_steps"}
        _append(self._csv, self._line(row))
        _append(self._events, events.scalar_record(int(row["env_steps"]), scalars))

    def sync(self) -> None:
        """Put the rows on the disk, so that a checkpoint is never ahead of them."""
        for path in (self._csv, self._events):
            with path.open("ab") as file:
                os.fsync(file.fileno())

    def _line(self, row: Mapping[str, float]) -> bytes:
        return _csv_line([_cell(row[name]) if name in row else "" for name in self._columns])


def read_metrics(path: Path) -> list[Row]:
    """Return the rows of a metrics file, without their empty cells."""
    lines = read_text(path).splitlines()
    delimiter = next((mark for mark in ";\t" if lines and mark in lines[0]), ",")
    header, *records = list(csv.reader(lines, delimiter=delimiter)) or [[]]
    header = [name.strip().lower() for name in header]
    if "env_steps" not in header:
        raise StorageError(f"{path} has no env_steps column in its first line.")
    # A killed run may have written part of its last line.
    if records and len(records[-1]) < len(header):
        records.pop()
    rows = []
    for number, record in enumerate(records, start=2):
        cells = {name: text for name, text in zip(header, record, strict=False) if text.strip()}
        try:
            # Spreadsheets that separate with semicolons write decimal commas.
            comma = "." if delimiter == ";" else ","
            row = {name: float(text.replace(",", comma)) for name, text in cells.items()}
        except ValueError as error:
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


def _append(path: Path, content: bytes) -> None:
    try:
        with path.open("ab") as file:
            file.write(content)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from error
