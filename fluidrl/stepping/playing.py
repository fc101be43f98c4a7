"""Play whole episodes with a fixed policy."""

from __future__ import annotations

import contextlib
import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from fluidrl.errors import SettingsError, TrainingError
from fluidrl.spaces.actions import flatten_actions, split_actions
from fluidrl.spaces.layout import MASK, first_non_finite, push_stack, start_stack, take_rows
from fluidrl.spaces.masks import nest_masks
from fluidrl.spaces.recurrence import STATE, initial_state
from fluidrl.stepping.episodes import Episode, numbers_in, reward_value
from fluidrl.stepping.groups import Factory, LocalGroup
from fluidrl.stepping.packing import Packer
from fluidrl.stepping.streams import own_streams
from fluidrl.storage.checks import Arrays

_MOST_ENVS = 16
# An episode that is still going here may be one of a task without end.
ENDLESS_STEPS = 30_000
# Over a year of minutes.
_LONGEST_EPISODE = 20 * ENDLESS_STEPS


@dataclass
class Horizon:
    """The length at which episodes are cut, and how many were.

    With no `steps`, episodes are played whole. If the environment has no time limit, the first to
    reach `ENDLESS_STEPS` is played on alone. Whether it ends sets `steps`, once, so that later
    scores can be compared with this one.
    """

    steps: int | None = None
    cut_episodes: int = 0


class SideBySide(Protocol):
    """Plays many episodes in one batch. `env.unwrapped.side_by_side(env)` may offer one."""

    has_time_limit: bool

    def start(self, seeds: Sequence[int]) -> tuple[Arrays, Arrays]:
        """The frames and states after a reset with each seed."""

    def step(
        self, states: Arrays, actions: np.ndarray
    ) -> tuple[Arrays, Arrays, np.ndarray, np.ndarray]:
        """The next frames and states, the rewards, and which rows have ended."""

    def latest_info(self) -> Arrays:
        """That step's `info`, with a row for each episode."""


