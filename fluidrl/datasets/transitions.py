"""A log that has been checked against spaces, as episodes in the types that programs take."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from fluidrl.datasets.log import Log
from fluidrl.spaces.actions import (
    action_counts,
    flatten_actions,
    is_real,
    nest_actions,
    whole_range,
)
from fluidrl.spaces.decoder import ActionDecoder
from fluidrl.spaces.layout import MASK, Leaf, ObservationLayout, take_rows
from fluidrl.spaces.masks import rows_without_action
from fluidrl.spaces.nesting import leaves_of, nest
from fluidrl.stepping.packing import blurring
from fluidrl.storage.checks import Arrays


@dataclass(frozen=True)
class Transitions:
    """Steps in order. A row's successor is the next row's frame, unless the row `ends` an episode.

    `finals` then has it, with a row for each episode. `actions` are the environment's.
    """

    frames: Arrays
    finals: Arrays
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    ends: np.ndarray

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def episode_starts(self) -> np.ndarray:
        return np.flatnonzero(np.roll(self.ends, 1))

    @property
    def ages(self) -> np.ndarray:
        """How many steps of its episode come before each row."""
        return np.arange(len(self)) - self.episode_starts[np.cumsum(self.ends) - self.ends]

    def take(self, is_kept: np.ndarray) -> Transitions:
        """Some rows. One whose successor is left out ends its episode, as a time limit would."""
        ends = self.ends | ~np.append(is_kept[1:], False)
        last = np.flatnonzero(ends & is_kept)
        finals = take_rows(self.frames, np.minimum(last + 1, len(self) - 1))
        for name, array in finals.items():
            array[self.ends[last]] = self.finals[name][is_kept[self.ends]]
        columns = self.actions, self.rewards, self.terminated, ends
        return Transitions(take_rows(self.frames, is_kept), finals, *(x[is_kept] for x in columns))

    def split(self, share: float) -> tuple[Transitions, Transitions | None]:
        """What to learn from, and that share of the episodes; of very few, the last rows."""
        if not share or len(self) < 2:
            return self, None
        episode = np.cumsum(self.ends) - self.ends
        count = int(episode[-1]) + 1
        if count * share < 1:
            is_held = np.arange(len(self)) >= min(max(len(self) * (1 - share), 1), len(self) - 1)
        else:
            is_held = np.random.default_rng(0).permutation(count)[episode] < int(count * share)
        return self.take(~is_held), self.take(is_held)

    def digest(self) -> str:
        numbers = self.actions, self.rewards, self.terminated, self.ends
        found = hashlib.sha256()
        for array in (*self.frames.values(), *self.finals.values(), *numbers):
            found.update(np.ascontiguousarray(array).data)
        return found.hexdigest()


def checked(
    log: Log, observation_space: Space, action_space: Space, masked: bool, frame_stack: int = 1
) -> Transitions:
    """Without next observations, a row whose successor the log lacks is left out."""
    leaves = ObservationLayout(observation_space).leaves
    frames = {x.name: _observed(log, "observations", x) for x in leaves}
    has_next = any(name.startswith("next_observations") for name in log.columns)
    later = {x.name: _observed(log, "next_observations", x) for x in leaves if has_next}
    terminated, actions = _flags(log, "terminals"), _actions(log, action_space)
    ends = terminated | (_flags(log, "timeouts") if "timeouts" in log.columns else False)
    ends[-1] = True
    if masked or log.masked:
        if not masked:
            log.refuse("it has 'action_masks', but the environment gives none")
        frames[MASK] = _masks(log, "action_masks", action_space, np.zeros_like(ends))
        _require_allowed(log, actions, frames[MASK], action_space)
        if has_next:
            later[MASK] = _masks(log, "next_action_masks", action_space, terminated)
    is_apart = np.zeros(len(ends) - 1, bool)
    for name, array in later.items():
        # Shuffled rows, or episodes that no flag parts. Rounding alone parts nothing.
        ours, theirs = array[:-1], frames[name][1:]
        is_same = (
            np.isclose(ours, theirs, 1e-6, 1e-6) if array.dtype.kind == "f" else ours == theirs
        )
        is_apart |= ~is_same.all(axis=tuple(range(1, array.ndim)))
    if frame_stack > 1 and 2 * np.count_nonzero(is_apart & ~ends[:-1]) > len(ends):
        log.refuse("frame_stack needs steps in order, but most rows do not follow the one before")
    ends[:-1] |= is_apart
    rewards = log.column("rewards", ()).astype(np.float32)
    found = Transitions(
        frames, take_rows(later or frames, ends), actions, rewards, terminated, ends
    )
    if not has_next and not len(found := found.take(terminated | ~ends)):
        log.refuse("no row has a successor. Give 'next_observations'")
    return found


def _name(key: str, path: tuple[Any, ...]) -> str:
    return "/".join(map(str, (key, *path)))


def _flags(log: Log, name: str) -> np.ndarray:
    values = log.column(name, ())
    log.require(name, (values == 0) | (values == 1), "true or false")
    return values.astype(bool)


def _require_choices(log: Log, name: str, values: np.ndarray, leaf: Any) -> None:
    low, high = (np.reshape(bound, values.shape[1:]) for bound in whole_range(leaf))
    log.require(name, (low <= values) & (values <= high) & (values % 1 == 0), f"in {leaf}")


def _observed(log: Log, key: str, leaf: Leaf) -> np.ndarray:
    values = log.column(name := _name(key, leaf.path), leaf.shape)
    if leaf.dtype.kind != "f" and not (
        values.dtype == np.uint8 and isinstance(leaf.space, spaces.Box)
    ):
        _require_choices(log, name, values, leaf.space)
    elif not np.can_cast(values.dtype, leaf.dtype):
        bounds = values.min(0).astype(float), values.max(0).astype(float)
        if problem := blurring(name, *bounds):
            log.refuse(problem)
    return values.astype(leaf.dtype, copy=False)


def _actions(log: Log, space: Space) -> np.ndarray:
    parts = []
    for path, leaf in leaves_of(space):
        values = log.column(name := _name("actions", path), leaf.shape)
        if is_real(leaf):
            # As much as rounding to float32 can add.
            slack = 1e-6 * np.maximum(np.abs(leaf.low), np.abs(leaf.high))
            is_inside = (leaf.low - slack <= values) & (values <= leaf.high + slack)
            log.require(name, is_inside, f"in {leaf}")
            parts.append(np.clip(values, leaf.low, leaf.high).astype(leaf.dtype))
        else:
            _require_choices(log, name, values.astype(np.float64), leaf)
            parts.append(values.astype(np.int64))
    return flatten_actions(nest(space, iter(parts)), space)


def _masks(log: Log, name: str, space: Space, may_be_empty: np.ndarray) -> np.ndarray:
    masks = log.column(name, (sum(action_counts(space)),))
    log.require(name, (masks == 0) | (masks == 1), "made of zeros and ones")
    masks = masks.astype(np.float32)
    log.require(name, may_be_empty | ~rows_without_action(masks, space), "a mask with an action")
    return masks


def _require_allowed(log: Log, actions: np.ndarray, masks: np.ndarray, space: Space) -> None:
    choices = ActionDecoder(space).encode(nest_actions(actions, space)).reshape(len(actions), -1)
    counts = action_counts(space)
    places = choices[:, : len(counts)].astype(np.int64) + np.cumsum([0, *counts[:-1]])
    is_allowed = np.take_along_axis(masks, places, axis=1) > 0
    log.require("actions", is_allowed, "allowed by its mask", actions)
