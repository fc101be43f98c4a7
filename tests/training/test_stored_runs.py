"""A run that a released version stored opens and resumes, for every algorithm.

Checkpoints are keyed by attribute path, so renaming a private attribute changes the format. If a
test here fails, add a migration; never record a sample again. To add the sample of a new case:

    PYTHONPATH=tests python tests/training/test_stored_runs.py
"""

import dataclasses
import json
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from export_support import observations_for
from run_support import SAMPLES

import fluidrl as fl
from fluidrl.agents.registry import ALGORITHMS
from fluidrl.experience.joint import flatten_actions

STORED, STEPS = SAMPLES / "runs-v1", 48
POLE, SWING = "CartPole-v1", "Pendulum-v1"
NORMALIZED = {"normalize_observations": True, "normalize_rewards": True}
MEMORY = {"recurrent_size": 3, "sequence_length": 2}
# Each algorithm takes those of these that it has.
TINY = {
    "hidden_sizes": [4],
    "num_envs": 2,
    "buffer_size": 32,
    "batch_size": 8,
    "learning_starts": 16,
    "train_every": 8,
    "rollout_steps": 4,
    "epochs": 1,
    "path_length": 2,
    "burn_in": 1,
    "model_filters": 2,
    "model_hidden_size": 2,
    "model_updates": 1,
    "model_batch_size": 2,
    "latent_bits": 4,
    "imagined_envs": 2,
    "imagined_rollouts": 1,
}
CASES = {
    **{name: (name, POLE, {}) for name in ("al", "pal", "dpp", "pg", "a2c", "a3c", "pcl", "acer")},
    **{name: (name, SWING, {}) for name in ("ddpg", "td3", "sac", "ensemble-ddpg")},
    "dqn": ("dqn", POLE, {"dueling": True, "prioritized": True, "n_step": 2, "frame_stack": 2}),
    "dqn-lstm": ("dqn", POLE, {"recurrent": "lstm", **MEMORY}),
    "ppo": ("ppo", SWING, {"loss": "kl", **NORMALIZED}),
    "ppo-gru": ("ppo", POLE, {"recurrent": "gru", **MEMORY}),
    "impala": ("impala", POLE, {}),
    "acer-gaussian": ("acer", SWING, {}),
    "maddpg": ("maddpg", "simple_speaker_listener_v4", {}),
    "simple": ("simple", "fluidrl.envs:FallingBlock-v0", {}),
}


def behaviour(agent, batch=None):
    """Observations, the agent's actions for them, and a digest of its weights."""
    space = agent.observation_space
    batch = observations_for(agent, 4)[0] if batch is None else space.from_jsonable(batch)
    if agent.state_size:
        actions, _ = agent.predict(batch, state=agent.initial_state(len(batch)))
    else:
        actions = agent.predict(batch)
    return {
        "observations": space.to_jsonable(batch),
        "actions": flatten_actions(actions, agent.action_space).tolist(),
        "weight_sums": sorted(float(np.abs(weight).sum()) for weight in agent.get_weights()),
    }


def test_every_algorithm_has_a_sample():
    assert {algorithm for algorithm, _, _ in CASES.values()} == set(ALGORITHMS)


def unpack(case, folder):
    with zipfile.ZipFile(STORED / f"{case}.zip") as archive:
        archive.extractall(folder)
    return json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("case", CASES)
def test_a_stored_run_opens_whole(case, tmp_path):
    expected = unpack(case, tmp_path)
    # It has finished, so resuming restores everything and takes no step.
    run = fl.resume(tmp_path, backend="paddle", quiet=True)
    assert run.summary["updates"] == expected["updates"] > 0
    found = behaviour(run.agent, expected["observations"])
    for key in ("actions", "weight_sums"):
        np.testing.assert_allclose(found[key], expected[key], rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_stored_run_learns_on(case, tmp_path):
    expected = unpack(case, tmp_path)
    summary = fl.resume(tmp_path, steps=2 * STEPS, quiet=True).summary
    assert summary["env_steps"] >= 2 * STEPS and summary["updates"] > expected["updates"]


def record(case, target):
    algorithm, env, special = CASES[case]
    known = {x.name for x in dataclasses.fields(ALGORITHMS[algorithm].agent_type.settings_type)}
    settings = {name: value for name, value in TINY.items() if name in known} | special
    options = {"steps": STEPS, "preset": False, "eval_every": 0, "quiet": True}
    with tempfile.TemporaryDirectory() as folder:
        run = fl.train(algorithm, env, out=folder, settings=settings, **options)
        expected = behaviour(run.agent) | {"updates": run.summary["updates"]}
        with zipfile.ZipFile(target, "x", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("expected.json", json.dumps(expected))
            for name in ("run.json", "config.toml", "metrics.csv", "checkpoints/last.safetensors"):
                archive.write(Path(folder, name), name)


if __name__ == "__main__":
    STORED.mkdir(exist_ok=True)
    for case in CASES:
        if not (target := STORED / f"{case}.zip").exists():
            record(case, target)
