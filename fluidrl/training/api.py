"""Start a run, or continue one."""

from __future__ import annotations

import copy
import dataclasses
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from fluidrl.agents.settings import Settings, checked
from fluidrl.datasets.files import DataSource, located, read_log
from fluidrl.datasets.log import Log
from fluidrl.errors import SettingsError, StorageError
from fluidrl.models import statistics
from fluidrl.spaces.descriptions import space_from_json
from fluidrl.stepping.making import with_version
from fluidrl.storage import in_memory, write_atomic
from fluidrl.training import own_agents
from fluidrl.training.config import RunConfig, arrange, build_config, stored_layer, with_presets
from fluidrl.training.folder import RunFolder
from fluidrl.training.keys import ConfigSource, merge, read_config
from fluidrl.training.loading import check_model, given_agent, migrated, task_of
from fluidrl.training.own_agents import AgentSource, is_algorithm, unless_algorithm
from fluidrl.training.ownership import (
    hand_out,
    require_free_to_train,
    starting_point,
    to_load_into,
    to_train,
)
from fluidrl.training.parents import Parent
from fluidrl.training.preparing import prepared, require_same_task
from fluidrl.training.results import Callback, TrainResult
from fluidrl.training.signals import DeferredSignals
from fluidrl.training.task import EnvSource, LoggedTask, Task
from fluidrl.training.unused import warn_of_unused

# A preset cannot change how an existing environment was made.
_CONSTRUCTION_KEYS = ("env_kwargs", "num_envs", "env_processes")
# The share of a log's episodes that judges a run without an environment.
_HELD_OUT = 0.1


def train(
    algorithm: str | type | AgentSource | None = None,
    env: EnvSource | None = None,
    *,
    steps: int | None = None,
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
    config: ConfigSource | None = None,
    settings: Mapping[str, Any] | Settings | None = None,
    model: Any = None,
    callbacks: Callback | Iterable[Callback] = (),
    eval_env: EnvSource | None = None,
    checkpoint_every: int | None = None,
    backend: str | None = None,
    actors: int | None = None,
    ray_address: str | None = None,
    ray_files: Iterable[str | os.PathLike[str]] = (),
    quiet: bool = False,
    init: str | os.PathLike[str] | None = None,
    data: DataSource | None = None,
    **overrides: Any,
) -> TrainResult:
    """Train an agent, and return it with the run folder and its summary.

    `algorithm` is a built-in one's name, a subclass of `BuiltinAgent` or its `module:Class`, an
    agent that has a `build_loop`, or a function that makes such an agent.
    `seed` cannot fix the first weights of an agent that exists already.
    `env` is a Gymnasium id, a function that returns an `Env`, an `Env` or a `VectorEnv`.
    Arguments override `config` (a TOML file or a mapping), which overrides the presets. Any
    config key or algorithm setting can be a keyword argument. Each callback gets a `Progress` for
    each logged row, and stops the run by returning False. `actors` moves the environments into
    that many Ray actors, on this machine or on the cluster at `ray_address`, which is sent your
    code and `ray_files`. A `model` is trained in place, unless an earlier result holds it.
    `init` names a run whose weights and observation statistics this one starts with.
    `data` is a log to learn from: an .npz file, a Minari dataset or a dict of arrays. An algorithm
    that learns from that alone needs no `env`.
    `seeds`, such as "0-4", trains a group of runs side by side, and returns a `GroupResult`.
    """
    if isinstance(settings, Settings):
        settings = settings.to_mapping()
    if "agent" in overrides:
        raise SettingsError("An agent is the first argument: train(agent, env).")
    is_named = algorithm is None or isinstance(algorithm, str) or is_algorithm(algorithm)
    named_model, model = (model, None) if isinstance(model, str | type) else (None, model)
    named = _given(
        algorithm=algorithm if is_named else None,
        model=named_model,
        steps=steps,
        seed=seed,
        settings=settings,
        checkpoint_every=checkpoint_every,
        backend=backend,
        actors=actors,
        init=init and os.fspath(init),
    )
    layer = merge(arrange(read_config(config)), arrange({**overrides, **named}))
    if model is not None and layer.pop("model", None):
        layer["model_kwargs"] = {}
    if env is not None:
        layer["env"] = env if isinstance(env, str) else None
    if isinstance(layer.get("env"), str):
        layer["env"] = with_version(layer["env"])
    layer["data"], log = _data(layer.get("data") if data is None else data)
    written, parent = layer, None
    if layer.get("init") is not None:
        layer["init"] = os.path.abspath(os.path.expanduser(checked("init", layer["init"], str)))
        parent = Parent.read(layer["init"])
        layer = parent.under(layer, is_named, model is not None)
    source = layer.get("env") if env is None or isinstance(env, str) else env
    if log is None and layer.get("held_out"):
        raise SettingsError("held_out is a share of a log's episodes, so it needs data.")
    if source is not None:
        task = Task(source)
    elif log is not None:
        if layer["env_kwargs"]:
            raise SettingsError("env_kwargs need an environment. Name one.")
        task = LoggedTask(log)
        layer = {"held_out": _HELD_OUT} | layer | ({} if eval_env else {"eval_every": 0})
    else:
        raise SettingsError("Name an environment, as in `fluidrl train dqn CartPole-v1`.")
    seed = checked("seed", layer.get("seed", RunConfig.seed), least=0, most=2**128)
    own = None if is_named else given_agent(algorithm, model or named_model, seed)  # type: ignore[arg-type]
    model = to_train(model)
    starts, noted = starting_point(model), copy.deepcopy(statistics.noted(model))
    if own is None:
        chosen = _named_config(layer, task, noted)
    else:
        chosen = own_agents.config_for(own, layer)
        require_free_to_train(own)
    if task.is_instance:
        count = getattr(source, "num_envs", 1)
        asked = layer["settings"]
        if asked.get("num_envs", count) != count or asked.get("env_processes"):
            raise SettingsError(
                "num_envs and env_processes need an id or a function that makes the environment."
            )
    config_text, listeners = chosen.to_toml(), as_callbacks(callbacks)
    if out is not None:
        RunFolder(out).require_unused()
    if source is not None:
        task = Task(source, chosen.env_kwargs, chosen.wrappers)
    # The folder comes last, so that a run that cannot start leaves nothing behind.
    with prepared(
        chosen,
        task,
        log=log,
        eval_env=eval_env,
        model=model,
        agent=own,
        noted=noted,
        ray_address=ray_address,
        ray_files=ray_files,
        made_by=algorithm,
        parent=parent,
    ) as run:
        given = written | _given(eval_env=eval_env and True)
        warn_of_unused(given, chosen, run.agent, task.name)
        name = f"{chosen.name}-{task.name}"
        folder = RunFolder.fresh(name) if out is None else RunFolder(out)
        with DeferredSignals() as signals, folder.locked():
            facts = {
                "own_model": own_agents.description(run.agent, chosen)["own_model"],
                "own_eval_env": eval_env is not None,
                "whole_episodes": True,
                **_given(has_data=log and True, without_env=source is None or None),
            }
            folder.create(
                config_text,
                facts | _given(own_agent=chosen.own_agent, parent=parent and parent.to_mapping()),
            )
            hand_out(run.agent, run.origin)
            if own is not None and own is algorithm:
                own_agents.vary_noise(own, seed)
            try:
                return run.train(folder, listeners, signals, quiet)
            finally:
                hand_out(run.agent, run.origin, starts, noted)


