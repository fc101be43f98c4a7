"""Shape checks at the entry of a loss, where a stray axis would otherwise broadcast."""

from __future__ import annotations

from fluidrl import layers
from fluidrl.errors import BuildError
from fluidrl.graph import Variable


def per_row(name: str, value: Variable) -> Variable:
    """One number per row, as shape [B]. [B, 1] is accepted too."""
    if not isinstance(value, Variable) or value.shape[1:] not in ((), (1,)):
        raise BuildError(f"{name} must have shape [B] or [B, 1], not {value!r}.")
    return layers.reshape(value, [-1])
