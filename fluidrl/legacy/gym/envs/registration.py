"""`make`, `register` and `spec`. Gymnasium's own registry is read, and never changed."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator as load

from fluidrl.legacy.gym.adapters import FromGymnasium
from fluidrl.legacy.gym.envs.retired import successor
from fluidrl.legacy.gym.wrappers import TimeLimit
from fluidrl.legacy.unsupported import unsupported_names


class EnvSpec:
    def __init__(
        self,
        id: str,
        entry_point: Any = None,
        reward_threshold: float | None = None,
        nondeterministic: bool = False,
        max_episode_steps: int | None = None,
        kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.id, self.entry_point = id, entry_point
        self.reward_threshold, self.nondeterministic = reward_threshold, nondeterministic
        self.max_episode_steps = max_episode_steps
        self._kwargs = dict(kwargs or {})

    @property
    def timestep_limit(self) -> int | None:
        return self.max_episode_steps

    def make(self, **kwargs: Any) -> Any:
        """The environment without its time limit."""
        if self.entry_point is None:
            raise gymnasium.error.Error(f"{self.id} was registered with no entry_point.")
        own = copy.copy(self)
        own._kwargs = {**self._kwargs, **kwargs}
        create = self.entry_point if callable(self.entry_point) else load(self.entry_point)
        env: Any = create(**own._kwargs)
        if isinstance(env, gymnasium.Env):
            env = FromGymnasium(env)
        elif hasattr(env, "_reset") and hasattr(env, "_step"):
            _adopt_underscore_methods(env)
        env.unwrapped.spec = own
        return env

    def __repr__(self) -> str:
        return f"EnvSpec({self.id})"


def _adopt_underscore_methods(env: Any) -> None:
    """Before Gym 0.10, an environment defined `_step` rather than `step`."""
    if not getattr(env, "_gym_disable_underscore_compat", False):
        for name in ("reset", "step", "seed", "render", "close"):
            setattr(env, name, getattr(env, f"_{name}", getattr(env, name)))


class EnvRegistry:
    def __init__(self) -> None:
        self.env_specs: dict[str, EnvSpec] = {}

    def register(self, id: str, **kwargs: Any) -> None:
        if id in self.env_specs:
            raise gymnasium.error.Error(f"The id {id!r} is already registered.")
        self.env_specs[id] = EnvSpec(id, **kwargs)

    def spec(self, id: str) -> EnvSpec:
        module, _, id = id.rpartition(":")
        if module:
            importlib.import_module(module)
        if id in self.env_specs:
            return self.env_specs[id]
        today, kwargs, limit = successor(id)
        return EnvSpec(
            id, today.entry_point, today.reward_threshold, today.nondeterministic, limit, kwargs
        )

    def make(self, id: str, **kwargs: Any) -> Any:
        env = self.spec(id).make(**kwargs)
        return env if env.spec.max_episode_steps is None else TimeLimit(env)

    def all(self) -> list[EnvSpec]:
        return [self.spec(id) for id in {**gymnasium.registry, **self.env_specs}]


registry = EnvRegistry()
make, register, spec = registry.make, registry.register, registry.spec
__getattr__ = unsupported_names(__name__)
