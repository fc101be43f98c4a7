"""The base classes of environments whose `reset` returns no info and whose `step` returns four."""

from __future__ import annotations

import math
from typing import Any, Self

from fluidrl.legacy.unsupported import unsupported_names

Step = tuple[Any, Any, Any, dict[str, Any]]


class Env:
    metadata: Any = {"render.modes": []}  # noqa: RUF012
    reward_range: Any = (-math.inf, math.inf)
    spec: Any = None
    action_space: Any = None
    observation_space: Any = None

    def reset(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no reset().")

    def step(self, action: Any) -> Step:
        raise NotImplementedError(f"{type(self).__name__} defines no step().")

    def render(self, mode: str = "human") -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no render().")

    def seed(self, seed: int | None = None) -> Any:
        """An environment with random state overrides this."""

    def close(self) -> None:
        """An environment that holds resources overrides this."""

    @property
    def unwrapped(self) -> Any:
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        return f"<{type(self).__name__}{f'<{self.spec.id}>' if self.spec else ' instance'}>"


class GoalEnv(Env):
    def reset(self) -> Any:
        """Subclasses call this before they reset themselves."""

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no compute_reward().")


class Wrapper(Env):
    """Passes every call, and every public attribute that it lacks, to `env`."""

    def __init__(self, env: Any) -> None:
        self.env = env
        for name in ("action_space", "observation_space", "reward_range", "metadata"):
            setattr(self, name, getattr(env, name, getattr(Env, name)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self.env, name)

    @classmethod
    def class_name(cls) -> str:
        return cls.__name__

    @property
    def spec(self) -> Any:
        return self.env.spec

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def reset(self, **kwargs: Any) -> Any:
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Step:
        return self.env.step(action)

    def render(self, mode: str = "human", **kwargs: Any) -> Any:
        return self.env.render(mode, **kwargs)

    def seed(self, seed: int | None = None) -> Any:
        return self.env.seed(seed)

    def close(self) -> None:
        return self.env.close()

    def __str__(self) -> str:
        return f"<{type(self).__name__}{self.env}>"

    def __repr__(self) -> str:
        return str(self)


class ObservationWrapper(Wrapper):
    def observation(self, observation: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no observation().")

    def reset(self, **kwargs: Any) -> Any:
        return self.observation(self.env.reset(**kwargs))

    def step(self, action: Any) -> Step:
        observation, reward, done, info = self.env.step(action)
        return self.observation(observation), reward, done, info


class RewardWrapper(Wrapper):
    def reward(self, reward: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no reward().")

    def step(self, action: Any) -> Step:
        observation, reward, done, info = self.env.step(action)
        return observation, self.reward(reward), done, info


class ActionWrapper(Wrapper):
    def action(self, action: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no action().")

    def step(self, action: Any) -> Step:
        return self.env.step(self.action(action))


__getattr__ = unsupported_names(__name__)
