"""The IMPALA agent. Its learner takes rollouts from any policy that was close to its own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fluidrl.agents.a2c import ActorCriticAgent, ActorCriticTrainer, ShortRolloutSettings
from fluidrl.agents.encoder import batch_data
from fluidrl.agents.settings import setting
from fluidrl.algorithms.impala import IMPALA
from fluidrl.experience import Rollout
from fluidrl.experience.layout import take_rows
from fluidrl.graph import Variable
from fluidrl.models.networks import Features


@dataclass(frozen=True, kw_only=True)
class IMPALASettings(ShortRolloutSettings):
    epochs: int = setting(1, least=1)
    rho_clip: float = setting(1.0, above=0)
    policy_rho_clip: float = setting(1.0, above=0)


class IMPALATrainer(ActorCriticTrainer):
    def learn(self, rollout: Rollout) -> None:
        gamma, ends = np.float32(self.settings.gamma), rollout.trace_ends()
        cut_short = ends & ~rollout.terminated
        successors = take_rows(rollout.next_observations, cut_short)
        marks = {"discount": gamma * ~ends, "weight": (~rollout.idle).astype(np.float32)}
        # Idle rows stay, with no weight, since V-trace needs the grid of steps.
        feed = rollout.flatten(rollout.observations | rollout.fields | marks, keep_idle=True)
        for _ in range(self.settings.epochs):
            rewards = self.scale_rewards(rollout.rewards).copy()
            if cut_short.any():
                rewards[cut_short] += gamma * self.agent.values(successors)
            self.update(feed | {"reward": rewards.ravel()})


class IMPALAAgent(ActorCriticAgent):
    settings_type = IMPALASettings
    trainer_type = IMPALATrainer

    def make_algorithm(self, model: Any) -> IMPALA:
        settings = self.settings
        return IMPALA(
            model,
            steps=settings.rollout_steps,
            rho_clip=settings.rho_clip,
            policy_rho_clip=settings.policy_rho_clip,
            trace_decay=settings.gae_lambda,
            normalize_advantages=settings.normalize_advantages,
            **self.algorithm_options(),
        )

    def build_sample(self, obs: Features, mask: Variable | None) -> dict[str, Variable]:
        action, log_prob = self.alg.policy(obs, mask).sample_with_log_prob()
        return {"old_log_prob": log_prob, "action": action}

    def build_learn(self) -> dict[str, Variable]:
        obs, mask = self.declare_state()
        losses, log_ratio = self.alg.learn(
            obs,
            self.decoder.declare(),
            batch_data("old_log_prob"),
            batch_data("reward"),
            batch_data("discount"),
            weight=batch_data("weight"),
            mask=mask,
        )
        return {**losses._asdict(), "abs_log_ratio": log_ratio}
