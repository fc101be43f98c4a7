"""The element types that programs hold, and how two of them combine."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fluidrl.errors import BuildError

# In order of promotion.
DTYPES = ("bool", "uint8", "int32", "int64", "float32", "float64")


def dtype_name(dtype: Any) -> str:
    if isinstance(dtype, str) and dtype in DTYPES:
        return dtype
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = None
    if dtype is None or name not in DTYPES:
        raise BuildError(f"dtype {dtype!r} is not supported; use one of {', '.join(DTYPES)}.")
    return name


def is_float(dtype: str) -> bool:
    return dtype in ("float32", "float64")


@functools.cache
def promote(*dtypes: str) -> str:
    return max(dtypes, key=DTYPES.index)
