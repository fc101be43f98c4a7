"""One session of a run: restore, advance, log, evaluate, save."""

from __future__ import annotations

import math
import re
import shlex
import time
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from fluidrl.agents.agent import Agent
from fluidrl.agents.builtin import BuiltinAgent
from fluidrl.backends.native.runner import program_recipe
from fluidrl.backends.native.toolchain import Recipe, foreseeing
from fluidrl.datasets.log import Log
from fluidrl.deploy.program_policy import NoPolicyError
from fluidrl.errors import ActorError, ClusterError, SettingsError, StorageError, TrainingError
from fluidrl.graph import Parameter
from fluidrl.graph.plan import Plan
from fluidrl.loop import Loop
from fluidrl.loop.environments import Environments
from fluidrl.models.attributes import find
from fluidrl.models.statistics import Statistics
from fluidrl.storage import in_memory, write_atomic
from fluidrl.training import own_agents
from fluidrl.training.config import RunConfig, build_config, stored_layer
from fluidrl.training.curve import curve_svg
from fluidrl.training.display import Display
from fluidrl.training.folder import RunFolder
from fluidrl.training.judge import Judge
from fluidrl.training.logs import RUN_COLUMNS, MetricsLog, Row, read_metrics
from fluidrl.training.migration import restore_version_1
from fluidrl.training.ownership import Origin, adopt_statistics, require_free_to_fill
from fluidrl.training.parents import Parent
from fluidrl.training.results import Callback, Progress, TrainResult
from fluidrl.training.signals import DeferredSignals
from fluidrl.training.task import Task, build_agent, describe_spaces
from fluidrl.training.unused import no_update_warning

if TYPE_CHECKING:
    from fluidrl.training.distributed.learner import RemoteEnvironments

# Training is cut into calls of about this length, which bounds the wait after Ctrl-C.
_SECONDS_PER_CALL = 0.2
# With actors, whose machines come and go.
_SECONDS_BETWEEN_SAVES = 60.0
_NOT_FINITE = re.compile("became non-finite|weight is not finite")


def _column(kind: str, name: str) -> str:
    return f"{kind}_{name.strip().lower()}"


