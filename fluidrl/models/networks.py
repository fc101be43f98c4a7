"""The networks that built-in agents use unless they are given a model."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from fluidrl import layers
from fluidrl.errors import BuildError
from fluidrl.graph import ParamAttr, Variable
from fluidrl.graph.initializer import MSRA, Constant, Initializer, Orthogonal
from fluidrl.layers.recurrent import Cell, gru, lstm
from fluidrl.models.model import Model

# An encoded observation: a vector [B, n], an image [B, C, H, W], or the images and then a vector.
Features: TypeAlias = Variable | list[Variable]
# What a recurrent agent passes as `memory`: it runs a cell, and carries the cell's state.
Remember: TypeAlias = Callable[[Cell, Variable], Variable] | None

CELLS: dict[str, type[Cell]] = {"gru": gru, "lstm": lstm}

# (filters, size, stride) per layer: Mnih et al. 2015, and Young and Tian 2019 for small grids.
_NATURE_CNN = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_SMALL_CNN = ((16, 3, 1),)
_NATURE_LEAST_SIDE = 36

# Uniform within ±1/√fan_in, which the published value-based settings were tuned with.
FAN_IN_UNIFORM = MSRA(gain=math.sqrt(1 / 6))
ORTHOGONAL = Orthogonal(math.sqrt(2))


@dataclass(frozen=True)
class Architecture:
    """The hidden layers of a network, the [C, H, W] of each image that it takes, and its cell.

    `convolutions` has the filters, size and stride of each. Without any, an image's size chooses.
    With `noise` above 0, dense layers are noisy and start at that σ. `layer_norm` comes before each
    activation.
    """

    hidden_sizes: Sequence[int] = (64, 64)
    activation: str = "relu"
    image_shapes: Sequence[tuple[int, ...]] = ()
    recurrent: str | None = None
    recurrent_size: int = 64
    convolutions: Sequence[tuple[int, ...]] = ()
    noise: float = 0.0
    layer_norm: bool = False

    def dense(self, size: int, initializer: Initializer, act: str | None = None) -> Any:
        if self.noise:
            return layers.noisy_fc(size, sigma=self.noise, act=act)
        return dense(size, initializer, act)

    def convolutions_for(self, shape: tuple[int, ...]) -> Sequence[tuple[int, ...]]:
        usual = _NATURE_CNN if min(shape[1:]) >= _NATURE_LEAST_SIDE else _SMALL_CNN
        return self.convolutions or usual


def dense(size: int, initializer: Initializer, act: str | None = None) -> Any:
    """A dense layer whose weight starts from `initializer`."""
    return layers.fc(size=size, act=act, param_attr=ParamAttr(initializer=initializer))


class _Normed(Model):
    """A layer, then layer norm and an activation. An image is normalised at each pixel."""

    def __init__(self, layer: Any, act: str) -> None:
        self.layer, self.norm = layer, layers.layer_norm(begin_norm_axis=-1, act=act)

    def __call__(self, x: Variable) -> Variable:
        if (y := self.layer(x)).ndim == 2:
            return self.norm(y)
        return layers.transpose(self.norm(layers.transpose(y, [0, 2, 3, 1])), [0, 3, 1, 2])


class Torso(Model):
    """A CNN for each image, then dense layers over everything. The result is [B, n].

    A recurrent cell comes before the last dense layer, which sees both its input and its output.
    """

    def __init__(self, architecture: Architecture, initializer: Initializer) -> None:
        is_plain = not architecture.layer_norm
        self.convolutions: list[list[Any]] = [
            [
                layers.conv2d(
                    num_filters=filters,
                    filter_size=size,
                    stride=stride,
                    act="relu" if is_plain else None,
                    param_attr=ParamAttr(initializer=initializer),
                )
                for filters, size, stride in architecture.convolutions_for(shape)
            ]
            for shape in architecture.image_shapes
        ]
        act, sizes = architecture.activation, architecture.hidden_sizes
        self.hidden = [architecture.dense(n, initializer, act if is_plain else None) for n in sizes]
        if not is_plain:
            self.convolutions = [[_Normed(x, "relu") for x in stack] for stack in self.convolutions]
            self.hidden = [_Normed(layer, act) for layer in self.hidden]
        kind = architecture.recurrent
        self.cell = None if kind is None else CELLS[kind](architecture.recurrent_size)

    def forward(self, features: Features, *vectors: Variable, memory: Remember = None) -> Variable:
        """`vectors`, such as a critic's action, join the features before the dense layers."""
        parts = list(features) if isinstance(features, list) else [features]
        for index, stack in enumerate(self.convolutions):
            for convolution in stack:
                parts[index] = convolution(parts[index])
            parts[index] = layers.flatten(parts[index], axis=1)
        hidden = layers.concat([*parts, *vectors], axis=1)
        for layer in self.hidden[:-1]:
            hidden = layer(hidden)
        if self.cell is not None:
            if memory is None:
                raise BuildError("A recurrent torso needs `memory`. See docs/recurrent.md.")
            hidden = layers.concat([hidden, memory(self.cell, hidden)], axis=1)
        return self.hidden[-1](hidden) if self.hidden else hidden


