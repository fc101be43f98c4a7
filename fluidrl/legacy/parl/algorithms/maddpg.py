"""One agent's part of MADDPG, with discrete actions relaxed by Gumbel-softmax."""

from __future__ import annotations

import copy
from typing import Any

from fluidrl.errors import SettingsError
from fluidrl.graph import Variable
from fluidrl.legacy.fluid import layers
from fluidrl.legacy.fluid.clip import GradientClipByNorm
from fluidrl.legacy.fluid.framework import in_program
from fluidrl.legacy.fluid.optimizer import Adam
from fluidrl.legacy.parl.algorithms.builtin import keep_numbers
from fluidrl.legacy.parl.algorithms.ddpg import ActorCritic
from fluidrl.legacy.parl.policy_distribution import (
    SoftCategoricalDistribution,
    SoftMultiCategoricalDistribution,
)

_CLIP = GradientClipByNorm(0.5)
_LOGIT_PENALTY = 1e-3


def SoftPDistribution(logits: Variable, act_space: Any) -> Any:
    if hasattr(act_space, "n"):
        return SoftCategoricalDistribution(logits)
    if hasattr(act_space, "num_discrete_space"):
        return SoftMultiCategoricalDistribution(logits, act_space.low, act_space.high)
    raise SettingsError(
        f"MADDPG needs a Discrete or multiagent's MultiDiscrete, not {act_space!r}."
    )


class MADDPG(ActorCritic):
    """`model.value(obs_n, act_n)` sees every agent. `lr` stands for both rates."""

    agent_index: int

    def __init__(
        self,
        model: Any,
        agent_index: Any = None,
        act_space: Any = None,
        gamma: Any = None,
        tau: Any = None,
        lr: Any = None,
        actor_lr: Any = None,
        critic_lr: Any = None,
    ) -> None:
        if lr is not None:
            if actor_lr is not None or critic_lr is not None:
                raise SettingsError("MADDPG takes lr, or actor_lr and critic_lr, but not both.")
            actor_lr = critic_lr = lr
        keep_numbers(self, agent_index=agent_index, gamma=gamma, tau=tau)
        keep_numbers(self, actor_lr=actor_lr, critic_lr=critic_lr)
        self.model, self.target_model = model, copy.deepcopy(model)
        self.act_space, self.lr = act_space, lr

    def _draw(self, logits: Variable) -> Variable:
        return SoftPDistribution(logits, self.act_space[self.agent_index]).sample()

    def predict(self, obs: Any) -> Variable:
        return self._draw(self.model.policy(obs))

    def predict_next(self, obs: Any) -> Variable:
        return self._draw(self.target_model.policy(obs))

    def Q(self, obs_n: list[Any], act_n: list[Variable]) -> Variable:
        return self.model.value(obs_n, act_n)

    def Q_next(self, obs_n: list[Any], act_n: list[Variable]) -> Variable:
        return self.target_model.value(obs_n, act_n)

    def critic_parameters(self) -> list[Any]:
        return self.model.get_critic_params()

    def learn(  # type: ignore[override]
        self, obs_n: list[Any], act_n: list[Variable], target_q: Variable
    ) -> Variable:
        """The actor moves first. Returns the critic's loss."""
        self._actor_learn(obs_n, act_n)
        return self._critic_learn(obs_n, act_n, target_q)

    def _actor_learn(self, obs_n: list[Any], act_n: list[Variable]) -> Variable:
        logits, actions = self.model.policy(obs_n[self.agent_index]), list(act_n)
        actions[self.agent_index] = self._draw(logits)
        penalty = _LOGIT_PENALTY * layers.reduce_mean(layers.square(logits))
        loss = penalty - layers.reduce_mean(self.Q(obs_n, actions))
        Adam(self.actor_lr, grad_clip=_CLIP).minimize(loss, None, self.actor_parameters())
        return loss

    @in_program
    def _critic_learn(
        self, obs_n: list[Any], act_n: list[Variable], target_q: Variable
    ) -> Variable:
        self.critic_optimizer = Adam(self.critic_lr, grad_clip=_CLIP)
        return self.fit_critic(obs_n, act_n, target_q)[0]
