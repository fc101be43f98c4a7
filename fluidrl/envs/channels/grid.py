"""A rhombus of hexagonal cells, and which channels are in use in it."""

from __future__ import annotations

import numpy as np

from fluidrl.envs.channels.settings import NetworkSettings


class Grid:
    """Tables over pairs of cells. A cell is `near` itself, but not within its own `reach`."""

    def __init__(self, settings: NetworkSettings) -> None:
        self.settings = settings
        self.row, self.column = np.divmod(np.arange(settings.cells), settings.columns)
        down, across = self.row[:, None] - self.row, self.column[:, None] - self.column
        self.distance = (abs(down) + abs(across) + abs(down + across)) // 2
        # Cells that cannot share a channel, and cells whose calls count in each other's features.
        self.near = self.distance <= settings.reuse_distance
        self.reach = (self.distance > 0) & (self.distance <= 2 * settings.reuse_distance)

    def reuse_groups(self) -> np.ndarray:
        """Each cell's group in the tightest regular pattern that keeps groups' cells apart.

        With a reuse distance of 2 there are seven, and the group is (row + 3 · column) mod 7.
        """
        apart = self.settings.reuse_distance + 1
        i, j = apart // 2, apart - apart // 2
        size = i * i + i * j + j * j
        # A group repeats along (i, j) and along that step turned by 60°.
        first = (self.column * i - self.row * j) % size
        second = (self.row * (i + j) + self.column * j) % size
        keys = (first * size + second).tolist()
        order = dict.fromkeys(keys[cell] for cell in np.lexsort((self.row, self.column)))
        number = {key: index for index, key in enumerate(order)}
        return np.array([number[key] for key in keys])


class Occupancy:
    """The channels in use, and what follows from them. A change touches one channel's column.

    `interference[cell, channel]` counts the channel's users near the cell, so 0 means eligible.
    `features[cell]` counts each channel's users within reach, and then the eligible channels.
    """

    def __init__(self, grid: Grid) -> None:
        cells, channels = grid.settings.cells, grid.settings.channels
        self.busy = np.zeros((cells, channels), np.uint8)
        self.interference = np.zeros((cells, channels), np.uint8)
        self.features = np.zeros((cells, channels + 1), np.float32)
        self.features[:, -1] = channels
        self.calls = 0
        # Lists of views, since slicing at every event would cost as much as the arithmetic.
        self._near = list(grid.near.astype(np.uint8))
        self._reach = list(grid.reach.astype(np.float32))
        self._make_views()

    def assign(self, cell: int, channel: int) -> None:
        """Start a call on a channel that is eligible in the cell."""
        near, interference = self._near[cell], self._interference[channel]
        self._eligible -= interference < near
        interference += near
        self._users[channel] += self._reach[cell]
        self.busy[cell, channel] = 1
        self.calls += 1

    def free(self, cell: int, channel: int) -> None:
        """End the cell's call on a channel."""
        near, interference = self._near[cell], self._interference[channel]
        interference -= near
        self._eligible += interference < near
        self._users[channel] -= self._reach[cell]
        self.busy[cell, channel] = 0
        self.calls -= 1

    def __getstate__(self) -> dict[str, object]:
        """A copied view would no longer share its array's memory, so copies make their own."""
        views = ("_interference", "_users", "_eligible")
        return {name: value for name, value in vars(self).items() if name not in views}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._make_views()

    def _make_views(self) -> None:
        self._interference = list(self.interference.T)
        *self._users, self._eligible = self.features.T
