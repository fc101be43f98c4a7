"""What a built-in agent gives a run: the parts of its loop, and a save that describes it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np

from fluidrl import layers
from fluidrl.agents.inspection import InspectableAgent
from fluidrl.agents.registry import ALGORITHMS, algorithm_name
from fluidrl.agents.scheduled import Scheduled
from fluidrl.errors import SettingsError, StorageError, nearest_match
from fluidrl.loop import Loop, Rows, Schedule, Step, Value, linear
from fluidrl.models import statistics
from fluidrl.naming import name_of, resolve
from fluidrl.spaces.descriptions import space_from_json, space_to_json
from fluidrl.spaces.nesting import order_of
from fluidrl.spaces.recurrence import NEXT_STATE, STATE
from fluidrl.storage import in_memory


class BuiltinAgent(InspectableAgent):
    """An agent for any supported spaces. docs/adding-an-algorithm.md shows how to write one."""

    # Settings whose schedules `build_loop` reads itself.
    follows_in_loop: ClassVar[tuple[str, ...]] = ()
    # Whether it goes on from another run's weights.
    is_warm = False

    def restore(self, path: str | os.PathLike[str]) -> None:
        super().restore(path)
        statistics.note(self.alg.model, statistics.held_by(self.encoder))

    def _require_fit(self, saved: Mapping[str, Any]) -> None:
        described = in_memory(saved.get("built_from", saved).get("spaces", {}))
        for name in described.keys() & {"observation_space", "action_space"}:
            theirs, ours = order_of(space_from_json(described[name])), order_of(getattr(self, name))
            if theirs != ours and set(theirs) == set(ours):
                raise StorageError(f"its {name} has the keys {theirs}, in that order, not {ours}.")

    def _saved(self) -> dict[str, Any]:
        """The state, with what `load_agent` needs to build the agent again."""
        spaces = {x: space_to_json(getattr(self, x)) for x in ("observation_space", "action_space")}
        built_from = {
            "config": {
                "algorithm": spelled(type(self)),
                **self.named_model,
                "settings": self.settings.to_mapping(),
            },
            "spaces": spaces | {"masked": bool(self.masked)},
            "own_model": self.has_own_model and not self.named_model,
        }
        return self.get_state() | {"built_from": built_from}

    @property
    def reward_options(self) -> dict[str, Any]:
        """The settings that a replay or a rollout takes."""
        names = "gamma", "normalize_rewards", "reward_clip"
        return {name: getattr(self.settings, name) for name in names}

    def begin(self, loop: Loop) -> None:
        """Check that the loop fits, and follow the scheduled settings. `act` calls it."""
        self._check_loop(loop)
        self._check_schedules()
        for name, weight in self.scheduled_weights.items():
            loop.compute(partial(layers.assign, output=weight), self._schedules[name])
        loop.log(**self._schedules)

    def act(self, loop: Loop, *inputs: Mapping[str, Any]) -> tuple[Step, Rows]:
        """Declare one exploring step, and return it with what is to be stored of it."""
        self.begin(loop)
        width, memory = self.training_state_size, {}
        if width:
            state = loop.keep(STATE, np.zeros(width, np.float32), "episode")
            memory = {STATE: loop.copy(state)}
        feeds = loop.observations | memory | self.sample_inputs
        fetch = self.recorded, {"env_action": self.sample_action}
        recorded, sent = loop.run(self.sample_program, feeds, *inputs, fetch=fetch)
        if width:
            loop.assign(state, recorded[NEXT_STATE])
        return loop.step(sent["env_action"]), recorded | memory

    def _check_loop(self, loop: Loop) -> None:
        for name in ("trainer_type", "make_trainer"):
            if hasattr(self, name):
                raise SettingsError(
                    f"{type(self).__name__} has a {name}, but fluidrl runs no trainers. Remove it, "
                    "and declare the iteration in build_loop(self, loop), or inherit that from "
                    "OnPolicyAgent or OffPolicyAgent."
                )
        for name in ("observation_space", "action_space", "masked"):
            if getattr(self, name) != getattr(loop, name):
                raise SettingsError(
                    f"The agent's {name} is {getattr(self, name)}, but the environment's is "
                    f"{getattr(loop, name)}."
                )
        if order_of(self.action_space) != order_of(loop.action_space):
            raise SettingsError(
                "The agent's actions and the environment's have their keys in different orders."
            )

    def annealed(self) -> dict[str, float]:
        """The `learn_inputs` that fall linearly to 0 over a run, and where they start."""
        settings = self.settings
        return {"learning_rate": settings.learning_rate} if settings.anneal_learning_rate else {}

    def scheduled_inputs(self) -> dict[str, Any]:
        """`learn_inputs` for a loop, with a schedule for each that is annealed."""
        annealed = {name: linear(start, 0) for name, start in self.annealed().items()}
        scheduled = {x: plan for x, plan in self._schedules.items() if x in self.learn_inputs}
        return self.learn_inputs | annealed | scheduled

    @property
    def _schedules(self) -> dict[str, Schedule]:
        values = vars(self.settings).items()
        return {name: value.schedule for name, value in values if isinstance(value, Scheduled)}

    def _check_schedules(self) -> None:
        followed = {*self.scheduled_weights, *self.learn_inputs, *self.follows_in_loop}
        if fixed := self._schedules.keys() - followed:
            raise SettingsError(
                f"Setting {min(fixed)!r} cannot follow a schedule here: it is not used, or is "
                "fixed when the loop is built. docs/experiments.md lists those that can."
            )

    def update(self, loop: Loop, *rows: Mapping[str, Any]) -> dict[str, Value]:
        """Declare one run of the learn program. Results of shape [1] are logged."""
        outputs, feeds = self.learn_outputs, (self.scheduled_inputs(), *rows)
        numbers = {name: value for name, value in outputs.items() if value.shape == (1,)}
        log = numbers | {name: x for name, x in self.diagnostics.items() if name not in numbers}
        return loop.learn(self.learn_program, *feeds, fetch=self.diagnostics | outputs, log=log)

    def normalize_by_data(self, loop: Loop) -> None:
        """Declare that the observation statistics, if there are any, start as the data's."""
        for name, normalizer in self.encoder.normalizers.items():
            loop.normalize_by_data(normalizer, name)

    def follow_observations(self, loop: Loop, rows: Rows) -> None:
        """Declare that `rows` count towards the observation statistics, if there are any."""
        for name, normalizer in self.encoder.normalizers.items():
            loop.normalize(normalizer, rows[name])


def agent_type(name: str | type) -> type[BuiltinAgent]:
    """The agent class of an algorithm, whatever the case of its name, or of `module:Class`."""
    if isinstance(name, type) or ":" in str(name):
        return resolve(name, BuiltinAgent, "An algorithm")
    entry = ALGORITHMS.get(str(name).strip().lower())
    if entry is None:
        hint = nearest_match(name, ALGORITHMS) or f" Choose from {', '.join(ALGORITHMS)}."
        raise SettingsError(f"Unknown algorithm {name!r}.{hint}")
    return entry.agent_type


def spelled(name: str | type) -> str:
    """An algorithm as a config holds it."""
    return algorithm_name(agent_type(name)) or name_of(name, BuiltinAgent, "An algorithm")
