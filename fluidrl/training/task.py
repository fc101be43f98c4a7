"""The one place where a run meets its environment: construction, collection and evaluation."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from fluidrl.agents.builtin import agent_type
from fluidrl.datasets.log import Log
from fluidrl.deploy.program_policy import ProgramPolicy
from fluidrl.errors import SettingsError
from fluidrl.loop.environments import Environments
from fluidrl.loop.sources.likeness import Unvarying
from fluidrl.loop.sources.source import Source
from fluidrl.naming import construct, revived
from fluidrl.spaces.descriptions import space_from_json, space_to_json, stack_space, was_seen_in
from fluidrl.spaces.layout import ObservationLayout
from fluidrl.stepping.joint import as_single_env
from fluidrl.stepping.kinds import require_no_normalizer
from fluidrl.stepping.making import make_env
from fluidrl.stepping.playing import Horizon, run_episodes
from fluidrl.stepping.wrapping import Wrappers, reordered, wrapped, wrapper_types
from fluidrl.training.config import RunConfig

if TYPE_CHECKING:
    from fluidrl.agents.builtin import BuiltinAgent
    from fluidrl.stepping.episodes import Episode

EnvSource = str | Callable[[], gym.Env] | gym.Env | VectorEnv


class Task:
    """An environment given as an id, a factory, an `Env` or a `VectorEnv`."""

    def __init__(
        self,
        source: EnvSource,
        env_kwargs: Mapping[str, Any] | None = None,
        wrappers: Wrappers = (),
    ) -> None:
        source = as_single_env(source)
        if not isinstance(source, str | gym.Env | VectorEnv) and not callable(source):
            raise SettingsError(
                "env must be a Gymnasium id, an Env, a VectorEnv or a function that returns an "
                f"Env, not {type(source).__name__}."
            )
        if env_kwargs and isinstance(source, gym.Env | VectorEnv):
            raise SettingsError("env_kwargs cannot apply to an environment that already exists.")
        if wrappers and isinstance(source, VectorEnv):
            raise SettingsError("wrappers go around single environments, not around a VectorEnv.")
        # An object is wrapped once, here, and every other environment as it is made.
        self.source: Any = wrapped(source, wrappers) if isinstance(source, gym.Env) else source
        self.wrappers = () if self.is_instance else wrappers
        wrapper_types(self.wrappers)
        self.env_kwargs = dict(env_kwargs or {})
        self._order: tuple[gym.Space, gym.Space] | None = None

    @property
    def is_instance(self) -> bool:
        return isinstance(self.source, gym.Env | VectorEnv)

    @property
    def name(self) -> str:
        """The id under which presets are looked up, or the object's own name."""
        if isinstance(self.source, str):
            return self.source.strip()
        if not self.is_instance:
            return getattr(self.source, "__name__", "env")
        base = self.source.unwrapped
        spec = getattr(base, "envs", [base])[0].spec
        return spec.id if spec else type(base).__name__

    def in_order_of(self, observation_space: gym.Space, action_space: gym.Space) -> Task:
        """The same, with the keys of its Dicts in the order of these."""
        twin, order = copy.copy(self), (observation_space, action_space)
        if isinstance(self.source, gym.Env):
            twin.source = reordered(self.source, *order)
        twin._order = order
        return twin

    def environments(self, config: RunConfig, seed: int | None = None) -> Environments:
        settings = config.settings
        if self.is_instance:
            require_no_normalizer(self.source)
        is_shipped = isinstance(self.source, str) and self.name.startswith("fluidrl/")
        make = Unvarying(self.make) if is_shipped and not self.wrappers else self.make
        return Environments(
            self.source if self.is_instance else make,
            seed=config.seed if seed is None else seed,
            num_envs=settings.num_envs,
            env_processes=settings.env_processes,
            frame_stack=settings.frame_stack,
            log_info=config.log_info,
        )

    def play(
        self,
        policy: Any,
        episodes: int,
        *,
        seed: int,
        frame_stack: int,
        horizon: Horizon,
        on_frame: Callable[[np.ndarray], None] | None = None,
    ) -> list[Episode]:
        """Run whole episodes with `policy.predict`, on an environment of their own."""
        if isinstance(policy, ProgramPolicy):
            policy.seed(seed)
        make = partial(self.make, "rgb_array" if on_frame else None)
        return run_episodes(
            policy.predict,
            make() if self.is_instance else make,
            episodes,
            seed=seed,
            frame_stack=frame_stack,
            max_episode_steps=horizon,
            on_frame=on_frame,
        )

    def action_space(self) -> gym.Space:
        return self._inspected().action_space

    def observation_space(self) -> gym.Space:
        return self._inspected().observation_space

    def _inspected(self) -> gym.Env:
        """An environment whose spaces and metadata are all that is read."""
        env = self.make()
        if not self.is_instance:
            env.close()
        return env

    def plays_like(self, other: Task, policy: Any, frame_stack: int) -> bool:
        """Whether `policy` scores the same in both, over the start of a few episodes."""
        ours, theirs = (
            task.play(policy, 3, seed=0, frame_stack=frame_stack, horizon=Horizon(1_000))
            for task in (self, other)
        )
        # Batches of another size may round an action differently.
        return np.allclose([x[:2] for x in ours], [x[:2] for x in theirs], rtol=1e-4)

    def check_fits(self, policy: Any, frame_stack: int) -> dict[str, Any]:
        """Refuse an environment that `policy` cannot play, and return its metadata."""
        env = self._inspected()
        found = stack_space(env.observation_space, frame_stack), env.action_space
        expected = [getattr(policy, f"{kind}_space", None) for kind in ("observation", "action")]
        # Observation bounds may differ: testing on a variant of the task is common.
        if expected[0] is not None and _outline(found[0]) != _outline(expected[0]):
            problem = f"observes {found[0]}, but the policy expects {expected[0]}"
        elif (
            expected[1] is not None
            and found[1] != expected[1]
            and not was_seen_in(expected[1], found[1])
        ):
            problem = f"takes {found[1]}, but the policy gives {expected[1]}"
        else:
            return env.metadata
        if expected[1] is not None and was_seen_in(expected[1], expected[1]):
            problem += ". Its spaces came from a log; name the environment when you train"
        raise SettingsError(" ".join(f"{self.name} {problem}.".split()))

    def make(self, render_mode: str | None = None) -> gym.Env:
        env = self.make_unchecked(render_mode)
        require_no_normalizer(env, may_be_warm=self.is_instance)
        return env if self._order is None else reordered(env, *self._order)

    def make_unchecked(self, render_mode: str | None = None) -> gym.Env:
        arguments = revived(self.env_kwargs)
        if isinstance(self.source, str):
            env = make_env(self.name, env_kwargs=arguments, render_mode=render_mode)
            return wrapped(env, self.wrappers)
        env = self.source if self.is_instance else as_single_env(self.source(**arguments))
        if not isinstance(env, gym.Env):
            raise SettingsError(f"A single gymnasium.Env is needed here, not {type(env).__name__}.")
        if render_mode and env.render_mode != render_mode:
            raise SettingsError(f"To record it, make the environment with {render_mode=}.")
        return wrapped(env, self.wrappers)


