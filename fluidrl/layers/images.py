"""Convolution and pooling, on [batch, channels, height, width]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from fluidrl.errors import BuildError
from fluidrl.graph import Variable, ops
from fluidrl.graph.initializer import MSRA, Constant
from fluidrl.graph.ops import Value
from fluidrl.layers.activations import Activation, activation
from fluidrl.layers.base import WeightSpec, layer, make_weight, one_of, whole_numbers
from fluidrl.layers.dense import as_layer_input

Lengths: TypeAlias = int | Sequence[int]


def _pair(value: Lengths, what: str, least: int = 1) -> tuple[int, int]:
    height, width = whole_numbers(value, what, least, count=2)
    return height, width


class conv2d:
    """A 2-D convolution. The input channels are taken from its first use.

    `padding` is a number, [height, width], [top, bottom, left, right], "SAME" or "VALID".
    Filters start normal with variance 2 / fan_in, and the bias at zero.
    """

    def __init__(
        self,
        num_filters: int,
        filter_size: Lengths,
        stride: Lengths = 1,
        padding: Lengths | str = 0,
        dilation: Lengths = 1,
        groups: int | None = None,
        param_attr: WeightSpec = None,
        bias_attr: WeightSpec = None,
        act: Activation = None,
        name: str | None = None,
    ) -> None:
        self.act, self.name = act, name or "conv2d"
        activation(act)
        (self.num_filters,) = whole_numbers(num_filters, "conv2d: num_filters", 1, count=1)
        (self.groups,) = whole_numbers(groups or 1, "conv2d: groups", 1, count=1)
        self.filter_size = _pair(filter_size, "conv2d: filter_size")
        self.stride = _pair(stride, "conv2d: stride")
        self.dilation = _pair(dilation, "conv2d: dilation")
        self.padding = padding
        self._sides(*self.filter_size)
        shape = (self.num_filters, None, *self.filter_size)
        self.weight = make_weight(param_attr, shape, MSRA(uniform=False), f"{self.name}.weight")
        self.bias = None
        if bias_attr is not False:
            self.bias = make_weight(bias_attr, (self.num_filters,), Constant(), f"{self.name}.bias")

    def _sides(self, height: int, width: int) -> tuple[int, ...]:
        if isinstance(self.padding, str):
            if one_of(self.padding.upper(), ("SAME", "VALID"), "conv2d: padding") == "VALID":
                return 0, 0, 0, 0
            sides: list[int] = []
            for size, span, step, gap in zip(
                (height, width), self.filter_size, self.stride, self.dilation, strict=True
            ):
                needed = max((size - 1) // step * step + gap * (span - 1) + 1 - size, 0)
                sides += [needed // 2, needed - needed // 2]
            return tuple(sides)
        if isinstance(self.padding, Sequence) and len(self.padding) == 4:
            return whole_numbers(self.padding, "conv2d: padding", 0)
        rows, columns = _pair(self.padding, "conv2d: padding", 0)
        return rows, rows, columns, columns

    def __call__(self, input: Value) -> Variable:
        x = as_layer_input(input, self.name)
        channels, height, width = ops.image_shape(x, self.name)
        if channels % self.groups or self.num_filters % self.groups:
            raise BuildError(
                f"{self.name}: {self.groups} groups do not divide {channels} channels and "
                f"{self.num_filters} filters."
            )
        self.weight.build((self.num_filters, channels // self.groups, *self.filter_size))
        sides = self._sides(height, width)
        result = ops.conv2d(x, self.weight(), self.stride, sides, self.dilation, self.groups)
        if self.bias is not None:
            result = result + ops.reshape(self.bias, (1, -1, 1, 1))
        return activation(self.act)(result)


@layer
def pool2d(
    input: Value,
    pool_size: Lengths = -1,
    pool_type: str = "max",
    pool_stride: Lengths = 1,
    pool_padding: Lengths = 0,
    global_pooling: bool = False,
    ceil_mode: bool = False,
    name: str | None = None,
    exclusive: bool = True,
) -> Variable:
    """The maximum or average (`"avg"`) of each window. `exclusive` averages leave out padding."""
    x, mode = as_layer_input(input, "pool2d"), one_of(pool_type, ("max", "avg"), "pool_type")
    if global_pooling:
        pool_size, pool_stride, pool_padding = ops.image_shape(x, "pool2d")[1:], 1, 0
    window, stride = _pair(pool_size, "pool_size"), _pair(pool_stride, "pool_stride")
    padding = _pair(pool_padding, "pool_padding", 0)
    return ops.pool2d(x, mode, window, stride, padding, ceil_mode, exclusive)
