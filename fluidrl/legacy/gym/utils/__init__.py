from gymnasium.utils import EzPickle
from gymnasium.utils.colorize import colorize

from fluidrl.legacy.gym.utils import seeding
from fluidrl.legacy.importer import answer_to_submodules
from fluidrl.legacy.unsupported import unsupported_names

__all__ = ["EzPickle", "colorize", "seeding"]
answer_to_submodules(__name__, "ezpickle")
__getattr__ = unsupported_names(__name__)
