"""The one place that knows where episodes begin and end."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from fluidrl.errors import FeedError, SettingsError
from fluidrl.loop.endings import Endings
from fluidrl.loop.nodes import Block, Node
from fluidrl.loop.sources.likeness import Unvarying, are_alike, make_spares
from fluidrl.loop.sources.python import PythonSource, bad_data
from fluidrl.loop.sources.source import Source
from fluidrl.loop.values import Rows, Value, counter
from fluidrl.runtime import resolve_backend
from fluidrl.spaces.actions import action_counts
from fluidrl.spaces.descriptions import stack_space
from fluidrl.spaces.layout import MASK, first_non_finite, take_rows
from fluidrl.spaces.masks import rows_without_action
from fluidrl.stepping.groups import numbered
from fluidrl.stepping.vectors import open_stepper
from fluidrl.storage.checks import Arrays, expect_arrays, reading, saved_count


class Tally(NamedTuple):
    """Ended episodes: all of them, and sums over the recent ones."""

    episodes: int
    recent: int
    recent_return: float
    recent_length: int


def open_source(env: Any, seed: int, count: int, processes: int) -> Source:
    """The source for a function that makes an environment, an environment or a vector one.

    An environment that needs no Python to step has a `loop_source` of its own.
    """
    is_factory = callable(env) and not isinstance(env, gym.Env | VectorEnv)
    if not is_factory:
        if own := _own_source(env, getattr(env, "num_envs", 1), seed):
            return own
    elif count > 0 and not processes:
        is_unvarying, env = isinstance(env, Unvarying), numbered(env, seed)
        first = env()
        others = [] if is_unvarying and _has_source(first) else make_spares(env, count - 1)
        # Such a source steps copies of the first, so it will not do if the factory varies them.
        is_uniform = _has_source(first) and all(are_alike(first, other) for other in others)
        if is_uniform and (own := _own_source(first, count, seed)):
            for other in others:
                if other.unwrapped is not first.unwrapped:
                    other.close()
            own.made = first
            return own
        env = partial(next, iter([first, *others]))
    stepper = open_stepper(env, seed, count, processes)
    try:
        return PythonSource(stepper)
    except BaseException as error:
        stepper.close()
        if isinstance(error, FeedError):
            raise bad_data(0, error) from error
        raise


def _has_source(env: Any) -> bool:
    return hasattr(getattr(env, "unwrapped", None), "loop_source")


def _own_source(env: Any, count: int, seed: int) -> Source | None:
    return env.unwrapped.loop_source(env, count, seed) if _has_source(env) else None


class Environments:
    """A source's frames as stacked observations, and its episodes' returns.

    `env` is a `Source`, a function that makes an environment, an environment, or a vector
    environment. `num_envs` and `env_processes` apply to a function only. `observations` are those
    to act on next, with "action_mask" among them if `masked`.
    """

    def __init__(
        self,
        env: Any,
        *,
        seed: int,
        num_envs: int = 1,
        env_processes: int = 0,
        frame_stack: int = 1,
        log_info: Sequence[str] = (),
    ) -> None:
        if frame_stack < 1 or seed < 0:
            raise SettingsError("frame_stack must be at least 1, and the seed at least 0.")
        is_open = isinstance(env, Source)
        self._given, self._spare = env, list[gym.Env]()
        self.source = source = env if is_open else open_source(env, seed, num_envs, env_processes)
        count = self.num_envs = source.count
        self.frame_stack, self.masked = frame_stack, source.masked
        self.observation_space = stack_space(source.observation_space, frame_stack)
        self.action_space = source.action_space
        # How many frames each observation holds. A mask is never stacked.
        self.depths = {name: 1 if name == MASK else frame_stack for name in source.frames}
        self.observations, self.before, self.after = (self._stacks(x) for x in ("", "", "next_"))
        self.steps, self.tally = counter("steps"), np.zeros(len(Tally._fields))
        self.reward = Value("reward", (count,), "float32")
        self.ended, self.restarts = (Value(x, (count,), "bool") for x in ("ended", "restarts"))
        self.returns, self.lengths = np.zeros(count), np.zeros(count, np.int64)
        self.endings = Endings(source, log_info)
        self._stepping = Block("", 1)
        try:
            self.start()
        except BaseException:
            self.close()
            raise

    def example(self) -> gym.Env | None:
        """One of the environments, or a spare that is made like them, to ask and not to step."""
        given = self._given
        if (found := self.source.first_env or self.source.made) is not None:
            return found
        if isinstance(given, VectorEnv):
            base = vars(given.unwrapped)
            given = next(iter(base.get("envs") or base.get("env_fns") or [base.get("_env")]))
        if callable(given) and not isinstance(given, gym.Env):
            self._spare = self._spare or [given()]
            return self._spare[0]
        return given if isinstance(given, gym.Env) else None

    def _stacks(self, prefix: str) -> Rows:
        stacks = {}
        for name, frames in self.source.frames.items():
            depth = (self.depths[name],) if self.depths[name] > 1 else ()
            shape = (self.num_envs, *depth, *frames.shape[1:])
            stacks[name] = Value(prefix + name, shape, frames.dtype)
        return stacks

    def start(self) -> None:
        """Begin a new episode everywhere."""
        everywhere = np.ones(self.num_envs, bool)
        try:
            self.source.start()
            if type(self.source) is not Source:
                self.check(self.source.first, "reset", everywhere, everywhere)
        except FeedError as error:
            raise bad_data(self.steps.array[0], error) from error
        self.begin(everywhere)
        self.returns[:], self.lengths[:] = 0, 0

    def check(self, frames: Rows, call: str, rows: np.ndarray, acting: np.ndarray) -> None:
        """Require `rows` to be finite, and the masks of the `acting` ones to allow an action."""
        arrays = {name: value.array for name, value in frames.items()}
        if name := first_non_finite(take_rows(arrays, rows)):
            raise FeedError(f"{call}() gave a non-finite observation in {name!r}.")
        if self.masked and rows_without_action(arrays[MASK], self.action_space)[acting].any():
            raise FeedError(f"info[{MASK!r}] is missing or allows no action.")

    def begin(self, rows: np.ndarray) -> None:
        """An episode starts with its first frame repeated."""
        for name, first in self.source.first.items():
            self.by_frame(name, self.observations)[rows] = first.array[rows, None]

    def by_frame(self, name: str, stacks: Rows) -> np.ndarray:
        """A view as [environments, frames, ...], even of what is not stacked."""
        array = stacks[name].array
        return array if self.depths[name] > 1 else array[:, None]

    def step(self, actions: Any) -> None:
        """Step them from Python, where there is no loop."""
        if not self._stepping.body:
            nodes = self.source.nodes(self.steps, resolve_backend(None))
            self._stepping.body = [*nodes, Advance(self)]
            for node in self._stepping.leaves():
                node.prepare()
        if np.shape(actions) != (shape := self.source.action.shape):
            raise FeedError(f"Actions must have shape {shape}, not {np.shape(actions)}.")
        self.source.action.array[...] = actions
        self._stepping.run()

    def recover(self) -> bool:
        """Replay the episodes in progress, after others have been played on the same simulator."""
        state = self.get_state()
        newest = {x: self.by_frame(x, self.observations)[:, -1] for x in self.observations}
        return self.source.restore(state["source"], newest)

    def take_tally(self) -> Tally:
        """The episodes that have ended. The next call's recent ones start here."""
        episodes, recent, total_return, total_length = self.tally.tolist()
        self.tally[1:] = 0
        return Tally(int(episodes), int(recent), total_return, int(total_length))

    def close(self) -> None:
        self.source.close()
        if self.source.made is not None:
            self.source.made.close()
        while self._spare:
            self._spare.pop().close()

    def _arrays(self) -> Arrays:
        arrays = {"returns": self.returns, "lengths": self.lengths, "tally": self.tally}
        return arrays | self.endings.arrays

    def snapshot(self) -> Callable[[], dict[str, Any]]:
        """A function that gives the present state later. Only calling it copies the actions."""
        source = self.source.snapshot()
        state = {
            "steps": int(self.steps.array[0]),
            "observations": {name: x.array.copy() for name, x in self.observations.items()},
            "episodes": {name: array.copy() for name, array in self._arrays().items()},
        }
        return lambda: state | {"source": source()}

    def get_state(self) -> dict[str, Any]:
        return self.snapshot()()

    def set_state(self, state: dict[str, Any]) -> bool:
        """Go back to the saved episodes. If they come out differently, start new ones: False."""
        current = {name: value.array for name, value in self.observations.items()}
        with reading("state of the environments"):
            expect_arrays(state["observations"], current)
            expect_arrays(state["episodes"], self._arrays())
            steps, source = saved_count("the step", state["steps"]), dict(state["source"])
            saved = {name: np.asarray(array) for name, array in state["observations"].items()}
            if first_non_finite(saved | {x: np.asarray(y) for x, y in state["episodes"].items()}):
                raise ValueError("it has numbers that are not finite")
        newest = {x: saved[x][:, -1] if self.depths[x] > 1 else saved[x] for x in current}
        repeated = self.source.restore(source, newest)
        self.steps.array[0] = steps
        for name, array in self._arrays().items():
            array[...] = state["episodes"][name]
        for name, array in current.items():
            array[...] = saved[name]
        if not repeated:
            warnings.warn(
                "The environment did not repeat its saved episode from the same seed and actions. "
                "Training goes on with new episodes, and will differ from an unbroken run.",
                RuntimeWarning,
                stacklevel=2,
            )
            self.start()
        return repeated


