"""A loop's tree while it grows, and the register of all that a checkpoint must hold."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from fluidrl.errors import BuildError, SettingsError
from fluidrl.graph import Program, Variable
from fluidrl.loop.data import LoopData
from fluidrl.loop.environments import Environments
from fluidrl.loop.nodes import Block, Clock, Counts, Increment, Node, Reached, Restore, Watch
from fluidrl.loop.programs import Run
from fluidrl.loop.values import Value, counter
from fluidrl.models.attributes import Unsearched, find

N = TypeVar("N", bound=Node)
# As in "argmax.12".
_AUTOMATIC_NAME = re.compile(r"\w+\.\d+")


class Recording(Unsearched):
    def __init__(
        self, agent: Any, envs: Environments, total_steps: int, seed: int, backend: str
    ) -> None:
        self.agent, self.envs, self.total_steps, self.backend = agent, envs, total_steps, backend
        self.generator = np.random.default_rng([seed, 1])
        self.counts = Counts(envs.steps, counter("updates"))
        self.root = Block("", 1)
        self.runs: list[Run] = []
        self.clocks: list[Clock] = []
        self.kept: dict[str, Value] = {}
        self.metrics: dict[str, Value] = {}
        self.buffers: dict[str, Any] = {}
        self.saved: dict[str, Any] = {}
        self.restores: list[Restore] = []
        self.at_start: list[Callable[[], Any]] = []
        # Where in the root the environments step.
        self.step_place: int | None = None
        # What the step fills, and the arrays of others that are read in place.
        self.stepped: list[Value] = []
        self.borrowed: list[Value] = []
        # Each block of a full rollout, and the part of one that comes before `hand_over`.
        self.full_blocks: list[Block] = []
        self.before_hand_over: list[Node] | None = None
        # What runs between sending the actions and hearing of their step.
        self.meanwhile: list[Block] = []
        self.data: LoopData | None = None
        self.draws_from_data = False
        self._open = [self.root]
        # The innermost block that may be skipped, for each value that is filled in one.
        self._scopes: dict[Value, Block] = {}
        # The block whose passes fill each collected value.
        self.collected: dict[Value, Block] = {}
        self._program_names = {program: path for path, program in find(agent, Program).items()}
        self._variable_names = {x: path for path, x in find(agent, Variable).items()}

    def add(self, node: N) -> N:
        if not self._open:
            raise BuildError("This loop is complete. Declare all of it inside build_loop.")
        self.require(*node.reads)
        self._open[-1].body.append(node)
        scope = next((x for x in reversed(self._open) if not x.always_runs), self.root)
        for value in set(node.writes).difference(self.kept.values()):
            self._scopes.setdefault(value, scope)
        if isinstance(node, Block):
            self._scopes[node.turn] = scope if node.always_runs else node
        if isinstance(node, Run):
            self.runs.append(node)
        elif isinstance(node, Clock):
            self.clocks.append(node)
        return node

    def require(self, *values: Value) -> None:
        for value in values:
            if (scope := self._scopes.get(value, self.root)) not in self._open:
                raise BuildError(
                    f"{value.name} is filled only inside '{scope.label}', which does not always "
                    "run. Use it there, or assign it to a value from loop.keep."
                )
            if (block := self.collected.get(value)) in self._open[1:]:
                raise BuildError(
                    f"{value.name} is still being collected inside '{block and block.label}'. "
                    "Use it after that block."
                )

    @contextmanager
    def block(self, label: str, count: int | Value, period: int = 0) -> Iterator[Block]:
        self._open.append(self.add(Block(label, count, period)))
        try:
            yield self._open[-1]
        finally:
            self._open.pop()

    @contextmanager
    def put_off(self) -> Iterator[None]:
        self.require_every_step("loop.while_stepping")
        if self.step_place is None:
            raise BuildError("loop.while_stepping comes after loop.step.")
        passing = {*self.stepped, *(x for node in self.root.leaves() for x in node.writes)}
        passing.difference_update(self.kept.values(), self.counts)
        # In the first iteration nothing has been put off yet.
        with self.block("while the environments step", 1) as block:
            has_begun = self.add(Reached(self.counts.steps, 1)).due
            with self.block("after the first step", has_begun):
                yield
        for value in (x for node in block.leaves() for x in node.reads if x in passing):
            raise BuildError(
                f"loop.while_stepping runs during the next step, when {value.name} has changed. "
                "Draw from a replay there, or assign the value to one from loop.keep."
            )
        self.meanwhile.append(block)

    @property
    def innermost(self) -> Block:
        return self._open[-1]

    def require_every_step(self, what: str) -> None:
        if self._open and self.innermost is not self.root:
            raise BuildError(
                f"{what} happens once in each iteration, so it cannot be inside "
                f"'{self.innermost.label}'."
            )

    @property
    def lag(self) -> int:
        """The steps that the present round of work is for. A schedule is read from before them."""
        if self.step_place is None:
            return int(self.draws_from_data)
        return max([self.envs.num_envs, *(block.period for block in self._open)])

    def watch(
        self, name: str, value: Value, latest: Value | None = None, bounds: Any = None
    ) -> None:
        self.add(Watch(name, value, self.counts, latest, bounds))

    def require_data(self) -> LoopData:
        if self.data is None:
            raise SettingsError(
                f"{type(self.agent).__name__} learns from a log. Give one with --data FILE, or "
                "data= in Python."
            )
        return self.data

    def name_of(self, program: Program) -> str:
        return self._program_names.get(program, "program")

    def label_of(self, variable: Variable) -> str | None:
        """The name that its author gave it, or else that of the agent's attribute."""
        if not _AUTOMATIC_NAME.fullmatch(variable.name):
            return variable.name
        path = self._variable_names.get(variable, "")
        return path if path.isidentifier() else None

    def keep(self, name: str, initial: Any, each: str, dtype: Any) -> Value:
        if each not in ("run", "env", "episode"):
            raise BuildError(f"keep: each is 'run', 'env' or 'episode', not {each!r}.")
        if not isinstance(name, str) or name in self.kept:
            raise BuildError(f"keep needs a name that no other kept value has, not {name!r}.")
        value = Value.of(name, initial, dtype)
        if each != "run":
            row = value.array.reshape(1, *np.shape(initial))
            value = Value.of(name, row.repeat(self.envs.num_envs, 0), has_rows=True)
            if each == "episode":
                self.restores.append(Restore(value, row, self.envs.restarts))
        self.kept[name] = value
        return value

    def finish(self) -> None:
        """Put in the environments' own nodes, and take out the work that nothing uses."""
        if self.data is not None and not self.data.is_read:
            raise SettingsError(
                f"{type(self.agent).__name__} makes no use of data. Those that do are bc, iql, "
                "td3-bc and the DQN, DDPG and SAC families. Your own loop calls loop.dataset."
            )
        if self.step_place is None and not self.draws_from_data:
            raise BuildError("build_loop must step the environments, with loop.step(action).")
        for name, buffer in self.buffers.items():
            if not buffer.is_filled:
                raise BuildError(f"Nothing is stored in the {name}. Call its add(step, ...).")
        if self.step_place is None:
            # With nothing to step, each iteration counts as a step.
            self.root.body.insert(0, Increment(self.counts.steps))
        else:
            stepping = self.envs.source.nodes(self.counts.steps, self.backend)
            if self.meanwhile:
                stepping = [*self.envs.source.sending(), *self.meanwhile, *stepping]
                self.root.body = [node for node in self.root.body if node not in self.meanwhile]
            self.root.body[self.step_place : self.step_place] = stepping
        self.root.body += self.restores
        self._open = []
        needed: set[Value] = set()
        for node in reversed(list(self.root.leaves())):
            node.narrow(needed)
            needed.update(node.reads)
        self.root.prune()
