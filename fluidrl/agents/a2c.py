"""The A2C agent, and what the PPO and IMPALA agents share with it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from fluidrl.agents.average_reward import (
    AverageRewardSettings,
    make_average_reward,
    termination_error,
)
from fluidrl.agents.encoder import batch_data
from fluidrl.agents.on_policy import OnPolicyAgent, OnPolicyTrainer
from fluidrl.agents.settings import OnPolicySettings, Settings, setting
from fluidrl.agents.trainer import Trainer
from fluidrl.algorithms.a2c import A2C
from fluidrl.experience import Rollout
from fluidrl.graph import Program, Variable, program_guard
from fluidrl.models.networks import ActorCriticNetwork


@dataclass(frozen=True, kw_only=True)
class ActorCriticSettings(OnPolicySettings):
    normalize_rewards: bool = True
    value_weight: float = setting(0.5, above=0)
    anneal_entropy_weight: bool = False
    shared_torso: bool = False


@dataclass(frozen=True, kw_only=True)
class ShortRolloutSettings(ActorCriticSettings):
    rollout_steps: int = setting(16, least=1)
    normalize_advantages: bool = False


@dataclass(frozen=True, kw_only=True)
class A2CSettings(ShortRolloutSettings, AverageRewardSettings):
    """A3C and IMPALA have all of these but the average reward."""


class ActorCriticTrainer(OnPolicyTrainer):
    agent: ActorCriticAgent

    def learned_rewards(self, rollout: Rollout) -> np.ndarray:
        rewards = super().learned_rewards(rollout)
        if self.agent.alg.average_reward is None:
            return rewards
        if rollout.terminated.any():
            raise termination_error(self.env_steps)
        centered = np.zeros_like(rewards)
        centered[~rollout.idle] = self.agent.center_rewards(rewards[~rollout.idle])
        return centered

    def metrics(self) -> dict[str, float]:
        average = self.agent.alg.average_reward
        own = {} if average is None else {"average_reward": average.estimate.array.item()}
        return super().metrics() | own

    def schedule(self) -> None:
        super().schedule()
        if self.settings.anneal_entropy_weight:
            self.anneal("entropy_weight")


class ActorCriticAgent(OnPolicyAgent):
    """An agent whose model has both a policy and a value."""

    trainer_type: ClassVar[type[Trainer]] = ActorCriticTrainer
    action_spaces = (spaces.Discrete, spaces.MultiDiscrete, spaces.Box)
    model_methods = ("policy", "value")

    def make_model(self) -> ActorCriticNetwork:
        decoder, shared = self.decoder, self.settings.shared_torso
        return ActorCriticNetwork(self.architecture, decoder.size, decoder.continuous, shared)

    def algorithm_options(self) -> dict[str, Any]:
        """The arguments that every `ActorCritic` takes after its model."""
        entropy_weight = self.settings.entropy_weight
        return {
            "optimizer": self.make_optimizer(),
            "distribution": self.decoder.distribution,
            "value_weight": self.settings.value_weight,
            "entropy_weight": self.declare_input(
                self.learn_inputs, "entropy_weight", entropy_weight
            ),
            "average_reward": make_average_reward(self.settings),
        }

    def build_program(self) -> None:
        super().build_program()
        if self.alg.average_reward is not None:
            self.reward_program = Program()
            with program_guard(self.reward_program):
                self._centered = self.alg.center(batch_data("reward"))

    def center_rewards(self, rewards: np.ndarray) -> np.ndarray:
        """Move the average reward towards the mean of these, and take it off them."""
        return self.executor.run(self.reward_program, {"reward": rewards}, [self._centered])[0]


class A2CAgent(ActorCriticAgent):
    settings_type: ClassVar[type[Settings]] = A2CSettings

    def make_algorithm(self, model: Any) -> A2C:
        return A2C(model, **self.algorithm_options())

    def build_learn(self) -> dict[str, Variable]:
        obs, mask = self.declare_state()
        targets = batch_data("advantage"), batch_data("return")
        return self.alg.learn(obs, self.decoder.declare(), *targets, mask)._asdict()
