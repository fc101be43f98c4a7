"""Several learners as one algorithm."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluidrl.algorithms.algorithm import Algorithm


class Team(Algorithm):
    """`members` are algorithms, and `model` holds all their models."""

    def __init__(self, model: Any, members: Sequence[Any]) -> None:
        self.model, self.members = model, list(members)
