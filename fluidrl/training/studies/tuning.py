"""Searches for settings with Optuna, and confirms the best on seeds that the search never saw."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from fluidrl.agents.settings import checked
from fluidrl.backends.native.toolchain import core_count
from fluidrl.errors import SettingsError, StorageError, TrainingError, import_extra
from fluidrl.stepping.making import with_version
from fluidrl.storage import read_document, write_atomic, write_document
from fluidrl.storage.locks import only_writer
from fluidrl.training import api
from fluidrl.training.config import arrange, build_config, with_presets
from fluidrl.training.folder import RunFolder
from fluidrl.training.keys import ConfigSource, merge, read_config
from fluidrl.training.results import Progress
from fluidrl.training.studies import groups
from fluidrl.training.studies.comparing import final_score
from fluidrl.training.studies.pool import Ask, Failure, Job, run_side_by_side
from fluidrl.training.studies.search import extremes, search_space, suggest

STUDY_FORMAT = ("study", 1)
_EVALUATIONS, _FINALISTS, _FINAL_SEEDS = 5, 3, 4
# Trial n has the seed `seed + n`, so the finalists' begin far from those.
_FINAL_OFFSET = 1_000_000


@dataclass(frozen=True)
class TuneResult:
    """`config` is the path of best.toml, and `score` its mean final score on the new seeds."""

    path: Path
    config: Path
    score: float
    settings: dict[str, Any]


def tune(
    algorithm: Any = None,
    env: Any = None,
    *,
    trials: int = 20,
    out: str | os.PathLike[str] | None = None,
    search: Mapping[str, Any] | None = None,
    only: bool = False,
    config: ConfigSource | None = None,
    quiet: bool = False,
    **keys: Any,
) -> TuneResult:
    """Try `trials` settings, and write the best to `out/best.toml`. The same call goes on later.

    `keys` and `config` are as in `train`; a setting that they give is not varied. `search` adds to
    the default space: for each key, a list of choices, or `{"low": a, "high": b, "log": True}`.
    With `only`, it replaces that space.
    """
    optuna, written = import_extra("optuna", "tune"), dict(read_config(config))
    wanted, trials = (
        {**written.pop("search", {}), **(search or {})},
        checked("trials", trials, least=1),
    )
    named = {"algorithm": algorithm, "env": env if isinstance(env, str) else None, **keys}
    layer = merge(arrange(written), arrange({x: y for x, y in named.items() if y is not None}))
    if isinstance(layer.get("env"), str):
        layer["env"] = with_version(layer["env"])
    elif env is None:
        raise SettingsError("Name an environment, as in `fluidrl tune ppo CartPole-v1`.")
    study = _Study(layer, None if isinstance(env, str) else env, wanted, only, quiet)
    base = study.config_of({})
    path = (
        RunFolder.fresh(f"tune-{base.name}-{base.env or 'env'}") if out is None else RunFolder(out)
    ).path
    identity = {"config": tomli_w.dumps(base.to_mapping()), "search": study.space}
    _claim(path, identity)
    with only_writer(path, f"Another process is tuning in {path}."):
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        return study.confirm(path, study.search(optuna, path, trials))


def _claim(path: Path, identity: dict[str, Any]) -> None:
    marker = path / "study.json"
    if marker.exists():
        stored = read_document(marker, *STUDY_FORMAT)
        if any(stored.get(key) != value for key, value in identity.items()):
            raise StorageError(f"{path} holds a study with other settings. Choose another folder.")
        return
    for name in ("best.toml", "trials.log", "finalists"):
        if os.path.lexists(path / name):
            raise StorageError(f"A study would overwrite {path / name}. Choose another folder.")
    write_document(marker, identity, *STUDY_FORMAT)


class _Study:
    def __init__(
        self, layer: dict[str, Any], env: Any, wanted: Any, only: bool, quiet: bool
    ) -> None:
        self._layer, self._env, self._quiet = layer, env, quiet
        base = self.config_of({})
        if base.actors:
            raise SettingsError("tune gives each trial one core, so it cannot be used with actors.")
        self._known, self._seed = base.settings.to_mapping(), base.seed
        self.space = search_space({} if only else self._known, layer["settings"], wanted)
        if only and not wanted:
            raise SettingsError("With `only` there is nothing to search: name a key in `search`.")
        for choice in extremes(self.space):
            self.config_of(choice)
        self._timing = {"eval_every": -(-base.steps // _EVALUATIONS), "checkpoint_every": 0}

    def config_of(self, chosen: Mapping[str, Any]) -> Any:
        layer = merge(self._layer, arrange(chosen))
        return build_config(with_presets(layer, layer.get("env") or ""))

    def _say(self, text: str) -> None:
        if not self._quiet:
            print(text, file=sys.stderr, flush=True)

    def _trial_config(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        config = self.config_of(chosen).to_mapping() | self._timing
        config.pop("stop_return", None)
        return config

    def search(self, optuna: Any, path: Path, trials: int) -> list[Any]:
        """The complete trials, the best first."""
        journal = optuna.storages.journal
        file = str((path / "trials.log").absolute())
        # The folder's own lock keeps other writers out, and a killed one leaves none behind.
        backend = journal.JournalFileBackend(file, lock_obj=_NoLock())
        states = optuna.trial.TrialState
        study = optuna.create_study(
            storage=journal.JournalStorage(backend),
            study_name="fluidrl",
            direction="maximize",
            load_if_exists=True,
            pruner=optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=3),
        )
        seed = (self._seed + len(study.trials)) % 2**32
        study.sampler = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=6, constant_liar=True
        )
        for cut_off in study.get_trials(states=[states.RUNNING]):
            study.tell(cut_off.number, state=states.FAIL)
        done = sum("ended" in trial.user_attrs for trial in study.trials)
        with tempfile.TemporaryDirectory(prefix="fluidrl-trials-") as scratch:
            jobs = self._jobs(study, states, Path(scratch), done, trials)
            run_side_by_side(jobs, core_count())
        complete = sorted(study.get_trials(states=[states.COMPLETE]), key=lambda x: -x.value)
        if not complete:
            cause = study.trials[-1].user_attrs.get("ended")
            raise TrainingError(f"No trial in {path} has finished. The last: {cause}")
        return complete

    def _jobs(
        self, study: Any, states: Any, scratch: Path, done: int, trials: int
    ) -> Iterator[Job]:
        def answer(trial: Any, row: tuple[int, float]) -> bool:
            # Several environments may step past a period's end.
            trial.report(row[1], round(row[0] / self._timing["eval_every"]))
            return not trial.should_prune()

        def finish(trial: Any, result: Any) -> None:
            if isinstance(result, Failure):
                if result.is_mistake and not trial.user_attrs["settings"]:
                    raise SettingsError(result.text)
                state, text = states.FAIL, f"failed: {result.text}"
            else:
                state = states.COMPLETE if result["is_whole"] else states.PRUNED
                text = f"{'scored' if result['is_whole'] else 'pruned at'} {result['score']:.5g}"
            trial.set_user_attr("ended", text)
            study.tell(trial, result["score"] if state == states.COMPLETE else None, state)
            self._say(f"trial {trial.number} {text}  {_spelled(trial.user_attrs['settings'])}")

        needs_defaults = not any(
            "ended" in x.user_attrs and not x.user_attrs["settings"] for x in study.trials
        )
        for index in range(done, trials):
            trial = study.ask()
            # The first has the defaults, so that the choice is never made without them.
            is_default = needs_defaults and index == done
            chosen = {} if is_default else suggest(trial, self.space, self._known)
            trial.set_user_attr("settings", chosen)
            folder = RunFolder(scratch / str(trial.number))
            config = self._trial_config(chosen) | {"seed": self._seed + trial.number}
            work = partial(_try, config, self._env, folder.path)
            yield Job(work, partial(answer, trial), partial(finish, trial), folder.marker.exists)

    def confirm(self, path: Path, trials: list[Any]) -> TuneResult:
        first, scores = self._seed + _FINAL_OFFSET, dict[int, float]()
        for place, trial in enumerate(trials[:_FINALISTS]):
            group = path / "finalists" / f"trial-{trial.number}"
            arguments = {"env": self._env, "quiet": True}
            try:
                if groups.is_group(group) and groups.runs_in(group):
                    groups.resume_group(group, arguments)
                else:
                    (group / groups.MARKER).unlink(missing_ok=True)
                    arguments["config"] = self._trial_config(trial.user_attrs["settings"])
                    groups.train_group(range(first, first + _FINAL_SEEDS), "", group, arguments)
            except TrainingError as error:
                self._say(f"trial {trial.number} failed on new seeds: {error}")
                continue
            finals = [final_score(run) for run in groups.runs_in(group)]
            scores[place] = float(np.mean(np.array(finals, float)))
            self._say(
                f"trial {trial.number} scored {scores[place]:.5g} on {_FINAL_SEEDS} new seeds"
            )
        if not scores:
            raise TrainingError(
                f"Each of the best trials failed on new seeds; see {path}/finalists."
            )
        place = max(scores, key=scores.__getitem__)
        chosen = trials[place].user_attrs["settings"]
        write_atomic(path / "best.toml", self.config_of(chosen).to_toml())
        return TuneResult(path, path / "best.toml", scores[place], chosen)


class _NoLock:
    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def _try(config: Mapping[str, Any], env: Any, out: Path, ask: Ask) -> dict[str, Any]:
    scores: list[float] = []

    def report(progress: Progress) -> bool:
        if "eval_return" not in progress.metrics:
            return True
        scores.append(progress.metrics["eval_return"])
        return ask((progress.env_steps, scores[-1])) or progress.env_steps >= config["steps"]

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* no effect ")
        run = api.train(env=env, config=config, out=out, callbacks=report, quiet=True)
    shutil.rmtree(out / "checkpoints")
    if not scores:
        raise SettingsError("tune needs evaluations, so pass an id or a function as env.")
    # The last two, so that a lucky final evaluation does not decide alone.
    return {"is_whole": run.summary["status"] == "finished", "score": float(np.mean(scores[-2:]))}


def _spelled(settings: Mapping[str, Any]) -> str:
    shown = {key: f"{x:.3g}" if isinstance(x, float) else x for key, x in settings.items()}
    return " ".join(f"{key}={value}" for key, value in shown.items()) or "(the defaults)"
