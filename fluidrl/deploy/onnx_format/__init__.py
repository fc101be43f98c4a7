"""An ONNX model, `model.onnx`: written through paddle2onnx, and run by ONNX Runtime."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fluidrl.deploy.formats import Runner
from fluidrl.errors import StorageError, import_extra
from fluidrl.graph.plan import Plan

_MODEL = "model.onnx"


def _onnxruntime() -> Any:
    # Its official builds report to their maker, unless this is set before they start.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return import_extra("onnxruntime", "onnx")


def write(plan: Plan, folder: Path) -> dict[str, Any]:
    _onnxruntime()
    # This imports Paddle, which loading never needs.
    from fluidrl.deploy.onnx_format.conversion import convert

    convert(plan, folder / _MODEL)
    return {}


class OnnxRunner(Runner):
    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        runtime = _onnxruntime()
        options = runtime.SessionOptions()
        # For a policy, waking other threads costs more than they save.
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        model = (folder / _MODEL).read_bytes()
        try:
            self._session = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no narrower base
            raise StorageError(f"ONNX Runtime cannot open this model: {error}") from error
        self._inputs = [entry["name"] for entry in manifest["inputs"]]
        self._outputs = [entry.name for entry in self._session.get_outputs()]

    def run(self, feeds: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._session.run(self._outputs, dict(zip(self._inputs, feeds, strict=True)))


load = OnnxRunner
