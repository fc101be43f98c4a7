"""Gymnasium's vector interface to the programs of a `ProgramEnv`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from fluidrl.envs.recording import as_state
from fluidrl.errors import FeedError, SettingsError
from fluidrl.loop.sources.wrappers import overrides_stepping
from fluidrl.storage.checks import Arrays

if TYPE_CHECKING:
    from fluidrl.envs.params import Params
    from fluidrl.loop.sources.program import ProgramSource

_ALL = slice(None)


class ProgramVectorEnv(VectorEnv):
    """`num_envs` episodes, stepped by one run of a program. `ProgramEnv.make_vector` makes it.

    All rows have the same `params`. `reset(options={"reset_mask": mask})` restarts only some.
    `before_reset` is called with the mask of the rows that are about to start. It may write to the
    environment's weights, and makes a loop step the environment from Python.
    """

    def __init__(
        self,
        env: Any,
        num_envs: int,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        before_reset: Callable[[np.ndarray], None] | None = None,
    ) -> None:
        if not isinstance(num_envs, int | np.integer) or num_envs < 1:
            raise SettingsError(f"num_envs must be a whole number from 1 up, not {num_envs!r}.")
        if env.render_mode == "human":
            raise SettingsError("A vector environment cannot render to a window.")
        self._env, self.num_envs, self.render_mode = env, int(num_envs), env.render_mode
        self.autoreset_mode, self._before_reset = AutoresetMode(autoreset_mode), before_reset
        self.metadata = {**env.metadata, "autoreset_mode": self.autoreset_mode}
        self.single_observation_space = env.observation_space
        self.single_action_space = env.action_space
        self.observation_space = batch_space(env.observation_space, self.num_envs)
        self.action_space = batch_space(env.action_space, self.num_envs)
        # The latest results of the programs, and the rows that still need a reset.
        self._latest: Arrays | None = None
        self._waiting = np.zeros(self.num_envs, bool)

    @property
    def params(self) -> Params:
        return self._env.params

    def _is_setting(self, name: str) -> bool:
        return "_env" in vars(self) and (name in self._env.defaults or name == "max_episode_steps")

    def __getattr__(self, name: str) -> Any:
        if not self._is_setting(name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_setting(name):
            setattr(self._env, name, value)
        else:
            super().__setattr__(name, value)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        options = dict(options or {})
        rows = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if rows.dtype != bool or rows.shape != (self.num_envs,):
            raise FeedError(
                f"reset_mask must be {self.num_envs} bools, not {rows.dtype}{list(rows.shape)}."
            )
        if self._latest is None and not rows.all():
            raise SettingsError("The first reset must include every row.")
        if seed is not None and not isinstance(seed, int):
            raise SettingsError(f"One whole number seeds all the rows, not {seed!r}.")
        batch, params = self._env._built(), self._env._reset_params(options)
        super().reset(seed=seed)
        batch.programs.seed(self.np_random)
        before = self._latest or batch.programs.blank(self.num_envs)
        fresh = self._restarted(before, rows, params)
        self._waiting = self._waiting & ~rows
        info = _with_presence(batch.info(fresh), rows)
        return self._show(_merged(rows, fresh, self._latest or fresh)), info

    def _restarted(self, results: Arrays, rows: np.ndarray, params: Params | None = None) -> Arrays:
        if self._before_reset and rows.any():
            self._before_reset(rows)
        batch = self._env._built()
        return batch.reset(batch.carried(results), rows, params)

    def _show(self, results: Arrays) -> Any:
        self._latest, batch = results, self._env._built()
        # A later reset of some rows shows the others again, whatever the caller does to these.
        return batch.observation({x: results[x].copy() for x in batch.leaf_names}, _ALL)

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        restarts, mode, batch = self._waiting, self.autoreset_mode, self._env._built()
        if self._latest is None:
            raise gym.error.ResetNeeded("Call reset() before the first step.")
        fresh = None
        if restarts.any():
            if mode is AutoresetMode.DISABLED:
                raise gym.error.ResetNeeded(f"Rows {np.flatnonzero(restarts).tolist()} have ended.")
            # These rows' step is dropped, but it must not start from a final state either.
            fresh = self._restarted(self._latest, restarts)
        results = batch.step(batch.carried(fresh or self._latest), actions, self._env._limit)
        names = "reward", "terminated", "truncated", "ended"
        reward, terminated, truncated, ended = (results[name] for name in names)
        given = batch.info(results)
        info: dict[str, Any] = {}
        if fresh is not None:
            reward[restarts] = terminated[restarts] = truncated[restarts] = ended[restarts] = 0
        elif mode is AutoresetMode.SAME_STEP and results["any_ended"][0]:
            finals = np.full(self.num_envs, None, object)
            for row in np.flatnonzero(ended).tolist():
                finals[row] = batch.observation(results, row)
            info = {"final_obs": finals, "_final_obs": ended.copy()}
            info |= {"final_info": _with_presence(given, ended), "_final_info": ended.copy()}
            fresh, restarts = self._restarted(results, ended), ended
        info |= _with_presence(given, ~restarts)
        if fresh is not None:
            results = _merged(restarts, fresh, results)
            info |= _with_presence(batch.info(results), np.ones_like(ended))
        self._waiting = ended & ~restarts
        return self._show(results), reward, terminated, truncated, info

    def render(self) -> Any:
        if self._latest is None:
            raise gym.error.ResetNeeded("Call reset() before rendering.")
        frames, carried = [], self._env._built().carried(self._latest)
        for row in range(self.num_envs):
            self._env.state = as_state({name: array[row] for name, array in carried.items()})
            frames.append(self._env.render())
        return tuple(frames)

    def close_extras(self, **kwargs: Any) -> None:
        self._env.close()

    def loop_source(self, env: Any, count: int, seed: int) -> ProgramSource | None:
        """As many environments as it has, for a loop. `env` is the outermost wrapper."""
        if env is not self or self._before_reset or overrides_stepping(self, ProgramVectorEnv):
            return None
        return self._env.loop_source(self._env, self.num_envs, seed)


def _merged(rows: np.ndarray, fresh: Arrays, others: Arrays) -> Arrays:
    """A reset's results in `rows`, and the others elsewhere."""
    return {name: np.where(rows, array.T, others[name].T).T.copy() for name, array in fresh.items()}


def _with_presence(info: Arrays, rows: np.ndarray) -> dict[str, Any]:
    """In Gymnasium's form: "_name" says which rows have "name", and the others hold zeros."""
    result = {}
    for name, array in info.items():
        result[name], result[f"_{name}"] = array.copy(), rows.copy()
        result[name][~rows] = 0
    return result
