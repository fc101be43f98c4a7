"""A recurrent policy's state: how it is passed in, and carried from step to step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidrl.errors import FeedError
from fluidrl.experience.collector import Collector
from fluidrl.experience.layout import first_non_finite
from fluidrl.experience.state import Arrays, expect_arrays, reading

STATE, NEXT_STATE = "state", "next_state"


def initial_state(batch_size: int, size: int) -> np.ndarray:
    """The state at the start of an episode."""
    if isinstance(batch_size, bool) or not isinstance(batch_size, int | np.integer):
        raise FeedError(f"The batch size must be a whole number, not {batch_size!r}.")
    if batch_size < 1:
        raise FeedError(f"The batch size must be at least 1, not {batch_size}.")
    if not size:
        raise FeedError("This policy is not recurrent, so it has no state.")
    return np.zeros((batch_size, size), np.float32)


def state_feed(state: Any, size: int, feeds: Arrays) -> np.ndarray:
    """A checked copy of the state that goes with a batch of observations."""
    if not size:
        raise FeedError(f"This policy is not recurrent, and takes no {STATE!r}.")
    if state is None:
        raise FeedError(
            f"This policy is recurrent, and needs its {STATE!r}. Start an episode with state = "
            "policy.initial_state(batch_size), then call "
            "actions, state = policy.predict(observations, state=state)."
        )
    shape = (len(next(iter(feeds.values()))), size)
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(state).astype(np.float32, order="C", casting="same_kind")
    except (TypeError, ValueError):
        raise FeedError(f"{STATE!r} must be numbers of shape {list(shape)}.") from None
    if array.shape != shape:
        raise FeedError(f"{STATE!r} must have shape {list(shape)}, not {list(array.shape)}.")
    if first_non_finite({STATE: array}):
        raise FeedError(f"{STATE!r} holds NaN or infinity.")
    return array


class CarriedState:
    """The state that goes with each of a collector's `observations`."""

    def __init__(self, collector: Collector, size: int) -> None:
        self._collector = collector
        self._values = initial_state(collector.num_envs, size)

    @property
    def values(self) -> np.ndarray:
        return np.zeros_like(self._values) if self._collector.interrupted else self._values

    def advance(self, after: np.ndarray, ended: Sequence[int]) -> None:
        """Take the state after a step. `after` itself stays, to value the step's successors."""
        self._values = after.copy() if ended else after
        for env in ended:
            self._values[env] = 0.0

    def get_state(self) -> dict[str, Any]:
        return {"values": self.values}

    def set_state(self, state: dict[str, Any]) -> None:
        with reading("recurrent state"):
            expect_arrays(state, self.get_state())
        self._values = np.array(state["values"])
