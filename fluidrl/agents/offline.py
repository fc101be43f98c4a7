"""The agents that learn from a log alone: behaviour cloning, IQL and TD3+BC."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

from gymnasium import Space, spaces

from fluidrl import layers
from fluidrl.agents.builtin import BuiltinAgent
from fluidrl.agents.routine import Routine
from fluidrl.agents.settings import Settings, setting
from fluidrl.algorithms.ddpg import lowest_value
from fluidrl.algorithms.discrete_sac import critic_tables
from fluidrl.algorithms.offline import BC, IQL, TD3BC
from fluidrl.graph import Program, Variable, program_guard
from fluidrl.loop import Loop, Rows
from fluidrl.models.critics import DDPGNetwork, IQLNetwork, Perceptron
from fluidrl.models.distributions import Distribution
from fluidrl.models.networks import Features, PolicyNetwork
from fluidrl.spaces.encoder import batch_data

_UPDATES_BETWEEN_CHECKS, _ROWS_CHECKED = 500, 4_096


@dataclass(frozen=True, kw_only=True)
class OfflineSettings(Settings):
    hidden_sizes: tuple[int, ...] = setting((128, 128), least=1)
    normalize_observations: bool = True
    anneal_learning_rate: bool = True
    max_grad_norm: float = setting(0.0, least=0)
    batch_size: int = setting(128, least=1)


@dataclass(frozen=True, kw_only=True)
class OfflineCriticSettings(OfflineSettings):
    normalize_rewards: bool = True
    n_step: int = setting(1, least=1)
    tau: float = setting(0.01, above=0, most=1)


@dataclass(frozen=True, kw_only=True)
class IQLSettings(OfflineCriticSettings):
    expectile: float = setting(0.7, above=0, most=0.999)
    beta: float = setting(3.0, least=0)
    normalize_advantages: bool = True


@dataclass(frozen=True, kw_only=True)
class TD3BCSettings(OfflineCriticSettings):
    alpha: float = setting(2.5, least=0)
    alpha_per_variance: float = setting(60.0, least=0)
    policy_delay: int = setting(2, least=1)
    target_noise: float = setting(0.2, least=0)
    target_noise_clip: float = setting(0.5, above=0)


class OfflineAgent(BuiltinAgent):
    """Each step of its run is one update. Its learn program declares "action"."""

    settings_type: ClassVar[type[Settings]] = OfflineSettings
    needs_data = True

    def build_program(self) -> None:
        super().build_program()
        with program_guard(Program()) as program:
            own, logged = self.build_predict(*self.declare_state()), self.decoder.declare()
            gaps, count = layers.reshape(own - logged, [0, -1]), len(self.decoder.counts)
            misses = [layers.cast(gaps[:, :count] != 0, "float32")] if count else []
            misses += [gaps[:, count:] ** 2] if self.decoder.continuous else []
            error = layers.reduce_mean(layers.concat(misses, axis=1))
        self.held_out_routines = [
            Routine(program.clone(for_test=True), {"action_error": error}),
            Routine(self.learn_program.clone(for_test=True), self.learn_outputs),
        ]

    def declare_step(self) -> tuple[Any, ...]:
        """The action, the reward, the successor and the discount."""
        action, reward = self.decoder.declare(), batch_data("reward")
        return action, reward, self.encoder.declare("next_"), batch_data("discount")

    def learn_from(self, loop: Loop, batch: Rows) -> None:
        self.update(loop, batch)

    def build_loop(self, loop: Loop) -> None:
        self.begin(loop)
        options = {"n_step": getattr(self.settings, "n_step", 1), **self.reward_options}
        logged = loop.dataset(encode=self.decoder.encode, **options)
        self.normalize_by_data(loop)
        self.learn_from(loop, logged.sample(self.settings.batch_size))
        if loop.has_held_out:
            held_out = loop.dataset(held_out=True, encode=self.decoder.encode, **options)
            with loop.every(min(_UPDATES_BETWEEN_CHECKS, loop.total_steps)):
                batch = held_out.sample(_ROWS_CHECKED)
                for program, outputs in ((x.program, x.outputs) for x in self.held_out_routines):
                    log = {f"held_out_{name}": x for name, x in outputs.items()}
                    loop.run(program, self.learn_inputs, batch, log=log)


class BCAgent(OfflineAgent):
    action_spaces: ClassVar[tuple[type[Space], ...]] = (Space,)
    model_methods: ClassVar[tuple[str, ...]] = ("policy",)

    def make_model(self) -> PolicyNetwork:
        decoder = self.decoder
        form = decoder.size, decoder.continuous, sum(decoder.counts)
        return PolicyNetwork(self.architecture, *form, tanh_mean=True)

    def make_algorithm(self, model: Any) -> BC:
        return BC(model, self.make_optimizer(), self.decoder.distribution)

    def build_policy(self, obs: Features, mask: Variable | None) -> Distribution:
        return self.alg.policy(obs, mask)

    def build_predict(self, obs: Features, mask: Variable | None) -> Variable:
        return self.alg.policy(obs, mask).mode()

    def build_sample(self, obs: Features, mask: Variable | None) -> dict[str, Variable]:
        return {"action": self.alg.policy(obs, mask).sample()}

    def build_learn(self) -> dict[str, Variable]:
        obs, mask = self.declare_state()
        return {"loss": self.alg.learn(obs, self.decoder.declare(), mask)}


class IQLAgent(BCAgent):
    settings_type = IQLSettings
    action_spaces = (spaces.Discrete, spaces.Box)
    model_methods = ("policy", "value", "state_value")

    def make_model(self) -> IQLNetwork:
        return IQLNetwork(self.architecture, self.decoder.size, self.decoder.continuous)

    def make_algorithm(self, model: Any) -> IQL:
        numbers = {name: self.real(name) for name in ("expectile", "beta", "tau")}
        parts = model, self.make_optimizer(), self.decoder.distribution
        return IQL(*parts, standardize=self.settings.normalize_advantages, **numbers)

    def build_learn(self) -> dict[str, Variable]:
        obs, mask = self.declare_state()
        losses = self.alg.learn(obs, *self.declare_step(), mask)
        self.alg.model.sync_weights_to(self.alg.target_model)
        return dict(zip(("actor_loss", "critic_loss", "value_loss"), losses, strict=True))

    def build_q_values(self, obs: Features, mask: Variable | None) -> Variable:
        if self.decoder.continuous:
            return lowest_value(self.alg.model, obs, self.decoder.declare())
        return reduce(layers.elementwise_min, critic_tables(self.alg.model, obs))

    def build_state_values(self, obs: Features, mask: Variable | None) -> Variable:
        return self.alg.value(obs)


class TD3BCAgent(OfflineAgent):
    settings_type = TD3BCSettings
    action_spaces = (spaces.Box,)
    supports_masks = False
    model_methods = ("policy", "value", "get_actor_params")

    def make_model(self) -> DDPGNetwork:
        return DDPGNetwork(self.architecture, self.decoder.size, critics=2)

    def make_algorithm(self, model: Any) -> TD3BC:
        numbers = {x: self.real(x) for x in ("alpha", "tau", "target_noise", "target_noise_clip")}
        if self.settings.alpha_per_variance:
            numbers["alpha_per_variance"] = self.real("alpha_per_variance")
            numbers["cloner"] = Perceptron(self.architecture, self.decoder.size)
        self.actor_program = Program()
        with program_guard(self.actor_program):
            actor_optimizer = self.make_optimizer()
        return TD3BC(model, actor_optimizer, self.make_optimizer(), **numbers)

    def build_predict(self, obs: Features, mask: Variable | None) -> Variable:
        return self.decoder.check_width("model.policy(obs)", self.alg.predict(obs))

    def build_sample(self, obs: Features, mask: Variable | None) -> dict[str, Variable]:
        """It never explores."""
        return {"action": self.alg.predict(obs)}

    def build_learn(self) -> dict[str, Variable]:
        critic_loss, _ = self.alg.critic_learn(self.encoder.declare(), *self.declare_step())
        with program_guard(self.actor_program):
            self.actor_loss = self.alg.actor_learn(self.encoder.declare(), self.decoder.declare())
            self.alg.record_sync()
        self.alg.sync_target(0.0)
        return {"critic_loss": critic_loss}

    def learn_from(self, loop: Loop, batch: Rows) -> None:
        self.update(loop, batch)
        with loop.every(self.settings.policy_delay, of="updates"):
            log = {"actor_loss": self.actor_loss}
            loop.run(self.actor_program, self.scheduled_inputs(), batch, log=log)

    def build_q_values(self, obs: Features, mask: Variable | None) -> Variable:
        return lowest_value(self.alg.model, obs, self.decoder.declare())

    def build_state_values(self, obs: Features, mask: Variable | None) -> Variable:
        return lowest_value(self.alg.model, obs, self.alg.predict(obs))
