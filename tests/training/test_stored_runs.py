"""A run that a released version stored opens whole and trains on, for every kind of state.

If a test here fails, add a migration; never record a sample again. `stored_runs/record.py` stores
the sample of a new case in format 1, and `record_2.py` in format 2.
"""

import json

import numpy as np
import pytest
from ray_support import run_isolated
from run_support import TESTS, rows_of, snapshot
from stored_runs.behaviour import behaviour
from stored_runs.cases import (
    BEFORE_LEARNING,
    CASES,
    FORMAT_2,
    ON_LOGS,
    STOPPED_MIDWAY,
    WITH_ACTORS,
    unpack,
)
from stored_runs.comparison import parts_lost, same
from stored_runs.live import SWITCHES, restored_meaning, restored_state
from stored_runs.version_1 import agent_meaning, read_tree, stored_meaning

import fluidrl as fl
from fluidrl.agents.registry import ALGORITHMS

# A run that warns of episodes that did not repeat has lost them.
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LOCAL = CASES | BEFORE_LEARNING
EVERY_CASE = LOCAL | WITH_ACTORS
# Half of each sample's replay.
MORE_STEPS = 16
# The sample in which each part is switched off, where that is not "next-step-replay".
HOLDERS = {
    "rollout": "same-step-rollout",
    "imagination": "simple",
    "rounds without a fit": "simple-waiting",
    "unlearned steps": "next-step-trajectories",
    "latest action": "no-autoreset-replay",
    "carried state": "next-step-rollout",
    "next seed": "own-model-best",
    "ended episodes": "own-model-best",
    "latest score": "own-model-best",
    "best score": "own-model-best",
}


def stored_files(folder):
    return snapshot(folder / "checkpoints"), (folder / "metrics.csv").read_bytes()


def test_every_algorithm_has_a_sample():
    stored = {case.algorithm for case in (CASES | FORMAT_2).values()}
    assert stored | set(ON_LOGS) == set(ALGORITHMS)


@pytest.mark.parametrize("name", ON_LOGS)
def test_a_stored_run_on_a_log_opens_and_learns_on(name, tmp_path):
    expected = unpack(name, tmp_path)
    found = behaviour(fl.load_agent(tmp_path, backend="paddle"), expected["observations"])
    np.testing.assert_allclose(found["actions"], expected["actions"], atol=1e-5)
    run = fl.resume(tmp_path, data=ON_LOGS[name], steps=9, backend="paddle", quiet=True)
    assert run.summary["updates"] > expected["updates"] > 0


@pytest.mark.parametrize("name", LOCAL)
def test_a_stored_run_opens_whole(name, tmp_path):
    unpack(name, tmp_path)
    before = stored_files(tmp_path)
    assert parts_lost(LOCAL[name], tmp_path) == []
    assert stored_files(tmp_path) == before


@pytest.mark.parametrize("part", [part for part in SWITCHES if part != "actors"])
def test_a_part_that_is_not_restored_is_missed(part, tmp_path):
    name = HOLDERS.get(part, "next-step-replay")
    unpack(name, tmp_path)
    with SWITCHES[part]():
        assert part in parts_lost(LOCAL[name], tmp_path)


def test_every_stored_part_has_a_switch(tmp_path):
    parts = set()
    for name, case in EVERY_CASE.items():
        unpack(name, tmp_path / name)
        parts.update(stored_meaning(case, tmp_path / name))
    assert parts == set(SWITCHES)


@pytest.mark.parametrize("name", EVERY_CASE)
def test_a_stored_agent_acts_as_it_did(name, tmp_path):
    expected, model = unpack(name, tmp_path), EVERY_CASE[name].objects().get("model")
    agent = fl.load_agent(tmp_path, "last", model, backend="paddle")
    found = behaviour(agent, expected["observations"])
    for key in ("actions", "weight_sums"):
        np.testing.assert_allclose(found[key], expected[key], rtol=1e-4, atol=1e-5)


def test_a_stored_best_checkpoint_is_the_one_loaded(tmp_path):
    unpack("own-model-best", tmp_path)
    best, last = (
        agent_meaning(read_tree(tmp_path / f"checkpoints/{name}.safetensors")["agent"])["weights"]
        for name in ("best", "last")
    )
    agent = fl.load_agent(tmp_path, model=CASES["own-model-best"].model(), backend="paddle")
    assert same(best, agent_meaning(agent.get_state())["weights"]) and not same(best, last)


