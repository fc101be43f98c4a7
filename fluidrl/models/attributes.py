"""Finding the weights and programs that an object holds, by attribute path."""

from __future__ import annotations

import functools
import types
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from fluidrl.graph import Parameter, Program, Variable
from fluidrl.graph.initializer import Initializer
from fluidrl.graph.optimizer import Optimizer
from fluidrl.models.captures import captures, class_members, function_of

T = TypeVar("T")

_ATOMS = (str, int, float, bytes, type(None), np.ndarray, np.generic)
_FUNCTIONS = (types.FunctionType, types.MethodType)
_SEQUENCES = (list, tuple, deque)
_DEEPEST = 64
LEDGER = "_weight_ledger"


class Unsearched:
    """Base of what is saved apart from an agent, even if the agent keeps it in an attribute."""


_NOT_SEARCHED = (
    *(type, types.ModuleType, Unsearched),
    *(Parameter, Program, Variable, Initializer, Optimizer),
)


class ModelOwner:
    """Base of algorithms and agents. A model that refers back to one does not hold its weights."""


class WeightHolder:
    """Base of models. In one, the search also follows functions, slots and the class."""

    owns_what_it_uses: ClassVar[bool] = True


@dataclass
class Ledger:
    """The weights of a model that its attributes cannot hold."""

    is_copy: bool = False
    # A copy's own weight for each that its code names as a global, or through a class.
    stand_ins: dict[Parameter, Parameter] = field(default_factory=dict)
    # The weights of layers that its methods make, by path.
    made: dict[str, Parameter] = field(default_factory=dict)
    # The line that made each weight inside a method, by path.
    lines: dict[str, str] = field(default_factory=dict)
    # For a method that makes layers, the model's other methods through which it is called.
    callers: dict[str, tuple[str, ...]] = field(default_factory=dict)


def stand_in(model: object, weight: Any) -> Any:
    ledger = vars(model).get(LEDGER)
    if ledger is None or not isinstance(weight, Parameter):
        return weight
    return ledger.stand_ins.get(weight, weight)


class Place(NamedTuple):
    """Where the search met a value."""

    path: str
    value: Any
    # The models on the way there, outermost first.
    models: tuple[Any, ...]
    # Whether the way leads through a class or a module, which a copy of the model shares.
    is_shared: bool = False
    depth: int = 0


def find(
    root: object, kind: type[T], *, enter_owners: bool = True, attributes_only: bool = False
) -> dict[str, T]:
    """Each `kind` that is reachable from `root`, once, under its first path in sorted order.

    The search enters attributes, lists, tuples and dicts: `alg.models.0.head.weight`. What a model
    reaches only through code comes after all that, so it never renames a weight.
    `attributes_only` leaves that out, and class attributes too.
    """
    found: dict[str, T] = {}
    known = set()
    for path, value, models, _, _ in walk(root, enter_owners, attributes_only):
        if isinstance(value, kind) and value is not root:
            for model in reversed(models):
                value = stand_in(model, value)
            if id(value) not in known:
                known.add(id(value))
                while path in found:
                    path += "'"
                found[path] = value
    return found


def reached_weights(value: object) -> set[Parameter]:
    """The weights that a model would gain by keeping `value` in an attribute."""
    holder = WeightHolder()
    vars(holder)["value"] = value
    return set(find(holder, Parameter, enter_owners=False).values())


