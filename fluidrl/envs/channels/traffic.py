"""The calls that the network is offered."""

from __future__ import annotations

import numpy as np

from fluidrl.envs.channels.grid import Grid

# Its start and its cell, its end there, the cell that it moves to, and its end in that one.
Call = tuple[float, int, float, int, float]

_BLOCK = 1024


class Traffic:
    """Poisson arrivals with exponential durations, on a clock in minutes.

    A call's whole life is drawn before anyone decides on it, so a seed gives every agent the same
    calls. One that does not move has the number of cells as its destination.
    """

    def __init__(self, grid: Grid, generator: np.random.Generator) -> None:
        self._settings, self._generator = grid.settings, generator
        rates = grid.settings.rates
        self._mean_gap, self._shares = 60.0 / rates.sum(), rates / rates.sum()
        adjacent = grid.distance == 1
        self._neighbours = np.argsort(~adjacent, axis=1, kind="stable")[:, :6]
        self._neighbour_counts = adjacent.sum(axis=1)
        self._clock = 0.0
        self._calls: list[Call] = []

    def next_call(self) -> Call:
        if not self._calls:
            self._draw()
        return self._calls.pop()

    def _draw(self) -> None:
        settings, generator = self._settings, self._generator
        gaps, stays, later_stays = generator.standard_exponential((3, _BLOCK))
        moves, ways = generator.random((2, _BLOCK))
        cells = generator.choice(settings.cells, _BLOCK, p=self._shares)
        starts = self._clock + np.cumsum(gaps * self._mean_gap)
        ends = starts + stays * settings.call_minutes
        neighbours = self._neighbours[cells, (ways * self._neighbour_counts[cells]).astype(int)]
        destinations = np.where(moves < settings.handoff, neighbours, settings.cells)
        columns = starts, cells, ends, destinations, ends + later_stays * settings.handoff_minutes
        self._clock = starts[-1]
        self._calls = list(zip(*(column[::-1].tolist() for column in columns), strict=True))
