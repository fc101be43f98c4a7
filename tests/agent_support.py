"""What the tests of built-in agents share: odd spaces, and a small trainer."""

import numpy as np
from gymnasium import spaces

from fluidrl.agents import agent_type
from fluidrl.experience import Collector

VECTOR = spaces.Box(-1, 1, (3,))
NESTED = spaces.Dict(
    a=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
    b=spaces.Dict(picks=spaces.MultiDiscrete([2, 3], start=[1, 0]), x=spaces.Box(5, 9, (2,))),
)
SCREEN = spaces.Box(0, 255, (8, 9, 2), np.uint8)
NORMALIZED = {"normalize_observations": True, "normalize_rewards": True}


def start(name, source, total=100, seed=0, model=None, **settings):
    kind = agent_type(name)
    chosen = kind.settings_type.from_mapping({"hidden_sizes": [8], **settings})
    collector = Collector(
        source, seed=seed, num_envs=chosen.num_envs, frame_stack=chosen.frame_stack
    )
    both = collector.observation_space, collector.action_space
    agent = kind(*both, chosen, model=model, masked=collector.masked, seed=seed)
    return agent.make_trainer(collector, total)


def parts(trainer):
    return trainer.agent, trainer.collector, trainer
