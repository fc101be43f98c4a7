"""Time one DQN step, NumPy in and out, on one core, beside JAX, PyTorch and stock Paddle.

Every library starts from the same weights and batch, and their losses after three updates must
agree, so they do the same work.
"""

from __future__ import annotations

import json
import math
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from measuring import peers_parser, print_table, processor, run_on_core

WORKER = Path(__file__).parent / "step_workers" / "worker.py"
DENSE = ["64x32", "64x256", "100x33", "128x64", "200x129", "255x255", "256x64", "256x256"]
CONV = ["minatar", "nature"]
# Title, worker module, whether it runs in the peers' environment, and its cases.
LIBRARIES = [
    ("fluidrl", "native", False, DENSE + CONV),
    ("JAX, jitted", "jax", True, DENSE),
    ("PyTorch", "torch", True, DENSE + CONV),
    ("fluidrl, `paddle` back end", "paddle", False, ["64x32", "256x256", "minatar"]),
    ("Stock Paddle", "stock_paddle", True, ["64x32", "256x256"]),
    ("Matrix products alone", "products", False, ["256x64", "256x256"]),
]


def main() -> None:
    parser = peers_parser(__doc__)
    parser.add_argument("--only", nargs="+", help="worker names, such as native jax")
    arguments = parser.parse_args()
    libraries = [entry for entry in LIBRARIES if entry[1] in (arguments.only or [entry[1]])]

    def work(python: str, name: str, cases: list[str], **environment: str) -> list[dict]:
        done = run_on_core([python, WORKER, name, *cases], arguments.core, environment)
        return [json.loads(line) for line in done.output.splitlines() if line.startswith("{")]

    times, losses = defaultdict(list), {}
    for _ in range(arguments.rounds):
        for _, name, is_peer, cases in libraries:
            for result in work(arguments.peers if is_peer else sys.executable, name, cases):
                case, loss = result["case"], result["loss"]
                if loss and not math.isclose(loss, losses.setdefault(case, loss), rel_tol=5e-3):
                    raise SystemExit(f"{name} has loss {loss} on {case}, not {losses[case]}.")
                for kind in ("predict", "learn"):
                    times[name, kind, case] += [result[kind]] if kind in result else []

    def cell(name: str, kind: str, case: str) -> str:
        if not times[name, kind, case]:
            return ""
        own, ours = (statistics.median(times[who, kind, case]) for who in (name, "native"))
        number = f"{own:,.0f}" if own >= 100 else f"{own:.1f}"
        return number if name == "native" else f"{number} ({own / ours:.3g}×)"

    rows = [("predict", case, f"predict, width {case.split('x')[0]}") for case in DENSE[::7]]
    rows += [
        ("learn", case, "learn, width {}, batch {}".format(*case.split("x"))) for case in DENSE
    ]
    rows += [("learn", "minatar", "learn, MinAtar CNN"), ("learn", "nature", "learn, Nature CNN")]
    print(f"Microseconds on one core of {processor()}; median of {arguments.rounds} rounds.\n")
    print_table(
        ["", *(entry[0] for entry in libraries)],
        [
            [title, *(cell(entry[1], kind, case) for entry in libraries)]
            for kind, case, title in rows
        ],
    )
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (work(sys.executable, "native", DENSE[:1], FLUIDRL_CACHE=cache) for _ in "12")
    print_table(
        ["Seconds to compile", "Empty cache", "Cached, in a new process"],
        [
            [title, *(f"{run[0]['first'][kind]:.3f}" for run in (cold, warm))]
            for kind, title in (
                ("predict", "predict (first: imports Paddle, builds the shared kernels)"),
                ("learn", "learn"),
            )
        ],
    )


if __name__ == "__main__":
    main()
