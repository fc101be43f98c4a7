"""A run's configuration, checked and complete."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import tomli_w

from fluidrl.agents.builtin import agent_type, spelled
from fluidrl.agents.recurrence import cell_name
from fluidrl.agents.registry import ALGORITHMS, family_of
from fluidrl.agents.settings import CheckedSettings, EnvironmentSettings, checked, setting
from fluidrl.errors import SettingsError
from fluidrl.models import Model
from fluidrl.naming import name_of
from fluidrl.runtime import resolve_backend
from fluidrl.stepping.wrapping import as_wrappers
from fluidrl.training.catalogue import matching_presets
from fluidrl.training.hints import hint_for
from fluidrl.training.keys import merge, plain, sort_keys

# A checkpoint fits only a run that agrees with it on these, and on the settings.
_IDENTITY = (
    "algorithm",
    "env",
    "seed",
    "env_kwargs",
    "model",
    "model_kwargs",
    "wrappers",
    "log_info",
    "init",
    "held_out",
)


@dataclass(frozen=True, kw_only=True)
class RunConfig(CheckedSettings):
    """Everything that decides a run. `env` is None when the caller supplies an object.

    For a hand-written agent, `algorithm` is empty and `own_agent` is the name of its class, which
    is never imported. Its `settings` are `EnvironmentSettings`, and otherwise the algorithm's.
    """

    algorithm: str
    settings: Any
    own_agent: str | None = None
    env: str | None = None
    steps: int = setting(100_000, least=1)
    seed: int = setting(0, least=0, most=2**128)
    eval_every: int = setting(10_000, least=0)
    eval_episodes: int = setting(10, least=1, most=10**6)
    eval_max_steps: int | None = setting(None, least=1)
    log_every: int = setting(1_000, least=1)
    log_info: tuple[str, ...] = ()
    checkpoint_every: int = setting(50_000, least=0)
    stop_return: float | None = None
    backend: str | None = None
    actors: int | None = setting(None, least=1, most=4_096)
    actor_timeout: int | None = setting(None, least=1)
    preset: bool = True
    init: str | None = None
    data: str | None = None
    held_out: float | None = setting(None, least=0, most=0.9)
    model: str | None = None
    wrappers: list[dict[str, Any]] = field(default_factory=list)
    model_kwargs: dict[str, Any] = field(default_factory=dict)
    env_kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.own_agent or self.algorithm.rpartition(":")[2].rpartition(".")[2]

    @property
    def with_actors(self) -> str | None:
        """A loop that no built-in algorithm vouches for is checked when it is split."""
        family = self.algorithm and family_of(agent_type(self.algorithm))
        return ALGORITHMS[family].with_actors if family else "synchronous"

    def to_mapping(self) -> dict[str, Any]:
        values = {key: getattr(self, key) for key in RUN_KEYS}
        values["log_info"] = list(self.log_info)
        values |= {
            x: values[x] or None for x in ("algorithm", "wrappers", "model_kwargs", "log_info")
        }
        values["settings"] = self.settings.to_mapping()
        return {key: value for key, value in values.items() if value is not None}

    def to_toml(self) -> str:
        try:
            return tomli_w.dumps(self.to_mapping())
        except TypeError as error:
            raise SettingsError(
                f"env_kwargs, model_kwargs and wrappers must hold only what TOML can store "
                f"({error}). For anything else, pass a function that makes the environment."
            ) from error

    def differences(self, other: RunConfig) -> list[str]:
        """Name the keys that keep one run from continuing the other."""
        ours, theirs = (
            {**config.settings.to_mapping(), **{key: getattr(config, key) for key in _IDENTITY}}
            for config in (self, other)
        )
        return [key for key in ours if plain(ours[key]) != plain(theirs.get(key))]


RUN_KEYS = tuple(entry.name for entry in dataclasses.fields(RunConfig))


def arrange(values: Mapping[str, Any]) -> dict[str, Any]:
    """One layer: keys sorted into run-level values and tables, however they were spelled."""
    return sort_keys(values, RUN_KEYS)


def stored_layer(values: Mapping[str, Any]) -> dict[str, Any]:
    """`arrange` for a stored config. An older one had no layer norm, and judged whole stacks."""
    layer = arrange(values)
    if "algorithm" in layer:
        layer["settings"].setdefault("layer_norm", False)
    if "latent_bits" in layer["settings"]:
        layer["settings"].setdefault("least_chance", 0.0)
    if "algorithm" in layer and layer["settings"].get("frame_stack", 1) != 1:
        layer["settings"].setdefault("images", "stacks")
    return layer


def with_presets(layer: Mapping[str, Any], env_id: str, skip: Iterable[str] = ()) -> dict[str, Any]:
    """Put the presets for `env_id` under `layer`, leaving out the keys in `skip`."""
    kind = agent_type(_algorithm_of(layer))
    if layer.get("preset") is False or (family := family_of(kind)) is None:
        return dict(layer)
    files = [family, f"{family}.actors"] if layer.get("actors") else [family]
    if cell_name(layer["settings"].get("recurrent", False)) != "none":
        files.append(f"{family}.recurrent")
    # A subclass may have dropped a setting.
    wanted = {*_names(kind.settings_type), *RUN_KEYS} - set(skip)
    presets = [
        arrange({key: value for key, value in table.items() if key in wanted})
        for file in files
        for table in matching_presets(file, env_id)
    ]
    return merge(*presets, layer)


def build_config(layer: Mapping[str, Any]) -> RunConfig:
    """Check an arranged layer and fill in the defaults."""
    values, settings_type = dict(layer), EnvironmentSettings
    if "own_agent" not in layer:
        name = values["algorithm"] = _algorithm_of(layer)
        settings_type, advice = agent_type(name).settings_type, f" See `fluidrl list {name}`."
    elif "algorithm" in layer or layer.get("model"):
        raise SettingsError("A hand-written agent's run takes no algorithm and no model.")
    else:
        name, values["algorithm"] = layer["own_agent"], ""
        advice = (
            " A hand-written agent has only num_envs, env_processes and frame_stack; its own "
            "code sets the rest."
        )
    known = _names(settings_type)
    for key in values["settings"]:
        if key not in known:
            hint = hint_for(key, [*known, *RUN_KEYS]) or advice
            raise SettingsError(f"Unknown setting {key!r:.80} for {name}.{hint}")
    values["settings"] = settings_type.from_mapping(values["settings"])
    values["wrappers"] = as_wrappers(values.get("wrappers"))
    if isinstance(names := values.get("log_info"), str):
        values["log_info"] = [name.strip() for name in names.split(",") if name.strip()]
    if values.get("model") is not None:
        values["model"] = name_of(values["model"], Model, "model")
    if values.get("env") is not None:
        values["env"] = checked("env", values["env"], str).strip()
    if values.get("backend") is not None:
        values["backend"] = resolve_backend(checked("backend", values["backend"], str))
    if values.get("stop_return") == math.inf:
        del values["stop_return"]
    config = RunConfig(**values)
    if config.actors and not config.with_actors:
        able = ", ".join(name for name, entry in ALGORITHMS.items() if entry.with_actors)
        raise SettingsError(
            f"{config.algorithm} cannot use actors; {able} can. "
            "The setting env_processes steps any algorithm's environments in parallel."
        )
    if config.stop_return is not None and not config.eval_every:
        raise SettingsError("stop_return needs periodic evaluation, but eval_every is 0.")
    return config


def _names(settings_type: Any) -> list[str]:
    return [entry.name for entry in dataclasses.fields(settings_type)]


def _algorithm_of(layer: Mapping[str, Any]) -> str:
    if "algorithm" not in layer:
        raise SettingsError("Name an algorithm, as in `fluidrl train dqn CartPole-v1`.")
    return spelled(layer["algorithm"])