class LoggedTask(Task):
    """Stands in for the environment of a run that has only a log."""

    def __init__(self, log: Log) -> None:
        super().__init__(self._refuse)
        self._log = log

    def _refuse(self) -> gym.Env:
        raise SettingsError("This run has data, but no environment. Name one.")

    @property
    def name(self) -> str:
        return Path(self._log.name).stem.replace("the ", "")

    def environments(self, config: RunConfig, seed: int | None = None) -> Environments:
        source = Source(1, *self._log.spaces(), self._log.masked)
        return Environments(source, seed=config.seed, frame_stack=config.settings.frame_stack)


def _outline(space: gym.Space) -> set[tuple[Any, ...]]:
    return {(leaf.name, leaf.shape, leaf.dtype) for leaf in ObservationLayout(space).leaves}


def describe_spaces(source: Any) -> dict[str, Any]:
    """What `build_agent` needs to know of an environment, as JSON."""
    return {
        "observation_space": space_to_json(source.observation_space),
        "action_space": space_to_json(source.action_space),
        "masked": bool(source.masked),
    }


def build_agent(
    config: RunConfig, spaces: Mapping[str, Any], model: Any, backend: str | None
) -> BuiltinAgent:
    is_object = model is not None and not isinstance(model, str | type)
    arguments = (
        {} if is_object or not config.model_kwargs else {"model_kwargs": config.model_kwargs}
    )
    return construct(
        agent_type(config.algorithm),
        space_from_json(spaces["observation_space"]),
        space_from_json(spaces["action_space"]),
        config.settings,
        model=config.model if model is None else model,
        **arguments,
        masked=spaces["masked"],
        seed=config.seed,
        backend=backend,
    )
