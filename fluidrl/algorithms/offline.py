"""Learning from a log: cloning, IQL (Kostrikov et al. 2022) and TD3+BC (Fujimoto and Gu 2021)."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from fluidrl import layers
from fluidrl.algorithms.algorithm import Algorithm
from fluidrl.algorithms.checks import per_row
from fluidrl.algorithms.ddpg import critic_values
from fluidrl.algorithms.discrete_sac import critic_tables
from fluidrl.algorithms.td3 import TD3
from fluidrl.graph import Variable, current_program
from fluidrl.graph.optimizer import Optimizer
from fluidrl.models.distributions import Categorical, Distribution

# The likelihood of a controller without noise would grow for ever as the spread shrinks.
_LEAST_LOG_STD = -3.0
_LARGEST_WEIGHT = 100.0


class BC(Algorithm):
    """Behaviour cloning. `distribution(model.policy(obs), mask)` is the policy."""

    def __init__(
        self, model: Any, optimizer: Optimizer, distribution: Callable[..., Any] = Categorical
    ) -> None:
        self.model, self.optimizer, self.distribution = model, optimizer, distribution

    def policy(self, obs: Any, mask: Variable | None = None) -> Distribution:
        output = self.model.policy(obs)
        if isinstance(output, tuple | list) and len(output) == 2:
            output = output[0], layers.clip(output[1], _LEAST_LOG_STD, math.inf)
        return self.distribution(output, mask)

    def learn(self, obs: Any, action: Variable, mask: Variable | None = None) -> Variable:
        """Record one step up the log likelihood of the actions. Returns its negative mean."""
        loss = -layers.reduce_mean(self.policy(obs, mask).log_prob(action))
        self.optimizer.minimize(loss, self.model.parameters())
        return loss


class IQL(BC):
    """Clones each action with the weight min(exp(`beta` · advantage), 100).

    The model also has `state_value(obs)`, and critics as SAC's do: `value(obs, action)`, or for
    Discrete actions `value(obs)`. With `standardize`, advantages are divided by their spread.
    """

    def __init__(
        self,
        model: Any,
        optimizer: Optimizer,
        distribution: Callable[..., Any] = Categorical,
        *,
        expectile: float = 0.7,
        beta: float = 3.0,
        tau: float = 0.005,
        standardize: bool = False,
    ) -> None:
        super().__init__(model, optimizer, distribution)
        self.target_model = copy.deepcopy(model)
        self.expectile, self.beta, self.tau, self.standardize = expectile, beta, tau, standardize

    def critics(self, model: Any, obs: Any, action: Variable) -> list[Variable]:
        """Each critic's value of the action."""
        if action.dtype.startswith("float"):
            return critic_values(model, obs, action)
        return [layers.pick(table, action) for table in critic_tables(model, obs)]

    def value(self, obs: Any) -> Variable:
        return per_row("model.state_value(obs)", self.model.state_value(obs))

    def learn(  # type: ignore[override]
        self,
        obs: Any,
        action: Variable,
        reward: Variable,
        next_obs: Any,
        discount: Variable,
        mask: Variable | None = None,
    ) -> tuple[Variable, Variable, Variable]:
        """Record one step of all three parts and of the target.

        Returns the losses of the actor, the critics and the state values.
        """
        fixed, mean = layers.stop_gradient, layers.reduce_mean
        lowest = reduce(layers.elementwise_min, self.critics(self.target_model, obs, action))
        advantage = fixed(lowest) - self.value(obs)
        lean = layers.where(advantage < 0, 1.0 - self.expectile, self.expectile)
        value_loss = mean(lean * advantage * advantage)

        future = per_row("discount", discount) * self.value(next_obs)
        target, values = (
            fixed(per_row("reward", reward) + future),
            self.critics(self.model, obs, action),
        )
        current_program().diagnostics["mean_q"] = lambda: mean(values[0])
        critic_loss = mean(layers.sums([(target - value) ** 2 for value in values]))

        if self.standardize:
            advantage = advantage / layers.sqrt(mean((advantage - mean(advantage)) ** 2) + 1e-12)
        exponent = layers.clip(self.beta * fixed(advantage), -math.inf, math.log(_LARGEST_WEIGHT))
        actor_loss = -mean(layers.exp(exponent) * self.policy(obs, mask).log_prob(action))

        self.optimizer.minimize(actor_loss + critic_loss + value_loss, self.model.parameters())
        self.model.record_sync_to(self.target_model, 1.0 - self.tau)
        return actor_loss, critic_loss, value_loss


class TD3BC(TD3):
    """TD3 whose actor is also drawn to the logged action. `alpha` weighs the value against that.

    A `cloner` is a model whose `forward(obs)` learns the logged action. Its error shows how much
    the log's actions vary in one state, and `alpha` grows by `alpha_per_variance` times that.
    """

    def __init__(
        self,
        model: Any,
        *optimizers: Any,
        alpha: float = 2.5,
        cloner: Any = None,
        alpha_per_variance: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(model, *optimizers, **options)
        self.alpha, self.cloner, self.alpha_per_variance = alpha, cloner, alpha_per_variance

    def actor_learn(self, obs: Any, action: Variable) -> Variable:  # type: ignore[override]
        """Record one update of the actor, and return its loss."""
        own = self.model.policy(obs)
        alpha: Any = self.alpha
        value = self.actor_value(obs, own)
        if self.cloner is not None:
            variance = layers.mse_loss(self.cloner.forward(obs), action)
            alpha = alpha + self.alpha_per_variance * layers.stop_gradient(variance)
        size = layers.stop_gradient(layers.reduce_mean(layers.abs(value))) + 1e-12
        loss = layers.mse_loss(own, action) - alpha * layers.reduce_mean(value) / size
        if self.cloner is None:
            self.actor_optimizer.minimize(loss, self.actor_parameters())
        else:
            weights = [*self.actor_parameters(), *self.cloner.parameters()]
            self.actor_optimizer.minimize(loss + variance, weights)
        return loss
