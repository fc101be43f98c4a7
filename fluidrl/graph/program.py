"""The recording of a program: its ops, in the order written, and their variables."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from fluidrl.errors import BuildError, FeedError, nearest_match
from fluidrl.graph.assignments import Guarded, rely_alike
from fluidrl.graph.listing import list_program
from fluidrl.graph.operand import Operand
from fluidrl.graph.randomness import new_generator
from fluidrl.graph.sizes import Dim, FeedAxis, Shape, Size, describe

if TYPE_CHECKING:
    from fluidrl.graph.parameter import Parameter

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_BUILDER_FOLDERS = tuple(
    os.path.join(_PACKAGE, *name.split("/"), "") for name in ("graph", "layers", "legacy/fluid")
)
_RULE_FILE = os.path.join(_PACKAGE, "models", "ownership.py")
# The runtime does these itself, between compiled stages.
HOST_KINDS = ("lengths", "table", "loop", "loop_gradient", "step_value")


class Variable(Operand, Guarded):
    """A value in a program. Setting `stop_gradient` makes later gradients treat it as constant."""

    settings = ("name", "stop_gradient")
    # 1 if its rows are those of a ragged batch.
    lod_level = 0
    op: Op
    sizes: Shape
    dtype: str
    name: str
    stop_gradient: bool

    def __init__(self, op: Op, sizes: Shape, dtype: str, name: str) -> None:
        # Past the guard on assignments, which is slow and is meant for users.
        vars(self).update(op=op, sizes=sizes, dtype=dtype, name=name, stop_gradient=False)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape, with -1 for each length that is known only at run time."""
        return tuple(-1 if isinstance(size, Dim) else size for size in self.sizes)

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    def __deepcopy__(self, memo: dict[int, Any]) -> Variable:
        # A model may keep a variable as an attribute; copying it must not copy the program.
        return self

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype}{describe(self.sizes)}"


@dataclass(eq=False)
class Op:
    kind: str
    inputs: tuple[Variable, ...]
    attrs: dict[str, Any]
    location: str
    # Pairs of lengths that must turn out equal when the program runs.
    equal_sizes: tuple[tuple[Size, Size], ...] = ()
    outputs: tuple[Variable, ...] = field(default=(), repr=False)


def caller_location() -> str:
    frame = sys._getframe(1)
    while _is_builder(frame.f_code.co_filename) and (outer := frame.f_back) is not None:
        frame = outer
    return f"{_file_name(frame.f_code.co_filename)}:{frame.f_lineno}"


@functools.lru_cache(1024)
def _is_builder(path: str) -> bool:
    return path.startswith((*_BUILDER_FOLDERS, _RULE_FILE, contextlib.__file__))


_file_name = functools.lru_cache(1024)(os.path.basename)


class RunningMethod(Protocol):
    """A model's method, which decides what weight is meant. See `models/ownership.py`."""

    def made(self, weight: Parameter) -> None: ...

    def resolve(self, weight: Parameter) -> Parameter: ...


running_method: ContextVar[RunningMethod | None] = ContextVar("method", default=None)


@contextlib.contextmanager
def outside_models() -> Iterator[None]:
    """For steps on weights that are named outright, such as an optimizer's."""
    token = running_method.set(None)
    try:
        yield
    finally:
        running_method.reset(token)


def meant(weight: Parameter) -> Parameter:
    """The weight that stands for this one in the model whose method is running."""
    method = running_method.get()
    return weight if method is None or weight.belongs_to_program else method.resolve(weight)


