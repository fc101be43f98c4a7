"""The step of the environments, as a loop declares it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluidrl.errors import BuildError, SettingsError
from fluidrl.loop.environments import Advance
from fluidrl.loop.feeding import fitted
from fluidrl.loop.nodes import Copy, Python
from fluidrl.loop.ordering import Select
from fluidrl.loop.recording import Recording
from fluidrl.loop.sources.source import Source
from fluidrl.loop.values import Value
from fluidrl.spaces.actions import action_bounds


class Step(dict[str, Value]):
    """A row for each environment: its observation before and after, its reward and its flags."""

    def __init__(self, recording: Recording) -> None:
        envs, self._stepped = recording.envs, recording.stepped
        source = self._source = envs.source
        super().__init__(envs.before, **{value.name: value for value in envs.after.values()})
        flags = source.terminated, source.truncated, envs.ended, source.idle
        self.update({value.name: value for value in (envs.reward, *flags)})
        self._stepped += self.values()

    def info(
        self, name: str, shape: Sequence[int] = (), dtype: Any = "float32", default: Any = None
    ) -> Value:
        """An entry of the step's `info`. Without a `default`, one that is missing stops the run."""
        value = Value(name, (self._source.count, *shape), dtype)
        self._source.report(value, default)
        self._stepped.append(value)
        return value


def record_step(recording: Recording, action: Any) -> Step:
    recording.require_every_step("loop.step")
    if recording.step_place is not None:
        raise BuildError("A loop steps its environments once in each iteration.")
    if recording.data is not None and type(recording.envs.source) is Source:
        raise SettingsError(
            f"{type(recording.agent).__name__} needs an environment to step. Name one, or learn "
            "from the data alone with bc, iql or td3-bc."
        )
    envs, taken = recording.envs, recording.envs.source.action
    what = f"An action in {envs.action_space}"
    if not isinstance(action, Value) or action.varies:
        raise BuildError(f"loop.step takes a value of the loop, as from loop.run, not {action!r}.")
    fitting = fitted(recording, what, action, taken.shape, taken.dtype, None)
    recording.add(Copy(taken, fitting)).label = f"act with {action.name}"
    recording.watch("action", taken, bounds=action_bounds(envs.action_space))
    recording.step_place = len(recording.root.body)
    recording.add(Advance(envs))
    if envs.endings.names:
        select = recording.add(Select(envs.ended, envs.num_envs))
        with recording.block("if an episode ended", select.parts):
            label = f"note info's {', '.join(envs.endings.names)}"
            recording.add(Python(label, envs.endings.note, envs.endings.values))
    return Step(recording)
