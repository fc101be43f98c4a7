"""What the agents that learn from their latest rollout share."""

from __future__ import annotations

from typing import ClassVar

from fluidrl import layers
from fluidrl.agents.average_reward import refuse_termination
from fluidrl.agents.builtin import BuiltinAgent
from fluidrl.agents.settings import OnPolicySettings, Settings
from fluidrl.graph import Program, Variable, program_guard
from fluidrl.loop import Loop, Rollout, Rows
from fluidrl.models.distributions import Distribution
from fluidrl.models.networks import Features


class OnPolicyAgent(BuiltinAgent):
    """An agent whose algorithm has `policy(obs, mask)` and `value(obs)`. Adds a value program."""

    settings_type: ClassVar[type[Settings]] = OnPolicySettings
    follows_in_loop: ClassVar[tuple[str, ...]] = ("gae_lambda",)

    def build_predict(self, obs: Features, mask: Variable | None) -> Variable:
        return self.alg.policy(obs, mask).mode()

    def build_sample(self, obs: Features, mask: Variable | None) -> dict[str, Variable]:
        return {"action": self.alg.policy(obs, mask).sample()}

    def build_program(self) -> None:
        super().build_program()
        with program_guard(Program()) as program:
            self.state_value = self.alg.value(self.declare_observation())
        self.value_program = program.clone(for_test=True)

    def build_loop(self, loop: Loop) -> None:
        rollout = self.fill_rollout(loop)
        with rollout.full() as batch:
            self.update(loop, batch, self.advantages(loop, rollout, batch))
            # Only now, so that learning sees observations as the policy that acted saw them.
            self.follow_observations(loop, batch)

    def fill_rollout(self, loop: Loop) -> Rollout:
        """Declare the rollout that the settings describe, and the step that fills it."""
        rollout = loop.rollout(self.settings.rollout_steps, **self.reward_options)
        step, recorded = self.act(loop)
        if getattr(self.alg, "average_reward", None) is not None:
            refuse_termination(loop, step)
        rollout.add(step, recorded)
        return rollout

    def advantages(self, loop: Loop, rollout: Rollout, batch: Rows) -> Rows:
        """Declare a full rollout's "value", "advantage" and "return"."""
        settings, reward = self.settings, batch["reward"]
        if (average := getattr(self.alg, "average_reward", None)) is not None:
            reward, estimate = loop.compute(
                lambda x: (self.alg.center(x), average.estimate), reward
            )
            loop.log(average_reward=estimate)
        rows = rollout.advantages(
            self.value_program,
            self.state_value,
            trace_decay=getattr(settings.gae_lambda, "schedule", settings.gae_lambda),
            normalize=settings.normalize_advantages,
            reward=reward,
            values=batch.get("state_value"),
        )
        loop.log(explained_variance=loop.compute(_explained, rows["value"], rows["return"]))
        return rows

    def build_policy(self, obs: Features, mask: Variable | None) -> Distribution:
        return self.alg.policy(obs, mask)

    def build_state_values(self, obs: Features, mask: Variable | None) -> Variable:
        return self.alg.value(obs)


def _explained(value: Variable, returns: Variable) -> Variable:
    """The share of the returns' variance that the values foresaw; 0 if there is none."""
    missed, whole = (
        layers.reduce_mean(layers.square(x - layers.reduce_mean(x)))
        for x in (layers.cast(y, "float64") for y in (returns - value, returns))
    )
    return layers.where(whole > 0, 1 - missed / whole, 0.0)
