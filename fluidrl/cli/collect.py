"""Write a run's play to an .npz file, for train's --data."""

from __future__ import annotations

import argparse

from fluidrl.cli.options import add_backend, add_checkpoint, count


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="RUN", help="a run folder or a checkpoint")
    add("--steps", type=count, required=True, metavar="N")
    add("--out", required=True, metavar="FILE.npz")
    add("--seed", type=count, default=0, metavar="S", help="default: 0")
    add("--explore", action="store_true", help="sample actions, as in training")
    add("--random", type=float, default=0.0, metavar="SHARE", help="replace this share of actions")
    add("--env", metavar="ENV", help="default: the environment that was trained on")
    add_checkpoint(parser)
    add_backend(parser)


def run(args: argparse.Namespace) -> None:
    from fluidrl.training.collecting import collect

    names = ("steps", "out", "seed", "explore", "random", "checkpoint", "backend")
    path = collect(args.folder, args.env, **{name: getattr(args, name) for name in names})
    print(f"Wrote {args.steps:,} steps to {path}")
