"""The classic control classes, for programs that make or subclass them directly."""

from fluidrl.legacy.gym.adapters import old_class
from fluidrl.legacy.importer import answer_to_submodules
from fluidrl.legacy.unsupported import unsupported_names

_HOME = "gymnasium.envs.classic_control"

AcrobotEnv = old_class(__name__, f"{_HOME}:AcrobotEnv")
CartPoleEnv = old_class(__name__, f"{_HOME}:CartPoleEnv")
Continuous_MountainCarEnv = old_class(__name__, f"{_HOME}:Continuous_MountainCarEnv")
MountainCarEnv = old_class(__name__, f"{_HOME}:MountainCarEnv")
PendulumEnv = old_class(__name__, f"{_HOME}:PendulumEnv")

answer_to_submodules(
    __name__, "acrobot", "cartpole", "continuous_mountain_car", "mountain_car", "pendulum"
)
__getattr__ = unsupported_names(
    __name__, {"rendering": "Draw with pygame or Matplotlib, or leave out the call to render()."}
)
