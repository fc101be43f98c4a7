"""Where initial weights and the noise of random layers come from."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np

from fluidrl.errors import SettingsError

_process_seed = np.random.SeedSequence()
_block_seed: ContextVar[np.random.SeedSequence | None] = ContextVar("seed", default=None)


def _sequence(value: int) -> np.random.SeedSequence:
    if not isinstance(value, int | np.integer) or value < 0:
        raise SettingsError(f"A seed is a whole number from 0 up, not {value!r}.")
    return np.random.SeedSequence(operator.index(value))


def seed(value: int) -> None:
    """Fix the weights and the random layers that are made from now on."""
    global _process_seed
    _process_seed = _sequence(value)


@contextlib.contextmanager
def seeded(value: int | None) -> Iterator[None]:
    """Like `seed`, for one block of one thread. `None` changes nothing."""
    token = _block_seed.set(_block_seed.get() if value is None else _sequence(value))
    try:
        yield
    finally:
        _block_seed.reset(token)


def new_generator() -> np.random.Generator:
    """A generator that is independent of every other one handed out."""
    return np.random.default_rng((_block_seed.get() or _process_seed).spawn(1)[0])
