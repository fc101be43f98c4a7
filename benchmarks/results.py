"""Train the presets as shipped, score them, and write the table in docs/results.md.

    python benchmarks/results.py                     every row, then the table
    python benchmarks/results.py ppo acer/Pendulum   the rows whose names start so
    python benchmarks/results.py --table             the table from the records; no training

Each run leaves a record in runs/results, named after its whole configuration. So the command
resumes, several copies of it share the work, and a changed preset runs again.
"""

from __future__ import annotations

import argparse
import fcntl
import hashlib
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fluidrl
from fluidrl.errors import FluidError
from fluidrl.registration import FOLLOWED_IDS
from fluidrl.stepping.making import make_env
from fluidrl.storage import write_atomic
from fluidrl.training import evaluate
from fluidrl.training.config import RunConfig, arrange, build_config, with_presets
from fluidrl.training.keys import merge, parse_assignments

ROOT = Path(__file__).resolve().parent.parent
RECORDS = ROOT / "runs" / "results"
PAGE = ROOT / "docs" / "results.md"
START, END = "<!-- results:start -->\n", "<!-- results:end -->\n"
EPISODES = 100
# Far from the episodes that choose the best checkpoint, and the same for every run.
EVALUATION_SEED = 500_000

Record = dict[str, Any]


@dataclass(frozen=True)
class Row:
    """A median of `goal` is wanted within `budget` steps. No goal means: beat random play."""

    algorithm: str
    env: str
    goal: float | None
    budget: int | None
    published: str = ""
    variant: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    seeds: tuple[int, ...] = (0, 1, 2)

    @property
    def name(self) -> str:
        return "/".join(filter(None, (self.algorithm, self.env, self.variant)))

    def config(self, seed: int, changes: Mapping[str, Any] | None = None) -> RunConfig:
        named = {"algorithm": self.algorithm, "env": self.env, "seed": seed, **self.settings}
        return build_config(with_presets(merge(arrange(named), arrange(changes or {})), self.env))


FIVE = (0, 1, 2, 3, 4)
ROWS = [
    Row("ppo", "CartPole-v1", 475, 100_000, "500 (100k) ¹"),
    Row("a2c", "CartPole-v1", 475, 500_000, "500 (500k) ¹"),
    Row("impala", "CartPole-v1", 450, 500_000),
    Row("acer", "CartPole-v1", 450, 500_000),
    Row("pcl", "CartPole-v1", 450, 500_000),
    Row("al", "CartPole-v1", 450, 500_000),
    Row("pal", "CartPole-v1", 450, 500_000),
    Row("dpp", "CartPole-v1", 450, 500_000),
    Row("dqn", "CartPole-v1", 475, 50_000, "500 (50k) ¹"),
    Row("pg", "CartPole-v1", 475, 500_000),
    Row("dqn", "Acrobot-v1", -90, 100_000, "−77 (100k) ¹"),
    Row("dqn", "MountainCar-v0", -115, 150_000, "−101 (120k) ¹"),
    Row("sac", "Pendulum-v1", -175, 20_000, "−157 (20k) ¹"),
    Row("td3", "Pendulum-v1", -175, 20_000, "−152 (20k) ¹"),
    Row("ddpg", "Pendulum-v1", -175, 20_000, "−152 (20k) ¹"),
    Row("ensemble-ddpg", "Pendulum-v1", -175, 20_000),
    Row("ppo", "Pendulum-v1", -220, 300_000, "−172 (100k, with gSDE) ¹"),
    Row("ppo", "Pendulum-v1", -220, 300_000, variant="adaptive-kl", settings={"loss": "kl"}),
    Row("impala", "Pendulum-v1", -400, 1_000_000),
    Row("acer", "Pendulum-v1", -400, 1_000_000),
    Row("ppo", "LunarLander-v3", 230, 1_000_000, "242 (1M, on v2) ¹"),
    Row("ppo", "Hopper-v5", 2000, 1_000_000, "2383 (1M, on v4) ²"),
    Row("maddpg", "simple_speaker_listener_v4", None, None),
    Row("maddpg", "simple_spread_v4", None, None),
    Row("qrdqn", "Acrobot-v1", -85, 200_000, "−69 (100k) ¹"),
    Row("rainbow", "CartPole-v1", 475, 50_000),
    Row("pqn", "CartPole-v1", 475, 100_000),
    Row("sac", "CartPole-v1", 475, 50_000),
    Row("tqc", "Pendulum-v1", -180, 20_000),
    Row("sac", "HalfCheetah-v5", None, None, "9535 (1M, on v3) ¹", seeds=(0,)),
    Row("tqc", "HalfCheetah-v5", None, None, "12090 (1M, on v3) ¹", seeds=(0,)),
    Row("dqn", "MinAtar/Breakout-v1", 7, 500_000, "about 8 (400k) ³"),
    Row("pqn", "MinAtar/Breakout-v1", 7, 1_000_000),
    Row("ppo", "fluidrl/CartPole-v1", 475, 100_000, seeds=FIVE),
    Row("sac", "fluidrl/Pendulum-v1", -180, 20_000, seeds=FIVE),
    Row("dqn", "fluidrl/Acrobot-v1", -90, 100_000, seeds=FIVE),
    Row("dqn", "fluidrl/MountainCar-v0", -120, 150_000, seeds=FIVE),
]


