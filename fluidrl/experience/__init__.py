"""Environments and what is collected from them: spaces, the collector, replay and rollouts."""

from fluidrl.experience.collector import Collector, Episode, Step
from fluidrl.experience.environments import make_env
from fluidrl.experience.evaluation import run_episodes
from fluidrl.experience.layout import MASK, ObservationLayout
from fluidrl.experience.moments import RewardScaler, RunningMoments
from fluidrl.experience.priorities import PrioritizedReplay
from fluidrl.experience.replay import Replay, Transitions
from fluidrl.experience.rollout import Rollout, gae
from fluidrl.experience.spaces import space_from_json, space_to_json

__all__ = [
    "Collector",
    "Episode",
    "Step",
    "make_env",
    "run_episodes",
    "MASK",
    "ObservationLayout",
    "space_from_json",
    "space_to_json",
    "Replay",
    "PrioritizedReplay",
    "Transitions",
    "Rollout",
    "gae",
    "RewardScaler",
    "RunningMoments",
]
