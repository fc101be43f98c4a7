"""PARL's `Algorithm`, with the methods of versions 1.1, 1.3 and 1.4."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from fluidrl import algorithms
from fluidrl.errors import WeightsError
from fluidrl.legacy.parl.model import Model
from fluidrl.legacy.unsupported import unsupported_names
from fluidrl.models.weights import write_all


def forwarded(name: str) -> Callable[..., Any]:
    """An older name for a method, which reaches a subclass's own version of it."""
    return lambda self, *args, **kwargs: getattr(self, name)(*args, **kwargs)


def _mapped(function: Callable[[Model], Any], held: Any) -> Any:
    if isinstance(held, dict):
        return {key: _mapped(function, item) for key, item in held.items()}
    return [function(model) for model in held] if isinstance(held, list) else function(held)


def _paired(held: Any, given: Any, path: str) -> list[tuple[str, Model, Any]]:
    if isinstance(held, Model):
        return [(path, held, given)]
    if isinstance(held, list) and isinstance(given, list | tuple):
        held, given = dict(enumerate(held)), dict(enumerate(given))
    # At the top, the weights of other models may come along.
    if not (isinstance(held, dict) and isinstance(given, dict)) or not (
        held.keys() == given.keys() or (not path and held.keys() <= given.keys())
    ):
        raise WeightsError(
            f"The weights do not fit the algorithm's models at {path or list(held)}."
        )
    return [pair for key in held for pair in _paired(held[key], given[key], f"{path}{key}.")]


class Algorithm(algorithms.Algorithm):
    def __init__(self, model: Any = None, hyperparas: dict[str, Any] | None = None) -> None:
        if model is not None:
            self.model = model
        self.hp = hyperparas

    def _models(self, model_ids: Collection[str] | None) -> dict[str, Any]:
        """The attributes that are models, or lists or dicts of them."""

        def chosen(item: Any) -> bool:
            return isinstance(item, Model) and (model_ids is None or item.model_id in model_ids)

        held: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, dict):
                held[name] = {key: item for key, item in value.items() if chosen(item)}
            elif isinstance(value, list | tuple):
                held[name] = [item for item in value if chosen(item)]
            elif chosen(value):
                held[name] = value
        return {name: value for name, value in held.items() if value not in ([], {})}

    def get_weights(self, model_ids: Collection[str] | None = None) -> Any:
        """Each model's weights, under the name of its attribute."""
        return _mapped(lambda model: model.get_weights(), self._models(model_ids))

    def set_weights(self, weights: Any, model_ids: Collection[str] | None = None) -> None:
        """Take what `get_weights` gives. If any part does not fit, nothing changes.

        A model with a `set_weights` of its own comes last, and does its own checking.
        """
        targets: dict[str, Any] = {}
        values: list[Any] = []
        custom = []
        for path, model, given in _paired(self._models(model_ids), weights, ""):
            if type(model).set_weights is not Model.set_weights:
                custom.append((model, given))
                continue
            named = model.named_parameters()
            if not isinstance(given, list | tuple) or len(given) != len(named):
                raise WeightsError(f"{path[:-1]} takes a list of {len(named)} arrays.")
            targets.update({path + name: weight for name, weight in named.items()})
            values += given
        write_all(targets, values, self)
        for model, given in custom:
            model.set_weights(given)

    def get_model_ids(self) -> set[str]:
        ids: set[str] = set()
        _mapped(lambda model: ids.add(model.model_id), self._models(None))
        return ids

    model_ids = property(get_model_ids)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no predict.")

    def sample(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no sample.")

    def learn(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no learn.")

    # The names of version 1.1.

    define_predict, define_sample = forwarded("predict"), forwarded("sample")
    define_learn = forwarded("learn")

    def get_params(self) -> list[Any]:
        return self.model.get_weights()

    def set_params(self, params: list[Any], gpu_id: int | None = None) -> None:
        self.model.set_weights(params)


AlgorithmBase = Algorithm

__getattr__ = unsupported_names(__name__)
