"""Times one library on the named cases, and prints a JSON line for each.

A library's module has `build(problem)`, which returns `predict(obs)` and `learn(batch)`.
"""

import importlib
import itertools
import json
import statistics
import sys
import time
from dataclasses import dataclass

import numpy as np

# Observation shape, (filters, size, stride) of each convolution, and hidden width.
IMAGE_NETWORKS = {
    "minatar": ((4, 10, 10), [(16, 3, 1)], 128),
    "nature": ((4, 84, 84), [(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512),
}


@dataclass
class Problem:
    """Q-learning with a target network, squared error and Adam."""

    strides: list[int]
    # (weight, bias) for each convolution and then each dense layer; all but the last have relu.
    layers: list[tuple[np.ndarray, np.ndarray]]
    batch: dict[str, np.ndarray]
    gamma: float = 0.99
    rate: float = 1e-4


def make_problem(case):
    if case in IMAGE_NETWORKS:
        shape, convolutions, hidden = IMAGE_NETWORKS[case]
        widths, rows = [hidden, 6], 32
    else:
        hidden, rows = map(int, case.split("x"))
        shape, convolutions, widths = (4,), [], [hidden, hidden, 2]
    random = np.random.default_rng(0)

    def layer(weight_shape, outputs):
        scale = (outputs / np.prod(weight_shape)) ** 0.5
        return (scale * random.normal(size=weight_shape)).astype("f"), np.full(outputs, 0.01, "f")

    layers, (channels, side) = [], (*shape, 1)[:2]
    for filters, size, stride in convolutions:
        layers.append(layer((filters, channels, size, size), filters))
        channels, side = filters, (side - size) // stride + 1
    layers += [layer(pair, pair[1]) for pair in itertools.pairwise([channels * side**2, *widths])]
    batch = {
        "obs": random.normal(size=(rows, *shape)).astype("f"),
        "action": random.integers(widths[-1], size=rows).astype("int32"),
        "reward": random.random(rows).astype("f"),
        "next_obs": random.normal(size=(rows, *shape)).astype("f"),
        "terminal": (random.random(rows) < 0.1).astype("f"),
    }
    return Problem([stride for *_, stride in convolutions], layers, batch)


def seconds(function, argument, calls=1):
    start = time.perf_counter()
    for _ in range(calls):
        function(argument)
    return (time.perf_counter() - start) / calls


def microseconds(function, argument):
    """The median of 15 blocks of about 10 ms."""
    calls = max(int(0.01 / min(seconds(function, argument) for _ in range(3))), 1)
    return 1e6 * statistics.median(seconds(function, argument, calls) for _ in range(15))


def main(library, *cases):
    module = "fluidrl" if library in ("native", "paddle") else library
    build = importlib.import_module(f"with_{module}").build
    for case in cases:
        problem = make_problem(case)
        predict, learn = build(problem, library) if module == "fluidrl" else build(problem)
        calls = {"predict": (predict, problem.batch["obs"][:1]), "learn": (learn, problem.batch)}
        calls = {kind: call for kind, call in calls.items() if call[0]}
        result = {"case": case, "first": {kind: seconds(*call) for kind, call in calls.items()}}
        learn(problem.batch)
        result["loss"] = np.asarray(learn(problem.batch)).item()
        print(json.dumps(result | {kind: microseconds(*call) for kind, call in calls.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
