"""The policy gradient, on a model that gives probabilities."""

from __future__ import annotations

from typing import Any

from fluidrl.graph import Variable
from fluidrl.legacy.fluid import layers
from fluidrl.legacy.fluid.optimizer import Adam
from fluidrl.legacy.parl.algorithm import Algorithm
from fluidrl.legacy.parl.algorithms.builtin import keep_numbers, takes_hyperparas
from fluidrl.legacy.parl.model import Model


class PolicyGradient(Algorithm):
    lr: float

    @takes_hyperparas
    def __init__(self, model: Any, lr: Any = None) -> None:
        keep_numbers(self, lr=lr)
        self.model = model

    def _probabilities(self, obs: Any) -> Variable:
        # Version 1.1 named the method `policy`.
        is_old = type(self.model).forward is Model.forward and hasattr(self.model, "policy")
        return self.model.policy(obs) if is_old else self.model(obs)

    def predict(self, obs: Any) -> Variable:
        return self._probabilities(obs)

    def learn(self, obs: Any, action: Variable, reward: Variable) -> Variable:
        loss = layers.reduce_mean(layers.cross_entropy(self._probabilities(obs), action) * reward)
        Adam(self.lr).minimize(loss)
        return loss
