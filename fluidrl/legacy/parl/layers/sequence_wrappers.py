"""Layer objects for sequences."""

from __future__ import annotations

from typing import Any

from fluidrl import layers
from fluidrl.legacy.fluid.layers.binding import refuse_unless
from fluidrl.legacy.fluid.layers.sequence_lod import expect_sequences
from fluidrl.legacy.fluid.layers.weighted import spec, specs
from fluidrl.legacy.parl.layers.layer_wrappers import LayerFunc, named_attrs


class _OnSequences(LayerFunc):
    def __call__(self, input: Any, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(expect_sequences(input), *args, **kwargs)


def dynamic_gru(
    size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    candidate_activation: str = "tanh",
    origin_mode: bool = False,
    name: str | None = None,
) -> LayerFunc:
    attrs = named_attrs("dynamic_gru", name, weight=param_attr, bias=bias_attr)
    options = (is_reverse, gate_activation, candidate_activation, origin_mode)
    return _OnSequences(
        layers.dynamic_gru(size, spec(attrs["weight"]), spec(attrs["bias"]), *options), attrs
    )


def dynamic_lstm(
    size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    dtype: Any = "float32",
    name: str | None = None,
) -> LayerFunc:
    refuse_unless("dynamic_lstm", dtype=(dtype, "float32"))
    attrs = named_attrs("dynamic_lstm", name, weight=param_attr, bias=bias_attr)
    options = (use_peepholes, is_reverse, gate_activation, cell_activation, candidate_activation)
    return _OnSequences(
        layers.dynamic_lstm(size, spec(attrs["weight"]), spec(attrs["bias"]), *options), attrs
    )


def lstm_unit(
    forget_bias: float = 0.0, param_attr: Any = None, bias_attr: Any = None, name: str | None = None
) -> LayerFunc:
    attrs = named_attrs("lstm_unit", name, weight=param_attr, bias=bias_attr)
    return LayerFunc(layers.lstm_unit(forget_bias, **specs(attrs)), attrs)


def sequence_conv(
    num_filters: int,
    filter_size: int = 3,
    filter_stride: int = 1,
    padding: Any = None,
    bias_attr: Any = None,
    param_attr: Any = None,
    act: Any = None,
    name: str | None = None,
) -> LayerFunc:
    refuse_unless("sequence_conv", filter_stride=(filter_stride, 1))
    attrs = named_attrs("sequence_conv", name, weight=param_attr, bias=bias_attr)
    layer = layers.sequence_conv(num_filters, filter_size, **specs(attrs), act=act)
    return _OnSequences(layer, attrs)
