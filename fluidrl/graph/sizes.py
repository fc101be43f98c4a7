"""Axis lengths that are known only at run time, such as the batch size.

A length is an `int` or a `Dim`: a whole factor times a product of atoms. An atom is an axis of a
feed, or a sum, quotient, minimum or maximum of two lengths. Products have one normal form, so
`B * 4` from a reshape equals `4 * B` from a concatenation.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")


class FeedAxis(NamedTuple):
    feed: str
    axis: int


@dataclass(frozen=True)
class Formula:
    kind: str
    left: Size
    right: Size


@dataclass(frozen=True)
class Dim:
    factor: int
    atoms: tuple[FeedAxis | Formula, ...]

    def __mul__(self, other: Size) -> Size:
        factor, atoms = _parts(other)
        return _monomial(self.factor * factor, self.atoms + atoms)

    def __add__(self, other: Size) -> Size:
        factor, atoms = _parts(other)
        if atoms == self.atoms:
            return _monomial(self.factor + factor, atoms)
        return self if other == 0 else _formula("add", self, other)

    def __sub__(self, other: Size) -> Size:
        return self + other * -1

    def __rsub__(self, other: Size) -> Size:
        return self * -1 + other

    __rmul__ = __mul__
    __radd__ = __add__


Size: TypeAlias = int | Dim
Shape: TypeAlias = tuple[Size, ...]


def _parts(size: Size) -> tuple[int, tuple[FeedAxis | Formula, ...]]:
    return (size.factor, size.atoms) if isinstance(size, Dim) else (size, ())


def _monomial(factor: int, atoms: Iterable[FeedAxis | Formula]) -> Size:
    ordered = tuple(sorted(atoms, key=repr))
    return Dim(factor, ordered) if ordered and factor else factor


def _formula(kind: str, left: Size, right: Size) -> Size:
    if isinstance(left, int) and isinstance(right, int):
        return _ON_INTEGERS[kind](left, right)
    return Dim(1, (Formula(kind, left, right),))


def product(sizes: Iterable[Size]) -> Size:
    return functools.reduce(operator.mul, sizes, 1)


def total(sizes: Iterable[Size]) -> Size:
    return functools.reduce(operator.add, sizes, 0)


def quotient(dividend: Size, divisor: Size) -> Size:
    """Floor division, with common factors cancelled."""
    (top, top_atoms), (bottom, bottom_atoms) = _parts(dividend), _parts(divisor)
    above, below = list(top_atoms), []
    for atom in bottom_atoms:
        if atom in above:
            above.remove(atom)
        else:
            below.append(atom)
    common = math.gcd(top, bottom)
    left, right = _monomial(top // common, above), _monomial(bottom // common, below)
    return left if right == 1 else _formula("floordiv", left, right)


def slice_bound(position: int, length: Size) -> Size:
    """Where a Python slice bound falls on an axis."""
    if position == 0:
        return 0
    if position >= 2**31 - 1:
        return length
    if position < 0:
        return _formula("max", length + position, 0)
    return _formula("min", length, position)


def fold(
    size: Size,
    axis: Callable[[FeedAxis], T],
    constant: Callable[[int], T],
    rules: Mapping[str, Callable[[T, T], T]],
) -> T:
    """Compute a length in any arithmetic: integers, Paddle values or C text."""
    factor, atoms = _parts(size)
    terms = [] if factor == 1 and atoms else [constant(factor)]
    for atom in atoms:
        if isinstance(atom, FeedAxis):
            terms.append(axis(atom))
        else:
            sides = (fold(side, axis, constant, rules) for side in (atom.left, atom.right))
            terms.append(rules[atom.kind](*sides))
    return functools.reduce(rules["mul"], terms)


_ON_INTEGERS: dict[str, Callable[[Any, Any], Any]] = {
    "mul": operator.mul,
    "add": operator.add,
    "floordiv": operator.floordiv,
    "min": min,
    "max": max,
}
_ON_SIZES: dict[str, Callable[[Any, Any], Any]] = {
    **_ON_INTEGERS,
    "floordiv": quotient,
    "min": functools.partial(_formula, "min"),
    "max": functools.partial(_formula, "max"),
}


def evaluate(size: Size, axes: Mapping[FeedAxis, int]) -> int:
    # Not through `fold`: a ragged program has new lengths at nearly every run.
    if isinstance(size, int):
        return size
    value = size.factor
    for atom in size.atoms:
        if isinstance(atom, FeedAxis):
            value *= axes[atom]
        else:
            value *= _ON_INTEGERS[atom.kind](evaluate(atom.left, axes), evaluate(atom.right, axes))
    return value


def substitute(size: Size, replace: Callable[[FeedAxis], Size]) -> Size:
    return size if isinstance(size, int) else fold(size, replace, int, _ON_SIZES)


def feed_axes(size: Size) -> Iterator[FeedAxis]:
    for atom in _parts(size)[1]:
        if isinstance(atom, FeedAxis):
            yield atom
        else:
            yield from feed_axes(atom.left)
            yield from feed_axes(atom.right)


def as_feed_axis(size: Size) -> FeedAxis | None:
    """The feed axis that `size` is exactly, if there is one."""
    factor, atoms = _parts(size)
    only = atoms[0] if factor == 1 and len(atoms) == 1 else None
    return only if isinstance(only, FeedAxis) else None


def describe(shape: Iterable[Size | None]) -> str:
    """`[B, 4]`, with B for every length that is known only at run time."""
    names = ("?" if size is None else "B" if isinstance(size, Dim) else str(size) for size in shape)
    return f"[{', '.join(names)}]"
