"""Seeded inputs on which an export is compared with its source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from fluidrl.graph.plan import Plan
from fluidrl.graph.sizes import evaluate
from fluidrl.spaces.actions import action_counts
from fluidrl.spaces.layout import MASK, ObservationLayout, as_declared
from fluidrl.spaces.recurrence import STATE

Feeds = dict[str, Any]

_BATCH_SIZES = (1, 7, 120)
# Bounds further apart than this stand for "unbounded".
_WIDE = 1e6


def program_probes(plan: Plan, mask_parts: Sequence[int] = ()) -> list[Feeds]:
    generator = np.random.default_rng(0)
    return [_random_feeds(plan, size, generator, mask_parts) for size in _BATCH_SIZES]


def agent_probes(
    plan: Plan, sources: Mapping[str, str], observation_space: Space, action_space: Space
) -> list[Feeds]:
    """`sources` names the feed of an observation that each of the plan's feeds takes."""
    generator = np.random.default_rng(0)
    leaves = {leaf.name: leaf for leaf in ObservationLayout(observation_space).leaves}

    def draw(name: str, size: int) -> np.ndarray:
        if name == MASK:
            return _random_mask(action_counts(action_space), size, generator)
        if name == STATE:
            width = plan.program.feeds[STATE].shape[1]
            return generator.uniform(-1, 1, (size, width)).astype(np.float32)
        leaf = leaves[name]
        return _random_batch(leaf.space, (size, *leaf.shape), generator).astype(leaf.dtype)

    return [
        {x.name: as_declared(draw(sources[x.name], size), x.shape, x.dtype) for x in plan.feeds}
        for size in _BATCH_SIZES
    ]


def _random_feeds(
    plan: Plan, size: int, generator: np.random.Generator, mask_parts: Sequence[int]
) -> Feeds:
    axes = dict.fromkeys(plan.axes, size)
    feeds = {}
    for feed in plan.feeds:
        shape = [size if length < 0 else length for length in feed.shape]
        bounds = [evaluate(check.bound, axes) for check in plan.feed_checks if check.values is feed]
        values: np.ndarray
        if feed.name == MASK and mask_parts:
            values = _random_mask(mask_parts, size, generator).reshape(shape)
        elif np.dtype(feed.dtype).kind == "f" and not bounds:
            values = generator.normal(size=shape)
        else:
            values = generator.integers(min(bounds, default=2), size=shape)
        feeds[feed.name] = np.asarray(values, feed.dtype)
    return feeds


def _random_batch(space: Space, shape: tuple[int, ...], generator: np.random.Generator) -> Any:
    if isinstance(space, spaces.Discrete):
        return space.start + generator.integers(space.n, size=shape)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start + generator.integers(space.nvec, size=shape)
    if not isinstance(space, spaces.Box) or space.dtype == np.bool_:
        return generator.integers(2, size=shape)
    low, high = space.low.astype(float), space.high.astype(float)
    wide = high > low + _WIDE
    inside = generator.uniform(np.where(wide, 0, low), np.where(wide, 0, high), shape)
    return np.where(wide, np.clip(generator.normal(size=shape), low, high), inside)


def _random_mask(counts: Sequence[int], size: int, generator: np.random.Generator) -> np.ndarray:
    scores = [generator.random((size, count)) for count in counts]
    parts = [(part > 0.5) | (part == part.max(1, keepdims=True)) for part in scores]
    return np.concatenate(parts, axis=1).astype(np.float32)
