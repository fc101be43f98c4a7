"""Optimizers. An update is recorded as ordinary ops, so it takes effect in the order written."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from fluidrl.errors import BuildError
from fluidrl.graph import ops
from fluidrl.graph.assignments import Guarded, rely_on
from fluidrl.graph.backward import trainable_gradients
from fluidrl.graph.clip import (
    GradientClip,
    GradientClipByGlobalNorm,
    GradientClipByNorm,
    GradientClipByValue,
    global_norm,
)
from fluidrl.graph.initializer import Constant
from fluidrl.graph.operand import Operand
from fluidrl.graph.ops.elementwise import repeating
from fluidrl.graph.parameter import OptimizerState, Parameter
from fluidrl.graph.program import Variable, current_program, outside_models
from fluidrl.graph.regularizer import Regularizer
from fluidrl.graph.sizes import describe, product
from fluidrl.graph.targets import note_update

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "GradientClipByGlobalNorm",
    "GradientClipByNorm",
    "GradientClipByValue",
    "Momentum",
    "Optimizer",
    "RMSProp",
]

Rate = float | Operand
WeightGradients = list[tuple[Parameter, Variable]]


def _fraction(name: str, value: float) -> float:
    if not 0.0 <= value < 1.0:
        raise BuildError(f"{name} must lie in [0, 1), not {value}.")
    return float(value)


def _amount(name: str, value: Any) -> Any:
    if isinstance(value, Operand):
        return value
    if not 0.0 <= value < math.inf:
        raise BuildError(f"{name} must be finite and not negative, not {value}.")
    return float(value)


class Optimizer(Guarded):
    """Base class. An optimizer that is used in several programs shares its state among them.

    `learning_rate` is a number, or a variable with one element, such as a data layer.
    """

    def __init__(
        self,
        learning_rate: Rate,
        *,
        regularization: Regularizer | None = None,
        grad_clip: GradientClip | None = None,
    ) -> None:
        _amount("learning_rate", learning_rate)
        if not isinstance(regularization, Regularizer | None):
            raise BuildError("regularization takes an L1Decay or an L2Decay.")
        if not isinstance(grad_clip, GradientClip | None):
            raise BuildError("grad_clip takes a GradientClipByValue, ByNorm or ByGlobalNorm.")
        self.learning_rate = learning_rate
        self.regularization = regularization
        self.grad_clip = grad_clip
        self._state: dict[tuple[Parameter, str], OptimizerState] = {}

    def minimize(
        self, loss: Variable, parameter_list: Iterable[Parameter] | None = None
    ) -> WeightGradients:
        """Record one step down the gradient of the sum of `loss`, and return the gradients.

        By default every trainable weight that the loss depends on moves.
        """
        pairs = self.backward(loss, parameter_list)
        self.apply_gradients(pairs)
        return pairs

    @outside_models()
    def backward(
        self, loss: Variable, parameter_list: Iterable[Parameter] | None = None
    ) -> WeightGradients:
        """The first half of `minimize`: each weight with its gradient."""
        program, loss = current_program(), ops.as_variable(loss)
        weights = program.parameters() if parameter_list is None else list(parameter_list)
        if not all(isinstance(weight, Parameter) for weight in weights):
            raise BuildError("parameter_list takes weights, as model.parameters() returns them.")
        pairs = trainable_gradients(loss, weights)
        if not pairs:
            which = "any trainable weight" if parameter_list is None else "parameter_list"
            self._without_gradients(f"minimize: no gradient flows from {loss!r} to {which}.")
        stepped = {weight for weight, _ in pairs}
        for weight in program.parameters():
            if weight in stepped or not (weight.trainable or weight.belongs_to_program):
                rely_on(weight, program, ["trainable"])
        if parameter_list is None:
            note_update(loss, stepped)
        program.losses.append(loss)
        if pairs:
            gradients = [gradient for _, gradient in pairs]
            program.diagnostics.setdefault("gradient_norm", partial(global_norm, gradients))
        return pairs

    def _without_gradients(self, message: str) -> None:
        raise BuildError(message)

    @outside_models()
    def apply_gradients(self, params_grads: Sequence[tuple[Parameter, Any]]) -> None:
        """The second half of `minimize`: clip, regularise and step."""
        weights = [weight for weight, _ in params_grads]
        gradients = [ops.as_variable(gradient) for _, gradient in params_grads]
        for weight, gradient in zip(weights, gradients, strict=True):
            if gradient.sizes != weight.shape:
                raise BuildError(f"The gradient {gradient!r} does not fit {weight!r}.")
            rely_on(weight, current_program(), ["learning_rate", "regularizer"])
        if self.grad_clip is not None:
            if isinstance(self.grad_clip, Guarded):
                rely_on(self.grad_clip, current_program())
            gradients = self.grad_clip(gradients)
        rate, numbers = self._rate(), dict[Any, Variable]()
        for weight, gradient in zip(weights, gradients, strict=True):
            regularizer = weight.regularizer or self.regularization
            if regularizer is not None:
                gradient = gradient + regularizer.gradient(weight())
            own_rate = rate if weight.learning_rate == 1.0 else rate * weight.learning_rate
            with repeating(numbers):
                ops.write(weight, weight - self.step(weight, gradient, own_rate))
        rely_on(self, current_program())

    def _rate(self) -> Variable:
        rate = ops.as_float(self.learning_rate)
        if isinstance(count := product(rate.sizes), int) and count != 1:
            raise BuildError(f"learning_rate must have one element, not {describe(rate.sizes)}.")
        return ops.reshape(rate, [1])

    def step(self, weight: Parameter, gradient: Variable, rate: Variable) -> Variable:
        """The amount to subtract from the weight. Subclasses define this."""
        raise NotImplementedError

    def state(self, weight: Parameter, name: str, like: Parameter | None = None) -> OptimizerState:
        """A stored value for `weight`, zero at first, shaped like the weight or like `like`."""
        if (weight, name) not in self._state:
            form = weight if like is None else like
            slot = OptimizerState(form.shape, Constant(), name=name, dtype=form.dtype)
            slot.owner, slot.trainable = weight, False
            self._state[weight, name] = slot
        return self._state[weight, name]

    def _average(self, weight: Parameter, name: str, decay: float, value: Variable) -> Variable:
        slot = self.state(weight, name)
        return ops.write(slot, decay * slot + (1.0 - decay) * value)


class SGD(Optimizer):
    def step(self, weight: Parameter, gradient: Variable, rate: Variable) -> Variable:
        return rate * gradient


class Momentum(Optimizer):
    def __init__(
        self, learning_rate: Rate, momentum: float, use_nesterov: bool = False, **options: Any
    ) -> None:
        super().__init__(learning_rate, **options)
        self.momentum, self.use_nesterov = _fraction("momentum", momentum), use_nesterov

    def step(self, weight: Parameter, gradient: Variable, rate: Variable) -> Variable:
        slot = self.state(weight, "velocity")
        velocity = ops.write(slot, self.momentum * slot + gradient)
        return rate * (gradient + self.momentum * velocity if self.use_nesterov else velocity)


_COUNTER = Parameter((1,), Constant(), dtype="int64")


class Adam(Optimizer):
    """Subtracts rate · m̂ / (√v̂ + epsilon), with bias-corrected moments m̂ and v̂."""

    def __init__(
        self,
        learning_rate: Rate = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.beta1, self.beta2 = _fraction("beta1", beta1), _fraction("beta2", beta2)
        self.epsilon = _amount("epsilon", epsilon)

    def step(self, weight: Parameter, gradient: Variable, rate: Variable) -> Variable:
        steps = self.count_step(weight)
        correction = ops.unary("sqrt", 1.0 - self.beta2**steps)
        scale = ops.cast(rate * correction / (1.0 - self.beta1**steps), weight.dtype)
        epsilon = self.scaled_epsilon(ops.cast(correction, weight.dtype))
        mean = self._average(weight, "moment1", self.beta1, gradient)
        square = self._average(weight, "moment2", self.beta2, gradient * gradient)
        return scale * mean / (ops.unary("sqrt", square) + epsilon)

    def count_step(self, weight: Parameter) -> Variable:
        """The number of this step, from 1."""
        counter = self.state(weight, "steps", like=_COUNTER)
        return ops.cast(ops.write(counter, counter + 1), "float64")

    def scaled_epsilon(self, correction: Variable) -> Variable | float:
        """What is added to the uncorrected √v."""
        return self.epsilon * correction


class AdamW(Adam):
    """Adam that also subtracts rate · weight_decay · weight, apart from the gradient's moments."""

    def __init__(
        self,
        learning_rate: Rate = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        weight_decay: float = 0.01,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, **options)
        self.weight_decay = _amount("weight_decay", weight_decay)

    def step(self, weight: Parameter, gradient: Variable, rate: Variable) -> Variable:
        shrinking = ops.cast(rate * self.weight_decay, weight.dtype)
        return super().step(weight, gradient, rate) + shrinking * weight


class RMSProp(Optimizer):
    """Subtracts rate · g / √(mean square + epsilon); `centered` takes off the squared mean."""

    def __init__(
        self,
        learning_rate: Rate,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.rho, self.momentum = _fraction("rho", rho), _fraction("momentum", momentum)
        self.epsilon, self.centered = _amount("epsilon", epsilon), centered

    def step(self, weight: Parameter, gradient: Variable, rate: Variable) -> Variable:
        square = self._average(weight, "mean_square", self.rho, gradient * gradient)
        if self.centered:
            mean = self._average(weight, "mean_gradient", self.rho, gradient)
            # Rounding can take the variance of a steady gradient just below zero.
            square = ops.unary("relu", square - mean * mean)
        change = rate * gradient / ops.unary("sqrt", square + self.epsilon)
        if not self.momentum:
            return change
        slot = self.state(weight, "velocity")
        return ops.write(slot, self.momentum * slot + change)
