"""PARL's built-in algorithms, with their old arguments and numerics."""

import sys

from fluidrl.legacy.parl.algorithms import a3c, ddpg, dqn, impala, maddpg, policy_gradient, ppo, sac
from fluidrl.legacy.parl.algorithms.a3c import A3C
from fluidrl.legacy.parl.algorithms.ddpg import DDPG, TD3
from fluidrl.legacy.parl.algorithms.dqn import DDQN, DQN
from fluidrl.legacy.parl.algorithms.impala import IMPALA
from fluidrl.legacy.parl.algorithms.maddpg import MADDPG
from fluidrl.legacy.parl.algorithms.policy_gradient import PolicyGradient
from fluidrl.legacy.parl.algorithms.ppo import PPO
from fluidrl.legacy.parl.algorithms.sac import SAC
from fluidrl.legacy.unsupported import unsupported_names

__all__ = [
    "A3C", "DDPG", "DDQN", "DQN", "IMPALA", "MADDPG", "PPO", "SAC", "TD3", "PolicyGradient",
    "a3c", "ddpg", "dqn", "impala", "maddpg", "policy_gradient", "ppo", "sac",
]  # fmt: skip

# The other module paths under which programs import them.
fluid, ddqn, td3 = sys.modules[__name__], dqn, ddpg

__getattr__ = unsupported_names(__name__)
