"""Train an agent, or continue a run."""

from __future__ import annotations

import argparse

from fluidrl.cli.options import add_backend, count
from fluidrl.errors import SettingsError


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "algorithm",
        nargs="?",
        metavar="ALGO",
        help="see `fluidrl list`; or your own, as module:Class",
    )
    add("env", nargs="?", metavar="ENV", help="a Gymnasium id, or module:Id-v0")
    add("--steps", type=count, metavar="N", help="environment steps in all")
    add("--seed", type=count, metavar="S", help="default: 0")
    add("--seeds", metavar="0-4", help="train these side by side, in DIR/seed-N")
    add("--init", metavar="RUN", help="start from this run's weights")
    add("--data", metavar="FILE", help="a log to learn from: an .npz file or a Minari dataset")
    add("--out", metavar="DIR", help="default: runs/ALGO-ENV-N")
    add("--config", metavar="FILE.toml", help="overrides the preset")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="overrides the config")
    add("--checkpoint-every", type=count, metavar="STEPS", help="0 saves only at the end")
    add_backend(parser)
    add("--actors", type=count, metavar="N", help="collect in N Ray actors (a2c, a3c, impala, ppo)")
    add("--ray-address", metavar="HOST:PORT", help="join this cluster; default: a local Ray")
    add(
        "--ray-file",
        action="append",
        default=[],
        metavar="PATH",
        help="also send this to the cluster",
    )
    add("--resume", metavar="DIR", help="continue this run from its last checkpoint")
    add("--quiet", action="store_true", help="show no progress")


def run(args: argparse.Namespace) -> None:
    from fluidrl.training import resume, train
    from fluidrl.training.config import arrange
    from fluidrl.training.keys import merge, parse_assignments, read_config

    names = (
        "algorithm",
        "env",
        "steps",
        "seed",
        "checkpoint_every",
        "backend",
        "actors",
        "init",
        "data",
    )
    flags = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    layer = merge(
        arrange(read_config(args.config)), arrange(parse_assignments(args.set)), arrange(flags)
    )
    options = {"ray_address": args.ray_address, "ray_files": args.ray_file, "quiet": args.quiet}
    if args.seeds is not None and (args.resume or args.seed is not None):
        raise SettingsError("--seeds starts a new group, so it takes no --seed and no --resume.")
    if args.resume is None:
        result = train(config=layer, seeds=args.seeds, out=args.out, **options)
    elif args.out is not None:
        raise SettingsError("--resume continues a run in its own folder, so it takes no --out.")
    else:
        result = resume(args.resume, **options, **layer)
    if hasattr(result, "summaries"):
        print(f"Trained {len(result.runs)} seeds. See: fluidrl compare {result.path}")
        return
    summary = result.summary
    line = (
        f"Trained {summary['env_steps']:,} steps and {summary['updates']:,} updates "
        f"in {summary['seconds']:.1f} s."
    )
    if summary["best_return"] is not None:
        line += (
            f" Best evaluation: {summary['best_return']:.5g} at step {summary['best_env_steps']:,}."
        )
    if "eval_cut_at" in summary:
        line += f" Unfinished episodes were cut off at {summary['eval_cut_at']:,} steps."
    print(f"{line}\nSaved in {result.path}")