class Run:
    """An agent and its loop, with the bookkeeping that resumes with them.

    The `agent` is the caller's own, or else it is built from the config and `model`.
    """

    def __init__(
        self,
        config: RunConfig,
        envs: Environments | RemoteEnvironments,
        judge: Task | None,
        model: Any,
        name: str,
        statistics: Statistics | None = None,
        agent: Agent | None = None,
        parent: Parent | None = None,
        log: Log | None = None,
    ) -> None:
        self._began = time.monotonic()
        self.config = config
        self.title = f"{config.name} on {name}"
        self.spaces = describe_spaces(envs)
        self.origin = Origin(self.spaces, config)
        self._is_given, self._has_data = agent is not None, log is not None
        self.agent: Any = agent
        if agent is None:
            self.agent = build_agent(config, self.spaces, model, config.backend)
            adopt_statistics(self.agent, statistics)
        if parent is not None:
            parent.fill(self.agent, config, self.spaces)
        if isinstance(self.agent, BuiltinAgent):
            self.agent.is_warm = config.init is not None
            if config.actors and self.agent.scheduled_weights:
                name = min(self.agent.scheduled_weights)
                raise SettingsError(f"With actors, {name} cannot follow a schedule.")
        # This compiles, so that a back end that cannot run fails before the run has a folder.
        policy = [self._policy_recipe] * (judge is not None)
        with foreseeing(*policy, is_complete=not config.own_agent):
            self.loop = (
                Loop(
                    self.agent,
                    envs,
                    steps=config.steps,
                    seed=config.seed,
                    data=log,
                    held_out=config.held_out or 0,
                )
                if isinstance(envs, Environments)
                else envs.make_learner(self.agent, model)
            )
        info = [_column(kind, name) for name in config.log_info for kind in ("episode", "eval")]
        self._columns = [*self.loop.metric_names, *info]
        if taken := [x for x, n in Counter([*RUN_COLUMNS, *self._columns]).items() if n > 1]:
            raise SettingsError(f"Every run logs {min(taken)!r} itself. Give yours another name.")
        if config.own_agent:
            own_agents.require_storable_state(self.agent, self.loop.recording)
        try:
            self.judge = Judge(config, judge, self.agent, judge and self.policy())
        except NoPolicyError as error:
            raise NoPolicyError(f"{error} With eval_every=0 it trains without that.") from None
        self._best: dict[str, Any] | None = None
        self._saved_at: int | None = None
        self._earlier_seconds, self._unseen = 0.0, set(config.log_info)

    def _policy_recipe(self) -> Recipe | None:
        """What the first evaluation will need, so that it compiles beside the loop's programs."""
        if self.config.own_agent or self.agent.executor.backend == "paddle":
            return None
        fetches = [self.agent.predict_action, getattr(self.agent, "predict_state", None)]
        program = self.agent.predict_program
        return (
            None
            if program.is_staged
            else program_recipe(Plan(program, [x for x in fetches if x is not None]))
        )

    def recover(self) -> None:
        """Go back to the training episodes, after others were played on the same simulator."""
        assert isinstance(self.loop, Loop)
        if not self.loop.recording.envs.recover():
            self.loop.restart()

    def policy(self) -> Any:
        policy = own_agents.policy_of(self.agent, self.spaces, self.config.settings.frame_stack)
        own_agents.require_zero_start(policy, self.loop.recording)
        return policy

    def restore(self, folder: RunFolder) -> None:
        """Continue from the folder's last checkpoint, or from the start if it never had one.

        It changes no file.
        """
        summary = folder.read_summary()
        with folder.open_checkpoint("last") as last:
            if last is None:
                folder.require_never_saved(summary)
                return
            self._check_fit(folder, "last", last)
            self._best = self._read_best(folder)
            self._restore_agent(last)
            if "loop" in last:
                self.loop.set_state(last["loop"])
            elif isinstance(self.loop, Loop):
                restore_version_1(self.loop, last)
            else:
                self.loop.restore_version_1(last)
        self.judge.restore(last, self._best)
        self._saved_at = self.loop.env_steps
        if isinstance(seconds := summary.get("seconds"), int | float):
            self._earlier_seconds = seconds

    def _restore_agent(self, last: Mapping[str, Any]) -> None:
        state = in_memory(last["agent"])
        if self._is_given:
            require_free_to_fill(self.agent, state)
            own_agents.load_state(self.agent, last, state)
        else:
            self.agent.set_state(state)

    def train(
        self,
        folder: RunFolder,
        callbacks: Sequence[Callback],
        signals: DeferredSignals,
        quiet: bool,
        on_objects: bool = False,
    ) -> TrainResult:
        """`on_objects` says that evaluation plays on something that the config does not name."""
        start, updates, episodes = self.loop.env_steps, self.loop.updates, self.loop.episodes
        self._folder, self._saved_when = folder, time.monotonic()
        folder.write_summary(self._summary("running"))
        self._log = MetricsLog(folder, self._columns, start)
        with closing(self._log), closing(Display(start, self.config.steps, quiet)) as display:
            origin = f"from step {start:,} " if start else ""
            display.say(f"Training {self.title} {origin}in {folder.path}")
            if self.config.eval_every and self.judge.task is None:
                display.say(
                    "No periodic evaluation: this environment cannot be copied. See eval_env."
                )
            try:
                self._settle_best(on_objects, display)
                if folder.kept:
                    display.say(f"What this session replaces is kept in {folder.kept}")
                status = self._advance(callbacks, signals, display)
                self._save()
            except Exception as error:
                with suppress(OSError, StorageError):
                    # The learner is sound when it is an actor or the cluster that failed.
                    if isinstance(error, ActorError | ClusterError):
                        self._save()
                        error.add_note(self._how_to_continue())
                    if isinstance(error, TrainingError) and _NOT_FINITE.search(str(error)):
                        error.add_note(f"To find the op: FLUIDRL_CHECK=1 {self._resuming()}")
                    self._conclude("failed", error=str(error))
                raise
            except BaseException:
                with suppress(OSError, StorageError):
                    self._conclude("interrupted")
                raise
            summary = self._conclude(status)
            if status == "interrupted":
                display.say(self._how_to_continue())
        steps = self.loop.env_steps - start
        is_idle = status == "finished" and steps and self.loop.updates == updates
        if is_idle and (text := no_update_warning(self.config, self.loop, self.title, steps)):
            warnings.warn(text, stacklevel=3)
        if self._unseen and self.loop.episodes > episodes:
            warnings.warn(f"No episode ended with info[{min(self._unseen)!r}].", stacklevel=3)
        return TrainResult(self.agent, folder.path, summary)

    def _how_to_continue(self) -> str:
        return f"Saved at step {self.loop.env_steps:,}. Continue with: {self._resuming()}"

    def _resuming(self) -> str:
        path, config = str(self._folder.path), self.config
        objects = {
            "agent": config.own_agent,
            "model": own_agents.description(self.agent, config)["own_model"],
            "env": config.env is None and not self._folder.read_facts().get("without_env"),
            "data": self._has_data and config.data is None,
        }
        if passed := "".join(f", {name}=..." for name, is_needed in objects.items() if is_needed):
            return f"fluidrl.resume({path!r}{passed})"
        return f"fluidrl train --resume {shlex.quote(path)}"

    def _settle_best(self, on_objects: bool, display: Display) -> None:
        """Make the best checkpoint one that this session's evaluations can be compared with."""
        folder, best, self._best = self._folder, self._best, None
        path = folder.checkpoint_path("best")
        if best is None and path.exists():
            # It is damaged, or belongs to a start that left nothing to continue.
            folder.keep_copy(path)
            path.unlink()
            display.say(f"{path} cannot be used. A new one is chosen from here on.")
        if best is not None and self.loop.env_steps < self.config.steps:
            self.judge.score_again(best, folder, on_objects)
        elif best is None and self.judge.task and self.judge.latest_return is not None:
            self.judge.evaluate(self._agent_state(), folder)

    def _advance(
        self, callbacks: Sequence[Callback], signals: DeferredSignals, display: Display
    ) -> str:
        config, loop = self.config, self.loop
        eval_every = config.eval_every if self.judge.task else 0
        periods = config.log_every, eval_every, config.checkpoint_every
        while loop.env_steps < config.steps and not self.judge.is_satisfied():
            if signals.poll():
                return "interrupted"
            before = loop.env_steps
            log_at, evaluate_at, save_at = (
                min((before // period + 1) * period, config.steps) if period else np.inf
                for period in periods
            )
            loop.advance(int(min(log_at, evaluate_at, save_at)), _SECONDS_PER_CALL)
            steps = loop.env_steps
            row = self._write_row(steps >= evaluate_at) if steps >= min(log_at, evaluate_at) else {}
            display.update(steps, row)
            is_overdue = time.monotonic() - self._saved_when > _SECONDS_BETWEEN_SAVES
            if steps >= save_at or (is_overdue and config.actors and config.checkpoint_every):
                self._save()
            if row and callbacks and not self._notify(callbacks, row):
                return "stopped"
        return "finished"

    def _write_row(self, evaluate: bool) -> Row:
        loop, tally = self.loop, self.loop.take_tally()
        row: Row = {
            "env_steps": loop.env_steps,
            "updates": loop.updates,
            "episodes": tally.episodes,
        }
        if tally.recent:
            row["episode_return"] = tally.recent_return / tally.recent
            row["episode_length"] = tally.recent_length / tally.recent
        means = loop.recording.envs.endings.take_means()
        row |= {_column("episode", name): mean for name, mean in means.items()}
        self._unseen -= means.keys()
        if evaluate:
            row["eval_return"], row["eval_std"] = self.judge.evaluate(
                self._agent_state(), self._folder
            )
            row |= {_column("eval", name): mean for name, mean in self.judge.latest_info.items()}
        # A metric is NaN until it has been measured.
        row |= {k: v for k, v in self.loop.metrics().items() if not math.isnan(v)}
        self._log.append(row)
        return row

    def _notify(self, callbacks: Sequence[Callback], row: Row) -> bool:
        """Call every callback, and say whether training should go on."""
        loop = self.loop
        progress = Progress(self.agent, loop.env_steps, loop.updates, dict(row), self._folder.path)
        try:
            answers = [callback(progress) for callback in callbacks]
            if progress._added:
                self._log.extend(row, progress._added)
        except BaseException:
            self._save()
            raise
        return not any(answer is False or answer is np.False_ for answer in answers)

    def _agent_state(self) -> dict[str, Any]:
        steps, state = self.loop.env_steps, self.agent.get_state()
        held = find(self.agent, Parameter).values()
        if not all(np.isfinite(weight.array).all() for weight in held if weight.exists):
            raise TrainingError(f"A weight is not finite at step {steps}.")
        return {
            "config": self.config.to_mapping(),
            "spaces": self.spaces,
            "env_steps": steps,
            "eval_return": self.judge.latest_return,
            **own_agents.description(self.agent, self.config),
            "agent": state,
        }

    def _save(self) -> None:
        if self._saved_at == self.loop.env_steps:
            return
        self._log.sync()
        state = self._agent_state() | {
            "loop": self.loop.get_state(copy=False),
            **self.judge.get_state(),
        }
        self._folder.write_checkpoint("last", state)
        self._saved_at, self._saved_when = self.loop.env_steps, time.monotonic()
        self._folder.write_summary(self._summary("running"))

    def _read_best(self, folder: RunFolder) -> dict[str, Any] | None:
        """The best checkpoint, unless it is of no use: the run can go on without it."""
        with suppress(StorageError), folder.open_checkpoint("best") as best:
            if best is not None:
                self._check_fit(folder, "best", best)
                return in_memory(best)
        return None

    def _check_fit(self, folder: RunFolder, name: str, state: Mapping[str, Any]) -> None:
        changed = self.config.differences(build_config(stored_layer(state["config"])))
        changed += [key for key in self.spaces if state["spaces"][key] != self.spaces[key]]
        if changed:
            raise StorageError(
                f"{folder.checkpoint_path(name)} does not fit this run: "
                f"they differ in {', '.join(changed)}."
            )

    def _summary(self, status: str) -> dict[str, Any]:
        return {
            "status": status,
            "algorithm": self.config.algorithm or None,
            **({"own_agent": self.config.own_agent} if self.config.own_agent else {}),
            "env": self.config.env,
            "seed": self.config.seed,
            "env_steps": self.loop.env_steps,
            "updates": self.loop.updates,
            "episodes": self.loop.episodes,
            "seconds": round(self._earlier_seconds + time.monotonic() - self._began, 3),
            "saved_env_steps": self._saved_at,
            **self.judge.summary(self.loop.env_steps),
        }

    def _conclude(self, status: str, **details: str) -> dict[str, Any]:
        summary = self._summary(status) | details
        self._folder.write_summary(summary)
        write_atomic(self._folder.curve, curve_svg(read_metrics(self._folder.metrics), self.title))
        return summary
