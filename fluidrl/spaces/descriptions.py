"""Gymnasium spaces as JSON, and the space of stacked frames."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from fluidrl.errors import SettingsError
from fluidrl.spaces.actions import LEAVES, is_real, whole_range
from fluidrl.spaces.nesting import leaves_of
from fluidrl.storage.checks import reading


def unsupported(space: Space) -> SettingsError:
    """The error for a space with no fixed array form."""
    return SettingsError(
        f"{type(space).__name__} spaces are not supported. Wrap the environment so that it uses "
        "Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict."
    )


def _bound_to_json(bound: np.ndarray) -> Any:
    # An image's bounds are one number, and strict JSON has no infinity.
    values = bound.ravel()
    if values.size and (values == values[0]).all():
        values = values[:1]
    return [str(value) if abs(value) == np.inf else value for value in values.tolist()]


def _bound_from_json(values: list[Any], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    bound = np.array([float(v) if isinstance(v, str) else v for v in values], dtype)
    return np.full(shape, bound[0], dtype) if bound.size == 1 else bound.reshape(shape)


def as_seen(space: Space) -> Space:
    """Mark a space whose range is only what a log has shown of a real one."""
    for _, leaf in leaves_of(space):
        leaf.is_seen = True
    return space


def was_seen_in(space: Space, real: Space) -> bool:
    """Whether `space` is marked so, and `real` has every value of it."""

    def bounds(leaf: Any) -> np.ndarray:
        return np.array([leaf.low, leaf.high] if is_real(leaf) else whole_range(leaf), np.float32)

    def fits(ours: Any, theirs: Any) -> bool:
        if not hasattr(ours, "is_seen") or not isinstance(theirs, LEAVES):
            return False
        if is_real(ours) != is_real(theirs) or ours.shape != theirs.shape:
            return False
        (low, high), (least, most) = bounds(ours), bounds(theirs)
        return bool(((least <= low) & (high <= most)).all())

    own, others = dict(leaves_of(space)), dict(leaves_of(real))
    return own.keys() == others.keys() and all(fits(own[path], others[path]) for path in own)


def space_to_json(space: Space) -> dict[str, Any]:
    """Describe a space with JSON values only."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[k, space_to_json(s)] for k, s in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [space_to_json(part) for part in space.spaces]}
    fields: dict[str, Any]
    if isinstance(space, spaces.Box):
        bounds = {"low": _bound_to_json(space.low), "high": _bound_to_json(space.high)}
        fields = {"type": "Box", "shape": list(space.shape), **bounds}
    elif isinstance(space, spaces.Discrete):
        fields = {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    elif isinstance(space, spaces.MultiDiscrete):
        fields = {"type": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
    elif isinstance(space, spaces.MultiBinary):
        fields = {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    else:
        raise unsupported(space)
    return {**fields, "dtype": str(space.dtype)} | (
        {"seen": True} if hasattr(space, "is_seen") else {}
    )


def space_from_json(data: dict[str, Any]) -> Space:
    """Rebuild the space that `space_to_json` described."""
    with reading("space"):
        kind = data["type"]
        if data.get("seen"):
            return as_seen(space_from_json(data | {"seen": False}))
        if kind == "Dict":
            return spaces.Dict([(key, space_from_json(part)) for key, part in data["spaces"]])
        if kind == "Tuple":
            return spaces.Tuple([space_from_json(part) for part in data["spaces"]])
        dtype: Any = np.dtype(data["dtype"])
        if kind == "Box":
            shape = tuple(data["shape"])
            low, high = (_bound_from_json(data[end], shape, dtype) for end in ("low", "high"))
            return spaces.Box(low, high, shape, dtype)
        if kind == "Discrete":
            # Gymnasium 1.1 has no dtype argument here.
            typed = {} if dtype == np.int64 else {"dtype": dtype}
            return spaces.Discrete(data["n"], start=data["start"], **typed)
        if kind == "MultiDiscrete":
            return spaces.MultiDiscrete(data["n"], dtype, start=data["start"])
        if kind == "MultiBinary":
            return spaces.MultiBinary(data["n"])
        raise ValueError(f"{kind!r} is not a kind of space")


def stack_space(space: Space, frames: int) -> Space:
    """The space of the last `frames` observations: each leaf gains a first axis, oldest first."""
    if frames == 1:
        return space

    def repeat(value: Any) -> np.ndarray:
        return np.repeat(np.asarray(value)[None], frames, axis=0)

    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, stack_space(part, frames)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([stack_space(part, frames) for part in space.spaces])
    if isinstance(space, spaces.Box):
        dtype: Any = space.dtype
        return spaces.Box(repeat(space.low), repeat(space.high), dtype=dtype)
    if isinstance(space, spaces.Discrete):
        return spaces.MultiDiscrete(repeat(space.n), start=repeat(space.start))
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(repeat(space.nvec), start=repeat(space.start))
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiBinary((frames, *space.shape))
    raise unsupported(space)