class Program(Guarded):
    """A computation that is declared once, inside `program_guard`, and run many times."""

    variable_type = Variable
    # Whether ragged values that are combined row by row must have the same lengths.
    checks_lengths = True
    # Whether layers act as fluid's did: modes ignore the updates, and losses broadcast labels.
    fluid_rules = False
    settings = ("random_seed",)

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.feeds: dict[str, Variable] = {}
        self.writes: dict[Parameter, Variable] = {}
        self.losses: list[Variable] = []
        # What tells how an update went. Each is recorded only for an agent that logs it.
        self.diagnostics: dict[str, Callable[[], Variable]] = {}
        self.for_test = self.keeps_noise = False
        self.is_staged = False
        # How rows divide into sequences, for each length of a first axis that is ragged.
        self.lods: dict[Size, Any] = {}
        # Values that are not fed, but whose shapes give run-time lengths as those of feeds do.
        self.measured: dict[str, Variable] = {}
        # Values that exist only inside a loop that has ended.
        self.enclosed: set[Variable] = set()
        # What the runtime has compiled from this recording; any change empties it.
        self.compiled: dict[Any, Any] = {}
        # The settings of layers, weights and optimizers that the recording has taken in.
        self.built_with: dict[Guarded, dict[str, Any]] = {}
        self._variables: set[Variable] = set()
        self._current: dict[Parameter, Variable] = {}
        self._generators: dict[Op, np.random.Generator] = {}
        self._random_seed = 0

    def record(
        self,
        kind: str,
        inputs: Sequence[Variable],
        results: Sequence[tuple[Shape, str]],
        attrs: dict[str, Any],
        equal_sizes: Sequence[tuple[Size, Size]] = (),
    ) -> tuple[Variable, ...]:
        for variable in inputs:
            self.require(variable)
        op = Op(kind, tuple(inputs), attrs, caller_location())
        if equal_sizes:
            op.equal_sizes = tuple([(left, right) for left, right in equal_sizes if left != right])
        for sizes, dtype in results:
            value = self.variable_type(op, tuple(sizes), dtype, f"{kind}.{len(self._variables)}")
            op.outputs += (value,)
            self._variables.add(value)
        self.ops.append(op)
        if kind == "noise":
            self._seed_noise(op)
        elif kind in HOST_KINDS:
            self.is_staged = True
        for value in op.outputs if self.lods else ():
            value.lod_level = int(self.lod(value) is not None)
        self.compiled.clear()
        return op.outputs

    def lod(self, variable: Variable) -> Any:
        """Its `ragged.Lod`, or None. A value is ragged if its first axis is a ragged batch's."""
        return self.lods.get(variable.sizes[0]) if variable.sizes else None

    def source_of(self, axis: FeedAxis) -> Variable:
        """The value whose shape gives a run-time length."""
        return self.feeds[axis.feed] if axis.feed in self.feeds else self.measured[axis.feed]

    def can_use(self, variable: Variable) -> bool:
        return variable in self._variables and variable not in self.enclosed

    def require(self, variable: Variable) -> None:
        if variable in self.enclosed:
            raise BuildError(f"{variable!r} exists only inside its loop. Make it an output.")
        if variable not in self._variables:
            raise BuildError(
                f"{variable!r} belongs to another program. Programs share layers and their "
                "weights, not variables: declare the data and call the layer again here."
            )

    def rename(self, variable: Variable, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise BuildError(f"A name is a non-empty string, not {name!r}.")
        variable.name = name
        self.compiled.clear()

    def read(self, parameter: Parameter) -> Variable:
        """The value of a weight after the writes recorded so far."""
        parameter = meant(parameter)
        if parameter not in self._current:
            result = (parameter.array.shape, parameter.dtype)
            (self._current[parameter],) = self.record("read", (), [result], {"weight": parameter})
        return self._current[parameter]

    def write(self, parameter: Parameter, value: Variable) -> Variable:
        before, parameter = self.read(parameter), meant(parameter)
        result = (before.sizes, before.dtype)
        (after,) = self.record("write", (value, before), [result], {"weight": parameter})
        self._current[parameter] = self.writes[parameter] = after
        return after

    def variable(self, item: Any) -> Variable:
        """Resolve an entry of a fetch list: a variable, a name or a weight."""
        if isinstance(item, str):
            everything: list[Variable | Parameter] = [*self._variables, *self._current]
            matches = [value for value in everything if value.name == item]
            if len(matches) != 1:
                problem = "several variables" if matches else "no variable"
                hint = "" if matches else nearest_match(item, (value.name for value in everything))
                raise FeedError(f"The program has {problem} named {item!r}.{hint}")
            item = matches[0]
        if isinstance(item, Operand):
            if item in self.enclosed:
                raise FeedError(f"{item!r} exists only inside its loop. Make it an output.")
            if isinstance(item, Variable) and item in self._variables:
                return item
            if item in self._current:
                return self._current[item]  # type: ignore[index]
            raise FeedError(f"Cannot fetch {item!r}: it is not part of this program.")
        raise FeedError(f"A fetch list holds variables or their names, not {type(item).__name__}.")

    def parameters(self) -> list[Parameter]:
        """Every stored array that the program uses, in order of first use."""
        return list(self._current)

    def generators(self) -> dict[Op, np.random.Generator]:
        """The generator of each random op, in the order written."""
        return self._generators

    @property
    def random_seed(self) -> int:
        """Set this to a non-zero number to restart the program's random layers from it."""
        return self._random_seed

    @random_seed.setter
    def random_seed(self, value: int) -> None:
        self._random_seed = value
        noise_ops, self._generators = list(self._generators), {}
        for op in noise_ops:
            self._seed_noise(op)
        self.compiled.clear()

    def _seed_noise(self, op: Op) -> None:
        if op.attrs["seed"]:
            generator = np.random.default_rng(op.attrs["seed"])
        elif self._random_seed:
            generator = np.random.default_rng([self._random_seed, len(self._generators)])
        else:
            generator = new_generator()
        self._generators[op] = generator

    def clone(self, for_test: bool = False, keep_noise: bool = False) -> Program:
        """A copy that shares the weights and accepts the same fetch variables.

        With `for_test`, it writes no weights, and dropout and batch norm act as at test time. So do
        noisy layers, unless the copy is to explore and `keep_noise` is set.
        """
        twin = type(self)()
        twin.ops, twin.losses = list(self.ops), list(self.losses)
        twin.feeds, twin.measured = dict(self.feeds), dict(self.measured)
        twin.lods, twin.enclosed = dict(self.lods), set(self.enclosed)
        twin.is_staged = self.is_staged
        twin._variables, twin._current = set(self._variables), dict(self._current)
        twin.for_test = for_test or self.for_test
        twin.keeps_noise = keep_noise or (self.keeps_noise and not for_test)
        twin.writes = {} if for_test else dict(self.writes)
        twin._generators = dict(self._generators)
        twin.random_seed = self._random_seed
        rely_alike(self, twin)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "compiled": {}, "built_with": {}}

    def __deepcopy__(self, memo: dict[int, Any]) -> Program:
        raise BuildError(
            "A program, or an agent that holds one, cannot be deep-copied. Use program.clone() to "
            "share weights, or build a second agent and call set_weights."
        )

    def __str__(self) -> str:
        return list_program(self)


_current_program: ContextVar[Program | None] = ContextVar("program", default=None)


@contextlib.contextmanager
def program_guard(
    main_program: Program, startup_program: Program | None = None
) -> Iterator[Program]:
    """Record this thread's layer calls into a program. Weights need no start-up program."""
    if not isinstance(main_program, Program):
        raise BuildError(f"program_guard takes a Program, not {type(main_program).__name__}.")
    token = _current_program.set(main_program)
    try:
        yield main_program
    finally:
        _current_program.reset(token)


def is_building() -> bool:
    return _current_program.get() is not None


def current_program() -> Program:
    program = _current_program.get()
    if program is None:
        raise BuildError("Layers are applied inside `with fluidrl.program_guard(program):`.")
    return program
