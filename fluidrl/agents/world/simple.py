"""A SimPLe-style agent: real steps train a world model, and only imagined ones train the policy."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from gymnasium.vector import AutoresetMode

from fluidrl.agents.builtin import BuiltinAgent
from fluidrl.agents.ppo import PPOAgent, PPOSettings, PPOTrainer
from fluidrl.agents.settings import setting
from fluidrl.agents.trainer import Trainer
from fluidrl.agents.world.frames import frame_space
from fluidrl.agents.world.model import WorldModel, check_latent_bits
from fluidrl.agents.world.simulation import SimulatedEnv
from fluidrl.agents.world.steps import Steps
from fluidrl.errors import SettingsError
from fluidrl.experience import Collector, Replay, Rollout, Step
from fluidrl.experience.replay import Fields
from fluidrl.experience.state import Arrays


@dataclass(frozen=True, kw_only=True)
class SimPLeSettings(PPOSettings):
    """PPO's settings apply to imagined steps. docs/world-model.md describes the others."""

    num_envs: int = setting(1, least=1)
    frame_stack: int = setting(2, least=1)
    hidden_sizes: tuple[int, ...] = setting((128,), least=1)
    activation: str = setting("relu", choices=("relu", "tanh"))
    shared_torso: bool = True
    learning_rate: float = setting(2e-3, above=0)
    anneal_learning_rate: bool = True
    entropy_weight: float = setting(0.02, least=0)
    rollout_steps: int = setting(16, least=1)
    epochs: int = setting(2, least=1)
    batch_size: int = setting(256, least=1)

    buffer_size: int = setting(100_000, least=1)
    learning_starts: int = setting(2_000, least=0)
    train_every: int = setting(250, least=1)
    model_updates: int = setting(40, least=1)
    model_batch_size: int = setting(32, least=1)
    model_learning_rate: float = setting(3e-3, above=0)
    model_filters: int = setting(32, least=1)
    model_hidden_size: int = setting(128, least=1)
    latent_bits: int = setting(8, least=0)
    latent_cost: float = setting(0.1, least=0)
    imagined_envs: int = setting(128, least=1)
    imagined_rollouts: int = setting(2, least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_latent_bits(self.latent_bits)
        if self.recurrent != "none":
            raise SettingsError(
                "simple cannot be recurrent, since its rollouts start in the middle of episodes. "
                "Raise frame_stack instead."
            )


class _Imagination(PPOTrainer):
    """PPO in the simulated environment. Its schedules follow the real steps."""

    def __init__(self, real: SimPLeTrainer, env: SimulatedEnv) -> None:
        super().__init__(real.agent, Collector(env, seed=0), real.total_steps)
        self._real, self._env = real, env
        self.generator = np.random.default_rng([real.agent.trainer_seed, 1])
        self.latest["imagined_reward"] = math.nan

    @property
    def progress(self) -> float:
        return self._real.progress

    def train_on_rollout(self) -> None:
        # All rows start afresh, so no simulated state outlives a rollout or needs saving.
        self.collector = Collector(self._env, seed=int(self.generator.integers(2**31)))
        self.advance(self.env_steps + self.rollout.rewards.size)

    def learn(self, rollout: Rollout) -> None:
        self.record("imagined_reward", float(rollout.rewards.mean()))
        super().learn(rollout)


class SimPLeTrainer(Trainer):
    """After every `train_every` real steps: fit the model, then train the policy inside it.

    `env_steps` counts real steps, and `updates` those of the policy.
    """

    agent: SimPLeAgent

    def __init__(self, agent: BuiltinAgent, collector: Collector, total_steps: int) -> None:
        super().__init__(agent, collector, total_steps)
        settings, world = self.settings, self.agent.world
        self.replay = Replay(collector, settings.buffer_size, self.fields)
        # The simulation needs starts before there is a replay, but only to be set up.
        self._first_observations = collector.observations["obs"]
        self.simulation = SimulatedEnv(
            world, self._draw_starts, settings.imagined_envs, None, AutoresetMode.DISABLED
        )
        self.imagination = _Imagination(self, self.simulation)
        self.parts = {"imagination": self.imagination, "replay": self.replay}
        self.latest = dict.fromkeys(world.learn_routine.outputs, math.nan)

    def stored_fields(self) -> Fields:
        action = self.agent.sample_action
        return {"action": (action.shape[1:], action.dtype)}

    def act(self, observations: Arrays) -> tuple[np.ndarray, Arrays]:
        actions, _ = self.agent.explore(observations)
        return actions, {"action": actions}

    def absorb(self, step: Step, fields: Arrays) -> None:
        self.replay.add(step, fields)
        settings, now = self.settings, self.env_steps
        before = now - len(step.rewards) + len(step.idle)
        if now < settings.learning_starts:
            return
        # The first round fits the model for the steps before it too.
        fitted = before if before >= settings.learning_starts else 0
        every = settings.train_every
        if now // every > fitted // every:
            self._fit((now // every - fitted // every) * settings.model_updates)
        for _ in range((now // every - before // every) * settings.imagined_rollouts):
            self.imagination.train_on_rollout()
        self.updates = self.imagination.updates

    def _draw(self, generator: np.random.Generator, count: int) -> Steps:
        drawn = self.replay.gather(self.replay.draw(generator, count), 1.0)
        seen, following = drawn.observations["obs"], drawn.next_observations["obs"]
        return Steps(seen, drawn.fields["action"], drawn.rewards, drawn.discounts == 0, following)

    def _draw_starts(self, generator: np.random.Generator, count: int) -> np.ndarray:
        if not len(self.replay):
            return self._first_observations[[0] * count]
        return self._draw(generator, count).observations

    def _fit(self, updates: int) -> None:
        settings = self.settings
        rate = settings.model_learning_rate
        if settings.anneal_learning_rate:
            rate *= 1.0 - self.progress
        history = [
            self.agent.world.learn(self._draw(self.generator, settings.model_batch_size), rate)
            for _ in range(updates)
        ]
        for name in self.latest:
            self.record(name, float(np.mean([losses[name] for losses in history])))

    def metrics(self) -> dict[str, float]:
        imagined = self.imagination
        return self.latest | {"imagined_steps": imagined.env_steps} | imagined.metrics()


class SimPLeAgent(PPOAgent):
    """A PPO agent with a `world` model, which is saved with it and left out of exports."""

    settings_type = SimPLeSettings
    trainer_type = SimPLeTrainer  # type: ignore[assignment]
    supports_masks = False

    def build_program(self) -> None:
        super().build_program()
        settings = self.settings
        self.world = WorldModel(
            frame_space(self.observation_space, settings.frame_stack),
            self.action_space,
            frame_stack=settings.frame_stack,
            filters=settings.model_filters,
            hidden_size=settings.model_hidden_size,
            latent_bits=settings.latent_bits,
            latent_cost=settings.latent_cost,
            backend=self.executor.backend,
        )
