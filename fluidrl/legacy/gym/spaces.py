"""Gymnasium's spaces with Gym's seeding, plain Python numbers and looser membership."""

from __future__ import annotations

import sys
from collections import OrderedDict
from typing import Any

import numpy as np
from gymnasium import spaces as modern
from gymnasium.spaces import flatdim, flatten, unflatten

from fluidrl.legacy.arrays import numberlike
from fluidrl.legacy.gym.utils import seeding
from fluidrl.legacy.importer import answer_to_submodules
from fluidrl.legacy.unsupported import unsupported_names

__all__ = [
    "Space", "Box", "Discrete", "MultiDiscrete", "MultiBinary", "Tuple", "Dict",
    "flatdim", "flatten", "flatten_space", "unflatten",
]  # fmt: skip


class Space(modern.Space):
    # Defaults for subclasses that never call `__init__`.
    _np_random: Any = None
    _shape: Any = None

    @property
    def shape(self) -> Any:
        return self._shape

    @shape.setter
    def shape(self, value: Any) -> None:
        self._shape = value

    def seed(self, seed: Any = None) -> Any:
        self._np_random, seed = seeding.np_random(seed)
        return [seed]


class Box(Space, modern.Box):
    def __init__(self, low: Any, high: Any, shape: Any = None, dtype: Any = np.float32) -> None:
        def bound(value: Any) -> Any:
            # Gymnasium warns about float64 bounds, which were the usual way to write them.
            exact = np.ndim(value) == 0 or np.dtype(dtype).kind != "f"
            with np.errstate(over="ignore"):
                return value if exact else np.asarray(value, dtype)

        modern.Box.__init__(self, bound(low), bound(high), shape, dtype)
        self.low, self.high = numberlike(self.low), numberlike(self.high)

    def sample(self, *args: Any, **kwargs: Any) -> Any:
        return numberlike(super().sample(*args, **kwargs))

    def contains(self, x: Any) -> bool:
        x = np.asarray(x)
        return x.shape == self.shape and bool(np.all((self.low <= x) & (x <= self.high)))


class Discrete(Space, modern.Discrete):
    def __init__(self, n: int) -> None:
        modern.Discrete.__init__(self, n)
        self.n: Any = int(n)

    def sample(self, *_: Any, **__: Any) -> Any:
        return int(self.np_random.integers(self.n))


class MultiDiscrete(Space, modern.MultiDiscrete):
    pass


class MultiBinary(Space, modern.MultiBinary):
    pass


class Tuple(Space, modern.Tuple):
    def seed(self, seed: Any = None) -> Any:
        return [space.seed(seed) for space in self.spaces]


class Dict(Space, modern.Dict):
    def seed(self, seed: Any = None) -> Any:
        return [space.seed(seed) for space in self.spaces.values()]


def _rebuilt(space: Any, kinds: Any) -> Any:
    """The same space in the classes of the module `kinds`. Any other kind stays as it is."""
    match space:
        case modern.Box():
            return kinds.Box(
                np.asarray(space.low), np.asarray(space.high), space.shape, space.dtype
            )
        case modern.Discrete() if space.start == 0:
            return kinds.Discrete(int(space.n))
        case modern.MultiDiscrete():
            return kinds.MultiDiscrete(space.nvec, start=space.start)
        case modern.MultiBinary():
            return kinds.MultiBinary(space.n)
        case modern.Tuple():
            return kinds.Tuple([_rebuilt(part, kinds) for part in space])
        case modern.Dict():
            return kinds.Dict(OrderedDict((key, _rebuilt(x, kinds)) for key, x in space.items()))
    return space


def from_gymnasium(space: Any) -> Any:
    return _rebuilt(space, sys.modules[__name__])


def to_gymnasium(space: Any) -> Any:
    return _rebuilt(space, modern)


def flatten_space(space: Any) -> Any:
    return from_gymnasium(modern.flatten_space(space))


answer_to_submodules(
    __name__, "space", "box", "discrete", "multi_discrete", "multi_binary", "utils"
)
__getattr__ = unsupported_names(__name__)
