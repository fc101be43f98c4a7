"""Programs and variables, with fluid's default programs and its operators."""

from __future__ import annotations

import contextlib
import copy
import functools
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from fluidrl import graph
from fluidrl.errors import BuildError
from fluidrl.graph import ops
from fluidrl.graph.initializer import Initializer
from fluidrl.graph.operand import Operand
from fluidrl.legacy.fluid import broadcasting
from fluidrl.legacy.fluid.core import CPUPlace, Scope
from fluidrl.legacy.unsupported import unsupported_names

if TYPE_CHECKING:
    from fluidrl.graph.clip import GradientClip

P = ParamSpec("P")
T = TypeVar("T")


def in_program(function: Callable[P, T]) -> Callable[P, T]:
    """Outside any `program_guard`, record into the default main program."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        with graph.program_guard(default_main_program()):
            return function(*args, **kwargs)

    return wrapper


def _operator(kind: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        # The library's own formulas are written for the native rules.
        is_native = broadcasting.is_library_code(sys._getframe(1))
        return in_program(ops.binary if is_native else broadcasting.operator)(kind, *operands)

    return method


class Variable(Operand):
    """What values and weights have in common. Its operators work outside a `program_guard`."""

    lod_level = 0
    persistable = False

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __floordiv__, __mod__ = _operator("floor_divide"), _operator("remainder")
    __lt__, __le__ = _operator("less_than"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater_than"), _operator("greater_equal")
    __getitem__, astype = in_program(Operand.__getitem__), in_program(Operand.astype)

    def __bool__(self) -> bool:
        # Old programs write `if variable:` to mean that it is not None.
        op = getattr(self, "op", None)
        return super().__bool__() if op and op.kind in ops.elementwise.COMPARISONS else True


class Value(Variable, graph.Variable):
    """The result of a layer."""

    block: Program

    def __eq__(self, other: Any) -> Any:
        return in_program(Operand.__eq__)(self, other)

    def __ne__(self, other: Any) -> Any:
        return in_program(Operand.__ne__)(self, other)

    __hash__ = object.__hash__


class Program(graph.Program):
    """A native program. It is its own only block, and can also serve as a start-up program."""

    variable_type = Value
    checks_lengths = False
    fluid_rules = True

    def __init__(self) -> None:
        super().__init__()
        self.readers: list[Any] = []
        self.optimizers: list[Any] = []
        self.gradient_clips: dict[graph.Parameter, GradientClip] = {}
        # As a start-up program: how each weight starts, and those that it has yet to start.
        self.initializers: dict[graph.Parameter, Initializer] = {}
        self.unstarted: list[graph.Parameter] = []
        self.started_for_agent: list[graph.Parameter] = []
        # The scope in which the next run needs no preparation.
        self.ready_in: Scope | None = None
        self.has_loose_feeds = False

    def record(self, *args: Any, **kwargs: Any) -> tuple[graph.Variable, ...]:
        results = super().record(*args, **kwargs)
        for result in results:
            vars(result)["block"] = self
        self.ready_in = None
        return results

    def clone(self, for_test: bool = False, keep_noise: bool = False) -> Program:
        twin = super().clone(for_test, keep_noise)
        assert isinstance(twin, Program)
        for name in ("readers", "optimizers", "gradient_clips", "initializers", "unstarted"):
            setattr(twin, name, copy.copy(getattr(self, name)))
        return twin

    def will_start(self, weight: graph.Parameter, initializer: Initializer) -> None:
        if weight not in self.initializers:
            self.initializers[weight] = initializer
            self.unstarted.append(weight)
            self.ready_in = None

    def all_parameters(self) -> list[graph.Parameter]:
        """The weights of its layers, without optimizer state or counters."""
        return [weight for weight in self.parameters() if isinstance(weight, Parameter)]

    def list_vars(self) -> list[Any]:
        """Its named weights and global variables, then the results of its layers."""
        named = [weight for weight in self.parameters() if isinstance(weight, Variable)]
        computed = [op for op in self.ops if op.kind not in ("read", "write")]
        return [*named, *(value for op in computed for value in op.outputs)]

    @property
    def vars(self) -> dict[str, Any]:
        return {value.name: value for value in self.list_vars()}

    def has_var(self, name: str) -> bool:
        return name in self.vars

    def var(self, name: str) -> Any:
        if not self.has_var(name):
            raise BuildError(f"The program has no variable named {name!r}.")
        return self.vars[name]

    def global_block(self) -> Program:
        return self

    current_block = global_block
    program = property(global_block)

    def block(self, index: int) -> Program:
        return [self][index]

    def to_string(self, throw_on_error: bool = True, with_details: bool = False) -> str:
        return str(self)


class Parameter(Variable):
    """A weight of a layer, as opposed to a global variable."""


_defaults = {"main": Program(), "startup": Program()}


def default_main_program() -> Program:
    """The program of the innermost `program_guard`, or else the one that the process shares."""
    try:
        program = graph.current_program()
    except BuildError:
        return _defaults["main"]
    if not isinstance(program, Program):
        raise BuildError("fluid's layers record into a fluid.Program, not a fluidrl.Program.")
    return program


def default_startup_program() -> Program:
    return _defaults["startup"]


def _switch(role: str, program: Program) -> Program:
    previous, _defaults[role] = _defaults[role], program
    return previous


switch_main_program = functools.partial(_switch, "main")
switch_startup_program = functools.partial(_switch, "startup")


@contextlib.contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    previous = switch_startup_program(startup_program or default_startup_program())
    try:
        with graph.program_guard(main_program):
            yield
    finally:
        switch_startup_program(previous)


def name_scope(prefix: str | None = None) -> contextlib.AbstractContextManager[None]:
    """In fluid too, this changes no name of a weight or a variable."""
    return contextlib.nullcontext()


def in_dygraph_mode() -> bool:
    return False


def cpu_places(device_count: int | None = None) -> list[CPUPlace]:
    return [CPUPlace() for _ in range(device_count or 1)]


__getattr__ = unsupported_names(__name__)
