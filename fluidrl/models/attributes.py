"""Finding the weights and programs that an object holds, by attribute path."""

from __future__ import annotations

import types
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from fluidrl.graph import Parameter, Program, Variable
from fluidrl.graph.initializer import Initializer
from fluidrl.graph.optimizer import Optimizer

T = TypeVar("T")

_ATOMS = (str, int, float, bytes, type(None), np.ndarray, np.generic)
_NOT_SEARCHED = (
    *(type, types.ModuleType, types.FunctionType, types.MethodType),
    *(Parameter, Program, Variable, Initializer, Optimizer),
)
_DEEPEST = 64


class ModelOwner:
    """Base of algorithms and agents. A model that refers back to one does not hold its weights."""


def find(root: object, kind: type[T], *, enter_owners: bool = True) -> dict[str, T]:
    """Each `kind` that is reachable from `root`, once, under its first path in sorted order.

    The search enters attributes, lists, tuples and dicts: `alg.models.0.head.weight`.
    """
    found: dict[str, T] = {}
    seen = {id(root)}

    def search(holder: object, prefix: str, depth: int) -> None:
        for name, child in _children(holder):
            if isinstance(child, _ATOMS) or id(child) in seen:
                continue
            seen.add(id(child))
            if isinstance(child, kind):
                path = prefix + name
                while path in found:
                    path += "'"
                found[path] = child
            elif isinstance(child, _NOT_SEARCHED) or depth == _DEEPEST:
                continue
            elif enter_owners or not isinstance(child, ModelOwner):
                search(child, f"{prefix}{name}.", depth + 1)

    search(root, "", 0)
    return found


def _children(holder: Any) -> Iterator[tuple[str, Any]]:
    entries: Iterable[tuple[Any, Any]]
    if isinstance(holder, list | tuple | deque):
        entries = enumerate(holder)
    else:
        mapping = holder if isinstance(holder, Mapping) else getattr(holder, "__dict__", {})
        entries = sorted(mapping.items(), key=lambda entry: str(entry[0]))
    return ((str(name), child) for name, child in entries)
