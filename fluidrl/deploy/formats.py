"""The table of export formats."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from fluidrl.errors import SettingsError, nearest_match
from fluidrl.graph.plan import Plan

# Takes checked arrays in the order of `plan.feeds`, and returns `plan.outputs` as fresh arrays.
Runner = Callable[[Sequence[np.ndarray]], list[np.ndarray]]

# Each is imported on first use, so that one format never needs another's dependencies.
FORMATS = {"paddle": "fluidrl.deploy.paddle_format"}


class Format(Protocol):
    """What a format's module provides."""

    def write(self, plan: Plan, folder: Path) -> None:
        """Write the plan and its weights into an empty folder."""

    def load(self, folder: Path, manifest: dict[str, Any]) -> Runner:
        """Open files whose checksums have been verified."""


def format_named(name: str) -> Format:
    if name not in FORMATS:
        hint = nearest_match(name, FORMATS) or f" The formats are: {', '.join(FORMATS)}."
        raise SettingsError(f"Unknown export format {name!r}.{hint}")
    module: Any = importlib.import_module(FORMATS[name])
    return module
