"""The log that a loop was given."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fluidrl.datasets.log import Log
from fluidrl.datasets.transitions import Transitions, checked
from fluidrl.errors import BuildError, StorageError
from fluidrl.loop.sources.source import Source
from fluidrl.models.normalizer import Normalizer
from fluidrl.spaces.actions import nest_actions

Encode = Callable[[Any], np.ndarray] | None


class LoopData:
    """A checkpoint holds only its digest, which keeps a run from resuming on other steps."""

    def __init__(self, log: Log, source: Source, frame_stack: int, held_out: float) -> None:
        self.name, self._actions = log.name, source.action_space
        whole = checked(
            log, source.observation_space, source.action_space, source.masked, frame_stack
        )
        self._digest = f"{whole.digest()} {held_out}"
        self.training, self.held_out = whole.split(held_out)
        self.is_read = False

    def actions(self, part: Transitions, encode: Encode) -> np.ndarray:
        self.is_read = True
        return encode(nest_actions(part.actions, self._actions)) if encode else part.actions

    def return_moments(self, gamma: float, clip: float) -> np.ndarray:
        """The count, mean and variance of the discounted return so far, as a loop follows them."""
        part = self.training
        sums, carries = part.rewards.astype(np.float64).clip(-clip, clip), gamma * (part.ages > 0)
        # Each pass doubles the span of every sum.
        for span in 2 ** np.arange(int(part.ages.max()).bit_length()):
            sums[span:] += carries[span:] * sums[:-span]
            carries[span:] *= carries[:-span]
        return np.array([[len(sums)], [sums.mean()], [sums.var()]])

    def statistics_setter(self, normalizer: Normalizer, name: str) -> Callable[[], None]:
        frames, size = self.training.frames.get(name), len(normalizer.mean.array)
        if frames is None or size % frames[0].size:
            raise BuildError(f"The data has no {name!r} that fits a Normalizer of {size} numbers.")

        def start() -> None:
            if not normalizer.count.array[0]:
                # Every frame of a stack gets the same.
                normalizer.mean.array[...] = np.resize(frames.mean(0, np.float64), size)
                normalizer.variance.array[...] = np.resize(frames.var(0, np.float64), size)
                normalizer.count.array[...] = len(frames)

        return start

    def get_state(self) -> dict[str, Any]:
        return {"digest": self._digest}

    def set_state(self, state: dict[str, Any]) -> None:
        if state != self.get_state():
            raise StorageError(f"The steps in {self.name} are not those that this run began on.")
