"""A Paddle Inference model: `model.json` and `model.pdiparams`."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fluidrl.deploy.formats import Runner
from fluidrl.errors import StorageError
from fluidrl.graph.lowering import lower
from fluidrl.graph.paddle_api import building, paddle
from fluidrl.graph.parameter import Parameter
from fluidrl.graph.plan import Plan

_PROGRAM, _WEIGHTS = "model.json", "model.pdiparams"


def write(plan: Plan, folder: Path) -> None:
    scope, place = paddle.static.Scope(), paddle.CPUPlace()

    def declare(name: str, weight: Parameter) -> Any:
        name = f"fluidrl_{name}"  # apart from the user's feed names
        scope.var(name).get_tensor().set(weight.array, place)
        zeros = paddle.nn.initializer.Constant(0)
        return paddle.static.create_parameter(
            list(weight.shape), weight.dtype, name=name, default_initializer=zeros
        )

    with paddle.static.scope_guard(scope), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        lowered = lower(plan, declare, [feed.name for feed in plan.feeds])
        with building(), paddle.static.program_guard(lowered.program):
            # Copies, since a fetch may be a feed, a weight or another fetch.
            outputs = [paddle.assign(value) for value in lowered.outputs]
            paddle.static.save_inference_model(
                str(folder / "model"),
                lowered.feeds,
                outputs,
                paddle.static.Executor(place),
                program=lowered.program,
            )


def load(folder: Path, manifest: dict[str, Any]) -> Runner:
    config = paddle.inference.Config()
    config.set_prog_file(str(folder / _PROGRAM))
    if _WEIGHTS in manifest["files"]:
        config.set_params_file(str(folder / _WEIGHTS))
    config.disable_glog_info()
    config.disable_onednn()  # nearly halves the latency of a small batch
    # It merges outputs that are equal, and then loses all but one of their names.
    config.delete_pass("common_subexpression_elimination_pass")
    try:
        predictor = paddle.inference.create_predictor(config)
    except (RuntimeError, ValueError) as error:
        raise StorageError(f"Paddle Inference cannot open {folder}: {error}") from error
    inputs = [predictor.get_input_handle(entry["name"]) for entry in manifest["inputs"]]
    output_names = predictor.get_output_names()
    lock = threading.Lock()

    def run(feeds: Sequence[np.ndarray]) -> list[np.ndarray]:
        with lock:
            for handle, array in zip(inputs, feeds, strict=True):
                handle.copy_from_cpu(array)
            predictor.run()
            return [predictor.get_output_handle(name).copy_to_cpu() for name in output_names]

    return run
