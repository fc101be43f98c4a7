"""The settings of the cellular network, checked when they are made."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fluidrl.errors import SettingsError, nearest_match

# Distances are tables over all pairs of cells, and every event copies a value for each channel.
_MOST_CELLS = _MOST_CHANNELS = 1024
# Keeps the clock, a float64, far from overflow and able to tell one event from the next.
_MAGNITUDES = (1e-6, 1e6)


def check_number(name: str, value: Any, least: float, most: float, whole: bool = False) -> None:
    """Raise unless `value` is a number from `least` to `most`."""
    kind, wording = (numbers.Integral, "a whole number") if whole else (numbers.Real, "a number")
    number: Any = value
    if isinstance(value, bool) or not isinstance(value, kind) or not least <= number <= most:
        raise SettingsError(
            f"Setting {name!r} must be {wording} from {least:,} to {most:,}, not {value!r}."
        )


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    """Grid, channels and traffic. `calls_per_hour` is one rate for all cells, or a table."""

    rows: int = 7
    columns: int = 7
    channels: int = 70
    reuse_distance: int = 2
    calls_per_hour: Any = 200.0
    call_minutes: float = 3.0
    handoff: float = 0.0
    handoff_minutes: float = 1.0
    may_refuse: bool = False

    def __post_init__(self) -> None:
        for name in ("rows", "columns", "reuse_distance"):
            check_number(name, getattr(self, name), 1, _MOST_CELLS, whole=True)
        check_number("rows × columns", self.cells, 1, _MOST_CELLS, whole=True)
        check_number("channels", self.channels, 1, _MOST_CHANNELS, whole=True)
        check_number("handoff", self.handoff, 0, 1)
        for name in ("call_minutes", "handoff_minutes"):
            check_number(name, getattr(self, name), *_MAGNITUDES)
        if not isinstance(self.may_refuse, bool):
            raise SettingsError(
                f"Setting 'may_refuse' must be true or false, not {self.may_refuse!r}."
            )
        if self.handoff and self.cells == 1:
            raise SettingsError("Setting 'handoff' must be 0 for one cell, as it has no neighbour.")
        self._check_rates()

    def _check_rates(self) -> None:
        if not isinstance(self.calls_per_hour, list | tuple | np.ndarray):
            check_number("calls_per_hour", self.calls_per_hour, *_MAGNITUDES)
            return
        table = np.array(self.calls_per_hour, dtype=object)
        if table.shape != (self.rows, self.columns):
            raise SettingsError(
                f"Setting 'calls_per_hour' must be one number or {self.rows} rows of "
                f"{self.columns}, not a table of shape {table.shape}."
            )
        for (row, column), rate in np.ndenumerate(table):
            check_number(f"calls_per_hour[{row}][{column}]", rate, 0, _MAGNITUDES[1])
        check_number("the highest of calls_per_hour", table.max(), *_MAGNITUDES)
        object.__setattr__(self, "calls_per_hour", tuple(map(tuple, table.tolist())))

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, Any]) -> NetworkSettings:
        """Build settings from names and values; those left out keep their defaults."""
        known = [field.name for field in dataclasses.fields(cls)]
        if unknown := [name for name in mapping if name not in known]:
            hint = nearest_match(unknown[0], known) or f" The network has {', '.join(known)}."
            raise SettingsError(f"Unknown setting {unknown[0]!r}.{hint}")
        return cls(**mapping)

    @property
    def cells(self) -> int:
        return self.rows * self.columns

    @property
    def rates(self) -> np.ndarray:
        """Calls an hour in each cell. Cell `row * columns + column` is at that row and column."""
        table = np.asarray(self.calls_per_hour, np.float64)
        return np.broadcast_to(table, (self.rows, self.columns)).ravel()
