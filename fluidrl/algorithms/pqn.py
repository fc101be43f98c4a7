"""Parallelised Q-learning, with no replay and no target network (Gallici et al. 2025)."""

from __future__ import annotations

from typing import Any

from fluidrl import layers
from fluidrl.algorithms.algorithm import Algorithm
from fluidrl.algorithms.checks import per_row
from fluidrl.graph import Variable, current_program
from fluidrl.graph.optimizer import Optimizer


class PQN(Algorithm):
    """`model.value(obs)` gives one value per action. Layer norm in it keeps the learning stable."""

    def __init__(self, model: Any, optimizer: Optimizer) -> None:
        self.model, self.optimizer = model, optimizer

    def predict(self, obs: Any) -> Variable:
        """The value of every action."""
        return self.model.value(obs)

    def learn(self, obs: Any, action: Variable, returns: Variable) -> Variable:
        """Record one step down half the mean squared error to the Q(λ) `returns`."""
        value = layers.pick(self.predict(obs), per_row("action", action))
        current_program().diagnostics["mean_q"] = lambda: layers.reduce_mean(value)
        error = layers.stop_gradient(per_row("returns", returns)) - value
        loss = 0.5 * layers.reduce_mean(error * error)
        self.optimizer.minimize(loss, self.model.parameters())
        return loss
