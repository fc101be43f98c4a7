"""Access to weights by name."""

from __future__ import annotations

from typing import Any

import numpy as np

from fluidrl.legacy.fluid.core import global_scope
from fluidrl.legacy.unsupported import unsupported_names

__all__ = ["fetch_framework_var", "fetch_value", "inverse", "set_value"]


def fetch_framework_var(attr_name: str) -> Any:
    """The weight, for use in the program being built."""
    return global_scope().var(attr_name).weight


def fetch_value(attr_name: str) -> np.ndarray:
    return np.array(global_scope().var(attr_name))


def set_value(attr_name: str, value: Any, is_gpu_available: Any = False) -> None:
    global_scope().var(attr_name).set(value)


def inverse(x: Any) -> Any:
    """1 − x, which turns a mask round."""
    return 1.0 - x


__getattr__ = unsupported_names(__name__)
