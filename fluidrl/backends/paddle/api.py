"""The one place that imports Paddle and touches its private names.

Importing this module costs seconds, so the rest of the package does it only when it must.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import signal
import sys
import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np

from fluidrl.backends.runner import compiling


@contextlib.contextmanager
def _environment_defaults(**defaults: str) -> Iterator[None]:
    """Set variables for a block. Also undoes what the block sets, as Paddle's import does."""
    before = dict(os.environ)
    os.environ.update({**defaults, **before})
    try:
        yield
    finally:
        for name in set(os.environ) - set(before):
            del os.environ[name]


@contextlib.contextmanager
def _some_home() -> Iterator[None]:
    """Paddle's import makes a folder in the home folder, which a service account may lack."""
    try:
        os.makedirs(os.path.expanduser("~/.cache/paddle/dataset"), exist_ok=True)
    except OSError:
        with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, HOME=folder):
            yield
    else:
        yield


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """An import makes many objects and no garbage."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # They go straight to the oldest generation, and are not searched on the way there.
            gc.freeze()
            gc.unfreeze()
        if was_on:
            gc.enable()


_imported_by_user = "paddle.base" in sys.modules
_on_terminate = signal.getsignal(signal.SIGTERM)
with (
    _some_home(),
    _without_collections(),
    _environment_defaults(GLOG_minloglevel="2", OMP_NUM_THREADS="1"),
    warnings.catch_warnings(action="ignore"),
):
    import paddle
    from paddle.base import core
if not _imported_by_user:
    # Its handlers print a C++ banner on SIGTERM, and replace those that save a checkpoint.
    paddle.disable_signal_handler()
    if _on_terminate is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _on_terminate)

__all__ = ["PirOp", "ProgramRunner", "building", "describe_ops", "kernels", "paddle", "value_key"]

kernels = paddle._pir_ops
_DTYPE_NAMES = {
    getattr(core.DataType, name.upper()): name
    for name in ("bool", "uint8", "int32", "int64", "float32", "float64")
}


@contextlib.contextmanager
def building() -> Iterator[Any]:
    """Static mode for one block, on a new program. The user's eager code is left alone."""
    # Paddle formats the Python stack for each op, which would take a third of the time.
    short_stacks = mock.patch.object(sys, "tracebacklimit", 0, create=True)
    with compiling, paddle.base.framework._dygraph_guard(None), short_stacks:
        program = paddle.static.Program()
        with paddle.static.program_guard(program, paddle.static.Program()):
            yield program


class _UnlistedBlock:
    ops = ()

    def __init__(self, block: Any) -> None:
        self._block = block

    def __enter__(self) -> None:
        self._block.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._block.__exit__(*error)


class _UnsearchedOps(list[Any]):
    def __contains__(self, op: object) -> bool:
        return False


def gradients_in_linear_time() -> contextlib.AbstractContextManager[Any]:
    """For a program without control flow.

    For each op, Paddle lists or searches all ops, only to find the gradient ops that nothing uses.
    Both back ends drop those later.
    """
    backward = paddle.autograd.ir_backward
    append, list_ops = backward.append_backward_ops, backward.parent_total_ops

    def append_unlisted(*arguments: Any) -> None:
        block = _UnlistedBlock(arguments[4])
        append(*arguments[:3], block, block, *arguments[5:])

    return mock.patch.multiple(
        backward,
        append_backward_ops=append_unlisted,
        parent_total_ops=lambda block: _UnsearchedOps(list_ops(block)),
    )


@contextlib.contextmanager
def recorded_ops() -> Iterator[list[Any]]:
    """A list that, after the block, holds the ops which the block added to the program."""
    block, added = paddle.static.default_main_program().global_block(), list[Any]()
    before = len(block.ops)
    yield added
    added += block.ops[before:]


def replace_result(op: Any, index: int, make: Callable[[Any], Any]) -> None:
    """Give the users of an op's result `make(result)` instead, computed right after the op."""
    result = op.result(index)
    if not result.initialized() or result.use_empty():
        return
    uses = [
        operand
        for user in result.all_used_ops()
        for operand in user.operands()
        if operand.source().is_same(result)
    ]
    paddle.pir.set_insertion_point_after(op)
    try:
        replacement = make(result)
    finally:
        paddle.pir.reset_insertion_point_to_end()
    for operand in uses:
        operand.set_source(replacement)


def replace_operand(op: Any, index: int, make: Callable[[Any], Any]) -> None:
    """Give an op `make(operand)` instead, computed right before it."""
    paddle.pir.set_insertion_point(op)
    try:
        op.operand(index).set_source(make(op.operand_source(index)))
    finally:
        paddle.pir.reset_insertion_point_to_end()


def constant_like(x: Any, number: float) -> Any:
    """One element of the type and rank of `x`."""
    return paddle.full([1] * len(x.shape), number, x.dtype)


