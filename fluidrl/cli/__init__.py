"""The `fluidrl` command. Each subcommand is a module with `configure(parser)` and `run(args)`."""

from __future__ import annotations

import argparse
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from fluidrl.cli import (
    check,
    collect,
    compare,
    evaluate,
    export,
    legacy,
    listing,
    plot,
    serve,
    train,
    tune,
)
from fluidrl.errors import FluidError, nearest_match

COMMANDS = {
    "train": train,
    "evaluate": evaluate,
    "collect": collect,
    "check": check,
    "compare": compare,
    "tune": tune,
    "plot": plot,
    "list": listing,
    "export": export,
    "serve": serve,
    "legacy": legacy,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message.rstrip()}\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"fluidrl {version('fluidrl')}")
        parser.exit()


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"fluidrl: warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = _Parser(prog="fluidrl", description="Train, evaluate and export RL agents.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(metavar="COMMAND")
    for name, module in COMMANDS.items():
        module.configure(
            subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    if not words or words[0].startswith("-"):
        parser.parse_args(words)
        parser.print_help(sys.stderr)
        return 2
    if words[0] not in COMMANDS:
        parser.error(f"Unknown command {words[0]!r}.{nearest_match(words[0], COMMANDS)}")
    if words[0] == "legacy":
        return legacy.hand_over(subparsers.choices["legacy"], words[1:])
    args = subparsers.choices[words[0]].parse_intermixed_args(words[1:])
    # As under `python -m`, `module:Id-v0` finds a module in the working folder. It comes last, so
    # that no file there can shadow a library.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = COMMANDS[words[0]].run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (FluidError, OSError) as error:
        print("fluidrl: error:", " ".join(str(error).split("\n")), file=sys.stderr)
        for note in getattr(error, "__notes__", ()):
            print(note, file=sys.stderr)
        return 1
    except MemoryError as error:
        print(f"fluidrl: error: Out of memory. {error}".rstrip(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status or 0
