"""Measure every figure in docs/world-model.md, and print its tables.

    python benchmarks/world_model.py           all of them
    python benchmarks/world_model.py returns   or other, limits, accuracy, branches, packing

Runs and results are kept in runs/world_model, named after their configuration. So the command
resumes, even in the middle of a run, and a changed preset runs again.
"""

from __future__ import annotations

import argparse
import copy
import hashlib
import json
import statistics
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from measuring import print_table, processor
from results import EPISODES, EVALUATION_SEED, ROOT, Row, cpu_seconds

import fluidrl as fl
from fluidrl.agents.world import (
    BinaryAutoencoder,
    BitPacker,
    SimulatedEnv,
    WorldModel,
    frame_accuracy,
    record_steps,
)
from fluidrl.envs.falling_block import CHANCES, FallingBlock, branch_shares
from fluidrl.stepping.making import make_env
from fluidrl.storage import write_atomic

FOLDER = ROOT / "runs" / "world_model"
BREAKOUT, OTHER_GAME = "MinAtar/Breakout-v1", "MinAtar/SpaceInvaders-v1"
HELD_OUT_STEPS, HELD_OUT_SEED, HORIZONS = 5_000, 700_000, (1, 10)
# With no evaluation, no real steps go into choosing a checkpoint.
BUDGET = {"steps": 100_000, "eval_every": 0, "eval_max_steps": 5_000, "checkpoint_every": 10_000}
PPO = {
    "hidden_sizes": [128],
    "activation": "relu",
    "shared_torso": True,
    "learning_rate": 1e-3,
    "anneal_learning_rate": True,
    "entropy_weight": 0.03,
    "rollout_steps": 50,
    "gae_lambda": 0.8,
}
LEARNER_STEPS = 1_600_000
SHARED = {"hidden_sizes": [128], "rollout_steps": 16, "epochs": 2, "anneal_learning_rate": True}
LEARNERS = {
    "ppo": PPO
    | SHARED
    | {"learning_rate": 2e-3, "entropy_weight": 0.02, "gae_lambda": 0.95, "batch_size": 256},
    "pqn": SHARED
    | {
        "learning_rate": 1e-3,
        "q_lambda": 0.65,
        "batch_size": 128,
        "exploration_fraction": 0.1,
        "epsilon_end": 0.05,
    },
}
AGENTS = {
    "`simple`": ("simple", {}),
    "`dqn`, `train_every=2`": ("dqn", {"train_every": 2}),
    "`rainbow`, `train_every=2`": ("rainbow", {"train_every": 2}),
}


def kept(name: str, measure: Callable[[], Any]) -> Any:
    path = FOLDER / f"{name}.json"
    if not path.exists():
        write_atomic(path, json.dumps(measure()) + "\n")
    return json.loads(path.read_text("utf-8"))


def trained(label: str, seed: int, game: str = BREAKOUT) -> tuple[Path, dict[str, Any]]:
    """A finished run's folder and its score. A resumed run has no CPU time."""
    algorithm, settings = AGENTS[label]
    config = Row(algorithm, game, None, None, settings=BUDGET | settings).config(seed)
    digest = hashlib.sha256(config.to_toml().encode()).hexdigest()[:12]
    path = FOLDER / f"{algorithm}-{seed}-{digest}"

    def measure() -> dict[str, Any]:
        began, fresh = cpu_seconds(), not (path / "run.json").exists()
        run = fl.train(config=config.to_mapping(), out=path) if fresh else fl.resume(path)
        seconds = cpu_seconds() - began
        score = fl.evaluate(run, episodes=EPISODES, seed=EVALUATION_SEED)
        return {
            "real_steps": run.summary["env_steps"],
            "real_return": score.mean_return,
            "cpu_seconds": seconds if fresh else None,
        }

    return path, kept(path.name, measure)


