"""The tabular classes, for programs that make, subclass or register them directly."""

from gymnasium.envs.toy_text.frozen_lake import MAPS, generate_random_map

from fluidrl.legacy.gym.adapters import old_class
from fluidrl.legacy.importer import answer_to_submodules
from fluidrl.legacy.unsupported import unsupported_names

__all__ = [
    "BlackjackEnv", "CliffWalkingEnv", "FrozenLakeEnv", "TaxiEnv", "MAPS", "generate_random_map"
]  # fmt: skip
_HOME = "gymnasium.envs.toy_text"

BlackjackEnv = old_class(__name__, f"{_HOME}:BlackjackEnv")
CliffWalkingEnv = old_class(__name__, f"{_HOME}:CliffWalkingEnv")
FrozenLakeEnv = old_class(__name__, f"{_HOME}:FrozenLakeEnv")
TaxiEnv = old_class(__name__, f"{_HOME}:TaxiEnv")

answer_to_submodules(__name__, "blackjack", "cliffwalking", "frozen_lake", "taxi")
__getattr__ = unsupported_names(__name__)
