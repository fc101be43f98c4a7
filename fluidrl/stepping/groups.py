"""Several plain environments stepped together, in this process or in others."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import os
import signal
import traceback
import typing
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector.utils import CloudpickleWrapper

from fluidrl.errors import SettingsError, TrainingError
from fluidrl.spaces.layout import MASK
from fluidrl.stepping.copying import copied_result
from fluidrl.stepping.kinds import is_orderly
from fluidrl.stepping.streams import Streams, own_streams, seed_globals
from fluidrl.storage.memory import make_environments

Factory = Callable[[], gym.Env]


def numbered(factory: Factory, seed: int, first: int = 0) -> Factory:
    """A constructor that draws from `np.random` then makes the same nth environment anywhere."""
    numbers = itertools.count(first)

    def make() -> gym.Env:
        with own_streams(seed + 0x9E3779B1 * (next(numbers) + 1)):
            return factory()

    return make


class LocalGroup:
    """Environments in this process. An environment object is borrowed, and is left open."""

    def __init__(self, source: Factory | gym.Env, count: int) -> None:
        self._owned = not isinstance(source, gym.Env)
        self.envs = [source] if isinstance(source, gym.Env) else make_environments(source, count)
        if not isinstance(self.envs[0], gym.Env):
            kind = type(self.envs[0]).__name__
            raise SettingsError(f"The factory must return a gymnasium.Env, not a {kind}.")
        if len({id(env.unwrapped) for env in self.envs}) < len(self.envs):
            raise SettingsError("The factory must make a new environment at every call.")
        self._steps = [env.step for env in self.envs]
        self.is_orderly = all(map(is_orderly, self.envs))
        self.streams = Streams(not self.is_orderly)

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return self.envs[0].observation_space, self.envs[0].action_space

    def reset(self, index: int, seed: int) -> tuple[Any, dict[str, Any]]:
        try:
            result = self.streams.call(index, seed, partial(self.envs[index].reset, seed=seed))
        except TypeError as error:
            if "reset()" not in str(error):
                raise
            raise SettingsError(
                f"{error}. Gymnasium's form is `def reset(self, *, seed=None, options=None)`."
            ) from None
        if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], dict):
            raise SettingsError("The environment's reset() must return (observation, info).")
        return copied_result(result)

    def step_one(self, index: int, action: Any) -> tuple[Any, ...]:
        if self.streams.swapped:
            result = self.streams.call(index, None, partial(self._steps[index], action))
        else:
            result = self._steps[index](action)
        # The next environment may write into the same buffer.
        return result if self.is_orderly or len(self.envs) == 1 else copied_result(result)

    def step(self, actions: Sequence[Any]) -> list[tuple[Any, ...]]:
        if not self.is_orderly:
            return [self.step_one(*pair) for pair in enumerate(actions)]
        if len(actions) == 1:
            return [self._steps[0](actions[0])]
        return [step(action) for step, action in zip(self._steps, actions, strict=True)]

    def replay(self, index: int, seed: int, actions: Sequence[Any]) -> tuple[Any, Any] | None:
        """Reset one environment and repeat an unfinished episode. None if it ends too soon."""
        observation, info = self.reset(index, seed)
        for action in actions:
            observation, _, terminated, truncated, info = self.step_one(index, action)
            if terminated or truncated:
                return None
        return observation, info

    def close(self) -> None:
        while self._owned and self.envs:
            self.envs.pop().close()


def _trimmed(result: Any, kept: Sequence[str]) -> Any:
    """Drop the other values of `info`, which may be large or impossible to pickle."""
    if isinstance(result, list):
        return [_trimmed(entry, kept) for entry in result]
    if isinstance(result, tuple) and isinstance(info := result[-1], dict):
        return (*result[:-1], {name: info[name] for name in (MASK, *kept) if name in info})
    return result


def _serve(pipe: Any, parent_end: Any, factory: Factory, count: int, seed: int, first: int) -> None:
    parent_end.close()
    # Signals to the terminal's process group are for the parent, which saves before it stops.
    if hasattr(os, "setpgrp"):
        os.setpgrp()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    seed_globals(seed + first)
    # A daemon ends with its parent, but may not start processes, as a simulator often must.
    multiprocessing.current_process().daemon = False
    group = None
    with contextlib.suppress(EOFError, ConnectionError):
        while (request := pipe.recv()) is not None:
            try:
                group = group or LocalGroup(numbered(factory, seed, first), count)
                kept, method, *arguments = request
                pipe.send((True, _trimmed(getattr(group, method)(*arguments), kept)))
            except Exception as error:
                pipe.send((False, (f"{type(error).__name__}: {error}", traceback.format_exc())))
    if group is not None:
        group.close()


@contextlib.contextmanager
def _reporting_ends() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError) as error:
        raise TrainingError("An environment's process ended unexpectedly.") from error


class ProcessGroup:
    """A `LocalGroup` shared out among worker processes, with the same results.

    Of `info`, only the mask and the entries in `kept` come back.
    """

    def __init__(self, factory: Factory, count: int, processes: int, seed: int) -> None:
        edges = [count * worker // processes for worker in range(processes + 1)]
        self._shares = [slice(edges[i], edges[i + 1]) for i in range(processes)]
        self.kept: list[str] = []
        self._pipes: list[Any] = []
        self._awaited: list[Any] = []
        self._workers: list[multiprocessing.Process] = []
        self._places: list[tuple[Any, int]] = []
        for share in self._shares:
            pipe, child_end = multiprocessing.Pipe()
            size = share.stop - share.start
            arguments = (child_end, pipe, CloudpickleWrapper(factory), size, seed, share.start)
            worker = multiprocessing.Process(target=_serve, args=arguments, daemon=True)
            worker.start()
            child_end.close()
            self._pipes.append(pipe)
            self._workers.append(worker)
            self._places += [(pipe, index) for index in range(size)]

    def _post(self, requests: list[tuple[Any, tuple[Any, ...]]]) -> None:
        with _reporting_ends():
            # A step that was sent may have been abandoned, after an error.
            while self._awaited:
                self._awaited.pop().recv()
            for pipe, request in requests:
                pipe.send((self.kept, *request))
                self._awaited.append(pipe)

    def _ask(self, requests: list[tuple[Any, tuple[Any, ...]]]) -> list[Any]:
        self._post(requests)
        return self._answers()

    def _answers(self) -> list[Any]:
        with _reporting_ends():
            replies = [self._awaited.pop(0).recv() for _ in range(len(self._awaited))]
        for succeeded, reply in replies:
            if not succeeded:
                failure = TrainingError(f"An environment failed in its process: {reply[0]}")
                failure.add_note(reply[1])
                raise failure
        return [reply for _, reply in replies]

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return self._ask([(pipe, ("spaces",)) for pipe in self._pipes])[0]

    def reset(self, index: int, seed: int) -> tuple[Any, dict[str, Any]]:
        pipe, place = self._places[index]
        return self._ask([(pipe, ("reset", place, seed))])[0]

    def send(self, actions: Sequence[Any]) -> None:
        requests = [("step", actions[share]) for share in self._shares]
        self._post(list(zip(self._pipes, requests, strict=True)))

    def step(self, actions: Sequence[Any]) -> list[tuple[Any, ...]]:
        if not self._awaited:
            self.send(actions)
        return [result for reply in self._answers() for result in reply]

    def replay(self, index: int, seed: int, actions: Sequence[Any]) -> tuple[Any, Any] | None:
        pipe, place = self._places[index]
        return self._ask([(pipe, ("replay", place, seed, actions))])[0]

    def close(self) -> None:
        for pipe in self._pipes:
            with contextlib.suppress(OSError):
                pipe.send(None)
            pipe.close()
        for worker in self._workers:
            worker.join(timeout=5)
            if worker.is_alive():
                # With whatever its environments have started.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(typing.cast(int, worker.pid), signal.SIGKILL)
                worker.kill()
                worker.join()
        self._pipes, self._workers = [], []
