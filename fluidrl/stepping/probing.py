"""Short trial episodes that show whether environments repeat, and whether they share state."""

from __future__ import annotations

import contextlib
import copy
import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from fluidrl.errors import FeedError
from fluidrl.forking import forked
from fluidrl.spaces.actions import action_counts, flatten_actions, split_actions, whole_range
from fluidrl.spaces.layout import MASK
from fluidrl.spaces.masks import mask_feed
from fluidrl.spaces.nesting import leaves_of, nest, pick
from fluidrl.stepping.groups import LocalGroup

_STEPS, _SECONDS_EACH, _SECONDS_IN_ALL = 200, 0.5, 20.0


class Moment(NamedTuple):
    """What a reset or a step gave. A reset has no reward."""

    observation: Any
    reward: Any
    terminated: Any
    truncated: Any
    info: dict[str, Any]


def random_play(group: LocalGroup, seed: int) -> Iterator[Moment]:
    """One episode after another, with random actions that masks allow. A seed fixes the actions."""
    space, generator = copy.deepcopy(group.spaces()[1]), np.random.default_rng(seed)
    space.seed(seed)
    while True:
        observation, info = group.reset(0, int(generator.integers(2**31)))
        yield (moment := Moment(observation, None, False, False, info))
        while not (moment.terminated or moment.truncated):
            action = _random_action(space, moment.info.get(MASK), generator)
            yield (moment := Moment(*group.step_one(0, action)))


def _random_action(space: gym.Space, mask: Any, generator: np.random.Generator) -> Any:
    action, leaves = space.sample(), []
    allowed = None if mask is None else iter(_choices(mask_feed([mask], space)[0], space))
    for path, leaf in leaves_of(space):
        value = np.asarray(pick(action, path))
        if allowed and (counts := action_counts(leaf)):
            drawn = [generator.choice(options) for options in islice(allowed, len(counts))]
            value = (whole_range(leaf)[0] + drawn).reshape(leaf.shape)
        leaves.append(value[None])
    return split_actions(flatten_actions(nest(space, iter(leaves)), space), space)[0]


def _choices(mask: np.ndarray, space: gym.Space) -> list[np.ndarray]:
    parts = np.split(mask, np.cumsum(action_counts(space))[:-1])
    if not all(part.any() for part in parts):
        raise FeedError(f"info[{MASK!r}] allows no action.")
    return [np.flatnonzero(part) for part in parts]


def _trace(env: gym.Env, steps: int | None = None, beside: gym.Env | None = None) -> list[Any]:
    """What it gives, while another is played between its steps. A slow one is played less far."""
    others = random_play(LocalGroup(beside, 1), 1) if beside else iter(int, 1)
    deadline, seen = time.monotonic() + _SECONDS_EACH, []
    for moment in islice(random_play(LocalGroup(env, 1), 0), steps or _STEPS):
        arrays = [pick(moment.observation, path) for path, _ in leaves_of(env.observation_space)]
        seen.append([np.asarray(x, float).tobytes() for x in (*arrays, *moment[1:4])])
        next(others)
        if steps is None and time.monotonic() > deadline and len(seen) > 5:
            break
    return seen


def repeats(env: gym.Env) -> bool:
    """Whether the same seeds and actions give the same steps."""
    return (first := _trace(env)) == _trace(env, len(first))


def are_apart(env: gym.Env, make_other: Callable[[], gym.Env]) -> bool | None:
    """Whether playing another leaves this one alone. None if it does not repeat even by itself."""
    if (alone := _trace(env)) != _trace(env, len(alone)):
        return None
    try:
        other = make_other()
        if alone == _trace(env, len(alone), other):
            return True
        # One that changes with its age, as under a curriculum, was not disturbed.
        if alone != _trace(env, len(alone)):
            return None
        return alone == _trace(env, len(alone), other)
    except Exception:
        return False  # such as for a port that the first one holds


def is_copied_truly(env: gym.Env) -> bool | None:
    """Whether a deep copy plays as the original does, and apart from it."""
    twin, spare = copy.deepcopy(env), copy.deepcopy(env)
    if (alone := _trace(env)) != _trace(env, len(alone)):
        return None
    try:
        return alone == _trace(twin, len(alone)) == _trace(env, len(alone), spare)
    except Exception:
        return False


def asked_aside(question: Callable[[], bool | None]) -> bool | None:
    """Its answer from a forked process, so that this one's state stays as it is; or else None."""
    with forked(lambda: [question()]) as reader, contextlib.suppress(EOFError):
        return reader.recv() if reader.poll(_SECONDS_IN_ALL) else None
    return None
