"""Gymnasium's environments, which step in Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fluidrl.errors import FeedError, StorageError, TrainingError, nearest_match
from fluidrl.loop.nodes import Node, Python
from fluidrl.loop.sources.source import Source
from fluidrl.loop.values import Value, arrays_of
from fluidrl.spaces.actions import action_form
from fluidrl.spaces.layout import put_rows
from fluidrl.stepping.episodes import reward_value
from fluidrl.stepping.steppers import Stepper
from fluidrl.storage.checks import Arrays, expect, reading, saved_count


def bad_data(step: Any, cause: object) -> TrainingError:
    return TrainingError(f"Bad data from the environment at step {step}: {cause}")


class PythonSource(Source):
    """Environments are never pickled, so it keeps the actions since each one's seeded reset."""

    def __init__(self, stepper: Stepper) -> None:
        self._stepper, self.waits, self.first_env = stepper, stepper.waits, stepper.first_env
        # Only a reset shows whether actions are masked.
        self._unused: Arrays | None = stepper.start()
        spaces = stepper.observation_space, stepper.action_space
        super().__init__(stepper.count, *spaces, stepper.pack.masked)
        self._dtype = action_form(self.action_space)[1]
        self._reported: list[tuple[Value, Any]] = []
        self._frames, self._first = (arrays_of(rows) for rows in (self.frames, self.first))
        self._flagged = False

    def start(self) -> None:
        frames, self._unused = self._unused or self._stepper.start(), None
        put_rows(self._first, ..., frames)
        # `_clock` counts batches of actions.
        self._log = bytearray()
        self._clock = self._log_start = 0

    def report(self, value: Value, default: Any) -> None:
        self._reported.append((value, default))
        self._stepper.keep([value.name for value, _ in self._reported])

    def nodes(self, steps: Value, backend: str) -> list[Node]:
        self._steps = steps.array
        return [Python("step the environments", self._step, [self.action])]

    def sending(self) -> list[Node]:
        def send() -> None:
            self._stepper.send(self.action.array.astype(self._dtype))

        return [Python("send the actions", send, [self.action])] if self._stepper.is_remote else []

    def _step(self) -> None:
        actions = self.action.array
        if actions.dtype != self._dtype:
            actions = actions.astype(self._dtype)
        self._log += actions.tobytes()
        self._clock += 1
        try:
            rewards, terminated, truncated, idle = self._stepper.step(actions, self._frames)
            stored = self.reward.array
            for env, reward in enumerate(rewards):
                stored[env] = reward if type(reward) is float else reward_value(reward)
            if self._reported:
                self._read_info(idle)
            flagged = idle or any(terminated) or any(truncated)
            if flagged or self._flagged:
                self._flagged = bool(flagged)
                self._end_episodes(terminated, truncated, idle)
        except FeedError as error:
            raise bad_data(self._steps[0] + self.count, error) from error

    def _read_info(self, idle: Sequence[int]) -> None:
        for value, default in self._reported:
            for env, entry in enumerate(self._stepper.entries(value.name)):
                if entry is None and default is None and env not in idle:
                    hint = nearest_match(value.name, self._stepper.entry_names())
                    raise FeedError(f"step() gave no info[{value.name!r}].{hint}")
                absent = 0 if default is None else default
                value.array[env] = absent if entry is None else _as_row(value, entry)

    def _end_episodes(self, terminated: Any, truncated: Any, idle: Sequence[int]) -> None:
        self.terminated.array[:] = [bool(flag) for flag in terminated]
        self.truncated.array[:] = [bool(flag) for flag in truncated]
        ended = [env for env in range(self.count) if terminated[env] or truncated[env]]
        first = self._stepper.restart(ended, self._clock) if ended else None
        if self.waits:
            self.idle.array[:] = False
            self.idle.array[list(idle)] = True
            put_rows(self._first, ..., self._frames)
        elif first is not None:
            put_rows(self._first, ended, first)
            oldest = min(self._stepper.origins)
            if oldest > self._log_start:
                # A new log, since a snapshot may hold the old one.
                batch_bytes = self.action.array.size * self._dtype.itemsize
                self._log = self._log[(oldest - self._log_start) * batch_bytes :]
                self._log_start = oldest

    def snapshot(self) -> Callable[[], dict[str, Any]]:
        log, size, shape = self._log, len(self._log), (-1, *self.action.shape)
        state = {
            "next_seed": self._stepper.next_seed,
            "seeds": list(self._stepper.seeds),
            "origins": [origin - self._log_start for origin in self._stepper.origins],
        }
        return lambda: state | {"actions": np.frombuffer(log[:size], self._dtype).reshape(shape)}

    def restore(self, state: dict[str, Any], newest: Arrays) -> bool:
        if "seeds" not in state:
            raise StorageError(
                "The saved environments were not stepped through Python, and these are. Resume "
                "with the same environment, under the same wrappers."
            )
        with reading("state of the environments"):
            actions = np.asarray(state["actions"], self._dtype)
            seeds = [saved_count("a seed", seed) for seed in state["seeds"]]
            origins = [saved_count("an episode's start", x, len(actions)) for x in state["origins"]]
            expect("the number of environments", {len(seeds), len(origins)}, {self.count})
            expect("the shape of the actions", actions.shape[1:], self.action.shape)
            next_seed = saved_count("the next seed", state["next_seed"])
        before = self.snapshot()
        try:
            frames = self._replay(next_seed, seeds, origins, actions)
        except Exception:
            # Such as for an action that the environment refuses.
            with suppress(Exception):
                self._replay(**before())
            raise
        return frames is not None and all(np.array_equal(frames[x], newest[x]) for x in newest)

    def _replay(
        self, next_seed: int, seeds: list[int], origins: list[int], actions: np.ndarray
    ) -> Arrays | None:
        stepper = self._stepper
        stepper.next_seed, stepper.seeds, stepper.origins = next_seed, seeds, origins
        self._log, self._clock, self._log_start = bytearray(actions.tobytes()), len(actions), 0
        return stepper.replay(actions)

    def close(self) -> None:
        self._stepper.close()


def _as_row(value: Value, entry: Any) -> np.ndarray:
    shape = value.shape[1:]
    try:
        given = np.asarray(entry)
        with np.errstate(all="ignore"):
            row = given.astype(value.dtype).reshape(shape)
        is_whole = row.dtype.kind == "f" or np.array_equal(row, given.reshape(shape))
        if given.dtype.kind in "biuf" and is_whole and np.isfinite(row).all():
            return row
    except (TypeError, ValueError):
        pass
    raise FeedError(
        f"info[{value.name!r}] must be finite {value.dtype} of shape {list(shape)}, not {entry!r}."
    )
