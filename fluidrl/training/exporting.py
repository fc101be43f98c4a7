"""One call that exports a run, an agent or a program."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fluidrl.agents.builtin import BuiltinAgent
from fluidrl.errors import SettingsError
from fluidrl.graph import Program
from fluidrl.spaces.actions import action_counts
from fluidrl.spaces.descriptions import space_from_json
from fluidrl.training.loading import borrowed
from fluidrl.training.own_agents import AgentSource, policy_of
from fluidrl.training.ownership import origin_of


def export(
    source: Any,
    out: str | os.PathLike[str],
    format: str = "paddle",
    *,
    checkpoint: str = "best",
    model: Any = None,
    agent: AgentSource | None = None,
    prefix: str | None = None,
    fetch_list: Sequence[Any] | None = None,
    example: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | str | None = None,
) -> Path:
    """Write a policy to the folder `out`, verified against its source, and return that folder.

    `source` is a run, a built-in agent, an agent from a run, or, with `fetch_list`, a `Program` or
    an agent that has a `predict_program`. A run of your own `model` or `agent` needs one again.
    `example` is a feed to verify on, if random inputs do not suit. `prefix` starts the file names
    and symbols of the `c` format. `outputs` makes a built-in agent's export a program that gives
    those of "action", "sample", "q_values", "probabilities" and "state_values".
    """
    from fluidrl.deploy import export_agent, export_program
    from fluidrl.deploy.playing import shipped_wrappers

    def export_fetches(owner: Any, program: Program, fetches: Sequence[Any]) -> Path:
        options: Any = {"prefix": prefix, "example": example, "mask_parts": _mask_parts(owner)}
        return export_program(program, fetches, out, format, **options)

    if outputs is not None:
        with ExitStack() as stack:
            if isinstance(source, str | os.PathLike):
                source = stack.enter_context(borrowed(source, checkpoint, model, agent, None)).agent
            return export_fetches(source, *_program_for(source, outputs))
    if isinstance(source, str | os.PathLike):
        if fetch_list is not None:
            raise SettingsError("fetch_list applies to a program or an agent, not to a run.")
        with borrowed(source, checkpoint, model, agent, None) as loaded:
            config = loaded.config
            origin = {
                "algorithm": config.algorithm or None,
                "env": config.env,
                # The values may be private, and even a checksum would let a password be guessed.
                **({"env_arguments": sorted(config.env_kwargs)} if config.env_kwargs else {}),
                **shipped_wrappers(config.wrappers),
                "env_steps": loaded.env_steps,
            }
            return export_agent(loaded.policy(), out, format, prefix=prefix, origin=origin)
    if agent is not None:
        raise SettingsError("agent= takes the weights of a run, so export a run with it.")
    if fetch_list is None and (run := origin_of(source)):
        policy = policy_of(source, run.spaces, run.config.settings.frame_stack)
        origin = shipped_wrappers(run.config.wrappers)
        return export_agent(policy, out, format, prefix=prefix, origin=origin)
    if fetch_list is None and isinstance(source, BuiltinAgent):
        return export_agent(source, out, format, prefix=prefix)
    # PARL's agents mostly use the shorter name.
    program = getattr(source, "predict_program", getattr(source, "pred_program", source))
    if not isinstance(program, Program):
        raise SettingsError(
            f"Cannot export a {type(source).__name__}: pass a run, an agent or a Program."
        )
    if fetch_list is None:
        raise SettingsError("To export your own program, name its outputs with fetch_list=[...].")
    fetches = fetch_list if isinstance(fetch_list, list | tuple) else [fetch_list]
    return export_fetches(source, program, fetches)


def _mask_parts(agent: Any) -> list[int]:
    """A hand-written agent's mask has a known meaning only if a run has fed it."""
    if isinstance(agent, BuiltinAgent):
        return action_counts(agent.action_space) if agent.masked else []
    if (run := origin_of(agent)) and run.spaces["masked"]:
        return action_counts(space_from_json(run.spaces["action_space"]))
    return []


def _program_for(agent: Any, outputs: Sequence[str] | str) -> tuple[Program, list[Any]]:
    if not isinstance(agent, BuiltinAgent):
        raise SettingsError("outputs are a built-in agent's. Name your own with fetch_list=[...].")
    names = outputs.split(",") if isinstance(outputs, str) else outputs
    routine = agent.routine_for([name.strip().lower() for name in names])
    for name, output in routine.outputs.items():
        if name in routine.program.feeds:
            raise SettingsError("A Box's q_values take an action, so export them without one.")
        routine.program.rename(output, name)
    return routine.program, list(routine.outputs.values())
