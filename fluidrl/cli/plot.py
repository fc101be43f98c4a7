"""Draw the learning curves of one or more runs."""

from __future__ import annotations

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN")
    parser.add_argument("--out", metavar="FILE", help="a .png, .svg or .pdf; default: plot.png")
    parser.add_argument("--metric", help="a column of metrics.csv; default: the returns")


def run(args: argparse.Namespace) -> None:
    from fluidrl.training import plot

    print(plot(args.runs, args.out, metric=args.metric))
