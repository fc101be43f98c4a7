from __future__ import annotations

import csv
import threading
from collections.abc import Mapping
from typing import Any

from fluidrl.legacy.parl.utils.utils import ArgumentError


class CSVLogger:
    """Writes one row a call. The first call's keys are the columns."""

    def __init__(self, output_file: str) -> None:
        self.output_file = open(output_file, "w", newline="", buffering=1)  # noqa: SIM115
        self._writer: csv.DictWriter[Any] | None = None
        self._lock = threading.Lock()

    def log_dict(self, result: Mapping[Any, Any]) -> None:
        with self._lock:
            if not isinstance(result, Mapping):
                raise ArgumentError(f"log_dict takes a dict, not {type(result).__name__}.")
            if self._writer is None:
                self._writer = csv.DictWriter(self.output_file, list(result))
                self._writer.writeheader()
            if set(result) != set(columns := self._writer.fieldnames):
                raise ArgumentError(f"The columns are {columns}, not {list(result)}.")
            self._writer.writerow(result)

    def flush(self) -> None:
        self.output_file.flush()

    def close(self) -> None:
        self.output_file.close()
