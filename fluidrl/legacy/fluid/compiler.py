"""fluid's wrappers for parallel runs. Every program is compiled anyway, and runs as one batch."""

from __future__ import annotations

import enum
from typing import Any

from fluidrl.errors import BuildError
from fluidrl.legacy.fluid.framework import Program
from fluidrl.legacy.unsupported import unsupported_names


class ExecutionStrategy:
    """Takes any setting. They tuned fluid's threads and memory, and changed no result."""


class BuildStrategy(ExecutionStrategy):
    class ReduceStrategy(enum.Enum):
        AllReduce = 0
        Reduce = 1


class CompiledProgram:
    def __init__(self, program_or_graph: Program, build_strategy: Any = None) -> None:
        if not isinstance(program_or_graph, Program):
            raise BuildError(f"Expected a Program, not {type(program_or_graph).__name__}.")
        self.program = self._program = self._init_program = program_or_graph

    def with_data_parallel(
        self,
        loss_name: str | None = None,
        build_strategy: Any = None,
        exec_strategy: Any = None,
        share_vars_from: Any = None,
        places: Any = None,
    ) -> CompiledProgram:
        return self


__getattr__ = unsupported_names(__name__)
