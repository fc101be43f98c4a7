"""Loads a plan's compiled function and calls it."""

from __future__ import annotations

import ctypes
import functools
import importlib.machinery
import importlib.util
import math
import os
import sys
import sysconfig
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from fluidrl.backends.feeds import Extents
from fluidrl.backends.native.compilers import C_FOLDER
from fluidrl.backends.native.toolchain import Recipe, build, core_count, foreseeing
from fluidrl.backends.runner import Runner
from fluidrl.errors import CompileError
from fluidrl.graph.plan import Plan

# These passes take a fifth of GCC's time, and gain nothing on code that is in vectors already.
_SPARED = ["-fno-tree-slp-vectorize", "-fno-tree-vrp", "-fno-gcse", "-fno-ipa-cp"]
# Contraction would make a result's last bit depend on which ops happen to share a loop.
_PROGRAM_FLAGS = ["-O3", "-fopenmp-simd", "-ffp-contract=off", "-fno-schedule-insns2", *_SPARED]
# GCC would spend a fifth of its time on the last few elements of loops. Clang ignores these.
_PROGRAM_FLAGS += ["--param=vect-epilogues-nomask=0", "--param=max-completely-peel-times=7"]
_KERNEL_FLAGS = ["-O2", "-fopenmp-simd", "-ffp-contract=fast", "-pthread", *_SPARED]
# Tuned for Zen, GCC would leave a tile with a single sum unfused, and so give its row other bits.
_KERNEL_FLAGS += ["--param=avoid-fma-max-bits=0"]
_SHAPES_BOUND = 6
# Below this many multiply-adds, letting other threads run costs more than the call.
_WORK_WORTH_A_SWITCH = 2_000_000


