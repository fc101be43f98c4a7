"""What each sample in `samples/runs-v*` trained. A stored case and its environment never change."""

import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from run_support import SAMPLES

import fluidrl as fl
from fluidrl import layers
from stored_runs.behaviour import behaviour

STORED, STORED_2 = SAMPLES / "runs-v1", SAMPLES / "runs-v2"
FILES = ("run.json", "config.toml", "metrics.csv", "checkpoints/*.safetensors")


class Walk(gym.Env):
    """Short episodes that end in both ways. Each frame depends on every action before it."""

    action_space = spaces.Discrete(3)

    def __init__(self, rich=False, endless=False, drift=0.0):
        self.rich, self.endless, self.drift = rich, endless, drift
        self.observation_space = box = spaces.Box(-100, 100, (2,))
        if rich:
            self.observation_space = spaces.Dict(place=box, phase=spaces.Discrete(3))

    def _observe(self):
        place = np.array([self.place, self.count], np.float32)
        if not self.rich:
            return place, {}
        mask = np.array([1, self.count % 2, 1 - self.count % 2], np.int8)
        return {"place": place, "phase": self.count % 3}, {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        place, length, ending = self.np_random.random(3)
        self.place, self.count, self.length = place + self.drift, 0, 3 + int(4 * length)
        self.terminates = ending < 0.5 and not self.endless
        return self._observe()

    def step(self, action):
        self.place, self.count = 0.75 * self.place + int(action) - 1, self.count + 1
        observation, info = self._observe()
        over = self.count == self.length
        return observation, self.place, over and self.terminates, over and not self.terminates, info


class Blink(gym.Env):
    """A screen too small to be treated as an image, so its statistics are followed."""

    observation_space, action_space = spaces.Box(0, 1, (2, 2), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.screen = self.np_random.integers(2, size=(2, 2), dtype=np.uint8)
        return self.screen.copy(), {}

    def step(self, action):
        self.screen[int(action)] = self.np_random.integers(2, size=2)
        return self.screen.copy(), float(self.screen.sum()), not self.screen.any(), False, {}


class NormalizedQ(fl.Model):
    def __init__(self):
        self.hidden, self.norm = layers.fc(4), layers.batch_norm(act="relu")
        self.head = layers.fc(3)

    def value(self, obs):
        return self.head(self.norm(self.hidden(obs)))


def walks(mode, **options):
    return lambda: SyncVectorEnv([partial(Walk, **options)] * 2, autoreset_mode=mode)


def native_poles():
    return gym.make_vec(POLE, 2, vectorization_mode="vector_entry_point", max_episode_steps=5)


@dataclass(frozen=True)
class Case:
    """`env` is an id, or makes one environment; with `vector` it makes the whole `VectorEnv`."""

    algorithm: str
    env: str | Callable[..., Any]
    settings: dict[str, Any] = field(default_factory=dict)
    steps: int = 48
    vector: bool = False
    model: Callable[[], fl.Model] | None = None

    def objects(self):
        """What a run does not store, and is given again."""
        given = {"model": self.model()} if self.model else {}
        if isinstance(self.env, str):
            return given
        return given | {"env": self.env() if self.vector else self.env}


POLE, SWING = "CartPole-v1", "Pendulum-v1"
NORMALIZED = {"normalize_observations": True, "normalize_rewards": True}
MEMORY = {"recurrent_size": 3, "sequence_length": 2}
RANKED = {"prioritized": True, "n_step": 2}
NEXT_STEP, SAME_STEP = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP
EACH_ALGORITHM = {
    **{name: Case(name, POLE) for name in ("al", "pal", "dpp", "pg", "a2c", "a3c", "pcl", "acer")},
    **{name: Case(name, SWING) for name in ("ddpg", "td3", "sac", "ensemble-ddpg")},
    "dqn": Case("dqn", POLE, {"dueling": True, **RANKED, "frame_stack": 2}),
    "dqn-lstm": Case("dqn", POLE, {"recurrent": "lstm", **MEMORY}),
    "ppo": Case("ppo", SWING, {"loss": "kl", **NORMALIZED}),
    "ppo-gru": Case("ppo", POLE, {"recurrent": "gru", **MEMORY}),
    "impala": Case("impala", POLE),
    "acer-gaussian": Case("acer", SWING),
    "maddpg": Case("maddpg", "simple_speaker_listener_v4"),
    "simple": Case("simple", "fluidrl.envs:FallingBlock-v0"),
}
# These stop in the middle of episodes, rollouts and trajectories, and between updates.
STOPPED_MIDWAY = {
    "next-step-replay": Case(
        "dqn", native_poles, {**RANKED, "frame_stack": 3, **NORMALIZED}, 54, vector=True
    ),
    "next-step-trajectories": Case("acer", walks(NEXT_STEP), steps=53, vector=True),
    "next-step-sequences": Case(
        "dqn", walks(NEXT_STEP), {"recurrent": "gru", **MEMORY, **RANKED}, 53, vector=True
    ),
    "next-step-rollout": Case(
        "ppo",
        walks(NEXT_STEP),
        {"recurrent": "lstm", **MEMORY, **NORMALIZED, "rollout_steps": 12},
        37,
        vector=True,
    ),
    "same-step-rollout": Case(
        "ppo",
        walks(SAME_STEP, rich=True),
        {"frame_stack": 2, **NORMALIZED, "rollout_steps": 12},
        40,
        vector=True,
    ),
    "no-autoreset-replay": Case(
        "dqn",
        walks(AutoresetMode.DISABLED, rich=True, endless=True),
        {"frame_stack": 2, "epsilon_persistence": 0.5, "average_reward_rate": 0.1},
        26,
        vector=True,
    ),
    # Its best checkpoint is older than its last, and episodes have ended since its last row.
    "own-model-best": Case(
        "dqn", Walk, {"eval_every": 16, "eval_episodes": 2, "log_every": 16}, 64, model=NormalizedQ
    ),
    "interrupted-replay": Case(
        "dqn", Walk, {"recurrent": "gru", **MEMORY, "frame_stack": 2, **NORMALIZED}, 44
    ),
    "interrupted-rollout": Case(
        "a2c", partial(Walk, endless=True), {"rollout_steps": 12, "average_reward_rate": 0.1}, 44
    ),
    # Its rollout is empty, so only the episodes in progress have the frames that it will stack.
    "next-step-stacks": Case(
        "a2c", walks(NEXT_STEP, rich=True), {"frame_stack": 3, "rollout_steps": 5}, 34, vector=True
    ),
    # Its replay has not filled up, and holds masks and steps that have not been ranked.
    "next-step-short-replay": Case(
        "dqn",
        walks(NEXT_STEP, rich=True),
        {**RANKED, "frame_stack": 2, "buffer_size": 48, "epsilon_persistence": 0.5},
        29,
        vector=True,
    ),
}
CASES = EACH_ALGORITHM | STOPPED_MIDWAY
# It owes its world model the fits for the steps so far.
BEFORE_LEARNING = {
    "simple-waiting": Case(
        "simple", Blink, {"learning_starts": 32, "frame_stack": 1, **NORMALIZED}, 26
    )
}
WITH_ACTORS = {"actors": Case("ppo", POLE, {"actors": 2, **NORMALIZED})}

_EARLY = {"learning_starts": 30, "buffer_size": 32}
FORMAT_2 = {
    "migrated-next-step-replay": replace(CASES["next-step-replay"], steps=58),
    "program-rollout": Case(
        "ppo",
        "fluidrl/CartPole-v1",
        {"hidden_sizes": [4], "num_envs": 2, "rollout_steps": 12, "epochs": 1, **NORMALIZED},
        40,
    ),
    **{
        name: Case(name, env, {"hidden_sizes": [4], "batch_size": 4, **settings}, 40)
        for name, env, settings in [
            ("qrdqn", "fluidrl/CartPole-v1", _EARLY | {"quantiles": 3}),
            ("rainbow", "fluidrl/CartPole-v1", _EARLY | {"atoms": 3}),
            ("pqn", "fluidrl/CartPole-v1", {"num_envs": 2, "rollout_steps": 6, "epochs": 1}),
            ("tqc", "fluidrl/Pendulum-v1", _EARLY | {"quantiles": 3}),
        ]
    },
}
_WAVE = np.sin(np.arange(24.0)).round(3)
_LOG = {"observations": _WAVE.reshape(12, 2), "rewards": _WAVE[:12], "timeouts": np.zeros(12)}
_LOG["terminals"] = np.arange(12) % 4 == 3
ON_LOGS = {
    "bc": _LOG | {"actions": np.arange(12) % 3},
    "iql": _LOG | {"actions": _WAVE[12:]},
    "td3-bc": _LOG | {"actions": _WAVE[12:]},
}


def pack(run, folder, target):
    expected = behaviour(run.agent) | {"updates": run.summary["updates"]}
    target.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(target, "x", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("expected.json", json.dumps(expected))
        for path in (path for pattern in FILES for path in folder.glob(pattern)):
            archive.write(path, path.relative_to(folder))


def unpack(name, folder):
    """Put a sample's run in `folder`, and return how its agent behaved when it was stored."""
    with zipfile.ZipFile(
        (STORED_2 if name in FORMAT_2 | ON_LOGS else STORED) / f"{name}.zip"
    ) as archive:
        archive.extractall(folder)
    return json.loads((folder / "expected.json").read_text())
