"""Train PPO and DQN on tasks that need a memory, and print the table in docs/recurrent.md.

python benchmarks/recurrent.py                  every row
python benchmarks/recurrent.py ppo/gru dqn      the rows whose names start so
"""

from __future__ import annotations

import argparse
import statistics

from measuring import print_table, processor
from results import Row, count, measure

CARTPOLE, CUE = "fluidrl.envs:CartPoleNoVelocity-v0", "fluidrl.envs:CueRecall-v0"
ROWS = [
    Row(algorithm, env, goal=0, budget=None, variant=cell, settings={"recurrent": cell})
    for env in (CARTPOLE, CUE)
    for algorithm in ("ppo", "dqn")
    for cell in ("none", "gru", "lstm")
]


def name_of(row: Row) -> str:
    return f"{row.algorithm}/{row.variant}/{row.env.partition(':')[2]}"


def cells(row: Row, seeds: list[int]) -> list[str]:
    records = [measure(row, row.config(seed)) for seed in seeds]
    return [
        row.env.partition(":")[2],
        f"`{row.algorithm}`",
        f"`{row.variant}`",
        count(row.config(0).steps),
        ", ".join(f"{record['mean_return']:.3g}" for record in records),
        f"{statistics.median(record['cpu_seconds'] for record in records):.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ALGORITHM[/CELL[/ENV]]")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    rows = [row for row in ROWS if name_of(row).startswith(tuple(options.rows) or "")]
    if not rows:
        parser.error(f"No such row. The rows are {', '.join(map(name_of, ROWS))}.")
    print(processor(), end="\n\n", flush=True)
    header = ["Environment", "Algorithm", "`recurrent`", "Steps", "Return, by seed", "CPU s"]
    print_table(header, (cells(row, options.seeds) for row in rows))


if __name__ == "__main__":
    main()
