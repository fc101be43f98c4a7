"""Values that follow a step count."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from fluidrl.legacy.parl.utils.utils import ArgumentError
from fluidrl.legacy.unsupported import unsupported_names


def _positive(steps: Any) -> Any:
    if not steps > 0:
        raise ArgumentError(f"A number of steps must be positive, not {steps}.")
    return steps


class PiecewiseScheduler:
    """Takes `(step, value)` pairs. As in PARL, one call moves on by at most one pair."""

    def __init__(self, scheduler_list: Sequence[tuple[int, Any]]) -> None:
        if not scheduler_list or any(a[0] >= b[0] for a, b in pairwise(scheduler_list)):
            raise ArgumentError(f"A schedule needs rising steps, not {scheduler_list}.")
        self.scheduler_list = scheduler_list
        self.cur_step = self.cur_index = 0

    @property
    def cur_value(self) -> Any:
        return self.scheduler_list[self.cur_index][1]

    def step(self, step_num: int = 1) -> Any:
        self.cur_step += _positive(step_num)
        ahead = self.scheduler_list[self.cur_index + 1 :]
        if ahead and ahead[0][0] <= self.cur_step:
            self.cur_index += 1
        return self.cur_value


class LinearDecayScheduler:
    """Falls from `start_value` to zero over `max_steps`."""

    def __init__(self, start_value: float, max_steps: int) -> None:
        self.start_value, self.max_steps, self.cur_step = start_value, _positive(max_steps), 0

    def step(self, step_num: int = 1) -> float:
        self.cur_step = min(self.max_steps, self.cur_step + _positive(step_num))
        return self.start_value * (1 - self.cur_step / self.max_steps)


__getattr__ = unsupported_names(__name__)
