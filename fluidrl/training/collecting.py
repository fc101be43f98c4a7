"""Play a run's policy, and write its steps as a log."""

from __future__ import annotations

import copy
import os
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from fluidrl.agents.builtin import BuiltinAgent
from fluidrl.agents.settings import checked
from fluidrl.datasets.files import require_room, write_log
from fluidrl.deploy.program_policy import ProgramPolicy
from fluidrl.errors import SettingsError, StorageError
from fluidrl.spaces.layout import MASK
from fluidrl.spaces.nesting import leaves_of, pick
from fluidrl.stepping.episodes import reward_value
from fluidrl.stepping.packing import Packer
from fluidrl.stepping.playing import run_episodes
from fluidrl.storage.checks import Arrays
from fluidrl.training.loading import borrowed, task_of
from fluidrl.training.own_agents import AgentSource, vary_noise
from fluidrl.training.task import EnvSource, Task


class _Recorder(gym.Env):
    """Plays as `env` does, with a `random` share of the actions replaced, and keeps every step."""

    def __init__(self, env: gym.Env, steps: int, random: float, seed: int) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._env, self._steps, self._random = env, steps, random
        self._pack = Packer(env.observation_space, env.action_space)
        self._choices = copy.deepcopy(env.action_space)
        self._choices.seed(seed)
        self._coin = np.random.default_rng([seed, 1])
        self.count, self.columns = 0, dict[str, np.ndarray]()

    def _seen(self, observation: Any, info: dict[str, Any]) -> Arrays:
        frames = self._pack([observation], [info])
        named = {
            "/".join(map(str, ("observations", *x.path))): x.name for x in self._pack.layout.leaves
        }
        masks = {"action_masks": frames[MASK][0] > 0} if self._pack.masked else {}
        return {column: frames[name][0] for column, name in named.items()} | masks

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self._env.reset(seed=seed)
        self._pack.detect_masks(info)
        self._now = self._seen(observation, info)
        return observation, info

    def _at_random(self) -> Any:
        if not self._pack.masked:
            return self._choices.sample()
        if not isinstance(self._choices, gym.spaces.Discrete):
            raise SettingsError("With masks, random needs Discrete actions. Use explore instead.")
        return self._choices.sample(self._now["action_masks"].astype(np.int8))

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        action = self._at_random() if self._coin.random() < self._random else action
        row = self._now | {
            "/".join(map(str, ("actions", *path))): np.array(pick(action, path), leaf.dtype)
            for path, leaf in leaves_of(self.action_space)
        }
        observation, reward, terminated, truncated, info = self._env.step(action)
        self._now, truncated = (
            self._seen(observation, info),
            truncated or self.count + 1 == self._steps,
        )
        row |= {f"next_{name}": value for name, value in self._now.items()}
        flags = {"terminals": bool(terminated), "timeouts": bool(truncated and not terminated)}
        self._keep(row | flags | {"rewards": np.float32(reward_value(reward))})
        return observation, reward, terminated, truncated, info

    def _keep(self, row: dict[str, Any]) -> None:
        if not self.columns:
            first = {name: np.asarray(value) for name, value in row.items()}
            require_room(self._steps * sum(x.nbytes for x in first.values()), "This log")
            self.columns |= {
                n: np.empty((self._steps, *x.shape), x.dtype) for n, x in first.items()
            }
        for name, value in row.items():
            self.columns[name][self.count] = value
        self.count += 1


def collect(
    run: str | os.PathLike[str],
    env: EnvSource | None = None,
    *,
    steps: int,
    out: str | os.PathLike[str],
    seed: int = 0,
    checkpoint: str = "best",
    explore: bool = False,
    random: float = 0.0,
    model: Any = None,
    agent: AgentSource | None = None,
    backend: str | None = None,
) -> Path:
    """Write `steps` steps of a run's policy to the new file `out`, which `train` takes as `data`.

    The policy acts as in evaluation, or with `explore` as a built-in agent samples. A `random`
    share of its actions is replaced by uniform ones. The other arguments are those of `evaluate`.
    """
    steps, seed = checked("steps", steps, least=1), checked("seed", seed, least=0, most=2**128)
    random, path = checked("random", random, float, least=0, most=1), Path(out).expanduser()
    if os.path.lexists(path):
        raise StorageError(f"{path} exists already. Choose another name, or move it.")
    # Before the play, which may be long.
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise StorageError(f"Cannot write {path}: {folder} is not a folder that can be written to.")
    with borrowed(run, checkpoint, model, agent, backend) as loaded:
        config, policy = loaded.config, loaded.policy()
        if explore and not isinstance(policy, BuiltinAgent):
            raise SettingsError("Only a built-in agent can explore here. Use random instead.")
        task = task_of(run, config.env, config.env_kwargs, env, ())
        task = Task(task.source, task.env_kwargs, config.wrappers)
        task.check_fits(policy, stack := config.settings.frame_stack)
        if isinstance(policy, ProgramPolicy):
            policy.seed(seed)
        else:
            vary_noise(policy, seed)
        act, made = policy.sample if explore else policy.predict, task.make()
        recorder, episode = _Recorder(made, steps, random, seed), 0
        with closing(recorder if task.is_instance else made):
            first = int(np.random.SeedSequence([seed, 3]).generate_state(1)[0])
            while recorder.count < steps:
                run_episodes(
                    act,
                    recorder,
                    1,
                    seed=(first + episode) % 2**32,
                    frame_stack=stack,
                    max_episode_steps=steps,
                )
                episode += 1
    write_log(path, recorder.columns, made.observation_space, made.action_space)
    return path