def assert_goes_on(before, after, episode):
    """An environment's new transitions follow its old ones, from where its episode stood."""
    kept = max(n for n in range(len(after) + 1) if not n or same(before[-n:], after[:n]))
    assert 0 < kept < len(after)
    if episode["length"]:
        assert same(episode["observation"], after[kept]["observation"])


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        *((name, "paddle") for name in (*STOPPED_MIDWAY, "td3")),
        *(pytest.param(name, "native", marks=pytest.mark.slow) for name in CASES),
    ],
)
def test_a_stored_run_learns_on(name, backend, tmp_path):
    case = CASES[name]
    unpack(name, tmp_path)
    before, rows = stored_meaning(case, tmp_path), rows_of(tmp_path)
    header = (tmp_path / "metrics.csv").read_text().splitlines(keepends=True)[0]
    steps = before["counters"]["env_steps"] + MORE_STEPS
    fl.resume(tmp_path, steps=steps, backend=backend, quiet=True, **case.objects())
    after = restored_meaning(case, tmp_path)

    assert after["counters"]["env_steps"] in (steps, steps + 1)
    assert after["counters"]["updates"] > before["counters"]["updates"] > 0
    assert not same(before["weights"], after["weights"])
    # A third as many steps cannot take an optimizer that started again past its stored count.
    for key, count in before["optimizer"].items():
        assert not key.endswith("/steps") or after["optimizer"][key] > count, key
    *earlier, newest = rows_of(tmp_path)
    assert int(newest["env_steps"]) == after["counters"]["env_steps"]
    assert all(old.items() <= new.items() for old, new in zip(rows, earlier, strict=False))
    assert len(earlier) >= len(rows) > 0
    assert (tmp_path / "metrics.csv").read_text().startswith(header)
    for env, transitions in enumerate(before.get("replay", ())):
        assert_goes_on(transitions, after["replay"][env], before["episodes in progress"][env])


def test_a_finished_run_that_is_resumed_keeps_its_checkpoint_and_its_log(tmp_path):
    unpack("interrupted-rollout", tmp_path)
    before = stored_files(tmp_path)
    fl.resume(tmp_path, backend="paddle", quiet=True, **CASES["interrupted-rollout"].objects())
    assert stored_files(tmp_path) == before


@pytest.mark.parametrize("name", ["next-step-stacks", "same-step-rollout"])
def test_a_rollout_goes_on_with_the_frames_that_its_episodes_had_stacked(name, tmp_path):
    case = CASES[name]
    unpack(name, tmp_path)
    before = stored_meaning(case, tmp_path)
    steps = before["counters"]["env_steps"] + 1
    with pytest.warns(UserWarning, match="no update"):
        fl.resume(tmp_path, steps=steps, backend="paddle", quiet=True, **case.objects())
    after = restored_meaning(case, tmp_path)["rollout"]
    episodes = before["episodes in progress"]
    under_way = [env for env, episode in enumerate(episodes) if episode["length"]]
    assert under_way
    for env in under_way:
        assert same(before["rollout"][env], after[env][:-1])
        assert same(episodes[env]["observation"], after[env][-1]["observation"])


def test_statistics_that_were_ahead_of_the_weights_are_followed_on_from(tmp_path):
    case = CASES["interrupted-replay"]
    unpack("interrupted-replay", tmp_path)
    before = stored_meaning(case, tmp_path)
    published = fl.load_agent(tmp_path, "last", backend="paddle").encoder.normalizers["obs"]
    stored = before["observation statistics"]["obs"]
    assert published.count.array[0] < stored["count"]
    with pytest.warns(UserWarning, match="no update"):
        fl.resume(tmp_path, steps=case.steps + 2, backend="paddle", quiet=True, **case.objects())
    found = restored_meaning(case, tmp_path)["observation statistics"]["obs"]
    rows = [episode["observation"]["obs"].ravel() for episode in before["episodes in progress"]]
    total = stored["count"] * stored["mean"] + np.sum(rows, axis=0, dtype=np.float64)
    assert found["count"] == stored["count"] + 2
    np.testing.assert_allclose(found["mean"], total / found["count"], rtol=1e-12)


@pytest.mark.slow
def test_a_world_model_is_fitted_for_the_steps_before_the_checkpoint(tmp_path):
    case = BEFORE_LEARNING["simple-waiting"]
    unpack("simple-waiting", tmp_path)
    run = fl.resume(tmp_path, steps=32, backend="paddle", quiet=True, **case.objects())
    weights = run.agent.world.get_state()["weights"]
    # One update for each 8 of all 32 steps.
    assert {x.item() for name, x in weights.items() if name.endswith("/steps")} == {4}
    assert run.summary["updates"] == 1


@pytest.mark.parametrize("name", FORMAT_2)
def test_a_run_of_format_2_opens_whole_and_learns_on(name, tmp_path):
    case, expected = FORMAT_2[name], unpack(name, tmp_path)
    stored = read_tree(tmp_path / "checkpoints/last.safetensors", version=2)
    restored = restored_state(case, tmp_path)
    # A metric that the run never logged is not measured yet.
    for added in restored["loop"]["metrics"].keys() - stored["loop"]["metrics"].keys():
        assert np.isnan(restored["loop"]["metrics"].pop(added))
    assert same({key: stored[key] for key in ("agent", "loop")}, restored)
    found = behaviour(fl.load_agent(tmp_path, "last", backend="paddle"), expected["observations"])
    # Another processor rounds in another way.
    np.testing.assert_allclose(found["actions"], expected["actions"], atol=1e-5)
    steps = case.steps + MORE_STEPS
    run = fl.resume(tmp_path, steps=steps, backend="paddle", quiet=True, **case.objects())
    assert run.summary["updates"] > expected["updates"] > 0


@pytest.mark.slow
def test_a_stored_run_with_actors_opens_whole_and_learns_on(tmp_path):
    stored = unpack("actors", tmp_path / "stored")
    done = run_isolated("-m", "stored_runs.comparison", tmp_path / "run", cwd=TESTS)
    assert done.returncode == 0, done.stderr
    outcome = json.loads(done.stdout.splitlines()[-1])
    assert outcome["lost"] == [] and outcome["lost when switched off"] == ["actors"]
    assert outcome["updates"] > stored["updates"]
