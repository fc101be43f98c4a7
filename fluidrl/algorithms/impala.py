"""IMPALA's learner (Espeholt et al. 2018): an actor-critic that corrects for lag with V-trace."""

from __future__ import annotations

from typing import Any, NamedTuple

from fluidrl import layers
from fluidrl.algorithms.a2c import ActorCritic, Losses, policy_gradient_loss, value_loss
from fluidrl.algorithms.checks import per_row
from fluidrl.algorithms.traces import traced_sums
from fluidrl.errors import BuildError
from fluidrl.graph import Variable
from fluidrl.graph.optimizer import Optimizer


class VTrace(NamedTuple):
    """Targets for the value, and advantages for the policy. No gradient flows through either."""

    returns: Variable
    advantages: Variable


def _later(rows: Variable, tail: Variable) -> Variable:
    """`rows` moved earlier in time, with `tail` filling the end."""
    steps = tail.shape[0]
    return tail if steps == rows.shape[0] else layers.concat([rows[steps:], tail], axis=0)


def vtrace(
    log_ratios: Variable,
    discounts: Variable,
    rewards: Variable,
    values: Variable,
    bootstrap_value: Variable,
    *,
    rho_clip: float | None = 1.0,
    policy_rho_clip: float | None = 1.0,
    trace_decay: float = 1.0,
) -> VTrace:
    """V-trace over [T, B] arrays with a fixed T. `bootstrap_value`, [B], follows the last step.

    `log_ratios` is log π − log μ of the actions taken. A discount of 0 ends a trace. The clips
    limit the ratio in the returns and in the advantages; `None` is no limit.
    """
    if values.shape[0] < 1:
        raise BuildError(f"vtrace: the time axis of {values!r} needs a fixed length.")
    last = layers.unsqueeze(bootstrap_value, 0)
    for array in (log_ratios, discounts, rewards):
        if array.ndim != values.ndim or array.shape[0] != values.shape[0]:
            raise BuildError(f"vtrace: {array!r} must be shaped like the values, {values!r}.")
    if last.ndim != values.ndim:
        raise BuildError(f"vtrace: {bootstrap_value!r} must be shaped like a step of {values!r}.")
    ratios = layers.exp(log_ratios)

    def limited(limit: float | None) -> Variable:
        return ratios if limit is None else layers.elementwise_min(ratios, limit)

    def errors(estimates: Variable) -> Variable:
        return rewards + discounts * _later(estimates, last) - values

    carries = trace_decay * discounts * limited(1.0)
    returns = values + traced_sums(limited(rho_clip) * errors(values), carries)
    advantages = limited(policy_rho_clip) * errors(returns)
    return VTrace(layers.stop_gradient(returns), layers.stop_gradient(advantages))


def _standardized(values: Variable, weight: Variable) -> Variable:
    """Weighted mean 0 and deviation 1, for weights of mean 1. A lone value is left as it is."""
    centered = values - layers.reduce_mean(weight * values)
    spread = layers.sqrt(layers.reduce_mean(weight * centered * centered))
    return layers.where(
        layers.reduce_sum(layers.sign(weight)) > 1, centered / (spread + 1e-8), values
    )


class IMPALA(ActorCritic):
    """Learns from trajectories of `steps` steps each. See `vtrace` for the clips and the decay."""

    def __init__(
        self,
        model: Any,
        optimizer: Optimizer,
        *,
        steps: int,
        rho_clip: float | None = 1.0,
        policy_rho_clip: float | None = 1.0,
        trace_decay: float = 1.0,
        normalize_advantages: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(model, optimizer, **options)
        self.steps, self.trace_decay = steps, trace_decay
        self.rho_clip, self.policy_rho_clip = rho_clip, policy_rho_clip
        self.normalize_advantages = normalize_advantages

    def learn(
        self,
        obs: Any,
        action: Variable,
        old_log_prob: Variable,
        reward: Variable,
        discount: Variable,
        *,
        weight: Variable | None = None,
        mask: Variable | None = None,
    ) -> tuple[Losses, Variable]:
        """Record one step. Returns the losses, and the mean |log π − log μ|, a measure of lag.

        Row t · B + b is step t of trajectory b. Where a trace is cut short, by a time limit or at
        the last step, `reward` includes the discounted value of the successor and `discount` is 0.
        `weight` gives the rows' shares of the loss.
        """
        policy, value = self.policy_and_value(obs, mask)
        log_prob = policy.log_prob(action)
        log_ratio = log_prob - per_row("old_log_prob", old_log_prob)
        rows = log_ratio, per_row("discount", discount), per_row("reward", reward), value
        log_ratios, discounts, rewards, values = (layers.reshape(x, [self.steps, -1]) for x in rows)
        targets = vtrace(
            log_ratios,
            discounts,
            rewards,
            values,
            layers.zeros_like(layers.reshape(values[:1], [-1])),
            rho_clip=self.rho_clip,
            policy_rho_clip=self.policy_rho_clip,
            trace_decay=self.trace_decay,
        )
        returns, advantage = (layers.reshape(target, [-1]) for target in targets)
        weight = layers.ones_like(value) if weight is None else per_row("weight", weight)
        weight = weight / layers.reduce_mean(weight)
        if self.normalize_advantages:
            advantage = _standardized(advantage, weight)
        losses = self.descend(
            weight * policy_gradient_loss(log_prob, advantage),
            weight * value_loss(value, returns),
            weight * policy.entropy(),
        )
        return losses, layers.reduce_mean(weight * layers.abs(log_ratio))
