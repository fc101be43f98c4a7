"""DQN and double DQN."""

from __future__ import annotations

import copy
from typing import Any

from fluidrl import algorithms
from fluidrl.graph import Variable
from fluidrl.legacy.fluid.framework import in_program
from fluidrl.legacy.fluid.optimizer import Adam
from fluidrl.legacy.parl.algorithm import Algorithm
from fluidrl.legacy.parl.algorithms.builtin import (
    MissingSettingError,
    discount,
    keep_numbers,
    takes_hyperparas,
)


class DQN(Algorithm, algorithms.DQN):
    """`model.value(obs)` gives one value for each action."""

    double = huber = False
    average_reward = None
    gamma: float

    @takes_hyperparas
    def __init__(self, model: Any, act_dim: Any = None, gamma: Any = None, lr: Any = None) -> None:
        keep_numbers(self, act_dim=act_dim, action_dim=act_dim, gamma=gamma)
        self.model, self.target_model, self.lr = model, copy.deepcopy(model), lr

    predict = algorithms.DQN.predict

    @in_program
    def learn(  # type: ignore[override]
        self,
        obs: Any,
        action: Variable,
        reward: Variable,
        next_obs: Any,
        terminal: Variable,
        learning_rate: Any = None,
    ) -> Variable:
        rate = self.lr if learning_rate is None else learning_rate
        if rate is None:
            raise MissingSettingError("DQN needs lr when it is made, or learning_rate in learn.")
        self.optimizer = Adam(rate, epsilon=1e-3)
        transition = (obs, action, reward, next_obs, discount(self.gamma, terminal))
        return algorithms.DQN.learn(self, *transition)[0]

    def sync_target(self, gpu_id: int | None = None) -> None:  # type: ignore[override]
        self.model.sync_weights_to(self.target_model)


class DDQN(DQN):
    """The model chooses the next action, and the target model values it."""

    double = True
