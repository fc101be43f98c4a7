"""Assign channels to the calls of a cellular network, learning on the way, and count the blocked.

python examples/channel_allocation.py --agent tdc --handoff 0.15
"""

import argparse
import json
import sys
from itertools import pairwise
from pathlib import Path

from tqdm import tqdm

from fluidrl.envs.channels import AGENTS, Blocking, simulate
from fluidrl.errors import FluidError
from fluidrl.storage import atomic_file

SWITCHES = {
    "double": "the target network values the action that the learning one prefers",
    "dueling": "a state's value and its actions' advantages have separate layers",
    "recurrent": "a GRU remembers the last events",
    "sarsa": "targets follow the exploring policy, not the best eligible channel",
    "lookahead": "a departure is scored by the best state after the hand-off that follows it",
}


def make_parser():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--agent", required=True, type=str.lower, choices=AGENTS)
    add("--calls-per-hour", type=float, default=200.0, metavar="R", help="in each cell (200)")
    add("--handoff", type=float, default=0.0, metavar="P", help="the share of calls that move (0)")
    add("--events", type=int, default=470_000, metavar="N", help="the length of the run (470000)")
    add("--seed", type=int, default=0, metavar="S", help="fixes the calls and the agent (0)")
    add("--json", action="store_true", help="print the result as one JSON object")
    add("--plot", type=Path, metavar="FILE", help="a PNG (runs/channel-allocation/AGENT.png)")
    for agent, switches in AGENTS.items():
        for name, default in switches.items():
            text = f"{agent}: {SWITCHES[name]} ({'on' if default else 'off'})"
            add(f"--{name}", action=argparse.BooleanOptionalAction, help=text)
    return parser


def plot(readings, title, path):
    """Blocking in each stretch between two readings, and from the start."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.5), dpi=120, layout="constrained")
    axes = figure.subplots()
    hours = [reading.hours for reading in readings]
    start = Blocking(0, 0.0, 0, 0, 0, 0)
    stretches = [now.since(before) for before, now in pairwise([start, *readings])]
    kinds = {"new_blocking": "new calls"}
    if readings[-1].handoffs:
        kinds["handoff_blocking"] = "hand-offs"
    for index, (kind, label) in enumerate(kinds.items()):
        for counts, alpha, span in ((stretches, 0.35, "recent"), (readings, 1.0, "so far")):
            shares = [getattr(count, kind) for count in counts]
            axes.plot(hours, shares, color=f"C{index}", alpha=alpha, label=f"{label}, {span}")
    axes.set(xlabel="simulated hours", ylabel="share blocked", title=title, ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    with atomic_file(path) as file:
        figure.savefig(file, format="png")


def run(options):
    switches = {name: on for name in SWITCHES if (on := getattr(options, name)) is not None}
    simulation = simulate(
        options.agent,
        events=options.events,
        seed=options.seed,
        switches=switches,
        calls_per_hour=options.calls_per_hour,
        handoff=options.handoff,
    )
    readings = []
    with tqdm(total=options.events, unit=" events", mininterval=0.5) as bar:
        for reading in simulation:
            readings.append(reading)
            bar.set_postfix_str(f"blocked {reading.new_blocking:.4f}", refresh=False)
            bar.update(reading.events - bar.n)
    return readings


def main():
    parser = make_parser()
    options = parser.parse_args()
    path = options.plot or Path("runs", "channel-allocation", f"{options.agent}.png")
    if path.suffix.lower() != ".png":
        parser.error(f"--plot must name a .png file, not {path}")
    try:
        readings = run(options)
    except FluidError as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        sys.exit(130)

    last = readings[-1]
    if options.json:
        shares = {"new_blocking": last.new_blocking, "handoff_blocking": last.handoff_blocking}
        print(json.dumps({"agent": options.agent, **shares, **last._asdict()}))
    else:
        print(f"Blocked {last.new_blocking:.4f} of {last.new_calls:,} new calls.")
        if last.handoffs:
            print(f"Blocked {last.handoff_blocking:.4f} of {last.handoffs:,} hand-offs.")
    title = f"{options.agent}: {options.calls_per_hour:g} calls an hour, hand-off {options.handoff}"
    try:
        plot(readings, title, path)
    except (FluidError, OSError) as error:
        print(f"The plot was not written: {error}", file=sys.stderr)
    else:
        print(f"Plot: {path}", file=sys.stderr)


if __name__ == "__main__":
    main()
