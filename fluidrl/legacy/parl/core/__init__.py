"""The module paths of PARL 1.2 and later."""

from fluidrl.legacy.parl import agent as agent_base
from fluidrl.legacy.parl import algorithm as algorithm_base
from fluidrl.legacy.parl import model as model_base
from fluidrl.legacy.parl import model_helper
from fluidrl.legacy.unsupported import unsupported_names

__all__ = ["agent_base", "algorithm_base", "model_base", "model_helper"]

__getattr__ = unsupported_names(__name__, otherwise="Only PARL's fluid interface runs.")
