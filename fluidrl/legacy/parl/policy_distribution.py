"""PARL's distributions over discrete actions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluidrl import layers
from fluidrl.graph import Variable
from fluidrl.legacy.fluid import layers as old_layers
from fluidrl.legacy.fluid.framework import in_program
from fluidrl.legacy.unsupported import unsupported_names
from fluidrl.models.distributions import Categorical

__all__ = [
    "CategoricalDistribution",
    "PolicyDistribution",
    "SoftCategoricalDistribution",
    "SoftMultiCategoricalDistribution",
]


class PolicyDistribution:
    """A subclass defines `sample()`, `entropy()`, `kl(other)` and `logp(actions)`."""


class CategoricalDistribution(PolicyDistribution):
    @in_program
    def __init__(self, logits: Variable) -> None:
        self.logits, self._native = logits, Categorical(logits)

    @in_program
    def sample(self) -> Variable:
        return self._native.sample()

    @in_program
    def entropy(self) -> Variable:
        return self._native.entropy()

    @in_program
    def logp(self, actions: Variable, eps: float = 1e-6) -> Variable:
        """log(probability + eps)."""
        return layers.log(layers.pick(self._native.probs, actions) + eps)

    @in_program
    def kl(self, other: CategoricalDistribution) -> Variable:
        return self._native.kl(other._native)


class SoftCategoricalDistribution(CategoricalDistribution):
    def sample(self) -> Variable:
        """A Gumbel-softmax draw, through which gradients flow."""
        uniform = old_layers.uniform_random(old_layers.shape(self.logits), min=1e-4, max=1 - 1e-4)
        return old_layers.softmax(self.logits - old_layers.log(-old_layers.log(uniform)))


class SoftMultiCategoricalDistribution(PolicyDistribution):
    """Independent choices from `low[i]` to `high[i]`, whose logits lie end to end."""

    def __init__(self, logits: Variable, low: Sequence[int], high: Sequence[int]) -> None:
        self.logits, self.low, self.high = logits, low, high
        counts = [int(last - first) + 1 for first, last in zip(low, high, strict=True)]
        self.categoricals = [
            SoftCategoricalDistribution(x) for x in old_layers.split(logits, counts)
        ]

    def sample(self) -> Variable:
        parts = zip(self.categoricals, self.low, strict=True)
        return old_layers.concat([part.sample() + first for part, first in parts], axis=-1)

    def entropy(self) -> Variable:
        return old_layers.sums([part.entropy() for part in self.categoricals])

    def kl(self, other: Any) -> Variable:
        pairs = zip(self.categoricals, other.categoricals, strict=True)
        return old_layers.sums([mine.kl(its) for mine, its in pairs])


__getattr__ = unsupported_names(__name__)