def record_path(config: RunConfig) -> Path:
    digest = hashlib.sha256(json.dumps(config.to_mapping(), sort_keys=True).encode()).hexdigest()
    env = str(config.env).rpartition(":")[2].replace("/", "-")
    return RECORDS / f"{config.algorithm}-{env}-{config.seed}-{digest[:12]}.json"


def read_record(config: RunConfig) -> Record | None:
    path = record_path(config)
    return json.loads(path.read_text("utf-8")) if path.exists() else None


def cpu_seconds() -> float:
    """This process and its finished children, so the C compiler counts."""
    return sum(os.times()[:4])


def random_return(config: RunConfig) -> float:
    """The mean return of uniform actions, on the episodes that score a trained policy."""
    env = make_env(str(config.env), env_kwargs=config.env_kwargs)
    env.action_space.seed(0)
    total = 0.0
    for episode in range(EPISODES):
        env.reset(seed=EVALUATION_SEED + episode)
        terminated = truncated = False
        while not (terminated or truncated):
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total += float(reward)
    env.close()
    return total / EPISODES


def measure(row: Row, config: RunConfig) -> Record:
    """Train in a temporary folder, then score the best checkpoint on new episodes."""
    curve: list[tuple[int, float]] = []
    reached: list[tuple[int, float]] = []

    def note(progress: Any) -> None:
        if "eval_return" in progress.metrics:
            curve.append((progress.env_steps, progress.metrics["eval_return"]))
            if row.goal is not None and curve[-1][1] >= row.goal:
                reached.append((progress.env_steps, round(cpu_seconds() - began, 2)))

    with tempfile.TemporaryDirectory(prefix="fluidrl-results-") as folder:
        began = cpu_seconds()
        run = fluidrl.train(config=config.to_mapping(), out=folder, callbacks=note, quiet=True)
        seconds = cpu_seconds() - began
        if run.summary["status"] != "finished":
            raise KeyboardInterrupt
        # What was learned on a `fluidrl/` environment must hold on the one that it follows.
        original = FOLLOWED_IDS.get(row.env)
        score = evaluate(
            folder, original, episodes=EPISODES, seed=EVALUATION_SEED, backend=config.backend
        )
    return {
        "config": config.to_mapping(),
        "env_steps": run.summary["env_steps"],
        "cpu_seconds": round(seconds, 1),
        "mean_return": score.mean_return,
        "std_return": score.std_return,
        "random_return": random_return(config) if row.goal is None else None,
        "curve": curve,
        "first_reached": reached[0] if reached else None,
    }


def obtain(row: Row, config: RunConfig, again: bool, wait: bool) -> Record | None:
    """The run's record, measured now if need be; None if another process is measuring it."""
    path = record_path(config)
    RECORDS.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return None
        if again or not path.exists():
            write_atomic(path, json.dumps(measure(row, config)) + "\n")
        return read_record(config)


def number(value: float) -> str:
    return f"{value:.{0 if abs(value) >= 100 else 1}f}".replace("-", "−")


def count(steps: int) -> str:
    return f"{steps / 1e6:g}M" if steps >= 1_000_000 else f"{steps / 1e3:g}k"


