"""Time a DQN update on one thread and on every core. Small ones must not get slower."""

from __future__ import annotations

import json
import os
import statistics
import sys
from collections import defaultdict

from measuring import print_table, processor, run_on_core
from step import WORKER

CASES = {
    "64x32": "width 64, batch 32",
    "256x64": "width 256, batch 64",
    "256x256": "width 256, batch 256",
    "1024x256": "width 1,024, batch 256",
    "nature": "Nature CNN",
}


def main() -> None:
    counts, times = (1, len(os.sched_getaffinity(0))), defaultdict(list)
    for count in counts * 3:
        command = [sys.executable, WORKER, "native", *CASES]
        output = run_on_core(command, None, {"FLUIDRL_THREADS": str(count)}).output
        for result in map(json.loads, output.splitlines()):
            times[result["case"], count].append(result["learn"])
    print(f"Microseconds on {processor()}; median of 3 rounds.\n")
    print_table(
        ["Update", *(f"{count} thread{'s' * (count > 1)}" for count in counts)],
        [
            [title, *(f"{statistics.median(times[case, count]):,.0f}" for count in counts)]
            for case, title in CASES.items()
        ],
    )


if __name__ == "__main__":
    main()
