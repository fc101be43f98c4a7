"""The manual's code runs, and what is written from the code is up to date."""

import re

import pytest
from export_support import documented, run_c
from own_agent_support import example
from program_support import assert_close, blocks_of, normal, run, run_manual_page, run_python
from run_support import TESTS

import fluidrl as fl

ROOT = TESTS.parent


def test_the_reference_is_up_to_date():
    assert run_python(ROOT / "tools/write_reference.py", "--check").stderr == ""


def test_the_tutorial_on_agents_learns_and_names_its_outputs(tmp_path):
    score, names, _ = run_manual_page("own-agent.md", tmp_path).stdout.splitlines()
    assert float(score) > 100 and names == "['push', 'q_values']"


def test_the_first_tutorial_runs_on_a_twentieth_of_its_steps(tmp_path):
    code = "".join(blocks_of("tutorial.md"))
    code = re.sub(r"(steps|eval_every)=([\d_]+)", r"\1=\2 // 20", code).replace('"0-4"', '"0-1"')
    printed = run_python("-c", code.replace("trials=8", "trials=1"), cwd=tmp_path).stdout
    scores = dict(re.findall(r"(longer|export): (\S+)", printed))
    assert "Tank: no problems" in printed
    assert float(scores["export"]) == pytest.approx(float(scores["longer"]), rel=1e-4)


@pytest.mark.slow
def test_the_first_tutorial_ends_with_a_controller_that_heats_at_night(tmp_path):
    printed = run_manual_page("tutorial.md", tmp_path).stdout
    scores = {x: float(y) for x, y in re.findall(r"(thermostat|export): (\S+)", printed)}
    assert scores["export"] > scores["thermostat"] + 8
    main = documented("tutorial.md", "c", "main")
    night, evening = map(float, run_c(main, [tmp_path / "controller"], tmp_path).split())
    assert night > 0.5 and evening < 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", ["experiments.md", "from-sb3.md", "training.md", "channel-allocation.md"]
)
def test_a_guides_code_runs(page, tmp_path):
    assert run_manual_page(page, tmp_path).stdout


def test_the_page_on_modes_learns_from_the_logits_that_would_act(monkeypatch):
    program, names = fl.Program(), {}
    with monkeypatch.context() as patch:
        patch.setattr(fl, "Program", lambda: program)
        exec(*blocks_of("modes.md"), names)
    feed = {"obs": 5 + normal(6, 4), "act": [0, 1] * 3, "advantage": [1.0] * 6}
    acting, learning = (
        run(x, feed, [names["logits"]], "native")[0] for x in (program.clone(True), program)
    )
    assert_close(learning, acting)


def test_the_page_on_loops_trains_the_examples_agent(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    declaring, advancing = blocks_of("loop.md")
    names = example("cartpole_dqn.py")
    whole = names["CartAgent"]
    # The page leaves out the programs.
    declaring = declaring.replace("def build_program(self): ...", "build_program = programs")
    names["programs"] = whole.build_program
    exec(declaring.replace('-v1")', '-v1", steps=2_000)'), names)
    assert names["run"].summary["updates"] == 1_001
    exec(advancing, names | {"agent": whole(names["DoubleDQN"](names["QNet"](2)))})
    assert re.search(r"^10000 \d+ {'loss': \d", capsys.readouterr().out, re.M)


@pytest.mark.slow
def test_the_page_on_several_agents_plays_its_export(tmp_path):
    pytest.importorskip("mpe2")
    trained = fl.train(
        "maddpg", "simple_spread_v4", out=tmp_path / "run", steps=50, eval_episodes=1
    )
    fl.export(trained, tmp_path / "policy")
    script = blocks_of("multi-agent.md")[0] + "print(*actions)"
    assert run_python("-c", script, cwd=tmp_path).stdout == "agent_0 agent_1 agent_2\n"


@pytest.mark.slow
def test_the_example_study_gives_a_table_and_a_plot(tmp_path):
    assert "epochs=10" in run_python(ROOT / "examples/study.py", tmp_path).stdout
    assert (tmp_path / "curves.png").exists()
