"""Element-wise ops, and the rule by which their operands line up."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from fluidrl.errors import BuildError
from fluidrl.graph.dtypes import is_float, promote
from fluidrl.graph.ops.shaping import broadcast_to, reshape
from fluidrl.graph.ops.values import (
    Number,
    as_float,
    as_variable,
    cast,
    emit,
    full,
    may_equal,
    number_dtype,
    shared_length,
)
from fluidrl.graph.program import Variable, current_program
from fluidrl.graph.sizes import Dim, Shape, Size, describe

FLOAT_FUNCTIONS = (
    *("exp", "expm1", "log", "log1p", "sqrt", "tanh", "sigmoid", "relu", "softplus"),
    *("sin", "cos", "erf", "floor", "ceil", "round"),
)
COMPARISONS = ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")
LOGICAL = ("logical_and", "logical_or", "logical_xor")
_DIVISIONS = ("floor_divide", "remainder")
# Rounding a whole number past 2**24 to float32 first would change these by more than a rounding.
_NEED_EVERY_DIGIT = ("add", "subtract", *_DIVISIONS, *COMPARISONS)


def unary(kind: str, value: Any) -> Variable:
    if kind in FLOAT_FUNCTIONS:
        x = as_float(value)
    elif kind == "logical_not":
        x = cast(value, "bool")
    else:
        x = as_variable(value)
        x = cast(x, promote(x.dtype, "int32"))
    return emit(kind, [x], x.sizes, x.dtype)


def _padded(shape: Shape, widest: Shape) -> Shape:
    """Add axes of length 1 in front, or behind where that lines up the batch axes."""
    missing = len(widest) - len(shape)
    both_batched = bool(shape) and isinstance(shape[0], Dim) and isinstance(widest[0], Dim)
    if both_batched and (shape[0] == widest[0] or shape[0] != widest[missing]):
        return shape + (1,) * missing
    return (1,) * missing + shape


def _line_up(
    kind: str, operands: Sequence[Variable]
) -> tuple[list[Variable], Shape, list[tuple[Size, Size]]]:
    """Give the operands one rank. Also returns the result's shape and the lengths to check."""
    if [x.sizes for x in operands].count(operands[0].sizes) == len(operands):
        return list(operands), operands[0].sizes, []
    widest = max((x.sizes for x in operands), key=lambda s: (len(s), s and isinstance(s[0], Dim)))
    shapes = [_padded(x.sizes, widest) for x in operands]
    columns = list(zip(*shapes, strict=True))
    result = tuple(shared_length([n for n in column if n != 1] or [1]) for column in columns)
    pairs = [
        (want, size)
        for want, column in zip(result, columns, strict=True)
        for size in column
        if size != 1
    ]

    def described() -> str:
        return " and ".join(describe(x.sizes) for x in operands)

    if not all(may_equal(*pair) for pair in pairs):
        raise BuildError(
            f"{kind}: shapes {described()} do not line up. Lengths must be equal or 1, and a batch "
            "axis (B) lines up only with a batch axis."
        )

    def batch_axes(shape: Shape) -> int:
        return sum(isinstance(size, Dim) for size in shape)

    if batch_axes(result) > max(map(batch_axes, shapes)):
        raise BuildError(
            f"{kind}: shapes {described()} would pair every row with every other, as "
            f"{describe(result)}. Reshape one side, or use layers.matmul for an outer product."
        )
    return [reshape(x, shape) for x, shape in zip(operands, shapes, strict=True)], result, pairs


def _common_dtype(items: Sequence[Any], at_least: str) -> str:
    """Numbers take the type of the variables beside them, where that can hold them."""
    dtypes = [x.dtype if isinstance(x, Variable) else number_dtype(x) for x in items]
    return promote(at_least, *dtypes)


def _numbers_or_variables(*values: Any) -> list[Any]:
    return [value if isinstance(value, Number) else as_variable(value) for value in values]


def _all_as(items: Sequence[Any], dtype: str) -> list[Variable]:
    rank = max([len(x.sizes) for x in items if isinstance(x, Variable)], default=1)
    return [cast(x, dtype) if isinstance(x, Variable) else _number(x, rank, dtype) for x in items]


_repeating: ContextVar[tuple[dict[Any, Variable], Iterator[int]] | None] = ContextVar(
    "repeating", default=None
)


@contextmanager
def repeating(numbers: dict[Any, Variable]) -> Iterator[None]:
    """One of several blocks that record the same formula, and so can share its `numbers`.

    They are matched by their order too, so that two settings that happen to be equal stay two.
    """
    token = _repeating.set((numbers, itertools.count()))
    try:
        yield
    finally:
        _repeating.reset(token)


