"""Dense layers, embeddings and free weights. Make one once, and call it in any program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluidrl.errors import BuildError
from fluidrl.graph import Parameter, Variable, ops
from fluidrl.graph.dtypes import is_float
from fluidrl.graph.initializer import Constant, Initializer, Xavier
from fluidrl.graph.ops import Value
from fluidrl.graph.sizes import product
from fluidrl.layers.activations import Activation, activation
from fluidrl.layers.base import Layer, WeightSpec, make_weight, whole_numbers
from fluidrl.layers.indexing import without_column_axis


def as_layer_input(input: Value, what: str) -> Variable:
    x = ops.as_variable(input)
    if not is_float(x.dtype):
        raise BuildError(f"{what} takes floating-point input, not {x!r}; use layers.cast.")
    return ops.cast(x, "float32")


class fc(Layer):
    """A dense layer, act(x · weight + bias). The input width is taken from its first use.

    The axes from `num_flatten_dims` on are flattened into the input. `bias_attr=False` leaves
    the bias out. Weights start Xavier-uniform, and the bias at zero.
    """

    def __init__(
        self,
        size: int,
        num_flatten_dims: int = 1,
        param_attr: WeightSpec = None,
        bias_attr: WeightSpec = None,
        act: Activation = None,
        name: str | None = None,
    ) -> None:
        (self.size,) = whole_numbers(size, "fc: size", 1, count=1)
        self.num_flatten_dims, self.act, self.name = num_flatten_dims, act, name or "fc"
        activation(act)
        self.weight = make_weight(param_attr, (None, self.size), Xavier(), f"{self.name}.weight")
        self.bias = None
        if bias_attr is not False:
            self.bias = make_weight(bias_attr, (self.size,), Constant(), f"{self.name}.bias")

    def __call__(self, input: Value) -> Variable:
        x = as_layer_input(input, self.name)
        kept = x.ndim - 1 if self.num_flatten_dims == -1 else self.num_flatten_dims
        width = product(x.sizes[kept:])
        if not 1 <= kept <= x.ndim or not isinstance(width, int):
            raise BuildError(f"{self.name}: {x!r} has no fixed width after its first {kept} axes.")
        weight, bias = self._weights(width)
        result = ops.matmul(ops.reshape(x, (product(x.sizes[:kept]), width)), weight)
        if bias is not None:
            result = result + bias
        return activation(self.act)(ops.reshape(result, (*x.sizes[:kept], self.size)))

    def _weights(self, width: int) -> tuple[Value, Value | None]:
        self.weight.build((width, self.size))
        return self.weight, self.bias


class embedding(Layer):
    """A table of `size = [rows, width]`: ids [B] or [B, 1] give [B, width], [B, T] [B, T, width].

    The row `padding_idx` reads as zeros and does not learn.
    """

    def __init__(
        self,
        size: Sequence[int],
        padding_idx: int | None = None,
        param_attr: WeightSpec = None,
        name: str | None = None,
    ) -> None:
        self.name = name or "embedding"
        rows, width = whole_numbers(size, "embedding: size", 1, count=2)
        if padding_idx is not None and not -rows <= padding_idx < rows:
            raise BuildError(f"embedding: padding_idx {padding_idx} is not one of {rows} rows.")
        self.padding_idx = None if padding_idx is None else padding_idx % rows
        self.weight = make_weight(param_attr, (rows, width), Xavier(), f"{self.name}.weight")

    def __call__(self, input: Value) -> Variable:
        table = self.weight()
        ids = without_column_axis(ops.checked_index(input, table.sizes[0], self.name))
        flat = ops.reshape(ids, [-1])
        rows = ops.gather(table, flat)
        if self.padding_idx is not None:
            rows = ops.where(ops.unsqueeze(flat == self.padding_idx, 1), 0.0, rows)
        return ops.reshape(rows, (*ids.sizes, table.sizes[1]))


def create_parameter(
    shape: Sequence[int],
    dtype: Any = "float32",
    name: str | None = None,
    attr: WeightSpec = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Parameter:
    """A free weight. Use it like a variable in any program; calling it gives that variable."""
    lengths = whole_numbers(shape, "create_parameter: shape", 1)
    weight = make_weight(attr, lengths, Constant(), name or "parameter", dtype)
    given = attr if isinstance(attr, Initializer) else getattr(attr, "initializer", None)
    usual = Constant() if is_bias or not is_float(weight.dtype) else Xavier()
    weight.initializer = given or default_initializer or usual
    weight.trainable &= is_float(weight.dtype)
    return weight
