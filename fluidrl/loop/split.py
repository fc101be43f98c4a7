"""Where a loop parts between remote actors and their learner, and what crosses there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NoReturn

from fluidrl import layers
from fluidrl.errors import SettingsError
from fluidrl.graph import Parameter
from fluidrl.graph.parameter import ConstantArray
from fluidrl.loop.buffers.nodes import Gather, Latest
from fluidrl.loop.buffers.ring import Ring
from fluidrl.loop.buffers.rollout import Rollout
from fluidrl.loop.buffers.sequences import CutSequences
from fluidrl.loop.nodes import Block, Node
from fluidrl.loop.recording import Recording
from fluidrl.loop.values import Value
from fluidrl.models.attributes import find
from fluidrl.models.normalizer import Normalizer


def _leaves(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield from node.leaves() if isinstance(node, Block) else [node]


class Split:
    """Both sides work this out from their own recording, so its lists match by position.

    The learner has the `tail` of the rollout's `block`, and the actors have all the rest.
    """

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.block, self.latest, self.ring = self._rollout()
        self.hands_over = recording.before_hand_over is not None
        before = set(recording.before_hand_over or ())
        self.head = [node for node in self.block.body if node in before]
        self.tail = [node for node in self.block.body if node not in before]
        self.learning = list(_leaves(self.tail))
        self.acting = [node for node in recording.root.leaves() if node not in self.learning]
        self.sends_ring = any(isinstance(node, Gather | CutSequences) for node in self.learning)
        # Each actor counts its own rewards, and the learner merges them.
        self.moments = recording.kept.get(f"{Rollout.kind}.moments")
        self._find_values()
        self._find_weights()

    def _refuse(self, cause: str) -> NoReturn:
        raise SettingsError(f"{type(self._recording.agent).__name__} cannot use actors: {cause}")

    def _rollout(self) -> tuple[Block, Latest, Ring]:
        recording = self._recording
        blocks, body = recording.full_blocks, recording.root.body
        if list(recording.buffers) != [Rollout.kind] or len(blocks) != 1 or blocks[0] not in body:
            self._refuse(
                "its loop must have one rollout and no replay, and learn in one `with "
                "rollout.full()` that is in no other block. The setting env_processes steps any "
                "agent's environments in parallel."
            )
        if recording.meanwhile:
            self._refuse("it has a loop.while_stepping, and actors step while it learns anyway.")
        (latest,) = (node for node in body if isinstance(node, Latest))
        return blocks[0], latest, recording.buffers[Rollout.kind].ring

    def _find_values(self) -> None:
        recording = self._recording
        read = {value for node in self.acting for value in node.reads}
        learned = {value for node in self.learning for value in node.writes}
        acted = {value for node in self.acting for value in node.writes}
        acted.update(recording.stepped, (restore.value for restore in recording.restores))
        acted.discard(self.moments)
        kept = recording.kept.values()
        self.actors_kept = [value for value in kept if value in acted]
        self.kept_to_actors = [value for value in kept if value in learned and value in read]
        self.borrowed = [value for value in recording.borrowed if value in read]
        needed = (value for node in self.learning for value in node.reads)
        self.values: list[Value] = list(dict.fromkeys(x for x in needed if x in acted))
        for value in learned.intersection(self.actors_kept):
            self._refuse(f"both they and the learner would assign to {value.name}.")
        if self.hands_over:
            return
        # One batch may join the rollouts of several actors.
        for value in self.values:
            self._refuse(
                f"the learner would read {value.name}, of which each actor has its own. Store it "
                "with the step, or compute it inside `with rollout.full()`."
            )
        for value in self.kept_to_actors:
            if value.has_rows:
                self._refuse(f"the learner would assign to {value.name} for each environment.")

    def _find_weights(self) -> None:
        agent, head = self._recording.agent, set(_leaves(self.head))
        runs = [run for run in self._recording.runs if run in self.acting]
        used = (weight for run in runs for weight in run.program.parameters())
        weights = (x for x in used if not isinstance(x, ConstantArray))
        self.weights: list[Parameter] = list(dict.fromkeys(weights))
        written = {weight for run in runs for weight in run.program.writes}
        # Such a layer makes up for a move of its statistics with its scale and its shift.
        self.norms = [
            norm
            for norm in find(agent, layers.batch_norm).values()
            if written.issuperset((norm.moving_mean, norm.weight))
        ]
        made_up = {weight for norm in self.norms for weight in (norm.weight, norm.bias)}
        counted = {x for part in find(agent, Normalizer).values() for x in part.parameters()}
        for run in runs:
            for weight in run.program.writes:
                is_trained = weight.trainable and weight not in made_up
                if run not in head or is_trained or weight in counted:
                    self._refuse(
                        f"each would change its own copy of {weight.name}, in {run.name}. Run "
                        "that inside `with rollout.full()`, after any loop.hand_over()."
                    )
        self.statistics: list[Parameter] = [
            weight for weight in self.weights if weight in written and not weight.trainable
        ]

    def keep_only(self, nodes: list[Node], kept: Iterable[Value]) -> None:
        """Have the loop's state hold nothing of the other side's. Rollouts are never saved."""
        recording, own = self._recording, {*nodes, *kept}
        recording.runs = [run for run in recording.runs if run in own]
        recording.clocks = [clock for clock in recording.clocks if clock in own]
        recording.kept = {name: value for name, value in recording.kept.items() if value in own}
        recording.buffers = {}