def returns(seeds: Sequence[int], game: str = BREAKOUT) -> None:
    rows = []
    for label in AGENTS:
        records = [trained(label, seed, game)[1] for seed in seeds]
        scores = [record["real_return"] for record in records]
        seconds = [record["cpu_seconds"] for record in records if record["cpu_seconds"]]
        rows.append(
            [
                label,
                f"{max(record['real_steps'] for record in records):,}",
                f"**{statistics.median(scores):.1f}**",
                ", ".join(f"{score:.1f}" for score in scores),
                f"{statistics.median(seconds):.0f}" if seconds else "",
            ]
        )
    print_table(["Agent", "Real steps", "Median", "Seeds", "CPU s"], rows)


def other(seeds: Sequence[int]) -> None:
    returns(seeds, OTHER_GAME)


def measure_limits(seed: int) -> dict[str, float]:
    """The learner without a model, and then in a model of a good player's steps."""
    options = {
        "seed": seed,
        "steps": LEARNER_STEPS,
        "eval_every": 0,
        "preset": False,
        "quiet": True,
    }
    with tempfile.TemporaryDirectory() as folder:

        def score(name: str, env: Any, **settings: Any) -> tuple[Any, float]:
            agent = fl.train(
                name, env, out=tempfile.mkdtemp(dir=folder), **options, **settings
            ).agent
            return agent, fl.evaluate(
                agent, real, episodes=EPISODES, seed=EVALUATION_SEED
            ).mean_return

        def real() -> gym.Env:
            return gym.wrappers.FrameStackObservation(make_env(BREAKOUT), 2)

        _, of_ppo = score("ppo", real, num_envs=128, **LEARNERS["ppo"])
        player, of_pqn = score("pqn", real, num_envs=128, **LEARNERS["pqn"])
        steps = record_steps(real, BUDGET["steps"], player.sample, seed=seed)
        game = make_env(BREAKOUT)
        world = WorldModel(game.observation_space, game.action_space, frame_stack=2, seed=seed)
        world.fit(steps, 16_000, seed=seed)
        _, imagined = score(
            "pqn", SimulatedEnv(world, steps.observations, 128, 32), **LEARNERS["pqn"]
        )
    return {
        "PPO, in the real game": of_ppo,
        "Q(λ), in the real game": of_pqn,
        "Q(λ), in a model of that player's 100,000 steps": imagined,
    }


def limits(seeds: Sequence[int]) -> None:
    records = [kept(f"limits-{seed}", lambda s=seed: measure_limits(s)) for seed in seeds]
    rows = [[name, ", ".join(f"{x[name]:.1f}" for x in records)] for name in records[0]]
    print_table([f"{LEARNER_STEPS:,} steps of", "Return, by seed"], rows)


def replayed_accuracy(steps: Any, games: Sequence[Any], horizon: int) -> float:
    """The real game from the same states and actions, with other luck: a perfect model's score."""
    right, luck = [], np.random.RandomState(0)
    for start in range(len(games) - horizon + 1):
        if steps.ended[start : start + horizon - 1].any():
            continue
        game = copy.deepcopy(games[start], {id(games[start].random): luck})
        for action in steps.actions[start : start + horizon]:
            game.act(game.minimal_action_set()[action])
        right.append((game.state() == steps.next_observations[start + horizon - 1, -1]).all())
    return float(np.mean(right))


def measure_accuracy(path: Path) -> dict[str, list[float]]:
    """On new episodes of the final policy."""
    agent, env, games = fl.load_agent(path, "last"), make_env(BREAKOUT), []
    stack, game = agent.settings.frame_stack, env.unwrapped.game

    def policy(observations: np.ndarray) -> np.ndarray:
        shared = {id(generator): generator for generator in (game.random, game.env.random)}
        games.append(copy.deepcopy(game, shared))
        return agent.sample(observations)

    steps = record_steps(env, HELD_OUT_STEPS, policy, frame_stack=stack, seed=HELD_OUT_SEED)
    predictors = {
        "The world model": lambda *given: agent.world.predict(*given).next_observations,
        "Copying the last frame": lambda observations, _: observations,
    }
    scores = {
        name: [frame_accuracy(advance, steps, horizon, stack) for horizon in HORIZONS]
        for name, advance in predictors.items()
    }
    return scores | {"The real game again": [replayed_accuracy(steps, games, h) for h in HORIZONS]}


