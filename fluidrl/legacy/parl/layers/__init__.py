"""`parl.layers`: those of `fluid.layers`, but a layer with weights is an object to call."""

from fluidrl.legacy.fluid import layers as _functions
from fluidrl.legacy.fluid.layers import *  # noqa: F403
from fluidrl.legacy.fluid.layers.binding import ADVICE
from fluidrl.legacy.fluid.param_attr import ParamAttr
from fluidrl.legacy.parl.layers.layer_wrappers import (  # type: ignore[assignment]
    LayerFunc,
    batch_norm,
    conv2d,
    conv2d_transpose,
    create_parameter,
    embedding,
    fc,
)
from fluidrl.legacy.parl.layers.sequence_wrappers import (  # type: ignore[assignment]
    dynamic_gru,
    dynamic_lstm,
    lstm_unit,
    sequence_conv,
)
from fluidrl.legacy.unsupported import unsupported_names

# They would make new weights in every program, which no model would hold.
_ONLY_IN_FLUID = {name: f"Use fluid.layers.{name}." for name in ("layer_norm", "gru_unit")}
del globals()["layer_norm"], globals()["gru_unit"]

__all__ = ["LayerFunc", "ParamAttr", "batch_norm", "conv2d", "create_parameter", "embedding", "fc"]
__all__ += ["conv2d_transpose", "dynamic_gru", "dynamic_lstm", "lstm_unit", "sequence_conv"]
__all__ += [name for name in _functions.__all__ if name not in (*__all__, *_ONLY_IN_FLUID)]

__getattr__ = unsupported_names(__name__, {**ADVICE, **_ONLY_IN_FLUID})
