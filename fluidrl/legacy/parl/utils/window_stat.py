from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np


def _statistic(function: Callable[[Any], Any]) -> Any:
    return property(lambda self: function(self.items) if self.items else None)


class WindowStat:
    """The mean, least and greatest of the latest values, or `None` before the first."""

    def __init__(self, window_size: int) -> None:
        self.items: deque[Any] = deque(maxlen=window_size)
        self.count = 0

    def add(self, obj: Any) -> None:
        self.items.append(obj)
        self.count += 1

    mean, min, max = _statistic(np.mean), _statistic(np.min), _statistic(np.max)
