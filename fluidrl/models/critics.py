"""The default networks of DDPG, TD3, SAC and MADDPG: an actor, and critics of its action."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fluidrl import layers
from fluidrl.graph import Parameter, Variable
from fluidrl.models.model import Model
from fluidrl.models.networks import (
    FAN_IN_UNIFORM,
    Architecture,
    Features,
    PolicyNetwork,
    Torso,
    dense,
)

_LOG_STD_LIMITS = (-20.0, 2.0)


class Perceptron(Model):
    """A torso and a linear head of `size` outputs."""

    def __init__(self, architecture: Architecture, size: int) -> None:
        self.torso = Torso(architecture, FAN_IN_UNIFORM)
        self.head = dense(size, FAN_IN_UNIFORM)

    def forward(self, obs: Features, *vectors: Variable) -> Variable:
        return self.head(self.torso.forward(obs, *vectors))


class DDPGNetwork(Model):
    """`policy(obs)` is an action in [-1, 1]; `value(obs, action)` has an entry for each critic."""

    def __init__(
        self, architecture: Architecture, size: int, critics: int = 1, outputs: int = 1
    ) -> None:
        self.actor = Perceptron(architecture, size)
        self.critics = [Perceptron(architecture, outputs) for _ in range(critics)]

    def policy(self, obs: Features) -> Variable | tuple[Variable, Variable]:
        return layers.tanh(self.actor.forward(obs))

    def value(self, obs: Features, action: Variable) -> list[Variable]:
        return [critic.forward(obs, action) for critic in self.critics]

    def get_actor_params(self) -> list[Parameter]:
        return self.actor.parameters()


class SACNetwork(DDPGNetwork):
    """`policy(obs)` is `(mean, log_std)` before the tanh. Each critic has `quantiles` outputs."""

    def __init__(
        self, architecture: Architecture, size: int, critics: int = 2, quantiles: int = 1
    ) -> None:
        super().__init__(architecture, 2 * size, critics, quantiles)

    def policy(self, obs: Features) -> tuple[Variable, Variable]:
        mean, log_std = layers.split(self.actor.forward(obs), 2, dim=1)
        return mean, layers.clip(log_std, *_LOG_STD_LIMITS)


class DiscreteSACNetwork(DDPGNetwork):
    """`policy(obs)` is logits, and `value(obs)` has each of two critics' value of every action."""

    def __init__(self, architecture: Architecture, size: int) -> None:
        super().__init__(architecture, size, critics=2, outputs=size)

    def policy(self, obs: Features) -> Variable:
        return self.actor.forward(obs)

    def value(self, obs: Features) -> list[Variable]:  # type: ignore[override]
        return [critic.forward(obs) for critic in self.critics]


class IQLNetwork(PolicyNetwork):
    """A policy, `state_value(obs)`, and two critics: of an `action`, or of every Discrete one."""

    def __init__(self, architecture: Architecture, size: int, continuous: bool) -> None:
        super().__init__(architecture, size, continuous, tanh_mean=True)
        self.critics = [Perceptron(architecture, 1 if continuous else size) for _ in range(2)]
        self.state_critic = Perceptron(architecture, 1)

    def value(self, obs: Features, *action: Variable) -> list[Variable]:
        return [critic.forward(obs, *action) for critic in self.critics]

    def state_value(self, obs: Features) -> Variable:
        return self.state_critic.forward(obs)


class MADDPGNetwork(Model):
    """One agent of MADDPG: an actor on its own observation, and a critic that sees all agents."""

    def __init__(self, own: Architecture, joint: Architecture, size: int) -> None:
        self.actor = Perceptron(own, size)
        self.critic = Perceptron(joint, 1)

    def policy(self, obs: Features) -> Variable:
        return self.actor.forward(obs)

    def value(self, all_obs: Sequence[Features], all_actions: Sequence[Variable]) -> Variable:
        parts = [part for obs in all_obs for part in (obs if isinstance(obs, list) else [obs])]
        images_first = sorted(parts, key=lambda part: part.ndim == 2)
        return self.critic.forward(images_first, *all_actions)

    def get_actor_params(self) -> list[Parameter]:
        return self.actor.parameters()


class ModelList(Model):
    """Several models as one: the members of an ensemble, or the agents of MADDPG."""

    def __init__(self, members: Iterable[Model]) -> None:
        self.members = list(members)
