"""Fixed and random assignment, and the exact blocking of the former."""

from __future__ import annotations

import numpy as np

from fluidrl.envs.channels.environment import Observation
from fluidrl.envs.channels.grid import Grid
from fluidrl.errors import SettingsError


def erlang_b(load: float, channels: int) -> float:
    """The share of calls that `channels` lines block, for a load of rate × mean duration."""
    blocking = 1.0
    for count in range(1, channels + 1):
        blocking = load * blocking / (count + load * blocking)
    return blocking


class FixedAssignment:
    """Each cell keeps to its group's channels, so the network must have `may_refuse`."""

    def __init__(self, grid: Grid) -> None:
        groups, channels = grid.reuse_groups(), grid.settings.channels
        count = groups.max() + 1
        if channels < count:
            raise SettingsError(
                f"Fixed assignment needs a channel for each of its {count} groups, but 'channels' "
                f"is {channels}."
            )
        # The last action blocks the call. Being last, it is taken only if nothing else can be.
        self._own = np.ones((len(groups), channels + 1), np.int8)
        self._own[:, :-1] = groups[:, None] == np.arange(channels) * count // channels

    def act(self, observation: Observation, mask: np.ndarray, reward: float) -> int:
        return int((mask & self._own[observation["cell"]]).argmax())


class RandomAssignment:
    """Assigns any eligible channel and frees any busy one, each as likely as another."""

    def __init__(self, seed: int) -> None:
        # The traffic is drawn from the seed itself, and choices must not follow it.
        self._generator = np.random.default_rng(seed).spawn(1)[0]

    def act(self, observation: Observation, mask: np.ndarray, reward: float) -> int:
        (channels,) = mask[:-1].nonzero()
        if not len(channels):
            return len(mask) - 1
        return int(channels[int(self._generator.random() * len(channels))])
