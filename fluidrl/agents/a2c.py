"""The A2C agent, and what the PPO and IMPALA agents share with it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from gymnasium import Space

from fluidrl.agents.average_reward import AverageRewardSettings, make_average_reward
from fluidrl.agents.on_policy import OnPolicyAgent
from fluidrl.agents.settings import OnPolicySettings, Settings, setting
from fluidrl.algorithms.a2c import A2C
from fluidrl.graph import Variable
from fluidrl.models.networks import ActorCriticNetwork
from fluidrl.spaces.encoder import batch_data


@dataclass(frozen=True, kw_only=True)
class ActorCriticSettings(OnPolicySettings):
    normalize_rewards: bool = True
    value_weight: float = setting(0.5, above=0)
    anneal_entropy_weight: bool = False
    shared_torso: bool = False
    tanh_mean: bool = False


@dataclass(frozen=True, kw_only=True)
class ShortRolloutSettings(ActorCriticSettings):
    rollout_steps: int = setting(16, least=1)
    normalize_advantages: bool = False


@dataclass(frozen=True, kw_only=True)
class A2CSettings(ShortRolloutSettings, AverageRewardSettings):
    """A3C and IMPALA have all of these but the average reward."""


class ActorCriticAgent(OnPolicyAgent):
    """An agent whose model has both a policy and a value."""

    action_spaces: ClassVar[tuple[type[Space], ...]] = (Space,)
    model_methods = ("policy", "value")

    def make_model(self) -> ActorCriticNetwork:
        decoder, shared = self.decoder, self.settings.shared_torso
        return ActorCriticNetwork(
            self.architecture,
            decoder.size,
            decoder.continuous,
            shared,
            sum(decoder.counts),
            self.settings.tanh_mean,
        )

    def algorithm_options(self) -> dict[str, Any]:
        """The arguments that every `ActorCritic` takes after its model."""
        entropy_weight = self.settings.entropy_weight
        return {
            "optimizer": self.make_optimizer(),
            "distribution": self.decoder.distribution,
            "value_weight": self.real("value_weight"),
            "entropy_weight": self.declare_input(
                self.learn_inputs, "entropy_weight", entropy_weight
            ),
            "average_reward": make_average_reward(self.settings),
        }

    def annealed(self) -> dict[str, float]:
        settings = self.settings
        own = {"entropy_weight": settings.entropy_weight} if settings.anneal_entropy_weight else {}
        return super().annealed() | own


class A2CAgent(ActorCriticAgent):
    settings_type: ClassVar[type[Settings]] = A2CSettings

    def make_algorithm(self, model: Any) -> A2C:
        return A2C(model, **self.algorithm_options())

    def build_learn(self) -> dict[str, Variable]:
        obs, mask = self.declare_state()
        targets = batch_data("advantage"), batch_data("return")
        return self.alg.learn(obs, self.decoder.declare(), *targets, mask)._asdict()
