"""A SimPLe-style agent: real steps train a world model, and only imagined ones train the policy."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space, spaces

from fluidrl import Loop, Schedule, Variable, layers, linear
from fluidrl.agents import PPOAgent, PPOSettings
from fluidrl.agents.settings import OPTIMIZERS, setting
from fluidrl.agents.world.frames import frame_space
from fluidrl.agents.world.imagination import Imagination, winners
from fluidrl.agents.world.model import WorldModel, check_latent_bits, modelled_frames
from fluidrl.agents.world.q_learning import PolicyAsValues
from fluidrl.agents.world.steps import Steps
from fluidrl.errors import SettingsError
from fluidrl.models import Distribution

# Real actions stop being random at this multiple of `learning_starts`.
_SLOW_START = 3
# A real step leads to a termination if that comes within this many.
_SOON = 12


@dataclass(frozen=True, kw_only=True)
class SimPLeSettings(PPOSettings):
    """PPO's settings apply to imagined steps. docs/world-model.md describes the others."""

    # Its updates follow imagined steps, which no schedule counts.
    takes_schedules: ClassVar[bool] = False

    num_envs: int = setting(1, least=1)
    frame_stack: int = setting(2, least=1)
    hidden_sizes: tuple[int, ...] = setting((128,), least=1)
    activation: str = setting("relu", choices=("relu", "tanh"))
    shared_torso: bool = True
    layer_norm: bool = True
    learning_rate: float = setting(1e-3, above=0)
    anneal_learning_rate: bool = True
    optimizer: str = setting("adamw", choices=OPTIMIZERS)
    weight_decay: float = setting(0.05, least=0)
    entropy_weight: float = setting(0.02, least=0)
    rollout_steps: int = setting(16, least=1)
    epochs: int = setting(2, least=1)
    batch_size: int = setting(128, least=1)
    loss: str = setting("q", choices=("q", "clip", "kl"))
    imagined_epsilon: float = setting(0.1, least=0, most=1)
    real_epsilon: float = setting(0.02, least=0, most=1)
    gae_lambda: float = setting(0.65, least=0, most=1)
    max_grad_norm: float = setting(10.0, least=0)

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
    least_chance: float = setting(0.01, least=0, most=1)
    imagined_envs: int = setting(128, least=1)
    imagined_rollouts: int = setting(4, least=1)
    imagined_horizon: int = setting(32, least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_latent_bits(self.latent_bits)
        if self.recurrent != "none":
            raise SettingsError(
                "simple cannot be recurrent, since its rollouts start in the middle of episodes. "
                "Raise frame_stack instead."
            )


class SimPLeAgent(PPOAgent):
    """A PPO agent with a `world` model, which is saved with it and left out of exports."""

    settings_type = SimPLeSettings
    action_spaces = (spaces.Discrete, spaces.MultiDiscrete, spaces.Box)
    supports_masks = False

    @classmethod
    def observes(cls, observation_space: Space, action_space: Space) -> bool:
        with suppress(SettingsError):
            return bool(modelled_frames(observation_space))
        return False

    @property
    def _learns_values(self) -> bool:
        """Other actions have no best one to look up, so they are learned by PPO."""
        return self.settings.loss == "q" and isinstance(self.action_space, spaces.Discrete)

    def make_algorithm(self, model: Any) -> Any:
        if self._learns_values:
            return PolicyAsValues(model, self.make_optimizer())
        return super().make_algorithm(model)

    def build_policy(self, obs: Any, mask: Variable | None) -> Distribution:
        return self.alg.policy(obs, self.settings.real_epsilon if self._learns_values else mask)

    def build_predict(self, obs: Any, mask: Variable | None) -> Variable:
        if self._learns_values:
            return layers.argmax(self.build_q_values(obs, mask), axis=1)
        return super().build_predict(obs, mask)

    def build_q_values(self, obs: Any, mask: Variable | None) -> Variable:
        if self._learns_values:
            return self.decoder.check_width("model.policy(obs)", self.alg.predict(obs))
        return super().build_q_values(obs, mask)

    def build_sample(self, obs: Any, mask: Variable | None) -> dict[str, Variable]:
        if not self._learns_values:
            return super().build_sample(obs, mask)
        epsilon = self.declare_input(self.sample_inputs, "epsilon", self.settings.real_epsilon)
        return {
            "state_value": self.alg.value(obs),
            "action": self.alg.policy(obs, epsilon).sample(),
        }

    def build_learn(self) -> dict[str, Variable]:
        if not self._learns_values:
            return super().build_learn()
        obs, returns = self.declare_observation(), layers.data("return", [])
        return {"loss": self.alg.learn(obs, self.decoder.declare(), returns)}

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
            least_chance=settings.least_chance,
            backend=self.executor.backend,
        )

    def build_loop(self, loop: Loop) -> None:
        """The loop's steps are the real ones, and its updates those of the policy."""
        settings, replay = self.settings, loop.replay(self.settings.buffer_size)
        first, last = settings.learning_starts, settings.real_epsilon
        epsilon = Schedule([(first, 1.0), (first * _SLOW_START, last)])
        step, recorded = self.act(loop, {"epsilon": epsilon})
        # The world model takes actions as the environment does.
        replay.add(step, action=loop.compute(self.decoder.decode, recorded["action"]))

        # The first fit makes up for the rounds before learning starts.
        unfitted = loop.keep("unfitted_rounds", 0)
        with loop.every(settings.train_every):
            loop.assign(unfitted, loop.compute(lambda rounds: rounds + 1, unfitted))
        with loop.after(settings.learning_starts):
            with loop.repeat(unfitted):
                rate = settings.model_learning_rate
                rate = linear(rate, rate / 10) if settings.anneal_learning_rate else rate
                with loop.repeat(settings.model_updates):
                    batch = replay.sample(2 * settings.model_batch_size)
                    steps = [
                        batch[x] for x in ("obs", "action", "reward", "terminated", "next_obs")
                    ]
                    names = dict.fromkeys(self.world.learn_routine.outputs, 0.0)
                    losses = loop.call(self._fit_world, steps, batch["index"], rate, returns=names)
                    losses = {name: loop.collect(loss) for name, loss in losses.items()}
                loop.log(**losses)
            loop.assign(unfitted, 0)

        imagination = Imagination(self, self.world, super().build_loop, seed=loop.seed + 1)
        loop.save("imagination", imagination)
        with loop.every(settings.train_every, after=settings.learning_starts):
            rates = {name: loop.value(linear(x, 0)) for name, x in self.annealed().items()}
            held = min(settings.learning_starts, settings.buffer_size) // loop.num_envs
            paths = replay.trajectories(imagination.path_count, max(min(_SOON, held), 1))
            starts = [paths[x] for x in ("obs", "terminated", "index")]
            examples = 0, dict.fromkeys(imagination.metric_names, np.float64(0))
            updates, metrics = loop.call(imagination.train, starts, rates, returns=examples)
            with loop.repeat(updates):
                loop.count_update()
            loop.log(**metrics)

    def fill_rollout(self, loop: Loop) -> Any:
        """The imagined steps, with the mean reward of about the last hundred in each row."""
        rollout = loop.rollout(self.settings.rollout_steps, **self.reward_options)
        step, recorded = self.act(loop, {"epsilon": self.settings.imagined_epsilon})
        rollout.add(step, recorded)
        mean = loop.keep("imagined_reward", 0.0)
        loop.assign(mean, loop.compute(_following, mean, step["reward"]))
        loop.log(imagined_reward=mean)
        return rollout

    def scheduled_inputs(self) -> dict[str, Any]:
        """Rates follow the real steps, so the imagined loop is given them, and has no schedule."""
        return self.learn_inputs

    def _fit_world(
        self, columns: list[np.ndarray], index: np.ndarray, rate: Any
    ) -> dict[str, float]:
        """The newer of each two steps, since old ones have been learned from more often."""
        return self.world.learn(Steps(*columns).take(winners(index, 2)), np.asarray(rate).item())


def _following(mean: Variable, rewards: Variable) -> Variable:
    return mean + 0.01 * (layers.reduce_mean(rewards) - mean)
