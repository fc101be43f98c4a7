"""The losses of a next-frame model with latent bits (after SimPLe, Kaiser et al. 2019)."""

from __future__ import annotations

from typing import NamedTuple

import fluidrl as fl
from fluidrl import Algorithm, Variable, layers
from fluidrl.agents.world.latent import noisy_bits, symbol_log_probs
from fluidrl.agents.world.network import Forecast, NextFrameNetwork

# Charged for everything, the bits would go silent before they are of use, and stay so.
_FREE_NATS = 0.25
# Beyond this, tanh would leave no gradient with which to mend a code.
_LARGEST_SCORE = 2.5


class Outcome(NamedTuple):
    """The planes of the next frame, the reward's place in its range from 0 to 1, and the end."""

    frame: Variable
    reward: Variable
    terminated: Variable


class WorldLosses(NamedTuple):
    """Means in nats a step. `latent_loss` is KL(posterior ‖ prior): what the prior cannot know."""

    frame_loss: Variable
    reward_loss: Variable
    termination_loss: Variable
    latent_loss: Variable


def bit_loss(logits: Variable, target: Variable) -> Variable:
    """The cross entropy summed over each row, and averaged over the rows."""
    losses = layers.flatten(layers.sigmoid_cross_entropy_with_logits(logits, target))
    return layers.reduce_mean(layers.reduce_sum(losses, dim=1))


def _divergence(log_q: Variable, log_p: Variable) -> Variable:
    return layers.reduce_mean(layers.reduce_sum(layers.exp(log_q) * (log_q - log_p), dim=[1, 2]))


def _drawn(logits: Variable) -> Variable:
    return layers.uniform_like(logits) < layers.sigmoid(logits)


class NextFrame(Algorithm):
    """In training the bits come from a posterior that sees the outcome; later, from the prior.

    The posterior pays `latent_cost` for each nat that the prior cannot predict, so it says no more
    than it must, and the prior can learn all that it says.
    """

    def __init__(
        self,
        model: NextFrameNetwork,
        optimizer: fl.optimizer.Optimizer,
        latent_cost: float,
        least_chance: float,
    ) -> None:
        self.model, self.optimizer, self.latent_cost = model, optimizer, latent_cost
        self.least_chance = least_chance

    def sample(self, frames: Variable, action: Variable, sample_pixels: bool = False) -> Outcome:
        """Draw the latent bits and termination, and give the mean reward.

        Each bit of the frame takes its likelier value, or with `sample_pixels` a draw of its own.
        """
        forecast, luck = self.model.forecaster.forward(frames, action), self.model.luck
        logits = forecast.logits
        if luck is not None:
            logits = luck.resolve(forecast, luck.prior.sample(forecast.context))
        if luck is not None and self.least_chance:
            # Where nothing can differ, the prior still draws the odd surprise, and it is garbled.
            doubt = layers.reduce_sum(layers.sigmoid(-layers.abs(forecast.logits)), [1, 2, 3], True)
            logits = layers.where(doubt < self.least_chance, forecast.logits, logits)
        frame = layers.cast(_drawn(logits) if sample_pixels else logits > 0, "float32")
        reward, terminated = self.model.referee.forward(forecast, frame)
        return Outcome(frame, layers.sigmoid(reward), _drawn(terminated))

    def learn(self, frames: Variable, action: Variable, truth: Outcome) -> WorldLosses:
        """Record one step."""
        forecast = self.model.forecaster.forward(frames, action)
        reward, terminated = self.model.referee.forward(forecast, truth.frame)
        events = bit_loss(reward, truth.reward), bit_loss(terminated, truth.terminated)
        frame_loss, divergence, objective = self._frame_losses(forecast, truth.frame)
        self.optimizer.minimize(layers.sums([objective, *events]))
        return WorldLosses(frame_loss, *events, divergence)

    def _frame_losses(self, forecast: Forecast, frame: Variable) -> tuple[Variable, ...]:
        blind, luck, fixed = bit_loss(forecast.logits, frame), self.model.luck, layers.stop_gradient
        if luck is None:
            return blind, layers.zeros([1]), blind
        scores = luck.scores(forecast, frame)
        bits = noisy_bits(scores)
        informed = bit_loss(luck.resolve(forecast, bits), frame)
        log_q, log_p = symbol_log_probs(scores), luck.prior.log_probs(forecast.context, fixed(bits))
        divergence = _divergence(fixed(log_q), log_p)
        cost = self.latent_cost * layers.relu(_divergence(log_q, fixed(log_p)) - _FREE_NATS)
        saturation = layers.reduce_mean(layers.relu(layers.abs(scores) - _LARGEST_SCORE) ** 2)
        return informed, divergence, blind + informed + divergence + cost + saturation
