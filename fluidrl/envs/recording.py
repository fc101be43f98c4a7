"""Records the methods of a `ProgramEnv` as its two programs, and refuses what does not fit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from fluidrl.envs.params import PREFIX, param_feeds, unknown_name
from fluidrl.errors import BuildError, FeedError
from fluidrl.graph import Program, Variable, current_program, ops, program_guard, seeded
from fluidrl.graph.dtypes import DTYPES, is_float
from fluidrl.graph.ops.values import Number
from fluidrl.graph.sizes import Dim, as_feed_axis, describe
from fluidrl.loop.sources.program import INFO, EnvPrograms, Stage
from fluidrl.spaces.actions import action_counts
from fluidrl.spaces.layout import MASK, ObservationLayout

STATE = "state"
Named = dict[str, Variable]
_ACTION_SPACES = spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary | spaces.Box


def action_dtype(space: Space) -> str:
    """The type in which `build_step` gets actions, which is the loop's too."""
    dtype = np.dtype(space.dtype)
    return "int64" if dtype.kind != "f" else "float64" if dtype.itemsize > 4 else "float32"


def as_state(carried: Mapping[str, Any]) -> Any:
    """The state as `build_reset` gave it: one value, or a dict of them."""
    if STATE in carried:
        return carried[STATE]
    return {name.partition(".")[2]: x for name, x in carried.items() if name.startswith(STATE)}


def from_state(state: Any) -> dict[str, Any]:
    """The inverse of `as_state`."""
    if isinstance(state, Mapping):
        return {f"{STATE}.{name}": value for name, value in state.items()}
    return {STATE: state}


def record(env: Any) -> EnvPrograms:
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), Space):
            raise BuildError(f"{type(env).__name__} must declare its {name}, a Gymnasium space.")
    if not isinstance(env.action_space, _ACTION_SPACES):
        raise BuildError(
            "A ProgramEnv takes Discrete, MultiDiscrete, MultiBinary or Box actions, not "
            f"{env.action_space}."
        )
    # Making an environment uses up none of the process's seed. Each reset seeds the noise.
    with seeded(0):
        with program_guard(_new_program()):
            reset, state = _record_reset(env)
        with program_guard(_new_program()):
            step = _record_step(env, state)
    return EnvPrograms(reset, step, [*state, "elapsed"], env.backend)


def _new_program() -> Program:
    program = Program()
    # Its clones then leave the process's seed alone too.
    program.random_seed = 1
    return program