def percentages(shares: Any) -> str:
    return ", ".join(f"{100 * share:.1f}" for share in shares)


def accuracy(seeds: Sequence[int]) -> None:
    paths = [trained("`simple`", seed)[0] for seed in seeds]
    records = [kept(f"{path.name}-accuracy", lambda p=path: measure_accuracy(p)) for path in paths]
    rows = [
        [name, *map(percentages, zip(*(record[name] for record in records), strict=True))]
        for name in records[0]
    ]
    print_table(["Predictor", "1 step, %", "10 steps, %"], rows)


def measure_branches(latent_bits: int, seed: int) -> dict[str, list[list[float]]]:
    env = FallingBlock()
    world = WorldModel(env.observation_space, env.action_space, latent_bits=latent_bits, seed=seed)
    world.fit(record_steps(env, 10_000, seed=seed), 1_500, seed=seed)
    frames = record_steps(env, 10_000, seed=HELD_OUT_SEED).observations

    def shares(action: int, sample_pixels: bool) -> list[float]:
        futures = world.predict(frames, np.full(len(frames), action), sample_pixels=sample_pixels)
        return branch_shares(frames, futures.next_observations).tolist()

    modes = {"likeliest": False, "drawn": True}
    return {name: [shares(0, mode), shares(1, mode)] for name, mode in modes.items()}


def branches(seeds: Sequence[int]) -> None:
    rows = [["The environment", "", "100", *(percentages(chances) for chances in CHANCES), ""]]
    for label, bits in (("With the latent", 8), ("Without it", 0)):
        records = [
            kept(f"branches-{bits}-{seed}", lambda b=bits, s=seed: measure_branches(b, s))
            for seed in seeds
        ]
        for mode in records[0]:
            shares = np.array([record[mode] for record in records])
            valid, error = shares.sum(axis=2).mean(axis=1), np.abs(shares - CHANCES).max()
            means = map(percentages, shares.mean(axis=0))
            rows.append([label, mode, percentages(valid), *means, percentages([error])])
    print_table(["Model", "Pixels", "Valid, %", "Action 0", "Action 1", "Worst error"], rows)


def measure_packing(seed: int) -> list[list[float]]:
    space = make_env(BREAKOUT).observation_space
    autoencoder = BinaryAutoencoder(space, seed=seed)
    autoencoder.fit(record_steps(BREAKOUT, 10_000, seed=seed).observations, 1_500, seed=seed)
    frames = record_steps(BREAKOUT, HELD_OUT_STEPS, seed=HELD_OUT_SEED).observations
    results = []
    for codec in (BitPacker(space), autoencoder):
        codes = codec.pack(frames)
        results.append([codes[0].size, (codec.unpack(codes) == frames).all(axis=(1, 2, 3)).mean()])
    return results


def packing(seeds: Sequence[int]) -> None:
    records = np.array([kept(f"packing-{s}", lambda s=s: measure_packing(s)) for s in seeds])
    rows = [
        [f"`{codec.__name__}`", int(records[0, i, 0]), percentages(records[:, i, 1])]
        for i, codec in enumerate((BitPacker, BinaryAutoencoder))
    ]
    print_table(["Codec", "Bytes", "Exact frames, %"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (returns, other, limits, accuracy, branches, packing)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in parts]:
        parser.error(f"{unknown[0]!r} is not one of {', '.join(parts)}")
    FOLDER.mkdir(parents=True, exist_ok=True)
    print(processor(), end="\n\n")
    for name in options.parts or parts:
        parts[name](options.seeds)


if __name__ == "__main__":
    main()
