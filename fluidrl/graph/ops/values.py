"""Where values come from (feeds, constants, noise, weights), and checks that all ops share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fluidrl.errors import BuildError
from fluidrl.graph.dtypes import DTYPES, dtype_name, is_float, promote
from fluidrl.graph.operand import Operand
from fluidrl.graph.parameter import ConstantArray, Parameter
from fluidrl.graph.program import Variable, current_program
from fluidrl.graph.sizes import Dim, FeedAxis, Shape, Size, describe

Value: TypeAlias = Operand | float | np.ndarray | np.generic
Number = bool | int | float | np.bool_ | np.integer | np.floating

# Paddle's CPU kernels stop at six axes.
MAX_RANK = 6
# Ops whose result holds only values that their one input holds.
REARRANGING = ("reshape", "transpose", "expand", "flip", "identity", "stop_gradient")


class _RoundedArray(ConstantArray):
    """A float32 constant that remembers the float64 values it was given."""

    def __init__(self, exact: np.ndarray) -> None:
        super().__init__(exact.astype("float32"))
        self.exact = exact.astype("float64")


def emit(
    kind: str,
    inputs: Sequence[Variable],
    sizes: Sequence[Size],
    dtype: str,
    equal_sizes: Sequence[tuple[Size, Size]] = (),
    **attrs: Any,
) -> Variable:
    """Record an op that has one result."""
    if len(sizes) > MAX_RANK:
        raise BuildError(f"{kind}: {describe(sizes)} has more than {MAX_RANK} axes.")
    for size in sizes:
        if isinstance(size, int) and size < 1:
            raise BuildError(
                f"{kind}: the result would have shape {describe(sizes)}, which is empty."
            )
    return current_program().record(kind, inputs, [(tuple(sizes), dtype)], attrs, equal_sizes)[0]


def is_value(value: Any) -> bool:
    return isinstance(value, Operand | Number | np.ndarray)


def number_dtype(number: Any) -> str:
    if isinstance(number, bool | np.bool_):
        return "bool"
    if isinstance(number, int | np.integer):
        return "int32" if -(2**31) <= number < 2**31 else "int64"
    return "float32"


def as_variable(value: Any) -> Variable:
    """A variable of the current program for a variable, weight, number or array."""
    if isinstance(value, Variable):
        current_program().require(value)
        return value
    if isinstance(value, Parameter):
        return value()
    if isinstance(value, float | np.floating):
        with np.errstate(over="ignore"):
            return emit("full", (), (1,), "float32", value=float(np.float32(value)), exact=value)
    if isinstance(value, Number):
        return full((1,), value, number_dtype(value))
    if isinstance(value, np.ndarray | list | tuple):
        array = np.atleast_1d(np.asarray(value))
        if array.dtype.kind in "biuf" and array.size:
            return _constant_array(array)()
    raise BuildError(f"Expected a variable, a number or an array, not {type(value).__name__}.")


def _constant_array(array: np.ndarray) -> ConstantArray:
    if array.dtype.kind == "f" and array.itemsize > 4:
        with np.errstate(over="ignore"):
            return _RoundedArray(array)
    if array.dtype.kind == "f":
        return ConstantArray(array.astype("float32"))
    if array.dtype.kind == "b":
        return ConstantArray(array.view("uint8") != 0)
    if int(array.max()) >= 2**63:
        raise BuildError(f"The constant {array.max()} cannot be held as int64.")
    return ConstantArray(array.astype(array.dtype.name if array.dtype.name in DTYPES else "int64"))


def _unrounded(x: Variable) -> Variable | None:
    """In float64, a number or array that became float32 only because no type was asked for."""
    moves = []
    while x.op.kind in (*REARRANGING, "slice"):
        moves.append(x.op)
        x = x.op.inputs[0]
    if "exact" in x.op.attrs:
        result = full(x.sizes, x.op.attrs["exact"], "float64")
    elif isinstance(weight := x.op.attrs.get("weight"), _RoundedArray):
        result = ConstantArray(weight.exact)()
    else:
        return None
    for op in reversed(moves):
        result = emit(op.kind, [result], op.outputs[0].sizes, "float64", op.equal_sizes, **op.attrs)
    return result


def as_float(value: Any) -> Variable:
    variable = as_variable(value)
    return cast(variable, promote(variable.dtype, "float32"))


def as_axis(axis: Any, rank: int, what: str) -> int:
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        raise BuildError(f"{what}: axis {axis!r} is out of range for a value with {rank} axes.")
    return int(axis) % rank


def as_axes(axes: Any, rank: int, what: str) -> tuple[int, ...]:
    listed = axes if isinstance(axes, Sequence) else [axes]
    result = tuple(as_axis(axis, rank, what) for axis in listed)
    if len(set(result)) != len(result):
        raise BuildError(f"{what}: the axes {list(listed)} repeat.")
    return result


def may_equal(left: Size, right: Size) -> bool:
    """Batch axes line up only with batch axes, and fixed lengths with the same length."""
    if isinstance(left, Dim) and isinstance(right, Dim) and left.atoms != right.atoms:
        return True
    return left == right


def shared_length(sizes: Sequence[Size]) -> Size:
    """The one to keep of lengths that must be equal: the first, unless another is ragged."""
    lods = current_program().lods
    return next((size for size in sizes if size in lods), sizes[0])


def data(name: str, shape: Sequence[int], dtype: Any) -> Variable:
    """Declare a feed. A length of -1 is taken from the array that is fed."""
    program = current_program()
    sizes = [
        Dim(1, (FeedAxis(name, axis),)) if size == -1 else size for axis, size in enumerate(shape)
    ]
    if name in program.feeds:
        earlier = program.feeds[name]
        if earlier.sizes == tuple(sizes) and earlier.dtype == dtype_name(dtype):
            return earlier
        raise BuildError(f"data: {earlier!r} is already declared with another shape or dtype.")
    variable = emit("data", (), sizes, dtype_name(dtype))
    program.rename(variable, name)
    program.feeds[name] = variable
    return variable


def full(sizes: Shape, value: Any, dtype: str) -> Variable:
    if not isinstance(value, Number):
        raise BuildError(f"A constant must be a number, not {type(value).__name__}.")
    try:
        with np.errstate(over="ignore"):
            stored = np.dtype(dtype).type(value).item()
    except (OverflowError, ValueError):
        stored = None
    if not is_float(dtype) and stored != value:
        raise BuildError(f"The constant {value!r} cannot be held as {dtype}.")
    return emit("full", (), sizes, dtype, value=stored)


def arange(count: Size) -> Variable:
    return emit("arange", (), (count,), "int64")


def length(size: Size, dtype: str) -> Variable:
    """An axis length as a value of shape `[1]`."""
    if isinstance(size, int):
        return full((1,), size, dtype)
    return cast(emit("length", (), (1,), "int64", size=size), dtype)


def noise(distribution: str, sizes: Shape, seed: int = 0) -> Variable:
    """Fresh float32 noise on each run: `uniform` in [0, 1), or standard `normal`."""
    return emit("noise", (), sizes, "float32", distribution=distribution, seed=seed)


def cast(value: Any, dtype: Any) -> Variable:
    x, name = as_variable(value), dtype_name(dtype)
    if x.dtype == "float32" != name and (exact := _unrounded(x)) is not None:
        x = exact
    return x if x.dtype == name else emit("cast", [x], x.sizes, name)


def identity(x: Variable) -> Variable:
    """The same value as a variable of its own, with its own name and `stop_gradient`."""
    return emit("identity", [x], x.sizes, x.dtype)


def write(weight: Parameter, value: Any) -> Variable:
    """Store a value in a weight. Ops recorded later see it; those recorded earlier do not."""
    x = as_variable(value)
    if x.sizes != weight.shape:
        raise BuildError(f"Cannot assign shape {describe(x.sizes)} to {weight!r}.")
    if is_float(x.dtype) and not is_float(weight.dtype):
        raise BuildError(f"Cannot assign {x.dtype} to {weight!r}; cast it first.")
    return current_program().write(weight, cast(x, weight.dtype))
