"""Gymnasium kept Gym's errors."""

from gymnasium.error import (
    DependencyNotInstalled,
    DeprecatedEnv,
    Error,
    InvalidAction,
    ResetNeeded,
    UnregisteredEnv,
    UnsupportedMode,
)

from fluidrl.legacy.unsupported import unsupported_names

__all__ = [
    "Error", "DependencyNotInstalled", "DeprecatedEnv", "InvalidAction", "ResetNeeded",
    "UnregisteredEnv", "UnsupportedMode",
]  # fmt: skip
__getattr__ = unsupported_names(__name__)
