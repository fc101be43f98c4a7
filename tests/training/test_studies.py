"""Groups of seeds, their comparison, and tuning."""

import json
import os
import shutil
import signal
import tomllib

import numpy as np
import pytest
from own_agent_support import cart
from run_support import SMALL_DQN, assignments, command, outcome, rows_of
from scipy import stats

import fluidrl as fl
from fluidrl.cli import main
from fluidrl.errors import SettingsError, StorageError, TrainingError
from fluidrl.training.studies.comparing import interquartile_mean, interval
from fluidrl.training.studies.groups import as_seeds

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(**keys):
    return fl.train("dqn", "CartPole-v1", **SMALL_DQN | keys)


def test_seeds_are_read_as_people_write_them():
    assert as_seeds(" 1, 5 ,10 - 12") == [1, 5, 10, 11, 12] and as_seeds(range(2)) == [0, 1]
    for bad in ("3-1", "a", "", "1,1", "0-99999999999", [-1], []):
        with pytest.raises(SettingsError, match="seeds"):
            as_seeds(bad)


def test_failed_and_unbegun_seeds_are_resumed_to_the_bits_that_they_give_alone(tmp_path):
    def sabotage(progress):
        if progress.env_steps == 300 and progress.path.name == "seed-0":
            raise ZeroDivisionError("mine")
        if progress.env_steps == 300 and progress.path.name == "seed-1":
            os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(
        TrainingError, match=r"2 of 4 .*Seed 0: ZeroDivisionError: mine Seed 1: .*-9"
    ):
        train(seeds="0-3", out="group", callbacks=sabotage)
    assert fl.compare("group")[0].unfinished == 2
    shutil.rmtree("group/seed-3")
    assert main(["train", "--resume", "group"]) == 0
    for seed in range(4):
        assert outcome(f"group/seed-{seed}") == outcome(train(seed=seed).path)
    with pytest.raises(StorageError, match="Name one, such as group/seed-0"):
        fl.evaluate("group")
    with pytest.raises(StorageError, match="already holds a group"):
        train(seeds=[7], out="group")


def test_a_mistake_is_reported_once_and_leaves_nothing(tmp_path):
    with pytest.raises(SettingsError, match="Unknown setting"):
        train(seeds="0-3", out="group", nothing=1)
    assert not list(tmp_path.iterdir())


def test_sigterm_saves_the_runs_and_starts_no_more(tmp_path):
    keys = assignments(SMALL_DQN | {"steps": 10**7})
    words = "train", "dqn", "odd_envs:Stopping-v0", "--seeds=0-40", "--out=group", *keys
    assert command(*words, cwd=tmp_path).returncode == 143
    summaries = [json.loads(x.read_text()) for x in tmp_path.glob("group/*/summary.json")]
    assert 0 < len(summaries) < 41 and {x["status"] for x in summaries} == {"interrupted"}


def test_compare_takes_final_scores_and_says_what_differs(capsys):
    slow, fast = train(seeds="0-4", out="slow", learning_rate=1e-7), train(seeds="0-1", out="fast")
    assert main(["compare", "slow", "fast", "--json"]) == 0
    printed = capsys.readouterr()
    first, second = json.loads(printed.out)
    finals = [float(rows_of(run)[-1]["eval_return"]) for run in slow.runs]
    assert finals != [summary["best_return"] for summary in slow.summaries]
    assert (first["name"], first["runs"], first["scores"]) == ("slow", 5, finals)
    assert first["iqm"] == pytest.approx(stats.trim_mean(finals, 0.25))
    assert first["mean"] == pytest.approx(np.mean(finals)) and first["low"] <= first["high"]
    assert [first["settings"], second["settings"]] == [{"learning_rate": x} for x in (1e-7, 1e-3)]
    assert "fast: too few seeds" in printed.err and "ahead" not in str(fl.compare(slow, fast))
    assert "median and middle half of 5" in fl.plot([slow, fast], "both.svg").read_text()


