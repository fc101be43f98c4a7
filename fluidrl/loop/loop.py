"""The loop: declared once by an agent, then compiled and run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from itertools import groupby
from typing import Any, Self

import numpy as np

from fluidrl.backends.native.toolchain import foreseeing
from fluidrl.datasets.files import DataSource, read_log
from fluidrl.errors import CompileError, SettingsError, TrainingError
from fluidrl.graph import seeded
from fluidrl.loop.buffers.replay import in_range
from fluidrl.loop.data import LoopData
from fluidrl.loop.declaring import Declarations
from fluidrl.loop.environments import Environments, Tally
from fluidrl.loop.nodes import Block, Watch
from fluidrl.loop.programs import Run, guarding_syncs, trained_weights
from fluidrl.loop.recording import Recording
from fluidrl.loop.sources.source import Source
from fluidrl.loop.state import LoopState
from fluidrl.loop.values import whole
from fluidrl.loop.walkers import CWalker, PythonWalker, walker_recipe
from fluidrl.stepping.joint import as_single_env
from fluidrl.stepping.making import make_env


class Loop(Declarations):
    """Trains `agent` on `env`, as `agent.build_loop(loop)` declares. `fluidrl.train` drives one.

    `env` is an id, a function that makes an environment, an environment or a vector environment.
    `steps` is the length of the whole run, which schedules follow. The `options` `num_envs`,
    `env_processes` and `frame_stack` default to a built-in agent's settings. `data` is a log, of
    whose episodes the share `held_out` is kept apart. With one, `env` may be left out.

    Everything depends on counts alone, never on where `advance` stopped, so a run gives the same
    bits however it is cut up, saved and restored. So does `in_c=False`, which walks the same nodes
    from Python.
    """

    def __init__(
        self,
        agent: Any,
        env: Any = None,
        *,
        steps: int,
        seed: int = 0,
        build: Callable[[Loop], Any] | None = None,
        in_c: bool = True,
        data: DataSource | None = None,
        held_out: float = 0.0,
        **options: int,
    ) -> None:
        self.agent, backend = agent, agent.executor.backend
        steps, seed = whole("steps", steps, 1), whole("seed", seed, 0)
        self.seed = seed
        log = None if data is None else read_log(data)
        if env is None and log is not None:
            env = Source(1, *log.spaces(), log.masked)
        envs = env if isinstance(env, Environments) else _opened(agent, env, seed, options)
        try:
            recording = Recording(agent, envs, steps, seed, backend)
            if log is not None:
                share = in_range("held_out", held_out, 0.9)
                recording.data = recording.saved["data"] = LoopData(
                    log, envs.source, envs.frame_stack, share
                )
            super().__init__(recording)
            # Apart from the seeds of an agent that was built with the same number.
            with seeded(int(np.random.SeedSequence([seed, 2]).generate_state(1)[0])):
                (build or agent.build_loop)(self)
            recording.finish()
            self._trained = trained_weights(recording.runs)
            self._choose_work()
            self._state = LoopState(recording)
            self._leaves = list(recording.root.leaves())
            self._runs = [node for node in self._leaves if isinstance(node, Run)]
            self._in_c, self._is_sound = in_c and backend != "paddle", True
            self._is_closed = False
            self._walker: CWalker | PythonWalker | None = self._compiled(timed=False)
        except BaseException:
            envs.close()
            raise

    def _choose_work(self) -> None:
        """An actor and its learner each take a part out of the recording, before it is compiled."""

    def _compiled(self, timed: bool) -> CWalker | PythonWalker:
        # A node serves only the walker that it was last prepared for.
        recording, self._walker = self.recording, None
        runs = sorted(self._runs, key=lambda run: len(run.program.ops), reverse=True)
        with foreseeing(*[walker_recipe] * self._in_c, *(run.recipe for run in runs)):
            for node in self._leaves:
                node.prepare()
        if self._in_c:
            try:
                return CWalker(recording.root, recording.counts.steps, timed)
            except CompileError:
                # Under `auto` the programs have fallen back too, and have said why.
                if any(isinstance(x, Run) and x.runs_in_c for x in self._leaves):
                    raise
                self._in_c = False
        return PythonWalker(recording.root, recording.counts.steps, timed)

    @property
    def env_steps(self) -> int:
        return int(self.recording.counts.steps.array[0])

    @property
    def updates(self) -> int:
        return int(self.recording.counts.updates.array[0])

    def advance(self, until: int | None = None, seconds: float = math.inf) -> None:
        """Run whole iterations until step `until`, or the last; or until `seconds` have passed."""
        self._require_ready()
        if self._walker is None or any(run.is_stale for run in self._runs):
            self._walker = self._compiled(timed=False)
        self._walk(self._walker, until, seconds)

    def _walk(self, walker: CWalker | PythonWalker, until: int | None, seconds: float) -> None:
        until = self.total_steps if until is None else whole("until", until, 0)
        if not self.env_steps:
            for start in self.recording.at_start:
                start()
        self._is_sound = False
        with guarding_syncs(self._trained):
            walker.walk(until, min(seconds, 1e9))
        self._is_sound = True

    def _require_open(self) -> None:
        if self._is_closed:
            raise TrainingError("This loop is closed, and so are its environments.")

    def _require_ready(self) -> None:
        self._require_open()
        self._require_sound()

    def _require_sound(self) -> None:
        if not self._is_sound:
            raise TrainingError(
                "This loop is in the middle of an iteration, or was stopped there by an error. "
                "It can go on only from a saved state."
            )

    def restart(self) -> None:
        """End the episodes in progress as a time limit would, uncounted, and begin new ones."""
        self._require_ready()
        self._is_sound = False
        self._state.abandon_episodes()
        self.recording.envs.start()
        self._is_sound = True

    def profile(self, until: int | None = None) -> dict[str, float]:
        """Advance, and return the seconds spent in "programs", in "python" and in "other" nodes.

        From then on, `print(loop)` shows the time of each node.
        """
        self._require_ready()
        for node in self._leaves:
            node.seconds = 0.0
        self._walk(self._compiled(timed=True), until, math.inf)
        spent = dict.fromkeys(("programs", "python", "other"), 0.0)
        for node in self._leaves:
            kind = "programs" if isinstance(node, Run) else "other" if node.kernel else "python"
            spent[kind] += node.seconds
        return spent

    @property
    def metric_names(self) -> tuple[str, ...]:
        return tuple(self.recording.metrics)

    def metrics(self) -> dict[str, float]:
        """The latest value of all that is logged, or NaN until there is one."""
        return {name: float(value.array[0]) for name, value in self.recording.metrics.items()}

    def take_tally(self) -> Tally:
        """The count of ended episodes, and sums over those since the last call."""
        return self.recording.envs.take_tally()

    @property
    def episodes(self) -> int:
        return int(self.recording.envs.tally[0])

    def get_state(self, *, copy: bool = True) -> dict[str, Any]:
        """Everything but the agent. Without `copy` it is valid only until the next `advance`."""
        self._require_sound()
        state = self._state.get()
        return deepcopy(state) if copy else state

    def set_state(self, state: dict[str, Any]) -> None:
        """Take on a saved state. One that does not fit raises, and changes nothing."""
        self._require_open()
        self._state.set(state)
        self._is_sound = True

    def close(self) -> None:
        """Close the environments and processes that the loop made."""
        self._is_closed = True
        self.recording.envs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        # `build_loop` may print the loop that it has so far.
        in_c = getattr(self, "_in_c", None)
        where = "" if in_c is None else f", in {'C' if in_c else 'Python'}"
        count = f"{self.num_envs} environment{'s' * (self.num_envs > 1)}"
        title = f"loop of {type(self.agent).__name__} on {count}{where}"
        return "\n".join([title, *_lines(self.recording.root, "  ", bool(in_c))])


def _lines(block: Block, indent: str, in_c: bool) -> Iterator[str]:
    shown = (node for node in block.body if node.label)
    # Neighbouring logs share a line.
    for _, group in groupby(shown, lambda x: isinstance(x, Watch) or x):
        first, *others = nodes = list(group)
        if isinstance(first, Block) and first.label == "once":
            yield from _lines(first, indent, in_c)
        elif isinstance(first, Block):
            yield f"{indent}{first.label}:"
            yield from _lines(first, indent + "  ", in_c)
        else:
            label = ", ".join([first.label, *(x.label.removeprefix("log ") for x in others)])
            seconds = sum(node.seconds for node in nodes)
            notes = ["Python"] * (in_c and not all(node.runs_in_c for node in nodes))
            notes += [f"{seconds:.3f} s"] * bool(seconds)
            yield indent + label + f"  [{', '.join(notes)}]" * bool(notes)


def _opened(agent: Any, env: Any, seed: int, options: dict[str, int]) -> Environments:
    defaults = {"num_envs": 1, "env_processes": 0, "frame_stack": 1}
    if unknown := sorted(options.keys() - defaults.keys()):
        raise SettingsError(f"A loop has no option {unknown[0]!r}; it has {', '.join(defaults)}.")
    settings = getattr(agent, "settings", None)
    chosen: dict[str, Any] = {
        name: whole(name, options.get(name, getattr(settings, name, default)), default)
        for name, default in defaults.items()
    }
    source = partial(make_env, env) if isinstance(env, str) else as_single_env(env)
    if not callable(source) and options.keys() & {"num_envs", "env_processes"}:
        raise SettingsError(
            "num_envs and env_processes need an id or a function that makes the environment."
        )
    return Environments(source, seed=seed, **chosen)
