"""Small helpers and constants."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from fluidrl.legacy.arrays import numberlike
from fluidrl.legacy.unsupported import unsupported_names

__all__ = [
    "MAX_INT32", "action_mapping", "has_func", "to_byte", "to_str", "is_PY2", "is_PY3",
    "isnotebook", "get_fluid_version", "check_version_for_fluid",
    "_HAS_FLUID", "_HAS_PADDLE", "_HAS_TORCH", "_IS_PY2", "_IS_PY3", "_IS_MAC", "_IS_WINDOWS",
]  # fmt: skip

MAX_INT32 = 2**31 - 1
_HAS_FLUID = _IS_PY3 = True
_HAS_PADDLE = _HAS_TORCH = _IS_PY2 = False
_IS_MAC, _IS_WINDOWS = sys.platform == "darwin", sys.platform == "win32"
_ROUNDING = 1e-3


class ArgumentError(ValueError, AssertionError):
    """PARL refused these arguments with `assert`, which old tests expect."""


def action_mapping(model_output_act: Any, low_bound: Any, high_bound: Any) -> Any:
    """Map actions in [-1, 1] to the bounds. One that rounding put just outside is clipped."""
    action = np.asanyarray(model_output_act)
    if not np.all(np.abs(action) <= 1 + _ROUNDING):
        raise ArgumentError(f"action_mapping takes actions between -1 and 1, not {action}.")
    if not np.all(np.greater(high_bound, low_bound)):
        raise ArgumentError(f"The high bound {high_bound} must exceed the low bound {low_bound}.")
    mapped = low_bound + (action + 1.0) * ((high_bound - low_bound) / 2.0)
    return numberlike(np.clip(mapped, low_bound, high_bound))


def has_func(obj: object, fun: str) -> bool:
    return callable(getattr(obj, fun, None))


def to_str(byte: bytes) -> str:
    return byte.decode()


def to_byte(string: str) -> bytes:
    return string.encode()


def is_PY2() -> bool:
    return _IS_PY2


def is_PY3() -> bool:
    return _IS_PY3


def isnotebook() -> bool:
    return "ipykernel" in sys.modules


def get_fluid_version() -> int:
    """The version whose behaviour `paddle.fluid` has here, without its dots."""
    return 185


def check_version_for_fluid() -> None:
    """PARL 1.4's examples ask whether the static-graph API is there. It always is."""


__getattr__ = unsupported_names(__name__)
