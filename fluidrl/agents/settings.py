"""Settings of the built-in agents: frozen, checked when made, and representable in TOML."""

from __future__ import annotations

import dataclasses
import numbers
import sys
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from fluidrl.agents.scheduled import Scheduled, as_scheduled
from fluidrl.errors import SettingsError, nearest_match
from fluidrl.loop.schedules import Schedule

OPTIMIZERS = ("adam", "adamw", "rmsprop", "centered_rmsprop")
_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}
_LONGEST_LIST, _LARGEST_COUNT = 64, 2**62 - 1
# For the sizes of every algorithm that has them. docs/training.md lists these.
_LARGEST = {
    **dict.fromkeys(("env_processes", "frame_stack", "members", "advantage_samples"), 1_024),
    **dict.fromkeys(("hidden_sizes", "recurrent_size", "n_step", "path_length"), 16_384),
    **dict.fromkeys(("model_filters", "model_hidden_size"), 16_384),
    **dict.fromkeys(("num_envs", "imagined_envs", "replay_trajectories"), 65_536),
    **dict.fromkeys(("batch_size", "model_batch_size", "rollout_steps"), 2**24),
}


def setting(
    default: Any,
    *,
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    choices: tuple[str, ...] = (),
) -> Any:
    """Declare a field with its limits. For a tuple they hold for every entry."""
    limits = {"least": least, "above": above, "most": most, "choices": choices}
    return dataclasses.field(default=default, metadata=limits)


def checked(name: str, value: Any, kind: Any = int, **limits: Any) -> Any:
    """`value` as a `kind`, within limits as `setting` takes them. 1e5 is a whole number."""
    options = typing.get_args(kind)
    if typing.get_origin(kind) is tuple:
        entries = value if isinstance(value, list | tuple) else [value]
        if len(entries) > _LONGEST_LIST:
            raise SettingsError(f"Setting {name!r} takes at most {_LONGEST_LIST} entries.")
        return tuple(checked(name, entry, options[0], **limits) for entry in entries)
    if type(None) in options:
        return None if value is None else checked(name, value, options[0], **limits)
    if kind not in _TYPE_NAMES:
        return value
    value = _convert(name, value, kind)
    if kind is int and limits.get("most") is None:
        limits["most"] = _LARGEST_COUNT
    _check_limits(name, value, **limits)
    return value


def _convert(name: str, value: Any, kind: type) -> Any:
    if kind in (bool, str):
        if isinstance(value, kind):
            return value
    elif isinstance(value, numbers.Real) and not isinstance(value, bool):
        number: Any = value
        if abs(number) <= sys.float_info.max and (kind is float or number == int(number)):
            return kind(number)
    raise SettingsError(f"Setting {name!r} must be {_TYPE_NAMES[kind]}, not {value!r:.80}.")


def _check_limits(
    name: str, value: Any, least: Any = None, above: Any = None, most: Any = None, choices: Any = ()
) -> None:
    if choices and value not in choices:
        raise SettingsError(
            f"Setting {name!r} must be one of {', '.join(choices)}, not {value!r}."
            + nearest_match(value, choices)
        )
    if least is not None and value < least:
        raise SettingsError(f"Setting {name!r} must be at least {least:,}, not {value!r}.")
    if above is not None and value <= above:
        raise SettingsError(f"Setting {name!r} must be above {above:,}, not {value!r}.")
    if most is not None and value > most:
        raise SettingsError(f"Setting {name!r} must be at most {most:,}, not {value!r}.")


def _checked_schedule(name: str, given: Any, limits: Mapping[str, Any]) -> Scheduled:
    value = given if isinstance(given, Scheduled) else as_scheduled(name, given)
    if name == "max_grad_norm":
        limits = {"above": 0}  # 0 would switch it off, which a program cannot do halfway
    # A rate or a clip may well end at 0.
    later = {"least": 0} if name.endswith(("learning_rate", "clip")) else limits
    for index, (_, number) in enumerate(value.schedule.points):
        _check_limits(name, number, **(later if index else limits))
    return value


