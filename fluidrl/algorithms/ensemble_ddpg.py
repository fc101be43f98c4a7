"""An ensemble of DDPG learners that act together (Huang et al. 2017)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluidrl import layers
from fluidrl.algorithms.team import Team
from fluidrl.graph import Variable

_TIE_WEIGHT = 1e-3


def standard_scores(values: Variable) -> Variable:
    """Each row of [B, n] less its mean, over its spread. The order is kept, whatever the sign."""
    centred = values - layers.reduce_mean(values, dim=1, keep_dim=True)
    variance = layers.reduce_mean(centred * centred, dim=1, keep_dim=True)
    return centred / layers.sqrt(variance + 1e-12)


class EnsembleDDPG(Team):
    """The members are `DDPG`s. Together they take the proposal that their critics like best."""

    def scores(self, obs: Any, proposals: Sequence[Variable]) -> Variable:
        """[B, proposals]: each proposal's standard score, averaged over the critics.

        Standardising gives a critic with large values no more say than the others.
        """
        values = [
            layers.stack([member.actor_value(obs, action) for action in proposals], axis=1)
            for member in self.members
        ]
        votes = layers.sums([standard_scores(value) for value in values]) / float(len(values))
        # Two critics that disagree cancel exactly, and rounding must not decide the action.
        return votes + _TIE_WEIGHT * standard_scores(layers.sums(values))

    def predict(self, obs: Any) -> Variable:
        """For each row, the best of the actions that the members propose."""
        proposals = [member.predict(obs) for member in self.members]
        best = layers.argmax(self.scores(obs, proposals), axis=1)[:, None]
        action = proposals[0]
        for index, proposal in enumerate(proposals[1:], 1):
            action = layers.where(best == index, proposal, action)
        return action
