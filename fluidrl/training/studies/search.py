"""What a study varies. By default only numbers that compile nothing new."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fluidrl.agents.settings import checked
from fluidrl.errors import SettingsError
from fluidrl.training.keys import plain


def _log(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


# An algorithm gets those that are among its settings.
_DEFAULT: dict[str, Any] = {
    "learning_rate": _log(1e-4, 1e-2),
    "anneal_learning_rate": [False, True],
    "gamma": [0.95, 0.98, 0.99, 0.995],
    "gae_lambda": [0.8, 0.9, 0.95, 0.98, 1.0],
    "entropy_weight": _log(1e-5, 3e-2),
    "value_weight": {"low": 0.25, "high": 1.0},
    "clip": [0.1, 0.2, 0.3],
    "epochs": [1, 4, 10],
    "batch_size": [32, 64, 128, 256],
    "n_step": [1, 3, 5],
    "target_every": [100, 250, 1000],
    "exploration_fraction": {"low": 0.05, "high": 0.5},
    "epsilon_end": {"low": 0.01, "high": 0.1},
    "tau": _log(2e-3, 5e-2),
    "exploration_noise": {"low": 0.05, "high": 0.5},
    "expectile": [0.7, 0.8, 0.9],
    "beta": _log(0.3, 10.0),
    "q_lambda": [0.5, 0.65, 0.8, 0.9, 0.95],
    "noise_sigma": _log(0.1, 1.0),
    "priority_alpha": [0.3, 0.5, 0.7],
    "temperature": _log(1e-3, 0.3),
}


def search_space(known: Mapping[str, Any], fixed: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """`known` are the algorithm's settings, and `fixed` the names that the user has set."""
    space = {name: x for name, x in _DEFAULT.items() if name in known and name not in fixed}
    for name, values in plain(given).items():
        name, is_range = name.strip().lower(), isinstance(values, dict)
        if is_range and values.keys() - {"log"} == {"low", "high"}:
            least = {"above": 0} if values.get("log") else {}
            low = checked(f"{name}.low", values["low"], float, **least)
            checked(f"{name}.high", values["high"], float, above=low)
        elif not isinstance(values, list) or not values:
            raise SettingsError(
                f"The search of {name!r} is a list of choices, or {{ low = a, high = b }} with "
                f"log = true if you wish, not {values!r:.80}."
            )
        space[name] = values
    return space


def suggest(trial: Any, space: Mapping[str, Any], known: Mapping[str, Any]) -> dict[str, Any]:
    chosen = {}
    for name, values in space.items():
        if isinstance(values, list):
            # By position, since a choice may be a list or a table.
            chosen[name] = values[trial.suggest_categorical(name, list(range(len(values))))]
        else:
            is_whole = type(known.get(name)) is int
            draw = trial.suggest_int if is_whole else trial.suggest_float
            chosen[name] = draw(name, values["low"], values["high"], log=bool(values.get("log")))
    return chosen


def extremes(space: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Each choice and each end of a range, alone."""
    ends = {x: y if isinstance(y, list) else [y["low"], y["high"]] for x, y in space.items()}
    return [{name: value} for name, values in ends.items() for value in values]
