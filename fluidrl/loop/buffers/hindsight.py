"""Hindsight replay: steps are drawn as if a later result had been the goal."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from fluidrl.errors import SettingsError, TrainingError
from fluidrl.loop.buffers.nodes import Scale
from fluidrl.loop.buffers.ring import Ring
from fluidrl.loop.environments import Environments
from fluidrl.loop.nodes import Node, Python
from fluidrl.loop.recording import Recording
from fluidrl.loop.step import Step
from fluidrl.loop.values import Rows, Value
from fluidrl.spaces.nesting import NESTED

ACHIEVED, DESIRED = "obs.achieved_goal", "obs.desired_goal"
# A goal comes from at most this many steps, so that a draw costs no more in an endless episode.
_WINDOWS = (64, 192, 768)
_EPISODES_RATED = 100
# Rewards are compared with the environment's in the first batches, and then in every tenth.
_COMPARED_EVERY, _MOST_AT_ODDS, _MOST_CONFIRMED = 10, 5, 1_000


class _GoalFunction:
    """`compute_reward` or `compute_terminated` for a batch, even if it was written for one goal."""

    def __init__(self, function: Callable[..., Any], name: str, dtype: Any) -> None:
        self._function, self._name, self._dtype = function, name, dtype
        self._takes_batches: bool | None = None

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        # In their own type, since a difference of bytes would wrap around.
        goals = achieved.astype(self._dtype), desired.astype(self._dtype)
        if self._takes_batches:
            return self._checked(self._together(*goals))
        try:
            found = np.ravel([self._alone(*pair) for pair in zip(*goals, strict=True)])
        except KeyError as error:
            raise TrainingError(
                f"{self._name} reads info[{error}], but a goal that is chosen in hindsight has no "
                "info. Put what it needs in achieved_goal."
            ) from error
        except TypeError as error:
            raise TrainingError(
                f"{self._name}(achieved_goal, desired_goal, info) failed: {error}"
            ) from error
        # Rows that all agree would also pass a function that gives the batch one answer.
        if self._takes_batches is None and len(np.unique(found)) > 1:
            try:
                self._takes_batches = np.array_equal(self._together(*goals), found)
            except Exception:
                self._takes_batches = False
        return self._checked(found)

    def _alone(self, achieved: np.ndarray, desired: np.ndarray) -> Any:
        try:
            return self._function(achieved, desired, {})
        except (IndexError, ValueError):
            return self._together(achieved[None], desired[None])  # it takes only batches

    def _together(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return np.ravel(self._function(achieved, desired, np.full(len(achieved), {}, object)))

    def _checked(self, found: np.ndarray) -> np.ndarray:
        if not np.isfinite(found).all():
            raise TrainingError(f"{self._name} gave {found[~np.isfinite(found)][0]}.")
        return found


class Goals:
    """An environment's own judgement of any goal."""

    def __init__(self, envs: Environments) -> None:
        space: Any = envs.source.observation_space
        parts: list[Any] = (
            [space.get(x) for x in ("achieved_goal", "desired_goal")]
            if isinstance(space, spaces.Dict)
            else [None]
        )
        if any(x is None or isinstance(x, NESTED) or x.shape != parts[0].shape for x in parts):
            raise SettingsError(
                "Hindsight needs Dict observations with an 'achieved_goal' and a 'desired_goal' "
                f"that are arrays of one shape, not {space}."
            )
        env = envs.example()
        if env is None or not env.has_wrapper_attr("compute_reward"):
            raise SettingsError(
                "Hindsight needs an environment with compute_reward(achieved_goal, desired_goal, "
                "info)."
            )
        found = {
            name: _GoalFunction(env.get_wrapper_attr(name), name, parts[0].dtype)
            for name in ("compute_reward", "compute_terminated")
            if env.has_wrapper_attr(name)
        }
        self.reward, self.terminated = found["compute_reward"], found.get("compute_terminated")


def follow_success(recording: Recording, goals: Goals, step: Step) -> Value:
    """The share of successes among the latest episodes. It is filled only when one has ended."""
    latest = recording.keep("successes", np.full(_EPISODES_RATED, -1.0), "run", None)
    told = [step.info(name, dtype="float64", default=np.nan) for name in ("is_success", "success")]
    ends = [step[f"next_{name}"] for name in (ACHIEVED, DESIRED)]
    rate, is_stacked = Value("success_rate", (1,), "float64"), recording.envs.frame_stack > 1

    def note() -> None:
        rows = np.flatnonzero(step["ended"].array)
        outcomes = np.fmax(*(x.array[rows] for x in told))
        if np.isnan(outcomes).any():
            # It succeeded if it is paid as it would be right on its goal.
            achieved, desired = (x.array[rows, -1] if is_stacked else x.array[rows] for x in ends)
            is_paid = goals.reward(achieved, desired) >= goals.reward(desired, desired)
            outcomes = np.where(np.isnan(outcomes), is_paid, outcomes)
        latest.array[...] = np.append(latest.array, outcomes > 0)[-_EPISODES_RATED:]
        rate.array[0] = latest.array[latest.array >= 0].mean()

    recording.add(Python("note the successes", note, [*told, *ends, step["ended"]], [rate]))
    return rate


