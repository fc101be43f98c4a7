"""Acting on action values: greedily, ε-greedily or by their softmax."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from fluidrl import layers
from fluidrl.agents.builtin import BuiltinAgent
from fluidrl.agents.settings import Settings, setting
from fluidrl.graph import Variable
from fluidrl.loop import Loop, Rows, Schedule, Step
from fluidrl.models.distributions import Categorical, allowed_actions, masked
from fluidrl.models.networks import Features
from fluidrl.storage.checks import Arrays

_LATEST = "latest_action"


@dataclass(frozen=True, kw_only=True)
class ExplorationSettings(Settings):
    exploration: str = setting("epsilon", choices=("epsilon", "boltzmann"))
    epsilon_start: float = setting(1.0, least=0, most=1)
    epsilon_end: float = setting(0.05, least=0, most=1)
    epsilon_persistence: float = setting(0.0, least=0, most=0.999)
    temperature_start: float = setting(1.0, above=0)
    temperature_end: float = setting(0.1, above=0)
    exploration_fraction: float = setting(0.15, least=0, most=1)


class GreedyAgent(BuiltinAgent):
    """An agent whose algorithm's `predict(obs)` gives the value of each Discrete action."""

    action_spaces = (spaces.Discrete,)
    model_methods = ("value",)

    def exploration_range(self) -> tuple[str, float, float]:
        """The name of the number that drives exploration, and its first and last values."""
        settings = self.settings
        if settings.exploration == "epsilon":
            return "epsilon", settings.epsilon_start, settings.epsilon_end
        return "temperature", settings.temperature_start, settings.temperature_end

    def exploration_schedule(self, total_steps: int) -> tuple[str, Schedule]:
        name, start, end = self.exploration_range()
        span = max(self.settings.exploration_fraction * total_steps, 1)
        # Until learning starts the values mean nothing, so ε-greedy acts at random.
        first = getattr(self.settings, "learning_starts", 0) if name == "epsilon" else 0
        then = start + (end - start) * min(first / span, 1)
        return name, Schedule([(first, 1.0), (first, then), (max(first, span), end)])

    def build_q_values(self, obs: Features, mask: Variable | None) -> Variable:
        return self.decoder.check_width("model.value(obs)", self.alg.predict(obs))

    def build_predict(self, obs: Features, mask: Variable | None) -> Variable:
        self.predict_values = self.build_q_values(obs, mask)
        return layers.argmax(masked(self.predict_values, mask), axis=1)

    def build_state_values(self, obs: Features, mask: Variable | None) -> Variable:
        return layers.reduce_max(masked(self.build_q_values(obs, mask), mask), dim=1)

    def build_sample(self, obs: Features, mask: Variable | None) -> dict[str, Variable]:
        latest = self.decoder.declare(_LATEST) if self._persists else None
        values = self.build_q_values(obs, mask)
        return {"action": self.exploring_action(values, mask, self.sample_inputs, latest)}

    @property
    def _persists(self) -> bool:
        return self.settings.exploration == "epsilon" and self.settings.epsilon_persistence > 0

    def explore(self, feed: Arrays) -> tuple[np.ndarray, Arrays]:
        if self._persists:
            # Outside a loop there is no last action to repeat.
            feed = {_LATEST: np.full(len(next(iter(feed.values()))), -1)} | feed
        return super().explore(feed)

    def exploring_action(
        self,
        values: Variable,
        mask: Variable | None,
        inputs: Arrays,
        latest: Variable | None = None,
    ) -> Variable:
        name, _, last = self.exploration_range()
        amount = self.declare_input(inputs, name, last)
        if name == "temperature":
            return Categorical(values / amount, mask).sample()
        # One draw gives both the coin and a random score for every action.
        noise = layers.uniform_like(layers.concat([values[:, :1], values], axis=1))
        scores = layers.where(noise[:, :1] < amount, noise[:, 1:], values)
        if latest is not None:
            # Repeats take their share of ε. The random scores are all below 1.
            repeats = noise[:, :1] < amount * self.settings.epsilon_persistence
            is_latest = layers.equal(latest[:, None], np.arange(self.decoder.size))
            scores = layers.where(repeats, layers.where(is_latest, 1.0, scores), scores)
        return layers.argmax(masked(scores, allowed_actions(values, mask)), axis=1)

    def act_on_schedule(self, loop: Loop) -> tuple[Step, Rows]:
        """`act`, with the amount of exploration that the settings give for each step."""
        name, schedule = self.exploration_schedule(loop.total_steps)
        latest = {_LATEST: loop.keep(_LATEST, -1, "env")} if self._persists else {}
        step, recorded = self.act(loop, {name: schedule}, latest)
        if latest:
            loop.assign(latest[_LATEST], recorded["action"])
        return step, recorded
