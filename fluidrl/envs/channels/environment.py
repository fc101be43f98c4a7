"""The event-driven simulator, as a Gymnasium environment."""

from __future__ import annotations

import enum
import heapq
import operator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from fluidrl.envs.channels.grid import Grid, Occupancy
from fluidrl.envs.channels.settings import NetworkSettings
from fluidrl.envs.channels.traffic import Traffic
from fluidrl.errors import FluidError, SettingsError

Observation = dict[str, Any]
# Its time and cell, the cell that the call moves to, and the call's end there.
_Departure = tuple[float, int, int, float]


class Event(enum.IntEnum):
    """What the agent is asked about."""

    NEW_CALL = 0
    HANDOFF = 1
    DEPARTURE = 2


_NEW_CALL, _HANDOFF, _DEPARTURE = map(int, Event)


class IneligibleActionError(FluidError, ValueError):
    """The action is not one that the present event allows."""


class Blocking(NamedTuple):
    """Counts since the reset. A share of no calls is 0."""

    events: int
    hours: float
    new_calls: int
    blocked_new_calls: int
    handoffs: int
    blocked_handoffs: int

    @property
    def new_blocking(self) -> float:
        return self.blocked_new_calls / max(self.new_calls, 1)

    @property
    def handoff_blocking(self) -> float:
        return self.blocked_handoffs / max(self.handoffs, 1)

    def since(self, earlier: Blocking) -> Blocking:
        """The counts of the time between two readings."""
        return Blocking(*map(operator.sub, self, earlier))


class _AllowedActions(spaces.Discrete):
    """Samples what the present event allows, so that tools which know no masks can step."""

    allowed: np.ndarray | None = None

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        if mask is None and probability is None:
            mask = self.allowed
        return super().sample(mask, probability)


class ChannelAllocation(gym.Env):
    """One step is one event in one cell: a new call, a hand-off into it, or a departure.

    The action is the channel to assign or to free, or the number of channels to block the call.
    The reward is the number of calls in progress. The keywords are those of `NetworkSettings`.
    """

    action_space: _AllowedActions
    # The present event, and how its call leaves the cell, now or later.
    _event: int
    _cell: int
    _time: float
    _departure: _Departure

    def __init__(self, render_mode: None = None, **settings: Any) -> None:
        if render_mode is not None:
            raise SettingsError(f"ChannelAllocation has no render_mode {render_mode!r}.")
        self.settings = chosen = NetworkSettings.from_mapping(settings)
        self.grid = Grid(chosen)
        self._shape = shape = (chosen.rows, chosen.columns, chosen.channels)
        most = np.full((chosen.cells, chosen.channels + 1), chosen.channels, np.float32)
        most[:, :-1] = max(self.grid.reach.sum(axis=1).max(), 1)
        self.observation_space = spaces.Dict(
            busy=spaces.Box(0, 1, shape, np.uint8),
            # Users that keep the reuse distance from each other: at most six fit around a cell.
            interference=spaces.Box(0, 6, shape, np.uint8),
            features=spaces.Box(0, most.reshape(*shape[:2], -1)),
            cell=spaces.Discrete(chosen.cells),
            event=spaces.Discrete(len(Event)),
            destination=spaces.Discrete(chosen.cells + 1),
        )
        self.action_space = _AllowedActions(chosen.channels + 1)
        self._allowed: np.ndarray | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start with no call in progress."""
        super().reset(seed=seed)
        self.occupancy = Occupancy(self.grid)
        self._traffic = Traffic(self.grid, self.np_random)
        self._next_call = self._traffic.next_call()
        # A heap. It holds no channels: whichever one the agent frees, the call that was on it
        # takes over the channel of the call that left.
        self._departures: list[_Departure] = []
        self._seen, self._blocked = [0] * len(Event), [0] * len(Event)
        self._take_next_event()
        return self._observe()

    @property
    def blocking(self) -> Blocking:
        """How many calls have been offered and blocked since the reset."""
        (new, moved, _), (blocked_new, blocked_moved, _) = self._seen, self._blocked
        return Blocking(sum(self._seen), self._time / 60, new, blocked_new, moved, blocked_moved)

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        channel, event, nowhere = self._checked(action), self._event, self.settings.cells
        self._seen[event] += 1
        if event == _DEPARTURE:
            self.occupancy.free(self._cell, channel)
        elif channel == self.settings.channels:
            self._blocked[event] += 1
        else:
            self.occupancy.assign(self._cell, channel)
            heapq.heappush(self._departures, self._departure)
        _, _, destination, end = self._departure
        if event == _DEPARTURE and destination != nowhere:
            self._event, self._cell = _HANDOFF, destination
            self._departure = (end, destination, nowhere, end)
        else:
            self._take_next_event()
        observation, info = self._observe()
        return observation, float(self.occupancy.calls), False, False, info

    def _take_next_event(self) -> None:
        start, cell, end, destination, last_end = self._next_call
        if self._departures and self._departures[0][0] <= start:
            self._event, self._departure = _DEPARTURE, heapq.heappop(self._departures)
            self._time, self._cell, _, _ = self._departure
        else:
            self._event, self._departure = _NEW_CALL, (end, cell, destination, last_end)
            self._time, self._cell = start, cell
            self._next_call = self._traffic.next_call()

    def _observe(self) -> tuple[Observation, dict[str, Any]]:
        occupancy, settings, cell, shape = self.occupancy, self.settings, self._cell, self._shape
        allowed = np.zeros(settings.channels + 1, np.int8)
        if self._event == _DEPARTURE:
            allowed[:-1], destination = occupancy.busy[cell], self._departure[2]
        else:
            allowed[:-1], destination = np.logical_not(occupancy.interference[cell]), settings.cells
            allowed[-1] = settings.may_refuse or occupancy.features.item(cell, -1) == 0
        self._allowed = self.action_space.allowed = allowed
        observation = {
            "busy": occupancy.busy.reshape(shape).copy(),
            "cell": cell,
            "destination": destination,
            "event": self._event,
            "features": occupancy.features.reshape(shape[0], shape[1], -1).copy(),
            "interference": occupancy.interference.reshape(shape).copy(),
        }
        return observation, {"action_mask": allowed.copy()}

    def _checked(self, action: Any) -> int:
        if self._allowed is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        try:
            channel = operator.index(action)
        except TypeError:
            channel = -1
        if 0 <= channel <= self.settings.channels and self._allowed[channel]:
            return channel
        event = Event(self._event).name.lower().replace("_", " ")
        raise IneligibleActionError(
            f"Action {action if channel >= 0 else repr(action)} is not eligible for the {event} in "
            f"cell {self._cell}: {self._objection(channel)}."
        )

    def _objection(self, channel: int) -> str:
        block = self.settings.channels
        if not 0 <= channel <= block:
            return f"an action is a whole number from 0 to {block}"
        if self._event == _DEPARTURE:
            busy = np.flatnonzero(self.occupancy.busy[self._cell]).tolist()
            return f"it must free one of the cell's channels, {busy}"
        if channel == block:
            return "it blocks the call although a channel is eligible, which needs may_refuse=True"
        users = np.flatnonzero(self.occupancy.busy[:, channel] & self.grid.near[self._cell])
        return f"cell {users[0]}, within the reuse distance, is using channel {channel}"
