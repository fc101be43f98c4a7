"""Sequences for recurrent agents to learn from, out of a rollout or a replay.

B sequences lie in time-major rows: row t · B + b is step t of sequence b. A sequence runs on
across the ends of episodes, and `starts` marks where the state is reset. `rows` lists the rows to
learn from, and every feed of the loss has one entry for each of those.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fluidrl.experience.layout import MASK, take_rows
from fluidrl.experience.priorities import PrioritizedReplay
from fluidrl.experience.recurrence import STATE
from fluidrl.experience.replay import Replay
from fluidrl.experience.rollout import Rollout
from fluidrl.experience.state import Arrays

STARTS, ROWS, BURN_IN = "starts", "rows", "burn_in_"


def sequence_minibatches(
    rollout: Rollout,
    batch: Arrays,
    length: int,
    size: int,
    epochs: int,
    generator: np.random.Generator,
) -> Iterator[list[Arrays]]:
    """For each epoch, every transition once, in feeds of about `size` rows of whole sequences.

    `batch` has an entry for each transition, as from `rollout.flatten`.
    """
    steps, envs = rollout.rewards.shape
    times = np.arange(0, steps, length) + np.arange(length)[:, None]
    # Places in the flattened rollout, as [length, sequences]. The last step pads a short sequence.
    places = (np.minimum(times, steps - 1)[..., None] * envs + np.arange(envs)).reshape(length, -1)
    real = ~rollout.idle.ravel()
    learned = real[places] & (times < steps).repeat(envs, axis=1)
    places, learned = (array[:, learned.any(axis=0)] for array in (places, learned))
    starts = np.concatenate([np.zeros(envs, bool), rollout.ended[:-1].ravel()])
    frames = {name: array for name, array in rollout.observations.items() if name != MASK}
    inputs = rollout.flatten(frames, keep_idle=True) | {STARTS: starts}
    states = rollout.fields[STATE].reshape(steps * envs, -1)
    targets = {name: array for name, array in batch.items() if name not in (*inputs, STATE)}
    entries = real.cumsum() - 1

    def feed(chosen: np.ndarray) -> Arrays:
        where, rows = places[:, chosen].ravel(), np.flatnonzero(learned[:, chosen])
        first = {STATE: states[where[: len(chosen)]], ROWS: rows}
        return take_rows(inputs, where) | take_rows(targets, entries[where[rows]]) | first

    count = places.shape[1]
    parts = -(-count // max(size // length, 1))
    if parts == 1:
        yield from [[feed(np.arange(count))]] * epochs
        return
    for _ in range(epochs):
        yield list(map(feed, np.array_split(generator.permutation(count), parts)))


class Sequences(NamedTuple):
    """The feeds of one update, and where in the replay they came from.

    `indices` has the transition of each of `rows`, and `last` the final one of its n steps.
    `spans` is [length, B]: the transitions that each sequence was drawn for.
    """

    feeds: Arrays
    indices: np.ndarray
    last: np.ndarray
    spans: np.ndarray


class SequenceReplay(Replay):
    """A replay whose "state" field holds the state that each step was taken in (R2D2)."""

    def holds(self, steps: int) -> bool:
        """Whether each environment has that many steps stored."""
        return len(self) >= steps * self._envs

    def around(
        self, anchors: np.ndarray, generator: np.random.Generator, burn_in: int, length: int
    ) -> np.ndarray:
        """Indices [burn_in + length, B], with each anchor at a random place in the last `length`.

        At either end of the replay a sequence is moved inwards.
        """
        oldest, envs = self._oldest(), self._envs
        rows, env = np.divmod((anchors - oldest) % self._size, envs)
        first = rows - (generator.random(len(anchors)) * length).astype(np.int64)
        first = np.minimum(np.maximum(first, burn_in), len(self) // envs - length)
        return (oldest + (first + np.arange(-burn_in, length)[:, None]) * envs + env) % self._size

    def gather_sequences(
        self,
        window: np.ndarray,
        burn_in: int,
        gamma: float,
        n_step: int,
        scale_rewards: Callable[[np.ndarray], np.ndarray],
    ) -> Sequences:
        """The sequences at indices from `around`, each with one more row for its last successor.

        The final observation of an episode gets a row too, so that it is valued in that episode's
        state. The transitions that this pushes past the end are left out. An n-step return stops
        at the end of its episode or sequence, and "next_rows" says where its successor is.
        """
        spans, count = window[burn_in:], window.shape[1]
        length = len(spans)
        ended = self._marks["final"][window] > 0
        begins = np.concatenate([np.zeros((1, count), bool), ended[:-1]])
        feeds = {STATE: self._fields[STATE][window[0]]}
        if burn_in:
            warm_up = self._observe(window[:burn_in].ravel(), 0)
            feeds |= {BURN_IN + name: array for name, array in warm_up.items()}
            feeds[BURN_IN + STARTS] = begins[:burn_in].ravel()

        real, time = ~self._marks["idle"][spans], np.arange(length)[:, None]
        closes = ended[burn_in:] & real
        slots = time + closes.cumsum(axis=0) - closes
        stops = closes | (slots == length - 1)
        places, fits = slots * count + np.arange(count), slots < length
        sources, starts = np.tile(spans[0], length + 1), np.zeros((length + 1) * count, bool)
        sources[places[fits]], starts[places[fits]] = spans[fits], begins[burn_in:][fits]
        frames = self._observe(sources, 0)
        successors = self.gather(spans[stops & fits], gamma).next_observations
        for name, array in frames.items():
            array[places[stops & fits] + count] = successors[name]

        t, b = np.nonzero(fits & real)
        next_stop = np.minimum.accumulate(np.where(stops, time, length)[::-1])[::-1]
        taken = np.minimum(next_stop[t, b] - t + 1, n_step)
        ahead = np.arange(min(n_step, length))
        rewards = scale_rewards(self._marks["reward"][spans])
        path = rewards[np.minimum(t[:, None] + ahead, length - 1), b[:, None]]
        indices, last, rows = spans[t, b], spans[t + taken - 1, b], places[t, b]
        next_rows = rows + taken * count
        feeds |= frames | {STARTS: starts, ROWS: rows, "next_" + ROWS: next_rows}
        feeds |= {name: array[indices] for name, array in self._fields.items() if name != STATE}
        feeds["reward"] = ((path * (ahead < taken[:, None])) @ gamma**ahead).astype(np.float32)
        feeds["span"] = np.cumsum(gamma**ahead, dtype=np.float32)[taken - 1]
        feeds["discount"] = (gamma**taken * ~self._marks["terminated"][last]).astype(np.float32)
        if MASK in frames:
            feeds |= {MASK: frames[MASK][rows], "next_" + MASK: frames[MASK][next_rows]}
        return Sequences(feeds, indices, last, spans)


class PrioritizedSequenceReplay(SequenceReplay, PrioritizedReplay):
    """Anchors are drawn by priority, so a sequence is drawn by the sum of its steps' priorities."""

    def sequence_weights(self, drawn: Sequences, beta: float) -> np.ndarray:
        """The importance weight of each row to learn from. The largest is 1."""
        sums = self._tree.values[drawn.spans].sum(axis=0)[drawn.feeds[ROWS] % drawn.spans.shape[1]]
        return ((sums.min() / sums) ** beta).astype(np.float32)
