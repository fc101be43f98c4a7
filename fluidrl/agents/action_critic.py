"""What the agents with an actor and a critic of its action share: DDPG's family and MADDPG."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fluidrl import layers
from fluidrl.agents.off_policy import OffPolicyAgent
from fluidrl.agents.routine import Routine
from fluidrl.agents.settings import OffPolicySettings, setting
from fluidrl.errors import SettingsError
from fluidrl.graph import Program, Variable, program_guard
from fluidrl.graph.optimizer import Optimizer
from fluidrl.loop import Loop, Replay, Rows, Schedule, Step
from fluidrl.models.critics import ModelList
from fluidrl.models.model import Model
from fluidrl.spaces.encoder import batch_data
from fluidrl.storage.checks import Arrays


@dataclass(frozen=True, kw_only=True)
class ActionCriticSettings(OffPolicySettings):
    hidden_sizes: tuple[int, ...] = setting((128, 128), least=1)
    max_grad_norm: float = setting(0.0, least=0)
    buffer_size: int = setting(300_000, least=1)
    batch_size: int = setting(128, least=1)
    actor_learning_rate: float = setting(0.0, least=0)
    actor_starts: int = setting(0, least=0)
    tau: float = setting(0.005, above=0, most=1)

    @property
    def actor_rate(self) -> float:
        return self.actor_learning_rate or self.learning_rate


class ActionCriticAgent(OffPolicyAgent):
    supports_masks = False
    model_methods = ("policy", "value", "get_actor_params")

    def act(self, loop: Loop, *inputs: Mapping[str, Any]) -> tuple[Step, Rows]:
        """Actions are uniformly random until learning starts."""
        first = self.settings.learning_starts
        return super().act(loop, {"at_random": Schedule([(first, 1), (first, 0)])}, *inputs)

    @contextmanager
    def minibatches(self, loop: Loop, replay: Replay) -> Iterator[Rows]:
        """Until `actor_starts`, each batch comes with an actor's rate of 0."""
        with super().minibatches(loop, replay) as batch:
            if first := self.settings.actor_starts:
                rate = self.scheduled_inputs()["actor_learning_rate"]
                has_started = Schedule([(first, 0), (first, 1)])
                batch["actor_learning_rate"] = loop.compute(operator.mul, rate, has_started)
            yield batch

    def annealed(self) -> dict[str, float]:
        rates = super().annealed()
        return rates | {"actor_learning_rate": self.settings.actor_rate} if rates else rates

    def scheduled_inputs(self) -> dict[str, Any]:
        inputs = super().scheduled_inputs()
        has_own = self.settings.actor_learning_rate or "actor_learning_rate" in self._schedules
        if not has_own and isinstance(inputs["learning_rate"], Schedule):
            inputs["actor_learning_rate"] = inputs["learning_rate"]
        return inputs

    def make_optimizers(self) -> tuple[Optimizer, Optimizer]:
        """The actor's and the critic's, with their rates as inputs of the current program."""
        actor = self.make_optimizer()
        actor.learning_rate = self.declare_actor_rate()
        return actor, self.make_optimizer()

    def declare_actor_rate(self) -> Variable:
        rate = self.settings.actor_rate
        return self.declare_input(self.learn_inputs, "actor_learning_rate", rate)

    def declare_weight(self) -> Variable | None:
        return batch_data("weight") if self.settings.prioritized else None

    def declare_at_random(self) -> Variable:
        """Whether the sample program is to ignore the policy."""
        return self.declare_input(self.sample_inputs, "at_random", 0.0) > 0.5

    def noisy(self, action: Variable) -> Variable:
        """An action in [-1, 1] with Gaussian exploration noise."""
        noise = self.real("exploration_noise") * layers.normal_like(action)
        return layers.clip(action + noise, -1.0, 1.0)

    def or_uniform(self, action: Variable) -> Variable:
        """`action`, or a uniform draw from [-1, 1] when acting at random."""
        uniform = 2.0 * layers.uniform_like(action) - 1.0
        return layers.where(self.declare_at_random(), uniform, action)

    def results(self, td_error: Variable, **metrics: Variable) -> dict[str, Variable]:
        """What a learn program returns. Only a prioritised replay needs the errors."""
        return {**metrics, "td_error": td_error} if self.settings.prioritized else metrics


class MultiLearnerAgent(ActionCriticAgent):
    """Several actor-critic pairs, `alg.members`, each with a learn program of its own.

    The model is a `ModelList`. Any other model becomes its first member, and the rest are copies.
    """

    learn_routines: list[Routine]

    def _check_model(self, model: Model | None) -> None:
        for member in model.members if isinstance(model, ModelList) else [model]:
            super()._check_model(member)

    def make_members(
        self, model: Model, count: int, make: Callable[[int, Model], Any]
    ) -> tuple[ModelList, list[Any]]:
        """Call `make(index, model)` for each member, inside that member's learn program."""
        if not isinstance(model, ModelList):
            model = ModelList([model, *(copy.deepcopy(model) for _ in range(count - 1))])
        if len(model.members) != count:
            raise SettingsError(f"The ModelList needs {count} models, not {len(model.members)}.")
        self.learn_programs = [self.learn_program, *(Program() for _ in range(count - 1))]
        members = []
        for index, program in enumerate(self.learn_programs):
            with program_guard(program):
                members.append(make(index, model.members[index]))
        return model, members

    def build_member_learn(self, index: int) -> dict[str, Variable]:
        """`build_learn` for one member."""
        raise NotImplementedError

    def build_learn(self) -> dict[str, Variable]:
        self.learn_routines = []
        for index, program in enumerate(self.learn_programs):
            with program_guard(program):
                self.learn_routines.append(Routine(program, self.build_member_learn(index)))
            self.alg.members[index].sync_target(0.0)
        return self.learn_routines[0].outputs

    def member_routines(self, build: Callable[[int], dict[str, Variable]]) -> list[Routine]:
        """A program for each member that learns nothing, from `build(index)`."""
        routines = []
        for index in range(len(self.alg.members)):
            with program_guard(program := Program()):
                outputs = build(index)
            routines.append(Routine(program.clone(for_test=True), outputs))
        return routines

    def learn_member(self, index: int, feed: Arrays) -> Arrays:
        """One update of one member. `feed` may set "learning_rate" and "actor_learning_rate"."""
        return self.learn_routines[index].run(self.executor, self.learn_inputs | feed)

    def update_member(self, loop: Loop, index: int, *rows: Mapping[str, Any]) -> Rows:
        """Declare one member's update. Those of all members together count as one."""
        routine, run = self.learn_routines[index], loop.run if index else loop.learn
        return run(routine.program, self.scheduled_inputs(), *rows, fetch=routine.outputs)


def log_averages(loop: Loop, results: Sequence[Rows]) -> Rows:
    """Declare the `averaged` results of the members' updates, and log their losses."""
    means = loop.compute(averaged, results)
    loop.log(**{name: mean for name, mean in means.items() if name != "td_error"})
    return means


def averaged(results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The members' mean results. TD errors count by size, so that they cannot cancel."""
    return {
        name: sum(abs(r[name]) if name == "td_error" else r[name] for r in results) / len(results)
        for name in results[0]
    }
