"""`parl.layers`: those of `fluid.layers`, but a layer with weights is an object to call."""

from fluidrl.legacy.fluid import layers as _functions
from fluidrl.legacy.fluid.layers import *  # noqa: F403
from fluidrl.legacy.fluid.layers.binding import ADVICE
from fluidrl.legacy.fluid.param_attr import ParamAttr
from fluidrl.legacy.parl.layers.layer_wrappers import (  # type: ignore[assignment]
    LayerFunc,
    batch_norm,
    conv2d,
    create_parameter,
    embedding,
    fc,
)
from fluidrl.legacy.unsupported import unsupported_names

__all__ = ["LayerFunc", "ParamAttr", "batch_norm", "conv2d", "create_parameter", "embedding", "fc"]
__all__ += [name for name in _functions.__all__ if name not in (*__all__, "layer_norm")]

# It would make new weights in every program, which no model would hold.
del globals()["layer_norm"]

__getattr__ = unsupported_names(__name__, {**ADVICE, "layer_norm": "Use fluid.layers.layer_norm."})
