"""Remote actors as the learner sees them: asked for rollouts, watched, and replaced."""

from __future__ import annotations

import pickle
import time
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fluidrl.errors import ActorError, SettingsError
from fluidrl.training.distributed.actor import Actor, Delivery, Raised, Recipe
from fluidrl.training.distributed.cluster import SECONDS_TO_START, Cluster

DEFAULT_TIMEOUT = 60.0
_MOST_FAILURES = 3
# A lost process is forgiven after one rollout, but an exception only after this many.
_ROLLOUTS_TO_FORGIVE = 100
_SECONDS_TO_GIVE_STATE = 20.0
_SECONDS_TO_CLOSE = 3.0


@dataclass(eq=False)
class Slot:
    """One place in the pool, which outlasts the processes that fill it."""

    index: int
    handle: Any
    saved_state: Any = None
    started: bool = False
    call: Any = None
    deadline: float = 0.0
    # Whether the actor is part-way through a rollout, and how many of its rollouts are queued.
    working: bool = False
    queued: int = 0
    losses: int = 0
    exceptions: int = 0
    clean_rollouts: int = 0


class ActorPool:
    """`queue` holds the finished rollouts, oldest first, each with its actor's slot."""

    def __init__(self, cluster: Cluster, recipe: Recipe) -> None:
        self._cluster, self._ray = cluster, cluster.ray
        self._timeout = recipe.config.actor_timeout or DEFAULT_TIMEOUT
        self._start_timeout = max(self._timeout, SECONDS_TO_START)
        try:
            self._recipe = self._ray.put(self._ray.cloudpickle.dumps(recipe))
        except (TypeError, pickle.PicklingError) as error:
            raise SettingsError(
                f"The environment's function or the model cannot be sent to actors: {error}."
            ) from error
        self.queue: deque[tuple[Slot, Delivery]] = deque()
        self.restarts = 0
        self.slots = [Slot(index, self._spawn()) for index in range(recipe.config.actors or 0)]

    def wait_until_ready(self) -> None:
        calls = [slot.handle.prepare.remote() for slot in self.slots]
        for index, result in enumerate(self._gather(calls, self._start_timeout)):
            if isinstance(result, Raised):
                raise _error(f"Actor {index} could not start: {result.summary}", result)

    def request(self, ahead: int, policy: Callable[[], Any], seed: Callable[[int], int]) -> None:
        """Set to work each free actor that has at most `ahead` rollouts in the queue."""
        for slot in self.slots:
            if slot.call is None and slot.queued <= ahead:
                start = None if slot.started else (seed(slot.index), slot.saved_state)
                slot.call = slot.handle.collect.remote(policy(), start)
                allowed = self._timeout if slot.started else self._start_timeout
                # A call may step for a second before the step that takes long.
                slot.deadline = time.monotonic() + allowed + 1.0
                slot.started = slot.working = True

    def receive(self, seconds: float) -> None:
        """Queue what has arrived, waiting up to `seconds` for the first, and replace the lost."""
        busy = {slot.call: slot for slot in self.slots if slot.call is not None}
        if not busy:
            return
        if seconds:
            self._ray.wait(list(busy), timeout=seconds, fetch_local=False)
        now = time.monotonic()
        ready, late = self._ray.wait(
            list(busy), num_returns=len(busy), timeout=0, fetch_local=False
        )
        for call in ready:
            slot, result = busy[call], self._result(call)
            slot.call = None
            if isinstance(result, Raised):
                self._replace(slot, result)
            elif result is not None:
                self._accept(slot, result)
        for call in late:
            if now > busy[call].deadline:
                cause = f"it gave no answer within actor_timeout ({self._timeout:g} s)"
                self._replace(busy[call], Raised(cause, ""))

    def take(self, count: int) -> list[Delivery]:
        """The `count` oldest rollouts, in the order of their actors."""
        taken = sorted((self.queue.popleft() for _ in range(count)), key=lambda x: x[0].index)
        for slot, _ in taken:
            slot.queued -= 1
        return [delivery for _, delivery in taken]

    def states(self) -> list[Any]:
        """Each actor's state after the last rollout that was taken, or None if it gives none."""
        asked = [slot for slot in self.slots if slot.started]
        calls = [slot.handle.get_state.remote(slot.working or slot.queued > 0) for slot in asked]
        given = dict(zip(asked, self._gather(calls, _SECONDS_TO_GIVE_STATE), strict=True))
        states = [given.get(slot, slot.saved_state) for slot in self.slots]
        return [None if isinstance(state, Raised) else state for state in states]

    def close(self) -> None:
        """Let the actors close their environments, then end them."""
        with suppress(self._ray.exceptions.RayError):
            self._gather([slot.handle.close.remote() for slot in self.slots], _SECONDS_TO_CLOSE)
            for slot in self.slots:
                self._ray.kill(slot.handle)

    def _spawn(self) -> Any:
        return self._cluster.spawn(Actor, self._recipe)

    def _result(self, call: Any) -> Any:
        try:
            return pickle.loads(self._ray.get(call, timeout=self._timeout))
        except self._ray.exceptions.RayTaskError as error:
            return Raised(repr(error.cause), str(error))
        except self._ray.exceptions.RayError as error:
            return Raised(f"its process was lost ({type(error).__name__})", "")

    def _gather(self, calls: list[Any], seconds: float) -> list[Any]:
        if not calls:
            return []
        ready, _ = self._ray.wait(calls, num_returns=len(calls), timeout=seconds)
        silent = Raised(f"it gave no answer within {seconds:g} s", "")
        return [self._result(call) if call in ready else silent for call in calls]

    def _accept(self, slot: Slot, delivery: Delivery) -> None:
        self.queue.append((slot, delivery))
        slot.queued += 1
        slot.clean_rollouts += 1
        slot.working, slot.losses, slot.saved_state = False, 0, None
        if slot.clean_rollouts >= _ROLLOUTS_TO_FORGIVE:
            slot.exceptions = 0

    def _replace(self, slot: Slot, cause: Raised) -> None:
        self._ray.kill(slot.handle)
        slot.call, slot.saved_state, slot.started, slot.working = None, None, False, False
        if cause.trace:
            slot.exceptions, slot.clean_rollouts = slot.exceptions + 1, 0
        else:
            slot.losses += 1
        if max(slot.exceptions, slot.losses) >= _MOST_FAILURES:
            message = f"Actor {slot.index} failed {_MOST_FAILURES} times: {cause.summary}"
            raise _error(message, cause)
        self.restarts += 1
        slot.handle = self._spawn()
        message = f"Restart {self.restarts}: replacing actor {slot.index}: {cause.summary}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _error(message: str, cause: Raised) -> ActorError:
    error = ActorError(message)
    if cause.trace:
        error.add_note(cause.trace.rstrip())
    return error