def _data(source: DataSource | None) -> tuple[str | None, Log | None]:
    """Its path, if it has one, and the log."""
    path = located(source) if isinstance(source, str | os.PathLike) else None
    return path, None if source is None else read_log(source)


def _named_config(
    layer: Mapping[str, Any], task: Task, noted: Mapping[str, Any] | None
) -> RunConfig:
    if "own_agent" in layer:
        raise SettingsError(
            f"This config is that of a hand-written agent, {layer['own_agent']}, whose code is not "
            "stored. From Python, call fluidrl.train(agent, config=...)."
        )
    trained_with = arrange({} if noted is None else {"normalize_observations": bool(noted)})
    skipped = _CONSTRUCTION_KEYS if task.is_instance else ()
    return build_config(with_presets(merge(trained_with, layer), task.name, skip=skipped))


def resume(
    run: str | os.PathLike[str],
    env: EnvSource | None = None,
    *,
    steps: int | None = None,
    model: Any = None,
    agent: AgentSource | None = None,
    data: DataSource | None = None,
    callbacks: Callback | Iterable[Callback] = (),
    eval_env: EnvSource | None = None,
    checkpoint_every: int | None = None,
    backend: str | None = None,
    actors: int | None = None,
    ray_address: str | None = None,
    ray_files: Iterable[str | os.PathLike[str]] = (),
    quiet: bool = False,
    **overrides: Any,
) -> TrainResult:
    """Continue a run from its last checkpoint, exactly as if it had never stopped.

    Pass `env`, `eval_env`, `model` and `agent` again if `train` was given objects; `agent` is a new
    one, or a function that makes it. `steps` sets a new total; the keys that time evaluation, logs
    and checkpoints may change too, and so may the number of `actors`. `ray_address` and
    `ray_files` are not stored, so pass them again. Pass `data` too if it was a dict, or has moved.
    """
    folder = RunFolder(run)
    facts = folder.read_facts()
    check_model(folder.path, facts, model if agent is None else agent)
    listeners = as_callbacks(callbacks)
    with folder.locked():
        agent, written = unless_algorithm(agent), _stored_config(folder)
        layer = migrated(written, facts)
        stored = build_config(layer)
        own = given_agent(agent, model, stored.seed)
        own_agents.require_kind(folder.path, stored, own)
        named = _given(
            steps=steps, checkpoint_every=checkpoint_every, backend=backend, actors=actors
        )
        if stored.model and isinstance(model, str | type):
            named["model"], model = model, None
        given = arrange({**overrides, **named})
        chosen = build_config(merge(layer, given))
        if isinstance(env, str) and chosen.env not in (None, env.strip()):
            env = with_version(env)
            chosen = dataclasses.replace(chosen, env=env)
        if changed := chosen.differences(stored):
            raise SettingsError(f"A resumed run cannot change {', '.join(changed)}.")
        if chosen.actors and not stored.actors:
            raise SettingsError("A run that began in one process cannot be resumed with actors.")
        if facts.get("own_eval_env") and chosen.eval_every and eval_env is None:
            raise SettingsError(f"{folder.path} was trained with an eval_env: pass it again.")
        path, log = _data(chosen.data if data is None else data)
        if (log is None) == bool(facts.get("has_data")):
            advice = "with data: pass it again" if log is None else "without data"
            raise SettingsError(f"{folder.path} was trained {advice}.")
        chosen = dataclasses.replace(chosen, data=path or chosen.data)
        if log is not None and facts.get("without_env"):
            if env is not None or chosen.env:
                raise SettingsError("This run has no environment. To be scored, it takes eval_env.")
            task: Task = LoggedTask(log)
        else:
            task = task_of(folder.path, chosen.env, chosen.env_kwargs, env, chosen.wrappers)
            task = _in_stored_order(task, folder)
        # A run that starts again starts from the model or the agent that it is passed.
        starts_again = not folder.checkpoint_path("last").exists()
        noted, model = statistics.noted(model) if starts_again else None, to_load_into(model)
        parent = Parent.read(chosen.init) if starts_again and chosen.init else None
        with prepared(
            chosen,
            task,
            log=log,
            eval_env=eval_env,
            model=model,
            agent=own,
            noted=noted,
            ray_address=ray_address,
            ray_files=ray_files,
            made_by=agent,
            parent=parent,
        ) as resumed:
            is_object = not isinstance(task.source, str)
            with own_agents.undone(own):
                resumed.restore(folder)
                if own is not None and starts_again:
                    require_free_to_train(own)
                if is_object and chosen.env is not None:
                    require_same_task(resumed, task)
                given = {**given, "settings": {}} | _given(eval_env=eval_env and True)
                warn_of_unused(given, chosen, resumed.agent, task.name)
                if steps is not None and chosen.steps < min(stored.steps, resumed.loop.env_steps):
                    raise SettingsError(
                        f"steps is the run's new total, and it has taken {resumed.loop.env_steps}."
                    )
            hand_out(resumed.agent, resumed.origin)
            if own is not None and own is agent and starts_again:
                own_agents.vary_noise(own, chosen.seed)
            with DeferredSignals() as signals:
                if chosen != build_config(written) or not folder.config.exists():
                    write_atomic(folder.config, chosen.to_toml())
                # Without this eval_env, a later session must not take its scores for its own.
                judged = bool(facts.get("judged_elsewhere")) or eval_env is not None
                now = facts | {"whole_episodes": True} | _given(judged_elsewhere=judged or None)
                if now != facts:
                    folder.write_facts(now)
                on_objects = is_object or judged
                return resumed.train(folder, listeners, signals, quiet, on_objects)


def _stored_config(folder: RunFolder) -> dict[str, Any]:
    if not folder.config.exists():
        with folder.open_checkpoint("last") as last:
            if last is not None:
                return stored_layer(last["config"])
    return stored_layer(read_config(folder.config))


def _in_stored_order(task: Task, folder: RunFolder) -> Task:
    # Restoring verifies the checkpoint, and says what is wrong with it.
    with suppress(StorageError, KeyError, TypeError), folder.open_checkpoint("last", False) as last:
        spaces = in_memory((last or {})["spaces"])
        return task.in_order_of(
            *(space_from_json(spaces[f"{x}_space"]) for x in ("observation", "action"))
        )
    return task


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def as_callbacks(callbacks: Callback | Iterable[Callback] | None) -> list[Callback]:
    listed = [callbacks] if callable(callbacks) else list(callbacks or ())
    if not all(map(callable, listed)):
        raise SettingsError("Each callback must be a function of one argument, the progress.")
    return listed