def walk(root: object, enter_owners: bool = False, attributes_only: bool = False) -> list[Place]:
    places: list[Place] = []
    # The values are kept, so that no id is used again.
    seen: dict[Any, Any] = {}
    holders: deque[Place] = deque()

    def visit(place: Place, through_code: bool) -> None:
        path, value, models, is_shared, depth = place
        key: Any = id(value)
        if through_code:
            # A model's code may name its own target, whose weights are not its own.
            if isinstance(value, ModelOwner) or any(type(value) is type(x) for x in models):
                return
            if isinstance(value, types.MethodType):
                key = id(value.__func__), id(value.__self__)
            key = key, is_shared, *map(id, models)
        if key in seen:
            return
        seen[key] = value
        places.append(place)
        if isinstance(value, _NOT_SEARCHED) or depth > _DEEPEST:
            return
        if isinstance(value, ModelOwner) and depth and not enter_owners:
            return
        is_model = isinstance(value, WeightHolder) and value.owns_what_it_uses
        if is_model and not attributes_only:
            models = (*models, value)
        elif isinstance(value, ModelOwner):
            models = ()
        prefix = f"{path}." if depth else ""
        if models and (is_model or not _is_plain(type(value))):
            holders.append(Place(prefix, value, models, is_shared, depth))
        for name, child in _children(value, is_model and not attributes_only):
            if not isinstance(child, _ATOMS):
                visit(Place(f"{prefix}{name}", child, models, is_shared, depth + 1), through_code)

    visit(Place("", root, ()), False)
    while holders:
        prefix, holder, models, is_shared, depth = holders.popleft()
        home = type(models[-1]).__module__.partition(".")[0]
        for name, child, shared in _reached_by_code(holder, home):
            if not isinstance(child, _ATOMS):
                visit(Place(prefix + name, child, models, is_shared or shared, depth + 1), True)
    return places


def _is_plain(kind: type) -> bool:
    """Whether all that such an object holds is in its items and attributes, as with a layer."""
    return kind in (*_SEQUENCES, dict) or kind.__module__.startswith("fluidrl.")


def class_attributes(holder: object) -> dict[str, Any]:
    """The values that it gets from its class, but for a register of the instances."""
    members = dict(reversed(class_members(type(holder))))
    return {
        name: value
        for name, value in members.items()
        if not isinstance(value, _ATOMS)
        and not hasattr(type(value), "__get__")
        and not any(isinstance(item, type(holder)) for _, item in _items(value))
    }


def _items(holder: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(holder, _SEQUENCES):
        return enumerate(holder)
    return holder.items() if isinstance(holder, Mapping) else ()


def _children(holder: Any, with_class: bool) -> Iterable[tuple[Any, Any]]:
    if isinstance(holder, _SEQUENCES):
        return enumerate(holder)
    if isinstance(holder, (*_FUNCTIONS, Ledger)):
        return ()
    mapping = holder if isinstance(holder, Mapping) else getattr(holder, "__dict__", {})
    if with_class:
        mapping = {**class_attributes(holder), **mapping}
    entries = [entry for entry in mapping.items() if not isinstance(entry[1], _ATOMS)]
    return sorted(entries, key=lambda entry: str(entry[0])) if len(entries) > 1 else entries


def _reached_by_code(holder: Any, home: str) -> Iterator[tuple[str, Any, bool]]:
    """Names and values, and whether a copy of the holder would share the value."""
    if isinstance(holder, types.FunctionType):
        yield from captures(holder, home, ModelOwner)
    elif isinstance(holder, types.MethodType):
        if isinstance(holder.__func__, types.FunctionType) and _may_apply_layers(holder):
            function = getattr(holder.__func__, "unwatched", holder.__func__)
            yield from captures(function, home, ModelOwner, holder.__self__)
    elif isinstance(holder, functools.partial):
        parts = [("func", holder.func), *enumerate(holder.args), *sorted(holder.keywords.items())]
        yield from ((str(name), part, False) for name, part in parts)
    elif isinstance(holder, set | frozenset):
        # A larger set has another order in each copy and each process.
        yield from (("0", item, False) for item in holder if len(holder) == 1)
    else:
        for name, member in class_members(type(holder)):
            if isinstance(member, types.MemberDescriptorType):
                yield name, getattr(holder, name, None), False
            elif function := function_of(member):
                for named, value, _ in captures(
                    getattr(function, "unwatched", function), home, ModelOwner
                ):
                    yield f"{name}.{named}", value, True
        yield from ((name, value, True) for name, value in class_attributes(holder).items())
        if isinstance(holder, WeightHolder) and (ledger := vars(holder).get(LEDGER)):
            yield from ((path, ledger.made[path], False) for path in sorted(ledger.made))


def _may_apply_layers(method: types.MethodType) -> bool:
    """False for `other.get_weights` and its kin."""
    return method.__func__.__module__ != "fluidrl.models.model"
