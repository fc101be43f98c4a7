"""From what environments give to the feeds of programs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from fluidrl.errors import FeedError, SettingsError
from fluidrl.spaces.actions import action_counts
from fluidrl.spaces.layout import MASK, ObservationLayout, put_rows
from fluidrl.spaces.masks import mask_feed, singles
from fluidrl.storage.checks import Arrays

# From here on, float32 keeps fewer than two digits after the point.
_LARGE = 2.0**16
_BATCHES_WATCHED = 256


def blurring(name: str, low: np.ndarray, high: np.ndarray) -> str | None:
    """What is wrong, if float32 cannot show how a number moves between these bounds."""
    size = np.minimum(abs(low), abs(high))
    blurred = (size > _LARGE) & (low < high) & (high - low < 64 * np.spacing(np.float32(size)))
    if not np.any(blurred):
        return None
    near, spread = (np.ravel(x)[np.argmax(blurred)] for x in (low, high - low))
    return (
        f"a number in {name!r} moves by {spread:.3g} near {near:.6g}, which float32 "
        "cannot show. Take a fixed offset off it, or give the difference that matters"
    )


class Packer:
    """Copies single observations and their masks into feeds."""

    def __init__(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        self.layout = ObservationLayout(observation_space)
        self.action_space = action_space
        self.masked = False
        self._wide = [
            x
            for x in self.layout.leaves
            if not np.can_cast(np.dtype(x.space.dtype), x.dtype) and x.dtype == "f"
        ]
        self._ranges: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._batches = 0

    def detect_masks(self, info: Any) -> None:
        """Decide from the `info` of a reset whether actions are masked."""
        if not isinstance(info, dict):
            raise SettingsError("The environment's reset() must return (observation, info).")
        self.masked = MASK in info
        if self.masked and not action_counts(self.action_space):
            raise SettingsError(f"info[{MASK!r}] needs actions with a discrete part.")

    def masks(self, masks: Any) -> np.ndarray:
        # A last step may come without a mask. An empty one is refused wherever it matters.
        empty = np.zeros(sum(action_counts(self.action_space)))
        rows = singles(masks, self.action_space)
        return mask_feed([empty if mask is None else mask for mask in rows], self.action_space)

    def check_step(self, observations: Any, infos: Iterable[Any]) -> None:
        """Refuse what would go wrong in silence."""
        for info in () if self.masked else infos:
            if MASK in info:
                raise FeedError(
                    f"step() gave info[{MASK!r}], but reset() gave none, so the policy was made "
                    "without masks. Give the mask from reset() too."
                )
        if self._wide and self._batches < _BATCHES_WATCHED:
            self._batches += 1
            for leaf in self._wide:
                is_list = isinstance(observations, list)
                given = list(map(leaf.pick, observations)) if is_list else leaf.pick(observations)
                self._follow_range(leaf.name, np.asarray(given, np.float64))

    def _follow_range(self, name: str, values: np.ndarray) -> None:
        low, high = self._ranges.get(name, (np.inf, -np.inf))
        low, high = self._ranges[name] = (
            np.minimum(low, values.min(0)),
            np.maximum(high, values.max(0)),
        )
        if self._batches == _BATCHES_WATCHED and (problem := blurring(name, low, high)):
            raise FeedError(f"{problem[0].upper()}{problem[1:]}.")

    def __call__(self, observations: Sequence[Any], infos: Sequence[Any]) -> Arrays:
        frames = self.layout.feed(list(observations))
        if self.masked:
            frames[MASK] = self.masks([info.get(MASK) for info in infos])
        return frames

    def fill(self, frames: Arrays, observations: Sequence[Any], infos: Sequence[Any]) -> None:
        """The same, into arrays that exist."""
        if len(frames) == 1 and (target := frames.get("obs")) is not None:
            # Most observations are arrays that need no conversion.
            shape, dtype = target.shape[1:], target.dtype
            for row, found in enumerate(observations):
                if type(found) is not np.ndarray or found.shape != shape or found.dtype != dtype:
                    break
                target[row] = found
            else:
                return
        put_rows(frames, ..., self(observations, infos))
