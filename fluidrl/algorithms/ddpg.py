"""Deep deterministic policy gradient (Lillicrap et al. 2016), the base of TD3 and SAC."""

from __future__ import annotations

import copy
from functools import reduce
from typing import Any

from fluidrl import layers
from fluidrl.algorithms.algorithm import Algorithm
from fluidrl.algorithms.checks import per_row
from fluidrl.graph import Parameter, Variable, current_program
from fluidrl.graph.optimizer import Optimizer
from fluidrl.models.ownership import made_by


def each_critic(given: Any) -> list[Any]:
    """What `model.value` gave, as a list. An empty one stays an entry, for the caller to refuse."""
    return list(given) if isinstance(given, tuple | list) and given else [given]


def critic_values(model: Any, obs: Any, action: Any) -> list[Variable]:
    """`model.value(obs, action)` as a list with one [B] entry for each critic."""
    values = each_critic(model.value(obs, action))
    return [per_row("model.value(obs, action)", value) for value in values]


def lowest_value(model: Any, obs: Any, action: Any) -> Variable:
    """The most pessimistic critic's value, row by row."""
    return reduce(layers.elementwise_min, critic_values(model, obs, action))


class ActorCritic(Algorithm):
    """An actor that climbs a learned action value, and a slowly moving copy of both.

    The model has `policy(obs)`, `value(obs, action)` and `get_actor_params()`. `value` may return
    a tuple, with one entry for each of several critics.
    """

    def __init__(
        self,
        model: Any,
        actor_optimizer: Optimizer,
        critic_optimizer: Optimizer,
        *,
        tau: float = 0.005,
    ) -> None:
        self.model = model
        self.target_model = copy.deepcopy(model)
        self.actor_optimizer, self.critic_optimizer = actor_optimizer, critic_optimizer
        self.tau = tau

    def actor_parameters(self) -> list[Parameter]:
        """The weights that the actor's loss moves."""
        return [*self.model.get_actor_params(), *made_by(self.model, "policy")]

    def critic_parameters(self) -> list[Parameter]:
        """The weights that the critic's loss moves, where it depends on them."""
        return self.model.parameters()

    def fit_critic(
        self, obs: Any, action: Any, target: Variable, weight: Variable | None = None
    ) -> tuple[Variable, Variable]:
        """Record one step down the sum of the critics' mean squared errors.

        Returns that loss, and each row's TD error (target − value) under the first critic.
        """
        return self.fit_values(critic_values(self.model, obs, action), target, weight)

    def fit_values(
        self, values: list[Variable], target: Variable, weight: Variable | None
    ) -> tuple[Variable, Variable]:
        """`fit_critic`, given each critic's value of the action taken."""
        target = layers.stop_gradient(per_row("target", target))
        current_program().diagnostics["mean_q"] = lambda: layers.reduce_mean(values[0])
        errors = [target - value for value in values]
        losses = layers.sums([error * error for error in errors])
        loss = layers.reduce_mean(losses if weight is None else losses * per_row("weight", weight))
        self.critic_optimizer.minimize(loss, self.critic_parameters())
        return loss, errors[0]

    def sync_target(self, decay: float | None = None) -> None:
        """target = decay · target + (1 − decay) · model, at once. The default decay is 1 − τ."""
        tau = self.tau.numpy().item() if isinstance(self.tau, Parameter) else self.tau
        self.model.sync_weights_to(self.target_model, 1.0 - tau if decay is None else decay)

    def record_sync(self) -> None:
        """Make `sync_target()` a step of the program being built."""
        self.model.record_sync_to(self.target_model, 1.0 - self.tau)


class DDPG(ActorCritic):
    """`model.policy(obs)` is the action. Subclasses change `next_value` and `actor_learn`."""

    def predict(self, obs: Any) -> Variable:
        """The action to take without exploration."""
        return self.model.policy(obs)

    def next_action(self, next_obs: Any) -> Variable:
        """The action that the critic's target assumes."""
        return self.target_model.policy(next_obs)

    def next_value(self, next_obs: Any) -> Variable:
        """The value of a successor."""
        return lowest_value(self.target_model, next_obs, self.next_action(next_obs))

    def critic_learn(
        self,
        obs: Any,
        action: Variable,
        reward: Variable,
        next_obs: Any,
        discount: Variable,
        weight: Variable | None = None,
    ) -> tuple[Variable, Variable]:
        """Record one update of the critic. Returns the loss and each row's TD error.

        `discount` is γⁿ for an n-step reward, and 0 after termination.
        """
        future = per_row("discount", discount) * self.next_value(next_obs)
        return self.fit_critic(obs, action, per_row("reward", reward) + future, weight)

    def actor_value(self, obs: Any, action: Variable) -> Variable:
        """What the actor climbs: the first critic's value."""
        return critic_values(self.model, obs, action)[0]

    def actor_learn(self, obs: Any) -> Variable:
        """Record one update of the actor, and return its loss."""
        loss = -layers.reduce_mean(self.actor_value(obs, self.model.policy(obs)))
        self.actor_optimizer.minimize(loss, self.actor_parameters())
        return loss

    def learn(
        self,
        obs: Any,
        action: Variable,
        reward: Variable,
        next_obs: Any,
        discount: Variable,
        weight: Variable | None = None,
    ) -> tuple[Variable, Variable, Variable]:
        """Record an update of the critic, then of the actor against the updated critic.

        Returns the actor's loss, the critic's loss and the TD errors.
        """
        critic_loss, error = self.critic_learn(obs, action, reward, next_obs, discount, weight)
        return self.actor_learn(obs), critic_loss, error
