import json
import shutil
import threading
from xml.etree import ElementTree

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image
from run_support import FAULTY, SAMPLES, SMALL_DQN, SMALL_RUN, outcome, rows_of, snapshot
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fluidrl as fl
from fluidrl import layers
from fluidrl.errors import SettingsError, StorageError, TrainingError


def train(out, env="CartPole-v1", **options):
    return fl.train("dqn", env, out=out, **{**SMALL_DQN, **options})


def stop_at(step):
    return lambda progress: progress.env_steps < step


def assert_same_weights(first, second):
    for ours, theirs in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train(tmp_path_factory.mktemp("runs") / "whole")


def test_a_run_folder_records_the_run(whole):
    summary = json.loads((whole / "summary.json").read_text())
    assert (summary["status"], summary["env_steps"]) == ("finished", 600)
    assert abs(summary["updates"] - (600 - 50) / 4) <= 1
    rows = rows_of(whole)
    assert [int(row["env_steps"]) for row in rows] == [100, 200, 300, 400, 500, 600]
    scores = [float(row["eval_return"]) for row in rows if row["eval_return"]]
    assert len(scores) == 3 and summary["best_return"] == max(scores)
    lines = ElementTree.parse(whole / "curve.svg").findall(".//{*}path")
    assert sorted(line.get("d").count("L") + 1 for line in lines) == [3, 6]
    assert_same_weights(fl.load_agent(whole, "last"), whole.agent)


def test_logged_returns_are_those_that_gymnasium_counts(tmp_path):
    env = gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1"))
    (row,) = rows_of(train(tmp_path, env, log_every=600, eval_every=0))
    assert int(row["episodes"]) == env.episode_count
    assert float(row["episode_return"]) == pytest.approx(np.mean(env.return_queue))


