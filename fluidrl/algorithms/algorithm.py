"""The base class of algorithms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluidrl.graph import Parameter
from fluidrl.models.attributes import ModelOwner, find
from fluidrl.models.weights import read_all, write_all


class Algorithm(ModelOwner):
    """Holds models, and writes losses and updates into the program being built.

    By convention it has `predict`, `sample` and `learn` methods that take and return variables.
    A subclass need not call `super().__init__`.
    """

    def get_weights(self) -> list[Any]:
        """Copies of the weights of all its models, targets included, by sorted attribute path."""
        return read_all(find(self, Parameter, enter_owners=False), self)

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Take what `get_weights` gives. A wrong count or shape changes nothing."""
        write_all(find(self, Parameter, enter_owners=False), weights, self)
