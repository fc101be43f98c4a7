"""Options that several commands share."""

from __future__ import annotations

import argparse


def count(text: str) -> int:
    """Read a whole number, also as 1e5 or 100_000."""
    try:
        return int(text)
    except ValueError:
        if not float(text).is_integer():
            raise
        return int(float(text))


def keyword(text: str) -> str:
    return text.strip().lower()


def add_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend", type=keyword, choices=["auto", "native", "paddle"], help="default: auto"
    )


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint", type=keyword, choices=["best", "last"], default="best", help="default: best"
    )
