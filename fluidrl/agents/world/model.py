"""A next-frame model with its programs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

import fluidrl as fl
from fluidrl import Parameter, Program, Variable, layers, program_guard, seeded
from fluidrl.agents import Routine
from fluidrl.agents.settings import checked
from fluidrl.agents.world.fitting import Fitted
from fluidrl.agents.world.frames import SUPPORTED, FrameFormat, refusal, unsupported_cause
from fluidrl.agents.world.latent import SYMBOL_BITS
from fluidrl.agents.world.losses import NextFrame, Outcome
from fluidrl.agents.world.network import NextFrameNetwork
from fluidrl.agents.world.steps import Steps
from fluidrl.errors import FeedError, SettingsError
from fluidrl.spaces import ActionDecoder, one_hot_choices, stack_space

LONGEST_SIDE, MOST_CHANNELS, MOST_LATENT_BITS = 64, 16, 64
_MODELLED = f"{SUPPORTED}, with sides of up to {LONGEST_SIDE} and up to {MOST_CHANNELS} channels"


class Prediction(NamedTuple):
    """One imagined step for each row. The observations are stacked as those that went in."""

    next_observations: Any
    rewards: Any
    terminated: Any


def modelled_frames(space: Space) -> FrameFormat:
    """The format of a space's frames. One that a world model cannot handle is refused."""
    if cause := unsupported_cause(space):
        raise refusal(space, cause, _MODELLED)
    frames = FrameFormat(space)
    if max(frames.height, frames.width) > LONGEST_SIDE or frames.channels > MOST_CHANNELS:
        raise refusal(space, "are too large, so resize or pack them", _MODELLED)
    return frames


def check_latent_bits(bits: int) -> None:
    if bits not in range(0, MOST_LATENT_BITS + 1, SYMBOL_BITS):
        raise SettingsError(
            f"latent_bits must be a multiple of {SYMBOL_BITS} from 0 to {MOST_LATENT_BITS}, "
            f"not {bits!r}."
        )


