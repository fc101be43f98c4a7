"""Sequence layers with weights, under fluid's names for them."""

from __future__ import annotations

from typing import Any

from fluidrl import layers
from fluidrl.graph import Variable
from fluidrl.legacy.fluid.layers.binding import package_names, refuse_unless
from fluidrl.legacy.fluid.layers.sequence_lod import expect_sequences
from fluidrl.legacy.fluid.layers.weighted import apply_layer, named_pair, spec, specs


def dynamic_gru(
    input: Any,
    size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    candidate_activation: str = "tanh",
    h_0: Any = None,
    origin_mode: bool = False,
) -> Variable:
    attrs = named_pair("gru", None, param_attr, bias_attr)
    options = (is_reverse, gate_activation, candidate_activation, origin_mode)
    layer = layers.dynamic_gru(size, spec(attrs["weight"]), spec(attrs["bias"]), *options)
    return apply_layer(layer, attrs, expect_sequences(input), h_0)


def dynamic_lstm(
    input: Any,
    size: int,
    h_0: Any = None,
    c_0: Any = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    dtype: Any = "float32",
    name: str | None = None,
) -> tuple[Variable, Variable]:
    refuse_unless("dynamic_lstm", dtype=(dtype, "float32"))
    attrs = named_pair("lstm", name, param_attr, bias_attr)
    options = (use_peepholes, is_reverse, gate_activation, cell_activation, candidate_activation)
    layer = layers.dynamic_lstm(size, spec(attrs["weight"]), spec(attrs["bias"]), *options)
    return apply_layer(layer, attrs, expect_sequences(input), h_0, c_0)


def gru_unit(
    input: Any,
    hidden: Any,
    size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    activation: str = "tanh",
    gate_activation: str = "sigmoid",
    origin_mode: bool = False,
) -> tuple[Variable, ...]:
    """fluid took the two activations, and then used tanh and sigmoid whatever they were."""
    attrs = named_pair("gru_unit", None, param_attr, bias_attr)
    layer = layers.gru_unit(size, **specs(attrs), origin_mode=origin_mode)
    return apply_layer(layer, attrs, input, hidden)


def lstm_unit(
    x_t: Any,
    hidden_t_prev: Any,
    cell_t_prev: Any,
    forget_bias: float = 0.0,
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    attrs = named_pair("fc", None, param_attr, bias_attr)
    layer = layers.lstm_unit(forget_bias, **specs(attrs))
    return apply_layer(layer, attrs, x_t, hidden_t_prev, cell_t_prev)


def sequence_conv(
    input: Any,
    num_filters: int,
    filter_size: int = 3,
    filter_stride: int = 1,
    padding: Any = True,
    padding_start: int | None = None,
    bias_attr: Any = None,
    param_attr: Any = None,
    act: Any = None,
    name: str | None = None,
) -> Variable:
    """As in fluid, `padding` changes nothing."""
    refuse_unless("sequence_conv", filter_stride=(filter_stride, 1))
    attrs = named_pair("sequence_conv", name, param_attr, bias_attr)
    layer = layers.sequence_conv(num_filters, filter_size, padding_start, **specs(attrs), act=act)
    return apply_layer(layer, attrs, expect_sequences(input))


__getattr__ = package_names
