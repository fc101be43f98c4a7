from fluidrl.legacy.gym.envs.registration import make, register, registry, spec
from fluidrl.legacy.unsupported import unsupported_names

__all__ = ["make", "register", "registry", "spec"]
__getattr__ = unsupported_names(__name__, otherwise="Make the environment by its id.")
