"""Returns and advantages of one trajectory."""

from __future__ import annotations

from typing import Any

import numpy as np

from fluidrl.legacy.unsupported import unsupported_names


def calc_discount_sum_rewards(rewards: Any, gamma: float) -> np.ndarray:
    sums = np.array(rewards, dtype=np.float64)
    for step in reversed(range(len(sums) - 1)):
        sums[step] += gamma * sums[step + 1]
    return sums


def calc_gae(rewards: Any, values: Any, next_value: Any, gamma: float, lam: float) -> np.ndarray:
    rewards, values = np.ravel(rewards), np.ravel(values)
    errors = rewards + gamma * np.append(values[1:], next_value) - values
    return calc_discount_sum_rewards(errors, gamma * lam)


__getattr__ = unsupported_names(__name__)
