"""The native initializers, under both of their old names."""

from __future__ import annotations

from dataclasses import dataclass

from fluidrl.graph import initializer as native
from fluidrl.graph.initializer import (
    MSRA,
    Initializer,
    Normal,
    NumpyArrayInitializer,
    TruncatedNormal,
    Uniform,
    Xavier,
)
from fluidrl.legacy.unsupported import unsupported_names

__all__ = [
    "Initializer", "Constant", "Uniform", "Normal", "TruncatedNormal", "Xavier", "MSRA",
    "ConstantInitializer", "UniformInitializer", "NormalInitializer", "XavierInitializer",
    "TruncatedNormalInitializer", "MSRAInitializer", "NumpyArrayInitializer",
]  # fmt: skip


@dataclass(frozen=True)
class Constant(native.Constant):
    force_cpu: bool = False


ConstantInitializer = Constant
UniformInitializer = Uniform
NormalInitializer = Normal
TruncatedNormalInitializer = TruncatedNormal
XavierInitializer = Xavier
MSRAInitializer = MSRA

__getattr__ = unsupported_names(__name__)
