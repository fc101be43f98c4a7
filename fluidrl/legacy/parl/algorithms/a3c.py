"""The advantage actor-critic. Its losses are sums over the batch."""

from __future__ import annotations

from typing import Any

from fluidrl.graph import Variable
from fluidrl.legacy.fluid import layers
from fluidrl.legacy.fluid.clip import GradientClipByGlobalNorm
from fluidrl.legacy.fluid.optimizer import Adam
from fluidrl.legacy.parl.algorithm import Algorithm
from fluidrl.legacy.parl.algorithms.builtin import keep_numbers, takes_hyperparas
from fluidrl.legacy.parl.policy_distribution import CategoricalDistribution


class SummedLosses:
    """The entropy is added, so a negative `entropy_coeff` encourages it."""

    def __init__(
        self,
        log_probs: Variable,
        advantages: Variable,
        errors: Variable,
        entropies: Variable,
        vf_loss_coeff: Any,
        entropy_coeff: Any,
    ) -> None:
        self.pi_loss = -layers.reduce_sum(log_probs * advantages)
        self.vf_loss = 0.5 * layers.reduce_sum(layers.square(errors))
        self.entropy = layers.reduce_sum(entropies)
        total = self.pi_loss + self.vf_loss * vf_loss_coeff + self.entropy * entropy_coeff
        self.total_loss = layers.reshape(total, [1])

    def descend(self, learning_rate: Any) -> None:
        Adam(learning_rate, grad_clip=GradientClipByGlobalNorm(40.0)).minimize(self.total_loss)


class DiscreteActorCritic(Algorithm):
    """The model has `policy(obs)`, which gives logits, and `value(obs)`."""

    vf_loss_coeff: float

    def predict(self, obs: Any) -> Variable:
        return layers.argmax(self.model.policy(obs), 1)


class A3C(DiscreteActorCritic):
    @takes_hyperparas
    def __init__(self, model: Any, vf_loss_coeff: Any = None) -> None:
        keep_numbers(self, vf_loss_coeff=vf_loss_coeff)
        self.model = model

    def learn(
        self,
        obs: Any,
        actions: Variable,
        advantages: Variable,
        target_values: Variable,
        learning_rate: Any,
        entropy_coeff: Any,
    ) -> tuple[Variable, Variable, Variable, Variable]:
        """Returns the total, policy and value losses, and the entropy."""
        policy = CategoricalDistribution(self.model.policy(obs))
        terms = (policy.logp(actions), advantages, self.model.value(obs) - target_values)
        losses = SummedLosses(*terms, policy.entropy(), self.vf_loss_coeff, entropy_coeff)
        losses.descend(learning_rate)
        return losses.total_loss, losses.pi_loss, losses.vf_loss, losses.entropy

    def sample(self, obs: Any) -> tuple[Variable, Variable]:
        logits, values = self.model.policy_and_value(obs)
        return CategoricalDistribution(logits).sample(), values

    def value(self, obs: Any) -> Variable:
        return self.model.value(obs)
