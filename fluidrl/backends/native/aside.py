"""Writes programs' C in a forked process, so that this one never imports Paddle.

Paddle would hold 290 MB for the whole run, and add half a second to the process's exit.
"""

from __future__ import annotations

import gc
import re
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from fluidrl.forking import forked

# They take half of Paddle's import, and have no part in building or differentiating a graph.
_UNNEEDED = re.compile(
    r"(setuptools|distutils|cv2|httpx|PIL|tqdm|opt_einsum"
    r"|paddle\.(vision|text|audio|dataset|distribution|sparse|geometric|incubate|hapi|profiler|jit)"
    r"|paddle\.(quantization|nn\.quant|static\.(amp|quantization)|utils\.cpp_extension)"
    r"|paddle\.distributed\.(launch|passes|flex_checkpoint|fleet|auto_parallel|ps|rpc))(\.|$)"
)
# A process that compiles a second time may well go on, and should then keep Paddle.
_has_forked = False


def written_aside(sources: Sequence[Callable[[], str]]) -> Generator[str, None, None]:
    """Their texts, up to the first that fails; or none, where a fork is unsafe or gains nothing."""
    global _has_forked
    is_safe = sys.platform == "linux" and threading.active_count() == 1
    if not (sources and is_safe) or _has_forked or "paddle" in sys.modules:
        return
    _has_forked = True

    def texts() -> Iterator[str]:
        gc.disable()
        sys.meta_path.insert(0, _StandIns())
        return (source() for source in sources)

    with suppress(EOFError, OSError), forked(texts) as pipe:
        for _ in sources:
            yield pipe.recv()


class _AnyName(type):
    def __getattr__(cls, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)
        return cls


class _StandIn(metaclass=_AnyName):
    """Can be imported and subclassed. A real use ends the child, and its parent takes over."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> _StandIn:
        raise SystemExit


class _StandIns:
    """Finds and loads the unneeded packages, as modules in which every name is `_StandIn`."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if _UNNEEDED.match(name) else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = lambda name: getattr(_StandIn, name)
