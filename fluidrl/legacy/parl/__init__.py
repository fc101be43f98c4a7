"""PARL's static-graph interface, as in versions 1.1, 1.3 and 1.4."""

from fluidrl.legacy.parl import algorithms, layers
from fluidrl.legacy.parl.agent import Agent
from fluidrl.legacy.parl.algorithm import Algorithm
from fluidrl.legacy.parl.model import Model
from fluidrl.legacy.parl.plutils import compile
from fluidrl.legacy.parl.remote import connect, remote_class
from fluidrl.legacy.unsupported import unsupported_names

__version__ = "1.3.1"
__all__ = [
    "Agent",
    "Algorithm",
    "Model",
    "algorithms",
    "compile",
    "connect",
    "layers",
    "remote_class",
]

__getattr__ = unsupported_names(__name__)
