"""Runs on logs: resuming, exporting, collecting, and going on online."""

import functools

import numpy as np
import pytest
from agent_support import NESTED, VECTOR
from gymnasium import spaces
from program_support import assert_close, run_manual_page, run_python
from run_support import SAMPLES, TESTS, rows_of
from tiny_envs import AnySpaces

import fluidrl as fl
from fluidrl.cli import main
from fluidrl.datasets.files import read_log
from fluidrl.errors import SettingsError, StorageError

SMALL = {"hidden_sizes": [8], "batch_size": 8, "quiet": True}
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def bandit(continuous=True, rows=400):
    """The best action is the sign of the first number. The log's are random."""
    rng = np.random.default_rng(0)
    obs = rng.uniform(-1, 1, (rows, 3))
    actions = rng.uniform(-2, 2, (rows, 1)) if continuous else rng.integers(2, size=rows)
    rewards = np.sign(obs[:, 0]) * (actions[:, 0] if continuous else 2 * actions - 1)
    ends = {"terminals": np.ones(rows, bool), "timeouts": np.zeros(rows, bool)}
    return {"observations": obs, "actions": actions, "rewards": rewards, **ends}


@pytest.mark.parametrize(
    ("name", "continuous"),
    [slow("bc", False), ("iql", False), slow("iql", True), slow("td3-bc", True)],
)
def test_a_run_without_an_environment_resumes_exactly_and_exports(name, continuous, tmp_path):
    np.savez(path := tmp_path / "log.npz", **bandit(continuous))
    options = {"steps": 1500, "log_every": 300, "data": path, "learning_rate": 1e-2, **SMALL}
    whole = fl.train(name, out=tmp_path / "whole", **options)
    cut = fl.train(name, out=tmp_path / "cut", callbacks=lambda p: p.updates < 700, **options)
    np.savez(path, **bandit(continuous, 401))
    with pytest.raises(StorageError, match="not those that this run began on"):
        fl.resume(cut, quiet=True)
    np.savez(path, **bandit(continuous))
    assert main(["train", "--resume", str(cut), "--quiet"]) == 0
    for file in ("metrics.csv", "checkpoints/last.safetensors"):
        assert (cut / file).read_bytes() == (whole / file).read_bytes()
    assert whole.summary["updates"] == 1500 and "held_out_action_error" in rows_of(whole)[-1]
    obs = np.float32([[0.7, 0, 0], [-0.7, 0, 0]])
    actions = fl.load_policy(fl.export(cut, tmp_path / "policy", "c")).predict(obs)
    assert_close(actions, whole.agent.predict(obs))
    if name != "bc":
        assert actions[0] > 0.5 and actions[1] < 0.5 - continuous
    real = spaces.Box(-2, 2, (1,)) if continuous else spaces.Discrete(2)
    assert fl.evaluate(tmp_path / "policy", AnySpaces(VECTOR, real), episodes=1).episodes == 1
    with pytest.raises(SettingsError, match="but the policy gives"):
        fl.evaluate(cut, AnySpaces(VECTOR, spaces.Box(-1, 1, (1,))))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("iql", "CartPole-v1", None), "learns from a log"),
        (("ppo", lambda: AnySpaces(VECTOR, spaces.Discrete(2)), bandit(False)), "no use of data"),
        (("sac", None, bandit()), "needs an environment"),
    ],
)
def test_what_cannot_work_leaves_no_run(arguments, message, tmp_path):
    with pytest.raises(SettingsError, match=message):
        fl.train(*arguments[:2], data=arguments[2], out=tmp_path / "run", backend="paddle")
    assert not (tmp_path / "run").exists()


def test_collected_steps_are_the_environments_own(tmp_path):
    make = functools.partial(AnySpaces, NESTED, spaces.Discrete(4, start=2), masked=True)
    options = {"steps": 20, "eval_every": 0, "backend": "paddle", "frame_stack": 2, **SMALL}
    run = fl.train("dqn", make, out=tmp_path / "run", learning_starts=10, **options)
    played = []

    class Noted(AnySpaces):
        def step(self, action):
            played.append((action, *super().step(action)))
            return played[-1][1:]

    env = Noted(*make.args, masked=True)
    path = fl.collect(run, env, steps=50, out=tmp_path / "log.npz", random=0.5, backend="paddle")
    log = read_log(path)
    assert log.spaces() == make.args and len(played) == 50
    for key, column in {"actions": 0, "rewards": 2, "terminals": 3}.items():
        assert_close(log.columns[key], [row[column] for row in played])
    assert_close(log.columns["next_observations/b/x"], [row[1]["b"]["x"] for row in played])
    assert_close(log.columns["next_action_masks"], [row[5]["action_mask"] for row in played])
    assert log.columns["terminals"][-1] or log.columns["timeouts"][-1]
    assert fl.train("iql", data=path, out=tmp_path / "iql", **options).agent.masked
    filled = fl.train("dqn", make, data=path, out=tmp_path / "more", learning_starts=0, **options)
    assert fl.resume(filled, make, steps=24, quiet=True).summary["updates"] == 6
    with pytest.raises(StorageError, match="exists already"):
        fl.collect(run, env, steps=5, out=path)


def test_a_log_of_format_1_opens():
    log = read_log(SAMPLES / "log-v1.npz")
    assert log.spaces()[1] == spaces.Discrete(2) and log.columns["observations"].shape == (12, 4)


@pytest.mark.parametrize(
    ("parent", "child", "continuous"),
    [
        ("bc", "sac", True),
        ("td3-bc", "ppo", True),
        slow("iql", "td3", True),
        slow("bc", "tqc", True),
        *(slow("bc", name, False) for name in ("dqn", "sac", "a2c", "pqn")),
    ],
)
def test_a_cloned_policy_goes_on_online(parent, child, continuous, tmp_path):
    actions = spaces.Box(-2, 2, (1,)) if continuous else spaces.Discrete(2)
    make, data = functools.partial(AnySpaces, VECTOR, actions), bandit(continuous, 3000)
    common = {"backend": "paddle", "quiet": True}
    cloned = fl.train(parent, data=data, steps=30, out=tmp_path / "a", hidden_sizes=[8], **common)
    first, obs = [], data["observations"][:50]
    waits = {"learning_starts": 5} if child in ("sac", "td3", "tqc") else {}

    def note(progress):
        first.append((progress.updates, progress.agent.predict(obs)))
        return False

    options = {"eval_every": 0, "log_every": 12, "callbacks": note, **waits, **common}
    fl.train(child, make, init=cloned, out=tmp_path / "b", **options)
    # Those that have begun to learn have left the actor alone so far.
    assert bool(first[0][0]) == bool(waits)
    np.testing.assert_allclose(first[0][1], cloned.agent.predict(obs), atol=0.05)


@pytest.mark.slow
def test_the_page_and_the_examples_run(tmp_path):
    assert run_manual_page("offline.md", tmp_path).stdout
    for name in ("learn_from_log.py", "hindsight.py"):
        assert run_python(TESTS.parent / "examples" / name, cwd=tmp_path).stdout
