"""A plan to ONNX, by way of a Paddle Inference model."""

from __future__ import annotations

import importlib.util
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from fluidrl.deploy import paddle_format
from fluidrl.errors import BuildError, import_extra
from fluidrl.graph import Variable
from fluidrl.graph.lowering import Replay
from fluidrl.graph.paddle_api import kernels, paddle
from fluidrl.graph.plan import Plan
from fluidrl.graph.program import Op

OPSET = 17
# Without `optimize_tool=None`, paddle2onnx may install packages.
_CONVERT = f"""
import sys
if sys.platform != "win32":
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
import paddle2onnx
paddle2onnx.export(*sys.argv[1:], opset_version={OPSET}, optimize_tool=None)
"""


class _Convertible(Replay):
    """Other spellings of the ops that paddle2onnx refuses or gets wrong."""

    def filled(self, variable: Variable, number: float) -> Any:
        if variable.dtype != "uint8":
            return super().filled(variable, number)
        wide = Variable(variable.op, variable.sizes, "int32", variable.name)
        return paddle.cast(super().filled(wide, number), "uint8")

    def _expm1(self, op: Op, x: Any) -> Any:
        # Unlike exp(x) − 1, this keeps the digits of a small x.
        return kernels.tanh(x * 0.5) * (kernels.exp(x) + 1)

    def _softplus(self, op: Op, x: Any) -> Any:
        return kernels.relu(x) + kernels.log1p(kernels.exp(-kernels.abs(x)))

    def _floor_divide(self, op: Op, x: Any, y: Any) -> Any:
        return kernels.divide(x - kernels.remainder(x, y), y)

    def _flip(self, op: Op, x: Any) -> Any:
        wide = paddle.cast(x, "int32") if op.outputs[0].dtype == "bool" else x
        for axis in op.attrs["axes"]:
            count = self.size(op.outputs[0].sizes[axis])
            wide = kernels.gather(wide, count - 1 - paddle.arange(0, count, 1, "int64"), axis)
        return paddle.cast(wide, op.outputs[0].dtype)


def convert(plan: Plan, target: Path) -> None:
    if importlib.util.find_spec("paddle2onnx") is None:
        import_extra("paddle2onnx", "onnx")
    with tempfile.TemporaryDirectory(prefix="fluidrl-") as folder:
        paddle_format.write(plan, Path(folder), _Convertible)
        files = [paddle_format.PROGRAM, paddle_format.WEIGHTS, str(target.absolute())]
        # In a process of its own, because it aborts when it meets an op that it does not know.
        done = subprocess.run(
            [sys.executable, "-c", _CONVERT, *files],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    if done.returncode or not target.is_file():
        log = done.stdout.decode(errors="replace").strip()
        causes = re.findall(r"\[ERROR\]\S*\s+(.*)", log) or log.splitlines()[-1:]
        raise BuildError(
            f"paddle2onnx cannot convert this program: {' '.join(causes) or 'it crashed.'} "
            "Use the paddle format."
        )
