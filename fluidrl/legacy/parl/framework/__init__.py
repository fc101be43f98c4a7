"""The module paths of PARL 1.1."""

from fluidrl.legacy.parl import policy_distribution
from fluidrl.legacy.parl.core import agent_base, algorithm_base, model_base
from fluidrl.legacy.parl.core.fluid import Agent, Algorithm, Model
from fluidrl.legacy.unsupported import unsupported_names

__all__ = [
    "Agent", "Algorithm", "Model",
    "agent_base", "algorithm_base", "model_base", "policy_distribution",
]  # fmt: skip

__getattr__ = unsupported_names(__name__)
