"""The usual preparation of Atari games, as separate wrappers that programs combine."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from fluidrl.errors import import_extra
from fluidrl.legacy.gym import ObservationWrapper, RewardWrapper, Wrapper, spaces
from fluidrl.legacy.gym.core import Step
from fluidrl.legacy.parl.utils.utils import ArgumentError
from fluidrl.legacy.unsupported import unsupported_names

_NOOP, _FIRE, _UP = 0, 1, 2


def get_wrapper_by_cls(env: Any, cls: type) -> Any:
    while not isinstance(env, cls):
        if not isinstance(env, Wrapper):
            return None
        env = env.env
    return env


class MonitorEnv(Wrapper):
    """Records each whole game, with unclipped rewards, at the reset that follows it."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._games: list[list[Any]] = []  # [return, length]; the last is under way
        self._reported = 0

    def reset(self, **kwargs: Any) -> Any:
        self._games.append([0, 0])
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Step:
        result = self.env.step(action)
        self._games[-1][0] += result[1]
        self._games[-1][1] += 1
        return result

    def get_episode_rewards(self) -> list[float]:
        return [score for score, _ in self._games[:-1]]

    def get_episode_lengths(self) -> list[int]:
        return [length for _, length in self._games[:-1]]

    def get_total_steps(self) -> int:
        return sum(length for _, length in self._games)

    def next_episode_results(self) -> Iterator[tuple[float, int]]:
        """The return and length of each game that has not been reported yet."""
        while self._reported < len(self._games) - 1:
            score, length = self._games[self._reported]
            self._reported += 1
            yield score, length


def _start_with(env: Any, actions: list[int], options: dict[str, Any]) -> Any:
    observation = env.reset(**options)
    for action in actions:
        observation, _, done, _ = env.step(action)
        if done:
            observation = env.reset(**options)
    return observation


class NoopResetEnv(Wrapper):
    def __init__(self, env: Any, noop_max: int = 30) -> None:
        super().__init__(env)
        self.noop_max = noop_max
        self.override_num_noops: int | None = None

    def reset(self, **kwargs: Any) -> Any:
        count = self.override_num_noops or self.unwrapped.np_random.randint(1, self.noop_max + 1)
        return _start_with(self.env, [_NOOP] * count, kwargs)


class FireResetEnv(Wrapper):
    def reset(self, **kwargs: Any) -> Any:
        return _start_with(self.env, [_FIRE, _UP], kwargs)


class ClipRewardEnv(RewardWrapper):
    def reward(self, reward: Any) -> Any:
        return np.sign(reward)


class EpisodicLifeEnv(Wrapper):
    """A lost life ends an episode, but only the end of the game resets the emulator."""

    lives, was_real_done = 0, True

    def reset(self, **kwargs: Any) -> Any:
        observation = self.env.reset(**kwargs) if self.was_real_done else self.env.step(_NOOP)[0]
        self.lives = self.unwrapped.ale.lives()
        return observation

    def step(self, action: Any) -> Step:
        observation, reward, self.was_real_done, info = self.env.step(action)
        before, self.lives = self.lives, self.unwrapped.ale.lives()
        return observation, reward, self.was_real_done or 0 < self.lives < before, info


class MaxAndSkipEnv(Wrapper):
    """Repeats an action, and shows the brighter of the last two frames at each pixel."""

    def __init__(self, env: Any, skip: int = 4) -> None:
        super().__init__(env)
        self._skip = skip

    def step(self, action: Any) -> Step:
        frames, total = [], 0.0
        for _ in range(self._skip):
            frame, reward, done, info = self.env.step(action)
            frames.append(frame)
            total += reward
            if done:
                break
        return np.max(frames[-2:], axis=0), total, done, info


class WarpFrame(ObservationWrapper):
    def __init__(self, env: Any, dim: int) -> None:
        super().__init__(env)
        self.width = self.height = dim
        self.observation_space = spaces.Box(0, 255, (dim, dim), np.uint8)

    def observation(self, observation: Any) -> Any:
        cv2 = import_extra("cv2", "atari")
        grey = cv2.cvtColor(observation, cv2.COLOR_RGB2GRAY)
        return cv2.resize(grey, (self.width, self.height), interpolation=cv2.INTER_AREA)


class FrameStack(ObservationWrapper):
    def __init__(self, env: Any, k: int, obs_format: str = "NHWC") -> None:
        super().__init__(env)
        if obs_format not in ("NHWC", "NCHW"):
            raise ArgumentError(f"obs_format is 'NHWC' or 'NCHW', not {obs_format!r}.")
        self.k, self.obs_format = k, obs_format
        self.frames: deque[np.ndarray] = deque(maxlen=k)
        screen = env.observation_space
        shape = (*screen.shape[:2], k) if obs_format == "NHWC" else (k, *screen.shape[:2])
        self.observation_space = spaces.Box(0, 255, shape, screen.dtype)

    def reset(self, **kwargs: Any) -> Any:
        self.frames.clear()
        return super().reset(**kwargs)

    def observation(self, observation: Any) -> Any:
        self.frames.extend([observation] * (1 if self.frames else self.k))
        return np.stack(self.frames, axis=2 if self.obs_format == "NHWC" else 0)


def wrap_deepmind(
    env: Any, dim: int = 84, framestack: bool = True, obs_format: str = "NHWC"
) -> Wrapper:
    env = NoopResetEnv(MonitorEnv(env))
    env = EpisodicLifeEnv(MaxAndSkipEnv(env) if "NoFrameskip" in env.spec.id else env)
    if "FIRE" in env.unwrapped.get_action_meanings():
        env = FireResetEnv(env)
    env = ClipRewardEnv(WarpFrame(env, dim))
    return FrameStack(env, 4, obs_format) if framestack else env


__getattr__ = unsupported_names(__name__)
