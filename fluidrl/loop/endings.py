"""Numbers that environments report in `info` at the end of an episode, such as `is_success`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fluidrl.loop.sources.source import Source
from fluidrl.loop.values import Value


class Endings:
    """`sums` has a total and a count for each name, over the episodes since the last `take`."""

    def __init__(self, source: Source, names: Sequence[str]) -> None:
        self.names, self.sums, self._source = tuple(names), np.zeros((2, len(names))), source
        self.arrays = {"endings": self.sums} if names else {}
        self.values = [Value(name, (source.count,), "float64") for name in names]
        for value in self.values:
            source.report(value, np.nan)

    def note(self) -> None:
        source = self._source
        ended = (source.terminated.array | source.truncated.array) & ~source.idle.array
        numbers = np.array([value.array[ended] for value in self.values])
        self.sums += np.nansum(numbers, 1), np.count_nonzero(~np.isnan(numbers), 1)

    def take(self) -> np.ndarray:
        sums, self.sums[...] = self.sums.copy(), 0
        return sums

    def take_means(self) -> dict[str, float]:
        """Over the episodes that reported each."""
        rows = zip(self.names, *self.take().tolist(), strict=True) if self.names else ()
        return {name: total / count for name, total, count in rows if count}
