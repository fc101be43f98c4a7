"""Path consistency learning (Nachum et al. 2017)."""

from __future__ import annotations

from typing import Any

from fluidrl import layers
from fluidrl.algorithms.a2c import ActorCritic
from fluidrl.algorithms.traces import Trajectories
from fluidrl.graph import Variable
from fluidrl.graph.optimizer import Optimizer


class PCL(ActorCritic):
    """Makes the policy and V agree along every path, whichever policy took it.

    In a deterministic environment that leads to V = τ · logsumexp(Q / τ), for τ = `temperature`.
    """

    def __init__(
        self,
        model: Any,
        optimizer: Optimizer,
        *,
        temperature: float = 0.01,
        path_length: int = 10,
        **options: Any,
    ) -> None:
        super().__init__(model, optimizer, **options)
        self.temperature, self.path_length = temperature, path_length

    def learn(self, batch: Trajectories) -> tuple[Variable, Variable]:
        """Record one step down the mean of C² / 2. Returns that loss and the entropy.

        C = −V(s₀) + γᵈ·V(s_d) + Σ γⁱ·(rᵢ − τ·log πᵢ). A path starts at every row, and is shorter
        than `path_length` where its episode or its trajectory ends sooner.
        """
        policy, value = self.policy_and_value(batch.obs, batch.mask)
        soft_reward = batch.reward - self.temperature * policy.log_prob(batch.action)
        # In a sum of one-step errors, the values of the inner states cancel.
        errors = soft_reward + batch.discount * self.value(batch.next_obs) - value
        inconsistency = batch.discounted_sums(errors, length=self.path_length)
        loss = self.reduce(0.5 * batch.weight * inconsistency * inconsistency)
        self.optimizer.minimize(loss, self.model.parameters())
        return loss, layers.reduce_mean(batch.weight * policy.entropy())