class _Declared(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(unknown_name("parameter", name, vars(self)))


def _declare_params(env: Any) -> _Declared:
    feeds = param_feeds(env.params).items()
    return _Declared(**{x.removeprefix(PREFIX): ops.data(x, a.shape, a.dtype) for x, a in feeds})


def _declare_like(state: Named) -> Named:
    return {name: ops.data(name, value.shape, value.dtype) for name, value in state.items()}


def _stage(outputs: Named) -> Stage:
    # Two names may stand for one variable, and each needs a result of its own.
    return Stage(current_program(), {name: ops.identity(x) for name, x in outputs.items()})


def _record_reset(env: Any) -> tuple[Stage, Named]:
    ended, params = ops.data("ended", [-1], "bool"), _declare_params(env)
    with _checking("build_reset"):
        given = env.build_reset(ops.full(ended.sizes, 0, "float64"), params)
        if isinstance(given, Mapping) and not (given and all(isinstance(x, str) for x in given)):
            raise _MisfitError(f"a state with the names {list(given)}. It needs some, as strings")
        fresh = {name: _batch(name, value) for name, value in from_state(given).items()}
    old = _declare_like(fresh)
    outputs = {name: ops.where(ended, fresh[name], old[name]) for name in fresh}
    outputs["elapsed"] = ops.where(ended, 0, ops.data("elapsed", [-1], "int64"))
    return _stage(outputs | _frames(env, fresh, params)), fresh


def _record_step(env: Any, like: Named) -> Stage:
    state, params, space = _declare_like(like), _declare_params(env), env.action_space
    action = ops.data("action", [-1, *(space.shape or ())], action_dtype(space))
    elapsed = ops.data("elapsed", [-1], "int64") + 1
    with _checking("build_step"):
        given = env.build_step(as_state(state), action, params)
        if not isinstance(given, tuple) or len(given) not in (3, 4):
            raise _MisfitError("no tuple of state, reward, terminated and perhaps info")
        following = _next_state(given[0], like)
        reward, terminated = (
            ops.full(elapsed.sizes, x, np.result_type(x).name) if isinstance(x, Number) else x
            for x in given[1:3]
        )
        reward = ops.cast(_batch("reward", reward, ()), "float64")
        if _batch("terminated", terminated, ()).dtype != "bool":
            raise _MisfitError(f"terminated as {terminated.dtype}, and not as bool")
        info = _info(given[3] if len(given) == 4 else {})
    truncated = elapsed >= ops.data("limit", [1], "int64")
    ended = terminated | truncated
    outputs = {"elapsed": elapsed, "reward": reward, "terminated": terminated}
    any_ended = ops.reduce("max", ops.cast(ended, "int64"), None, True)
    outputs |= {"truncated": truncated, "ended": ended, "any_ended": any_ended}
    return _stage(following | outputs | info | _frames(env, following, params))


def _next_state(given: Any, like: Named) -> Named:
    named, result = from_state(given), {}
    if named.keys() != like.keys():
        raise _MisfitError(f"{', '.join(named)}, but build_reset gave {', '.join(like)}")
    for name, wanted in like.items():
        value = _batch(name, named[name], wanted.shape[1:])
        kinds = is_float(value.dtype), is_float(wanted.dtype)
        if not all(kinds) and (any(kinds) or not np.can_cast(value.dtype, wanted.dtype)):
            raise _MisfitError(
                f"{name} as {value.dtype}, but build_reset gave {wanted.dtype}. "
                f'Convert it with .astype("{wanted.dtype}")'
            )
        result[name] = ops.cast(value, wanted.dtype)
    return result


def _info(given: Any) -> Named:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise _MisfitError("an info that is no dict of values by name")
    if MASK in given:
        raise _MisfitError(f"info[{MASK!r}]. Give it in build_mask, so that a reset has it too")
    return {INFO + name: _batch(f"info[{name!r}]", value) for name, value in given.items()}


def _frames(env: Any, state: Named, params: _Declared) -> Named:
    frames = {}
    with _checking("build_observation"):
        observation = env.build_observation(as_state(state), params)
        for leaf in ObservationLayout(env.observation_space).leaves:
            try:
                # Indexing a variable would pick rows, and not parts.
                is_nested = isinstance(observation, Mapping | Sequence)
                part = leaf.pick(observation if is_nested or not leaf.path else None)
            except FeedError:
                raise _MisfitError(f"no {leaf.name}, which observation_space has") from None
            frames[leaf.name] = _observed(_batch(leaf.name, part, leaf.shape), leaf)
    with _checking("build_mask"):
        if (mask := env.build_mask(as_state(state), params)) is not None:
            if not (counts := action_counts(env.action_space)):
                raise _MisfitError("a mask, which needs Discrete or MultiDiscrete actions")
            if _batch("the mask", mask, (sum(counts),)).dtype != "bool":
                raise _MisfitError(f"the mask as {mask.dtype}, and not as bool")
            frames[MASK] = ops.cast(mask, "float32")
    return frames


def _observed(value: Variable, leaf: Any) -> Variable:
    """In the type of its space, or the nearest that programs have."""
    wanted = np.dtype(leaf.space.dtype)
    nearest = "float32" if wanted.kind == "f" else "int64"
    dtype = wanted.name if wanted.name in DTYPES else nearest
    if not is_float(dtype) and not np.can_cast(value.dtype, dtype):
        raise _MisfitError(f"{leaf.name} as {value.dtype}, but its space holds {wanted}. Cast it")
    return ops.cast(value, dtype)


class _MisfitError(Exception):
    """What a method returned, as the end of a sentence."""


def _batch(name: str, value: Any, shape: tuple[int, ...] | None = None) -> Variable:
    """Require a variable with a row for each environment, and rows of a fixed shape."""
    if not isinstance(value, Variable):
        raise _MisfitError(f"{name} as a {type(value).__name__}, and not as a variable")
    current_program().require(value)
    has_rows = value.ndim and as_feed_axis(value.sizes[0]) and -1 not in value.shape[1:]
    if not has_rows or shape not in (None, value.shape[1:]):
        wanted = "[B, ...]" if shape is None else f"[{', '.join(map(str, ('B', *shape)))}]"
        raise _MisfitError(
            f"{name} of shape {describe(value.sizes)}. It must be {wanted}, with a row for each "
            "environment"
        )
    return value


@contextmanager
def _checking(method: str) -> Iterator[None]:
    """Name the method at fault, and require its ops to be pure and to keep the rows apart."""
    program = current_program()
    start = len(program.ops)
    try:
        yield
    except _MisfitError as misfit:
        raise BuildError(f"{method} returned {misfit}.") from None
    if program.is_staged:
        raise BuildError(f"{method} uses sequences or an RNN loop. Unroll it with Python's `for`.")
    for op in program.ops[start:]:
        given, made = (
            any(isinstance(size, Dim) for value in values for size in value.sizes)
            for values in (op.inputs, op.outputs)
        )
        if op.kind == "write":
            problem = "writes a weight. Keep whatever changes in the state"
        elif op.kind == "noise" and not made:
            problem = "draws one noise for all environments. Use layers.uniform_like or its kin"
        elif given and not made:
            problem = f"mixes the environments: {op.kind} goes over the batch axis"
        else:
            continue
        raise BuildError(f"{method}, at {op.location}, {problem}.")
