"""Open a run's environments and build its loop, before any file is written."""

from __future__ import annotations

import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import pairwise
from typing import Any

from fluidrl.agents.agent import Agent
from fluidrl.datasets.log import Log
from fluidrl.deploy.program_policy import NoPolicyError
from fluidrl.errors import SettingsError
from fluidrl.models.statistics import Statistics
from fluidrl.stepping.streams import own_streams
from fluidrl.storage.memory import require_memory
from fluidrl.training.config import RunConfig
from fluidrl.training.own_agents import on_backend, undone
from fluidrl.training.parents import Parent
from fluidrl.training.run import Run
from fluidrl.training.sharing import choose_court, spare_of
from fluidrl.training.task import EnvSource, Task


@contextmanager
def prepared(
    config: RunConfig,
    task: Task,
    *,
    log: Log | None,
    eval_env: EnvSource | None,
    model: Any,
    agent: Agent | None,
    noted: Statistics | None,
    ray_address: str | None,
    ray_files: Iterable[str | os.PathLike[str]],
    made_by: Any,
    parent: Parent | None,
) -> Iterator[Run]:
    """`made_by` is what the caller gave for an `agent`: itself, or a function."""
    _require_room(config, model is None and not config.model)
    judge, takes_turns = choose_court(config, task, eval_env)
    if config.stop_return is not None and judge is None and not takes_turns:
        raise SettingsError("stop_return needs an eval_env: this environment cannot be copied.")
    if (ray_address is not None or ray_files) and not config.actors:
        what = "file" if ray_address is None else "address"
        raise SettingsError(f"A Ray {what} needs a number of actors too, as in --actors 8.")
    if config.actors:
        if log is not None:
            raise SettingsError("A run with actors takes no data.")
        from fluidrl.training.distributed.learner import RemoteEnvironments

        if agent is not None and made_by is agent:
            raise SettingsError(
                "Actors make their own agents, so pass a function that makes this one, as in "
                "`lambda: MyAgent(MyAlgorithm(MyModel()))`."
            )
        maker = None if agent is None else made_by
        envs: Any = RemoteEnvironments(config, task, ray_address, ray_files, maker)
    else:
        envs = task.environments(config)
    with closing(envs), on_backend(agent, config.backend), own_streams(config.seed):
        if takes_turns and judge is None:
            judge = Task(envs.source.first_env or task.source)
        run = Run(config, envs, judge, model, task.name, noted, agent, parent, log)
        run.judge.afterwards = run.recover if takes_turns else None
        if judge is not None and eval_env is not None:
            judge.check_fits(run.judge.policy, config.settings.frame_stack)
        yield run


def _require_room(config: RunConfig, has_default_model: bool) -> None:
    """The least that the settings need in any environment. Buffers check their true size later."""
    sizes = defaultdict(int, config.settings.to_mapping())
    rollout = sizes["num_envs"] * sizes["rollout_steps"]
    require_memory(16 * rollout, "A rollout of every environment", "num_envs", "rollout_steps")
    require_memory(16 * sizes["buffer_size"], "The replay", "buffer_size")
    widths: Any = (has_default_model and sizes["hidden_sizes"]) or ()
    # Each weight has a gradient and two moments, and each unit of a row a value and a gradient.
    weights = 16 * sum(left * right for left, right in pairwise(widths))
    rows = min(sizes["batch_size"] or rollout, rollout or sizes["batch_size"])
    units = 8 * rows * sum(width for width in widths if width > 64)
    require_memory(weights + units, "An update", "hidden_sizes", "batch_size")


def require_same_task(run: Run, task: Task) -> None:
    """The run goes on naming its id, on which it will be evaluated and exported."""
    config, frame_stack = run.config, run.config.settings.frame_stack
    assert config.env is not None
    named = Task(config.env, config.env_kwargs, config.wrappers)
    spare, takes_turns = spare_of(task) if task.is_instance else (task, False)
    spare = task if takes_turns else spare
    try:
        policy = run.policy()
        named.check_fits(policy, frame_stack)
    except NoPolicyError:
        warnings.warn(
            f"Without a policy to play it, env cannot be compared with {config.env}, which the run "
            "goes on naming.",
            stacklevel=3,
        )
        return
    except SettingsError:
        return  # the id is not registered here, so the object is all there is
    with undone(run.agent, always=True):
        is_same = spare is None or spare.plays_like(named, policy, frame_stack)
    if takes_turns or run.judge.afterwards:
        run.recover()
    if not is_same:
        raise SettingsError(
            f"A resumed run cannot change env, and this one plays differently from {config.env}. "
            "To learn another task from these weights, start a new run with init=run."
        )
