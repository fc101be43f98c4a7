"""The module paths of PARL 1.2 and later."""

from fluidrl.legacy.parl import (
    agent,
    algorithm,
    layers,
    model,
    model_helper,
    plutils,
    policy_distribution,
)
from fluidrl.legacy.parl.agent import Agent
from fluidrl.legacy.parl.algorithm import Algorithm
from fluidrl.legacy.parl.model import Model
from fluidrl.legacy.unsupported import unsupported_names

__all__ = [
    "Agent", "Algorithm", "Model",
    "agent", "algorithm", "layers", "model", "model_helper", "plutils", "policy_distribution",
]  # fmt: skip

__getattr__ = unsupported_names(__name__)