class QNetwork(Model):
    """`value(obs)` is one value per action, or `atoms` of them, as [B, actions, atoms].

    With `dueling` it is V + A − mean(A).
    """

    def __init__(
        self,
        architecture: Architecture,
        actions: int,
        dueling: bool = False,
        atoms: int | None = None,
    ) -> None:
        self.torso, self.atoms = Torso(architecture, FAN_IN_UNIFORM), atoms
        self.head = architecture.dense(actions * (atoms or 1), FAN_IN_UNIFORM)
        self.state_head = architecture.dense(atoms or 1, FAN_IN_UNIFORM) if dueling else None

    def _by_action(self, outputs: Variable) -> Variable:
        return outputs if self.atoms is None else layers.reshape(outputs, [0, -1, self.atoms])

    def value(self, obs: Features, memory: Remember = None) -> Variable:
        hidden = self.torso.forward(obs, memory=memory)
        values = self._by_action(self.head(hidden))
        if self.state_head is None:
            return values
        state = self._by_action(self.state_head(hidden))
        return state + values - layers.reduce_mean(values, dim=1, keep_dim=True)


class PolicyNetwork(Model):
    """`policy(obs)` is logits, or `(mean, log_std)` with one learned spread for all states.

    Where actions are of both kinds, that many `logits` come before the means. `tanh_mean` keeps
    those within [-1, 1].
    """

    def __init__(
        self,
        architecture: Architecture,
        size: int,
        continuous: bool = False,
        logits: int = 0,
        tanh_mean: bool = False,
    ) -> None:
        self.logits, self.tanh_mean = logits, tanh_mean and continuous
        self.torso = Torso(architecture, ORTHOGONAL)
        # A small last layer starts the policy near uniform.
        self.head = dense(size, Orthogonal(0.01))
        self.log_std = (
            layers.create_parameter([size - logits], "float32", default_initializer=Constant(0.0))
            if continuous
            else None
        )

    def policy(self, obs: Features, memory: Remember = None) -> Any:
        return self._policy_from(self.torso.forward(obs, memory=memory))

    def _policy_from(self, hidden: Variable) -> Any:
        output = self.head(hidden)
        if self.tanh_mean:
            means = layers.tanh(output[:, self.logits :])
            output = layers.concat([output[:, : self.logits], means], 1) if self.logits else means
        return output if self.log_std is None else (output, self.log_std())


class ActorCriticNetwork(PolicyNetwork):
    """Adds `value(obs)`, of shape [B], on hidden layers of its own unless they are `shared`."""

    def __init__(
        self,
        architecture: Architecture,
        size: int,
        continuous: bool = False,
        shared: bool = False,
        logits: int = 0,
        tanh_mean: bool = False,
    ) -> None:
        super().__init__(architecture, size, continuous, logits, tanh_mean)
        self.value_torso = None if shared else Torso(architecture, ORTHOGONAL)
        self.value_head = dense(1, Orthogonal(1.0))

    def value(self, obs: Features, memory: Remember = None) -> Variable:
        hidden = (self.value_torso or self.torso).forward(obs, memory=memory)
        return layers.reshape(self.value_head(hidden), [-1])

    def policy_and_value(self, obs: Features, memory: Remember = None) -> tuple[Any, Variable]:
        if self.value_torso is not None:
            # A subclass that has no memory may override these without that argument.
            extra = {} if memory is None else {"memory": memory}
            return self.policy(obs, **extra), self.value(obs, **extra)
        hidden = self.torso.forward(obs, memory=memory)
        return self._policy_from(hidden), layers.reshape(self.value_head(hidden), [-1])


class ValueNetwork(Model):
    """`value(obs)` is the value of each state, of shape [B]."""

    def __init__(self, architecture: Architecture) -> None:
        self.torso = Torso(architecture, ORTHOGONAL)
        self.head = dense(1, Orthogonal(1.0))

    def value(self, obs: Features) -> Variable:
        return layers.reshape(self.head(self.torso.forward(obs)), [-1])
