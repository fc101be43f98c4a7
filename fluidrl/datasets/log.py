"""A log as it was read: named columns with a row for each step."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from gymnasium import Space, spaces

from fluidrl.errors import FeedError, nearest_match
from fluidrl.spaces.descriptions import as_seen
from fluidrl.storage.checks import Arrays

KEYS = (
    *("observations", "actions", "rewards", "terminals", "timeouts", "next_observations"),
    *("action_masks", "next_action_masks"),
)
_MOST_VALUES = 65_536


def key_of(name: str) -> str:
    """The part of a column's name before any field of a nested observation, in its usual form."""
    return name.partition("/")[0].strip().lower()


def flattened(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    """The fields of a dict or a tuple get names such as "observations/goal"."""
    is_tuple = isinstance(tree, tuple) and all(isinstance(x, np.ndarray | Mapping) for x in tree)
    if not (is_tuple or isinstance(tree, Mapping)):
        yield name, tree
        return
    for key, part in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
        yield from flattened(part, f"{name}/{key}")


@dataclass
class Log:
    """`stated` has the spaces of observations and actions, if the log names them."""

    name: str
    columns: Arrays
    stated: tuple[Space, Space] | None = None

    def __post_init__(self) -> None:
        given, self.columns = self.columns, {}
        for name, values in given.items():
            _, slash, field = name.partition("/")
            if (usual := key_of(name) + slash + field) in self.columns:
                self.refuse(f"{usual!r} is there twice")
            self.columns[usual] = self._numbers(usual, values)
        keys = set(map(key_of, self.columns))
        # Without either, nothing would show where a time limit cut an episode.
        for key in (*KEYS[:4], *["timeouts"] * ("next_observations" not in keys)):
            if key not in keys:
                self.refuse(f"it has no {key!r}, but only {sorted(keys)}")
        lengths = {name: len(array) for name, array in self.columns.items()}
        count = next(n for name, n in lengths.items() if key_of(name) == "observations")
        for name, length in lengths.items():
            if length != count:
                self.refuse(
                    f"{name!r} has {length:,} rows and the observations have {count:,}, so row "
                    f"{min(length, count)} is missing from one of them"
                )
        if not count:
            self.refuse("it has no rows")

    def _numbers(self, name: str, values: Any) -> np.ndarray:
        try:
            array = np.asarray(values)
        except ValueError:
            self.refuse(f"the rows of {name!r} differ in shape")
        if array.dtype.kind not in "biuf" or not array.ndim:
            self.refuse(f"{name!r} must hold numbers in rows, not {array.dtype}{list(array.shape)}")
        if array.dtype.kind == "f":
            limit = np.finfo(np.float32).max
            self.require(name, np.abs(array) <= limit, "a finite float32", array)
        return array

    def refuse(self, problem: str) -> NoReturn:
        raise FeedError(f"Cannot learn from {self.name}: {problem}.") from None

    def require(self, name: str, is_sound: np.ndarray, wanted: str, values: Any = None) -> None:
        """Name the first row that has a false entry."""
        if not is_sound.all():
            row = int(np.argmin(is_sound.reshape(len(is_sound), -1).all(axis=1)))
            found = (self.columns[name] if values is None else values)[row]
            shown = np.array2string(found, threshold=8, max_line_width=200)
            self.refuse(f"row {row} of {name!r} is {shown}, which is not {wanted}")

    def column(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """With rows of that shape. Axes of length 1 may be missing or spare."""
        if name not in self.columns:
            self.refuse(f"it has no {name!r}{nearest_match(name, self.columns).rstrip('?')}")
        array = self.columns[name]
        if [n for n in array.shape[1:] if n != 1] != [n for n in shape if n != 1]:
            self.refuse(f"each row of {name!r} is {list(array.shape[1:])}, not {list(shape)}")
        return array.reshape(len(array), *shape)

    @property
    def masked(self) -> bool:
        return "action_masks" in self.columns

    def spaces(self) -> tuple[Space, Space]:
        """Those that it states, or else the simplest that hold its rows."""
        return self.stated or (self._space("observations"), as_seen(self._space("actions")))

    def _space(self, name: str) -> Space:
        if name not in self.columns:
            inner = (x.removeprefix(f"{name}/") for x in self.columns if x.startswith(f"{name}/"))
            keys = sorted({x.partition("/")[0] for x in inner})
            if set(keys) == set(places := list(map(str, range(len(keys))))):
                return spaces.Tuple(self._space(f"{name}/{key}") for key in places)
            return spaces.Dict({key: self._space(f"{name}/{key}") for key in keys})
        array = self.columns[name]
        is_action, is_whole, shape = key_of(name) == "actions", array.dtype.kind != "f", array.shape
        if is_whole and (is_action or array.size == len(array)):
            return self._choices(name, array.reshape(len(array), -1).astype(np.int64))
        if is_action:
            rows = array.reshape(len(array), *shape[1:] or (1,)).astype(np.float32)
            return spaces.Box(rows.min(axis=0), rows.max(axis=0))
        if array.dtype in (np.uint8, np.bool_):
            return spaces.Box(0, 1 if array.max() <= 1 else 255, shape[1:], np.uint8)
        return spaces.Box(-np.inf, np.inf, shape[1:] or (1,))

    def _choices(self, name: str, rows: np.ndarray) -> Space:
        if (later := self.columns.get(f"next_{name}")) is not None and later.size == rows.size:
            rows = np.vstack([rows, later.reshape(rows.shape).astype(np.int64)])
        if name == "actions" and self.masked and rows.shape[1] == 1:
            return spaces.Discrete(self.columns["action_masks"][0].size)
        # A policy must not choose an action below the lowest, which may not exist.
        start = rows.min(axis=0) if key_of(name) == "actions" else np.minimum(rows.min(axis=0), 0)
        counts = rows.max(axis=0).astype(float) - start + 1
        if counts.sum() > _MOST_VALUES:
            self.refuse(
                f"{name!r} holds whole numbers, which stand for choices, but spans more than "
                f"{_MOST_VALUES:,}. If they are amounts, store them as floats"
            )
        if rows.shape[1] == 1:
            return spaces.Discrete(int(counts[0]), start=int(start[0]))
        return spaces.MultiDiscrete(counts.astype(np.int64), start=start)