def run_episodes(
    act: Callable[..., Any],
    make: Factory | gym.Env,
    episodes: int,
    *,
    seed: int,
    frame_stack: int = 1,
    state_size: int | None = None,
    max_episode_steps: int | Horizon | None = None,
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
    horizon = max_episode_steps
    if not isinstance(horizon, Horizon):
        horizon = Horizon(horizon)
    if episodes < 1 or seed < 0 or (horizon.steps is not None and horizon.steps < 1):
        raise SettingsError(
            "Evaluation needs at least 1 episode and step, and a seed of 0 or more."
        )
    if not isinstance(make, gym.Env) and not callable(make):
        kind = type(make).__name__
        raise SettingsError(f"Evaluation needs a gymnasium.Env or a factory of one, not a {kind}.")
    results: list[Episode] = []
    total = 0
    with contextlib.ExitStack() as stack:
        stack.enter_context(own_streams(seed))
        groups = [stack.enter_context(contextlib.closing(LocalGroup(make, 1)))]
        (env,) = groups[0].envs
        pack = Packer(env.observation_space, env.action_space)
        offer = getattr(env.unwrapped, "side_by_side", None)
        batch = offer(env) if offer and not on_frame else None
        # Two of any other kind might drive one simulator.
        is_alone = batch is None and (isinstance(make, gym.Env) or not groups[0].is_orderly)
        width = 1 if on_frame or is_alone else min(episodes, _MOST_ENVS)
        if batch is None and width > 1:
            groups += [
                stack.enter_context(contextlib.closing(LocalGroup(make, 1)))
                for _ in range(width - 1)
            ]
            if env.unwrapped is groups[1].envs[0].unwrapped:
                raise SettingsError("The factory must make a new environment at every call.")
        while len(results) < episodes:
            count = min(width, episodes - len(results))
            games = (
                _SingleGames(act, groups[:count], pack, frame_stack, on_frame)
                if batch is None
                else _BatchGames(act, batch, count, pack, frame_stack)
            )
            seeds = range(seed + len(results), seed + len(results) + count)
            # Many generators take no more than 32 bits.
            games.play(
                games.start([x % 2**32 if seed < 2**32 else x for x in seeds], state_size), horizon
            )
            for score, length, info in zip(games.returns, games.lengths, games.infos, strict=True):
                total += int(length)
                results.append(Episode(float(score), int(length), total, info))
    return results


def has_time_limit(env: gym.Env) -> bool:
    while isinstance(env, gym.Wrapper) and not isinstance(env, gym.wrappers.TimeLimit):
        env = env.env
    # A `ProgramEnv` or a `CompiledEnv` can keep time itself.
    keeps_time = hasattr(env, "loop_source") and getattr(env, "max_episode_steps", None)
    return isinstance(env, gym.Wrapper) or bool(keeps_time)


class _Going(NamedTuple):
    """Episodes in progress, all of one length: their numbers, observations, memory and states."""

    indices: np.ndarray
    feeds: Arrays
    carried: Arrays
    states: Arrays

    def take(self, rows: Any) -> _Going:
        return _Going(self.indices[rows], *(take_rows(arrays, rows) for arrays in self[1:]))


class _Games(ABC):
    """Some episodes, side by side."""

    def __init__(
        self, act: Callable[..., Any], count: int, pack: Packer, frame_stack: int, is_timed: bool
    ) -> None:
        self._act, self._pack, self._stack, self._is_timed = act, pack, frame_stack, is_timed
        self.returns, self.lengths = np.zeros(count), np.zeros(count, np.int64)
        self.infos: list[dict[str, float]] = [{} for _ in range(count)]

    @abstractmethod
    def _reset(self, seeds: Sequence[int]) -> tuple[Arrays, Arrays]:
        """The first frames, and the states if no environment holds them."""

    @abstractmethod
    def _step(self, going: _Going, actions: np.ndarray) -> tuple[Any, _Going, Arrays]:
        """The rewards, the episodes that go on, and the new frames of those."""

    def start(self, seeds: Sequence[int], state_size: int) -> _Going:
        count = len(self.returns)
        feeds, states = self._reset(seeds)
        if self._stack > 1:
            feeds = start_stack(feeds, self._stack)
        carried = {STATE: initial_state(count, state_size)} if state_size else {}
        return _Going(np.arange(count), feeds, carried, states)

    def _require_mask_argument(self) -> None:
        try:
            inspect.signature(self._act).bind_partial(**{MASK: None})
        except TypeError:
            name = getattr(self._act, "__qualname__", "the policy")
            raise SettingsError(
                f"This environment has masks, so {name} must also take {MASK}=."
            ) from None

    def play(self, going: _Going, horizon: Horizon) -> None:
        if self._pack.masked:
            self._require_mask_argument()
        if horizon.steps is None and not self._is_timed:
            going = self._advance(going, ENDLESS_STEPS)
            if len(going.indices):
                # A packer may reuse its arrays.
                going = going._replace(feeds={x: feed.copy() for x, feed in going.feeds.items()})
                ends = self._ends(going.take(slice(1)))
                horizon.steps = _LONGEST_EPISODE if ends else ENDLESS_STEPS
                going = going.take(slice(1, None)) if ends else going
        horizon.cut_episodes += len(self._advance(going, horizon.steps or math.inf).indices)

    def _ends(self, one: _Going) -> bool:
        """Play an episode on. If it does not end, its score stays as it was."""
        (index,) = one.indices
        before = self.returns[index], self.lengths[index]
        if not len(self._advance(one, _LONGEST_EPISODE).indices):
            return True
        self.returns[index], self.lengths[index] = before
        return False

    def _advance(self, going: _Going, limit: float) -> _Going:
        """Step until each episode is over or has `limit` steps, and return those not over."""
        pack = self._pack
        while len(playing := going.indices) and (length := self.lengths[playing[0]] + 1) <= limit:
            feeds, carried = going.feeds, going.carried
            if name := first_non_finite(feeds):
                raise TrainingError(f"Evaluation met a non-finite observation in {name!r}.")
            batch = pack.layout.nest(feeds)
            mask = {MASK: nest_masks(feeds[MASK], pack.action_space)} if pack.masked else {}
            chosen = self._act(batch, **mask, **carried)
            if carried:
                chosen, carried[STATE] = chosen
            rewards, going, frames = self._step(going, flatten_actions(chosen, pack.action_space))
            self.returns[playing] += rewards
            self.lengths[playing] = length
            if first_non_finite({"returns": self.returns}):
                raise TrainingError(f"Evaluation met a non-finite reward at step {length}.")
            feeds = push_stack(going.feeds, frames) if self._stack > 1 else frames
            going = _Going(going.indices, feeds, going.carried, going.states)
        return going


class _SingleGames(_Games):
    """One episode in each environment."""

    def __init__(
        self,
        act: Callable[..., Any],
        groups: list[LocalGroup],
        pack: Packer,
        frame_stack: int,
        on_frame: Callable[[Any], None] | None,
    ) -> None:
        super().__init__(act, len(groups), pack, frame_stack, has_time_limit(groups[0].envs[0]))
        self._groups, self._on_frame = groups, on_frame

    def _show(self) -> None:
        if self._on_frame:
            self._on_frame(self._groups[0].envs[0].render())

    def _reset(self, seeds: Sequence[int]) -> tuple[Arrays, Arrays]:
        resets = [group.reset(0, seed) for group, seed in zip(self._groups, seeds, strict=True)]
        observations, infos = zip(*resets, strict=True)
        self._pack.detect_masks(infos[0])
        self._show()
        return self._pack(observations, infos), {}

    def _ends(self, one: _Going) -> bool:
        on_frame, self._on_frame = self._on_frame, None
        ends = super()._ends(one)
        self._on_frame = on_frame
        return ends

    def _step(self, going: _Going, actions: np.ndarray) -> tuple[Any, _Going, Arrays]:
        rewards, left = [], []
        pairs = zip(going.indices, split_actions(actions, self._pack.action_space), strict=True)
        for row, (index, action) in enumerate(pairs):
            observation, reward, terminated, truncated, info = self._groups[index].step_one(
                0, action
            )
            self._pack.check_step([observation], [info])
            rewards.append(reward_value(reward))
            if not (terminated or truncated):
                left.append((row, observation, info))
            else:
                self.infos[index] = numbers_in(info)
        self._show()
        if not left:
            return rewards, _Going(going.indices[:0], {}, {}, {}), {}
        rows, observations, infos = zip(*left, strict=True)
        going = going if len(rows) == len(rewards) else going.take(list(rows))
        return rewards, going, self._pack(observations, infos)


class _BatchGames(_Games):
    def __init__(
        self, act: Callable[..., Any], batch: SideBySide, count: int, pack: Packer, frame_stack: int
    ) -> None:
        super().__init__(act, count, pack, frame_stack, batch.has_time_limit)
        self._batch = batch

    def _reset(self, seeds: Sequence[int]) -> tuple[Arrays, Arrays]:
        frames, states = self._batch.start(seeds)
        self._pack.detect_masks(frames)
        return frames, states

    def _step(self, going: _Going, actions: np.ndarray) -> tuple[Any, _Going, Arrays]:
        frames, states, rewards, ended = self._batch.step(going.states, actions)
        going = _Going(going.indices, going.feeds, going.carried, states)
        if 1 not in ended.tobytes():
            return rewards, going, frames
        infos = self._batch.latest_info()
        for row in np.flatnonzero(ended):
            self.infos[going.indices[row]] = numbers_in({key: x[row] for key, x in infos.items()})
        return rewards, going.take(~ended), take_rows(frames, ~ended)
