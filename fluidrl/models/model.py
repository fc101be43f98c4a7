"""The base class of networks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidrl.errors import WeightsError
from fluidrl.graph import Parameter, ops
from fluidrl.graph.dtypes import is_float
from fluidrl.models.attributes import find
from fluidrl.models.weights import matched_pairs, read_all, write_all


class Model:
    """Holds layers as attributes, and defines methods that apply them.

    Layers in nested models, lists and dicts count. A subclass need not call `super().__init__`.
    `copy.deepcopy` gives a model with storage of its own: weights that exist are copied, and
    those that no program has used yet are drawn afresh.
    """

    def named_parameters(self) -> dict[str, Parameter]:
        """The weights by attribute path, in sorted order, so a bias precedes its weight."""
        return find(self, Parameter, enter_owners=False)

    def parameters(self) -> list[Parameter]:
        """All weights, batch-norm statistics included. `minimize` takes this list."""
        return list(self.named_parameters().values())

    def get_weights(self) -> list[np.ndarray]:
        """Copies of the weights, in the order of `parameters()`."""
        return read_all(self.named_parameters(), self)

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Take what `get_weights` gives. A wrong count or shape changes nothing."""
        write_all(self.named_parameters(), weights, self)

    def sync_weights_to(self, target_model: Model, decay: float = 0.0) -> None:
        """target = decay · target + (1 − decay) · self, at once."""
        for source, target in self._pairs_with(target_model, decay):
            stored = target.array
            if decay == 0.0 or not is_float(target.dtype):
                stored[...] = source.array
            elif decay < 1.0:
                stored *= float(decay)
                stored += (1.0 - float(decay)) * source.array

    def record_sync_to(self, target_model: Model, decay: float = 0.0) -> None:
        """Make that sync a step of the program being built, so that each run does it."""
        for source, target in self._pairs_with(target_model, decay):
            if decay == 0.0 or not is_float(target.dtype):
                ops.write(target, source)
            elif decay < 1.0:
                ops.write(target, decay * target + (1.0 - decay) * source)

    def _pairs_with(self, target: Model, decay: float) -> list[tuple[Parameter, Parameter]]:
        if target is self or not isinstance(target, Model):
            raise WeightsError("A model syncs to another model, such as copy.deepcopy(model).")
        return matched_pairs(self.named_parameters(), target.named_parameters(), decay, self)
