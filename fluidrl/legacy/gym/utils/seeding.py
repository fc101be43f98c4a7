"""Seeds that give the same random numbers as they did in Gym 0.18."""

from __future__ import annotations

import hashlib
import os
from typing import Any

import numpy as np
from gymnasium.error import Error

from fluidrl.legacy.unsupported import unsupported_names


class RandomState(np.random.RandomState):
    """Also has `integers`, by which Gymnasium's environments and spaces draw."""

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = int, endpoint: bool = False
    ) -> Any:
        low, high = (0, low) if high is None else (low, high)
        return self.randint(low, high + endpoint, size, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), self.get_state(legacy=False)


def create_seed(a: int | str | None = None, max_bytes: int = 8) -> int:
    if isinstance(a, int | np.integer):
        return int(a) % 256**max_bytes
    if a is None:
        return int.from_bytes(os.urandom(max_bytes), "little")
    if not isinstance(a, str):
        raise Error(f"A seed is a whole number or a string, not {a!r}.")
    return int.from_bytes((a.encode() + hashlib.sha512(a.encode()).digest())[:max_bytes], "little")


def hash_seed(seed: int | None = None, max_bytes: int = 8) -> int:
    text = str(create_seed(None, max_bytes) if seed is None else seed)
    return int.from_bytes(hashlib.sha512(text.encode()).digest()[:max_bytes], "little")


def np_random(seed: int | None = None) -> tuple[RandomState, int]:
    """A generator and the seed that it started from."""
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise Error(f"A seed is a non-negative whole number or None, not {seed!r}.")
    seed = create_seed(seed)
    high, low = divmod(hash_seed(seed), 2**32)
    return RandomState([low, high] if high else [low]), seed


__getattr__ = unsupported_names(__name__)
