"""The layers at the top of `fluid`, which add no batch axis and drop no column axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluidrl.graph import Variable, ops
from fluidrl.legacy.fluid import layers
from fluidrl.legacy.fluid.framework import in_program


def data(
    name: str, shape: Sequence[int | None], dtype: Any = "float32", lod_level: int = 0
) -> Variable:
    return layers.data(name, shape, False, dtype, lod_level)


@in_program
def one_hot(input: Any, depth: int, allow_out_of_range: bool = False) -> Variable:
    return layers.one_hot(ops.unsqueeze(input, -1), depth, allow_out_of_range)


@in_program
def embedding(input: Any, *args: Any, **kwargs: Any) -> Variable:
    return layers.embedding(ops.unsqueeze(input, -1), *args, **kwargs)
