"""Aliases that NumPy and Python have removed since old programs were written."""

from __future__ import annotations

import collections
import collections.abc

import numpy as np

_NUMPY = {
    **{kind.__name__: kind for kind in (bool, int, float, complex, object, str)},
    **dict.fromkeys(("Inf", "Infinity", "infty", "PINF"), np.inf),
    **dict.fromkeys(("NaN", "NAN"), np.nan),
    "NINF": -np.inf,
    "long": int,
    "unicode": str,
    "bool8": np.bool_,
    "float_": np.float64,
    "string_": np.bytes_,
    "unicode_": np.str_,
    "alltrue": np.all,
    "sometrue": np.any,
    "product": np.prod,
    "cumproduct": np.cumprod,
    "round_": np.round,
    "row_stack": np.vstack,
    "mat": np.asmatrix,
    "asscalar": lambda array: array.item(),
}
_COLLECTIONS = {name: getattr(collections.abc, name) for name in collections.abc.__all__}


def restore_removed_aliases() -> None:
    """Add the missing names. One that still exists keeps today's meaning."""
    for module, aliases in ((np, _NUMPY), (collections, _COLLECTIONS)):
        for name, value in aliases.items():
            vars(module).setdefault(name, value)
