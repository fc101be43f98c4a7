"""IMPALA's learner. Its losses are sums over the batch."""

from __future__ import annotations

from typing import Any

from fluidrl.graph import Variable
from fluidrl.legacy.fluid import layers
from fluidrl.legacy.parl.algorithms.a3c import DiscreteActorCritic, SummedLosses
from fluidrl.legacy.parl.algorithms.builtin import keep_numbers, takes_hyperparas
from fluidrl.legacy.parl.algorithms.impala.vtrace import from_importance_weights
from fluidrl.legacy.parl.policy_distribution import CategoricalDistribution


class VTraceLoss(SummedLosses):
    def __init__(
        self,
        behaviour_actions_log_probs: Variable,
        target_actions_log_probs: Variable,
        policy_entropy: Variable,
        dones: Variable,
        discount: float,
        rewards: Variable,
        values: Variable,
        bootstrap_value: Variable,
        entropy_coeff: Any = -0.01,
        vf_loss_coeff: float = 0.5,
        clip_rho_threshold: float = 1.0,
        clip_pg_rho_threshold: float = 1.0,
    ) -> None:
        log_probs = behaviour_actions_log_probs, target_actions_log_probs
        steps = (1.0 - dones) * discount, rewards, values, bootstrap_value
        clips = clip_rho_threshold, clip_pg_rho_threshold
        returns, advantages = self.vtrace_returns = from_importance_weights(
            *log_probs, *steps, *clips
        )
        terms = target_actions_log_probs, advantages, values - returns, policy_entropy
        super().__init__(*terms, vf_loss_coeff, entropy_coeff)


class IMPALA(DiscreteActorCritic):
    sample_batch_steps: int
    gamma: float
    clip_rho_threshold: float
    clip_pg_rho_threshold: float

    @takes_hyperparas
    def __init__(
        self,
        model: Any,
        sample_batch_steps: Any = None,
        gamma: Any = None,
        vf_loss_coeff: Any = None,
        clip_rho_threshold: Any = None,
        clip_pg_rho_threshold: Any = None,
    ) -> None:
        keep_numbers(
            self,
            sample_batch_steps=sample_batch_steps,
            gamma=gamma,
            vf_loss_coeff=vf_loss_coeff,
            clip_rho_threshold=clip_rho_threshold,
            clip_pg_rho_threshold=clip_pg_rho_threshold,
        )
        self.model = model

    def _by_time(self, rows: Variable) -> Variable:
        return layers.transpose(layers.reshape(rows, [-1, self.sample_batch_steps]), [1, 0])

    def learn(
        self,
        obs: Any,
        actions: Variable,
        behaviour_logits: Variable,
        rewards: Variable,
        dones: Variable,
        learning_rate: Any,
        entropy_coeff: Any,
    ) -> tuple[VTraceLoss, Variable]:
        """Trajectories lie end to end, and the last step of each only bootstraps.

        Returns the losses, and the mean KL divergence from the behaviour policy.
        """
        values = self._by_time(self.model.value(obs))
        policy = CategoricalDistribution(self.model.policy(obs))
        behaviour = CategoricalDistribution(behaviour_logits)
        rows = behaviour.logp(actions), policy.logp(actions), policy.entropy(), dones, rewards
        old_log_probs, log_probs, entropy, dones, rewards = (self._by_time(x)[:-1] for x in rows)
        losses = VTraceLoss(
            *(old_log_probs, log_probs, entropy, dones, self.gamma, rewards),
            *(values[:-1], values[-1], entropy_coeff, self.vf_loss_coeff),
            *(self.clip_rho_threshold, self.clip_pg_rho_threshold),
        )
        losses.descend(learning_rate)
        return losses, layers.reduce_mean(policy.kl(behaviour))

    def sample(self, obs: Any) -> tuple[Variable, Variable]:
        logits = self.model.policy(obs)
        return CategoricalDistribution(logits).sample(), logits
