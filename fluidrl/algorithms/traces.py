"""Trajectories inside a program, and sums along them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from fluidrl import layers
from fluidrl.algorithms.checks import per_row
from fluidrl.graph import Variable


def later(rows: Variable, steps: int) -> Variable:
    """Row t is `rows[t + steps]`, and 0 past the end. The first axis has a fixed length."""
    nothing = layers.zeros_like(rows[:steps])
    return nothing if steps >= rows.shape[0] else layers.concat([rows[steps:], nothing], axis=0)


def traced_sums(terms: Variable, carries: Variable, length: int | None = None) -> Variable:
    """terms[t] + carries[t] · (terms[t + 1] + carries[t + 1] · (…)), to the end or `length` terms.

    Each pass doubles the span of every sum, so there are about log₂ T of them.
    """
    if length is None or length >= terms.shape[0]:
        length = 1 << (terms.shape[0] - 1).bit_length()
    sums, reach, span = terms, carries, 1
    for digit in f"{length:b}"[1:]:
        sums, reach, span = sums + reach * later(sums, span), reach * later(reach, span), 2 * span
        if digit == "1":
            sums, reach, span = (
                terms + carries * later(sums, 1),
                carries * later(reach, 1),
                span + 1,
            )
    return sums


@dataclass
class Trajectories:
    """B trajectories of `steps` transitions each. Row t · B + b is step t of trajectory b.

    `discount` is γ, or 0 after termination. `continues` is 0 where an episode ends in any way, and
    1 elsewhere. `weight` is 0 for a row that is no transition, and 1 elsewhere.
    """

    steps: int
    obs: Any
    action: Variable
    reward: Variable
    next_obs: Any
    discount: Variable
    continues: Variable
    weight: Variable
    mask: Variable | None = None
    next_mask: Variable | None = None

    def __post_init__(self) -> None:
        for name in ("reward", "discount", "continues", "weight"):
            setattr(self, name, per_row(name, getattr(self, name)))

    def discounted_sums(
        self, terms: Variable, traces: Variable | None = None, length: int | None = None
    ) -> Variable:
        """For each row, the sum of `terms` from it on, within its episode and its trajectory.

        Going on to a later row multiplies by the discount, and by that row's entry of `traces`.
        """
        carries = self._by_time(self.discount * self.continues)
        if traces is not None:
            carries = carries * later(self._by_time(traces), 1)
        return layers.reshape(traced_sums(self._by_time(terms), carries, length), [-1])

    def _by_time(self, rows: Variable) -> Variable:
        return layers.reshape(rows, [self.steps, -1])
