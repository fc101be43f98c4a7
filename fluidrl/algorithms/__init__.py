"""Algorithms: losses and updates, written into the program being built."""

from fluidrl.algorithms.algorithm import Algorithm
from fluidrl.algorithms.dqn import DQN
from fluidrl.algorithms.policy_gradient import PolicyGradient
from fluidrl.algorithms.value_operators import AL, DPP, PAL

__all__ = [
    "Algorithm",
    "DQN",
    "AL",
    "PAL",
    "DPP",
    "PolicyGradient",
]
