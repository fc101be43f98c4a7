"""Training from a replay, in bursts of updates."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fluidrl.agents.trainer import Trainer
from fluidrl.experience import Collector, PrioritizedReplay, Replay, Step
from fluidrl.experience.state import Arrays

if TYPE_CHECKING:
    from fluidrl.agents.builtin import BuiltinAgent

# Minibatches are drawn together up to this size, which keeps a burst of images within cache reach.
_DRAW_BYTES = 4 << 20


class OffPolicyTrainer(Trainer):
    """Makes `updates_per_train` updates for every `train_every` steps after `learning_starts`.

    The learn program may declare the state, the "next_" state, the recorded fields, "reward",
    "discount" and, if prioritised, "weight". It must then return "td_error".
    """

    def __init__(self, agent: BuiltinAgent, collector: Collector, total_steps: int) -> None:
        super().__init__(agent, collector, total_steps)
        settings, size = self.settings, self.settings.buffer_size
        self.replay = self.parts["replay"] = (
            PrioritizedReplay(collector, size, self.fields, settings.priority_alpha)
            if settings.prioritized
            else Replay(collector, size, self.fields)
        )
        state_bytes = sum(array[0].nbytes for array in collector.observations.values())
        self._most_batches = max(_DRAW_BYTES // (2 * state_bytes * settings.batch_size), 1)

    def absorb(self, step: Step, fields: Arrays) -> None:
        self.replay.add(step, fields)
        settings = self.settings
        if settings.normalize_observations:
            self.observe(step.observations)
        now = self.env_steps
        before = now - len(step.rewards) + len(step.idle)
        self.after_step(before)
        bursts = now // settings.train_every - before // settings.train_every
        if bursts and now >= settings.learning_starts:
            self.publish_statistics()
            self.schedule()
            updates = bursts * settings.updates_per_train
            for done in range(0, updates, self._most_batches):
                self._learn(min(updates - done, self._most_batches))

    def after_step(self, steps_before: int) -> None:
        """Called after each step is stored, before any updates."""

    def _learn(self, batches: int) -> None:
        settings, replay = self.settings, self.replay
        size = settings.batch_size
        indices = replay.draw(self.generator, batches * size)
        drawn = replay.gather(indices, settings.gamma, settings.n_step, self.scale_rewards)
        arrays = drawn.observations | drawn.fields
        arrays["reward"], arrays["discount"] = drawn.rewards, drawn.discounts
        for name, array in drawn.next_observations.items():
            arrays["next_" + name] = array
        if isinstance(replay, PrioritizedReplay):
            beta = settings.priority_beta + (1.0 - settings.priority_beta) * self.progress
            arrays["weight"] = replay.weights(indices.reshape(batches, size), beta).reshape(-1)
        arrays = self.wanted(arrays)
        if batches == 1:
            results = [self.update(arrays)]
        else:
            split = [array.reshape(batches, size, *array.shape[1:]) for array in arrays.values()]
            results = [
                self.update(dict(zip(arrays, batch, strict=False)))
                for batch in zip(*split, strict=False)
            ]
        if isinstance(replay, PrioritizedReplay):
            replay.update(indices, np.concatenate([result["td_error"] for result in results]))
