"""What the built-in algorithms share: version 1.1's arguments, and checks on settings."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from numbers import Real
from typing import Any, TypeVar

from fluidrl import layers
from fluidrl.algorithms.checks import per_row
from fluidrl.errors import SettingsError
from fluidrl.graph import Variable

Constructor = TypeVar("Constructor", bound=Callable[..., None])


class MissingSettingError(SettingsError, AssertionError):
    """PARL asserted its settings."""


def takes_hyperparas(constructor: Constructor) -> Constructor:
    """Also accept the settings as one `hyperparas` dict after the model, as in version 1.1."""
    known = inspect.signature(constructor).parameters

    @functools.wraps(constructor)
    def wrapper(self: Any, *args: Any, hyperparas: Any = None, **kwargs: Any) -> None:
        if len(args) == 2 and isinstance(args[1], dict):
            hyperparas = args[1]
            args = args[:1]
        for key, value in (hyperparas or {}).items():
            if (name := "act_dim" if key == "action_dim" else key) in known:
                kwargs.setdefault(name, value)
        self.hp = hyperparas
        constructor(self, *args, **kwargs)

    return wrapper  # type: ignore[return-value]


def keep_numbers(algorithm: object, **settings: Any) -> None:
    """Store settings as attributes, and refuse one that was left out."""
    for name, value in settings.items():
        if not isinstance(value, Real):
            owner = type(algorithm).__name__
            raise MissingSettingError(f"{owner} needs a number for {name}, not {value!r}.")
        setattr(algorithm, name, value)


def discount(gamma: float, terminal: Variable) -> Variable:
    return (1.0 - layers.cast(per_row("terminal", terminal), "float32")) * gamma
