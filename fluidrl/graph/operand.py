"""Python's operators on variables and parameters."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from fluidrl.errors import BuildError

if TYPE_CHECKING:
    from fluidrl.graph.program import Variable


def _ops() -> ModuleType:
    # The ops are written in terms of the classes that inherit from Operand.
    from fluidrl.graph import ops

    return ops


def _binary(kind: str) -> Callable[[Any, Any], Variable]:
    return lambda self, other: _ops().binary(kind, self, other)


def _reflected(kind: str) -> Callable[[Any, Any], Variable]:
    return lambda self, other: _ops().binary(kind, other, self)


class Operand:
    # Makes `array * variable` defer to the variable.
    __array_ufunc__ = None

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _binary("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _binary("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _binary("power"), _reflected("power")
    __lt__, __le__ = _binary("less_than"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater_than"), _binary("greater_equal")
    __and__, __or__ = _binary("logical_and"), _binary("logical_or")

    def __eq__(self, other: Any) -> Any:
        return _ops().binary("equal", self, other) if _ops().is_value(other) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return _ops().binary("not_equal", self, other) if _ops().is_value(other) else NotImplemented

    __hash__ = object.__hash__

    def __neg__(self) -> Variable:
        return self * -1

    def __abs__(self) -> Variable:
        return _ops().unary("abs", self)

    def __invert__(self) -> Variable:
        return _ops().unary("logical_not", self)

    def __matmul__(self, other: Any) -> Variable:
        return _ops().matmul(self, other)

    def __getitem__(self, key: Any) -> Variable:
        return _ops().identity(_ops().subscript(self, key))

    def astype(self, dtype: Any) -> Variable:
        return _ops().identity(_ops().cast(self, dtype))

    def __bool__(self) -> bool:
        raise BuildError(
            "A variable has no truth value while its program is being built. "
            "Choose between values with layers.where."
        )

    def __iter__(self) -> NoReturn:
        raise TypeError("A variable cannot be iterated; use layers.split or layers.unstack.")
