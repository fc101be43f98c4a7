"""The predict, sample and learn programs of a built-in agent, for any spaces and settings."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from fluidrl.agents.agent import Agent
from fluidrl.agents.recurrence import cell_kind, declare_rows, declare_step, declare_window
from fluidrl.agents.registry import ALGORITHMS, algorithm_name
from fluidrl.agents.scheduled import Scheduled
from fluidrl.agents.settings import Settings
from fluidrl.algorithms.algorithm import Algorithm
from fluidrl.errors import SettingsError
from fluidrl.graph import Parameter, Program, Variable, current_program, program_guard, seeded
from fluidrl.graph.initializer import Constant
from fluidrl.graph.optimizer import Adam, AdamW, GradientClipByGlobalNorm, Optimizer, RMSProp
from fluidrl.models.memory import RecurrentModel, Window, has_own_memory
from fluidrl.models.model import Model
from fluidrl.models.networks import Architecture, Features
from fluidrl.naming import construct, name_of, resolve, revived
from fluidrl.spaces.actions import LEAVES, action_counts, is_real, nest_actions
from fluidrl.spaces.decoder import ActionDecoder
from fluidrl.spaces.encoder import ObservationEncoder, batch_data, scalar_data
from fluidrl.spaces.layout import MASK, ObservationLayout, policy_feed
from fluidrl.spaces.nesting import leaves_of
from fluidrl.spaces.recurrence import NEXT_STATE, STATE, initial_state, state_feed
from fluidrl.storage.checks import Arrays


def algorithms_for(observation_space: Space, action_space: Space, masked: bool) -> list[str]:
    """The built-in algorithms that can train on such an environment."""
    types = {name: entry.agent_type for name, entry in ALGORITHMS.items()}
    return [
        name
        for name, kind in types.items()
        if not kind.needs_data
        and kind.handles(action_space, masked)
        and kind.observes(observation_space, action_space)
    ]


class PolicyAgent(Agent):
    """Builds its programs from the five `make_` and `build_` methods of a subclass, and runs them.

    `sample_inputs` and `learn_inputs` hold numbers such as the learning rate. They are fed on every
    run, but for those that a loop feeds from a schedule.

    `state_size` is 0 unless the agent is recurrent. It is the width of the state that `predict`
    takes; `training_state_size` counts a critic's own memory too.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    # `Space` stands for every kind, nested or not. `Box` alone stands for one of floats.
    action_spaces: ClassVar[tuple[type[Space], ...]] = ()
    supports_masks: ClassVar[bool] = True
    needs_data: ClassVar[bool] = False
    # The methods that a user's own model must have.
    model_methods: ClassVar[tuple[str, ...]] = ()

    alg: Any
    state_size = training_state_size = 0

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        settings: Settings | Mapping[str, Any] | None = None,
        *,
        model: Model | type[Model] | str | None = None,
        model_kwargs: Mapping[str, Any] | None = None,
        masked: bool = False,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        if settings is None or isinstance(settings, Mapping):
            settings = self.settings_type.from_mapping(settings or {})
        if not isinstance(settings, self.settings_type):
            wanted, given = self.settings_type.__name__, type(settings).__name__
            raise SettingsError(f"{type(self).__name__} takes {wanted}, not {given}.")
        self.observation_space, self.action_space = observation_space, action_space
        self._check_spaces(action_space, masked)
        self.settings: Any = settings
        self.has_own_model = model is not None
        # The keys of a config that make the model again.
        self.named_model: dict[str, Any] = {}
        self.masked = masked
        self.layout = ObservationLayout(observation_space)
        self.decoder = ActionDecoder(action_space)
        self.sample_inputs: Arrays = {}
        self.learn_inputs: Arrays = {}
        self.scheduled_weights: dict[str, Parameter] = {}
        with seeded(seed):
            self.encoder = ObservationEncoder(
                self.layout,
                settings.normalize_observations,
                settings.frame_stack,
                settings.images,
                settings.normalize_images,
            )
            self.predict_program, self.sample_program = Program(), Program()
            self.learn_program = Program()
            with program_guard(self.learn_program):
                model = self._model_from(model, dict(model_kwargs or {}))
                algorithm = self.make_algorithm(self._with_memory(model))
            super().__init__(algorithm, backend=backend)

    @classmethod
    def handles(cls, action_space: Space, masked: bool) -> bool:
        """Whether this algorithm can act in such an environment."""
        if masked and not cls.supports_masks:
            return False
        if Space in cls.action_spaces:
            leaves = [leaf for _, leaf in leaves_of(action_space)]
            return bool(leaves) and all(isinstance(leaf, LEAVES) for leaf in leaves)
        is_whole_box = isinstance(action_space, Box) and not is_real(action_space)
        return isinstance(action_space, cls.action_spaces) and not is_whole_box

    def _check_spaces(self, space: Space, masked: bool) -> None:
        if masked and not action_counts(space):
            raise SettingsError(f"Action masks need actions with a discrete part, not {space}.")
        if self.handles(space, masked):
            return
        own = algorithm_name(type(self)) or type(self).__name__
        able = algorithms_for(self.observation_space, space, masked)
        advice = (
            f"Algorithms that can: {', '.join(able)}."
            if able
            else "No algorithm can: wrap it to take Discrete, MultiDiscrete, MultiBinary or Box."
        )
        is_whole = isinstance(space, Box) and not is_real(space)
        kind = f"{'masked ' * masked}{'integer ' * is_whole}{type(space).__name__}"
        raise SettingsError(f"{own} cannot handle {kind} actions. {advice}")

    @classmethod
    def observes(cls, observation_space: Space, action_space: Space) -> bool:
        """Whether this algorithm can take such observations, beside actions that it handles."""
        return True

    def _model_from(self, model: Any, arguments: dict[str, Any]) -> Model:
        if isinstance(model, str | type):
            kind = resolve(model, Model, "model")
            self.named_model = {"model": name_of(model, Model, "model"), "model_kwargs": arguments}
            asked = inspect.signature(kind).parameters.keys() - arguments.keys()
            spaces = {x: getattr(self, x) for x in asked & {"observation_space", "action_space"}}
            model = construct(kind, **spaces, **revived(arguments))
        elif arguments:
            raise SettingsError("model_kwargs are the arguments of a model's class, so name one.")
        if model is None:
            return self.make_model()
        self._check_model(model)
        return model

    def _check_model(self, model: Any) -> None:
        if not isinstance(model, Model):
            raise SettingsError(f"model must be an instance of fluidrl.Model, not {model!r}.")
        for name in self.model_methods:
            if not callable(getattr(model, name, None)):
                raise SettingsError(f"{type(self).__name__} needs a model with a {name}() method.")
        if not cell_kind(self.settings) and has_own_memory(model, self.model_methods):
            raise SettingsError("A model that takes `memory` needs ppo or dqn with recurrent=true.")

    def _with_memory(self, model: Model) -> Model:
        if not cell_kind(self.settings):
            return model
        methods = list(self.model_methods)
        if "policy" in methods and hasattr(model, "policy_and_value"):
            methods.append("policy_and_value")
        with program_guard(Program()):
            model = RecurrentModel(model, methods, self.architecture, self.encoder.declare())
        self.state_size, self.training_state_size = model.acting_state_size, model.state_size
        self._window: Window | None = None
        return model

    def make_model(self) -> Model:
        """The default model."""
        raise NotImplementedError

    def make_algorithm(self, model: Any) -> Algorithm:
        """The algorithm. The learn program is current, so its rates may be data layers."""
        raise NotImplementedError

    def build_predict(self, obs: Features, mask: Variable | None) -> Variable:
        """The greedy action, as the policy sees actions."""
        raise NotImplementedError

    def build_sample(self, obs: Features, mask: Variable | None) -> dict[str, Variable]:
        """The exploring "action", and whatever else is to be stored with the transition."""
        raise NotImplementedError

    def build_learn(self) -> dict[str, Variable]:
        """Declare the data of one update and record it. Results of shape [1] become metrics."""
        raise NotImplementedError

    def build_acting(self) -> None:
        """Fill the predict and sample programs."""
        with program_guard(self.predict_program):
            obs, mask = self.declare_state()
            self.predict_action = self.decoder.decode(self.build_predict(obs, mask))
            if self.state_size:
                self.predict_state = self.alg.model.next_state(obs)
        with program_guard(self.sample_program):
            obs, mask = self.declare_state()
            self.recorded = self.build_sample(obs, mask)
            if self.state_size:
                self.recorded = {NEXT_STATE: self.alg.model.next_state(obs), **self.recorded}
            self.sample_action = self.decoder.decode(self.recorded["action"])

    def build_program(self) -> None:
        self.build_acting()
        with program_guard(self.learn_program):
            self.learn_outputs = self.build_learn()
            noted = self.learn_program.diagnostics.items()
            self.diagnostics = {name: record() for name, record in noted}
        # Acting must not drop units or move batch-norm statistics of a user's model.
        self.predict_program = self.predict_program.clone(for_test=True)
        self.sample_program = self.sample_program.clone(True, self.explores_by_noise)
        self._sample_fetches = list(self.recorded.values())
        if self.sample_action is not self._sample_fetches[-1]:
            self._sample_fetches.append(self.sample_action)
        self._learn_fetches = list(self.learn_outputs.values())

    @property
    def explores_by_noise(self) -> bool:
        """Whether noisy layers stay noisy in the sample program."""
        return False

    @property
    def architecture(self) -> Architecture:
        settings = self.settings
        plain = Architecture(
            settings.hidden_sizes,
            settings.activation,
            self.encoder.image_shapes,
            convolutions=settings.convolutions,
            layer_norm=settings.layer_norm,
        )
        kind = cell_kind(settings)
        return (
            replace(plain, recurrent=kind, recurrent_size=settings.recurrent_size)
            if kind
            else plain
        )

    def declare_observation(self, prefix: str = "") -> Any:
        """Data layers for what the model takes: `Features`, or a `History` if it is recurrent."""
        if not self.state_size:
            return self.encoder.declare(prefix)
        program, width = current_program(), self.training_state_size
        if program is not self.learn_program:
            acts = program is self.predict_program
            return declare_step(self.encoder, self.state_size if acts else width)
        if self._window is None:
            self._window = declare_window(self.encoder, width, *self.settings.unrolled_steps)
        return declare_rows(self._window, prefix)

    def declare_state(self, prefix: str = "") -> tuple[Features, Variable | None]:
        """Data layers for an observation and its mask. Successors have the prefix "next_"."""
        obs = self.declare_observation(prefix)
        return obs, batch_data(prefix + MASK, (sum(self.decoder.counts),)) if self.masked else None

    @staticmethod
    def declare_input(inputs: Arrays, name: str, value: float) -> Variable:
        """A data layer that is fed from `sample_inputs` or `learn_inputs`, starting at `value`."""
        inputs[name] = np.array([value], np.float32)
        return scalar_data(name)

    def real(self, name: str) -> Any:
        """A real-valued setting for any program: a number, or a weight if it is scheduled."""
        value = getattr(self.settings, name)
        if not isinstance(value, Scheduled):
            return value
        # A schedule must not change which numbers the other weights draw.
        with seeded(0):
            weight = Parameter((1,), Constant(float(value)), name=name, trainable=False)
            weight.numpy()
        return self.scheduled_weights.setdefault(name, weight)

    def make_optimizer(self, decays: bool = True) -> Optimizer:
        """The optimizer that the settings describe, with its rate in `learn_inputs`.

        Without `decays` it leaves out AdamW's weight decay.
        """
        settings = self.settings
        rate = self.declare_input(self.learn_inputs, "learning_rate", settings.learning_rate)
        limit, epsilon = self.real("max_grad_norm"), self.real("optimizer_epsilon")
        clip = GradientClipByGlobalNorm(limit) if settings.max_grad_norm else None
        if settings.optimizer == "adamw" and decays:
            return AdamW(
                rate, epsilon=epsilon, weight_decay=self.real("weight_decay"), grad_clip=clip
            )
        if settings.optimizer.startswith("adam"):
            return Adam(rate, epsilon=epsilon, grad_clip=clip)
        centered = settings.optimizer == "centered_rmsprop"
        rho = 0.95 if centered else 0.99
        return RMSProp(rate, rho, epsilon, centered=centered, grad_clip=clip)

    def _feed(self, observations: Any, action_mask: Any) -> Arrays:
        return policy_feed(self.layout, self.action_space, self.masked, observations, action_mask)

    def initial_state(self, batch_size: int = 1) -> np.ndarray:
        """The state in which a recurrent agent starts an episode: zeros."""
        return initial_state(batch_size, self.state_size)

    def predict(self, observations: Any, action_mask: Any = None, state: Any = None) -> Any:
        """The best action for each of a batch of raw observations. Changes nothing in the agent.

        A recurrent agent needs `state`, and returns the actions and the next state.
        """
        feed = self._feed(observations, action_mask)
        if self.state_size or state is not None:
            feed[STATE] = state_feed(state, self.state_size, feed)
            fetches = [self.predict_action, self.predict_state]
            actions, state = self.executor.run(self.predict_program, feed, fetches)
            return nest_actions(actions, self.action_space), state
        (actions,) = self.executor.run(self.predict_program, feed, [self.predict_action])
        return nest_actions(actions, self.action_space)

    def sample(self, observations: Any, action_mask: Any = None, state: Any = None) -> Any:
        """As `predict`, but with exploring actions."""
        feed, size = self._feed(observations, action_mask), self.state_size
        if size or state is not None:
            critic = (0, self.training_state_size - size)
            feed[STATE] = np.pad(state_feed(state, size, feed), [(0, 0), critic])
            actions, recorded = self.explore(feed)
            return nest_actions(actions, self.action_space), recorded[NEXT_STATE][:, :size].copy()
        actions, _ = self.explore(feed)
        return nest_actions(actions, self.action_space)

    def explore(self, feed: Arrays) -> tuple[np.ndarray, Arrays]:
        """`sample` on a program's feeds: the environment's actions, and the `recorded` values."""
        results = self.executor.run(
            self.sample_program, feed | self.sample_inputs, self._sample_fetches
        )
        return results[-1], dict(zip(self.recorded, results, strict=False))

    def learn(self, feed: Arrays) -> Arrays:
        """One update, from an array for each data layer that `build_learn` declared."""
        results = self.executor.run(
            self.learn_program, self.learn_inputs | feed, self._learn_fetches
        )
        return dict(zip(self.learn_outputs, results, strict=False))
