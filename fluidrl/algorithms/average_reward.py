"""The long-run reward a step, learned from TD errors (Wan, Naik and Sutton 2021)."""

from __future__ import annotations

from fluidrl import layers
from fluidrl.algorithms.checks import per_row
from fluidrl.graph import Parameter, Variable
from fluidrl.graph.initializer import Constant
from fluidrl.models.model import Model


class AverageReward(Model):
    """The estimate ρ, which an algorithm takes off each reward. It is for tasks that never end.

    With a discount of 1, values are then the reward to come above the average. With a smaller one
    they lose the offset ρ / (1 − γ), and the best policy stays the same. `rate` may be a variable.
    """

    def __init__(self, rate: float | Variable) -> None:
        self.rate = rate
        self.estimate = Parameter((1,), Constant(0.0), name="average_reward", trainable=False)

    def center(self, reward: Variable, span: Variable | None = None) -> Variable:
        """Each row's reward − ρ, or − span · ρ for a sum of rewards whose weights total `span`."""
        expected = self.estimate if span is None else per_row("span", span) * self.estimate
        return per_row("reward", reward) - expected

    def learn(self, error: Variable) -> Variable:
        """Record ρ += rate · the mean TD error, and return the new ρ."""
        change = self.rate * layers.reduce_mean(layers.stop_gradient(per_row("error", error)))
        return layers.assign(self.estimate + change, self.estimate)
