"""What every kind of environment gives a loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gymnasium as gym

from fluidrl.errors import BuildError
from fluidrl.loop.nodes import Node
from fluidrl.loop.values import Rows, Value
from fluidrl.spaces.actions import action_counts, action_form
from fluidrl.spaces.layout import MASK, ObservationLayout
from fluidrl.storage.checks import Arrays


class Source:
    """`count` environments, whose `nodes` read `action` and fill the values below.

    `frames` are true successors. Where an episode ended, `first` begins the next one. A source
    that `waits` has that frame only a step later: there the row is `idle`, and no transition.

    This class has spaces and nothing behind them, which is enough to build a loop.
    """

    waits = False
    # An environment that was made for this source, and is closed with it.
    made: gym.Env | None = None
    # The first of them, if they are plain ones that step in this process.
    first_env: gym.Env | None = None

    def __init__(
        self, count: int, observation_space: gym.Space, action_space: gym.Space, masked: bool
    ) -> None:
        self.count, self.masked = count, masked
        self.observation_space, self.action_space = observation_space, action_space
        self.frames: Rows = {
            leaf.name: Value(leaf.name, (count, *leaf.shape), leaf.dtype)
            for leaf in ObservationLayout(observation_space).leaves
        }
        if masked:
            self.frames[MASK] = Value(MASK, (count, sum(action_counts(action_space))), "float32")
        self.first: Rows = {name: value.like(count) for name, value in self.frames.items()}
        shape, dtype = action_form(action_space)
        wide = "int64" if dtype.kind != "f" else "float64" if dtype.itemsize > 4 else "float32"
        self.action = Value("action", (count, *shape), wide)
        self.reward = Value("reward", (count,), "float64")
        self.terminated, self.truncated, self.idle = (
            Value(name, (count,), "bool") for name in ("terminated", "truncated", "idle")
        )

    def start(self) -> None:
        """Begin a new episode everywhere, in `first`."""

    def report(self, value: Value, default: Any) -> None:
        """Have each step fill `value` with the entry of `info` that has its name."""
        if default is None:
            raise BuildError(f"This environment has no info[{value.name!r}].")
        value.array[...] = default

    def nodes(self, steps: Value, backend: str) -> list[Node]:
        """What one step of all environments does. It is asked for once, after every `report`."""
        return []

    def sending(self) -> list[Node]:
        """What starts a step in other processes. `nodes` then wait for its end."""
        return []

    def snapshot(self) -> Callable[[], dict[str, Any]]:
        """A function that gives the present state later. Only calling it may cost much."""
        return dict

    def restore(self, state: dict[str, Any], newest: Arrays) -> bool:
        """Go back to a state, whose latest frames were `newest`. False if that did not work.

        A state that does not fit raises `StorageError`, and changes nothing.
        """
        return True

    def close(self) -> None:
        """Close the environments and processes that were made here."""
