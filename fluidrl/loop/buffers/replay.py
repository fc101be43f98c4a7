"""A replay, as a loop declares it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from fluidrl.errors import BuildError, SettingsError
from fluidrl.loop.buffers.hindsight import Goals, Relabel, follow_success
from fluidrl.loop.buffers.logged import fill_ring, shares
from fluidrl.loop.buffers.nodes import (
    NUMBERS,
    Draw,
    DrawByPriority,
    Gather,
    Latest,
    Prioritize,
    Scale,
    Store,
)
from fluidrl.loop.buffers.ring import Forms, Ring
from fluidrl.loop.buffers.sequences import ANCHORS, DrawSequences
from fluidrl.loop.data import Encode
from fluidrl.loop.feeding import fitted, joined
from fluidrl.loop.moments import follow_returns
from fluidrl.loop.nodes import Python
from fluidrl.loop.ordering import Select
from fluidrl.loop.recording import Recording
from fluidrl.loop.sources.source import Source
from fluidrl.loop.step import Step
from fluidrl.loop.values import Rows, Value, whole
from fluidrl.spaces.recurrence import STATE
from fluidrl.storage.checks import expect_arrays, reading


def in_range(what: str, number: Any, most: float = 1.0) -> float:
    if not isinstance(number, numbers.Real) or not 0 <= float(number) <= most:
        raise BuildError(f"{what} must be a number from 0 to {most:g}, not {number!r}.")
    return float(number)


class Buffer:
    """The latest `kept` steps of each environment. Rewards are stored raw, and scaled when read."""

    kind, size_setting = "replay", "buffer_size"
    priority_alpha: float | None = None

    def __init__(
        self,
        recording: Recording,
        kept: int,
        gamma: float,
        normalize_rewards: bool,
        reward_clip: float,
    ) -> None:
        self._recording, self._kept, self.gamma = recording, kept, in_range("gamma", gamma)
        others = sum(buffer.kind == self.kind for buffer in recording.buffers.values())
        self.name = f"{self.kind} {others + 1}" if others else self.kind
        recording.buffers[self.name] = self
        self._normalizes = normalize_rewards
        moments = np.zeros((3, 1))
        self._scale = Scale(
            in_range("reward_clip", reward_clip, math.inf) or math.inf,
            recording.keep(f"{self.name}.moments", moments, "run", None)
            if normalize_rewards
            else Value.of("moments", moments),
        )
        self._ring: Ring | None = None
        self._latest: list[Latest] = []
        self.indices: set[Value] = set()

    @property
    def is_filled(self) -> bool:
        return self._ring is not None

    @property
    def ring(self) -> Ring:
        if self._ring is None:
            raise BuildError(f"Store steps first, with {self.kind}.add(step, ...).")
        return self._ring

    def add(self, step: Step, /, *rows: Mapping[str, Any], **fields: Any) -> None:
        """Store each step, with further values that have a row for each environment.

        One named "reward" takes the place of the environment's.
        """
        recording, envs, what = self._recording, self._recording.envs, f"{self.kind}.add"
        recording.require_every_step(what)
        if not isinstance(step, Step) or self.is_filled:
            raise BuildError(f"Call {what} once, with what loop.step returned.")
        columns = joined(what, *rows, fields)
        reward = columns.pop("reward", step["reward"])
        for name, value in columns.items():
            if name in (*NUMBERS, *envs.before, "index", "weight") or (
                name.removeprefix("next_") in envs.before
            ):
                raise BuildError(f"{what}: a batch has its own {name!r}. Choose another name.")
            if not isinstance(value, Value) or value.varies or value.shape[0] != envs.num_envs:
                raise BuildError(f"{what}: {name} needs a row for each environment, not {value!r}.")
        self._make_ring(
            envs.num_envs, {name: (x.shape[1:], x.dtype) for name, x in columns.items()}
        )
        if reward is not step["reward"]:
            reward = fitted(recording, "A reward", reward, [envs.num_envs], "float32", None)
            recording.watch("reward", reward)
        marks = {"reward": reward, "terminated": step["terminated"], "ended": step["ended"]}
        recording.add(Store(self.name, self.ring, envs, columns | marks))
        if self._normalizes:
            clip, moments = self._scale
            follow_returns(recording, self.name, moments, step | marks, self.gamma, clip)

    def _make_ring(self, count: int, fields: Forms) -> None:
        envs = self._recording.envs
        frames = {name: (x.shape[1:], x.dtype) for name, x in envs.source.frames.items()}
        sizes = self._kept, count, frames, envs.depths, fields
        self._ring = Ring(*sizes, self.priority_alpha, (self.kind, self.size_setting))

    def _gather(self, index: Value, n_step: int = 1) -> Rows:
        node = self._recording.add(Gather(self.ring, index, self.gamma, n_step, self._scale))
        self.indices.add(index)
        return dict(node.rows)

    def _require_room(self, length: int) -> None:
        if length > self._kept:
            least = length * self.ring.envs
            raise BuildError(
                f"The {self.kind} must keep at least {least} steps, to hold {length} in a row of "
                f"each environment. Raise {self.size_setting}."
            )

    @contextmanager
    def _when_new(self, length: int, label: str) -> Iterator[tuple[Value, Rows]]:
        self._require_room(length)
        latest = self._recording.add(Latest(self.ring, length))
        self._latest.append(latest)
        with self._recording.block(label, latest.ready, length * self.ring.envs):
            yield latest.index, self._gather(latest.index)

    def _taken(self) -> dict[str, np.ndarray]:
        return {str(number): latest.taken for number, latest in enumerate(self._latest)}

    def get_state(self) -> dict[str, Any]:
        return self.ring.get_state() | {"taken": self._taken()}

    def check_state(self, state: dict[str, Any]) -> None:
        self.ring.check_state(state)
        with reading(self.kind):
            expect_arrays(state["taken"], self._taken())
            if any((np.asarray(taken) < 0).any() for taken in state["taken"].values()):
                raise ValueError("its counts are out of range")

    def set_state(self, state: dict[str, Any]) -> None:
        self.ring.set_state(state)
        for key, taken in self._taken().items():
            taken[:] = np.asarray(state["taken"][key])


class Replay(Buffer):
    def __init__(
        self, recording: Recording, size: int, n_step: int, alpha: float | None, *rewards: Any
    ) -> None:
        super().__init__(recording, -(-whole("size", size, 1) // recording.envs.num_envs), *rewards)
        self.n_step = whole("n_step", n_step, 1)
        self.priority_alpha = None if alpha is None else in_range("priority_alpha", alpha)
        self._logged: np.ndarray | None = None
        self._hindsight: tuple[Goals, float] | None = None

    def preload(self, encode: Encode = None) -> None:
        """Before `add`: start with the run's data. The replay grows to hold it, if it must.

        `encode` turns a batch of the environment's actions into the "action" that is stored.
        """
        if self.is_filled:
            raise BuildError("Call replay.preload before replay.add.")
        data = self._recording.require_data()
        if data.held_out is not None and type(self._recording.envs.source) is not Source:
            raise SettingsError("A replay takes the whole log. Leave out held_out.")
        self._logged = data.actions(data.training, encode)
        longest = np.diff(shares(data.training, self._recording.envs.num_envs)).max()
        self._kept = max(self._kept, int(longest))
        if self._normalizes:
            self._scale.moments.array[...] = data.return_moments(self.gamma, self._scale.clip)

    def use_hindsight(self, goals: int = 4) -> None:
        """Before `add`: have `sample` give that many goals from later on for each real one."""
        if self.is_filled:
            raise BuildError("Call replay.use_hindsight before replay.add.")
        goals = whole("goals", goals, 1)
        self._hindsight = Goals(self._recording.envs), goals / (goals + 1)

    def add(self, step: Step, /, *rows: Mapping[str, Any], **fields: Any) -> None:
        super().add(step, *rows, **fields)
        recording = self._recording
        if self._logged is not None:
            fill_ring(self.ring, recording.require_data().training, self._logged)
        if self._hindsight and "success_rate" not in recording.metrics:
            ended = recording.add(Select(step["ended"], recording.envs.num_envs))
            with recording.block("if an episode ended", ended.parts):
                rate = follow_success(recording, self._hindsight[0], step)
                recording.metrics[rate.name] = Value.of(rate.name, math.nan, "float64")
                recording.watch(rate.name, rate, recording.metrics[rate.name])

    def _require_room(self, length: int) -> None:
        if self._hindsight:
            raise BuildError("Hindsight relabels single steps, so it cannot serve sequences.")
        super()._require_room(length)

    def _draw(self, count: int, beta: Any) -> tuple[Value, Value, Value]:
        """Indices, their importance weights, and β."""
        recording, count = self._recording, whole("The size of a batch", count, 1)
        if isinstance(beta, numbers.Real):
            beta = in_range("beta", beta)
        if self.priority_alpha is None:
            beta = 1.0
        beta = fitted(recording, "beta", beta, [1], "float64", None)
        if self.priority_alpha is None:
            draw = recording.add(Draw(self.name, self.ring, recording.generator, count, 1))
            return draw.index, Value.of("weight", np.ones(count, "f"), has_rows=True), beta
        ranked = DrawByPriority(self.name, self.ring, recording.generator, count, beta)
        return recording.add(ranked).index, ranked.weight, beta

    def sample(self, count: int, beta: Any = 1.0) -> Rows:
        """`count` transitions, with replacement. With priorities, `beta` shapes their "weight"."""
        index, weight, _ = self._draw(count, beta)
        rows, recording = self._gather(index, self.n_step), self._recording
        if self._hindsight:
            path = self.gamma, self.n_step, self._scale
            recording.add(
                Relabel(self.ring, index, rows, *self._hindsight, recording.generator, path)
            )
        return rows | {"index": index, "weight": weight}

    def trajectories(self, count: int, length: int) -> Rows:
        """`count` runs of `length` single steps, drawn uniformly, in time-major rows."""
        count, length = whole("count", count, 1), whole("length", length, 1)
        self._require_room(length)
        draw = Draw(self.name, self.ring, self._recording.generator, count, length)
        return self._gather(self._recording.add(draw).index) | {"index": draw.index}

    @contextmanager
    def latest(self, length: int) -> Iterator[Rows]:
        """A block that runs on each `length` new steps of every environment, in time-major rows."""
        length = whole("length", length, 1)
        with self._when_new(length, f"with each {length} new steps") as (_, rows):
            yield rows

    def sequences(self, count: int, length: int, burn_in: int = 0, beta: Any = 1.0) -> Rows:
        """`count` sequences for a recurrent network, each after `burn_in` steps that warm it up."""
        length, burn_in = whole("length", length, 1), whole("burn_in", burn_in, 0)
        self._require_room(burn_in + length)
        if STATE not in self.ring.fields:
            raise BuildError(f"Sequences need the {STATE!r} that each step was taken in: store it.")
        anchors, _, beta = self._draw(count, beta)
        path = length, burn_in, self.gamma, self.n_step, self._scale
        node = DrawSequences(self.ring, self._recording.generator, anchors, beta, *path)
        return self._recording.add(node).rows | {ANCHORS: anchors}

    def prioritize(self, batch: Mapping[str, Value], errors: Value) -> None:
        """Give the rows of `batch` that are still stored the priorities |error|^alpha."""
        recording, index = self._recording, batch.get("index")
        if self.priority_alpha is None or not isinstance(index, Value):
            raise BuildError("prioritize needs a replay with a priority_alpha, and a batch of it.")
        if any(index in x.indices for x in recording.buffers.values() if x is not self):
            raise BuildError(f"prioritize: this batch was not drawn from the {self.name}.")
        index = fitted(recording, "The index", index, [-1], "int64", None)
        is_column = isinstance(errors, Value) and math.prod(errors.shape[1:]) == 1
        if not is_column or (errors.shape[0], errors.varies) != (index.shape[0], index.varies):
            raise BuildError(
                f"prioritize needs an error for each row of {index!r}, not {errors!r}."
            )
        if ANCHORS in batch:
            # An anchor that its sequence left out would keep its first priority for ever.
            mean = Value("mean error", (1,), "float64")

            def average() -> None:
                mean.array[0] = np.abs(errors.array).mean()

            recording.add(Python("average the errors", average, [errors], [mean]))
            recording.add(Prioritize(self.name, self.ring, batch[ANCHORS], mean, recording.counts))
        recording.add(Prioritize(self.name, self.ring, index, errors, recording.counts))


class Dataset(Replay):
    """A replay that holds the run's data, and nothing else. No checkpoint stores it."""

    kind, size_setting = "data", "data"

    def __init__(
        self, recording: Recording, held_out: bool, encode: Encode, n_step: int, *rewards: Any
    ) -> None:
        gamma, normalize, clip = rewards
        super().__init__(recording, 1, n_step, None, gamma, False, clip)
        del recording.buffers[self.name]
        data = recording.require_data()
        if (steps := data.held_out if held_out else data.training) is None:
            raise BuildError("No episode is held out. Ask loop.has_held_out first.")
        actions, self._kept = data.actions(steps, encode), len(steps)
        actions = actions if actions.dtype.kind != "f" else actions.astype(np.float32)
        self._make_ring(1, {"action": (actions.shape[1:], actions.dtype)})
        fill_ring(self.ring, steps, actions)
        if normalize:
            self._scale.moments.array[...] = data.return_moments(self.gamma, self._scale.clip)
        recording.draws_from_data = True