@dataclass(frozen=True, kw_only=True)
class CheckedSettings:
    """Fields that are converted to their types, and held to their limits."""

    takes_schedules: ClassVar[bool] = False

    def __post_init__(self) -> None:
        kinds = typing.get_type_hints(type(self))
        for field in dataclasses.fields(self):
            value, kind = getattr(self, field.name), kinds[field.name]
            is_schedule = isinstance(value, Mapping | Schedule | Scheduled)
            if self.takes_schedules and kind is float and is_schedule:
                value = _checked_schedule(field.name, value, field.metadata)
            else:
                value = checked(field.name, value, kind, **field.metadata)
            object.__setattr__(self, field.name, value)

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, Any]) -> Self:
        """Build settings from names and values; those left out keep their defaults."""
        known = [field.name for field in dataclasses.fields(cls)]
        for name in mapping:
            if name not in known:
                hint = nearest_match(name, known, True) or f" The settings are {', '.join(known)}."
                raise SettingsError(f"Unknown setting {name!r}.{hint}")
        return cls(**mapping)

    def to_mapping(self) -> dict[str, Any]:
        """Every setting by name, with lists in place of tuples, as TOML and JSON give them."""
        values = dataclasses.asdict(self)
        values |= {name: x.to_table() for name, x in values.items() if isinstance(x, Scheduled)}
        return {name: list(x) if isinstance(x, tuple) else x for name, x in values.items()}


@dataclass(frozen=True, kw_only=True)
class EnvironmentSettings(CheckedSettings):
    """How a run's environments are opened. A hand-written agent has no other settings."""

    num_envs: int = setting(1, least=1)
    env_processes: int = setting(0, least=0)
    frame_stack: int = setting(1, least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, most in _LARGEST.items():
            checked(name, getattr(self, name, ()), tuple[int, ...], most=most)
        if self.env_processes > self.num_envs:
            raise SettingsError(
                f"Setting 'env_processes' ({self.env_processes}) cannot exceed 'num_envs' "
                f"({self.num_envs})."
            )


@dataclass(frozen=True, kw_only=True)
class Settings(EnvironmentSettings):
    """What every built-in agent can be told. docs/algorithms/ describes each field."""

    takes_schedules: ClassVar[bool] = True

    gamma: float = setting(0.99, least=0, most=1)
    normalize_observations: bool = False
    normalize_images: bool = False
    images: str = setting("auto", choices=("auto", "none", "stacks"))
    normalize_rewards: bool = False
    reward_clip: float = setting(0.0, least=0)
    hidden_sizes: tuple[int, ...] = setting((64, 64), least=1)
    activation: str = setting("relu", choices=("relu", "tanh"))
    layer_norm: bool = False
    conv_filters: tuple[int, ...] = setting((), least=1, most=4_096)
    conv_sizes: tuple[int, ...] = setting((), least=1, most=256)
    conv_strides: tuple[int, ...] = setting((), least=1, most=256)
    learning_rate: float = setting(1e-3, above=0)
    anneal_learning_rate: bool = False
    optimizer: str = setting("adam", choices=OPTIMIZERS)
    optimizer_epsilon: float = setting(1e-8, above=0)
    weight_decay: float = setting(0.01, least=0)
    max_grad_norm: float = setting(10.0, least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        counts = [len(x) for x in (self.conv_filters, self.conv_sizes, self.conv_strides)]
        if len(set(counts)) > 1:
            raise SettingsError(
                "conv_filters, conv_sizes and conv_strides need an entry for each convolution, "
                "but have {}, {} and {}.".format(*counts)
            )

    @property
    def convolutions(self) -> list[tuple[int, ...]]:
        return list(zip(self.conv_filters, self.conv_sizes, self.conv_strides, strict=True))


@dataclass(frozen=True, kw_only=True)
class OffPolicySettings(Settings):
    """Settings of agents that learn from a replay. Intervals count environment steps."""

    # With `her`, `from_mapping` takes these in place of the fields' own defaults.
    her_defaults: ClassVar[Mapping[str, Any]] = {
        "gamma": 0.95,
        "n_step": 1,
        "normalize_observations": True,
    }

    buffer_size: int = setting(100_000, least=1)
    batch_size: int = setting(64, least=1)
    learning_starts: int = setting(1_000, least=0)
    train_every: int = setting(1, least=1)
    updates_per_train: int = setting(1, least=1)
    n_step: int = setting(1, least=1)
    prioritized: bool = False
    priority_alpha: float = setting(0.6, least=0, most=1)
    priority_beta: float = setting(0.4, least=0, most=1)
    overlap: bool = False
    her: bool = False
    her_goals: int = setting(4, least=1)

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, Any]) -> Self:
        return super().from_mapping(
            {**cls.her_defaults, **mapping} if mapping.get("her") else mapping
        )


@dataclass(frozen=True, kw_only=True)
class OnPolicySettings(Settings):
    """Settings of agents that learn from their latest `rollout_steps` steps per environment."""

    num_envs: int = setting(8, least=1)
    activation: str = setting("tanh", choices=("relu", "tanh"))
    max_grad_norm: float = setting(0.5, least=0)
    rollout_steps: int = setting(32, least=1)
    gae_lambda: float = setting(0.95, least=0, most=1)
    entropy_weight: float = setting(0.0, least=0)
    normalize_advantages: bool = True
