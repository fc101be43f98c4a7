"""Learning quantiles of the return: QR-DQN (Dabney et al. 2018), TQC (Kuznetsov et al. 2020)."""

from __future__ import annotations

from typing import Any

from fluidrl import layers
from fluidrl.algorithms.checks import per_row
from fluidrl.algorithms.ddpg import each_critic
from fluidrl.algorithms.distributional import DistributionalDQN, numbered
from fluidrl.algorithms.dqn import QBatch
from fluidrl.algorithms.sac import SAC
from fluidrl.errors import BuildError
from fluidrl.graph import Variable, current_program


def quantile_losses(quantiles: Variable, samples: Variable, kappa: float = 1.0) -> Variable:
    """The quantile Huber loss [B, N] of `quantiles` [B, N], as a mean over `samples` [B, M].

    Quantile i, from 1, is that at (2i − 1) / 2N. With a `kappa` of 0 the loss is not smoothed.
    """
    count = quantiles.shape[1]
    levels = ((numbered(count) + 0.5) / count)[None]
    # The quantiles lie along the last axis, so that a sum over samples adds whole vectors.
    errors = layers.stop_gradient(samples[:, :, None] - quantiles[:, None])
    lean = layers.where(errors < 0, 1.0 - levels[None], levels[None])
    slopes = layers.clip(errors / kappa, -1.0, 1.0) if kappa else layers.sign(errors)
    losses = layers.reduce_mean(lean * slopes * (errors - 0.5 * kappa * slopes), dim=1)
    # The gradient is known, and one made by the chain rule would go over all pairs again.
    gradients = -layers.reduce_mean(lean * slopes, dim=1)
    return losses + gradients * (quantiles - layers.stop_gradient(quantiles))


class QRDQN(DistributionalDQN):
    """`model.value(obs)` is [B, actions, N]: quantiles of each action's return.

    The other arguments are DQN's. The errors that `learn` returns are each row's loss.
    """

    def __init__(self, model: Any, optimizer: Any, *, kappa: float = 1.0, **options: Any) -> None:
        super().__init__(model, optimizer, **options)
        self.kappa = kappa

    def expected(self, outputs: Variable) -> Variable:
        return layers.reduce_mean(outputs, dim=-1)

    def row_losses(self, taken: Variable, following: Variable, batch: QBatch) -> Variable:
        samples = batch.reward[:, None] + batch.discount[:, None] * following
        return layers.reduce_sum(quantile_losses(taken, samples, self.kappa), dim=1)


class TQC(SAC):
    """SAC whose `model.value(obs, action)` has [B, N] quantiles for each critic.

    The target pools those of all critics, and leaves out the highest `dropped` for each critic.
    """

    def __init__(self, model: Any, *optimizers: Any, dropped: int = 2, **options: Any) -> None:
        super().__init__(model, *optimizers, **options)
        self.dropped = dropped

    def _quantiles(self, model: Any, obs: Any, action: Variable) -> list[Variable]:
        critics = each_critic(model.value(obs, action))
        for each in critics:
            if not isinstance(each, Variable) or each.ndim != 2 or each.shape[1] <= self.dropped:
                raise BuildError(
                    "model.value(obs, action) must give [B, N] for each critic, with more "
                    f"quantiles than the {self.dropped} that are dropped, not {each!r}."
                )
        return critics

    def actor_value(self, obs: Any, action: Variable) -> Variable:
        """The mean of all quantiles."""
        return layers.reduce_mean(layers.concat(self._quantiles(self.model, obs, action), 1), dim=1)

    def critic_learn(
        self,
        obs: Any,
        action: Variable,
        reward: Variable,
        next_obs: Any,
        discount: Variable,
        weight: Variable | None = None,
    ) -> tuple[Variable, Variable]:
        """Record one update of the critics. Returns the loss, and each row's part in it."""
        next_action, log_prob = self.sample(next_obs)
        critics = self._quantiles(self.target_model, next_obs, next_action)
        pooled = layers.sort(layers.concat(critics, axis=1))
        kept = pooled[:, : pooled.shape[1] - self.dropped * len(critics)]
        soft = kept - (self.entropy_weight() * log_prob)[:, None]
        samples = per_row("reward", reward)[:, None] + per_row("discount", discount)[:, None] * soft
        own = self._quantiles(self.model, obs, action)
        current_program().diagnostics["mean_q"] = lambda: layers.reduce_mean(own[0])
        parts = [quantile_losses(each, samples) for each in own]
        losses = layers.reduce_mean(layers.concat(parts, axis=1), dim=1)
        loss = layers.reduce_mean(losses if weight is None else losses * per_row("weight", weight))
        self.critic_optimizer.minimize(loss, self.critic_parameters())
        return loss, losses
