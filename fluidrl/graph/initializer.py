"""Initial values of weights. Dense weights are `[in, out]`; filters are `[out, in, h, w]`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fluidrl.errors import BuildError


class Initializer:
    """Subclass this and define `draw` for a scheme of your own."""

    seed: int = 0

    def draw(self, shape: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
        raise NotImplementedError(f"{type(self).__name__} does not define draw(shape, generator).")


def _fans(shape: tuple[int, ...]) -> tuple[int, int]:
    if len(shape) <= 2:
        return (shape[0], shape[-1]) if shape else (1, 1)
    window = math.prod(shape[2:])
    return shape[1] * window, shape[0] * window


def _with_variance(
    variance: float, uniform: bool, shape: tuple[int, ...], generator: np.random.Generator
) -> np.ndarray:
    if uniform:
        limit = math.sqrt(3.0 * variance)
        return generator.uniform(-limit, limit, shape)
    return generator.normal(0.0, math.sqrt(variance), shape)


@dataclass(frozen=True)
class Constant(Initializer):
    value: float = 0.0

    def draw(self, shape: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
        return np.full(shape, self.value)


@dataclass(frozen=True)
class Uniform(Initializer):
    low: float = -1.0
    high: float = 1.0
    seed: int = 0

    def draw(self, shape: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
        return generator.uniform(self.low, self.high, shape)


@dataclass(frozen=True)
class Normal(Initializer):
    loc: float = 0.0
    scale: float = 1.0
    seed: int = 0

    def draw(self, shape: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
        return generator.normal(self.loc, self.scale, shape)


class TruncatedNormal(Normal):
    """A normal distribution, drawn again wherever it is two deviations out."""

    def draw(self, shape: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
        values = generator.standard_normal(shape)
        while (outside := np.abs(values) > 2.0).any():
            values[outside] = generator.standard_normal(int(outside.sum()))
        return self.loc + self.scale * values


@dataclass(frozen=True)
class Xavier(Initializer):
    """Variance 2 / (fan_in + fan_out)."""

    uniform: bool = True
    fan_in: int | None = None
    fan_out: int | None = None
    seed: int = 0

    def draw(self, shape: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
        fan_in, fan_out = _fans(shape)
        variance = 2.0 / ((self.fan_in or fan_in) + (self.fan_out or fan_out))
        return _with_variance(variance, self.uniform, shape, generator)


@dataclass(frozen=True)
class MSRA(Initializer):
    """Variance gain² · 2 / fan_in (He initialisation)."""

    uniform: bool = True
    fan_in: int | None = None
    seed: int = 0
    gain: float = 1.0

    def draw(self, shape: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
        variance = 2.0 * self.gain**2 / (self.fan_in or _fans(shape)[0])
        return _with_variance(variance, self.uniform, shape, generator)


@dataclass(frozen=True)
class Orthogonal(Initializer):
    gain: float = 1.0
    seed: int = 0

    def draw(self, shape: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
        rows, columns = shape[0], math.prod(shape[1:])
        q, r = np.linalg.qr(generator.standard_normal((max(rows, columns), min(rows, columns))))
        q = q * np.sign(np.diag(r))
        return self.gain * (q if rows >= columns else q.T).reshape(shape)


@dataclass(frozen=True, eq=False)
class NumpyArrayInitializer(Initializer):
    value: Any

    def draw(self, shape: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
        value = np.asarray(self.value)
        if value.shape != shape:
            raise BuildError(
                f"The initial value has shape {list(value.shape)}, but the weight is {list(shape)}."
            )
        return value
