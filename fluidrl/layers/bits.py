"""Bits from real numbers, and whole numbers as digits."""

from __future__ import annotations

import numpy as np

from fluidrl.errors import BuildError
from fluidrl.graph import Variable, ops
from fluidrl.graph.dtypes import is_float
from fluidrl.graph.ops import Value
from fluidrl.layers.base import layer, whole_numbers

_MOST_DIGITS = 64


@layer
def binarize(x: Value, name: str | None = None) -> Variable:
    """1 where x is above 0, and otherwise −1. The gradient passes straight through."""
    value = ops.as_float(x)
    # An infinity less itself would be NaN.
    finite = ops.where(ops.unary("abs", value) == np.inf, 0.0, value)
    return ops.where(value > 0, 1.0, -1.0) + (finite - ops.stop_gradient(finite))


def _count_and_base(num_bits: int, base: int, what: str) -> tuple[int, int]:
    (count,) = whole_numbers(num_bits, f"{what}: num_bits", 1, count=1)
    (base,) = whole_numbers(base, f"{what}: base", 2, count=1)
    if count > _MOST_DIGITS or base >= 2**63:
        raise BuildError(f"{what} takes up to {_MOST_DIGITS} digits, in a base that fits int64.")
    return count, base


@layer
def int_to_bit(x: Value, num_bits: int, base: int = 2, name: str | None = None) -> Variable:
    """int64 digits on a new last axis, least significant first: ⌊x / baseⁱ⌋ mod base."""
    count, base = _count_and_base(num_bits, base, "int_to_bit")
    rest = ops.as_variable(x)
    if is_float(rest.dtype):
        raise BuildError(f"int_to_bit takes whole numbers, not {rest!r}; use layers.cast.")
    rest, digits = ops.unsqueeze(ops.cast(rest, "int64"), -1), []
    for _ in range(count):
        digits.append(rest % base)
        rest = rest // base
    return ops.concat(digits, -1)


@layer
def bit_to_int(
    x: Value, num_bits: int | None = None, base: int = 2, name: str | None = None
) -> Variable:
    """The int64 number that the last axis spells, least significant digit first.

    The digits may be of any type. One that is not a whole number from 0 to base − 1 fails the run.
    """
    digits = ops.as_variable(x)
    width = digits.shape[-1]
    if width == -1 or num_bits not in (None, width):
        raise BuildError(
            f"bit_to_int: the last axis of {digits!r} must hold {num_bits or 'the'} digits."
        )
    count, base = _count_and_base(width, base, "bit_to_int")
    if base**count > 2**63:
        raise BuildError(f"bit_to_int: {count} digits in base {base} may not fit int64.")
    if is_float(digits.dtype):
        whole = (digits == ops.unary("floor", digits)) & (ops.unary("abs", digits) < 2.0**63)
        digits = ops.cast(ops.where(whole, digits, -1.0), "int64")
    places = np.array([base**i for i in range(count)], np.int64)
    return ops.reduce("sum", ops.checked_index(digits, base, "bit_to_int") * places, -1)
