"""Run the channel-allocation example, write the table in its page, and time a whole TDC run.

    python benchmarks/channel_allocation.py            every row, the table, then the timing
    python benchmarks/channel_allocation.py tdc ppo    only the rows of these agents
    python benchmarks/channel_allocation.py --table    the table from the records; no run
    python benchmarks/channel_allocation.py --time     only the timing

Each run leaves a record in runs/channel-allocation/records, so the command resumes. After a change
to an agent, replace its records with --again.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from measuring import print_table, processor, run_on_core

from fluidrl.envs.channels import AGENTS
from fluidrl.envs.channels.baselines import erlang_b
from fluidrl.storage import write_atomic

ROOT = Path(__file__).resolve().parent.parent
RECORDS = ROOT / "runs" / "channel-allocation" / "records"
PAGE = ROOT / "docs" / "channel-allocation.md"
MARKS = "<!-- table:start -->\n", "<!-- table:end -->\n"
SEEDS = (0, 1, 2)
MOVING = "--handoff 0.15"
HEADER = ["Agent", "Options", "New calls", "By seed", "Hand-offs", "By seed", "Published"]


@dataclass(frozen=True)
class Row:
    agent: str
    options: str = ""
    published: str = ""

    def path(self, seed: int) -> Path:
        return RECORDS / f"{self.agent}{self.options.replace(' ', '')}-seed{seed}.json"


def exact(calls_per_hour: int) -> str:
    return f"{erlang_b(calls_per_hour * 3 / 60, 10):.4f} (Erlang B)"


ROWS = [
    Row("fixed", "--calls-per-hour 150", exact(150)),
    Row("fixed", "--calls-per-hour 350", exact(350)),
    Row("fixed", "", exact(200)),
    Row("tdc", "", "0.1234"),
    Row("fixed", MOVING, "0.2313, 0.2349"),
    Row("random", MOVING, "0.2275, 0.173"),
    Row("tdc", MOVING, "0.1488, 0.0738"),
    Row("tdc", f"{MOVING} --no-lookahead"),
    Row("qnet", MOVING, "0.1727, 0.1252"),
    Row("qnet", f"{MOVING} --no-double --no-dueling"),
    Row("qnet", f"{MOVING} --sarsa"),
    Row("qnet", f"{MOVING} --recurrent"),
    Row("actor-critic", MOVING),
    Row("ppo", MOVING),
]


def measure(row: Row, seed: int, core: int | None, empty_cache: bool = False) -> dict[str, float]:
    """The example's result, with the time that its whole process took."""
    with tempfile.TemporaryDirectory(prefix="fluidrl-channels-") as folder:
        command = [sys.executable, ROOT / "examples" / "channel_allocation.py", "--json"]
        command += ["--agent", row.agent, "--seed", seed, "--plot", Path(folder, "plot.png")]
        cache = {"FLUIDRL_CACHE": folder} if empty_cache else {}
        before = sum(os.times()[2:4])
        finished = run_on_core([*command, *row.options.split()], core, cache)
    times = {"cpu_seconds": sum(os.times()[2:4]) - before, "seconds": finished.seconds}
    return json.loads(finished.output) | times


def table_cells(row: Row) -> list[str]:
    cells = [f"`{row.agent}`", row.options and f"`{row.options}`"]
    if not all(row.path(seed).exists() for seed in SEEDS):
        return [*cells, "not run", "", "", "", row.published]
    records = [json.loads(row.path(seed).read_bytes()) for seed in SEEDS]
    for kind, offered in (("new_blocking", "new_calls"), ("handoff_blocking", "handoffs")):
        shares = [record[kind] for record in records]
        figures = f"**{statistics.mean(shares):.4f}**", ", ".join(f"{s:.4f}" for s in shares)
        cells += figures if records[0][offered] else ("", "")
    return [*cells, row.published]


def write_table() -> None:
    page, rows = PAGE.read_text("utf-8"), list(map(table_cells, ROWS))
    if not all(mark in page for mark in MARKS):
        raise SystemExit(f"{PAGE} lacks the lines {' and '.join(map(str.strip, MARKS))}.")
    start, end = page.index(MARKS[0]) + len(MARKS[0]), page.index(MARKS[1])
    lines = [f"| {' | '.join(cells)} |\n" for cells in (HEADER, ["---"] * len(HEADER), *rows)]
    write_atomic(PAGE, page[:start] + "".join(lines) + page[end:])
    print_table(HEADER, rows)


def time_tdc(core: int) -> None:
    record = measure(Row("tdc", MOVING), SEEDS[0], core, empty_cache=True)
    print(
        f"TDC with look-ahead, {record['events']:,} events on one core of {processor()}, from "
        f"start to exit with an empty compile cache: {record['seconds']:.1f} s "
        f"({record['cpu_seconds']:.1f} s of CPU)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("agents", nargs="*", metavar="AGENT", help="default: every agent")
    parser.add_argument("--again", action="store_true", help="replace existing records")
    parser.add_argument("--table", action="store_true", help="only write the table")
    parser.add_argument("--time", action="store_true", help="only time a TDC run")
    parser.add_argument("--core", type=int, default=max(os.sched_getaffinity(0)))
    options = parser.parse_args()
    if unknown := [agent for agent in options.agents if agent not in AGENTS]:
        parser.error(f"there is no agent {unknown[0]!r}; choose from {', '.join(AGENTS)}")
    everything = not (options.agents or options.table or options.time)
    for row in ROWS:
        for seed in SEEDS if everything or row.agent in options.agents else ():
            if options.again or not row.path(seed).exists():
                record = measure(row, seed, None)
                write_atomic(row.path(seed), json.dumps(record) + "\n")
                print(f"{row.path(seed).stem}: {record['new_blocking']:.4f}", flush=True)
    if everything or options.table:
        write_table()
    if everything or options.time:
        time_tdc(options.core)


if __name__ == "__main__":
    main()
