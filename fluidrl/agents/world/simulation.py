"""A world model as an environment that is a program."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

import fluidrl as fl
from fluidrl import Parameter, ProgramEnv, ProgramVectorEnv, Variable, layers
from fluidrl.agents.settings import checked
from fluidrl.agents.world.model import WorldModel
from fluidrl.errors import FeedError

# Real observations to start from, or a function that draws a number of them.
Starts = np.ndarray | Callable[[np.random.Generator, int], np.ndarray]


class WorldEnv(ProgramEnv):
    """Episodes inside a world model, as its weights are at each step.

    Each starts from a random row of the weight `starts`, whose array may be written to at any time,
    and is truncated after `max_episode_steps`, since errors add up.
    """

    max_episode_steps: int | None = 50

    def __init__(self, world: WorldModel, starts: Any, **options: Any) -> None:
        options.setdefault("backend", world.executor.backend)
        super().__init__(**options)
        self.world = world
        self.observation_space, self.action_space = world.observation_space, world.action_space
        frames = world.frames.checked(starts, world.frame_stack)
        if not len(frames):
            raise FeedError("A simulation needs at least one observation to start from.")
        with fl.seeded(0):
            blank = fl.initializer.Constant()
            self.starts = Parameter(frames.shape, blank, dtype="uint8", trainable=False)
            self.starts.array[...] = frames

    def build_reset(self, rows: Variable, params: Any) -> Variable:
        count = len(self.starts.array)
        place = layers.cast(layers.uniform_like(rows), "float64") * count
        return layers.gather(self.starts, layers.cast(place, "int64"))

    def build_step(self, state: Variable, action: Variable, params: Any) -> tuple[Any, ...]:
        is_real = action.dtype.startswith("float")
        return tuple(
            self.world.imagine(state, layers.cast(action, "float32") if is_real else action)
        )

    def build_observation(self, state: Variable, params: Any) -> Variable:
        return layers.cast(state, "bool") if self.observation_space.dtype == bool else state


class _StartingInOrder(WorldEnv):
    """Environment i starts from row i."""

    def build_reset(self, rows: Variable, params: Any) -> Variable:
        return layers.gather(self.starts, layers.row_numbers(rows))


class SimulatedEnv(ProgramVectorEnv):
    """`num_envs` episodes of a `WorldEnv`.

    `starts` may also be a function of a generator and a count. A loop must then leave compiled code
    to step it.
    """

    def __init__(
        self,
        world: WorldModel,
        starts: Starts,
        num_envs: int = 64,
        max_episode_steps: int | None = 50,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    ) -> None:
        num_envs, kind = checked("num_envs", num_envs, least=1), WorldEnv
        self.world, self._draw = world, starts if callable(starts) else None
        if callable(starts):
            starts, kind = blank_observations(world, num_envs), _StartingInOrder
        env = kind(world, starts, max_episode_steps=max_episode_steps)
        self.starts = env.starts
        super().__init__(env, num_envs, autoreset_mode, self._draw and self._draw_starts)

    def _draw_starts(self, rows: np.ndarray) -> None:
        assert self._draw is not None
        drawn = self._draw(self.np_random, int(rows.sum()))
        self.starts.array[rows] = self.world.frames.checked(drawn, self.world.frame_stack)


def blank_observations(world: WorldModel, count: int) -> np.ndarray:
    space: Any = world.observation_space
    return np.full((count, *space.shape), getattr(space, "low", 0), space.dtype)
