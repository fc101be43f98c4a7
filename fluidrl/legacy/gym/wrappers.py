"""`TimeLimit`, and Gymnasium's wrappers under their old names and arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers as modern

from fluidrl.legacy.gym.adapters import TRUNCATED, ToGymnasium, old_step
from fluidrl.legacy.gym.core import Step, Wrapper
from fluidrl.legacy.gym.monitor import Monitor as Monitor
from fluidrl.legacy.gym.spaces import from_gymnasium
from fluidrl.legacy.gym.utils import seeding
from fluidrl.legacy.importer import answer_to_submodules
from fluidrl.legacy.unsupported import unsupported_names


class TimeLimit(Wrapper):
    """Programs read and set `_max_episode_steps` and `_elapsed_steps`."""

    def __init__(self, env: Any, max_episode_steps: int | None = None) -> None:
        super().__init__(env)
        if env.spec is not None:
            if max_episode_steps is None:
                max_episode_steps = env.spec.max_episode_steps
            env.spec.max_episode_steps = max_episode_steps
        self._max_episode_steps = max_episode_steps
        self._elapsed_steps: int | None = None

    def reset(self, **kwargs: Any) -> Any:
        self._elapsed_steps = 0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Step:
        if self._elapsed_steps is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        observation, reward, done, info = self.env.step(action)
        self._elapsed_steps += 1
        if self._max_episode_steps is not None and self._elapsed_steps >= self._max_episode_steps:
            return observation, reward, True, {**(info or {}), TRUNCATED: not done}
        return observation, reward, done, info


class _Modern(Wrapper):
    """Steps through a Gymnasium wrapper."""

    def __init__(self, env: Any, wrap: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        super().__init__(env)
        self._wrapped = wrap(ToGymnasium(env), *args, **kwargs)
        self.action_space = from_gymnasium(self._wrapped.action_space)
        self.observation_space = from_gymnasium(self._wrapped.observation_space)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name in vars(vars(self).get("_wrapped", self)):
            return getattr(self._wrapped, name)
        return super().__getattr__(name)

    def seed(self, seed: int | None = None) -> Any:
        self._wrapped.unwrapped.np_random = seeding.np_random(seed)[0]
        return super().seed(seed)

    def reset(self, **kwargs: Any) -> Any:
        return self._wrapped.reset(options=kwargs)[0]

    def step(self, action: Any) -> Step:
        return old_step(*self._wrapped.step(action))


class AtariPreprocessing(_Modern):
    def __init__(self, env: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(env, modern.AtariPreprocessing, *args, **kwargs)


class ClipAction(_Modern):
    def __init__(self, env: Any) -> None:
        super().__init__(env, modern.ClipAction)
        self.action_space = env.action_space


class FilterObservation(_Modern):
    def __init__(self, env: Any, filter_keys: Any = None) -> None:
        keys = env.observation_space.spaces if filter_keys is None else filter_keys
        super().__init__(env, modern.FilterObservation, list(keys))


class FlattenObservation(_Modern):
    def __init__(self, env: Any) -> None:
        super().__init__(env, modern.FlattenObservation)


class FrameStack(_Modern):
    def __init__(self, env: Any, num_stack: int, lz4_compress: bool = False) -> None:
        super().__init__(env, modern.FrameStackObservation, num_stack)
        self.num_stack = num_stack


class GrayScaleObservation(_Modern):
    def __init__(self, env: Any, keep_dim: bool = False) -> None:
        super().__init__(env, modern.GrayscaleObservation, keep_dim)


class RecordEpisodeStatistics(_Modern):
    def __init__(self, env: Any, deque_size: int = 100) -> None:
        super().__init__(env, modern.RecordEpisodeStatistics, deque_size)


class RescaleAction(_Modern):
    def __init__(self, env: Any, a: Any, b: Any) -> None:
        space = env.action_space
        bounds = (np.full(space.shape, bound, space.dtype) for bound in (a, b))
        super().__init__(env, modern.RescaleAction, *bounds)


class ResizeObservation(_Modern):
    def __init__(self, env: Any, shape: Any) -> None:
        size = (shape, shape) if isinstance(shape, int) else tuple(shape)
        super().__init__(env, modern.ResizeObservation, size)


class TimeAwareObservation(_Modern):
    def __init__(self, env: Any) -> None:
        def wrap(inner: Any) -> Any:
            # Gymnasium takes the bound of the time axis from a limit of its own.
            return modern.TimeAwareObservation(modern.TimeLimit(inner, 2**31 - 1))

        super().__init__(env, wrap)


class TransformObservation(_Modern):
    def __init__(self, env: Any, f: Callable[[Any], Any]) -> None:
        super().__init__(env, modern.TransformObservation, f, None)


class TransformReward(_Modern):
    def __init__(self, env: Any, f: Callable[[Any], Any]) -> None:
        super().__init__(env, modern.TransformReward, f)


answer_to_submodules(
    __name__, "time_limit", "atari_preprocessing", "clip_action", "filter_observation",
    "flatten_observation", "frame_stack", "gray_scale_observation", "record_episode_statistics",
    "rescale_action", "resize_observation", "transform_observation", "transform_reward", "monitor",
)  # fmt: skip
__getattr__ = unsupported_names(__name__)