def test_the_best_checkpoint_is_the_agent_at_its_best_evaluation(tmp_path):
    seen = []

    def remember(progress):
        if "eval_return" in progress.metrics:
            score = progress.metrics["eval_return"]
            seen.append((score, progress.env_steps, progress.agent.get_weights()))

    run = train(tmp_path, callbacks=remember, eval_every=50)
    for ours, theirs in zip(fl.load_agent(run).get_weights(), max(seen)[2], strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_evaluation_logging_and_saving_do_not_change_training(whole, tmp_path):
    other = train(tmp_path, eval_every=0, log_every=77, checkpoint_every=0)
    assert_same_weights(other.agent, whole.agent)
    assert fl.evaluate(other, episodes=1).checkpoint == "last"


def test_the_stored_config_repeats_the_run_and_another_seed_does_not(whole, tmp_path):
    assert outcome(fl.train(config=whole / "config.toml", out=tmp_path / "a")) == outcome(whole)
    assert rows_of(fl.train(config=whole / "config.toml", out=tmp_path / "b", seed=1)) != rows_of(
        whole
    )


def test_a_failure_keeps_the_last_checkpoint_and_logs_are_cut_back_to_it(tmp_path, monkeypatch):
    unbroken = train(tmp_path / "unbroken", FAULTY)
    run = tmp_path / "broken"
    monkeypatch.setenv("FAULT", "nan:430")
    with pytest.raises(TrainingError, match=r"step 430.*reward"):
        train(run, FAULTY)
    assert json.loads((run / "summary.json").read_text())["status"] == "failed"
    monkeypatch.delenv("FAULT")
    with open(run / "metrics.csv", "a") as file:
        file.write("5")
    fl.resume(run)
    assert outcome(run) == outcome(unbroken)
    events = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("updates")
    expected = [(int(row["env_steps"]), int(row["updates"])) for row in rows_of(run)]
    assert [(event.step, event.value) for event in events] == expected


def test_tensorboard_gets_infinity_for_a_number_past_float32(tmp_path):
    train(tmp_path / "run", callbacks=lambda progress: progress.log(low=-1e300, small=0.5))
    events = EventAccumulator(str(tmp_path / "run" / "tensorboard")).Reload()
    assert [events.Scalars(name)[0].value for name in ("low", "small")] == [-np.inf, 0.5]


@pytest.mark.parametrize("kind", ["factory", "env", "vector"])
def test_runs_on_objects_resume_exactly(kind, tmp_path):
    def source():
        if kind == "vector":
            vector = gym.make_vec("CartPole-v1", 3, vectorization_mode="sync")
            return {"env": vector, "eval_env": "CartPole-v1"}
        return {
            "env": gym.make("CartPole-v1") if kind == "env" else lambda: gym.make("CartPole-v1")
        }

    unbroken = train(tmp_path / "a", **source())
    stopped = train(tmp_path / "b", callbacks=[stop_at(300)], **source())
    assert stopped.summary["status"] == "stopped"
    with pytest.raises(SettingsError, match="env"):
        fl.resume(stopped)
    assert outcome(fl.resume(stopped, **source())) == outcome(unbroken)


def test_policy_gradient_resumes_exactly(tmp_path):
    unbroken = fl.train("pg", "CartPole-v1", out=tmp_path / "a", **SMALL_RUN)
    stopped = fl.train("pg", "CartPole-v1", out=tmp_path / "b", callbacks=stop_at(300), **SMALL_RUN)
    assert outcome(fl.resume(stopped)) == outcome(unbroken)


def test_an_environment_that_cannot_be_copied_trains_without_evaluation(tmp_path, capsys):
    env = gym.make("CartPole-v1")
    env.lock = threading.Lock()
    assert train(tmp_path, env).summary["best_return"] is None
    assert "No periodic evaluation" in capsys.readouterr().err


class OwnModel(fl.Model):
    def __init__(self):
        self.hidden, self.head = layers.fc(size=5, act="tanh"), layers.fc(size=2)

    def value(self, obs):
        return self.head(self.hidden(obs))


def test_an_own_model_is_trained_and_must_be_passed_again(tmp_path):
    model = OwnModel()
    run = train(tmp_path, model=model)
    assert run.agent.alg.model is model
    with pytest.raises(SettingsError, match="model="):
        fl.load_agent(run)
    assert_same_weights(fl.load_agent(run, "last", OwnModel()), run.agent)


def test_stop_return_ends_a_run_and_steps_extends_one(tmp_path):
    assert train(tmp_path / "a", stop_return=1).summary["env_steps"] == 200
    run = train(tmp_path / "b", steps=200)
    assert fl.resume(run).summary["env_steps"] == 200
    assert fl.resume(run, steps=300).summary["env_steps"] == 300
    with pytest.raises(SettingsError, match="new total"):
        fl.resume(run, steps=100)
    with pytest.raises(SettingsError, match="cannot change gamma"):
        fl.resume(run, gamma=0.5)


@pytest.mark.parametrize("harm", ["truncated", "edited"])
def test_a_checkpoint_that_does_not_fit_changes_nothing(whole, tmp_path, harm):
    run = shutil.copytree(whole, tmp_path / "run")
    if harm == "truncated":
        last = run / "checkpoints" / "last.safetensors"
        last.write_bytes(last.read_bytes()[:-10])
    else:
        config = run / "config.toml"
        config.write_text(config.read_text().replace("seed = 0", "seed = 1"))
    before = snapshot(run)
    with pytest.raises(StorageError, match="damaged" if harm == "truncated" else "differ in seed"):
        fl.resume(run, steps=700)
    assert snapshot(run) == before


def test_nothing_is_overwritten_and_a_run_has_one_writer(whole, tmp_path):
    before = snapshot(whole)
    with pytest.raises(StorageError, match="already holds a run"):
        train(whole)
    assert snapshot(whole) == before
    (tmp_path / "metrics.csv").write_text("mine")
    with pytest.raises(StorageError, match="would overwrite"):
        train(tmp_path)
    with pytest.raises(StorageError, match="Another process"):
        train(tmp_path / "run", callbacks=lambda progress: fl.resume(progress.path))
    assert fl.resume(tmp_path / "run").summary["env_steps"] == 600


def test_evaluate_equals_a_plain_loop(whole):
    env, returns = gym.make("CartPole-v1"), []
    for seed in range(7, 12):
        observation, _ = env.reset(seed=seed)
        returns.append(0.0)
        over = False
        while not over:
            observation, reward, *ends, _ = env.step(int(whole.agent.predict(observation[None])[0]))
            returns[-1] += reward
            over = any(ends)
    result = fl.evaluate(whole, episodes=5, seed=7, checkpoint="last")
    assert result.returns == returns
    assert (result.mean_return, result.std_return) == (np.mean(returns), np.std(returns))
    with pytest.raises(SettingsError, match="policy expects"):
        fl.evaluate(whole, "Acrobot-v1")


class Painted(gym.Wrapper):
    render_mode = "rgb_array"
    frames = 0

    def render(self):
        self.frames += 1
        return np.full((6, 8, 3), (40 * self.frames % 256, 0, 255), np.uint8)


def test_a_gif_holds_every_frame(whole, tmp_path):
    env = Painted(gym.make("CartPole-v1"))
    fl.evaluate(whole, env, episodes=2, record=tmp_path / "play.GIF")
    with Image.open(tmp_path / "play.GIF") as gif:
        assert gif.n_frames == env.frames
        gif.seek(2)
        assert gif.convert("RGB").getpixel((0, 0)) == (120, 0, 255)


def test_a_video_holds_every_frame(whole, tmp_path):
    ffmpeg = pytest.importorskip("imageio_ffmpeg")
    env = Painted(gym.make("CartPole-v1"))
    fl.evaluate(whole, env, episodes=2, record=tmp_path / "play.mp4")
    assert ffmpeg.count_frames_and_secs(tmp_path / "play.mp4")[0] == env.frames


def test_plot_keeps_names_as_text(whole, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd = shutil.copytree(whole, "_a $\\b$")
    assert "_a $\\b$ (evaluation)" in fl.plot([whole, odd], "both.svg").read_text()
    with pytest.raises(SettingsError, match="'updates'"):
        fl.plot(whole, metric="update")


def test_the_stored_sample_still_opens_and_resumes(tmp_path):
    run = shutil.copytree(SAMPLES / "run-v1", tmp_path / "run")
    expected = json.loads((SAMPLES / "run-v1-actions.json").read_text())
    assert fl.load_agent(run).predict(expected["observations"]).tolist() == expected["actions"]
    assert fl.resume(run, steps=300).summary["env_steps"] == 300
