"""Warm starts: a new run that begins with another's weights and observation statistics."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from fluidrl.agents.builtin import BuiltinAgent, agent_type
from fluidrl.agents.offline import OfflineSettings
from fluidrl.errors import SettingsError, WeightsError
from fluidrl.graph import Parameter
from fluidrl.models.attributes import find
from fluidrl.models.weights import checked_value, store
from fluidrl.spaces.descriptions import space_from_json, was_seen_in
from fluidrl.spaces.layout import ObservationLayout
from fluidrl.spaces.nesting import order_of
from fluidrl.storage import in_memory
from fluidrl.training.cloned import cloned_policy
from fluidrl.training.config import RunConfig, arrange, build_config, stored_layer
from fluidrl.training.folder import RunFolder
from fluidrl.training.keys import merge
from fluidrl.training.loading import opened

# Under other values the same weights would compute something else. An absent one is off.
_OF_INPUTS = ("frame_stack", "images", "normalize_observations", "normalize_images", "recurrent")
_OF_NETWORKS = (
    *("hidden_sizes", "activation", "dueling", "shared_torso", "layer_norm", "tanh_mean"),
    *("conv_filters", "conv_sizes", "conv_strides"),
    *("noisy", "quantiles", "critics", "distributional", "atoms", "value_min", "value_max"),
)
_OFF = {"recurrent": "none", "dueling": False, "shared_torso": False}
# An untrained critic would undo a cloned policy, so the actor waits for it.
_STEPS_FOR_A_CRITIC = 5_000
_COPIES = re.compile(r"\b(target|average)_model\b")


@dataclass(frozen=True)
class Parent:
    path: str
    checkpoint: str
    env_steps: int | None
    config: RunConfig
    spaces: Mapping[str, Any]
    weights: Mapping[str, np.ndarray]
    has_own_model: bool

    @classmethod
    def read(cls, path: str) -> Parent:
        with opened(RunFolder(path), "best", True) as (name, state):
            agent = in_memory(state["agent"])
            saved = agent["weights"]
            others = {x: saved[y] for x, y in agent.get("other_names", {}).items() if y in saved}
            config, spaces = build_config(stored_layer(state["config"])), in_memory(state["spaces"])
            has_own = bool(state.get("own_model") or config.model)
            return cls(path, name, state["env_steps"], config, spaces, others | saved, has_own)

    def to_mapping(self) -> dict[str, Any]:
        return {"path": self.path, "checkpoint": self.checkpoint, "env_steps": self.env_steps}

    @property
    def _is_cloned(self) -> bool:
        return isinstance(self.config.settings, OfflineSettings)

    @property
    def _form(self) -> dict[str, Any]:
        of_clones = {"tanh_mean": True, "noisy": False, "distributional": False}
        return _OFF | (of_clones if self._is_cloned else {}) | self.config.settings.to_mapping()

    def under(self, layer: Mapping[str, Any], is_built_in: bool, has_model: bool) -> dict[str, Any]:
        """The environment and the form of the network are inherited, unless the user says."""
        config, inherited = self.config, dict[str, Any]()
        if config.env and layer.get("env", config.env) == config.env:
            inherited |= {x: getattr(config, x) for x in ("env", "env_kwargs", "wrappers")}
        names, known = ["frame_stack"], {}
        if is_built_in and config.algorithm:
            inherited["algorithm"] = layer.get("algorithm", config.algorithm)
            if config.model and not (has_model or layer.get("model")):
                inherited |= {"model": config.model, "model_kwargs": config.model_kwargs}
            known = agent_type(inherited["algorithm"]).settings_type().to_mapping()
            has_own = has_model or layer.get("model", config.model)
            shape = (*_OF_INPUTS, "recurrent_size", "members", *(() if has_own else _OF_NETWORKS))
            names = [name for name in shape if name in known]
            if "latent_bits" in known:
                # What `simple` reads the policy's outputs as.
                inherited["loss"] = (
                    "q"
                    if getattr(config.settings, "loss", "") == "q" or self._is_cloned
                    else "clip"
                )
        theirs = self._form
        inherited["settings"] = {name: theirs[name] for name in names if name in theirs}
        if self._is_cloned and "actor_starts" in known:
            inherited["settings"]["actor_starts"] = _STEPS_FOR_A_CRITIC
        return merge(arrange(inherited), layer)

    def fill(self, agent: Any, config: RunConfig, spaces: Mapping[str, Any]) -> None:
        """Nothing changes unless all fits. Optimizers start afresh."""
        self._require_same_inputs(agent, config, spaces)
        held = find(agent, Parameter)
        needed = set(held.values())
        if isinstance(agent, BuiltinAgent):
            held = {x: y for x, y in held.items() if y not in agent.scheduled_weights.values()}
            needed = set(agent.predict_program.parameters())
        values, saved = dict[Parameter, np.ndarray](), self.weights
        is_default = isinstance(agent, BuiltinAgent) and not agent.has_own_model
        is_other = config.algorithm != self.config.algorithm
        if self._is_cloned and is_default and is_other and not self.has_own_model:
            saved = cloned_policy(saved, held)
        for path, weight in held.items():
            value = saved.get(path, saved.get(_COPIES.sub("model", path)))
            if value is None and weight in needed and weight.has_shape:
                raise self._misfit(f"it has no weight {path}")
            try:
                values |= {} if value is None else {weight: checked_value(path, weight, value)}
            except WeightsError as error:
                raise self._misfit(f"here {error}".rstrip(".")) from None
        if not isinstance(agent, BuiltinAgent) or agent.has_own_model:
            for path in self.weights:
                if path.startswith("alg.model.") and "/" not in path and not _has(agent, path):
                    raise self._misfit(f"this agent has no weight {path}")
        for weight, value in values.items():
            store(weight, value)

    def _require_same_inputs(
        self, agent: Any, config: RunConfig, spaces: Mapping[str, Any]
    ) -> None:
        for name, form in (("observation_space", _outline), ("action_space", _with_order)):
            own, its = (space_from_json(source[name]) for source in (spaces, self.spaces))
            if form(own) != form(its) and not _was_seen_whole(its, own):
                raise self._misfit(" ".join(f"its {name} is {its}, not {own}".split()))
        has_default = isinstance(agent, BuiltinAgent) and not agent.has_own_model
        ours, theirs = _OFF | config.settings.to_mapping(), self._form
        if has_default and self._is_cloned and hasattr(agent.alg.model, "tanh_mean"):
            ours["tanh_mean"] = agent.alg.model.tanh_mean or not agent.decoder.continuous
        for name in (*_OF_INPUTS, *(_OF_NETWORKS if has_default else ())):
            if name in ours and name in theirs and ours[name] != theirs[name]:
                raise self._misfit(f"its {name} is {theirs[name]!r}, not {ours[name]!r}")

    def _misfit(self, problem: str) -> SettingsError:
        return SettingsError(f"This run cannot start from {self.path}: {problem}.")


def _was_seen_whole(seen: Any, real: Any) -> bool:
    """Whether a log's actions came so near to the real bounds that they have their scale."""
    if not isinstance(seen, Box) or not was_seen_in(seen, real):
        return False
    return bool((seen.high - seen.low >= 0.99 * (real.high - real.low)).all())


def _has(agent: Any, path: str) -> bool:
    own = agent.alg.model.named_parameters()
    return path in find(agent, Parameter) or path.removeprefix("alg.model.") in own


def _outline(space: Any) -> list[Any]:
    """Only real bounds may differ, since nothing depends on them."""
    leaves = ObservationLayout(space).leaves
    return [(x.name, x.shape, x.dtype, None if x.dtype == "f" else x.space) for x in leaves]


def _with_order(space: Any) -> tuple[Any, ...]:
    return space, order_of(space)
