"""Measure the tables of docs/offline.md and docs/goals.md.

python benchmarks/logs_and_goals.py logs bits    or fetch, which needs gymnasium-robotics
"""

from __future__ import annotations

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from measuring import print_table

import fluidrl as fl

SEEDS, EPISODES, EVALUATION_SEED = (0, 1, 2), 100, 500_000
PENDULUM, LOGGED_STEPS, EPISODE_STEPS = "fluidrl/Pendulum-v1", 20_000, 200


def trained(folder: str, algorithm: str, env: str | None, seed: int, **keys: Any) -> Any:
    return fl.train(algorithm, env, seed=seed, out=tempfile.mkdtemp(dir=folder), quiet=True, **keys)


def scored(run: Any, env: str | None = None) -> Any:
    return fl.evaluate(run, env, episodes=EPISODES, seed=EVALUATION_SEED)


def logs(folder: str) -> None:
    returns = defaultdict(list)
    for seed in SEEDS:
        teacher, played = trained(folder, "sac", PENDULUM, seed + 10), {}
        for name, share in (("good", 0.0), ("random", 1.0)):
            path = Path(folder, f"{name}-{seed}.npz")
            fl.collect(teacher, steps=LOGGED_STEPS, out=path, seed=seed, random=share)
            played[name] = {key: rows for key, rows in np.load(path).items() if rows.ndim}
        half = LOGGED_STEPS // 2
        good, random = played.values()
        mixed = {key: np.concatenate([good[key][:half], random[key][half:]]) for key in good}
        cases = {"good": (good, ["bc"]), "mixed": (mixed, ["bc", "iql", "td3-bc"])}
        for name, (log, algorithms) in (cases | {"random": (random, ["iql"])}).items():
            returns[name, "the log itself"].append(log["rewards"].mean() * EPISODE_STEPS)
            for algorithm in algorithms:
                run = trained(folder, algorithm, None, seed, data=log)
                returns[name, f"`{algorithm}`"].append(scored(run, PENDULUM).mean_return)
    rows = [
        [*key, ", ".join(f"{x:.0f}".replace("-", "−") for x in xs)] for key, xs in returns.items()
    ]
    print_table(["Log", "Policy", "Return, by seed"], rows)


def successes(folder: str, env: str, cases: list[tuple[str, bool]]) -> None:
    rows = []
    for algorithm, her in cases:
        runs = [trained(folder, algorithm, env, seed, her=her) for seed in SEEDS]
        shares = ", ".join(f"{100 * scored(run).info['is_success']:.0f}" for run in runs)
        steps = f"{runs[0].summary['env_steps']:,}"
        rows.append([env.rpartition(":")[2], f"`{algorithm}`", str(her).lower(), steps, shares])
    print_table(["Environment", "Algorithm", "`her`", "Steps", "Successes in %, by seed"], rows)


def bits(folder: str) -> None:
    successes(folder, "fluidrl.envs:BitFlip-v0", [("dqn", False), ("dqn", True)])


def fetch(folder: str) -> None:
    successes(folder, "gymnasium_robotics:FetchReach-v4", [("tqc", True)])


def main() -> None:
    parts = {part.__name__: part for part in (logs, bits, fetch)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](folder)


if __name__ == "__main__":
    main()