def steps_left(ring: Ring, index: np.ndarray) -> np.ndarray:
    """How many later steps of its episode each transition has in the ring."""
    number, env = np.divmod(index, ring.envs)
    left = np.minimum(ring.added[env] - 1 - number, sum(_WINDOWS) - 1)
    rows, start = np.arange(len(index)), 0
    for width in _WINDOWS:
        ahead = index[rows, None] + np.arange(start, start + width) * ring.envs
        finals = ring.marks["final"].take(ahead, mode="wrap") > 0
        first = np.where(finals.any(axis=1), finals.argmax(axis=1), width) + start
        start += width
        left[rows] = np.where(first < start, np.minimum(left[rows], first), left[rows])
        if not len(rows := rows[left[rows] >= start]):
            break
    return left


class Relabel(Node):
    """Gives a `share` of gathered rows a goal from later on, and the rewards and ends for it."""

    def __init__(
        self,
        ring: Ring,
        index: Value,
        rows: Rows,
        goals: Goals,
        share: float,
        generator: np.random.Generator,
        path: tuple[float, int, Scale],
    ) -> None:
        self.label = f"choose {share:.0%} of the goals in hindsight"
        self._ring, self._rows, self._goals, self._share = ring, dict(rows), goals, share
        self._generator, (self._gamma, self._n_step, self._scale) = generator, path
        self.reads, self._calls = [index], 0
        # Rewards on which the two have agreed, and the steps that speak against `compute_reward`.
        self._confirmed: set[float] = set()
        self._at_odds: set[int] = set()

    def narrow(self, needed: set[Value]) -> None:
        self._rows = {name: value for name, value in self._rows.items() if value in needed}

    def _after(self, name: str, index: np.ndarray) -> np.ndarray:
        stacks = self._ring.observe(name, index, ahead=1)
        return stacks[:, -1] if self._ring.depths[name] > 1 else stacks

    def run(self) -> None:
        ring, every = self._ring, self.reads[0].array
        chances, places = self._generator.random((2, len(every)))
        if not len(rows := np.flatnonzero(chances < self._share)):
            return
        index = every[rows] % ring.size
        left = steps_left(ring, every[rows])
        goal = self._after(ACHIEVED, index + (places[rows] * (left + 1)).astype(int) * ring.envs)
        total, span, discount = np.zeros(len(rows)), np.zeros(len(rows)), np.ones(len(rows))
        terminated = np.zeros(len(rows), bool)
        for ahead in range(self._n_step):
            if not len(going := np.flatnonzero(~terminated & self._reaches(every[rows], ahead))):
                break
            rewards, terminated[going] = self._judged(index[going] + ahead * ring.envs, goal[going])
            total[going] += discount[going] * self._scale.apply(rewards)
            span[going] += discount[going]
            discount[going] *= self._gamma
        stacked = goal[:, None] if ring.depths[DESIRED] > 1 else goal
        changes = {DESIRED: stacked, f"next_{DESIRED}": stacked, "reward": total, "span": span}
        changes |= {"discount": discount * ~terminated, "terminated": terminated}
        for name in changes.keys() & self._rows.keys():
            self._rows[name].array[rows] = changes[name]

    def _reaches(self, index: np.ndarray, ahead: int) -> np.ndarray:
        """Whether an n-step path goes that far, as it does when it is gathered."""
        reaches = np.ones(len(index), bool)
        for step in range(ahead):
            reaches &= ~self._ring.ends_path(index + step * self._ring.envs)
        return reaches

    def _judged(self, index: np.ndarray, goal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        goals, places = self._goals, index % self._ring.size
        achieved, terminated = self._after(ACHIEVED, index), self._ring.marks["terminated"][places]
        self._calls += 1
        if self._calls < _COMPARED_EVERY or not self._calls % _COMPARED_EVERY:
            self._compare(goals.reward(achieved, self._after(DESIRED, index)), places)
        if goals.terminated is not None:
            # An end that the real goal does not explain, such as a fall, holds for any goal.
            if len(ended := np.flatnonzero(terminated)):
                real = self._after(DESIRED, index[ended])
                terminated[ended] = goals.terminated(achieved[ended], real) == 0
            terminated |= goals.terminated(achieved, goal) != 0
        return goals.reward(achieved, goal).astype(np.float32), terminated

    def _compare(self, computed: np.ndarray, places: np.ndarray) -> None:
        paid = self._ring.marks["reward"][places]
        agree = np.isclose(computed, paid, rtol=1e-3, atol=1e-4)
        if len(self._confirmed) < _MOST_CONFIRMED:
            self._confirmed.update(paid[agree].tolist())
        for row in np.flatnonzero(~agree):
            # Rounding a goal to float32 can move a step across a threshold, to a known reward.
            if not {float(paid[row]), float(np.float32(computed[row]))} <= self._confirmed:
                self._at_odds.add(places[row])
                if len(self._at_odds) >= _MOST_AT_ODDS:
                    raise TrainingError(
                        f"A step paid {paid[row]:g} where compute_reward gives {computed[row]:g}. "
                        "Hindsight needs the two to agree."
                    )
