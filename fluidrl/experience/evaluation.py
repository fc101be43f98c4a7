"""Play whole episodes with a fixed policy."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from fluidrl.errors import SettingsError, TrainingError
from fluidrl.experience.collector import Episode, reward_value
from fluidrl.experience.groups import Factory, LocalGroup
from fluidrl.experience.joint import flatten_actions
from fluidrl.experience.layout import MASK, first_non_finite, push_stack, start_stack, take_rows
from fluidrl.experience.recurrence import STATE, initial_state
from fluidrl.experience.sources import Packer, split_actions

_MOST_ENVS = 16


def run_episodes(
    act: Callable[..., Any],
    make: Factory | gym.Env,
    episodes: int,
    *,
    seed: int,
    frame_stack: int = 1,
    state_size: int | None = None,
    max_episode_steps: int = 100_000,
    on_frame: Callable[[Any], None] | None = None,
) -> list[Episode]:
    """Play episode i from `reset(seed=seed + i)`, and return them in that order.

    `act(observations, action_mask=None)` maps a batch to actions. Every episode that starts is
    finished, so short ones are not favoured; one that reaches `max_episode_steps` is cut there.
    `on_frame` gets what the environment renders, one episode after another.

    With a `state_size`, `act` also takes `state`, and returns the next one after the actions. For
    the `predict` or `sample` of an agent or a policy, the size is that object's own.
    """
    if state_size is None:
        state_size = getattr(getattr(act, "__self__", None), "state_size", 0)
    if episodes < 1 or seed < 0 or max_episode_steps < 1:
        raise SettingsError(
            "Evaluation needs at least 1 episode and step, and a seed of 0 or more."
        )
    if not isinstance(make, gym.Env) and not callable(make):
        kind = type(make).__name__
        raise SettingsError(f"Evaluation needs a gymnasium.Env or a factory of one, not a {kind}.")
    results: list[Episode] = []
    total = 0
    group = LocalGroup(make, 1 if on_frame else min(episodes, _MOST_ENVS))
    with contextlib.closing(group):
        pack = Packer(*group.spaces())
        while len(results) < episodes:
            envs = group.envs[: episodes - len(results)]
            first_seed = seed + len(results)
            options = frame_stack, state_size, max_episode_steps, on_frame
            played = _play(act, envs, pack, first_seed, *options)
            for episode_return, length in played:
                total += length
                results.append(Episode(episode_return, length, total))
    return results


def _play(
    act: Callable[..., Any],
    envs: list[gym.Env],
    pack: Packer,
    seed: int,
    frame_stack: int,
    state_size: int,
    limit: int,
    on_frame: Callable[[Any], None] | None,
) -> list[tuple[float, int]]:
    """One episode in each environment, side by side."""
    observations, infos = zip(*(e.reset(seed=seed + i) for i, e in enumerate(envs)), strict=True)
    pack.detect_masks(infos[0])
    feeds = pack(observations, infos)
    if frame_stack > 1:
        feeds = start_stack(feeds, frame_stack)
    returns, lengths = [0.0] * len(envs), [0] * len(envs)
    playing = list(range(len(envs)))
    carried = {STATE: initial_state(len(envs), state_size)} if state_size else {}
    if on_frame:
        on_frame(envs[0].render())
    for length in range(1, limit + 1):
        if name := first_non_finite(feeds):
            raise TrainingError(f"Evaluation met a non-finite observation in {name!r}.")
        batch = pack.layout.nest(feeds)
        chosen = act(batch, **({MASK: feeds[MASK]} if pack.masked else {}), **carried)
        if carried:
            chosen, carried[STATE] = chosen
        actions = split_actions(flatten_actions(chosen, pack.action_space), pack.action_space)
        going = []
        for row, (index, action) in enumerate(zip(playing, actions, strict=True)):
            observation, reward, terminated, truncated, info = envs[index].step(action)
            returns[index] += reward_value(reward)
            lengths[index] = length
            if not math.isfinite(returns[index]):
                raise TrainingError(f"Evaluation met a non-finite reward at step {length}.")
            if not (terminated or truncated):
                going.append((row, index, observation, info))
        if on_frame:
            on_frame(envs[0].render())
        if not going:
            break
        rows, indices, observations, infos = zip(*going, strict=True)
        playing, frames = list(indices), pack(observations, infos)
        if carried:
            carried = take_rows(carried, list(rows))
        feeds = push_stack(take_rows(feeds, list(rows)), frames) if frame_stack > 1 else frames
    return list(zip(returns, lengths, strict=True))
