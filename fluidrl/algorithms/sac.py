"""Soft actor-critic, with a fixed or a learned entropy weight (Haarnoja et al. 2018)."""

from __future__ import annotations

import math
from typing import Any

from fluidrl import layers
from fluidrl.algorithms.ddpg import DDPG, lowest_value
from fluidrl.errors import BuildError
from fluidrl.graph import Variable
from fluidrl.graph.initializer import Constant
from fluidrl.graph.optimizer import Optimizer
from fluidrl.models.distributions import SquashedGaussian


class SAC(DDPG):
    """`model.policy(obs)` is `(mean, log_std)` before the tanh; `model.value` gives two critics.

    With an `alpha_optimizer`, the entropy weight starts at `alpha` and moves so that the policy's
    entropy approaches `target_entropy`, which is −1 for each action dimension by default.
    """

    def __init__(
        self,
        model: Any,
        actor_optimizer: Optimizer,
        critic_optimizer: Optimizer,
        *,
        tau: float = 0.005,
        alpha: float = 1.0,
        alpha_optimizer: Optimizer | None = None,
        target_entropy: float | None = None,
    ) -> None:
        super().__init__(model, actor_optimizer, critic_optimizer, tau=tau)
        self.alpha, self.alpha_optimizer = alpha, alpha_optimizer
        self.target_entropy = target_entropy
        self.log_alpha = None
        if alpha_optimizer is not None:
            if not alpha > 0:
                raise BuildError(f"A learned alpha must start above 0, not at {alpha}.")
            start = Constant(math.log(alpha))
            self.log_alpha = layers.create_parameter([1], default_initializer=start)

    def entropy_weight(self) -> Variable | float:
        """α as it stands at this point of the program. No gradient flows into it."""
        if self.log_alpha is None:
            return self.alpha
        return layers.stop_gradient(layers.exp(self.log_alpha))

    def predict(self, obs: Any) -> Variable:
        return SquashedGaussian(*self.model.policy(obs)).mode()

    def sample(self, obs: Any) -> tuple[Variable, Variable]:
        """A reparameterised action in [-1, 1], and its log density."""
        return SquashedGaussian(*self.model.policy(obs)).sample_with_log_prob()

    def next_value(self, next_obs: Any) -> Variable:
        action, log_prob = self.sample(next_obs)
        return lowest_value(self.target_model, next_obs, action) - self.entropy_weight() * log_prob

    def actor_value(self, obs: Any, action: Variable) -> Variable:
        return lowest_value(self.model, obs, action)

    def actor_learn(self, obs: Any) -> Variable:
        """Record an update of the actor, then of α on the same draw. Returns the actor's loss."""
        action, log_prob = self.sample(obs)
        loss = layers.reduce_mean(self.entropy_weight() * log_prob - self.actor_value(obs, action))
        self.actor_optimizer.minimize(loss, self.actor_parameters())
        if self.alpha_optimizer is not None:
            goal = -action.shape[1] if self.target_entropy is None else self.target_entropy
            self.adapt_alpha(-layers.reduce_mean(log_prob) - goal)
        return loss

    def adapt_alpha(self, surplus: Variable) -> None:
        """Record a step of a learned α, which falls while the entropy is above its target."""
        if self.alpha_optimizer is not None and self.log_alpha is not None:
            loss = layers.stop_gradient(surplus) * self.log_alpha
            self.alpha_optimizer.minimize(loss, [self.log_alpha])
