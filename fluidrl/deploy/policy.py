"""An export, opened for use."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import MultiDiscrete

from fluidrl.deploy.formats import REMEMBERED_SHAPES, Shortcut, format_named
from fluidrl.deploy.manifest import MANIFEST, read_manifest
from fluidrl.deploy.signature import Signature
from fluidrl.errors import FeedError
from fluidrl.spaces.actions import nest_actions
from fluidrl.spaces.descriptions import space_from_json
from fluidrl.spaces.layout import (
    MASK,
    ObservationLayout,
    as_declared,
    first_non_finite,
    policy_feed,
)
from fluidrl.spaces.masks import mask_feed, rows_without_action
from fluidrl.spaces.nesting import NESTED, leaves_of, nest
from fluidrl.spaces.recurrence import STATE, initial_state, state_feed


class Policy:
    """A verified export. The spaces are None for a hand-written program.

    `state_size` is 0 unless it is a recurrent agent's. A policy keeps no state of its own.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.path = Path(folder).expanduser()
        self.manifest = manifest = read_manifest(self.path)
        self.env_id: str | None = manifest.get("env")
        # Only version 1 holds the values. Later exports name the arguments and no more.
        self.env_kwargs: dict[str, Any] = manifest.get("env_kwargs", {})
        self.env_arguments: list[str] = manifest.get("env_arguments", [])
        # For pickling: by then the folder may be gone, replaced, or on another machine.
        names = [MANIFEST, *(Path(name).name for name in manifest["files"])]
        self._files = {name: (self.path / name).read_bytes() for name in names}
        self.frame_stack: int = manifest.get("frame_stack", 1)
        self.state_size: int = manifest.get("state_size", 0)
        self.observation_space: Any = None
        self.action_space: Any = None
        self._signature = Signature(manifest)
        self._names = self._signature.input_names
        # A hand-written agent's inputs may have other names, types and axes than its observations.
        self._sources: dict[str, str] | None = manifest.get("input_sources")
        self.masked = MASK in self._names
        if "observation_space" in manifest:
            self.observation_space = space_from_json(manifest["observation_space"])
            self.action_space = space_from_json(manifest["action_space"])
            self._layout = ObservationLayout(self.observation_space)
        parts = manifest.get("mask_parts")
        self._mask_space = MultiDiscrete(parts) if parts else self.action_space
        self._runner = format_named(manifest["format"]).load(self.path, manifest)
        self._shortcuts: dict[tuple[int, ...], tuple[np.dtype, Shortcut]] = {}
        indexed = manifest["input_indices"] or manifest["computed_indices"]
        self._one_to_one = len(self._names) == len(manifest["outputs"]) == 1 and not (
            indexed or self.masked or isinstance(self.action_space, NESTED)
        )

    def __getstate__(self) -> tuple[Path, dict[str, bytes]]:
        return self.path, self._files

    def __setstate__(self, state: tuple[Path, dict[str, bytes]]) -> None:
        path, files = state
        with tempfile.TemporaryDirectory(prefix="fluidrl-") as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            Policy.__init__(self, folder)
        self.path = path

    def initial_state(self, batch_size: int = 1) -> np.ndarray:
        """The state in which a recurrent policy starts an episode: zeros."""
        return initial_state(batch_size, self.state_size)

    def predict(self, observations: Any, action_mask: Any = None, state: Any = None) -> Any:
        """Return actions that the environment accepts, for a batch of raw observations.

        A recurrent policy needs `state`, and returns the actions and the next state.
        A hand-written program takes its one input or a dict of inputs, and gives its one output
        or a list of them.
        """
        if type(observations) is not np.ndarray or action_mask is not None or state is not None:
            return self._checked_predict(observations, action_mask, state)
        # A control loop sends the same shape again and again, and it needs checking only once.
        known = self._shortcuts.get(observations.shape)
        if known is not None and known[0] == observations.dtype:
            result = known[1](observations)
            if result is not None:
                return result
        result = self._checked_predict(observations, None, None)
        if self._one_to_one:
            self._add_shortcut(observations, result.dtype)
        return result

    def run(self, feed: Mapping[str, Any]) -> list[np.ndarray]:
        """Run the program on its named inputs, and return every output."""
        feeds = self._signature.feeds(feed)
        if name := first_non_finite(feeds):
            raise FeedError(f"Feed {name!r} holds NaN or infinity.")
        if self.masked and (space := self._mask_space) is not None:
            rows = feeds[MASK].reshape(len(feeds[MASK]), -1)
            if rows_without_action(mask_feed(rows, space), space).any():
                raise FeedError(f"A row of {MASK!r} allows no action.")
        return self._signature.run(self._runner, feeds)

    def _checked_predict(self, observations: Any, action_mask: Any, state: Any) -> Any:
        if self.observation_space is not None:
            return self._act(observations, action_mask, state)
        if state is not None:
            raise FeedError(f"A program takes its state in a dict of its inputs, {self._names}.")
        names = [name for name in self._names if name != MASK or action_mask is None]
        if not isinstance(observations, Mapping):
            if len(names) != 1:
                raise FeedError(f"This export needs a dict with the inputs {names}.")
            observations = {names[0]: observations}
        masks = {} if action_mask is None else {MASK: action_mask}
        outputs = self.run({**observations, **masks})
        return outputs[0] if len(outputs) == 1 else outputs

    def _act(self, observations: Any, action_mask: Any, state: Any) -> Any:
        if self._sources is not None and not self.masked:
            action_mask = None  # the environment may offer one that the agent never looked at
        feeds = policy_feed(self._layout, self.action_space, self.masked, observations, action_mask)
        if self.state_size or state is not None:
            feeds[STATE] = state_feed(state, self.state_size, feeds)
        if sources := self._sources:
            feeds = {
                x["name"]: as_declared(feeds[sources[x["name"]]], x["shape"], x["dtype"])
                for x in self.manifest["inputs"]
            }
        # The network may ignore some fields of an observation.
        outputs = self._signature.run(self._runner, {name: feeds[name] for name in self._names})
        if self.manifest.get("action_leaves"):
            pairs = zip(outputs, leaves_of(self.action_space), strict=False)
            actions = nest(self.action_space, (x.astype(leaf.dtype) for x, (_, leaf) in pairs))
        else:
            actions = nest_actions(outputs[0], self.action_space)
        return (actions, outputs[-1]) if self.state_size else actions

    def _add_shortcut(self, batch: np.ndarray, result_dtype: np.dtype) -> None:
        """Remember how to run a batch of this shape and type, which has passed every check."""
        (taken,), (given,) = self.manifest["inputs"], self.manifest["outputs"]
        # Any other conversion could lose values, which only the full check sees.
        narrowed = batch.dtype == np.float64 and taken["dtype"] == "float32"
        if self.observation_space is not None:
            leaf = self._layout.leaves[0]
            # Whole numbers that a data layer takes as floats are checked as whole numbers.
            if leaf.path or leaf.dtype != taken["dtype"]:
                return
        if batch.ndim != len(taken["shape"]):
            return
        if not narrowed and batch.dtype != taken["dtype"]:
            return
        call = self._runner.shortcut(batch.shape)
        if narrowed or result_dtype != given["dtype"]:
            call = _converting(call, np.dtype(taken["dtype"]), result_dtype)
        if len(self._shortcuts) >= REMEMBERED_SHAPES:
            self._shortcuts.clear()
        self._shortcuts[batch.shape] = batch.dtype, call


def _converting(call: Shortcut, before: np.dtype, after: np.dtype) -> Shortcut:
    def converted(batch: np.ndarray) -> np.ndarray | None:
        result = call(batch.astype(before, copy=False))
        return result if result is None else result.astype(after, copy=False)

    return converted


def load_policy(folder: str | os.PathLike[str]) -> Policy:
    """Open an export, after checking its format version and checksums.

    A `c` export is compiled and run, so open only those that you trust.
    """
    return Policy(folder)
