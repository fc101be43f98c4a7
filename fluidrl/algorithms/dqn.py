"""Deep Q-learning (Mnih et al. 2015), with double Q-learning, SARSA and average reward."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

from fluidrl import layers
from fluidrl.algorithms.algorithm import Algorithm
from fluidrl.algorithms.average_reward import AverageReward
from fluidrl.algorithms.checks import per_row
from fluidrl.graph import Variable, current_program
from fluidrl.graph.optimizer import Optimizer
from fluidrl.models.distributions import floored, masked


@dataclass(frozen=True)
class QBatch:
    """Transitions, as the target of a Q-learning rule sees them."""

    obs: Any
    action: Variable
    reward: Variable
    next_obs: Any
    discount: Variable
    mask: Variable | None
    next_mask: Variable | None
    next_action: Variable | None = None


class DQN(Algorithm):
    """`model.value(obs)` gives one value per action. Subclasses change `target`."""

    def __init__(
        self,
        model: Any,
        optimizer: Optimizer,
        *,
        double: bool = False,
        huber: bool = False,
        average_reward: AverageReward | None = None,
    ) -> None:
        self.model = model
        self.target_model = copy.deepcopy(model)
        self.optimizer = optimizer
        self.double, self.huber, self.average_reward = double, huber, average_reward

    def predict(self, obs: Any) -> Variable:
        """The value of every action."""
        return self.model.value(obs)

    def target(self, batch: QBatch) -> Variable:
        """What the value of the action taken should be."""
        return self.bootstrap(batch, self.target_model.value(batch.next_obs))

    def bootstrap(self, batch: QBatch, next_values: Variable) -> Variable:
        """The reward plus the discounted target value of the next action: given, or the best."""
        # A final observation may forbid every action, and its discount of 0 must cancel that.
        next_values = floored(next_values)
        if batch.next_action is not None:
            future = layers.pick(next_values, batch.next_action)
        elif self.double:
            scores = masked(self.model.value(batch.next_obs), batch.next_mask)
            future = layers.pick(next_values, layers.argmax(scores, axis=1))
        else:
            future = layers.reduce_max(masked(next_values, batch.next_mask), dim=1)
        return batch.reward + batch.discount * future

    def losses(self, batch: QBatch) -> tuple[Variable, Variable]:
        """Each row's loss, and its error."""
        value = layers.pick(self.model.value(batch.obs), batch.action)
        current_program().diagnostics["mean_q"] = lambda: layers.reduce_mean(value)
        target = layers.stop_gradient(per_row("target", self.target(batch)))
        error = target - value
        return layers.huber_loss(value, target, 1.0) if self.huber else error * error, error

    def learn(
        self,
        obs: Any,
        action: Variable,
        reward: Variable,
        next_obs: Any,
        discount: Variable,
        *,
        weight: Variable | None = None,
        mask: Variable | None = None,
        next_mask: Variable | None = None,
        next_action: Variable | None = None,
        span: Variable | None = None,
    ) -> tuple[Variable, Variable]:
        """Record one update. Returns the loss, and each row's TD error (target − value).

        `discount` is γⁿ for an n-step reward, and 0 after termination. A `next_action` makes this
        SARSA. An average reward comes off an n-step reward `span` times: 1 + γ + … + γⁿ⁻¹.
        """
        action, reward = per_row("action", action), per_row("reward", reward)
        discount = per_row("discount", discount)
        if self.average_reward is not None:
            reward = self.average_reward.center(reward, span)
        batch = QBatch(obs, action, reward, next_obs, discount, mask, next_mask, next_action)
        losses, error = self.losses(batch)
        loss = layers.reduce_mean(losses if weight is None else losses * per_row("weight", weight))
        self.optimizer.minimize(loss, self.model.parameters())
        if self.average_reward is not None:
            self.average_reward.learn(error)
        return loss, error

    def sync_target(self, decay: float = 0.0) -> None:
        """target = decay · target + (1 − decay) · model."""
        self.model.sync_weights_to(self.target_model, decay=decay)
