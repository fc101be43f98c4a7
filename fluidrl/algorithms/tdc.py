"""Linear TD with gradient correction (Sutton et al. 2009), for states or afterstates."""

from __future__ import annotations

from fluidrl import layers
from fluidrl.algorithms.algorithm import Algorithm
from fluidrl.algorithms.average_reward import AverageReward
from fluidrl.algorithms.checks import per_row
from fluidrl.errors import BuildError
from fluidrl.graph import Parameter, Variable
from fluidrl.graph.initializer import Constant
from fluidrl.models.distributions import masked


class TDC(Algorithm):
    """V = θ·x for `size` features. θ is `weights`, and w, `correction`, predicts the TD error.

    The rates may be variables. With a `correction_rate` of 0 this is TD(0). `drift` times the
    average reward joins every weight's step, which makes a state with larger features look better.
    """

    def __init__(
        self,
        size: int,
        *,
        learning_rate: float | Variable,
        correction_rate: float | Variable,
        average_reward: AverageReward | None = None,
        drift: float = 0.0,
    ) -> None:
        if drift and average_reward is None:
            raise BuildError("TDC with a drift needs an average_reward.")
        self.weights = Parameter((size,), Constant(0.0), name="weights")
        self.correction = Parameter((size,), Constant(0.0), name="correction", trainable=False)
        self.learning_rate, self.correction_rate = learning_rate, correction_rate
        self.average_reward, self.drift = average_reward, drift

    def value(self, features: Variable) -> Variable:
        """The value of each vector on the last axis."""
        return layers.reduce_sum(features * self.weights, dim=-1)

    def predict(self, afterstates: Variable, mask: Variable | None = None) -> Variable:
        """The action that leads to the best state, given their features as [B, actions, size]."""
        self._check("afterstates", afterstates, "B", "actions")
        return layers.argmax(masked(self.value(afterstates), mask), axis=1)

    def learn(
        self, features: Variable, reward: Variable, next_features: Variable, discount: Variable
    ) -> Variable:
        """Record one update, by the mean over the rows, and return each row's TD error δ.

        θ += α(δx − γ(w·x)x′) and w += β(δ − w·x)x, where `discount` is γ, or 0 after termination.
        """
        self._check("features", features, "B")
        self._check("next_features", next_features, "B")
        average, discount = self.average_reward, per_row("discount", discount)[:, None]
        reward = per_row("reward", reward) if average is None else average.center(reward)
        # Two large values that are nearly equal would lose the digits of their difference.
        error = reward + self.value(discount * next_features - features)
        expected = layers.reduce_sum(features * self.correction, dim=1, keep_dim=True)
        steps = error[:, None] * features - discount * expected * next_features
        step = layers.reduce_mean(steps, dim=0)
        if average is not None:
            if self.drift:
                step = step + self.drift * average.estimate
            average.learn(error)
        fit = layers.reduce_mean((error[:, None] - expected) * features, dim=0)
        layers.assign(self.weights + self.learning_rate * step, self.weights)
        layers.assign(self.correction + self.correction_rate * fit, self.correction)
        return error

    def _check(self, name: str, value: Variable, *axes: str) -> None:
        if value.shape[len(axes) :] != self.weights.shape:
            shape = ", ".join(map(str, (*axes, *self.weights.shape)))
            raise BuildError(f"{name} must have shape [{shape}], not {value!r}.")
