"""Gym's levelled messages."""

from __future__ import annotations

import warnings

import gymnasium

from fluidrl.legacy.unsupported import unsupported_names

DEBUG, INFO, WARN, ERROR, DISABLED = 10, 20, 30, 40, 50
MIN_LEVEL = WARN


def set_level(level: int) -> None:
    global MIN_LEVEL
    MIN_LEVEL = gymnasium.logger.min_level = level


def debug(msg: str, *args: object) -> None:
    _show(DEBUG, "DEBUG", msg, args)


def info(msg: str, *args: object) -> None:
    _show(INFO, "INFO", msg, args)


def warn(msg: str, *args: object) -> None:
    if MIN_LEVEL <= WARN:
        warnings.warn(f"WARN: {msg % args}", stacklevel=2)


def error(msg: str, *args: object) -> None:
    _show(ERROR, "ERROR", msg, args)


def _show(level: int, label: str, msg: str, args: tuple[object, ...]) -> None:
    if level >= MIN_LEVEL:
        print(f"{label}: {msg % args}")


setLevel = set_level
__getattr__ = unsupported_names(__name__)
