"""Hold Ctrl-C and SIGTERM back until the run has saved."""

from __future__ import annotations

import signal
import threading
import time
from types import FrameType
from typing import Any

# `timeout` and some shells send one signal twice at once, to the process and to its group.
_SECONDS_TO_INSIST = 1.0


class DeferredSignals:
    """Inside the block a signal only sets `received`; it takes its usual effect on leaving.

    A second one takes effect at once, so that a hung environment can still be stopped.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self._received_at = 0.0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> DeferredSignals:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        if self.received is not None and error_type is None:
            self._deliver(self.received, None)

    def poll(self) -> bool:
        """Say whether a signal is waiting, and win back handlers that native code has replaced."""
        for number in self._previous:
            signal.signal(number, self._handle)
        return self.received is not None

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self.received, self._received_at = number, time.monotonic()
        elif time.monotonic() - self._received_at > _SECONDS_TO_INSIST:
            self._deliver(number, frame)

    def _deliver(self, number: int, frame: FrameType | None) -> None:
        if not callable(self._previous[number]):
            raise SystemExit(128 + number)
        self._previous[number](number, frame)
