"""`fluidrl legacy`, the import hook, and whole old programs."""

import re
from pathlib import Path

import pytest
from legacy_support import LEGACY, python, run

EXAMPLES = Path(__file__).parents[2] / "examples" / "legacy"


@pytest.mark.parametrize(
    "ending",
    ["pass", "sys.exit(3)", "sys.exit('why')", "sibling.fail()", "raise KeyboardInterrupt", "1 +"],
)
def test_a_script_runs_as_under_python(tmp_path, ending):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/sibling.py").write_text("def fail():\n    open('absent')\n")
    (tmp_path / "app/main.py").write_text(
        "import atexit, pickle, sys, sibling\n"
        "class Mine: pass\n"
        "atexit.register(lambda: print(pickle.dumps(Mine)))\n"
        f"print(__name__, __file__, __spec__, sys.argv, sys.path)\n{ending}\n"
    )
    words = ("app/main.py", "--help", "--backend", "x", "--", "-m", "")
    assert python(*LEGACY, *words, cwd=tmp_path) == python(*words, cwd=tmp_path)


def test_options_modules_and_a_missing_script(tmp_path):
    (tmp_path / "mine.py").write_text("import os, gym; print(os.environ['FLUIDRL_BACKEND'])")
    assert python(*LEGACY, "--backend", "paddle", "-m", "mine", cwd=tmp_path) == (0, "paddle\n", "")
    code, _, errors = python(*LEGACY, "absent.py", cwd=tmp_path)
    assert code == 2 and re.fullmatch(r".*absent.py: No such file or directory.\n", errors)


def test_a_spawned_child_has_the_old_names(tmp_path):
    source = """
        import multiprocessing, gym
        def actions(name):
            return gym.make(name).action_space.n
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(actions, ["MountainCar-v0"]))
    """
    assert run(tmp_path, source, *LEGACY) == ["[3]"]


def test_nothing_changes_before_install_and_paddle_loads_late(tmp_path):
    source = """
        import sys, numpy as np, fluidrl.legacy.parl, fluidrl.legacy.gym
        print(hasattr(np, "float"), {"gym", "parl", "paddle"} & set(sys.modules))
        fluidrl.legacy.install(), fluidrl.legacy.install()
        import paddle, parl.layers, paddle.fluid as fluid
        from paddle.fluid.io import save_params
        from gym.spaces.box import Box
        paddle.enable_static()
        print(np.float, parl is fluidrl.legacy.parl, "paddle.base" in sys.modules)
        y = fluid.layers.data("x", [1]) * 2
        executor = fluid.Executor(fluid.CPUPlace())
        executor.native = fluidrl.Executor("paddle")
        print(executor.run(feed={"x": np.ones((1, 1), "float32")}, fetch_list=[y])[0].tolist())
        print(paddle.fluid is fluid, paddle.in_dynamic_mode(), paddle.nn.Linear.__name__)
    """
    lines = ["False set()", "<class 'float'> True False", "[[2.0]]", "True False Linear"]
    assert run(tmp_path, source) == lines


def test_an_unsupported_name_is_named_with_the_way_forward(tmp_path):
    source = """
        import gym, parl
        for line in (
            "gym.wrappers.Nothing", "from gym.wrappers import Nothing", "from parl import nothing",
            "import parl.utils.nothing", "from paddle.fluid.io import save",
        ):
            kind = "ImportError" if "import" in line else "AttributeError"
            exec(f"try: {line}\\nexcept {kind} as error: print(error)")
        assert not hasattr(parl, "nothing")
    """
    names = ["gym.wrappers.Nothing"] * 2 + ["parl.nothing", "utils.nothing", "fluid.io.save"]
    for name, line in zip(names, run(tmp_path, source, *LEGACY), strict=True):
        assert f"{name} is not supported" in line and "docs/migration.md" in line


def train(name, *words):
    code, output, errors = python(*LEGACY, EXAMPLES / f"{name}.py", *words)
    assert (code, errors) == (0, "")
    assert "nan" not in output
    updates, best = re.search(r"updates (\d+) best return (\S+)", output).groups()
    return int(updates), float(best)


# For each program, a return that random play is far from.
GOALS = {"dqn": 150, "policy_gradient": 150, "ddpg": -400, "conv_dqn": 0.8, "prioritized_dqn": 150}
SLOW = ("conv_dqn", "prioritized_dqn")


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x in SLOW)) for x in GOALS]
)
def test_old_programs_run(name):
    assert train(name, "--steps", 450, "--episodes", 1)[0] > 1


@pytest.mark.slow
@pytest.mark.parametrize("name", GOALS)
def test_old_programs_learn(name):
    assert train(name, "--episodes", 10)[1] >= GOALS[name]