class Advance(Node):
    """Checks what the source's step gave, counts it, and moves the observations on."""

    kernel = "fl_advance"
    label = "check the step, and follow the episodes"

    def __init__(self, envs: Environments) -> None:
        self._envs = envs

    def run(self) -> None:
        envs, source = self._envs, self._envs.source
        rewards, real = source.reward.array, ~source.idle.array
        ended = source.terminated.array | source.truncated.array
        try:
            self._check(ended)
        except FeedError as error:
            raise bad_data(envs.steps.array[0] + real.sum(), error) from error
        envs.reward.array[:], envs.ended.array[:] = rewards, ended
        envs.restarts.array[:] = ended | ~real
        envs.steps.array[0] += np.count_nonzero(real)
        envs.returns[real] += rewards[real]
        envs.lengths += real
        for env in np.flatnonzero(ended & real):
            envs.tally += 1, 1, envs.returns[env], envs.lengths[env]
            envs.returns[env], envs.lengths[env] = 0, 0
        for name, current in envs.observations.items():
            envs.before[name].array[...] = current.array
            after = envs.by_frame(name, envs.after)
            after[:, :-1] = envs.by_frame(name, envs.before)[:, 1:]
            after[:, -1] = source.frames[name].array
            current.array[...] = envs.after[name].array
        envs.begin(envs.restarts.array)

    def _check(self, ended: np.ndarray) -> None:
        envs, source = self._envs, self._envs.source
        # A truncated episode is bootstrapped from, so its last state needs an action too.
        envs.check(source.frames, "step", np.ones_like(ended), ~source.terminated.array)
        rewards = source.reward.array
        with np.errstate(over="ignore"):
            finite = np.isfinite(rewards.astype(np.float32))
        if not finite.all():
            raise FeedError(f"step() gave a non-finite reward, {rewards[~finite][0]}.")
        if ended.any():
            envs.check(source.first, "reset", ended, ended & (not source.waits))

    def arguments(self) -> tuple[Any, ...]:
        envs, source = self._envs, self._envs.source
        groups = source.frames, source.first, envs.observations, envs.before, envs.after
        fields = [
            (*(rows[name].array for rows in groups), x.row_bytes, depth, x.dtype == "float32")
            for (name, x), depth in zip(source.frames.items(), envs.depths.values(), strict=True)
        ]
        given = source.reward, source.terminated, source.truncated, source.idle
        return (
            envs.num_envs,
            source.waits,
            *(x.array for x in (envs.steps, *given, envs.reward, envs.ended, envs.restarts)),
            envs.returns,
            envs.lengths,
            envs.tally,
            fields,
            *(rows[MASK].array if envs.masked else None for rows in groups[:2]),
            action_counts(envs.action_space),
        )
