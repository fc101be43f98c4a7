from __future__ import annotations

import time

from fluidrl.legacy.parl.utils.window_stat import WindowStat


class TimeStat(WindowStat):
    """Statistics of the seconds that the latest `with` blocks took."""

    def __init__(self, window_size: int = 1) -> None:
        super().__init__(window_size)
        self.time_samples = self

    def __enter__(self) -> None:
        self._began = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self.add(time.perf_counter() - self._began)
