"""The PQN agent: Q-learning on fresh rollouts of many environments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from fluidrl.agents.greedy import ExplorationSettings, GreedyAgent
from fluidrl.agents.settings import setting
from fluidrl.algorithms.pqn import PQN
from fluidrl.graph import Program, Variable, program_guard
from fluidrl.loop import Loop
from fluidrl.models.networks import Features, QNetwork
from fluidrl.spaces.encoder import batch_data


@dataclass(frozen=True, kw_only=True)
class PQNSettings(ExplorationSettings):
    num_envs: int = setting(16, least=1)
    layer_norm: bool = True
    normalize_observations: bool = True
    normalize_rewards: bool = True
    anneal_learning_rate: bool = True
    rollout_steps: int = setting(32, least=1)
    epochs: int = setting(4, least=1)
    batch_size: int = setting(64, least=1)
    q_lambda: float = setting(0.9, least=0, most=1)


class PQNAgent(GreedyAgent):
    settings_type = PQNSettings
    follows_in_loop = ("q_lambda",)

    def make_model(self) -> QNetwork:
        return QNetwork(self.architecture, self.decoder.size)

    def make_algorithm(self, model: Any) -> PQN:
        return PQN(model, self.make_optimizer())

    def build_sample(self, obs: Features, mask: Variable | None) -> dict[str, Variable]:
        return {"value": self.build_state_values(obs, mask), **super().build_sample(obs, mask)}

    def build_learn(self) -> dict[str, Variable]:
        obs = self.declare_observation()
        return {"loss": self.alg.learn(obs, self.decoder.declare(), batch_data("return"))}

    def build_program(self) -> None:
        super().build_program()
        with program_guard(Program()) as program:
            self.state_value = self.build_state_values(*self.declare_state())
        self.value_program = program.clone(for_test=True)

    def build_loop(self, loop: Loop) -> None:
        settings = self.settings
        rollout = loop.rollout(settings.rollout_steps, **self.reward_options)
        rollout.add(*self.act_on_schedule(loop))
        with rollout.full() as batch:
            # Q(λ) returns are those of TD(λ), with the best action's value as the state's.
            decay = getattr(settings.q_lambda, "schedule", settings.q_lambda)
            batch |= rollout.advantages(
                self.value_program, self.state_value, trace_decay=decay, values=batch["value"]
            )
            with loop.repeat(settings.epochs), loop.minibatches(batch, settings.batch_size) as part:
                self.update(loop, part)
            self.follow_observations(loop, batch)
        name, schedule = self.exploration_schedule(loop.total_steps)
        loop.log(**{name: schedule})
