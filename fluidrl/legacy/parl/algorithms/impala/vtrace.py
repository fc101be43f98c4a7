"""The native V-trace, under its old name."""

from __future__ import annotations

from typing import NamedTuple

from fluidrl.algorithms.impala import vtrace
from fluidrl.graph import Variable
from fluidrl.legacy.fluid.framework import in_program
from fluidrl.legacy.unsupported import unsupported_names


class VTraceReturns(NamedTuple):
    vs: Variable
    pg_advantages: Variable


@in_program
def from_importance_weights(
    behaviour_actions_log_probs: Variable,
    target_actions_log_probs: Variable,
    discounts: Variable,
    rewards: Variable,
    values: Variable,
    bootstrap_value: Variable,
    clip_rho_threshold: float | None = 1.0,
    clip_pg_rho_threshold: float | None = 1.0,
    name: str | None = None,
) -> VTraceReturns:
    """Over [T, B] arrays with a fixed T."""
    log_ratios = target_actions_log_probs - behaviour_actions_log_probs
    steps = (log_ratios, discounts, rewards, values, bootstrap_value)
    return VTraceReturns(
        *vtrace(*steps, rho_clip=clip_rho_threshold, policy_rho_clip=clip_pg_rho_threshold)
    )


__getattr__ = unsupported_names(__name__)
