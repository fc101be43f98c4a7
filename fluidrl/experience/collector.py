"""The one place that knows where episodes begin and end."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from fluidrl.errors import FeedError, SettingsError, TrainingError
from fluidrl.experience.groups import Factory
from fluidrl.experience.joint import JointReward, action_form
from fluidrl.experience.layout import (
    MASK,
    first_non_finite,
    push_stack,
    replace_rows,
    rows_without_action,
    start_stack,
    take_rows,
)
from fluidrl.experience.sources import open_source
from fluidrl.experience.spaces import stack_space
from fluidrl.experience.state import Arrays, expect, expect_arrays, reading


class Episode(NamedTuple):
    """A finished episode: its raw return, its length, and the step count when it ended."""

    episode_return: float
    length: int
    step: int


class Step(NamedTuple):
    """One transition per environment. The lists hold environment indices, and are mostly empty.

    `next_observations` are true successors, never the first of the next episode. `idle`
    environments only reset (next-step autoreset): their rows are no transitions, and count as
    `ended`. `interrupted` says that the episodes before this step were abandoned.
    """

    observations: Arrays
    next_observations: Arrays
    rewards: list[float]
    terminated: Sequence[int]
    ended: Sequence[int]
    idle: Sequence[int]
    interrupted: bool


def reward_value(reward: Any) -> float:
    """A reward as a float. Arrays of one element are common enough to accept."""
    if isinstance(reward, JointReward):
        return reward
    try:
        return float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        raise FeedError(f"the reward must be one number, not {reward!r}.") from None


class Collector:
    """Steps environments and hands on transitions, as feeds.

    `source` is a function that makes an environment, an environment, or a vector environment.
    `num_envs` and `env_processes` apply to a function only. `observations` holds the feeds to act
    on next, with "action_mask" among them if `masked`. No array handed out is ever overwritten.
    """

    def __init__(
        self,
        source: Factory | gym.Env | gym.vector.VectorEnv,
        *,
        seed: int,
        num_envs: int = 1,
        env_processes: int = 0,
        frame_stack: int = 1,
    ) -> None:
        if frame_stack < 1 or seed < 0:
            raise SettingsError("frame_stack must be at least 1, and the seed at least 0.")
        self._source = open_source(source, seed, num_envs, env_processes)
        self.num_envs = self._source.count
        self.frame_stack = frame_stack
        self.observation_space = stack_space(self._source.observation_space, frame_stack)
        self.action_space = self._source.action_space
        self.steps = 0
        shape, self._action_dtype = action_form(self.action_space)
        self._action_shape = (self.num_envs, *shape)
        self._episodes: list[Episode] = []
        self._interrupted = False
        try:
            self._start()
        except BaseException:
            self.close()
            raise

    @property
    def masked(self) -> bool:
        """Whether the environment gives `info["action_mask"]`."""
        return self._source.pack.masked

    @property
    def interrupted(self) -> bool:
        """Whether `observations` begin new episodes because the saved ones did not repeat."""
        return self._interrupted

    def _start(self) -> None:
        self._returns = [0.0] * self.num_envs
        self._lengths = [0] * self.num_envs
        # The actions since the oldest seeded reset, for replaying. `_clock` counts batches.
        self._log = bytearray()
        self._clock = self._log_start = 0
        try:
            self.observations = self._first(self._source.start())
            self._check_masks(())
        except FeedError as error:
            raise self._stop(error) from error

    def _stop(self, cause: object) -> TrainingError:
        return TrainingError(f"Bad data from the environment at step {self.steps}: {cause}")

    def _first(self, frames: Arrays) -> Arrays:
        if name := first_non_finite(frames):
            raise FeedError(f"reset() gave a non-finite observation in {name!r}.")
        return frames if self.frame_stack == 1 else start_stack(frames, self.frame_stack)

    def _check_masks(self, exempt: Sequence[int], feeds: Arrays | None = None) -> None:
        mask = (feeds or self.observations).get(MASK)
        if mask is not None:
            stuck = rows_without_action(mask, self.action_space)
            if stuck.any() and set(np.flatnonzero(stuck).tolist()).difference(exempt):
                raise FeedError(f"info[{MASK!r}] is missing or allows no action.")

    def step(self, actions: np.ndarray) -> Step:
        """Apply one action per environment, in the form that the environment takes."""
        actions = np.asarray(actions, self._action_dtype)
        if actions.shape != self._action_shape:
            raise FeedError(f"Actions must have shape {self._action_shape}, not {actions.shape}.")
        self._log += actions.tobytes()
        self._clock += 1
        self.steps += self.num_envs
        before, interrupted, self._interrupted = self.observations, self._interrupted, False
        try:
            after, raw_rewards, terminated, truncated, idle = self._source.step(actions)
            if idle:
                self.steps -= len(idle)
            if name := first_non_finite(after):
                raise FeedError(f"step() gave a non-finite observation in {name!r}.")
            frames = after
            if self.frame_stack > 1:
                after = push_stack(before, frames)
            self.observations = after
            rewards, returns, lengths = [], self._returns, self._lengths
            for index, reward in enumerate(raw_rewards):
                if type(reward) is not float:
                    reward = reward_value(reward)
                if not math.isfinite(reward):
                    raise FeedError(f"step() gave a non-finite reward, {reward}.")
                rewards.append(reward)
                returns[index] += reward
                lengths[index] += 1
            if idle or any(terminated) or any(truncated):
                stopped, ended = self._end_episodes(frames, terminated, truncated, idle)
                return Step(before, after, rewards, stopped, ended, idle, interrupted)
            if MASK in after:
                self._check_masks(())
        except FeedError as error:
            raise self._stop(error) from error
        return Step(before, after, rewards, (), (), (), interrupted)

    def _end_episodes(
        self, frames: Arrays, terminated: Sequence[Any], cut: Sequence[Any], idle: Sequence[int]
    ) -> tuple[list[int], list[int]]:
        stopped = [i for i, flag in enumerate(terminated) if flag]
        ended = [i for i, flag in enumerate(terminated) if flag or cut[i]]
        # A truncated episode is bootstrapped from, so its last state needs an action too.
        self._check_masks(stopped, frames)
        self._episodes += [Episode(self._returns[i], self._lengths[i], self.steps) for i in ended]
        for index in (*ended, *idle):
            self._returns[index], self._lengths[index] = 0.0, 0
        if idle:
            fresh = self._first(take_rows(frames, idle))
            self.observations = replace_rows(self.observations, list(idle), fresh)
        if ended and (first := self._source.restart(ended, self._clock)) is not None:
            self._check_masks((), first)
            fresh = self._first(first)
            everywhere = len(ended) == self.num_envs
            self.observations = (
                fresh if everywhere else replace_rows(self.observations, ended, fresh)
            )
            oldest = min(self._source.origins)
            batch_bytes = math.prod(self._action_shape) * self._action_dtype.itemsize
            del self._log[: (oldest - self._log_start) * batch_bytes]
            self._log_start = oldest
        return stopped, [*ended, *idle]

    def pop_episodes(self) -> list[Episode]:
        """The episodes that finished since the last call."""
        episodes, self._episodes = self._episodes, []
        return episodes

    def close(self) -> None:
        """Close the environments and processes that this collector made."""
        self._source.close()

    def get_state(self) -> dict[str, Any]:
        """What brings new environments to this point: seeds, and the actions since."""
        actions = np.frombuffer(bytes(self._log), self._action_dtype)
        return {
            "steps": self.steps,
            "next_seed": self._source.next_seed,
            "seeds": list(self._source.seeds),
            "origins": [origin - self._log_start for origin in self._source.origins],
            "actions": actions.reshape(-1, *self._action_shape),
            "observations": dict(self.observations),
            "returns": list(self._returns),
            "lengths": list(self._lengths),
            "episodes": [list(episode) for episode in self._episodes],
            "interrupted": self._interrupted,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Replay the saved episodes. If they come out differently, warn and start new ones."""
        with reading("collector"):
            seeds, origins, lengths = (
                [int(value) for value in state[key]] for key in ("seeds", "origins", "lengths")
            )
            returns = [float(value) for value in state["returns"]]
            for values in (seeds, origins, lengths, returns):
                expect("the number of environments", len(values), self.num_envs)
            expect_arrays(state["observations"], self.observations)
            saved = {name: np.array(state["observations"][name]) for name in self.observations}
            actions = np.asarray(state["actions"], self._action_dtype)
            expect("the shape of the actions", actions.shape[1:], self._action_shape)
            episodes = [Episode(*episode) for episode in state["episodes"]]
            counts = int(state["steps"]), int(state["next_seed"]), bool(state["interrupted"])
        self.steps, self._source.next_seed, self._interrupted = counts
        self._source.seeds, self._source.origins, self._episodes = seeds, origins, episodes
        frames = self._source.replay(actions)
        if frames is not None and all(
            np.array_equal(frame, saved[name] if self._single(name) else saved[name][:, -1])
            for name, frame in frames.items()
        ):
            self.observations, self._returns, self._lengths = saved, returns, lengths
            self._log, self._clock, self._log_start = bytearray(actions.tobytes()), len(actions), 0
            return
        warnings.warn(
            "The environment did not repeat its saved episode from the same seed and actions. "
            "Training goes on with new episodes, and will differ from an unbroken run.",
            RuntimeWarning,
            stacklevel=2,
        )
        self._start()
        self._interrupted = True

    def _single(self, name: str) -> bool:
        return self.frame_stack == 1 or name == MASK
