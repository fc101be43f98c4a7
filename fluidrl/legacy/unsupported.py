"""Errors for old names that are not offered.

A legacy module ends with `__getattr__ = unsupported_names(__name__)`.
"""

from __future__ import annotations

import dis
import importlib
import importlib.util
import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from fluidrl.errors import FluidError, nearest_match

HOMES = {
    "paddle.fluid": "fluidrl.legacy.fluid",
    "parl": "fluidrl.legacy.parl",
    "gym": "fluidrl.legacy.gym",
}
_WAY_FORWARD = "docs/migration.md lists what runs, and how to move a program to the native names."


class UnsupportedError(FluidError, NotImplementedError):
    """An old call or argument that fluidrl does not offer."""


class UnsupportedNameError(FluidError, AttributeError):
    """An old name that fluidrl does not offer. `hasattr` sees it as absent."""


class UnsupportedImportError(FluidError, ModuleNotFoundError):
    """An import of an old name that fluidrl does not offer."""


def swap_prefix(name: str, prefixes: Mapping[str, str]) -> str | None:
    """A dotted name under another package, or `None` if it is in none of `prefixes`."""
    for prefix, replacement in prefixes.items():
        if name == prefix or name.startswith(prefix + "."):
            return replacement + name.removeprefix(prefix)
    return None


def describe(what: str, advice: str = "") -> str:
    return " ".join(filter(None, (f"{what} is not supported by fluidrl.", advice, _WAY_FORWARD)))


def unsupported(what: str, advice: str = "") -> UnsupportedError:
    """The error to raise for a call or an argument: `raise unsupported("x=1", "Use y.")`."""
    return UnsupportedError(describe(what, advice))


def unsupported_names(
    module_name: str, advice: Mapping[str, str] | None = None, otherwise: str = ""
) -> Callable[[str], Any]:
    """A module's `__getattr__`: it loads a submodule on first use, and refuses any other name.

    `advice` gives the way forward for particular names, and `otherwise` for the rest.
    """
    old_name = swap_prefix(module_name, {home: old for old, home in HOMES.items()}) or module_name

    def __getattr__(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(f"module {old_name!r} has no attribute {name!r}")
        members, submodule = vars(sys.modules[module_name]), f"{module_name}.{name}"
        if "__path__" in members and name.isidentifier() and importlib.util.find_spec(submodule):
            return importlib.import_module(submodule)
        known = [member for member in members if not member.startswith("_")]
        hint = (advice or {}).get(name) or (otherwise + nearest_match(name, known)).strip()
        message = describe(f"{old_name}.{name}", hint)
        if _is_importing_a_name(sys._getframe(1)):
            raise UnsupportedImportError(message)
        raise UnsupportedNameError(message)

    return __getattr__


def _is_importing_a_name(frame: FrameType) -> bool:
    """`from x import y` would replace an `AttributeError`, and its message, with its own error."""
    return frame.f_code.co_code[frame.f_lasti] == dis.opmap["IMPORT_FROM"]
