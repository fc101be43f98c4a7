"""Algorithms: losses and updates, written into the program being built."""

from fluidrl.algorithms.a2c import A2C
from fluidrl.algorithms.a3c import A3C
from fluidrl.algorithms.acer import ACER, ContinuousACER
from fluidrl.algorithms.algorithm import Algorithm
from fluidrl.algorithms.average_reward import AverageReward
from fluidrl.algorithms.ddpg import DDPG
from fluidrl.algorithms.discrete_sac import DiscreteSAC
from fluidrl.algorithms.distributional import C51
from fluidrl.algorithms.dqn import DQN
from fluidrl.algorithms.ensemble_ddpg import EnsembleDDPG
from fluidrl.algorithms.impala import IMPALA
from fluidrl.algorithms.maddpg import MADDPG
from fluidrl.algorithms.offline import BC, IQL, TD3BC
from fluidrl.algorithms.pcl import PCL
from fluidrl.algorithms.policy_gradient import PolicyGradient
from fluidrl.algorithms.ppo import PPO
from fluidrl.algorithms.pqn import PQN
from fluidrl.algorithms.quantiles import QRDQN, TQC
from fluidrl.algorithms.sac import SAC
from fluidrl.algorithms.td3 import TD3
from fluidrl.algorithms.tdc import TDC
from fluidrl.algorithms.value_operators import AL, DPP, PAL

__all__ = [
    "Algorithm",
    "DQN",
    "AL",
    "PAL",
    "DPP",
    "QRDQN",
    "C51",
    "PQN",
    "PolicyGradient",
    "A2C",
    "A3C",
    "PPO",
    "IMPALA",
    "DDPG",
    "TD3",
    "SAC",
    "DiscreteSAC",
    "TQC",
    "EnsembleDDPG",
    "MADDPG",
    "ACER",
    "ContinuousACER",
    "PCL",
    "TDC",
    "BC",
    "IQL",
    "TD3BC",
    "AverageReward",
]
