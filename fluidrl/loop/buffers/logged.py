"""Logged steps in a ring."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from fluidrl.datasets.transitions import Transitions
from fluidrl.errors import BuildError
from fluidrl.loop.buffers.ring import Ring


def shares(steps: Transitions, envs: int) -> np.ndarray:
    """Where each environment's share of whole episodes begins, and where the last one ends."""
    edges = np.append(steps.episode_starts, len(steps))
    return edges[np.searchsorted(edges, np.arange(envs + 1) * len(steps) // envs)]


def fill_ring(ring: Ring, steps: Transitions, actions: np.ndarray) -> None:
    """Leave an empty ring as if its environments had played the episodes."""
    if list(ring.fields) != ["action"] or ring.fields["action"][0].size != actions[0].size:
        stored = ", ".join(f"{x} {list(array.shape[1:])}" for x, array in ring.fields.items())
        raise BuildError(
            f"A log has only an 'action' of shape {list(actions.shape[1:])} to store with each "
            f"step, so it cannot fill a replay that stores {stored or 'none'}."
        )
    field = ring.fields["action"]
    if field.dtype.kind != "f" and actions.dtype.kind == "f":
        raise BuildError(f"The replay stores actions as {field.dtype}, but the log's are real.")
    spans = enumerate(pairwise(shares(steps, ring.envs)))
    places = np.concatenate(
        [np.arange(end - start) * ring.envs + env for env, (start, end) in spans]
    )
    for name, frames in ring.frames.items():
        frames[places] = steps.frames[name]
    field[places] = actions.reshape(len(actions), *field.shape[1:])
    marks = {"reward": steps.rewards, "terminated": steps.terminated}
    for name, column in (marks | {"age": np.minimum(steps.ages, ring.stack)}).items():
        ring.marks[name][places] = column
    ring.take_as_played(places, places[steps.ends], steps.finals)
