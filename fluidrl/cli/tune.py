"""Search for good settings, and write them to best.toml."""

from __future__ import annotations

import argparse

from fluidrl.cli.options import count


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("algorithm", nargs="?", metavar="ALGO")
    add("env", nargs="?", metavar="ENV")
    add("--trials", type=count, default=20, metavar="N", help="in all; default: 20")
    add("--steps", type=count, metavar="N", help="of each trial")
    add("--seed", type=count, metavar="S", help="default: 0")
    add("--out", metavar="DIR", help="the same command with the same folder goes on")
    add("--config", metavar="FILE.toml", help="fixed keys, and a [search] table")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="fix a key")
    add("--search", action="append", default=[], metavar="KEY=A,B", help="or KEY={low=A,high=B}")
    add("--only", action="store_true", help="search only the keys that you name")
    add("--quiet", action="store_true", help="show no progress")


def run(args: argparse.Namespace) -> None:
    from fluidrl.training.keys import parse_assignments
    from fluidrl.training.studies.tuning import tune

    flags = {name: getattr(args, name) for name in ("algorithm", "env", "steps", "seed")}
    keys = parse_assignments(args.set) | {name: x for name, x in flags.items() if x is not None}
    options = {name: getattr(args, name) for name in ("trials", "out", "config", "only", "quiet")}
    result = tune(search=parse_assignments(args.search), **keys | options)
    print(f"The best settings scored {result.score:.5g} on new seeds.")
    print(f"Train with: fluidrl train --config {result.config}")
