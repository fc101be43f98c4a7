"""The agents of the DQN family: DQN, AL, PAL and DPP."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from fluidrl.agents.average_reward import (
    AverageRewardSettings,
    make_average_reward,
    refuse_termination,
)
from fluidrl.agents.greedy import ExplorationSettings, GreedyAgent
from fluidrl.agents.off_policy import OffPolicyAgent
from fluidrl.agents.recurrence import RecurrentSettings
from fluidrl.agents.settings import OffPolicySettings, Settings, setting
from fluidrl.algorithms.dqn import DQN
from fluidrl.algorithms.value_operators import AL, DPP, DPP_OPERATORS, PAL
from fluidrl.graph import Variable
from fluidrl.loop import Loop
from fluidrl.models.networks import QNetwork
from fluidrl.spaces.encoder import batch_data
from fluidrl.spaces.recurrence import NEXT_STATE


@dataclass(frozen=True, kw_only=True)
class QSettings(ExplorationSettings, OffPolicySettings, RecurrentSettings):
    recurrent_defaults: ClassVar[dict[str, Any]] = {
        "hidden_sizes": (64, 64),
        "batch_size": 128,
        "train_every": 16,
        "anneal_learning_rate": True,
        "dueling": True,
        # With raw returns near 100, it does not learn CartPole without velocities.
        "normalize_rewards": True,
    }

    hidden_sizes: tuple[int, ...] = setting((128, 128), least=1)
    normalize_observations: bool = True
    train_every: int = setting(4, least=1)
    n_step: int = setting(5, least=1)
    dueling: bool = False
    target_every: int = setting(250, least=1)
    target_decay: float = setting(0.0, least=0, most=1)
    burn_in: int = setting(8, least=0, most=256)

    @property
    def unrolled_steps(self) -> tuple[int, int]:
        # One more step gives the last transition its successor.
        return self.burn_in, self.sequence_length + 1


@dataclass(frozen=True, kw_only=True)
class ScalarQSettings(QSettings):
    # Huber loss discounts the rare, large error at a failure, and the policy then collapses.
    loss: str = setting("squared", choices=("huber", "squared"))


@dataclass(frozen=True, kw_only=True)
class DQNSettings(ScalarQSettings, AverageRewardSettings):
    double: bool = True
    sarsa: bool = False


@dataclass(frozen=True, kw_only=True)
class ALSettings(DQNSettings):
    alpha: float = setting(0.9, least=0, most=1)


@dataclass(frozen=True, kw_only=True)
class DPPSettings(ScalarQSettings):
    operator: str = setting("boltzmann", choices=DPP_OPERATORS)
    eta: float = setting(1.0, above=0)


class DQNAgent(GreedyAgent, OffPolicyAgent):
    settings_type: ClassVar[type[Settings]] = DQNSettings

    def make_model(self) -> QNetwork:
        return QNetwork(self.architecture, self.decoder.size, self.settings.dueling)

    def make_algorithm(self, model: Any) -> DQN:
        return DQN(model, self.make_optimizer(), **self._algorithm_options())

    def _algorithm_options(self) -> dict[str, Any]:
        average = make_average_reward(self.settings)
        return {"double": self.settings.double, "huber": self._huber, "average_reward": average}

    @property
    def _huber(self) -> bool:
        return self.settings.loss == "huber"

    def build_learn(self) -> dict[str, Variable]:
        (obs, mask), (next_obs, next_mask) = self.declare_state(), self.declare_state("next_")
        average, next_action = self.alg.average_reward, None
        if getattr(self.settings, "sarsa", False):
            # Drawn afresh, since the action in the replay is that of an older policy.
            values = self.build_q_values(next_obs, next_mask)
            next_action = self.exploring_action(values, next_mask, self.learn_inputs)
        loss, td_error = self.alg.learn(
            obs,
            self.decoder.declare(),
            batch_data("reward"),
            next_obs,
            batch_data("discount"),
            weight=batch_data("weight") if self.settings.prioritized else None,
            mask=mask,
            next_mask=next_mask,
            next_action=next_action,
            span=None if average is None else batch_data("span"),
        )
        results = {"loss": loss, "td_error": td_error}
        return results if average is None else results | {"average_reward": average.estimate()}

    def build_program(self) -> None:
        super().build_program()
        self.real("target_decay")
        self.alg.sync_target()

    def build_loop(self, loop: Loop) -> None:
        settings, alg, replay = self.settings, self.alg, self.make_replay(loop)
        name, schedule = self.exploration_schedule(loop.total_steps)
        step, recorded = self.act_on_schedule(loop)
        if alg.average_reward is not None:
            refuse_termination(loop, step)
        replay.add(step, {key: x for key, x in recorded.items() if key != NEXT_STATE})
        self.follow_observations(loop, step)
        # At most once an iteration, however many environments step in it.
        with loop.every(max(settings.target_every, loop.num_envs)):
            loop.sync(alg.model, alg.target_model, self.real("target_decay"))
        with self.minibatches(loop, replay) as batch:
            # SARSA's targets follow the policy that acts next.
            policy = {name: loop.value(schedule, lag=0)} if name in self.learn_inputs else {}
            self.prioritize(replay, batch, self.update(loop, batch, policy))
        loop.log(**{name: schedule})


class ALAgent(DQNAgent):
    settings_type = ALSettings
    algorithm_type: ClassVar[type[AL]] = AL

    def make_algorithm(self, model: Any) -> AL:
        options = self._algorithm_options()
        return self.algorithm_type(
            model, self.make_optimizer(), alpha=self.real("alpha"), **options
        )


class PALAgent(ALAgent):
    algorithm_type = PAL


class DPPAgent(DQNAgent):
    settings_type = DPPSettings

    def make_algorithm(self, model: Any) -> DPP:
        options = {"operator": self.settings.operator, "eta": self.real("eta")}
        return DPP(model, self.make_optimizer(), huber=self._huber, **options)
