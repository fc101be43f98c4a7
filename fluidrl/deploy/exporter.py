"""Write an export, prove that it computes what its source does, and only then put it in place."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fluidrl.agents.agent import Agent
from fluidrl.deploy.formats import format_named
from fluidrl.deploy.manifest import require_replaceable, write_manifest
from fluidrl.deploy.policy import Policy
from fluidrl.deploy.probes import Feeds, agent_probes, program_probes
from fluidrl.deploy.signature import describe_plan
from fluidrl.deploy.verification import Reference
from fluidrl.errors import BuildError, SettingsError, StorageError
from fluidrl.graph import Program, Variable, ops, program_guard
from fluidrl.graph.plan import Plan
from fluidrl.loop.values import without_units
from fluidrl.spaces.actions import action_counts, columns_of, is_real
from fluidrl.spaces.descriptions import space_to_json
from fluidrl.spaces.layout import MASK
from fluidrl.spaces.nesting import NESTED
from fluidrl.spaces.recurrence import NEXT_STATE
from fluidrl.storage import atomic_folder

if TYPE_CHECKING:
    from fluidrl.agents.builtin import BuiltinAgent
    from fluidrl.deploy.program_policy import ProgramPolicy


def export_agent(
    agent: BuiltinAgent | ProgramPolicy,
    out: str | os.PathLike[str],
    format: str = "paddle",
    *,
    prefix: str | None = None,
    origin: Mapping[str, Any] | None = None,
) -> Path:
    """Export an agent's policy. `origin` adds where it came from to the manifest."""
    with program_guard(agent.predict_program.clone()) as program:
        is_split = isinstance(agent.action_space, NESTED) and not hasattr(agent, "exports_one_row")
        outputs = _leaves(agent) if is_split else {"action": ops.identity(agent.predict_action)}
        if agent.state_size:
            assert agent.predict_state is not None
            outputs[NEXT_STATE] = ops.identity(agent.predict_state)
        for name, output in outputs.items():
            program.rename(output, name)
    plan = _exportable(program, list(outputs.values()))
    fields = {
        **(origin or {}),
        "observation_space": space_to_json(agent.observation_space),
        "action_space": space_to_json(agent.action_space),
        "frame_stack": (agent.settings if isinstance(agent, Agent) else agent).frame_stack,
        **({"action_leaves": True} if is_split else {}),
        **({"state_size": agent.state_size} if agent.state_size else {}),
    }
    sources = {feed.name: feed.name for feed in plan.feeds}
    if not isinstance(agent, Agent):
        sources = agent.sources
        fields |= {"own_agent": agent.name, "input_sources": sources}
    probes = agent_probes(plan, sources, agent.observation_space, agent.action_space)
    mask_parts = action_counts(agent.action_space) if agent.masked else []
    return _export(plan, out, format, prefix, fields, probes, mask_parts)


def _leaves(agent: BuiltinAgent | ProgramPolicy) -> dict[str, Variable]:
    """An output for each leaf of a nested action, such as "action.gear"."""
    outputs = {}
    for path, leaf, columns in columns_of(agent.action_space):
        dtype = "int64" if not is_real(leaf) else "float64" if leaf.dtype == "d" else "float32"
        part = ops.reshape(ops.cast(agent.predict_action[:, columns], dtype), [-1, *leaf.shape])
        name = ".".join(map(str, ("action", *path)))
        while name in outputs:
            name += "_"
        outputs[name] = ops.identity(part)
    return outputs


def export_program(
    program: Program,
    fetch_list: Sequence[Any],
    out: str | os.PathLike[str],
    format: str = "paddle",
    *,
    prefix: str | None = None,
    example: Mapping[str, Any] | None = None,
    origin: Mapping[str, Any] | None = None,
    mask_parts: Sequence[int] = (),
) -> Path:
    """Export the part of `program` that `fetch_list` needs.

    It is verified on random inputs, or on the feed `example` if those cannot suit it.
    `mask_parts` counts the choices of each part of the action, if the program is a masked agent's.
    """
    plan, fields = _exportable(program, fetch_list), dict(origin or {})
    needed = {feed.name: feed.shape for feed in plan.feeds}
    if mask_parts and without_units(needed.get(MASK, ())) == without_units((-1, sum(mask_parts))):
        fields["mask_parts"] = list(map(int, mask_parts))
    parts = fields.get("mask_parts", ())
    if example is None:
        return _export(plan, out, format, prefix, fields, program_probes(plan, parts), parts)
    probe = {name: value for name, value in example.items() if name in needed}
    return _export(plan, out, format, prefix, fields, [probe], parts)


def _exportable(program: Program, fetch_list: Sequence[Any]) -> Plan:
    plan = Plan(program, fetch_list)
    if plan.writes or plan.noise:
        raise _impure(plan, fetch_list)
    if not plan.fetches or not plan.feeds:
        raise BuildError("An export needs a fetch_list that depends on at least one data layer.")
    for weight in plan.weights:
        if np.isnan(weight.array).any():
            raise BuildError(f"Cannot export: the weight {weight.name} holds NaN.")
    return plan


def _impure(plan: Plan, fetch_list: Sequence[Any]) -> BuildError:
    """Names what a test clone would still do, so that one is advised only where it helps."""
    advice = None
    try:
        tested = Plan(plan.program.clone(for_test=True), fetch_list)
    except BuildError:
        pass  # the fetches are among what a test clone drops
    else:
        if tested.writes or tested.noise:
            plan = tested
        else:
            advice = "Export program.clone(for_test=True)."
    if plan.writes:
        cause = f"writes weights ({next(iter(plan.writes)).name})"
        advice = advice or "Export a program that only predicts."
    else:
        cause = f"draws random numbers (at {plan.noise[0].op.location})"
        advice = advice or "Fetch the probabilities or the mean, or feed the noise as a data layer."
    return BuildError(f"This program {cause}, so it cannot be exported. {advice}")


def _export(
    plan: Plan,
    out: str | os.PathLike[str],
    format: str,
    prefix: str | None,
    fields: dict[str, Any],
    probes: list[Feeds],
    mask_parts: Sequence[int] = (),
) -> Path:
    writer, path = format_named(format), Path(out).expanduser()
    options: dict[str, Any] = {} if prefix is None else {"prefix": prefix}
    if options and format != "c":
        raise SettingsError(f"A prefix applies to the c format, not to {format}.")
    if format == "c":
        options["mask_parts"] = mask_parts
    require_replaceable(path)
    reference = Reference(plan, probes)
    with atomic_folder(path, replace=True) as folder:
        written = writer.write(plan, folder, **options)
        write_manifest(folder, {"format": format, **describe_plan(plan), **written, **fields})
        if name := reference.first_difference(Policy(folder).run):
            raise StorageError(
                f"The {format} export gives another {name!r} than its source program, "
                "so it was not written."
            )
        require_replaceable(path)
    return path
