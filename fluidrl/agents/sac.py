"""The agents that add entropy to the reward: SAC, for Box or Discrete actions, and TQC."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from gymnasium import Space, spaces

from fluidrl import layers
from fluidrl.agents.action_critic import ActionCriticSettings
from fluidrl.agents.ddpg import DDPGAgent
from fluidrl.agents.settings import Settings, setting
from fluidrl.algorithms.discrete_sac import DiscreteSAC
from fluidrl.algorithms.quantiles import TQC
from fluidrl.algorithms.sac import SAC
from fluidrl.errors import SettingsError
from fluidrl.graph import Variable
from fluidrl.models.critics import DiscreteSACNetwork, SACNetwork
from fluidrl.models.distributions import Categorical, Distribution, SquashedGaussian
from fluidrl.models.model import Model
from fluidrl.models.networks import Features
from fluidrl.spaces.encoder import batch_data


@dataclass(frozen=True, kw_only=True)
class EntropySettings(ActionCriticSettings):
    her_defaults: ClassVar[dict[str, Any]] = {**ActionCriticSettings.her_defaults, "alpha": 0.1}

    alpha: float = setting(1.0, least=0)
    learn_alpha: bool = True
    target_entropy_per_dim: float = -1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learn_alpha and not self.alpha:
            raise SettingsError("Setting 'alpha' must be above 0, unless 'learn_alpha' is false.")


@dataclass(frozen=True, kw_only=True)
class SACSettings(EntropySettings):
    target_entropy_share: float = setting(0.7, least=0, most=1)


@dataclass(frozen=True, kw_only=True)
class TQCSettings(EntropySettings):
    critics: int = setting(2, least=1, most=16)
    quantiles: int = setting(25, least=1, most=1_024)
    dropped_quantiles: int = setting(2, least=0)


class SquashedAgent(DDPGAgent):
    """What SAC and TQC share: a Gaussian policy inside a tanh, and its entropy weight."""

    def entropy_options(self) -> dict[str, Any]:
        settings = self.settings
        return {
            "tau": self.real("tau"),
            "alpha": settings.alpha if settings.learn_alpha else self.real("alpha"),
            "alpha_optimizer": self.make_optimizer(decays=False) if settings.learn_alpha else None,
            "target_entropy": settings.target_entropy_per_dim * self.decoder.size,
        }

    def build_predict(self, obs: Features, mask: Variable | None) -> Variable:
        # Going through the decoder checks what a user's model returns.
        return layers.tanh(self.decoder.distribution(self.alg.model.policy(obs)).mode())

    def build_sample(self, obs: Features, mask: Variable | None) -> dict[str, Variable]:
        return {"action": self.or_uniform(self.alg.sample(obs)[0])}

    def build_policy(self, obs: Features, mask: Variable | None) -> Distribution:
        return SquashedGaussian(*self.alg.model.policy(obs))

    def build_learn(self) -> dict[str, Variable]:
        results = super().build_learn()
        if self.settings.learn_alpha:
            results["alpha"] = self.alg.entropy_weight()
        return results

    def action_value(self, obs: Features, action: Variable) -> Variable:
        return self.alg.actor_value(obs, action)


class SACAgent(SquashedAgent):
    settings_type: ClassVar[type[Settings]] = SACSettings
    action_spaces: ClassVar[tuple[type[Space], ...]] = (spaces.Box, spaces.Discrete)
    supports_masks = True

    def make_model(self) -> Model:
        kind = SACNetwork if self.decoder.continuous else DiscreteSACNetwork
        return kind(self.architecture, self.decoder.size)

    def make_algorithm(self, model: Any) -> SAC:
        optimizers, options = self.make_optimizers(), self.entropy_options()
        if self.decoder.continuous:
            return SAC(model, *optimizers, **options)
        share = self.real("target_entropy_share")
        return DiscreteSAC(model, *optimizers, entropy_share=share, **options)

    def build_policy(self, obs: Features, mask: Variable | None) -> Distribution:
        if self.decoder.continuous:
            return super().build_policy(obs, mask)
        return self.decoder.distribution(self.alg.model.policy(obs), mask)

    def build_predict(self, obs: Features, mask: Variable | None) -> Variable:
        if self.decoder.continuous:
            return super().build_predict(obs, mask)
        return self.build_policy(obs, mask).mode()

    def build_sample(self, obs: Features, mask: Variable | None) -> dict[str, Variable]:
        if self.decoder.continuous:
            return super().build_sample(obs, mask)
        logits = self.alg.model.policy(obs)
        # Logits of −inf forbid their actions at random too.
        is_level = layers.logical_and(self.declare_at_random(), logits > -float("inf"))
        return {"action": Categorical(layers.where(is_level, 0.0, logits), mask).sample()}

    def build_q_values(self, obs: Features, mask: Variable | None) -> Variable:
        if self.decoder.continuous:
            return super().build_q_values(obs, mask)
        return self.alg.values(obs)

    def action_value(self, obs: Features, action: Variable) -> Variable:
        if self.decoder.continuous:
            return super().action_value(obs, action)
        return layers.pick(self.alg.values(obs), action)

    def declare_batch(self) -> tuple[Any, ...]:
        if self.decoder.continuous:
            return super().declare_batch()
        (obs, mask), (next_obs, next_mask) = self.declare_state(), self.declare_state("next_")
        step = self.decoder.declare(), batch_data("reward"), next_obs, batch_data("discount")
        return obs, *step, self.declare_weight(), mask, next_mask


class TQCAgent(SquashedAgent):
    settings_type = TQCSettings

    def make_model(self) -> Model:
        settings = self.settings
        return SACNetwork(
            self.architecture, self.decoder.size, settings.critics, settings.quantiles
        )

    def make_algorithm(self, model: Any) -> TQC:
        dropped = self.settings.dropped_quantiles
        return TQC(model, *self.make_optimizers(), dropped=dropped, **self.entropy_options())