def test_a_hand_written_agent_has_groups_too():
    keys = {"steps": 200, "eval_every": 0}
    group = fl.train(cart, "CartPole-v1", seeds=[3, 4], **keys)
    alone = fl.train(cart, "CartPole-v1", seed=4, **keys)
    assert fl.compare(group, agent=cart)[0].scores[1] == fl.evaluate(alone, agent=cart).mean_return


@pytest.mark.parametrize("count", [6, 25])
def test_the_interval_is_scipys(count):
    scores = np.random.default_rng(count).gamma(2, size=count)

    def trimmed(x, axis):
        return stats.trim_mean(x, 0.25, axis)

    theirs = stats.bootstrap([scores], trimmed, method="percentile", rng=0).confidence_interval
    np.testing.assert_allclose(interval(scores), theirs, atol=0.04 * (theirs.high - theirs.low))


@pytest.mark.parametrize(("count", "claimed"), [(5, 0.9), (20, 0.95)])
def test_the_interval_covers_the_truth_about_as_often_as_it_says(count, claimed):
    rng = np.random.default_rng(0)
    truth = interquartile_mean(rng.gamma(2, size=10**6))
    ends = np.array([interval(rng.gamma(2, size=count)) for _ in range(600)])
    covered = np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1]))
    assert covered == pytest.approx(claimed, abs=0.03)


@pytest.mark.slow
def test_tuning_finds_the_better_setting_goes_on_and_confirms_on_new_seeds(tmp_path):
    keys = {key: value for key, value in SMALL_DQN.items() if key != "steps"}
    search = {"env_kwargs.pay": [1.0, 3.0, 2.0]}

    def tune(trials, **more):
        options = {"trials": trials, "steps": 100, "search": search, "out": "study"} | more
        return fl.tune("dqn", "odd_envs:Paying-v0", **options, **keys)

    tune(2)
    result = tune(9)
    assert (tmp_path / "study/trials.log").read_text().count('"ended"') == 9
    best = tomllib.loads(result.config.read_text())
    assert (result.score, best["env_kwargs"], best["settings"]["batch_size"]) == (30, {"pay": 3}, 8)
    assert fl.train(config=result.config).summary["best_return"] == 30
    assert list(tmp_path.glob("study/finalists/*/seed-1000003"))
    with pytest.raises(StorageError, match="other settings"):
        tune(9, steps=200)
    with pytest.raises(SettingsError, match="at most 1"):
        tune(9, search={"gamma": {"low": 0.5, "high": 2}}, out="other")


@pytest.mark.slow
def test_tuning_can_vary_only_the_named_keys(tmp_path):
    keys = {"steps": 64, "num_envs": 1, "eval_episodes": 1, "trials": 2, "only": True}
    result = fl.tune("a2c", "odd_envs:Paying-v0", search={"gamma": [0.5]}, **keys)
    tried = {path.read_text() for path in result.config.parent.glob("finalists/*/*/config.toml")}
    settings = [tomllib.loads(text)["settings"] for text in tried]
    assert {key for x in settings for key in x if x[key] != settings[0][key]} == {"gamma"}
    with pytest.raises(SettingsError, match="nothing to search"):
        fl.tune("a2c", "odd_envs:Paying-v0", **keys)


def test_a_non_finite_loss_comes_with_a_command_that_names_the_op(tmp_path):
    keys = assignments(SMALL_DQN | {"model": "odd_envs:Rooted", "steps": 100})
    failed = command("train", "dqn", "CartPole-v1", "--out=run", *keys, cwd=tmp_path)
    assert failed.stderr.endswith("FLUIDRL_CHECK=1 fluidrl train --resume run\n")
    checked = command("train", "--resume", "run", cwd=tmp_path, FLUIDRL_CHECK="1")
    assert "sqrt" in checked.stderr and "odd_envs.py:" in checked.stderr
