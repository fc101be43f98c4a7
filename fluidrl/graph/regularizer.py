"""Penalties on weights, added to their gradients after clipping."""

from __future__ import annotations

from dataclasses import dataclass

from fluidrl.graph import ops
from fluidrl.graph.program import Variable


@dataclass(frozen=True)
class Regularizer:
    regularization_coeff: float = 0.0

    def gradient(self, weight: Variable) -> Variable:
        raise NotImplementedError


class L2Decay(Regularizer):
    """The penalty coeff · w² / 2."""

    def gradient(self, weight: Variable) -> Variable:
        return self.regularization_coeff * weight


class L1Decay(Regularizer):
    """The penalty coeff · |w|."""

    def gradient(self, weight: Variable) -> Variable:
        return self.regularization_coeff * ops.unary("sign", weight)
