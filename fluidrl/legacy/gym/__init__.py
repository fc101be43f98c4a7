"""Gym 0.18's interface, over Gymnasium's environments."""

from fluidrl.legacy.gym import envs, error, logger, spaces, utils, wrappers
from fluidrl.legacy.gym.core import (
    ActionWrapper,
    Env,
    GoalEnv,
    ObservationWrapper,
    RewardWrapper,
    Wrapper,
)
from fluidrl.legacy.gym.envs.registration import make, register, spec
from fluidrl.legacy.gym.spaces import Space
from fluidrl.legacy.unsupported import unsupported_names

__version__ = "0.18.0"
__all__ = [
    "Env", "GoalEnv", "Wrapper", "ActionWrapper", "ObservationWrapper", "RewardWrapper", "Space",
    "make", "register", "spec", "envs", "error", "logger", "spaces", "utils", "wrappers",
]  # fmt: skip
__getattr__ = unsupported_names(
    __name__, {"vector": "Use parl.env.vector_env.VectorEnv, or gymnasium.vector."}
)
