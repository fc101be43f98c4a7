"""Time what compiling adds to a run: a whole process on every core, beside the same one cached."""

from __future__ import annotations

import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from measuring import print_table, processor, run_on_core

ROUNDS = 3
RECURRENT, UNROLLED = ("recurrent=gru", "rollout_steps=64"), (16, 32, 64)


def seconds(folder: str, *settings: str) -> float:
    out = Path(tempfile.mkdtemp(dir=folder), "run")
    command = [sys.executable, "-m", "fluidrl", "train", "ppo", "CartPole-v1", "--out", out]
    options = [word for setting in (*settings, "eval_episodes=1") for word in ("--set", setting)]
    cache = {"FLUIDRL_CACHE": f"{folder}/cache"}
    return run_on_core([*command, "--steps", 1_200, *options], None, cache).seconds


def main() -> None:
    extra = defaultdict(list)
    cases = {
        "An empty cache": (),
        "A new network": ("hidden_sizes=32,32",),
        "Other real-valued settings": ("max_grad_norm=0.7", "value_weight=0.3"),
    }
    for steps in UNROLLED:
        cases[f"A GRU over {steps} steps"] = (*RECURRENT, f"sequence_length={steps}")
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            for title, settings in cases.items():
                extra[title].append(seconds(folder, *settings) - seconds(folder, *settings))
    print(f"{processor()}; median of {ROUNDS} rounds.\n")
    rows = [[title, f"{statistics.median(times):.1f}"] for title, times in extra.items()]
    print_table(["First run with", "Extra seconds"], rows)


if __name__ == "__main__":
    main()