def _number(value: Any, rank: int, dtype: str) -> Variable:
    if (block := _repeating.get()) is None:
        return full((1,) * rank, value, dtype)
    numbers, key = block[0], (next(block[1]), repr(value), rank, dtype)
    if key not in numbers or not current_program().can_use(numbers[key]):
        numbers[key] = full((1,) * rank, value, dtype)
    return numbers[key]


def binary(kind: str, left: Any, right: Any) -> Variable:
    if kind == "power" and isinstance(right, Number):
        return _constant_power(left, float(right))
    if kind in LOGICAL:
        return _emit_binary(kind, [cast(left, "bool"), cast(right, "bool")])
    is_plain = isinstance(left, Variable) and isinstance(right, Variable) and kind not in _DIVISIONS
    if is_plain and left.dtype == right.dtype and is_float(left.dtype):
        return _emit_binary(kind, [as_variable(left), as_variable(right)])
    items = _numbers_or_variables(left, right)
    dtype = _common_dtype(items, "float32" if kind in ("divide", "power") else "int32")
    if kind in _DIVISIONS and not is_float(dtype) and (not isinstance(right, Number) or right <= 0):
        raise BuildError(f"{kind}: the divisor of whole numbers must be a positive constant.")
    whole = (isinstance(x, Variable) and x.dtype in ("int32", "int64") for x in items)
    if dtype == "float32" and kind in _NEED_EVERY_DIGIT and any(whole):
        result = binary(kind, *_all_as(items, "float64"))
        return result if kind in COMPARISONS else cast(result, dtype)
    operands = _all_as(items, dtype)
    if kind == "floor_divide" and is_float(dtype):
        return _floor_quotient(*_line_up(kind, operands)[0])
    return _emit_binary(kind, operands)


def _emit_binary(kind: str, operands: Sequence[Variable]) -> Variable:
    operands, sizes, pairs = _line_up(kind, operands)
    return emit(kind, operands, sizes, "bool" if kind in COMPARISONS else operands[0].dtype, pairs)


def _floor_quotient(x: Variable, y: Variable) -> Variable:
    """Python's `//`. floor(x / y) is one too large where the division rounds up to a whole."""
    x, y = stop_gradient(x), stop_gradient(y)
    rest = abs(x) % abs(y)
    is_below = (rest > 0) & binary("logical_xor", x < 0, y < 0)
    nearly = (x - where(x < 0, -rest, rest)) / y - is_below
    whole = unary("floor", nearly)
    return where(y == 0, x / y, whole + (nearly - whole > 0.5))


def _constant_power(value: Any, exponent: float) -> Variable:
    x = as_float(value)
    if exponent == 2.0:
        return x * x
    if exponent == 0.0:
        return full(x.sizes, 1.0, x.dtype)
    return emit("pow", [x], x.sizes, x.dtype, exponent=exponent)


def where(condition: Any, when_true: Any, when_false: Any) -> Variable:
    items = _numbers_or_variables(when_true, when_false)
    dtype = _common_dtype(items, "bool")
    choices = _all_as(items, dtype)
    # Paddle has no `where` for the narrow types, and its gradient does not broadcast.
    wide = promote(dtype, "int32")
    operands = [cast(condition, "bool"), *(cast(choice, wide) for choice in choices)]
    operands, sizes, pairs = _line_up("where", operands)
    return cast(
        emit("where", [broadcast_to(x, sizes) for x in operands], sizes, wide, pairs), dtype
    )


def stop_gradient(value: Any) -> Variable:
    x = as_variable(value)
    return emit("stop_gradient", [x], x.sizes, x.dtype)


def by_mode(in_training: Variable, at_test: Variable, **attrs: Any) -> Variable:
    """The first value, or the second in a program cloned with `for_test=True`."""
    return emit("by_mode", [in_training, at_test], in_training.sizes, in_training.dtype, **attrs)


def clip(value: Any, low: Any, high: Any) -> Variable:
    """NaN stays NaN. The gradient passes only strictly inside the bounds, as in fluid."""
    x = as_variable(value)
    # An infinite bound is left out, since it would turn whole numbers into floats.
    result = x if _is_number(high, math.inf) else where(x >= high, high, x)
    return result if _is_number(low, -math.inf) else where(x <= low, low, result)


def _is_number(value: Any, number: float) -> bool:
    return isinstance(value, float | np.floating) and bool(value == number)
