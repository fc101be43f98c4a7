"""`gym.wrappers.Monitor`: episode statistics and videos in a folder."""

from __future__ import annotations

import atexit
import itertools
import json
import os
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gymnasium.error import DependencyNotInstalled, Error

from fluidrl.errors import MissingExtraError
from fluidrl.legacy.gym.core import Step, Wrapper
from fluidrl.storage import write_atomic

_numbers = itertools.count()


def _cubes_then_thousands(episode: int) -> bool:
    return round(episode ** (1 / 3)) ** 3 == episode if episode < 1000 else episode % 1000 == 0


class Monitor(Wrapper):
    """Earlier files in the folder always stay, so `force` and `resume` change nothing."""

    def __init__(
        self,
        env: Any,
        directory: str,
        video_callable: Callable[[int], bool] | bool | None = None,
        force: bool = False,
        resume: bool = False,
        write_upon_reset: bool = False,
        uid: Any = None,
        mode: str | None = None,
    ) -> None:
        super().__init__(env)
        if video_callable is None:
            video_callable = _cubes_then_thousands
        if video_callable is not False and not callable(video_callable):
            raise Error(f"video_callable is a function, None or False, not {video_callable!r}.")
        can_draw = "rgb_array" in self.metadata.get("render.modes", ())
        self._wants_video = video_callable if can_draw and callable(video_callable) else None
        self.directory, self.episode_id = os.path.abspath(directory), 0
        os.makedirs(self.directory, exist_ok=True)
        self._infix = next(
            infix
            for infix in (f"{number}.{uid or os.getpid()}" for number in _numbers)
            if not any(f".{infix}." in name for name in os.listdir(self.directory))
        )
        self._write_upon_reset, self._type = write_upon_reset, "e" if mode == "evaluation" else "t"
        self._stats: dict[str, Any] = {"initial_reset_timestamp": None, "timestamps": []}
        self._stats |= {"episode_lengths": [], "episode_rewards": [], "episode_types": []}
        self._total_steps, self._length, self._return = 0, 0, 0.0
        self._video = ExitStack()
        self._add_frame: Callable[[Any], None] | None = None
        atexit.register(self._flush)

    def reset(self, **kwargs: Any) -> Any:
        self._end_video()
        if self._write_upon_reset:
            self._flush()
        observation = self.env.reset(**kwargs)
        if not self.episode_id:
            self._stats["initial_reset_timestamp"] = time.time()
        self._stats["episode_types"].append(self._type)
        self._length, self._return = 0, 0.0
        if self._wants_video is not None and self._wants_video(self.episode_id):
            self._start_video()
        self.episode_id += 1
        return observation

    def step(self, action: Any) -> Step:
        observation, reward, done, info = self.env.step(action)
        self._total_steps += 1
        self._length += 1
        self._return += float(reward)
        if self._add_frame is not None:
            self._add_frame(self.env.render("rgb_array"))
        if done:
            self._stats["timestamps"].append(time.time())
            self._stats["episode_lengths"].append(self._length)
            self._stats["episode_rewards"].append(self._return)
            self._end_video()
        return observation, reward, done, info

    def close(self) -> None:
        atexit.unregister(self._flush)
        self._flush()
        super().close()

    def get_total_steps(self) -> int:
        return self._total_steps

    def get_episode_rewards(self) -> list[float]:
        return self._stats["episode_rewards"]

    def get_episode_lengths(self) -> list[int]:
        return self._stats["episode_lengths"]

    def _start_video(self) -> None:
        # Imported here, so that `import gym` does not load the training package.
        from fluidrl.training.recording import recording

        name = f"openaigym.video.{self._infix}.video{self.episode_id:06}.mp4"
        rate = self.metadata.get("video.frames_per_second", 30)
        try:
            frame = self.env.render("rgb_array")
            self._add_frame = self._video.enter_context(recording(Path(self.directory, name), rate))
        except (DependencyNotInstalled, MissingExtraError) as error:
            warnings.warn(f"Monitor records no video: {error}", stacklevel=3)
            self._wants_video = None
        else:
            self._add_frame(frame)

    def _end_video(self) -> None:
        self._add_frame = None
        self._video.close()

    def _flush(self) -> None:
        self._end_video()
        # A temporary folder may be gone by the time the program exits.
        if os.path.isdir(self.directory):
            path = Path(self.directory, f"openaigym.episode_batch.{self._infix}.stats.json")
            write_atomic(path, json.dumps(self._stats).encode())