def _load(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise CompileError(f"Could not load compiled code: {error}") from error


def _kernel_recipe() -> Recipe:
    return Recipe("kernels.c", (C_FOLDER / "kernels.c").read_text, _KERNEL_FLAGS)


def _bridge_recipe() -> Recipe | None:
    headers = sysconfig.get_path("include")
    if not Path(headers, "Python.h").is_file():
        return None
    flags = ["-O1", "-I", headers, "-I", np.get_include()]
    flags += ["-undefined", "dynamic_lookup"] * (sys.platform == "darwin")
    return Recipe(sys.version + np.__version__, (C_FOLDER / "bridge.c").read_text, flags)


def program_recipe(plan: Plan) -> Recipe:
    @functools.cache
    def source() -> str:
        # This imports Paddle, which a program found in the cache never needs.
        from fluidrl.backends.native.source import program_source

        return program_source(plan)

    return Recipe(plan.fingerprint() or source(), source, _PROGRAM_FLAGS)


def _thread_count() -> int:
    """How many threads a large product may use: as asked, or else every core it may run on."""
    for name in ("FLUIDRL_THREADS", "OMP_NUM_THREADS"):
        if (text := os.environ.get(name, "").strip()).isdecimal():
            return min(int(text), 1024)
    return core_count()


@functools.cache
def _kernels() -> ctypes.CDLL:
    """Those that all programs share."""
    library = _load(build(_kernel_recipe()))
    library.fl_set_threads(_thread_count())
    return library


def use_one_thread() -> None:
    """For a process that has a sibling on every other core."""
    os.environ["FLUIDRL_THREADS"] = "1"
    if _kernels.cache_info().currsize:
        _kernels().fl_set_threads(1)


@functools.cache
def _bridge() -> ModuleType | None:
    """The extension that checks feeds in C. Without Python's headers, ctypes does the calls."""
    if (recipe := _bridge_recipe()) is None:
        return None
    try:
        path = str(build(recipe))
        loader = importlib.machinery.ExtensionFileLoader("fluidrl_bridge", path)
        return importlib.util.module_from_spec(
            importlib.machinery.ModuleSpec(loader.name, loader, origin=path)
        )
    except (CompileError, ImportError):
        return None


class NativeRunner(Runner):
    backend = "native"

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        # On a new machine the shared parts compile while Paddle is being imported.
        shared = () if _kernels.cache_info().currsize else (_kernel_recipe, _bridge_recipe)
        with foreseeing(*shared):
            self.library = build(program_recipe(plan))
            kernels = ctypes.addressof(ctypes.c_char.in_dll(_kernels(), "fl_kernels"))
            self._bridge = _bridge()
        # As `Context` in c/program.h.
        numbers = np.array([op.attrs["value"] for op in plan.numbers], np.float64)
        self._context = np.concatenate([[kernels], numbers.view(np.int64)])
        self._context_at = self._context.ctypes.data
        self._function = _load(self.library).fl_run
        self._function.argtypes = [ctypes.c_void_p] * 3
        self._address = ctypes.cast(self._function, ctypes.c_void_p).value
        self._weights = [weight.array for weight in plan.weights]
        self._weight_count = sum(array.size for array in self._weights)
        self._output_types = [np.dtype(value.dtype) for value in plan.outputs]
        # `call` tries these in turn, the latest first.
        self._chain: list[Callable[..., list[np.ndarray]]] = []

    @property
    def entry_point(self) -> tuple[int | None, int]:
        """The addresses of the compiled function and of its first argument. It checks nothing."""
        return self._address, self._context_at

    def execute(self, inputs: list[np.ndarray], extents: Extents) -> list[np.ndarray]:
        outputs = list(map(np.empty, extents.output_shapes, self._output_types))
        lengths, arrays = list(extents.axes.values()), [*inputs, *self._weights, *outputs]
        if self._bridge is not None:
            is_long = self._is_long(extents)
            failed = self._bridge.run(self._address, self._context_at, is_long, lengths, arrays)
        else:
            addresses = (ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays))
            numbers = (ctypes.c_int64 * len(lengths))(*lengths)
            failed = self._function(self._context_at, numbers, addresses)
        if failed:
            raise MemoryError("There is not enough memory for this batch.")
        return outputs

    def _is_long(self, extents: Extents) -> bool:
        work = max(extents.axes.values(), default=1) * self._weight_count
        return work + sum(map(math.prod, extents.output_shapes)) > _WORK_WORTH_A_SWITCH

    def checked_call(self, feed: Mapping[str, Any]) -> list[np.ndarray]:
        """Check in Python, and leave a C function in `call` for later feeds of these shapes."""
        arrays, extents = self.checker.check(feed)
        if self._bridge is None or self.plan.late_checks:
            return self.run_checked(arrays, extents)
        if extents.prepared not in self._chain:
            if len(self._chain) >= _SHAPES_BOUND:
                self._chain.clear()
            otherwise = self.call if self._chain else self.checked_call
            self.call = extents.prepared = self._bind(arrays, extents, otherwise)
            self._chain.append(self.call)
        return extents.prepared(arrays)

    def _bind(
        self, arrays: dict[str, np.ndarray], extents: Extents, otherwise: Callable[..., Any]
    ) -> Callable[..., list[np.ndarray]]:
        """bridge.c describes the table."""
        plan = self.plan
        assert self._bridge is not None
        names = tuple(dict.fromkeys([*(feed.name for feed in plan.feeds), *arrays]))
        bounds: dict[str, int] = {}
        for check, bound in zip(plan.feed_checks, extents.feed_bounds, strict=True):
            bounds[check.values.name] = min(bound, bounds.get(check.values.name, bound))
        table = [self._address, self._context_at, self._is_long(extents)]
        table += [len(plan.feeds), len(plan.weights), len(plan.axes), *extents.axes.values()]
        table += [array.ctypes.data for array in self._weights]
        for name in names:
            table += [bounds.get(name, 0), arrays[name].ndim, *arrays[name].shape]
        for shape in extents.output_shapes:
            table += [len(shape), *shape]
        return self._bridge.bind(
            np.array(table, np.int64),
            names,
            tuple(arrays[name].dtype for name in names),
            tuple(self.noise_sources(extents)),
            tuple(self._output_types),
            otherwise,
        )
