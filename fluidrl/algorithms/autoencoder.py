"""The loss of a binary autoencoder."""

from __future__ import annotations

from fluidrl.algorithms.algorithm import Algorithm
from fluidrl.algorithms.next_frame import bit_loss
from fluidrl.graph import Variable
from fluidrl.graph.optimizer import Optimizer
from fluidrl.models.autoencoder import AutoencoderNetwork
from fluidrl.models.latent import noisy_bits

# A code that survives some wrong bits also survives the loss of the noise after training.
_FLIP = 0.002


class Reconstruction(Algorithm):
    """Rebuilds a frame from noisy bits."""

    def __init__(self, model: AutoencoderNetwork, optimizer: Optimizer) -> None:
        self.model, self.optimizer = model, optimizer

    def learn(self, planes: Variable) -> Variable:
        """Record one step. Returns the cross entropy, in nats a frame."""
        loss = bit_loss(self.model.decode(noisy_bits(self.model.encode(planes), _FLIP)), planes)
        self.optimizer.minimize(loss)
        return loss
