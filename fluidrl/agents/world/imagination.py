"""An agent's own loop, run inside its world model one round at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fluidrl import Loop
from fluidrl.agents import PPOAgent
from fluidrl.agents.world.model import WorldModel
from fluidrl.agents.world.simulation import SimulatedEnv, blank_observations

# A round's episodes start from this many replayed observations for each environment.
_STARTS_PER_ENV = 2
# Each is the best of this many.
_RIVALS = 4


def winners(scores: np.ndarray, rivals: int) -> np.ndarray:
    """The row with the highest score, of each `rivals` in turn."""
    return scores.reshape(-1, rivals).argmax(axis=1) + np.arange(0, len(scores), rivals)


class Imagination:
    """A compiled loop on the model. Each round begins anew from real observations."""

    def __init__(
        self, agent: PPOAgent, world: WorldModel, build: Callable[[Loop], None], seed: int
    ) -> None:
        settings, self._inputs = agent.settings, agent.learn_inputs
        envs = settings.imagined_envs
        self._steps = envs * settings.rollout_steps * settings.imagined_rollouts
        self.path_count = envs * _STARTS_PER_ENV * _RIVALS
        starts = blank_observations(world, envs * _STARTS_PER_ENV)
        self._env = SimulatedEnv(world, starts, envs, settings.imagined_horizon)
        # The simulation stacks its frames itself.
        self.loop = Loop(agent, self._env, steps=self._steps, seed=seed, build=build, frame_stack=1)
        self.metric_names = ("imagined_steps", *self.loop.metric_names)
        self._empty_buffers = self.loop.get_state()["buffers"]

    def train(
        self, paths: list[np.ndarray], rates: Mapping[str, np.ndarray]
    ) -> tuple[int, dict[str, float]]:
        """Imagine a round and learn from it. Returns the number of updates, and the metrics.

        `paths` has the observations, terminations and indices of some real trajectories. Those that
        end in a termination are preferred as starts, and then the newer: there is most to learn.
        """
        observations, terminated, index = paths
        ends = terminated.reshape(-1, self.path_count).any(axis=0)
        starts = observations[winners(ends * (index.max() + 1) + index[: self.path_count], _RIVALS)]
        loop, updates = self.loop, self.loop.updates
        for name, rate in rates.items():
            self._inputs[name][...] = rate
        self._env.starts.array[...] = starts
        loop.restart()
        loop.advance(loop.env_steps + self._steps)
        return loop.updates - updates, loop.metrics() | {"imagined_steps": loop.env_steps}

    def get_state(self) -> dict[str, Any]:
        """A round ends with its last rollout learned from, so no step need be kept."""
        return self.loop.get_state(copy=False) | {"buffers": self._empty_buffers}

    def set_state(self, state: dict[str, Any]) -> None:
        self.loop.set_state(state)
