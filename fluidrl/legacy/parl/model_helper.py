"""The ids that tell models apart."""

from __future__ import annotations

import itertools
import threading

from fluidrl.errors import WeightsError


class ModelHelper:
    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._counted = (f"parl_model_{number}" for number in itertools.count())
        self._lock = threading.Lock()

    def generate_model_id(self) -> str:
        with self._lock:
            model_id = next(name for name in self._counted if name not in self._taken)
            self._taken.add(model_id)
        return model_id

    def register_model_id(self, model_id: str) -> None:
        with self._lock:
            if model_id in self._taken:
                raise WeightsError(f"Another model already has the id {model_id!r}.")
            self._taken.add(model_id)


global_model_helper = ModelHelper()
