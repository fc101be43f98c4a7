"""Layer objects: made once in a model, and applied in any program."""

from __future__ import annotations

import copy
import dataclasses
import types
from collections.abc import Sequence
from typing import Any

from fluidrl import layers
from fluidrl.errors import BuildError
from fluidrl.graph import Variable, ops
from fluidrl.legacy.fluid import unique_name
from fluidrl.legacy.fluid.layers.binding import refuse_unless
from fluidrl.legacy.fluid.layers.weighted import (
    Attrs,
    BatchNorm,
    FreeWeight,
    apply_layer,
    conv_layer,
    name_weights,
    spec,
    specs,
)
from fluidrl.legacy.fluid.param_attr import ParamAttr, as_attr
from fluidrl.legacy.fluid.weights import LayerWeight, Weight
from fluidrl.legacy.unsupported import unsupported_names

_OLD_NAMES = {
    "bias": "bias_attr",
    "moving_mean": "moving_mean_attr",
    "moving_variance": "moving_variance_attr",
    "weight": "param_attr",
}


class LayerFunc:
    """A native layer whose weights have their old names. A deep copy is drawn afresh."""

    def __init__(self, layer: Any, attrs: Attrs) -> None:
        self.layer, self.attrs = layer, attrs
        name_weights(layer, attrs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return apply_layer(self.layer, self.attrs, *args, **kwargs)

    def weights(self) -> dict[str, Weight]:
        """In the order of `get_weights`, so the bias comes first."""
        return dict(sorted(name_weights(self.layer, self.attrs).items()))

    def __deepcopy__(self, memo: dict[int, Any]) -> LayerFunc:
        attrs, layer = copy.deepcopy(self.attrs, memo), copy.copy(self.layer)
        for slot, source in name_weights(self.layer, self.attrs).items():
            attr = attrs[slot]
            assert attr is not None
            attr.take_name(unique_name.counted(f"{unique_name.TARGET_PREFIX}{attr.name}", source))
            setattr(layer, slot, LayerWeight(source, attr.legacy_name()))
        return type(self)(layer, attrs)

    @property
    def attr_holder(self) -> types.SimpleNamespace:
        given = {_OLD_NAMES[slot]: spec(attr) for slot, attr in self.attrs.items()}
        return types.SimpleNamespace(
            **{**dict.fromkeys(_OLD_NAMES.values()), **given},
            tolist=lambda: list(given.values()),
            sorted=lambda: [given[key] for key in sorted(given)],
        )

    @property
    def param_name(self) -> str | None:
        return getattr(self.attrs.get("weight"), "name", None)

    @property
    def bias_name(self) -> str | None:
        return getattr(self.attrs.get("bias"), "name", None)

    @property
    def all_params_names(self) -> list[str | None]:
        return [attr.name for attr in self.attrs.values() if attr is not None]


class _Dense(layers.fc):
    """Every input in a list meets the same weight, since PARL gave the layer only one name."""

    has_weight = True

    def __call__(self, input: Any) -> Variable:
        if not self.has_weight:
            raise BuildError("An fc with param_attr=False has no weight to apply.")
        if not isinstance(input, list | tuple):
            return super().__call__(input)
        shapes = [ops.as_variable(x).shape for x in input]
        if len(set(shapes)) != 1:
            raise BuildError(
                f"The inputs of one fc share its weight, so they need one shape, not {shapes}. "
                "Join them with layers.concat."
            )
        return super().__call__(layers.sums(input))


def named_attrs(kind: str, name: str | None, **given: Any) -> dict[str, ParamAttr | None]:
    """Name a layer's weights `fc.w_0`, `fc.b_0` and so on. One that is left out counts too."""
    counted = {}
    for slot in given:
        stem = name or (f"{kind}_{slot}" if slot.startswith("moving") else kind)
        counted[slot] = unique_name.counted(f"{stem}.{'b' if slot == 'bias' else 'w'}")
    drawn = tuple((str(record.stem), record.serial) for record in counted.values())
    attrs = {slot: as_attr(attr) for slot, attr in given.items()}
    for slot, attr in attrs.items():
        if attr is not None:
            record = counted[slot] if attr.name is None else attr.legacy_name()
            attr.take_name(dataclasses.replace(record, drawn=record.drawn + drawn))
    return attrs


def fc(
    size: int,
    num_flatten_dims: int = 1,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: Any = None,
    name: str | None = None,
) -> LayerFunc:
    attrs = named_attrs("fc", name, weight=param_attr, bias=bias_attr)
    weight, bias = map(spec, attrs.values())
    layer = _Dense(size, num_flatten_dims, weight or None, bias, act)
    layer.has_weight = weight is not False
    return LayerFunc(layer, attrs)


def conv2d(
    num_filters: int,
    filter_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: Any = None,
    name: str | None = None,
) -> LayerFunc:
    attrs = named_attrs("conv2d", name, weight=param_attr, bias=bias_attr)
    geometry = (num_filters, filter_size, stride, padding, dilation, groups)
    return LayerFunc(conv_layer(geometry, attrs, act), attrs)


def conv2d_transpose(
    num_filters: int,
    output_size: Any = None,
    filter_size: Any = None,
    padding: Any = 0,
    stride: Any = 1,
    dilation: Any = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: Any = None,
    name: str | None = None,
) -> LayerFunc:
    attrs = named_attrs("conv2d_transpose", name, weight=param_attr, bias=bias_attr)
    geometry = (num_filters, output_size, filter_size, padding, stride, dilation, groups)
    return LayerFunc(layers.conv2d_transpose(*geometry, **specs(attrs), act=act), attrs)


def batch_norm(
    act: Any = None,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    param_attr: Any = None,
    bias_attr: Any = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = False,
    fuse_with_relu: bool = False,
    use_global_stats: bool = False,
) -> LayerFunc:
    """As in PARL, the moving statistics are counted like weights, whatever names are given."""
    refuse_unless("batch_norm", fuse_with_relu=(fuse_with_relu, False))
    given = {"weight": param_attr, "bias": bias_attr, "moving_mean": None, "moving_variance": None}
    attrs = named_attrs("batch_norm", name, **given)
    options = {"param_attr": spec(attrs["weight"]), "bias_attr": spec(attrs["bias"])}
    options.update(momentum=momentum, epsilon=epsilon, data_layout=data_layout)
    return LayerFunc(BatchNorm(act, use_global_stats, **options), attrs)


def embedding(
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
    name: str | None = None,
) -> LayerFunc:
    refuse_unless("embedding", is_distributed=(is_distributed, False), dtype=(dtype, "float32"))
    attrs = named_attrs("embedding", name, weight=param_attr)
    return LayerFunc(layers.embedding(size, padding_idx, spec(attrs["weight"])), attrs)


def create_parameter(
    shape: Sequence[int],
    dtype: Any,
    name: str | None = None,
    attr: Any = None,
    is_bias: bool = False,
    default_initializer: Any = None,
) -> LayerFunc:
    """Call the result, with no argument, to use the weight in a program."""
    attrs = named_attrs("create_parameter", name, weight=attr)
    layer = FreeWeight(shape, dtype, None, attrs["weight"], is_bias, default_initializer)
    return LayerFunc(layer, attrs)


__getattr__ = unsupported_names(__name__)
