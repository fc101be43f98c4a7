"""Deep Q-learning (Mnih et al. 2015), with double Q-learning and importance weights."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

from fluidrl import layers
from fluidrl.algorithms.algorithm import Algorithm
from fluidrl.algorithms.checks import per_row
from fluidrl.graph import Variable
from fluidrl.graph.optimizer import Optimizer
from fluidrl.models.distributions import masked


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


class DQN(Algorithm):
    """`model.value(obs)` gives one value per action. Subclasses change `target`."""

    def __init__(
        self, model: Any, optimizer: Optimizer, *, double: bool = False, huber: bool = False
    ) -> None:
        self.model = model
        self.target_model = copy.deepcopy(model)
        self.optimizer = optimizer
        self.double, self.huber = double, huber

    def predict(self, obs: Any) -> Variable:
        """The value of every action."""
        return self.model.value(obs)

    def target(self, batch: QBatch) -> Variable:
        """What the value of the action taken should be."""
        return self.bootstrap(batch, self.target_model.value(batch.next_obs))

    def bootstrap(self, batch: QBatch, next_values: Variable) -> Variable:
        """The reward plus the discounted target value of the best next action."""
        if self.double:
            scores = masked(self.model.value(batch.next_obs), batch.next_mask)
            best = layers.pick(next_values, layers.argmax(scores, axis=1))
        else:
            best = layers.reduce_max(masked(next_values, batch.next_mask), dim=1)
        return batch.reward + batch.discount * best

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
    ) -> tuple[Variable, Variable]:
        """Record one update. Returns the loss, and each row's TD error (target − value).

        `discount` is γⁿ for an n-step reward, and 0 after termination.
        """
        action, reward = per_row("action", action), per_row("reward", reward)
        discount = per_row("discount", discount)
        value = layers.pick(self.model.value(obs), action)
        batch = QBatch(obs, action, reward, next_obs, discount, mask, next_mask)
        target = layers.stop_gradient(self.target(batch))
        error = target - value
        losses = layers.huber_loss(value, target, 1.0) if self.huber else error * error
        loss = layers.reduce_mean(losses if weight is None else losses * per_row("weight", weight))
        self.optimizer.minimize(loss, self.model.parameters())
        return loss, error

    def sync_target(self, decay: float = 0.0) -> None:
        """target = decay · target + (1 − decay) · model."""
        self.model.sync_weights_to(self.target_model, decay=decay)
