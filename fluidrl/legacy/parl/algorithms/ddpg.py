"""DDPG and TD3."""

from __future__ import annotations

import copy
from typing import Any

from fluidrl import algorithms
from fluidrl.graph import Variable
from fluidrl.legacy.fluid.framework import default_main_program, in_program
from fluidrl.legacy.fluid.optimizer import Adam
from fluidrl.legacy.parl.algorithm import Algorithm, forwarded
from fluidrl.legacy.parl.algorithms.builtin import discount, keep_numbers, takes_hyperparas


class ActorCritic(Algorithm, algorithms.DDPG):
    """The native updates, each with an Adam of its own, from `terminal` flags."""

    gamma: float
    actor_lr: float
    critic_lr: float

    predict = algorithms.DDPG.predict

    def critic_parameters(self) -> list[Any]:
        return default_main_program().parameters()

    @in_program
    def actor_learn(self, obs: Any) -> Variable:
        self.actor_optimizer = Adam(self.actor_lr)
        return super().actor_learn(obs)

    @in_program
    def critic_learn(  # type: ignore[override]
        self, obs: Any, action: Variable, reward: Variable, next_obs: Any, terminal: Variable
    ) -> Variable:
        self.critic_optimizer = Adam(self.critic_lr)
        return super().critic_learn(obs, action, reward, next_obs, discount(self.gamma, terminal))[
            0
        ]

    def sync_target(self, *args: Any, **kwargs: Any) -> None:
        """Takes `decay`, by default 1 − tau. With version 1.1's `hyperparas`, `gpu_id` is first."""
        names = ["gpu_id"] * bool(getattr(self, "hp", None))
        given = dict(zip([*names, "decay", "share_vars_parallel_executor"], args, strict=False))
        self._sync(**given, **kwargs)

    def _sync(
        self,
        decay: float | None = None,
        gpu_id: Any = None,
        share_vars_parallel_executor: Any = None,
    ) -> None:
        super().sync_target(decay)


class DDPG(ActorCritic):
    """The model has `policy(obs)`, `value(obs, action)` and `get_actor_params()`."""

    @takes_hyperparas
    def __init__(
        self,
        model: Any,
        gamma: Any = None,
        tau: Any = None,
        actor_lr: Any = None,
        critic_lr: Any = None,
    ) -> None:
        keep_numbers(self, gamma=gamma, tau=tau, actor_lr=actor_lr, critic_lr=critic_lr)
        self.model, self.target_model = model, copy.deepcopy(model)

    _actor_learn, _critic_learn = forwarded("actor_learn"), forwarded("critic_learn")

    def learn(  # type: ignore[override]
        self, obs: Any, action: Variable, reward: Variable, next_obs: Any, terminal: Variable
    ) -> tuple[Variable, Variable]:
        """The actor moves first. Returns its loss, then the critic's."""
        return self._actor_learn(obs), self._critic_learn(obs, action, reward, next_obs, terminal)


class TD3(ActorCritic, algorithms.TD3):
    """`model.value(obs, action)` gives two critics' values, and `model.Q1` the first alone."""

    policy_noise: float
    noise_clip: float

    def __init__(
        self,
        model: Any,
        max_action: float,
        gamma: Any = None,
        tau: Any = None,
        actor_lr: Any = None,
        critic_lr: Any = None,
        policy_noise: float = 0.2,
        noise_clip: float = 0.5,
        policy_freq: int = 2,
    ) -> None:
        keep_numbers(self, gamma=gamma, tau=tau, actor_lr=actor_lr, critic_lr=critic_lr)
        keep_numbers(
            self, policy_noise=policy_noise, noise_clip=noise_clip, policy_freq=policy_freq
        )
        self.model, self.target_model, self.max_action = model, copy.deepcopy(model), max_action

    def next_action(self, next_obs: Any) -> Variable:
        self.target_noise, self.target_noise_clip = self.policy_noise, self.noise_clip
        return super().next_action(next_obs)

    def actor_value(self, obs: Any, action: Variable) -> Variable:
        return self.model.Q1(obs, action)
