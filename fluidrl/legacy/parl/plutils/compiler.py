"""`parl.compile`."""

from __future__ import annotations

from typing import Any

from fluidrl.legacy.fluid import CompiledProgram, Program


def compile(program: Program, loss: Any = None) -> CompiledProgram:
    """The program is compiled at its first run, when its fetches are known."""
    return CompiledProgram(program)
