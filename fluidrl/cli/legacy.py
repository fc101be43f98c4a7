"""Run a program written for PARL 1.x, paddle.fluid and Gym 0.18, unchanged."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence

from fluidrl.cli.options import add_backend


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--backend B] [-m] SCRIPT [ARGS ...]"
    add_backend(parser)
    parser.add_argument("-m", dest="module", action="store_true", help="SCRIPT names a module")
    parser.add_argument(
        "words", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGS ...]", help="as for python"
    )


def hand_over(parser: argparse.ArgumentParser, words: Sequence[str]) -> int:
    """Unlike other commands, this leaves arguments, warnings and errors to the script."""
    args = parser.parse_args(words)
    command = args.words[1:] if args.words[:1] == ["--"] else args.words
    if not command:
        parser.error("Name the script to run.")
    if args.backend:
        os.environ["FLUIDRL_BACKEND"] = args.backend

    from fluidrl.legacy.scripts import run_module, run_script

    try:
        (run_module if args.module else run_script)(command[0], command[1:])
    except OSError as error:
        parser.error(f"Cannot open {error.filename}: {error.strerror}.")
    return 0
