import json
import resource
import signal
import tomllib

import pytest
from run_support import FAULTY, SMALL_DQN, assignments, command, outcome, python

import fluidrl as fl
from fluidrl.cli import main
from fluidrl.storage import read_archive
from fluidrl.storage.formats import CHECKPOINT_FORMAT

TRAIN = ["train", "dqn", FAULTY, *assignments(SMALL_DQN)]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "unbroken"
    assert main([*TRAIN, "--out", str(run)]) == 0
    return run


def saved_step(run):
    last = run / "checkpoints" / "last.safetensors"
    return read_archive(last, *CHECKPOINT_FORMAT)["env_steps"] if last.exists() else None


@pytest.mark.parametrize(
    ("fault", "status", "saved"),
    [
        ("SIGKILL:430", -signal.SIGKILL, [250]),
        ("SIGKILL:210", -signal.SIGKILL, [None]),
        pytest.param("SIGTERM:430", 143, range(430, 501), marks=pytest.mark.slow),
        ("SIGINT:430", 130, range(430, 501)),
    ],
)
def test_a_signalled_run_resumes_bit_for_bit(unbroken, tmp_path, fault, status, saved):
    result = command(*TRAIN, "--out", tmp_path, FAULT=fault)
    assert result.returncode == status
    assert "Traceback" not in result.stderr
    assert saved_step(tmp_path) in saved
    assert main(["train", "--resume", str(tmp_path)]) == 0
    assert outcome(tmp_path) == outcome(unbroken)


def test_a_full_disk_gives_one_line_and_keeps_the_checkpoint(unbroken, tmp_path):
    fl.train("dqn", FAULTY, out=tmp_path, callbacks=lambda p: p.env_steps < 300, **SMALL_DQN)
    result = command(
        "train",
        "--quiet",
        "--resume",
        tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (16_000, 16_000)),
    )
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("fluidrl: error: Cannot write")
    assert saved_step(tmp_path) == 300
    assert not list(tmp_path.rglob("*partial"))
    assert outcome(fl.resume(tmp_path)) == outcome(unbroken)


def test_a_warm_run_is_silent_and_imports_nothing_heavy(unbroken, tmp_path):
    code = "import sys; from fluidrl.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    result = python("-c", code, *TRAIN, "--quiet", "--backend=native", cwd=tmp_path)
    assert result.stderr == ""
    assert not {"paddle", "matplotlib", "tqdm"} & set(result.stdout.split())
    assert (tmp_path / "runs" / "dqn-run_support-Faulty-v0-1" / "summary.json").exists()


def test_an_export_scores_as_its_run_does_in_a_fresh_process(unbroken, tmp_path):
    assert main(["export", str(unbroken), "--format", "paddle", "--out", str(tmp_path)]) == 0
    result = command("evaluate", tmp_path, "--episodes", 5, "--seed", 3, "--json")
    assert result.stderr == ""
    expected = fl.evaluate(unbroken, episodes=5, seed=3)
    assert json.loads(result.stdout) == {**expected.to_mapping(), "checkpoint": None}


def test_list_and_plot(unbroken, tmp_path, capsys):
    assert main(["list"]) == 0
    assert {"dqn", "pg", "CartPole-v1,"} <= set(capsys.readouterr().out.split())
    assert main(["list", "dqn", "ALE/Pong-v5"]) == 0
    assert tomllib.loads(capsys.readouterr().out)["settings"]["frame_stack"] == 4
    assert main(["plot", str(unbroken), "--out", str(tmp_path / "a.png")]) == 0
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "'train'"),
        ("train", "Name an"),
        ("train dqm CartPole-v1", "'dqn'"),
        ("train dqn CartPol-v1", "'CartPole-v1'"),
        ("train dqn CartPole-v1 --set learning_rat=1", "'learning_rate'"),
        ("train dqn CartPole-v1 --set gamma", "key=value"),
        ("train dqn CartPole-v1 --steps 1.5", "--steps"),
        ("train dqn CartPole-v1 --steps 1e13 --set buffer_size=1e13", "memory"),
        ("train dqn Pendulum-v1", "Box"),
        ("train --config missing.toml", "missing.toml"),
        ("train --resume missing", "does not exist"),
        ("evaluate .", "not a run folder"),
        ("export missing --out x", "does not exist"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(line, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    try:
        status = main(line.split())
    except SystemExit as stop:
        status = stop.code
    (error,) = capsys.readouterr().err.splitlines()
    assert status and message in error
    assert not list(tmp_path.iterdir())


def test_native_without_a_compiler_leaves_no_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CC", "no-such-compiler")
    out = tmp_path / "run"
    assert main(["train", "dqn", "CartPole-v1", "--backend", "native", "--out", str(out)]) == 1
    assert "No C compiler" in capsys.readouterr().err
    assert not out.exists()
