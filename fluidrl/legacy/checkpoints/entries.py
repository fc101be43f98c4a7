"""What fluid stored for a program, and how each such tensor maps to the arrays kept here."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fluidrl.graph.parameter import ConstantArray, OptimizerState, Parameter
from fluidrl.legacy.checkpoints.names import Name, Numbering, name_of
from fluidrl.legacy.checkpoints.records import Record
from fluidrl.legacy.fluid import optimizer
from fluidrl.legacy.fluid.framework import Program
from fluidrl.legacy.fluid.optimizer import Adamax
from fluidrl.legacy.fluid.weights import Weight

# The number of Adam steps to assume once the stored power of beta has underflowed.
_MANY_STEPS = 10**9


@dataclass(eq=False)
class Entry:
    """One stored tensor. Optimizer state has its weight's name and a `suffix`.

    An entry with no `take` is there for the old format's sake, and its stored value is not used.
    """

    name: Name
    value: np.ndarray
    take: Callable[[np.ndarray], None] | None
    suffix: str = ""

    def text(self, numbering: Numbering) -> str:
        return f"{numbering(self.name)}{self.suffix}"

    def fits(self, record: Record) -> bool:
        return (record.dtype, record.shape) == (self.value.dtype.name, self.value.shape)


def _plain(name: Name, stored: Parameter, suffix: str = "", offset: Any = 0) -> Entry:
    """`offset` is what fluid's value exceeds ours by."""

    def take(value: np.ndarray) -> None:
        stored.array[...] = value - offset if offset else value

    return Entry(name, stored.array + offset if offset else stored.array, take, suffix)


def weight_entries(weights: Iterable[Weight]) -> list[Entry]:
    return [_plain(name_of(weight), weight) for weight in dict.fromkeys(weights)]


def persistable_entries(program: Program) -> list[Entry]:
    """Weights, global variables, optimizer state, rates and the counter of rate schedules."""
    stored = [each for each in program.parameters() if not isinstance(each, ConstantArray)]
    slots = [each for each in stored if isinstance(each, OptimizerState)]
    counters = [each for each in stored if not isinstance(each, Weight | OptimizerState)]
    entries = weight_entries(each for each in stored if isinstance(each, Weight))
    seen = Counter[tuple[Name, str]]()
    optimizers = list(dict.fromkeys(program.optimizers))
    sources = {slot: each for each in optimizers for slot in each._state.values()}
    for entry in (entry for slot in slots for entry in _state_entries(slot, sources.get(slot))):
        seen[entry.name, entry.suffix] += 1
        entry.suffix = f"_{entry.suffix}_{seen[entry.name, entry.suffix] - 1}"
        entries.append(entry)
    rates = [each.learning_rate for each in optimizers]
    for index, rate in enumerate(rate for rate in rates if isinstance(rate, int | float)):
        entries.append(Entry(Name(f"learning_rate_{index}"), np.array([rate], "float32"), None))
    return entries + _schedule_entries(counters)


def _state_entries(slot: OptimizerState, source: Any) -> Iterator[Entry]:
    assert isinstance(slot.owner, Weight)
    name = name_of(slot.owner)
    if slot.name == "steps" and source is not None:
        betas = [source.beta1] if isinstance(source, Adamax) else [source.beta1, source.beta2]
        yield from _powers_of_beta(name, slot, *betas)
    elif isinstance(source, optimizer.RMSProp):
        old_names = {"velocity": "momentum", "mean_gradient": "mean_grad"}
        yield _plain(name, slot, old_names.get(slot.name, slot.name))
        for unused, kept in (("momentum", source.momentum), ("mean_grad", source.centered)):
            if slot.name == "mean_square" and not kept:
                yield Entry(name, np.zeros_like(slot.array), None, unused)
    else:
        yield _plain(name, slot, slot.name, getattr(source, "initial_accumulator_value", 0))


def _powers_of_beta(name: Name, steps: Parameter, *betas: float) -> Iterator[Entry]:
    """fluid's Adam kept beta ** (steps + 1). The larger beta tells the steps most exactly."""
    largest = float(np.float32(max(betas)))

    def take(power: np.ndarray) -> None:
        known = 0 < power[0] < 1 and largest > 0
        steps.array[...] = max(round(math.log(power[0], largest)) - 1, 0) if known else _MANY_STEPS

    for index, beta in enumerate(betas):
        power = (float(np.float32(beta)) ** (steps.array + 1.0)).astype("float32")
        chosen = index == betas.index(max(betas))
        yield Entry(name, power, take if chosen else None, f"beta{index + 1}_pow_acc")


def _schedule_entries(counters: list[Parameter]) -> list[Entry]:
    """fluid's schedules shared one counter, which started at -1."""
    if not counters:
        return []

    def take(value: np.ndarray) -> None:
        for counter in counters:
            counter.array[...] = value + 1

    entries = [Entry(Name("@LR_DECAY_COUNTER@"), counters[0].array - 1, take)]
    if any(counter.name == "piecewise_steps" for counter in counters):
        # `piecewise_decay` also stored its latest rate.
        entries.append(Entry(Name("learning_rate"), np.zeros(1, "float32"), None))
    return entries