def table_cells(row: Row) -> list[str]:
    """A row shows figures only once all its seeds have run with today's preset."""
    label = f"`{row.algorithm}`" + (f", {row.variant}" if row.variant else "")
    goal = "above random"
    if row.goal is not None and row.budget is not None:
        goal = f"{row.goal:g} ({count(row.budget)})".replace("-", "−")
    try:
        configs = [row.config(seed) for seed in row.seeds]
    except FluidError as error:
        print(f"{row.name}: {error}", file=sys.stderr)
        configs = []
    records = [record for config in configs if (record := read_record(config))]
    if len(records) < len(row.seeds):
        return [label, row.env, "", "not run", "", "", goal, row.published]
    scores = [record["mean_return"] for record in records]
    median, steps, least = statistics.median(scores), configs[0].steps, row.goal
    if least is None:
        least = records[0]["random_return"]
        goal += f", {number(least)}"
    if median < least or steps > (row.budget or steps):
        goal += ": **missed**"
    seconds = statistics.median(record["cpu_seconds"] for record in records)
    figures = [count(steps), f"**{number(median)}**", ", ".join(map(number, scores))]
    return [label, row.env, *figures, f"{seconds:.0f}", goal, row.published]


def write_table() -> None:
    before, start, rest = PAGE.read_text("utf-8").partition(START)
    _, end, after = rest.partition(END)
    if not (start and end):
        raise SystemExit(f"{PAGE} lacks the lines {START.strip()} and {END.strip()}.")
    header = ["Algorithm", "Environment", "Steps", "Median", "Seeds", "CPU s", "Goal", "Published"]
    lines = [header, ["---"] * len(header), *map(table_cells, ROWS)]
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    write_atomic(PAGE, before + START + table + END + after)
    print(table, end="")


def select(names: Sequence[str]) -> list[Row]:
    """A name is an algorithm, a row's whole name, or `algorithm/` and the start of the rest."""
    chosen: list[Row] = []
    for name in names:
        prefix = name.lower() if "/" in name else name.lower() + "/"
        found = [row for row in ROWS if row.name.lower() == prefix]
        found = found or [row for row in ROWS if row.name.lower().startswith(prefix)]
        if not found:
            raise SystemExit(f"No row is named {name!r}. Rows: {', '.join(r.name for r in ROWS)}.")
        chosen += [row for row in found if row not in chosen]
    return chosen or ROWS


def run_rows(options: argparse.Namespace) -> bool:
    """Measure what is missing, and say whether every run succeeded."""
    changes = parse_assignments(options.set)
    jobs = [(row, seed) for row in select(options.rows) for seed in options.seeds or row.seeds]
    succeeded = True
    # The first pass skips what other processes are measuring, and the second waits for it.
    for wait in (False, True):
        jobs, due = [], jobs
        for row, seed in due:
            try:
                record = obtain(row, row.config(seed, changes), options.again and not wait, wait)
            except FluidError as error:
                print(f"{row.name} seed {seed} failed: {error}", file=sys.stderr)
                succeeded = False
                continue
            if record is None:
                jobs.append((row, seed))
                continue
            first = record.get("first_reached")
            goal = f"first at the goal after {first[0]:,} steps, {first[1]} s; " if first else ""
            print(
                f"{row.name} seed {seed}: {record['mean_return']:.1f} after "
                f"{record['env_steps']:,} steps, {record['cpu_seconds']} CPU s; {goal}"
                "while training: " + " ".join(f"{value:.0f}" for _, value in record["curve"]),
                flush=True,
            )
    return succeeded


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ALGORITHM[/ENV]", help="default: every row")
    parser.add_argument("--seeds", type=int, nargs="+", help="default: the row's own")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="try a change to the preset; the table takes only runs that equal the preset",
    )
    parser.add_argument("--again", action="store_true", help="replace existing records")
    parser.add_argument("--table", action="store_true", help="only write the table")
    options = parser.parse_args(arguments)
    partial = bool(options.rows or options.seeds or options.set)
    if options.table and (partial or options.again):
        parser.error("--table takes no other arguments")
    try:
        succeeded = options.table or run_rows(options)
    except FluidError as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        return 130
    if not partial:
        write_table()
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
