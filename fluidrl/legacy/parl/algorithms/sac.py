"""Soft actor-critic, with a fixed entropy weight and separate actor and critic models."""

from __future__ import annotations

import copy
from typing import Any

from fluidrl import algorithms
from fluidrl.graph import Variable
from fluidrl.legacy.fluid import layers
from fluidrl.legacy.parl.algorithms.builtin import keep_numbers
from fluidrl.legacy.parl.algorithms.ddpg import ActorCritic


class SAC(ActorCritic, algorithms.SAC):
    """`actor.policy(obs)` is `(mean, log_std)`, and `critic.value(obs, action)` two values."""

    log_alpha = alpha_optimizer = None

    def __init__(
        self,
        actor: Any,
        critic: Any,
        max_action: float,
        alpha: float = 0.2,
        gamma: Any = None,
        tau: Any = None,
        actor_lr: Any = None,
        critic_lr: Any = None,
    ) -> None:
        keep_numbers(
            self, alpha=alpha, gamma=gamma, tau=tau, actor_lr=actor_lr, critic_lr=critic_lr
        )
        self.actor, self.critic, self.target_critic = actor, critic, copy.deepcopy(critic)
        self.max_action = max_action

    # The native updates know the critics under these names.
    model = property(lambda self: self.critic)
    target_model = property(lambda self: self.target_critic)

    def actor_parameters(self) -> list[Any]:
        return self.actor.parameters()

    def predict(self, obs: Any) -> Variable:
        return layers.tanh(self.actor.policy(obs)[0]) * self.max_action

    def sample(self, obs: Any) -> tuple[Variable, Variable]:
        """An action, and its log density. The slope of the squashing has 1e-6 added."""
        mean, log_std = self.actor.policy(obs)
        normal = layers.Normal(mean, layers.exp(log_std))
        raw = normal.sample([1])[0]
        unit = layers.tanh(raw)
        slope = self.max_action * (1.0 - unit * unit) + 1e-6
        log_density = layers.reduce_sum(normal.log_prob(raw) - layers.log(slope), dim=1)
        return unit * self.max_action, log_density

    def learn(  # type: ignore[override]
        self, obs: Any, action: Variable, reward: Variable, next_obs: Any, terminal: Variable
    ) -> tuple[Variable, Variable]:
        """The actor moves first. Returns the critic's loss, then the actor's."""
        actor_loss = self.actor_learn(obs)
        return self.critic_learn(obs, action, reward, next_obs, terminal), actor_loss
