"""Soft actor-critic for Discrete actions, with exact expectations (Christodoulou 2019)."""

from __future__ import annotations

from functools import reduce
from typing import Any

from fluidrl import layers
from fluidrl.algorithms.checks import per_row
from fluidrl.algorithms.ddpg import each_critic
from fluidrl.algorithms.sac import SAC
from fluidrl.errors import BuildError
from fluidrl.graph import Variable
from fluidrl.models.distributions import Categorical, allowed_actions


def critic_tables(model: Any, obs: Any) -> list[Variable]:
    """`model.value(obs)` as a list with one [B, actions] entry for each critic."""
    given = model.value(obs)
    critics = each_critic(given)
    if not all(isinstance(each, Variable) and each.ndim == 2 for each in critics):
        raise BuildError(f"model.value(obs) must be [B, actions] for each critic, not {given!r}.")
    return critics


class DiscreteSAC(SAC):
    """`model.policy(obs)` is logits, and `model.value(obs)` has [B, actions] for each critic.

    A learned α aims at `entropy_share` of the most entropy that each row's allowed actions have.
    The other arguments are SAC's.
    """

    def __init__(
        self, model: Any, *optimizers: Any, entropy_share: float = 0.7, **options: Any
    ) -> None:
        super().__init__(model, *optimizers, **options)
        self.entropy_share = entropy_share

    def policy(self, obs: Any, mask: Variable | None = None) -> Categorical:
        return Categorical(self.model.policy(obs), mask)

    def predict(self, obs: Any, mask: Variable | None = None) -> Variable:
        return self.policy(obs, mask).mode()

    def sample(self, obs: Any, mask: Variable | None = None) -> tuple[Variable, Variable]:
        return self.policy(obs, mask).sample_with_log_prob()

    def values(self, obs: Any, model: Any = None) -> Variable:
        """The lowest critic's value of every action."""
        return reduce(layers.elementwise_min, critic_tables(model or self.model, obs))

    def _soft_value(self, policy: Categorical, values: Variable) -> Variable:
        if values.shape[1] != policy.logits.shape[1]:
            raise BuildError(f"A critic needs a value for each of {policy.logits!r}: {values!r}.")
        chances = policy.probs
        expected = layers.reduce_sum(chances * layers.where(chances > 0, values, 0.0), dim=1)
        return expected + self.entropy_weight() * policy.entropy()

    def learn(
        self,
        obs: Any,
        action: Variable,
        reward: Variable,
        next_obs: Any,
        discount: Variable,
        weight: Variable | None = None,
        mask: Variable | None = None,
        next_mask: Variable | None = None,
    ) -> tuple[Variable, Variable, Variable]:
        """Record an update of the critics, the actor and α. The results are as DDPG's."""
        following = self.policy(next_obs, next_mask), self.values(next_obs, self.target_model)
        future = per_row("discount", discount) * self._soft_value(*following)
        taken = [layers.pick(x, per_row("action", action)) for x in critic_tables(self.model, obs)]
        critic_loss, error = self.fit_values(taken, per_row("reward", reward) + future, weight)

        logits = self.model.policy(obs)
        policy, values = Categorical(logits, mask), layers.stop_gradient(self.values(obs))
        actor_loss = -layers.reduce_mean(self._soft_value(policy, values))
        self.actor_optimizer.minimize(actor_loss, self.actor_parameters())
        choices = layers.reduce_sum(layers.cast(allowed_actions(logits, mask), "float32"), dim=1)
        goal = self.entropy_share * layers.log(choices)
        self.adapt_alpha(layers.reduce_mean(policy.entropy() - goal))
        return actor_loss, critic_loss, error
