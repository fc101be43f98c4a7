"""Where a run evaluates, given that environments may share a simulator and copies may be false."""

from __future__ import annotations

import copy
import math
from contextlib import ExitStack
from types import FunctionType
from typing import NamedTuple

import gymnasium as gym
from gymnasium.utils import EzPickle

from fluidrl.errors import SettingsError
from fluidrl.stepping.kinds import is_orderly, is_orderly_module, layers_of
from fluidrl.stepping.probing import are_apart, asked_aside, is_copied_truly
from fluidrl.training.config import RunConfig
from fluidrl.training.task import EnvSource, LoggedTask, Task


class Court(NamedTuple):
    """`task` is evaluated on, or else with `takes_turns` the training environment itself.

    With `takes_turns`, evaluation disturbs the training episodes, which must then be replayed.
    """

    task: Task | None
    takes_turns: bool = False


def choose_court(config: RunConfig, task: Task, eval_env: EnvSource | None) -> Court:
    if isinstance(task, LoggedTask):
        return Court(
            Task(eval_env, None, config.wrappers) if eval_env and config.eval_every else None
        )
    settings, is_local = config.settings, not (config.actors or config.settings.env_processes)
    together = (
        1 if task.is_instance else math.ceil(settings.num_envs / (settings.env_processes or 1))
    )
    evaluates_beside = config.eval_every and eval_env is None and is_local and not task.is_instance
    is_shared = (together > 1 or bool(evaluates_beside)) and _share(task, task)
    if is_shared and together > 1:
        raise SettingsError(
            f"Two of {task.name} in one process disturb each other, so they share a simulator or "
            "other state. Set num_envs=1, or give each a process: env_processes equal to num_envs."
        )
    if not config.eval_every:
        return Court(None)
    if eval_env is not None:
        if task.is_instance and eval_env is task.source:
            raise SettingsError("eval_env must not be the object that is being trained on.")
        other = Task(eval_env, None, config.wrappers)
        is_single = not task.is_instance or isinstance(task.source, gym.Env)
        return Court(other, is_local and is_single and _share(task, other))
    return spare_of(task) if task.is_instance else Court(None if is_shared else task, is_shared)


def spare_of(task: Task) -> Court:
    """For an object: a deep copy, or the object itself if that copy would not play as it does."""
    env = task.source
    if not isinstance(env, gym.Env):
        return Court(None)
    # Such a copy is made from the constructor's arguments, and lacks every later change.
    if any(isinstance(layer, EzPickle) for layer in layers_of(env)):
        return Court(None, takes_turns=True)
    try:
        twin = copy.deepcopy(env)
    except Exception:
        return Court(None)  # one that holds a socket, a lock or a simulator refuses in many ways
    is_true = is_orderly(env) or asked_aside(lambda: is_copied_truly(env))
    if is_true is None:
        # A function is not copied, so it may go on reading the original.
        held = (value for layer in layers_of(env) for value in vars(layer).values())
        is_true = not any(isinstance(value, FunctionType) for value in held)
    return Court(Task(twin)) if is_true else Court(None, takes_turns=True)


def _share(task: Task, other: Task) -> bool:
    def ask() -> bool | None:
        with ExitStack() as stack:

            def opened(source: Task) -> gym.Env:
                # An object stays open, since its connection is the caller's too.
                return source.make() if source.is_instance else stack.enter_context(source.make())

            return is_orderly(env := opened(task)) or are_apart(env, lambda: opened(other))

    return not (_is_known(task) or _is_known(other)) and asked_aside(ask) is False


def _is_known(task: Task) -> bool:
    """Without a trial, or even a look at an environment."""
    if task.is_instance:
        return is_orderly(task.source)
    spec = gym.registry.get(task.name.rpartition(":")[2]) if isinstance(task.source, str) else None
    return spec is not None and is_orderly_module(str(spec.entry_point)) and not task.wrappers
