"""PPO for continuous actions, with a clipped ratio or a KL penalty."""

from __future__ import annotations

import copy
from typing import Any

from fluidrl import layers
from fluidrl.algorithms.checks import per_row
from fluidrl.graph import Variable
from fluidrl.legacy.fluid.framework import in_program
from fluidrl.legacy.fluid.optimizer import Adam
from fluidrl.legacy.parl.algorithm import Algorithm, forwarded
from fluidrl.legacy.parl.algorithms.builtin import keep_numbers, takes_hyperparas
from fluidrl.models.distributions import Gaussian


def _policy(model: Any, obs: Any, frozen: bool = False) -> Gaussian:
    means, log_variances = (layers.stop_gradient(x) if frozen else x for x in model.policy(obs))
    return Gaussian(means, 0.5 * log_variances)


class PPO(Algorithm):
    """`model.policy(obs)` gives the means, and log variances that all states share."""

    policy_lr: float
    value_lr: float
    epsilon: float

    @takes_hyperparas
    def __init__(
        self,
        model: Any,
        act_dim: Any = None,
        policy_lr: Any = None,
        value_lr: Any = None,
        epsilon: float = 0.2,
    ) -> None:
        keep_numbers(self, act_dim=act_dim, policy_lr=policy_lr, value_lr=value_lr, epsilon=epsilon)
        self.model, self.old_policy_model = model, copy.deepcopy(model.policy_model)

    def predict(self, obs: Any) -> Variable:
        return self.model.policy(obs)[0]

    def sample(self, obs: Any) -> Variable:
        return self.model.policy_sample(obs)

    @in_program
    def policy_learn(
        self, obs: Any, actions: Variable, advantages: Variable, beta: Any = None
    ) -> tuple[Variable, Variable]:
        """With `beta`, the KL divergence is penalised instead. Returns the loss and the KL."""
        old, new = _policy(self.old_policy_model, obs, frozen=True), _policy(self.model, obs)
        divergence = layers.reduce_mean(old.kl(new))
        ratio = layers.exp(new.log_prob(actions) - old.log_prob(actions))
        advantages = per_row("advantages", advantages)
        if beta is None:
            limited = layers.clip(ratio, 1.0 - self.epsilon, 1.0 + self.epsilon)
            gains = layers.elementwise_min(advantages * ratio, advantages * limited)
            loss = -layers.reduce_mean(gains)
        else:
            loss = divergence * beta - layers.reduce_mean(advantages * ratio)
        Adam(self.policy_lr).minimize(loss)
        return loss, divergence

    def value_predict(self, obs: Any) -> Variable:
        return self.model.value(obs)

    @in_program
    def value_learn(self, obs: Any, val: Variable) -> Variable:
        loss = layers.mse_loss(
            per_row("model.value(obs)", self.model.value(obs)), per_row("val", val)
        )
        Adam(self.value_lr).minimize(loss)
        return loss

    def sync_old_policy(self, gpu_id: int | None = None) -> None:
        self.model.policy_model.sync_weights_to(self.old_policy_model)

    define_policy_learn = forwarded("policy_learn")
    define_value_predict = forwarded("value_predict")
    define_value_learn = forwarded("value_learn")
