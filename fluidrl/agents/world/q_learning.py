"""PQN's loss on a policy's network, which learns far more from imagined steps than PPO's does."""

from __future__ import annotations

from typing import Any

from fluidrl import Variable, layers
from fluidrl.algorithms import PQN
from fluidrl.models import Categorical


class PolicyAsValues(PQN):
    """`model.policy(obs)` is read as the value of each action.

    A state's value is that of its best action, so GAE's returns are those of Q(λ).
    """

    def predict(self, obs: Any) -> Variable:
        return self.model.policy(obs)

    def value(self, obs: Any) -> Variable:
        return layers.reduce_max(self.predict(obs), dim=1)

    def policy(self, obs: Any, epsilon: Variable | float) -> Categorical:
        """ε-greedy."""
        values = self.predict(obs)
        count = values.shape[1]
        best = layers.one_hot(layers.argmax(values, axis=1), count)
        return Categorical(layers.log((1.0 - epsilon) * best + epsilon / count))
