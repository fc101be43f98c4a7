"""The PPO agent: several passes over each rollout, in minibatches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from fluidrl import layers
from fluidrl.agents.a2c import ActorCriticAgent, ActorCriticSettings
from fluidrl.agents.average_reward import AverageRewardSettings
from fluidrl.agents.recurrence import RecurrentSettings
from fluidrl.agents.settings import setting
from fluidrl.algorithms.ppo import PPO
from fluidrl.graph import Parameter, Variable
from fluidrl.graph.initializer import Constant
from fluidrl.graph.modes import moves_statistics
from fluidrl.loop import Loop
from fluidrl.models.distributions import Distribution
from fluidrl.models.networks import Features
from fluidrl.spaces.encoder import batch_data

# Bounded, so that a long stretch on one side of the target is soon undone.
_KL_WEIGHT_RANGE = (2.0**-10, 2.0**10)
_KL_TOLERANCE = 1.5
_MOVE = "move_statistics"


@dataclass(frozen=True, kw_only=True)
class PPOSettings(ActorCriticSettings, RecurrentSettings, AverageRewardSettings):
    recurrent_defaults: ClassVar[dict[str, Any]] = {
        "normalize_observations": True,
        "learning_rate": 1e-3,
        "anneal_learning_rate": True,
        "batch_size": 256,
    }

    learning_rate: float = setting(3e-4, above=0)
    optimizer_epsilon: float = setting(1e-5, above=0)
    rollout_steps: int = setting(128, least=1)
    epochs: int = setting(10, least=1)
    batch_size: int = setting(64, least=1)
    loss: str = setting("clip", choices=("clip", "kl"))
    clip: float = setting(0.2, above=0)
    anneal_clip: bool = False
    kl_target: float = setting(0.01, above=0)
    value_clip: float = setting(0.0, least=0)

    @property
    def unrolled_steps(self) -> tuple[int, int]:
        return 0, min(self.sequence_length, self.rollout_steps)


class PPOAgent(ActorCriticAgent):
    settings_type = PPOSettings
    algorithm_type: ClassVar[type[PPO]] = PPO

    # A weight, so that it is saved with the agent. The clipped loss has none.
    kl_weight: Parameter | None = None

    def make_algorithm(self, model: Any) -> PPO:
        options = self.algorithm_options()
        if self.settings.loss == "kl":
            self.real("kl_target")
            self.kl_weight = Parameter((1,), Constant(1.0), name="kl_weight", trainable=False)
            options["kl_weight"] = self.kl_weight()
        else:
            options["clip"] = self.declare_input(self.learn_inputs, "clip", self.settings.clip)
        options["move_statistics"] = self.declare_input(self.learn_inputs, _MOVE, 1.0) > 0.5
        return self.algorithm_type(model, value_clip=self.settings.value_clip, **options)

    def build_program(self) -> None:
        super().build_program()
        if not moves_statistics(self.learn_program):
            self.learn_inputs.pop(_MOVE, None)

    def build_sample(self, obs: Features, mask: Variable | None) -> dict[str, Variable]:
        policy = self.alg.policy(obs, mask)
        names = () if self.kl_weight is None else self._policy_fields
        action, log_prob = policy.sample_with_log_prob()
        fields = {f"old_{name}": getattr(policy, name) for name in names}
        return {**fields, "old_log_prob": log_prob, "action": action}

    @property
    def _policy_fields(self) -> dict[str, int]:
        """What the exact KL needs to know of the policy that acted, with the widths."""
        decoder = self.decoder
        if not decoder.continuous:
            return {"logits": decoder.size}
        return {"output" if decoder.counts else "mean": decoder.size, "log_std": decoder.real_size}

    def _declare_old_policy(self) -> Distribution:
        fields = [batch_data(f"old_{name}", (n,)) for name, n in self._policy_fields.items()]
        return self.decoder.distribution(fields if self.decoder.continuous else fields[0])

    def build_learn(self) -> dict[str, Variable]:
        obs, mask = self.declare_state()
        losses, kl = self.alg.learn(
            obs,
            self.decoder.declare(),
            batch_data("advantage"),
            batch_data("return"),
            batch_data("old_log_prob"),
            old_policy=None if self.kl_weight is None else self._declare_old_policy(),
            old_value=batch_data("value") if self.settings.value_clip else None,
            mask=mask,
        )
        return {**losses._asdict(), "kl": kl}

    def annealed(self) -> dict[str, float]:
        settings = self.settings
        own = {"clip": settings.clip} if settings.anneal_clip and settings.loss == "clip" else {}
        return super().annealed() | own

    def build_loop(self, loop: Loop) -> None:
        settings, rollout = self.settings, self.fill_rollout(loop)
        with rollout.full() as batch:
            batch |= self.advantages(loop, rollout, batch)
            parts = (
                rollout.sequences(batch, settings.unrolled_steps[1], settings.batch_size)
                if self.state_size
                else loop.minibatches(batch, settings.batch_size)
            )
            with loop.repeat(settings.epochs) as epoch, parts as minibatch:
                if _MOVE in self.learn_inputs:
                    minibatch[_MOVE] = loop.compute(self._is_final, epoch, minibatch["is_last"])
                results = self.update(loop, minibatch)
                names = results.keys() & {"kl", "clip_fraction"}
                last_pass = {name: loop.collect(results[name]) for name in sorted(names)}
            loop.log(**last_pass)
            if self.kl_weight is not None:
                loop.log(kl_weight=loop.compute(self._adapt_kl_weight, last_pass["kl"]))
            self.follow_observations(loop, batch)

    def _is_final(self, epoch: Variable, is_last: Variable) -> Variable:
        """Moving batch-norm statistics changes the policy, so only a rollout's last update may."""
        return layers.logical_and(epoch >= self.settings.epochs - 1, is_last)

    def _adapt_kl_weight(self, divergences: Variable) -> Variable:
        """Double the penalty if the KL is well above the target, and halve it if well below."""
        assert self.kl_weight is not None
        excess = layers.reduce_mean(divergences) / self.real("kl_target")
        lower = layers.where(excess < 1 / _KL_TOLERANCE, 0.5, 1.0)
        weight = self.kl_weight * layers.where(excess > _KL_TOLERANCE, 2.0, lower)
        return layers.assign(layers.clip(weight, *_KL_WEIGHT_RANGE), self.kl_weight)
