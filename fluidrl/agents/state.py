"""An agent's whole state as a tree of arrays, keyed by attribute path."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fluidrl.errors import StorageError, WeightsError
from fluidrl.graph import Parameter, Program
from fluidrl.graph.parameter import ConstantArray, OptimizerState
from fluidrl.models.attributes import find
from fluidrl.models.weights import checked_value, store


def _stored_arrays(agent: object, programs: Mapping[str, Program]) -> dict[str, Parameter]:
    """The weights of its models, then whatever else its programs keep between runs."""
    paths = {weight: path for path, weight in find(agent, Parameter).items()}
    taken = set(paths.values())
    for program_path, program in programs.items():
        for weight in program.parameters():
            if weight not in paths and not isinstance(weight, ConstantArray):
                owner = paths.get(weight.owner) if isinstance(weight, OptimizerState) else None
                path = stem = "/".join(filter(None, (program_path, owner, weight.name)))
                copies = 1
                while path in taken:
                    copies += 1
                    path = f"{stem}#{copies}"
                paths[weight] = path
                taken.add(path)
    return {path: weight for weight, path in paths.items()}


def _generators(programs: Mapping[str, Program]) -> dict[str, np.random.Generator]:
    return {
        f"{path}/{index}": generator
        for path, program in programs.items()
        for index, generator in enumerate(program.generators().values())
    }


def capture(agent: object) -> dict[str, Any]:
    programs = find(agent, Program)
    arrays = _stored_arrays(agent, programs)
    return {
        "weights": {path: weight.numpy() for path, weight in arrays.items() if weight.exists},
        "random": {path: rng.bit_generator.state for path, rng in _generators(programs).items()},
    }


def reinstate(agent: object, state: Any) -> None:
    """Raises `StorageError` at the first mismatch, before anything has changed."""
    sections = [
        state.get(key) if isinstance(state, dict) else None for key in ("weights", "random")
    ]
    values, random_states = sections
    if not isinstance(values, dict) or not isinstance(random_states, dict):
        raise StorageError("This is not an agent's state: it lacks weights or random state.")
    programs = find(agent, Program)
    arrays, generators = _stored_arrays(agent, programs), _generators(programs)
    in_use = {weight for program in programs.values() for weight in program.parameters()}
    _require_same(values, arrays, [path for path, weight in arrays.items() if weight in in_use])
    _require_same(random_states, generators, list(generators))
    try:
        checked = {path: checked_value(path, arrays[path], values[path]) for path in values}
        for random_state in random_states.values():
            np.random.PCG64(0).state = random_state
    except (WeightsError, ValueError, TypeError, KeyError, OverflowError) as error:
        raise StorageError(f"The saved state does not fit this agent: {error}") from None
    for path, value in checked.items():
        store(arrays[path], value)
    for path, random_state in random_states.items():
        generators[path].bit_generator.state = random_state


def _require_same(saved: Mapping[str, Any], held: Mapping[str, Any], needed: list[str]) -> None:
    for problem, paths in (
        ("it lacks", [path for path in needed if path not in saved]),
        ("the agent has no", [path for path in saved if path not in held]),
    ):
        if paths:
            raise StorageError(f"The saved state does not fit this agent: {problem} {paths[0]}.")
