"""The native executor, behind fluid's start-up programs, scopes and readers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fluidrl import runtime
from fluidrl.errors import FeedError, IndexRangeError
from fluidrl.legacy.arrays import numberlike
from fluidrl.legacy.fluid.compiler import CompiledProgram
from fluidrl.legacy.fluid.core import LoDTensor, Scope, StoredTensor, global_scope, scope_guard
from fluidrl.legacy.fluid.exported import ExportedProgram
from fluidrl.legacy.fluid.feeds import loosened
from fluidrl.legacy.fluid.framework import Program, default_main_program
from fluidrl.legacy.fluid.weights import require_in_scope, start
from fluidrl.legacy.unsupported import unsupported, unsupported_names

__all__ = ["Executor", "ParallelExecutor", "global_scope", "scope_guard"]


class Executor:
    """`FLUIDRL_BACKEND` chooses the back end. Any place means the CPU."""

    def __init__(self, place: Any = None) -> None:
        self.place = place
        self.native = runtime.Executor()

    def run(
        self,
        program: Any = None,
        feed: Any = None,
        fetch_list: Sequence[Any] | None = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        return_merged: bool = True,
        use_prune: bool = False,
    ) -> list[Any]:
        if type(program) is not Program:
            if isinstance(program, ExportedProgram):
                return program.run(_merged(feed), fetch_list)
            program = _source(program)
        if use_prune or not return_merged:
            raise unsupported("use_prune or return_merged=False", "Use clone(for_test=True).")
        scope = scope or global_scope()
        if program.ready_in is not scope and not _prepare(program, scope, fetch_list):
            return []
        if type(feed) is not dict:
            feed = _merged(feed)
        for reader in program.readers:
            feed = reader.completed(feed)
        results = None
        if not program.has_loose_feeds:
            try:
                results = self.native.run(program, feed, fetch_list, return_numpy)
            except IndexRangeError:
                raise
            except FeedError:
                pass
        if results is None:
            fitted = loosened(program, feed)
            results = self.native.run(program, fitted, _flat(fetch_list), return_numpy)
            program.has_loose_feeds = True
        return [numberlike(result) for result in results]

    def close(self) -> None:
        """An executor holds nothing that needs to be released."""


def _source(program: Any) -> Program:
    if program is None:
        return default_main_program()
    source = program.program if isinstance(program, CompiledProgram) else program
    if not isinstance(source, Program):
        raise FeedError(f"Expected a fluid.Program to run, not {type(source).__name__}.")
    return source


def _prepare(program: Program, scope: Scope, fetch_list: Any) -> bool:
    """Do a start-up program's work, and say whether there is anything more to run."""
    if program.initializers:
        start(program, scope)
    if not program.ops and not fetch_list:
        return False
    require_in_scope(program.parameters(), scope)
    program.ready_in = scope
    return True


def _flat(fetch_list: Any) -> Any:
    """An entry may itself be a list, such as all that an algorithm's `learn` returned."""
    if not isinstance(fetch_list, list | tuple):
        return fetch_list
    return [x for item in fetch_list for x in (item if isinstance(item, list | tuple) else [item])]


def _merged(feed: Any) -> Any:
    """A list holds one feed for each device; together they are the batch."""
    if isinstance(feed, list | tuple) and feed and all(isinstance(x, Mapping) for x in feed):
        if len(feed) == 1:
            return feed[0]
        return {name: _joined([part[name] for part in feed]) for name in feed[0]}
    if not isinstance(feed, Mapping | None):
        raise FeedError(f"feed must be a dict of arrays by name, not {type(feed).__name__}.")
    return feed or {}


def _joined(parts: Sequence[Any]) -> np.ndarray | LoDTensor:
    rows = np.concatenate([np.asarray(part) for part in parts])
    if not all(isinstance(part, LoDTensor) and part.lod() for part in parts):
        return rows
    return LoDTensor(rows, np.concatenate([part.lengths() for part in parts]))


class ParallelExecutor:
    """Runs one program, as on a single device."""

    device_count = 1

    def __init__(
        self,
        use_cuda: bool,
        loss_name: str | None = None,
        main_program: Program | None = None,
        share_vars_from: ParallelExecutor | None = None,
        exec_strategy: Any = None,
        build_strategy: Any = None,
        num_trainers: int = 1,
        trainer_id: int = 0,
        scope: Scope | None = None,
    ) -> None:
        if num_trainers != 1:
            raise unsupported("ParallelExecutor with several trainers")
        self.program, self._executor = _source(main_program), Executor()
        self._scope: Scope = share_vars_from._scope if share_vars_from else scope or global_scope()

    def run(
        self,
        fetch_list: Sequence[Any],
        feed: Any = None,
        feed_dict: Any = None,
        return_numpy: bool = True,
    ) -> list[Any]:
        given, scope = feed_dict if feed is None else feed, self._scope
        return self._executor.run(
            self.program, given, fetch_list, scope=scope, return_numpy=return_numpy
        )

    def drop_local_exe_scopes(self) -> None:
        """A run leaves no temporary values behind."""


def as_numpy(tensor: Any) -> Any:
    return [as_numpy(item) for item in tensor] if isinstance(tensor, list) else np.array(tensor)


def _fetch_var(
    name: str, scope: Scope | None = None, return_numpy: bool = True
) -> np.ndarray | StoredTensor:
    """A copy of the weight of this name, or else a handle that can `set` it."""
    tensor = (scope or global_scope()).var(name)
    return np.array(tensor) if return_numpy else tensor


__getattr__ = unsupported_names(__name__)
