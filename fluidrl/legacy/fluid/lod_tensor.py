"""Ways to make an `LoDTensor`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidrl.runtime import LoDTensor, create_lod_tensor

__all__ = ["create_lod_tensor", "create_random_int_lodtensor"]


def create_random_int_lodtensor(
    recursive_seq_lens: Any, base_shape: Sequence[int], place: Any, low: int, high: int
) -> LoDTensor:
    """Whole numbers from `low` to `high`, both included, from NumPy's global generator."""
    shape = (sum(recursive_seq_lens[-1]), *base_shape)
    return create_lod_tensor(np.random.randint(low, high + 1, shape, np.int64), recursive_seq_lens)
