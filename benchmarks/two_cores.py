"""Time job B of benchmarks/compiled_jobs on one thread and on two, alone and beside another run."""

from __future__ import annotations

import argparse
import hashlib
import json
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from compiled_jobs.jobs import JOBS
from measuring import print_table, processor, run_on_core


def train_once() -> None:
    """One whole call of `fl.train`, after a short one has paid for imports and loading."""
    import fluidrl as fl

    keys = JOBS["B"] | {"env": "fluidrl/CartPole-v1", "quiet": True}
    with tempfile.TemporaryDirectory() as folder:
        fl.train(out=f"{folder}/short", **keys | {"steps": keys["steps"] // 10})
        began = time.perf_counter()
        run = fl.train(out=f"{folder}/run", **keys)
        seconds = time.perf_counter() - began
    weights = b"".join(array.tobytes() for array in run.agent.get_weights())
    print(json.dumps([seconds, hashlib.sha256(weights).hexdigest()]))


def timed(threads: int) -> list:
    command = [sys.executable, __file__, "--once"]
    return json.loads(run_on_core(command, None, {"FLUIDRL_THREADS": str(threads)}).output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--once", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.once:
        return train_once()
    seconds, digests = defaultdict(list), set()
    for _ in range(arguments.rounds):
        for runs, threads in ((1, 1), (1, 2), (2, 1), (2, 2)):
            with ThreadPoolExecutor(runs) as pool:
                times, weights = zip(*pool.map(timed, [threads] * runs), strict=True)
            seconds[runs, threads].append(statistics.mean(times))
            digests.update(weights)
    if len(digests) > 1:
        raise SystemExit("The runs ended with different weights.")

    def row(title: str, runs: int) -> list[str]:
        one, two = seconds[runs, 1], seconds[runs, 2]
        ratio = statistics.median(a / b for a, b in zip(one, two, strict=True))
        return [title, *(f"{statistics.median(x):.2f}" for x in (one, two)), f"{ratio:.2f}×"]

    print(f"Seconds on {processor()}; median of {arguments.rounds} rounds, with the same bits.\n")
    rows = [row("Alone", 1), row("Beside a second run", 2)]
    print_table(["Job B", "1 thread", "2 threads", "Speed-up"], rows)


if __name__ == "__main__":
    main()
