"""The native penalties on weights, under both of their old names."""

from fluidrl.graph.regularizer import L1Decay, L2Decay
from fluidrl.legacy.unsupported import unsupported_names

L1DecayRegularizer = L1Decay
L2DecayRegularizer = L2Decay

__getattr__ = unsupported_names(__name__)
