"""How a weight is named, starts and learns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from fluidrl import graph
from fluidrl.errors import BuildError
from fluidrl.graph.clip import GradientClip
from fluidrl.graph.initializer import Initializer
from fluidrl.graph.regularizer import Regularizer
from fluidrl.legacy.fluid.unique_name import LegacyName
from fluidrl.legacy.unsupported import unsupported_names


@dataclass(eq=False)
class ParamAttr(graph.ParamAttr):
    """Layers that give the same `name` share one weight."""

    do_model_average: bool = True
    gradient_clip: GradientClip | None = None
    counted_name: LegacyName | None = field(default=None, init=False, repr=False)

    def take_name(self, name: LegacyName) -> None:
        self.name, self.counted_name = name.text, name

    def legacy_name(self) -> LegacyName:
        assert self.name is not None
        if self.counted_name is not None and self.counted_name.text == self.name:
            return self.counted_name
        return LegacyName(self.name, suffix=self.name)


def as_attr(given: Any) -> ParamAttr | None:
    """What a `param_attr` or `bias_attr` argument stands for. `False` leaves the weight out."""
    if given is False:
        return None
    if given is None or given is True:
        return ParamAttr()
    if isinstance(given, ParamAttr):
        return given
    for kind, key in ((str, "name"), (Initializer, "initializer"), (Regularizer, "regularizer")):
        if isinstance(given, kind):
            return ParamAttr(**{key: given})  # type: ignore[arg-type]
    raise BuildError(f"Expected a ParamAttr, a name or an initializer, not {given!r}.")


__getattr__ = unsupported_names(__name__)
