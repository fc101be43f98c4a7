"""Time one unchanged DQN script on the original stack and on fluidrl, from start to exit.

    python benchmarks/legacy.py OLD_PYTHON

docs/migration.md says how to build the original stack.
"""

from __future__ import annotations

import argparse
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

SCRIPT = Path(__file__).resolve().parents[1] / "examples" / "legacy" / "dqn.py"
LEAST_SPEEDUP = 15


class Run(NamedTuple):
    updates: int
    wall: float
    cpu: float


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(launcher: list[str], steps: int, cache: str) -> Run:
    # No evaluation episodes: their length depends on the policy, and the work must be equal.
    command = [*launcher, str(SCRIPT), "--steps", str(steps), "--episodes", "0"]
    env = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    began, cpu = time.perf_counter(), children_cpu()
    done = subprocess.run(
        command, capture_output=True, text=True, env={**env, "FLUIDRL_CACHE": cache}
    )
    if done.returncode or not (updates := re.search(r"updates (\d+)", done.stdout)):
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return Run(int(updates[1]), time.perf_counter() - began, children_cpu() - cpu)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("old_python", help="the interpreter that has PARL 1.x and Paddle 1.8.5")
    parser.add_argument("--steps", type=int, default=5000, help="default: %(default)s")
    args = parser.parse_args()
    if not os.access(args.old_python, os.X_OK):
        parser.error(f"{args.old_python} is not a program.")
    ours = [sys.executable, "-m", "fluidrl", "legacy"]
    with tempfile.TemporaryDirectory() as cache:
        old, first, later = (measure(x, args.steps, cache) for x in ([args.old_python], ours, ours))
    if not old.updates == first.updates == later.updates:
        sys.exit(f"The work differs: {old.updates} updates against {later.updates}.")
    print(f"{args.steps:,} steps, {old.updates:,} updates\n")
    print("| Stack | Seconds | CPU seconds | Speed-up | In CPU time |\n|---|---|---|---|---|")
    rows = {"PARL 1.x": old, "fluidrl, first run (compiles)": first, "fluidrl, later runs": later}
    for name, run in rows.items():
        ratios = f"{old.wall / run.wall:.1f}× | {old.cpu / run.cpu:.1f}×"
        print(f"| {name} | {run.wall:.1f} | {run.cpu:.1f} | {ratios} |")
    if old.wall < LEAST_SPEEDUP * later.wall:
        sys.exit(f"Later runs are less than {LEAST_SPEEDUP}× as fast.")


if __name__ == "__main__":
    main()
