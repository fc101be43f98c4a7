"""Turns C into shared libraries: from the cache, or by compilers that work side by side."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from fluidrl.backends.native import cache
from fluidrl.backends.native.aside import written_aside
from fluidrl.backends.native.compilers import Compilation, common_flags, find_compiler
from fluidrl.errors import CompileError


class Recipe(NamedTuple):
    """`source` is asked only if the library is not cached. `identity` differs for each text."""

    identity: str
    source: Callable[[], str]
    flags: Sequence[str]


Foreseen = Callable[[], Recipe | None]


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _library_of(recipe: Recipe) -> Path:
    if os.name != "posix":
        raise CompileError("The native back end needs Linux or macOS; on Windows, use WSL.")
    key, folder = cache.code_key(recipe.identity, _flags(recipe)), cache.cache_folder()
    try:
        compiler = find_compiler(may_be_extra=False)
    except CompileError:
        # A cache may have been filled where there was a compiler, as in a multi-stage image.
        for library in filter(cache.is_whole, sorted(folder.glob(f"{key}-*.so"))):
            return library
        compiler = find_compiler()
    return folder / f"{key}-{cache.compiler_key(compiler)}.so"


def _flags(recipe: Recipe) -> list[str]:
    return [*recipe.flags, *common_flags()]


class _Workshop(ExitStack):
    def __init__(self, is_complete: bool) -> None:
        super().__init__()
        self.is_complete = is_complete
        self.foreseen: list[Foreseen] = []
        self.started: dict[Path, Compilation] = {}

    def start(self, recipe: Recipe, text: str | None = None) -> None:
        if not self._is_missing(library := _library_of(recipe)):
            return
        text = text or recipe.source()
        # The first are the largest, and should not have to share a core.
        while sum(job.is_running for job in self.started.values()) >= core_count():
            time.sleep(0.002)
        job = Compilation([*find_compiler(), *_flags(recipe)], text, library.parent)
        self.started[library] = self.enter_context(closing(job))

    def _is_missing(self, library: Path) -> bool:
        return library not in self.started and not cache.is_whole(library)

    def start_foreseen(self) -> None:
        # Whoever needs a library will meet its error again.
        ignoring, missing = suppress(CompileError, OSError), []
        while self.foreseen:
            with ignoring:
                if (recipe := self.foreseen.pop(0)()) and self._is_missing(_library_of(recipe)):
                    missing.append(recipe)
        sources = [recipe.source for recipe in missing] * self.is_complete
        with closing(written_aside(sources)) as texts:
            for recipe in missing:
                with ignoring:
                    self.start(recipe, next(texts, None))

    def finish(self, library: Path) -> Path:
        if (job := self.started.pop(library, None)) is None:
            return library  # another process has just stored it
        return cache.store(library, job.library(), job.text)


_workshop: ContextVar[_Workshop | None] = ContextVar("workshop", default=None)


@contextmanager
def foreseeing(*needed: Foreseen, is_complete: bool = False) -> Iterator[_Workshop]:
    """If the block must compile at all, these start compiling too, ahead of an outer block's.

    `is_complete` says that the process is unlikely to need any that the blocks do not foresee.
    """
    if (outer := _workshop.get()) is not None:
        outer.foreseen[:0] = needed
        yield outer
        return
    with _Workshop(is_complete) as workshop:
        workshop.foreseen += needed
        workshop.callback(_workshop.reset, _workshop.set(workshop))
        yield workshop
        for library in list(workshop.started):
            with suppress(CompileError, OSError):
                workshop.finish(library)


def build(recipe: Recipe) -> Path:
    if cache.is_whole(library := _library_of(recipe)):
        return library
    try:
        with foreseeing() as workshop:
            workshop.foreseen.append(lambda: recipe)
            workshop.start_foreseen()
            workshop.start(recipe)
            return workshop.finish(library)
    except OSError as error:
        raise CompileError(f"Could not compile into {library.parent}: {error}") from error
