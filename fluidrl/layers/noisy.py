"""A dense layer with learned noise on its weights (Fortunato et al. 2018)."""

from __future__ import annotations

import math

from fluidrl.errors import BuildError
from fluidrl.graph import Variable, modes, ops
from fluidrl.graph.initializer import Constant, Uniform
from fluidrl.layers.activations import Activation
from fluidrl.layers.base import make_weight
from fluidrl.layers.dense import fc


def _factor(count: int) -> Variable:
    noise = ops.noise("normal", (count,))
    return ops.unary("sign", noise) * ops.unary("sqrt", ops.unary("abs", noise))


class noisy_fc(fc):
    """`fc` with weights μ + σ · ε, where both μ and σ are learned and ε is factorised noise.

    Each call draws one ε for all its rows on every run. A program cloned `for_test`, and so an
    export, uses μ alone. For p inputs, μ starts uniform within ±1/√p and σ at `sigma`/√p.
    """

    def __init__(
        self,
        size: int,
        num_flatten_dims: int = 1,
        sigma: float = 0.5,
        act: Activation = None,
        name: str | None = None,
    ) -> None:
        super().__init__(size, num_flatten_dims, act=act, name=name or "noisy_fc")
        if not 0 <= sigma < math.inf:
            raise BuildError(f"noisy_fc: sigma must be finite and not negative, not {sigma}.")
        self.sigma = sigma
        # How each starts depends on the input's width, so none has a shape before the first call.
        self.weight_sigma, self.bias, self.bias_sigma = (
            make_weight(None, shape, Constant(), f"{self.name}.{part}")
            for part, shape in (
                ("weight_sigma", [None] * 2),
                ("bias", [None]),
                ("bias_sigma", [None]),
            )
        )

    def _weights(self, width: int) -> tuple[Variable, Variable | None]:
        assert self.bias is not None
        means, spreads = (self.weight, self.bias), (self.weight_sigma, self.bias_sigma)
        bound = width**-0.5
        starts = Uniform(-bound, bound), Constant(self.sigma * bound)
        for pair, start in zip((means, spreads), starts, strict=True):
            for part, shape in zip(pair, [(width, self.size), (self.size,)], strict=True):
                if not part.has_shape:
                    part.initializer = start
                part.build(shape)
        rows, columns = _factor(width), _factor(self.size)
        noises = rows[:, None] * columns[None], columns
        weight, bias = (
            modes.exploring(mean + spread * noise, mean())
            for mean, spread, noise in zip(means, spreads, noises, strict=True)
        )
        return weight, bias
