"""Twin delayed DDPG (Fujimoto et al. 2018)."""

from __future__ import annotations

from typing import Any

from fluidrl import layers
from fluidrl.algorithms.ddpg import DDPG
from fluidrl.graph import Variable
from fluidrl.graph.optimizer import Optimizer


class TD3(DDPG):
    """DDPG with a noisy target action. `model.value(obs, action)` returns two critics' values.

    To delay the actor, record `critic_learn` in one program and `actor_learn` in another.
    """

    def __init__(
        self,
        model: Any,
        actor_optimizer: Optimizer,
        critic_optimizer: Optimizer,
        *,
        tau: float = 0.005,
        target_noise: float = 0.2,
        target_noise_clip: float = 0.5,
        max_action: float = 1.0,
    ) -> None:
        super().__init__(model, actor_optimizer, critic_optimizer, tau=tau)
        self.target_noise, self.target_noise_clip = target_noise, target_noise_clip
        self.max_action = max_action

    def next_action(self, next_obs: Any) -> Variable:
        action, limit = super().next_action(next_obs), self.target_noise_clip
        noise = layers.clip(self.target_noise * layers.normal_like(action), -limit, limit)
        return layers.clip(action + noise, -self.max_action, self.max_action)
