"""The built-in algorithms by name. Their modules are imported only when they are used."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Entry:
    """`location` is `module:Class`, inside `fluidrl.agents`.

    `with_actors` says how the algorithm learns from remote actors, if it can.
    """

    location: str
    description: str
    with_actors: Literal["synchronous", "asynchronous"] | None = None

    @property
    def agent_type(self) -> Any:
        module, _, name = self.location.partition(":")
        return getattr(importlib.import_module(f"fluidrl.agents.{module}"), name)


ALGORITHMS: dict[str, Entry] = {
    "dqn": Entry("dqn:DQNAgent", "Deep Q-learning: double, dueling, n-step, prioritised replay"),
    "al": Entry("dqn:ALAgent", "Advantage learning: DQN with wider action gaps"),
    "pal": Entry("dqn:PALAgent", "Persistent advantage learning"),
    "dpp": Entry("dqn:DPPAgent", "Dynamic policy programming"),
    "qrdqn": Entry("distributional:QRDQNAgent", "DQN that learns quantiles of the return"),
    "rainbow": Entry("distributional:RainbowAgent", "DQN with six additions, each optional"),
    "pqn": Entry("pqn:PQNAgent", "Q-learning on many environments, with no replay"),
    "pg": Entry("policy_gradient:PolicyGradientAgent", "Policy gradient with a learned baseline"),
    "a2c": Entry("a2c:A2CAgent", "Advantage actor-critic", "synchronous"),
    "a3c": Entry("a3c:A3CAgent", "A2C whose actors send gradients", "asynchronous"),
    "ppo": Entry(
        "ppo:PPOAgent", "Proximal policy optimisation: clipped or adaptive-KL loss", "synchronous"
    ),
    "impala": Entry("impala:IMPALAAgent", "Actor-critic with V-trace", "asynchronous"),
    "acer": Entry("acer:ACERAgent", "Actor-critic with experience replay and a trust region"),
    "pcl": Entry("pcl:PCLAgent", "Path consistency learning"),
    "ddpg": Entry("ddpg:DDPGAgent", "Deep deterministic policy gradient"),
    "td3": Entry("ddpg:TD3Agent", "Twin delayed DDPG"),
    "sac": Entry("sac:SACAgent", "Soft actor-critic with a learned entropy weight"),
    "tqc": Entry("sac:TQCAgent", "SAC with truncated quantile critics"),
    "ensemble-ddpg": Entry("ddpg:EnsembleDDPGAgent", "DDPG learners whose critics vote"),
    "maddpg": Entry("maddpg:MADDPGAgent", "Multi-agent DDPG, for PettingZoo parallel environments"),
    "bc": Entry("offline:BCAgent", "Behaviour cloning, from a log"),
    "iql": Entry("offline:IQLAgent", "Implicit Q-learning, from a log"),
    "td3-bc": Entry("offline:TD3BCAgent", "TD3 that stays near the actions of a log"),
    "simple": Entry("world.simple:SimPLeAgent", "Learning inside a world model, after SimPLe"),
}


def algorithm_name(kind: type) -> str | None:
    """The name of the algorithm whose agent is exactly this class, if there is one."""
    location = f"{kind.__module__}:{kind.__name__}"
    names = (x for x, entry in ALGORITHMS.items() if f"fluidrl.agents.{entry.location}" == location)
    return next(names, None)


def family_of(kind: type) -> str | None:
    """The built-in algorithm that a class is or extends, whose presets it has."""
    return next(filter(None, map(algorithm_name, kind.__mro__)), None)
