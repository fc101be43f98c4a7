"""Train rainbow's preset on Pong, and chart its returns against minutes.

    python benchmarks/pong.py --chart docs/pong.svg

Runs are kept in runs/pong, so the command resumes. Their `metrics.csv` has the minutes.
"""

from __future__ import annotations

import argparse
import csv
import time
from pathlib import Path
from typing import Any

import psutil
from matplotlib import rc_context
from matplotlib.figure import Figure
from measuring import print_table, processor

import fluidrl as fl

FOLDER = Path(__file__).resolve().parent.parent / "runs" / "pong"
GOAL, EPISODES, EVALUATION_SEED = 15, 10, 500_000


def rows_of(run: Path) -> list[dict[str, float]]:
    with (run / "metrics.csv").open(newline="") as file:
        return [{name: float(x) for name, x in row.items() if x} for row in csv.DictReader(file)]


def train(seed: int, run: Path) -> None:
    is_new = not (run / "run.json").exists()
    earlier = {} if is_new else (rows_of(run) or [{}])[-1]
    began, own = time.monotonic(), psutil.Process()
    spent = sum(own.cpu_times()[:2])

    def note(progress: Any) -> None:
        processes = [own, *own.children()]
        cpu = sum(sum(x.cpu_times()[:2]) for x in processes) - spent
        progress.log(
            minutes=earlier.get("minutes", 0) + (time.monotonic() - began) / 60,
            cpu_minutes=earlier.get("cpu_minutes", 0) + cpu / 60,
            gigabytes=sum(x.memory_info().rss for x in processes) / 1e9,
        )

    if is_new:
        fl.train("rainbow", "ALE/Pong-v5", seed=seed, out=run, callbacks=note)
    else:
        fl.resume(run, callbacks=note)


def chart(curves: dict[int, list[dict[str, float]]], path: str) -> None:
    axes = (figure := Figure(figsize=(7, 3.6), layout="tight")).subplots()
    for seed, rows in curves.items():
        training, judged = (
            zip(*((row["minutes"], row[name]) for row in rows if name in row), strict=True)
            for name in ("episode_return", "eval_return")
        )
        (line,) = axes.plot(*training, label=f"seed {seed}, training")
        axes.plot(*judged, "o", color=line.get_color(), label=f"seed {seed}, evaluation")
    axes.set(xlabel="minutes", ylabel="return", ylim=(-21, 21))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "pong"}):
        figure.savefig(path, metadata={"Date": None})


def cells(seed: int, run: Path) -> list[str]:
    rows = rows_of(run)
    first = next((row for row in rows if row.get("eval_return", -21) >= GOAL), None)
    score = fl.evaluate(run, episodes=EPISODES, seed=EVALUATION_SEED).mean_return
    return [
        str(seed),
        f"{first['minutes']:.0f} ({first['env_steps']:,.0f} steps)" if first else "not reached",
        *(f"{rows[-1][name]:,.0f}" for name in ("env_steps", "minutes", "cpu_minutes")),
        f"{max(row['gigabytes'] for row in rows):.1f}",
        f"{score:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--chart", metavar="FILE.svg")
    options = parser.parse_args()
    runs = {seed: FOLDER / f"seed-{seed}" for seed in options.seeds}
    for seed, run in runs.items():
        train(seed, run)
    print(processor(), end="\n\n")
    header = ["Seed", f"Minutes to +{GOAL}", "Steps", "Minutes", "CPU minutes", "GB"]
    print_table([*header, f"{EPISODES} new episodes"], [cells(*pair) for pair in runs.items()])
    if options.chart:
        chart({seed: rows_of(run) for seed, run in runs.items()}, options.chart)


if __name__ == "__main__":
    main()
