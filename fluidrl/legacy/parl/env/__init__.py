from fluidrl.legacy.parl.env.vector_env import VectorEnv
from fluidrl.legacy.unsupported import unsupported_names

__all__ = ["VectorEnv"]
__getattr__ = unsupported_names(__name__)