def full_like(x: Any, number: float) -> Any:
    # `paddle.full_like` warns in static mode.
    return kernels.full_like(x, number, x.dtype, core.Place())


def exactly_equal(x: Any, y: Any) -> Any:
    """Paddle's own `equal` takes floats that are within 1e-8 as equal."""
    return kernels.logical_and(kernels.less_equal(x, y), kernels.greater_equal(x, y))


def dtype_of(value: Any) -> str | None:
    return _DTYPE_NAMES.get(value.dtype)


def value_key(value: Any) -> int:
    """Identifies a Paddle value; its own `==` records an op."""
    return value.hash()


@dataclass(frozen=True)
class PirOp:
    """An op of a Paddle program as plain data. An absent input or result is `None`."""

    name: str
    inputs: tuple[int | None, ...]
    outputs: tuple[int | None, ...]
    attrs: dict[str, Any]


def describe_ops(program: Any) -> list[PirOp]:
    def keys(values: Sequence[Any]) -> tuple[int | None, ...]:
        return tuple(value_key(value) if value.initialized() else None for value in values)

    def plain(attr: Any) -> Any:
        return _DTYPE_NAMES.get(attr) if isinstance(attr, core.DataType) else attr

    return [
        PirOp(
            op.name().removeprefix("pd_op."),
            keys(op.operands_source()),
            keys(op.results()),
            {name: plain(attr) for name, attr in op.attrs().items()},
        )
        for op in program.global_block().ops
    ]


@contextlib.contextmanager
def _executor_flags() -> Iterator[None]:
    flags = {
        # The in-place pass would overwrite weights and feeds.
        "FLAGS_pir_apply_inplace_pass": False,
        # One thread and no garbage collection: faster, and a forked child does not hang.
        "FLAGS_enable_pir_in_executor_trace_run": True,
        "FLAGS_eager_delete_tensor_gb": -1.0,
    }
    # MKL reads this at its first product, and otherwise takes a slow path on AMD processors.
    hints = {"MKL_DEBUG_CPU_TYPE": "5"} if _is_amd_with_avx2() else {}
    with compiling, _environment_defaults(**hints):
        before = paddle.get_flags(list(flags))
        paddle.set_flags(flags)
        try:
            yield
        finally:
            paddle.set_flags(before)


def _is_amd_with_avx2() -> bool:
    try:
        with open("/proc/cpuinfo") as file:
            first_processor = file.read(8192)
    except OSError:
        return False
    return "AuthenticAMD" in first_processor and " avx2" in first_processor


_runners: weakref.WeakSet[ProgramRunner] = weakref.WeakSet()


def _keep_inherited_runners() -> None:
    """Freeing an executor joins its threads, and a forked child, which lacks them, would crash."""
    for runner in _runners:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(runner))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_inherited_runners)


class ProgramRunner:
    """Runs a program on Paddle's executor, without the Python wrapper that costs most of a step.

    `shared` arrays are read in place. The program writes to none of its inputs.
    """

    def __init__(
        self,
        program: Any,
        feed_names: Sequence[str],
        shared: Mapping[str, np.ndarray],
        results: Sequence[Any],
    ) -> None:
        with building(), paddle.static.program_guard(program):
            for index, value in enumerate(results):
                kernels.fetch(value, f"result_{index}", index)
            passes = paddle.pir.PassManager()
            for name in ("dead_code_elimination_pass", "common_subexpression_elimination_pass"):
                passes.add_pass(name, {})
            passes.run(program)
        self._program, self._feed_names = program, list(feed_names)
        self._scope, self._place = core.Scope(), paddle.CPUPlace()
        for name, array in shared.items():
            self._scope.var(name).get_tensor().set(array, self._place, True)
        self._tensors = [self._scope.var(name).get_tensor() for name in feed_names]
        self._executor: Any = None
        self._running = threading.Lock()
        _runners.add(self)

    def run(self, feeds: Sequence[np.ndarray], stores: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Copy the last results into `stores`, and return the others."""
        with self._running:
            for tensor, array in zip(self._tensors, feeds, strict=True):
                tensor.set(array, self._place, False)
            results = self._execute()
            kept = len(results) - len(stores)
            outputs = [np.array(tensor) for tensor in results[:kept]]
            for array, tensor in zip(stores, results[kept:], strict=True):
                if tensor._numel() != array.size:
                    raise RuntimeError(f"Paddle gave {tensor.shape()} for a weight {array.shape}.")
                ctypes.memmove(array.ctypes.data, tensor._ptr(), array.nbytes)
            return outputs

    def _execute(self) -> list[Any]:
        if self._executor is not None:
            return self._executor.run(self._feed_names, False)._move_to_list()
        with _executor_flags():
            place = core.Place()
            place.set_place(self._place)
            plan = core.Plan([core.Job("default")], {"default": self._program})
            executor = core.StandaloneExecutor(place, plan, self._scope)
            results = executor.run(self._feed_names, False)._move_to_list()
        self._executor = executor
        return results
