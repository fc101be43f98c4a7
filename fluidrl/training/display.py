"""Progress on standard error: a bar on a terminal, plain lines elsewhere."""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_SECONDS_BETWEEN_LINES = 5.0
_SHOWN = {
    "return": "episode_return",
    "evaluation": "eval_return",
    "lag": "policy_lag",
    "queue": "queue_depth",
    "restarts": "actor_restarts",
}


class Display:
    def __init__(self, start: int, total: int, quiet: bool) -> None:
        self._start, self._total, self._quiet = start, total, quiet
        self._began = self._last_line = time.monotonic()
        self._returns: dict[str, str] = {}
        self._bar: Any = None
        if not quiet and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(total=total, initial=start, unit="step", dynamic_ncols=True)

    def say(self, message: str) -> None:
        if self._bar is not None:
            self._bar.write(message, file=sys.stderr)
        elif not self._quiet:
            # A closed pipe or terminal is no reason to lose a run.
            with suppress(OSError):
                print(message, file=sys.stderr, flush=True)

    def update(self, steps: int, row: Mapping[str, float]) -> None:
        if self._quiet:
            return
        for label, column in _SHOWN.items():
            if column in row:
                self._returns[label] = f"{row[column]:.5g}"
        now = time.monotonic()
        if self._bar is not None:
            self._bar.set_postfix(self._returns, refresh=False)
            self._bar.update(min(steps, self._total) - self._bar.n)
        elif "eval_return" in row or now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            rate = (steps - self._start) / (now - self._began)
            returns = "".join(f"  {label} {value}" for label, value in self._returns.items())
            self.say(f"step {steps:,}/{self._total:,}{returns}  {rate:,.0f} steps/s")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
