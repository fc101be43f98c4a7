from __future__ import annotations

from typing import Any

from fluidrl.legacy.gym import ActionWrapper, spaces
from fluidrl.legacy.parl.utils.utils import ArgumentError, action_mapping
from fluidrl.legacy.unsupported import unsupported_names


class ActionMappingWrapper(ActionWrapper):
    """Takes actions in [-1, 1]. As in PARL, the first axis's bounds serve for every axis."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        if not isinstance(env.action_space, spaces.Box):
            raise ArgumentError(f"ActionMappingWrapper needs a Box, not {env.action_space}.")
        self.low_bound, self.high_bound = env.action_space.low[0], env.action_space.high[0]
        if hasattr(env, "_max_episode_steps"):
            self._max_episode_steps = env._max_episode_steps

    def action(self, action: Any) -> Any:
        return action_mapping(action, self.low_bound, self.high_bound)


__getattr__ = unsupported_names(__name__)
