"""The executor and its two back ends."""

from fluidrl.runtime.executor import (
    BACKENDS,
    CompiledProgram,
    Executor,
    FallbackWarning,
    compile,
    resolve_backend,
)

__all__ = [
    "BACKENDS",
    "CompiledProgram",
    "Executor",
    "FallbackWarning",
    "compile",
    "resolve_backend",
]
