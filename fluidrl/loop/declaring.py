"""What `build_loop` can say. Each method records; nothing runs until the loop is complete."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from numbers import Real
from typing import Any

from fluidrl.errors import BuildError
from fluidrl.graph import Program
from fluidrl.loop import feeding
from fluidrl.loop.buffers.replay import Dataset, Replay
from fluidrl.loop.buffers.rollout import Rollout
from fluidrl.loop.calls import Call
from fluidrl.loop.data import Encode
from fluidrl.loop.minibatches import in_order, minibatches
from fluidrl.loop.moments import follow_observations
from fluidrl.loop.nodes import Clock, Copy, Increment, Reached
from fluidrl.loop.ordering import Select, Take
from fluidrl.loop.recording import Recording
from fluidrl.loop.schedules import Schedule
from fluidrl.loop.step import Step, record_step
from fluidrl.loop.values import Rows, Value, counter, mapped, whole
from fluidrl.models.attributes import Unsearched, find
from fluidrl.models.model import Model
from fluidrl.models.normalizer import Normalizer

# What survives a spreadsheet, and can name a column.
METRIC_NAME = re.compile(r"[a-z][a-z0-9_./]*")


def _decay_label(decay: Any) -> str:
    if not isinstance(decay, Real):
        return ", with a decay that varies"
    return f", with decay {decay:g}" * bool(decay)


class Declarations(Unsearched):
    def __init__(self, recording: Recording) -> None:
        self.recording, envs = recording, recording.envs
        self.total_steps, self.num_envs, self.masked = (
            recording.total_steps,
            envs.num_envs,
            envs.masked,
        )
        self.observation_space, self.action_space = envs.observation_space, envs.action_space
        self.has_data = recording.data is not None
        self.has_held_out = recording.data is not None and recording.data.held_out is not None

    @property
    def observations(self) -> Rows:
        """What each environment's next action answers, with its "action_mask" if there is one."""
        return {name: self.copy(value) for name, value in self.recording.envs.observations.items()}

    def step(self, action: Value) -> Step:
        """Step every environment. One whose episode ends starts the next."""
        return record_step(self.recording, action)

    def run(
        self,
        program: Program,
        /,
        *rows: Mapping[str, Any],
        fetch: Any = None,
        log: Mapping[str, Any] | None = None,
        **feeds: Any,
    ) -> Any:
        """Run a program. Its data layers take their namesakes in `rows`, or else in `feeds`.

        It returns the values of `fetch`: one variable, or a list or a dict of them.
        """
        fetched, logged = feeding.run(self.recording, program, rows, feeds, (fetch, log or {}))
        self.log(**logged)
        return fetched

    def learn(
        self,
        program: Program,
        /,
        *rows: Mapping[str, Any],
        fetch: Any = None,
        log: Mapping[str, Any] | None = None,
        **feeds: Any,
    ) -> Any:
        """As `run`, and count an update. Without a `log`, its losses are checked instead."""
        source = getattr(program, "program", program)
        if isinstance(source, Program) and not source.writes:
            raise BuildError(f"{self.recording.name_of(source)} moves no weight, so cannot learn.")
        wanted = fetch, log or {}, [] if log else getattr(source, "losses", [])
        fetched, logged, losses = feeding.run(self.recording, program, rows, feeds, wanted)
        self.count_update()
        self.log(**logged)
        for loss in losses:
            self.recording.watch("loss", loss)
        return fetched

    def count_update(self) -> None:
        """Count an update that `learn` did not make, such as one inside a Python function."""
        self.recording.add(Increment(self.recording.counts.updates))

    def compute(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        """Apply a function that is written in layers. It is compiled, as a program of its own."""
        return feeding.compute(self.recording, function, *arguments)

    def call(self, function: Callable[..., Any], /, *arguments: Any, returns: Any = None) -> Any:
        """Call any Python function, with a NumPy array for each value or schedule in `arguments`.

        `returns` shows the shape and type of each result, by a value, an array or a number.
        """
        if not callable(function):
            raise BuildError(f"loop.call needs a function, not {function!r}.")

        def result(example: Any, key: str | None) -> Value:
            if isinstance(example, Value):
                return example.twin(key)
            return Value.of(key or "result", example)

        given = [self.value(x) if isinstance(x, Schedule) else x for x in arguments]
        results = mapped(result, returns)
        self.recording.add(Call(function, given, results))
        return results

    def value(self, given: Any, lag: int | None = None) -> Value:
        """A schedule's number, an array or a number, as a value of the loop.

        A schedule is read as it stood `lag` steps ago; by default, before this round's steps.
        """
        lag = None if lag is None else whole("value: lag", lag, 0)
        return feeding.as_value(self.recording, "number", given, lag=lag)

    def keep(self, name: str, initial: Any, each: str = "run", dtype: Any = None) -> Value:
        """A value that outlasts an iteration, and is saved. `assign` changes it.

        With `each` of "env" it has a row for each environment. With "episode", a row also goes
        back to `initial` after the iteration in which its episode ends.
        """
        return self.recording.keep(name, initial, each, dtype)

    def assign(self, kept: Value, value: Any) -> None:
        """Store `value` in one that `keep` made."""
        if not isinstance(kept, Value) or kept not in self.recording.kept.values():
            raise BuildError(f"Only a value from loop.keep can be assigned to, not {kept!r}.")
        if isinstance(value, Value) and value.varies:
            raise BuildError(f"{value!r} has no fixed number of rows, so it cannot be kept.")
        fitting = feeding.fitted(self.recording, kept.name, value, kept.shape, kept.dtype, None)
        self.recording.add(Copy(kept, fitting))

    def copy(self, value: Value) -> Value:
        """What a kept value is now, for use after `assign` has changed it."""
        if not isinstance(value, Value):
            raise BuildError(f"loop.copy takes a value of the loop, not {value!r}.")
        self.recording.add(Copy(copied := value.twin(), value))
        return copied

    def log(self, **metrics: Any) -> None:
        """Note each value's mean. The run logs the latest, and stops at one that is not finite."""
        recording = self.recording
        for name, given in metrics.items():
            if not METRIC_NAME.fullmatch(name):
                raise BuildError(f"A metric's name is like 'value_loss', in lower case: {name!r}.")
            value = feeding.as_value(recording, name, given, "float64", lag=0)
            unknown = Value.of(name, float("nan"), "float64")
            recording.watch(name, value, recording.metrics.setdefault(name, unknown))

    @contextmanager
    def every(self, count: int, after: int = 0, of: str = "steps") -> Iterator[None]:
        """A block that runs once for each `count` steps or "updates", from the `after`th on."""
        recording = self.recording
        if of not in recording.counts._fields:
            raise BuildError(f"every: of is 'steps' or 'updates', not {of!r}.")
        count, after = whole("every: count", count, 1), whole("every: after", after, 0)
        clock = recording.add(Clock(getattr(recording.counts, of), count, after))
        label = f"every {count:,} {of}" if count > 1 else f"for each {of[:-1]}"
        label += f", from {after:,} on" * bool(after)
        with recording.block(label, clock.due, count * (of == "steps")):
            yield

    @contextmanager
    def after(self, steps: int) -> Iterator[None]:
        """A block that runs whenever it is reached, from that step on."""
        steps = whole("after: steps", steps, 0)
        reached = self.recording.add(Reached(self.recording.counts.steps, steps))
        with self.recording.block(f"from step {steps:,} on", reached.due):
            yield

    @contextmanager
    def repeat(self, count: int | Value) -> Iterator[Value]:
        """A block that runs `count` times. It gives the number of the pass, from 0."""
        times: int | Value
        if isinstance(count, Value):
            label, times = count.name, counter("count")
            fitting = feeding.fitted(self.recording, "A count", count, [1], "int64", None)
            self.recording.add(Copy(times, fitting))
        else:
            times = whole("repeat: count", count, 0)
            label, times = f"{times:,}", times or counter("count")
        label = "once" if label == "1" else f"repeat {label} times"
        with self.recording.block(label, times) as block:
            yield block.turn

    @contextmanager
    def when(self, flags: Value) -> Iterator[None]:
        """A block that runs if any of these bools is true."""
        if not isinstance(flags, Value) or flags.dtype != "bool" or flags.varies:
            raise BuildError(f"loop.when takes a bool value of a fixed shape, not {flags!r}.")
        select = self.recording.add(Select(flags, flags.array.size))
        with self.recording.block(f"when {flags.name}", select.parts):
            yield

    @contextmanager
    def while_stepping(self) -> Iterator[None]:
        """A block that is put off until the next step's actions have gone to the environments.

        With `env_processes`, it runs while they step. The results are the same without.
        """
        with self.recording.put_off():
            yield

    def minibatches(self, batch: Mapping[str, Value], size: int) -> AbstractContextManager[Rows]:
        """A block that takes every row once, shuffled, in near-equal parts of at most `size`."""
        return minibatches(self.recording, batch, whole("minibatches: size", size, 1))

    def collect(self, value: Value) -> Value:
        """Inside `repeat` or `minibatches`: the value of every pass, end to end, for afterwards."""
        block = self.recording.innermost
        if not block.always_runs or not isinstance(value, Value) or value.varies:
            raise BuildError("collect needs a fixed number of passes, and a value of fixed shape.")
        passes = int(block.count.array[0])
        every = value.like(passes * value.shape[0])
        order = in_order(every.shape[0])
        self.recording.add(Take({value: every}, order, block.turn, passes, back=True))
        self.recording.collected[every] = block
        return every

    def replay(
        self,
        size: int,
        *,
        gamma: float = 0.99,
        n_step: int = 1,
        priority_alpha: float | None = None,
        normalize_rewards: bool = False,
        reward_clip: float = 0.0,
    ) -> Replay:
        """Room for the latest `size` steps. With a `priority_alpha` they are drawn by priority."""
        rewards = gamma, normalize_rewards, reward_clip
        return Replay(self.recording, size, n_step, priority_alpha, *rewards)

    def dataset(
        self,
        *,
        held_out: bool = False,
        encode: Encode = None,
        gamma: float = 0.99,
        n_step: int = 1,
        normalize_rewards: bool = False,
        reward_clip: float = 0.0,
    ) -> Replay:
        """The run's data, or its `held_out` episodes, as a replay to draw from.

        "action" is the environment's, or what `encode` makes of a batch of those.
        """
        rewards = gamma, normalize_rewards, reward_clip
        return Dataset(self.recording, held_out, encode, n_step, *rewards)

    def normalize_by_data(self, normalizer: Normalizer, name: str = "obs") -> None:
        """Have a `normalizer` that has seen nothing start with the statistics of the run's data."""
        self.recording.at_start.append(
            self.recording.require_data().statistics_setter(normalizer, name)
        )

    def rollout(
        self,
        steps: int,
        *,
        gamma: float = 0.99,
        normalize_rewards: bool = False,
        reward_clip: float = 0.0,
    ) -> Rollout:
        """Room for `steps` steps of each environment, which are learned from once."""
        steps = whole("rollout: steps", steps, 1)
        return Rollout(self.recording, steps, gamma, normalize_rewards, reward_clip)

    def hand_over(self) -> None:
        """Inside `rollout.full()`: remote actors work up to here, and the learner does the rest.

        Without it they hand over at the start of that block. In one process it does nothing.
        """
        recording, block = self.recording, self.recording.innermost
        if block not in recording.full_blocks or recording.before_hand_over is not None:
            raise BuildError("Call loop.hand_over once, directly inside `with rollout.full()`.")
        recording.before_hand_over = list(block.body)

    def sync(self, model: Model, target: Model, decay: float = 0.0) -> None:
        """target = decay · target + (1 − decay) · model. A new run starts with a whole copy."""

        def sync() -> None:
            model.record_sync_to(target, decay)

        if not isinstance(model, Model):
            raise BuildError(f"loop.sync takes a model and its target, not {model!r}.")
        self.compute(sync)
        paths = {part: path for path, part in find(self.recording.agent, Model).items()}
        source, copy = (paths.get(x, type(x).__name__) for x in (model, target))
        label = f"sync {source} to {copy}" + _decay_label(decay)
        self.recording.innermost.body[-1].label = label
        self.recording.at_start.append(lambda: model.sync_weights_to(target))

    def normalize(self, normalizer: Normalizer, rows: Value) -> None:
        """Add `rows` to the statistics that `normalizer.forward` uses."""
        follow_observations(self.recording, normalizer, rows)

    def save(self, name: str, part: Any) -> None:
        """Have checkpoints hold an object that has `get_state()` and `set_state(state)`."""
        if not all(callable(getattr(part, x, None)) for x in ("get_state", "set_state")):
            raise BuildError(f"loop.save needs an object with get_state and set_state: {part!r}.")
        if not isinstance(name, str) or self.recording.saved.setdefault(name, part) is not part:
            raise BuildError(f"loop.save needs a name that no other object has, not {name!r}.")