class WorldModel(Fitted):
    """Predicts the next frame, the reward and termination from stacked frames and an action.

    `frame_space` is the environment's own observation space. With `frame_stack` above 1, the
    observations that go in and out have a first axis of that length, oldest first. A step
    follows its likeliest course if all others together have less than `least_chance`.
    """

    alg: NextFrame

    def __init__(
        self,
        frame_space: Space,
        action_space: Space,
        *,
        frame_stack: int = 1,
        filters: int = 32,
        hidden_size: int = 128,
        latent_bits: int = 8,
        latent_cost: float = 0.1,
        least_chance: float = 0.0,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        self.frames = modelled_frames(frame_space)
        is_real = isinstance(action_space, spaces.Box) and action_space.low.dtype.kind == "f"
        if not is_real and not isinstance(action_space, spaces.Discrete | spaces.MultiDiscrete):
            raise SettingsError(
                "A world model takes Discrete, MultiDiscrete or float Box actions, "
                f"not {action_space}."
            )
        check_latent_bits(latent_bits)
        checked("latent_cost", latent_cost, float, least=0)
        checked("least_chance", least_chance, float, least=0)
        self.frame_stack = frame_stack = checked("frame_stack", frame_stack, least=1)
        self.observation_space = stack_space(frame_space, frame_stack)
        self.action_space, self._counts = action_space, ActionDecoder(action_space).counts
        # The least and the greatest reward so far; before the first, the wrong way round.
        self.reward_range = Parameter(
            (2,),
            fl.initializer.NumpyArrayInitializer([1.0, -1.0]),
            name="reward_range",
            trainable=False,
        )
        with seeded(seed):
            network = NextFrameNetwork(self.frames.plane_shape, filters, hidden_size, latent_bits)
            self.learn_program = Program()
            with program_guard(self.learn_program):
                algorithm = NextFrame(network, self.make_optimizer(), latent_cost, least_chance)
            super().__init__(algorithm, backend)

    def build_program(self) -> None:
        shape = self.observation_space.shape or ()
        with program_guard(self.learn_program):
            observations = self.frames.to_planes(layers.data("observations", shape, dtype="uint8"))
            low, high = self.reward_range[0], self.reward_range[1]
            truth = Outcome(
                self.frames.to_planes(layers.data("next_frames", self.frames.shape, dtype="uint8")),
                (layers.data("rewards", []) - low) / layers.where(high > low, high - low, 1.0),
                layers.cast(layers.data("terminated", (), dtype="bool"), "float32"),
            )
            losses = self.alg.learn(observations, self._features(self.declare_actions()), truth)
        self.learn_routine = Routine(self.learn_program, losses._asdict())
        with program_guard(Program()) as program:
            observations = layers.data("observations", shape, dtype="uint8")
            actions = self.declare_actions()
            self.predict_routines = [
                Routine(program, self.imagine(observations, actions, sample_pixels)._asdict())
                for sample_pixels in (False, True)
            ]

    def declare_actions(self, rows: int = -1) -> Variable:
        """The data layer "actions", for actions as the environment takes them."""
        shape = [rows, *(self.action_space.shape or ())]
        return layers.data("actions", shape, False, "int64" if self._counts else "float32")

    def _features(self, actions: Variable) -> Variable:
        space: Any = self.action_space
        if self._counts:
            return one_hot_choices(space, actions)
        flat = layers.reshape(actions, [0, -1])
        low, high = space.low.reshape(1, -1), space.high.reshape(1, -1)
        return (flat - (high / 2 + low / 2)) / np.where(high > low, high / 2 - low / 2, 1.0)

    def imagine(
        self, observations: Variable, actions: Variable, sample_pixels: bool = False
    ) -> Prediction:
        """Record what `predict` does in the current program, from uint8 observations."""
        planes = self.frames.to_planes(observations)
        outcome = self.alg.sample(planes, self._features(actions), sample_pixels)
        following = self.frames.from_planes(outcome.frame)
        if self.frame_stack > 1:
            following = layers.concat([observations[:, 1:], following[:, None]], axis=1)
        low, high = self.reward_range[0], self.reward_range[1]
        return Prediction(following, low + (high - low) * outcome.reward, outcome.terminated)

    def predict(
        self, observations: Any, actions: Any, *, sample_pixels: bool = False
    ) -> Prediction:
        """Draw one future for each of a batch of observations and actions.

        Given the latent bits, each pixel takes its likeliest value, or with `sample_pixels` a draw
        of its own. The reward is the mean for that frame.
        """
        feed = {"observations": self.frames.checked(observations, self.frame_stack)}
        routine = self.predict_routines[bool(sample_pixels)]
        results = routine.run(self.executor, feed | {"actions": actions})
        following, *others = results.values()
        return Prediction(following.astype(self.frames.dtype), *others)

    def _check_choices(self, actions: np.ndarray) -> None:
        """Up front, since a fit might draw a bad row late."""
        space: Any = self.action_space
        if self._counts and actions.shape[1:] == space.shape:
            chosen = actions - space.start
            if ((chosen < 0) | (chosen >= np.reshape(self._counts, space.shape))).any():
                raise FeedError(f"Some of the actions are not in {space}.")

    @contextmanager
    def _learning_from(self, steps: Steps) -> Iterator[dict[str, np.ndarray]]:
        """Checked feeds. The range of rewards grows to cover them, unless they are refused."""
        observations, following = (
            self.frames.checked(batch, self.frame_stack)
            for batch in (steps.observations, steps.next_observations)
        )
        feed = {
            "observations": observations,
            "actions": np.asarray(steps.actions),
            "rewards": np.asarray(steps.rewards, np.float32),
            "terminated": np.asarray(steps.terminated),
            "next_frames": following[:, -1] if self.frame_stack > 1 else following,
        }
        for name in (name for name, array in feed.items() if not np.isfinite(array).all()):
            raise FeedError(f"The {name} hold NaN or infinity.")
        self._check_choices(feed["actions"])
        known = self.reward_range.numpy()
        seen = np.append(feed["rewards"], known if known[0] <= known[1] else [])
        self.reward_range.array[...] = seen.min(initial=np.inf), seen.max(initial=-np.inf)
        try:
            yield feed
        except (FeedError, SettingsError):
            self.reward_range.array[...] = known
            raise

    def learn(self, steps: Steps, learning_rate: float = 3e-3) -> dict[str, float]:
        """One update on a minibatch. Returns its losses, in nats a step."""
        with self._learning_from(steps) as feed:
            return self.update(feed, learning_rate)

    def fit(
        self,
        steps: Steps,
        updates: int,
        *,
        batch_size: int = 32,
        learning_rate: float = 3e-3,
        seed: int = 0,
    ) -> dict[str, float]:
        """Learn from random minibatches, at a rate that falls to 0. Returns the final losses."""
        with self._learning_from(steps) as feed:
            return self.fit_rows(feed, updates, batch_size, learning_rate, seed)
