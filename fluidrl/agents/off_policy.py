"""What the agents that learn from a replay share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import ClassVar

from fluidrl.agents.builtin import BuiltinAgent
from fluidrl.agents.settings import OffPolicySettings, Settings
from fluidrl.loop import Loop, Replay, Rows, linear


class OffPolicyAgent(BuiltinAgent):
    """With `prioritized`, its learn program takes "weight" and returns "td_error"."""

    settings_type: ClassVar[type[Settings]] = OffPolicySettings

    @property
    def explores_by_noise(self) -> bool:
        return True

    def build_loop(self, loop: Loop) -> None:
        replay = self.make_replay(loop)
        step, recorded = self.act(loop)
        replay.add(step, recorded)
        self.follow_observations(loop, step)
        with self.minibatches(loop, replay) as batch:
            self.prioritize(replay, batch, self.update(loop, batch))

    def follow_observations(self, loop: Loop, rows: Rows) -> None:
        # A trained policy goes on seeing what it has learned to see, until it can adapt.
        with loop.after(self.settings.learning_starts) if self.is_warm else nullcontext():
            super().follow_observations(loop, rows)
            # In hindsight, any goal that was achieved may be the desired one.
            if self.settings.her and (goals := self.encoder.normalizers.get("obs.desired_goal")):
                loop.normalize(goals, rows["obs.achieved_goal"])

    def make_replay(self, loop: Loop) -> Replay:
        """The replay that the settings describe."""
        settings = self.settings
        alpha = settings.priority_alpha if settings.prioritized else None
        options = {"n_step": settings.n_step, "priority_alpha": alpha, **self.reward_options}
        replay = loop.replay(settings.buffer_size, **options)
        if settings.her:
            replay.use_hindsight(settings.her_goals)
        if loop.has_data:
            replay.preload(self.decoder.encode)
            self.normalize_by_data(loop)
        return replay

    @contextmanager
    def minibatches(self, loop: Loop, replay: Replay) -> Iterator[Rows]:
        """A block that runs on a new batch for each update that the settings ask for.

        A recurrent agent's batch is made of sequences, so it also waits for the first of those.
        """
        settings = self.settings
        sequence = settings.burn_in + settings.sequence_length if self.state_size else 0
        first = max(settings.learning_starts, sequence * loop.num_envs)
        with (
            loop.while_stepping() if settings.overlap else nullcontext(),
            loop.every(settings.train_every, after=first),
            loop.repeat(settings.updates_per_train),
        ):
            rising = linear(settings.priority_beta, 1.0)
            beta = loop.value(rising, lag=0) if settings.prioritized else 1.0
            if self.state_size:
                count = max(settings.batch_size // settings.sequence_length, 1)
                yield replay.sequences(count, settings.sequence_length, settings.burn_in, beta)
            else:
                yield replay.sample(settings.batch_size, beta)

    def prioritize(self, replay: Replay, batch: Rows, results: Rows) -> None:
        """Declare new priorities for a batch from its update's results, if there are priorities."""
        if self.settings.prioritized:
            replay.prioritize(batch, results["td_error"])
