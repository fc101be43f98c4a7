"""Q-learning of each action's whole distribution of returns, and C51 (Bellemare et al. 2017)."""

from __future__ import annotations

from typing import Any

from fluidrl import layers
from fluidrl.algorithms.dqn import DQN, QBatch
from fluidrl.errors import BuildError
from fluidrl.graph import Variable, current_program
from fluidrl.models.distributions import masked


def numbered(count: int) -> Variable:
    """0, 1, … as float32."""
    return layers.cast(layers.row_numbers(layers.zeros([count])), "float32")


def _of_action(outputs: Variable, action: Variable) -> Variable:
    is_taken = layers.one_hot(action, outputs.shape[1])[:, :, None] > 0
    return layers.reduce_sum(layers.where(is_taken, outputs, 0.0), dim=1)


class DistributionalDQN(DQN):
    """`model.value(obs)` is [B, actions, N]. A subclass says what the N numbers mean."""

    def expected(self, outputs: Variable) -> Variable:
        """The mean return, for numbers along the last axis."""
        raise NotImplementedError

    def row_losses(self, taken: Variable, following: Variable, batch: QBatch) -> Variable:
        """[B], from the numbers [B, N] of the action taken and the target's of the next one."""
        raise NotImplementedError

    def _outputs(self, model: Any, obs: Any) -> Variable:
        outputs = model.value(obs)
        if not isinstance(outputs, Variable) or outputs.ndim != 3:
            raise BuildError(f"model.value(obs) must have shape [B, actions, N], not {outputs!r}.")
        return outputs

    def predict(self, obs: Any) -> Variable:
        return self.expected(self._outputs(self.model, obs))

    def losses(self, batch: QBatch) -> tuple[Variable, Variable]:
        taken = _of_action(self._outputs(self.model, batch.obs), batch.action)
        current_program().diagnostics["mean_q"] = lambda: layers.reduce_mean(self.expected(taken))
        future, action = self._outputs(self.target_model, batch.next_obs), batch.next_action
        if action is None:
            scores = self.predict(batch.next_obs) if self.double else self.expected(future)
            action = layers.argmax(masked(scores, batch.next_mask), axis=1)
        losses = self.row_losses(taken, layers.stop_gradient(_of_action(future, action)), batch)
        return losses, losses


class C51(DistributionalDQN):
    """`model.value(obs)` is [B, actions, N]: logits of N returns, evenly from `low` to `high`.

    The other arguments are DQN's. The errors that `learn` returns are each row's loss, the KL
    divergence from its projected target.
    """

    def __init__(
        self, model: Any, optimizer: Any, *, low: float = -10.0, high: float = 10.0, **options: Any
    ) -> None:
        super().__init__(model, optimizer, **options)
        if not low < high:
            raise BuildError(f"C51 needs low below high, not {low} and {high}.")
        self.low, self.high = low, high

    def _places(self, outputs: Variable) -> tuple[Variable, float]:
        """The atoms' numbers, and the distance between two."""
        if (count := outputs.shape[-1]) < 2:
            raise BuildError(f"C51 needs at least two atoms for each action, not {outputs!r}.")
        return numbered(count), (self.high - self.low) / (count - 1)

    def expected(self, outputs: Variable) -> Variable:
        places, gap = self._places(outputs)
        return self.low + gap * layers.reduce_sum(layers.softmax(outputs) * places, dim=-1)

    def row_losses(self, taken: Variable, following: Variable, batch: QBatch) -> Variable:
        (places, gap), chances = self._places(taken), layers.softmax(following)
        returns = batch.reward[:, None] + batch.discount[:, None] * (self.low + gap * places[None])
        inside = layers.clip(returns, self.low, self.high)
        current_program().diagnostics["clipped_mass"] = lambda: layers.reduce_mean(
            layers.reduce_sum(layers.where(inside == returns, 0.0, chances), dim=1)
        )
        distances = layers.abs(((inside - self.low) / gap)[:, :, None] - places[None, None])
        target = layers.reduce_sum(chances[:, :, None] * layers.relu(1.0 - distances), dim=1)
        own = layers.log(layers.where(target > 0, target, 1.0))
        return layers.reduce_sum(target * (own - layers.log_softmax(taken)), dim=1)
