"""The training loop: advance, log, evaluate, save."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fluidrl.errors import ActorError, StorageError, TrainingError
from fluidrl.storage import write_atomic
from fluidrl.training.config import RunConfig, arrange, build_config
from fluidrl.training.curve import curve_svg
from fluidrl.training.display import Display
from fluidrl.training.distributed.learner import RemoteCollector
from fluidrl.training.folder import RunFolder
from fluidrl.training.logs import MetricsLog, Row, read_metrics
from fluidrl.training.signals import DeferredSignals
from fluidrl.training.task import Task, build_agent, describe_spaces

if TYPE_CHECKING:
    from fluidrl.agents.builtin import BuiltinAgent
    from fluidrl.experience import Collector

# Training is cut into calls of about this length, which bounds the wait after Ctrl-C.
_SECONDS_PER_CALL = 0.2
# Keeps the episodes that choose the best checkpoint apart from those a user is likely to ask for.
_EVALUATION_SEED_OFFSET = 1_000_000_007


@dataclass(frozen=True)
class Progress:
    """What a callback sees. `metrics` is the row just written to `metrics.csv`."""

    agent: BuiltinAgent
    env_steps: int
    updates: int
    metrics: Mapping[str, float]
    path: Path


Callback = Callable[[Progress], object]


@dataclass(frozen=True)
class TrainResult:
    """The agent as training left it, the run folder and its summary. Usable as a path."""

    agent: BuiltinAgent
    path: Path
    summary: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> Path:
        return self.path / name


@dataclass
class _Tally:
    """Ended episodes: all of them, and sums over those since the last row."""

    episodes: int = 0
    recent: int = 0
    recent_return: float = 0.0
    recent_length: int = 0


class Run:
    """An agent, its trainer and its collector, with the bookkeeping that resumes with them."""

    def __init__(
        self,
        config: RunConfig,
        collector: Collector | RemoteCollector,
        judge: Task | None,
        model: Any,
        name: str,
    ) -> None:
        self._began = time.monotonic()
        self.config, self.collector, self.judge = config, collector, judge
        self.title = f"{config.algorithm} on {name}"
        self.spaces = describe_spaces(collector)
        self.agent = build_agent(config, self.spaces, model, config.backend)
        # A back end that cannot run should fail before the run has a folder.
        self.agent.compile_sampling()
        self.trainer = (
            collector.make_trainer(self.agent, model)
            if isinstance(collector, RemoteCollector)
            else self.agent.make_trainer(collector, config.steps)
        )
        self._tally = _Tally()
        self._best: dict[str, Any] = {"env_steps": None, "eval_return": None}
        self._reached: float | None = None
        self._saved_at: int | None = None
        self._earlier_seconds = 0.0

    def restore(self, folder: RunFolder) -> None:
        """Continue from the folder's last checkpoint, or from the start if it has none."""
        best, last = (self._read(folder, name) for name in ("best", "last"))
        if best:
            self._best = {key: best[key] for key in self._best}
        if last:
            self.agent.set_state(last["agent"])
            self.collector.set_state(last["collector"])
            self.trainer.set_state(last["trainer"])
            self._tally, self._reached = _Tally(**last["tally"]), last["eval_return"]
            self._saved_at = self.trainer.env_steps
            self._earlier_seconds = folder.read_summary().get("seconds", 0.0)

    def train(
        self,
        folder: RunFolder,
        callbacks: Sequence[Callback],
        signals: DeferredSignals,
        quiet: bool,
    ) -> TrainResult:
        start = self.trainer.env_steps
        self._folder = folder
        self._log = MetricsLog(folder, self.trainer.metric_names, start)
        with closing(Display(start, self.config.steps, quiet)) as display:
            origin = f"from step {start:,} " if start else ""
            display.say(f"Training {self.title} {origin}in {folder.path}")
            if self.config.eval_every and self.judge is None:
                display.say(
                    "No periodic evaluation: this environment cannot be copied. See eval_env."
                )
            try:
                status = self._advance(callbacks, signals, display)
                self._save()
            except Exception as error:
                with suppress(OSError, StorageError):
                    # The learner is sound when it is an actor that failed.
                    if isinstance(error, ActorError):
                        self._count_episodes()
                        self._save()
                    self._conclude("failed", error=str(error))
                raise
            summary = self._conclude(status)
            if status == "interrupted":
                display.say(
                    f"Saved at step {self.trainer.env_steps:,}. "
                    f"Continue with: fluidrl train --resume {folder.path}"
                )
        return TrainResult(self.agent, folder.path, summary)

    def _advance(
        self, callbacks: Sequence[Callback], signals: DeferredSignals, display: Display
    ) -> str:
        config, trainer = self.config, self.trainer
        periods = config.log_every, config.eval_every if self.judge else 0, config.checkpoint_every
        stride = 1
        while trainer.env_steps < config.steps and not self._good_enough():
            if signals.poll():
                return "interrupted"
            before, began = trainer.env_steps, time.monotonic()
            log_at, evaluate_at, save_at = (
                min((before // period + 1) * period, config.steps) if period else np.inf
                for period in periods
            )
            trainer.advance(int(min(before + stride, log_at, evaluate_at, save_at)))
            steps, seconds = trainer.env_steps, max(time.monotonic() - began, 1e-6)
            stride = max(1, min(4 * stride, int((steps - before) * _SECONDS_PER_CALL / seconds)))
            stride = min(stride, config.log_every)
            self._count_episodes()
            row = self._write_row(steps >= evaluate_at) if steps >= min(log_at, evaluate_at) else {}
            display.update(steps, row)
            if steps >= save_at:
                self._save()
            if row and not self._notify(callbacks, row):
                return "stopped"
        return "finished"

    def _good_enough(self) -> bool:
        target = self.config.stop_return
        return target is not None and self._reached is not None and self._reached >= target

    def _count_episodes(self) -> None:
        tally = self._tally
        for episode in self.collector.pop_episodes():
            tally.episodes += 1
            tally.recent += 1
            tally.recent_return += float(episode.episode_return)
            tally.recent_length += int(episode.length)

    def _write_row(self, evaluate: bool) -> Row:
        tally, self._tally = self._tally, _Tally(self._tally.episodes)
        row: Row = {
            "env_steps": self.trainer.env_steps,
            "updates": self.trainer.updates,
            "episodes": tally.episodes,
        }
        if tally.recent:
            row["episode_return"] = tally.recent_return / tally.recent
            row["episode_length"] = tally.recent_length / tally.recent
        if evaluate:
            row["eval_return"], row["eval_std"] = self._evaluate()
        # A metric is NaN until it has been measured.
        row |= {k: v for k, v in self.trainer.metrics().items() if not np.isnan(v)}
        self._log.append(row)
        return row

    def _evaluate(self) -> tuple[float, float]:
        assert self.judge is not None
        config, steps = self.config, self.trainer.env_steps
        state = self._agent_state()
        episodes = self.judge.play(
            self.agent,
            config.eval_episodes,
            seed=config.seed + _EVALUATION_SEED_OFFSET + steps,
            frame_stack=config.settings.frame_stack,
            max_episode_steps=config.eval_max_steps,
        )
        # A user's model may draw random numbers while it predicts.
        self.agent.set_state(state["agent"])
        returns = [episode.episode_return for episode in episodes]
        self._reached = mean = float(np.mean(returns))
        # Of equal scores the later is kept: it has had more training.
        if self._best["eval_return"] is None or mean >= self._best["eval_return"]:
            self._folder.write_checkpoint("best", {**state, "eval_return": mean})
            self._best = {"env_steps": steps, "eval_return": mean}
        return mean, float(np.std(returns))

    def _notify(self, callbacks: Sequence[Callback], row: Row) -> bool:
        """Call every callback, and say whether training should go on."""
        trainer = self.trainer
        progress = Progress(self.agent, trainer.env_steps, trainer.updates, row, self._folder.path)
        try:
            answers = [callback(progress) for callback in callbacks]
        except BaseException:
            self._save()
            raise
        return not any(answer is False or answer is np.False_ for answer in answers)

    def _agent_state(self) -> dict[str, Any]:
        steps = self.trainer.env_steps
        if not all(np.isfinite(weight).all() for weight in self.agent.get_weights()):
            raise TrainingError(f"A weight is not finite at step {steps}.")
        return {
            "config": self.config.to_mapping(),
            "spaces": self.spaces,
            "env_steps": steps,
            "eval_return": self._reached,
            "agent": self.agent.get_state(),
        }

    def _save(self) -> None:
        if self._saved_at == self.trainer.env_steps:
            return
        self._log.sync()
        state = self._agent_state() | {
            "trainer": self.trainer.get_state(),
            "collector": self.collector.get_state(),
            "tally": asdict(self._tally),
        }
        self._folder.write_checkpoint("last", state)
        self._saved_at = self.trainer.env_steps
        self._folder.write_summary(self._summary("running"))

    def _read(self, folder: RunFolder, name: str) -> dict[str, Any] | None:
        state = folder.read_checkpoint(name)
        if state:
            changed = self.config.differences(build_config(arrange(state["config"])))
            changed += [key for key in self.spaces if state["spaces"][key] != self.spaces[key]]
            if changed:
                raise StorageError(
                    f"{folder.checkpoint_path(name)} does not fit this run: "
                    f"they differ in {', '.join(changed)}."
                )
        return state

    def _summary(self, status: str) -> dict[str, Any]:
        return {
            "status": status,
            "algorithm": self.config.algorithm,
            "env": self.config.env,
            "seed": self.config.seed,
            "env_steps": self.trainer.env_steps,
            "updates": self.trainer.updates,
            "episodes": self._tally.episodes,
            "seconds": round(self._earlier_seconds + time.monotonic() - self._began, 3),
            "best_return": self._best["eval_return"],
            "best_env_steps": self._best["env_steps"],
        }

    def _conclude(self, status: str, **details: str) -> dict[str, Any]:
        summary = self._summary(status) | details
        self._folder.write_summary(summary)
        write_atomic(self._folder.curve, curve_svg(read_metrics(self._folder.metrics), self.title))
        return summary
