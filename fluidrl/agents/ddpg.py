"""The agents for Box actions that learn from a replay: DDPG, TD3 and ensemble DDPG."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from fluidrl import layers
from fluidrl.agents.action_critic import (
    ActionCriticAgent,
    ActionCriticSettings,
    MultiLearnerAgent,
    averaged,
    log_averages,
)
from fluidrl.agents.routine import Routine
from fluidrl.agents.settings import Settings, setting
from fluidrl.algorithms.algorithm import Algorithm
from fluidrl.algorithms.ddpg import DDPG, lowest_value
from fluidrl.algorithms.ensemble_ddpg import EnsembleDDPG
from fluidrl.algorithms.td3 import TD3
from fluidrl.graph import Program, Variable, program_guard
from fluidrl.loop import Loop, Rows
from fluidrl.models.critics import DDPGNetwork, ModelList
from fluidrl.models.model import Model
from fluidrl.models.networks import Features
from fluidrl.spaces.encoder import batch_data
from fluidrl.storage.checks import Arrays


@dataclass(frozen=True, kw_only=True)
class DDPGSettings(ActionCriticSettings):
    exploration_noise: float = setting(0.1, least=0)


@dataclass(frozen=True, kw_only=True)
class TD3Settings(DDPGSettings):
    policy_delay: int = setting(2, least=1)
    target_noise: float = setting(0.2, least=0)
    target_noise_clip: float = setting(0.5, above=0)


@dataclass(frozen=True, kw_only=True)
class EnsembleDDPGSettings(DDPGSettings):
    members: int = setting(3, least=1)


class BoxAgent(ActionCriticAgent):
    """What does not depend on the number of learners."""

    action_spaces: ClassVar[tuple[type[spaces.Space], ...]] = (spaces.Box,)

    def build_predict(self, obs: Features, mask: Variable | None) -> Variable:
        return self.decoder.check_width("model.policy(obs)", self.alg.predict(obs))

    def build_sample(self, obs: Features, mask: Variable | None) -> dict[str, Variable]:
        return {"action": self.or_uniform(self.noisy(self.alg.predict(obs)))}

    def build_q_values(self, obs: Features, mask: Variable | None) -> Variable:
        return self.action_value(obs, self.decoder.declare())

    def build_state_values(self, obs: Features, mask: Variable | None) -> Variable:
        return self.action_value(obs, self.build_predict(obs, mask))

    def action_value(self, obs: Features, action: Variable) -> Variable:
        """That of the lowest critic; in an ensemble, the mean of the members' values."""
        learners = getattr(self.alg, "members", [self.alg])
        return layers.sums([lowest_value(x.model, obs, action) for x in learners]) / len(learners)

    def declare_batch(self) -> tuple[Any, ...]:
        """The arguments of `learn` and `critic_learn`."""
        obs, next_obs = self.encoder.declare(), self.encoder.declare("next_")
        reward, discount = batch_data("reward"), batch_data("discount")
        return obs, self.decoder.declare(), reward, next_obs, discount, self.declare_weight()

    def record_update(self, learner: DDPG) -> dict[str, Variable]:
        """Record the critic's step, the actor's and the target's, so that one run does all."""
        actor_loss, critic_loss, error = learner.learn(*self.declare_batch())
        learner.record_sync()
        return self.results(error, critic_loss=critic_loss, actor_loss=actor_loss)


class DDPGAgent(BoxAgent):
    settings_type: ClassVar[type[Settings]] = DDPGSettings

    def make_model(self) -> Model:
        return DDPGNetwork(self.architecture, self.decoder.size)

    def make_algorithm(self, model: Any) -> Algorithm:
        return DDPG(model, *self.make_optimizers(), tau=self.real("tau"))

    def build_learn(self) -> dict[str, Variable]:
        return self.record_update(self.alg)

    def build_program(self) -> None:
        super().build_program()
        self.alg.sync_target(0.0)


class TD3Agent(DDPGAgent):
    """`learn` updates the critics, and `learn_actor` the actor and the targets."""

    settings_type = TD3Settings

    def make_model(self) -> Model:
        return DDPGNetwork(self.architecture, self.decoder.size, critics=2)

    def make_algorithm(self, model: Any) -> TD3:
        return TD3(
            model,
            *self.make_optimizers(),
            tau=self.real("tau"),
            target_noise=self.real("target_noise"),
            target_noise_clip=self.real("target_noise_clip"),
        )

    def build_learn(self) -> dict[str, Variable]:
        critic_loss, error = self.alg.critic_learn(*self.declare_batch())
        with program_guard(program := Program()):
            self.alg.actor_optimizer.learning_rate = self.declare_actor_rate()
            actor_loss = self.alg.actor_learn(self.encoder.declare())
            self.alg.record_sync()
        self.actor_routine = Routine(program, {"actor_loss": actor_loss})
        return self.results(error, critic_loss=critic_loss)

    def build_loop(self, loop: Loop) -> None:
        replay, actor = self.make_replay(loop), self.actor_routine
        step, recorded = self.act(loop)
        replay.add(step, recorded)
        self.follow_observations(loop, step)
        with self.minibatches(loop, replay) as batch:
            self.prioritize(replay, batch, self.update(loop, batch))
            with loop.every(self.settings.policy_delay, of="updates"):
                loop.run(actor.program, self.scheduled_inputs(), batch, log=actor.outputs)

    def learn_actor(self, feed: Arrays) -> Arrays:
        """One update of the actor on the observations in `feed`, and then of the targets."""
        return self.actor_routine.run(self.executor, self.learn_inputs | feed)


class EnsembleDDPGAgent(BoxAgent, MultiLearnerAgent):
    """The members learn from the same minibatches. `predict` is their joint choice."""

    settings_type = EnsembleDDPGSettings

    def make_model(self) -> ModelList:
        size, count = self.decoder.size, self.settings.members
        return ModelList(DDPGNetwork(self.architecture, size) for _ in range(count))

    def make_algorithm(self, model: Any) -> EnsembleDDPG:
        def make(index: int, member: Model) -> DDPG:
            return DDPG(member, *self.make_optimizers(), tau=self.real("tau"))

        return EnsembleDDPG(*self.make_members(model, self.settings.members, make))

    def build_program(self) -> None:
        self.predict_routines = self.member_routines(self._build_member_predict)
        super().build_program()

    def _build_member_predict(self, index: int) -> dict[str, Variable]:
        action = self.alg.members[index].predict(self.encoder.declare())
        self.decoder.check_width("model.policy(obs)", action)
        return {"action": self.decoder.decode(action)}

    def build_member_learn(self, index: int) -> dict[str, Variable]:
        return self.record_update(self.alg.members[index])

    def predict_member(self, index: int, observations: Any) -> np.ndarray:
        """`predict`, by one member alone."""
        results = self.predict_routines[index].run(self.executor, self._feed(observations, None))
        return results["action"].astype(self.action_space.dtype, copy=False)

    def update(self, loop: Loop, *rows: Mapping[str, Any]) -> Rows:
        """Declare an update of every member."""
        members = range(len(self.learn_routines))
        return log_averages(loop, [self.update_member(loop, index, *rows) for index in members])

    def learn(self, feed: Arrays) -> Arrays:
        """One update of every member."""
        return averaged([self.learn_member(i, feed) for i in range(len(self.learn_routines))])
