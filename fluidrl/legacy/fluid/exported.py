"""An export that stands in for the program that `load_inference_model` returned."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fluidrl.errors import FeedError


@dataclass(frozen=True)
class Target:
    name: str
    shape: Sequence[int]
    dtype: str


class ExportedProgram:
    def __init__(self, folder: Path) -> None:
        from fluidrl.deploy import load_policy

        self._policy = load_policy(folder)
        manifest = self._policy.manifest
        self._inputs = [entry["name"] for entry in manifest["inputs"]]
        self.feed_names: list[str] = manifest.get("feed_names", self._inputs)
        self.targets = [Target(**entry) for entry in manifest["outputs"]]

    def run(self, feed: Mapping[str, Any], fetch_list: Sequence[Any] | None) -> list[np.ndarray]:
        unused = set(self.feed_names) - set(self._inputs)
        results = self._policy.run({k: value for k, value in feed.items() if k not in unused})
        by_name = {target.name: x for target, x in zip(self.targets, results, strict=True)}
        names = [getattr(fetch, "name", fetch) for fetch in fetch_list or ()]
        if unknown := [name for name in names if name not in by_name]:
            raise FeedError(f"The export gives {list(by_name)}, not {unknown[0]!r}.")
        return [by_name[name] for name in names]
