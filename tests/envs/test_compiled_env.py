"""Simulators in C and for Numba, as Gymnasium environments and inside a loop."""

import copy
import ctypes
import functools
import pickle
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.wrappers import TimeLimit, TransformReward
from hypothesis import given
from hypothesis import strategies as st
from program_support import assert_same, run_manual_page

import fluidrl as fl
from fluidrl.envs.machine_code import CSource
from fluidrl.errors import (
    BuildError,
    CompileError,
    FeedError,
    MissingExtraError,
    SettingsError,
    StorageError,
    TrainingError,
)
from fluidrl.stepping import playing as evaluation
from fluidrl.storage import read_archive, write_archive

ROOT = Path(__file__).parents[2]
WALK = ROOT / "tests" / "simulators.c"
WALK_FORMS = {
    "observation_space": Discrete(5, start=-2),
    "action_space": Discrete(3, start=-1),
    "state": [("cell", "int32"), ("steps", "int32"), ("spent", float)],
    "uniforms": 1,
    "info": ["spent"],
    "masked": True,
    "max_episode_steps": 6,
}
PLAIN = {"observation_space": Box(-9, 9, (2,)), "action_space": Discrete(2), "state": 1}


def walk(fault=0, when=0, **changes):
    params = {"tolls": [0.125, 0.5], "fault": fault, "when": when}
    return fl.CompiledEnv.from_c(WALK, params=params, **WALK_FORMS | changes)


@functools.cache
def example(language):
    if language == "numba":
        pytest.importorskip("numba")
    return runpy.run_path(str(ROOT / "examples" / f"dock_{language}.py"))["dock"]


@pytest.fixture(params=["c", "numba"])
def dock(request):
    return example(request.param)


@pytest.fixture
def numba():
    return pytest.importorskip("numba")


def looping(env, actions, info=(), seed=0, **options):
    """A loop in which each environment repeats its action, and the list of its steps."""
    steps = []

    def build(loop):
        step = loop.step(loop.keep("action", np.array(actions)))
        seen = step | {entry[0]: step.info(*entry) for entry in info}
        loop.call(
            lambda *arrays: steps.append(dict(zip(seen, arrays, strict=True))), *seen.values()
        )

    if callable(env):
        options["num_envs"] = len(actions)
    agent = SimpleNamespace(executor=fl.Executor("native"))
    return fl.Loop(agent, env, steps=120 * len(actions), seed=seed, build=build, **options), steps


def looped(*arguments, **options):
    loop, steps = looping(*arguments, **options)
    with loop:
        loop.advance()
    return {name: np.array([step[name] for step in steps]) for name in steps[0]}


class DockByHand:
    def __init__(self, generator):
        self.generator = generator
        self.reset()

    def reset(self):
        uniform, _ = self.generator.random(), self.generator.standard_normal()
        self.x, self.speed, self.steps = 2 * uniform - 1, 0.0, 0

    def seen(self):
        return np.float32([self.x, self.speed])

    def step(self, action):
        _, normal = self.generator.random(), self.generator.standard_normal()
        push = np.clip(float(action[0]), -1, 1)
        self.speed += 0.1 * push + 0.02 * normal
        self.x, self.steps = self.x + 0.1 * self.speed, self.steps + 1
        docked = abs(self.x) < 0.05 and abs(self.speed) < 0.1
        return self.seen(), -abs(self.x), docked, self.steps >= 100, {"cost": push * push}


@pytest.mark.parametrize("in_c", [True, False])
def test_a_loop_takes_the_steps_that_numpy_does(dock, in_c):
    actions = np.float32([[0], [0.01], [-3], [0], [0], [-0.02]])
    rows = looped(dock, actions, [("cost", (), "float64")], seed=5, in_c=in_c)
    generator = np.random.default_rng(np.random.SeedSequence(5, spawn_key=(0x51A,)))
    boats = [DockByHand(generator) for _ in actions]
    for now in range(120):
        for env, boat in enumerate(boats):
            before = boat.seen()
            after, reward, terminated, truncated, info = boat.step(actions[env])
            expected = [before, after, np.float32(reward), terminated, truncated, info["cost"]]
            names = "obs", "next_obs", "reward", "terminated", "truncated", "cost"
            assert_same([rows[name][now, env] for name in names], expected)
            if terminated or truncated:
                boat.reset()
    assert rows["terminated"].any() and rows["truncated"].any()


@given(seed=st.integers(0, 2**40), pushes=st.lists(st.floats(-2, 2, width=32), max_size=20))
def test_gymnasiums_methods_take_the_steps_that_numpy_does(dock, seed, pushes):
    env, boat = dock(), DockByHand(np.random.default_rng(seed))
    assert_same([env.reset(seed=seed)[0]], [boat.seen()])
    for push in pushes:
        found, expected = env.step([push]), boat.step([push])
        assert np.array_equal(found[0], expected[0]) and found[1:] == expected[1:]
    assert (env.state["x"], env.state["speed"]) == (boat.x, boat.speed)


@pytest.mark.parametrize(
    "options",
    [{}, {"in_c": False}, {"env": lambda: gym.Wrapper(walk())}, {"env_processes": 2}],
    ids=["c", "twin", "wrapped", "processes"],
)
def test_discrete_steps_masks_and_flags_are_those_worked_by_hand(options):
    moves = np.array([1, 0, -1])
    rows = looped(**{"env": walk} | options, actions=moves, info=[("spent",)])
    elapsed, starts = np.zeros(3, int), set()
    for now in range(120):
        step = {name: array[now] for name, array in rows.items()}
        starts |= set(step["obs"][elapsed == 0].tolist())
        elapsed += 1
        cell, spent = np.maximum(step["obs"] + moves, -2), elapsed * [0.5, 0.125, 0.125]
        assert np.array_equal(step["next_obs"], cell) and np.array_equal(step["spent"], spent)
        assert np.array_equal(step["action_mask"][:, 0], step["obs"] > -2)
        assert step["next_action_mask"].tolist() == [[x > -2, 1, 1] for x in cell]
        assert np.array_equal(step["terminated"], cell == 2)
        assert np.array_equal(step["truncated"], (spent > 1) | (elapsed == 6))
        elapsed[step["ended"]] = 0
    assert starts == {-1, 0, 1} and len(np.unique(rows["reward"])) == 360


@pytest.mark.filterwarnings("ignore:.*(infinity|not having a spec)")
def test_gymnasiums_checker_passes(dock):
    check_env(dock())
    check_env(walk())


def test_no_node_of_a_built_in_agent_runs_in_python(dock):
    env = dock()
    agent = fl.agents.PPOAgent(env.observation_space, env.action_space, backend="native")
    text = str(fl.Loop(agent, dock, steps=100, num_envs=8))
    assert "in C" in text and "step the simulators" in text and "Python" not in text


def test_what_could_change_a_step_is_called_in_python():
    class Overriding(fl.CompiledEnv):
        def step(self, action):
            return super().step(action)

    params = {"tolls": [0, 0], "fault": 0, "when": 0}
    negated = TransformReward(walk(), lambda reward: -reward)
    for env in (negated, Overriding.from_c(WALK, params=params, **WALK_FORMS)):
        assert "step the environments  [Python]" in str(looping(env, [0])[0])
    assert (looped(negated, [0])["reward"] < 0).all()


@pytest.mark.parametrize(("own", "outer", "length"), [(6, 4, 4), (3, 4, 3), (None, 5, 5)])
def test_the_tightest_time_limit_holds(own, outer, length):
    loop, steps = looping(TimeLimit(walk(max_episode_steps=own), outer), [0])
    loop.advance(20)
    assert "step the simulators" in str(loop)
    assert [x["truncated"][0] for x in steps] == [n % length == 0 for n in range(1, 21)]


def test_evaluation_does_not_probe_a_simulator_that_has_a_time_limit(monkeypatch):
    def stay(observations, **_):
        return np.zeros(len(observations), int)

    monkeypatch.setattr(evaluation, "ENDLESS_STEPS", 2)
    monkeypatch.setattr(evaluation, "_LONGEST_EPISODE", 4)
    assert evaluation.run_episodes(stay, walk, 1, seed=0)[0].length == 6


def test_copies_go_on_alike_and_apart(dock):
    env = dock()
    env.reset(seed=1), env.step([0.5])
    env.params.wind = 0.5
    copies = [copy.deepcopy(env), pickle.loads(cloudpickle.dumps(env))]
    expected = env.step([1])
    for other in copies:
        assert data_equivalence(other.step([1]), expected, exact=True)
        other.params.wind, speed = 0, other.state["speed"]
        other.step([0])
        assert other.state["speed"] == speed and env.params.wind == 0.5


def test_a_parameter_holds_from_the_next_step_of_a_running_loop():
    env = walk()
    loop, steps = looping(env, [0], [("spent",)])
    loop.advance(1)
    env.params.tolls = [0.25, 9]
    loop.advance(2)
    assert [step["spent"][0] for step in steps] == [0.125, 0.375]
    with pytest.raises(SettingsError, match="Did you mean 'tolls'"):
        env.params.toll = 1


def test_info_is_defaulted_or_refused():
    assert (looped(walk, [0], [("absent", (), "int64", 7)])["absent"] == 7).all()
    for entry, cause in [
        (("spend",), "Did you mean 'spent'"),
        (("spent", (), "int64"), "does not fit int64"),
        (("spent", (2,)), "of shape"),
        (("action_mask", (3,), "float32", 1), "next_action_mask"),
    ]:
        with pytest.raises(BuildError, match=cause):
            looping(walk, [0], [entry])


def test_a_saved_loop_goes_on_exactly_and_a_misfit_changes_nothing(tmp_path):
    unbroken, expected = looping(walk, [1, 0, -1], [("spent",)])
    unbroken.advance(12)
    write_archive(tmp_path / "state", unbroken.get_state(), "loop", 1)
    unbroken.advance()
    resumed, steps = looping(walk, [1, 0, -1], [("spent",)], seed=9, in_c=False)
    resumed.set_state(read_archive(tmp_path / "state", "loop", 1))
    for other, cause in [(lambda: gym.Wrapper(walk()), "wrappers"), (lambda: walk(state=3), "24")]:
        with pytest.raises(StorageError, match=cause):
            resumed.set_state(looping(other, [1, 0, -1])[0].get_state())
    resumed.advance()
    assert data_equivalence(steps, expected[4:], exact=True)


def test_a_resumed_run_has_the_bits_of_an_unbroken_one(dock, tmp_path):
    options = {"steps": 6_000, "num_envs": 8, "log_every": 1_000, "quiet": True, "seed": 0}
    whole = fl.train("ppo", dock, out=tmp_path / "whole", **options)
    stopped = []

    def stop(progress):
        stopped.append(progress.env_steps)
        return progress.env_steps < 3_000

    fl.train("ppo", dock, out=tmp_path / "cut", callbacks=stop, **options)
    resumed = fl.resume(tmp_path / "cut", dock, quiet=True)
    assert stopped[-1] < 4_000
    assert data_equivalence(resumed.agent.get_weights(), whole.agent.get_weights(), exact=True)


FAULTS = {
    1: r"step\(\) returned the code 7",
    2: r"step\(\) did not write obs\[0\]",
    3: "did not write reward",
    4: "did not write spent",
    5: "a flag is a double",
    6: r"obs\[0\] = 3, which is not in Discrete",
    7: "wrote past the 16 bytes of state",
    8: "wrote past the 8 bytes of obs",
    9: "wrote past the 32 bytes of out",
    10: "wrote past the 3 bytes of mask",
    11: "spent = 1e.39, which is not finite",
    12: "did not write reward, or made it NaN",
    13: "allows no action",
}


@pytest.mark.parametrize("path", ["c", "twin", "wrapped"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_stops_the_run_at_its_step_which_is_taken_once(fault, path):
    library = CSource.read(WALK).function("sim_step")._objects["0"]
    calls = ctypes.c_int64.in_dll(library, "calls")
    env, calls.value = walk(fault, when=3), 0
    loop, steps = looping(gym.Wrapper(env) if path == "wrapped" else env, [0], in_c=path == "c")
    with pytest.raises(TrainingError, match=f"at step 3: .*{FAULTS[fault]}"):
        loop.advance()
    assert (len(steps), calls.value) == (2, 3)


@pytest.mark.parametrize("in_c", [True, False])
@pytest.mark.parametrize(("fault", "cause"), [(20, "returned the code -4"), (21, "did not write")])
def test_a_faulty_reset_stops_the_run(fault, cause, in_c):
    with pytest.raises(TrainingError, match=rf"at step 0: reset\(\) {cause}"):
        looping(walk(fault), [0])
    env = walk()
    loop, _ = looping(env, [0], in_c=in_c)
    env.params.fault = fault
    with pytest.raises(TrainingError, match=rf"at step 6: reset\(\) {cause}"):
        loop.advance()


def test_a_bad_action_never_reaches_the_simulator():
    env, boat = walk(1, when=2), example("c")()
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    env.reset(seed=0), boat.reset(seed=0)
    for each, actions in [(env, (2, -2, 0.5, [0], "1", None)), (boat, ([np.nan], 0.5, [[0], 1]))]:
        for action in actions:
            with pytest.raises(FeedError, match="is not in"):
                each.step(action)
    with pytest.raises(TrainingError, match="action 2 is out of range"):
        looped(walk, [2])
    assert env.state["steps"] == 0 and env.step(0)[4]["spent"] == 0.125
    with pytest.raises(FeedError, match="code 7"):
        env.step(0)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    with pytest.raises(SettingsError, match="no options"):
        env.reset(options={"fault": 0})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"observation_space": Box(0, 1, (1,), np.float64)}, "float32 or uint8, not Box"),
        ({"observation_space": Dict(x=Discrete(2))}, "writes one array"),
        ({"action_space": MultiBinary(2), "masked": False}, "actions are Discrete"),
        ({"action_space": Box(0, 3, (1,), np.int64), "masked": False}, "float32 or float64"),
        ({"action_space": Box(0, 1, (1,))}, "A mask needs"),
        *(({"state": x}, "state must be") for x in (0, True, 1.5, None, "x", [("x", object)])),
        *(({"info": x}, "info must be") for x in ("cost", ["a", "a"], ["reward"], [1], {"a"})),
        ({"normals": -1}, "normals must be"),
        ({"max_episode_steps": 0}, "max_episode_steps must be"),
    ],
)
def test_a_wrong_description_is_refused(changes, cause):
    with pytest.raises((BuildError, SettingsError), match=cause):
        walk(**changes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "Cannot read"),
        ("\nint sim_reset(", r"mine\.c:2"),
        ("int reset(void) { return 0; }", "must define sim_reset"),
        ("int absent(void); int sim_reset(void) { return absent(); }", "absent"),
        ('#include "mine.h"', "compiles one file alone"),
    ],
)
def test_a_wrong_c_file_is_refused(text, cause, tmp_path):
    if text:
        (tmp_path / "mine.c").write_text(text)
    with pytest.raises((BuildError, CompileError), match=cause):
        fl.CompiledEnv.from_c(tmp_path / "mine.c", **PLAIN)


def test_the_functions_of_a_library_can_be_given():
    reset, step = (CSource.read(WALK).function(x) for x in ("sim_reset", "sim_step"))
    forms = WALK_FORMS | {"params": {"tolls": [0.125, 0.5], "fault": 0, "when": 0}}
    by_address = ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.cast(step, ctypes.c_void_p).value)
    env = fl.CompiledEnv(reset, by_address, **forms)
    assert data_equivalence(looped(copy.deepcopy(env), [1]), looped(walk, [1]), exact=True)
    with pytest.raises(TypeError, match="function that loads the library"):
        pickle.dumps(env)
    for wrong, cause in [
        (ctypes.CFUNCTYPE(ctypes.c_int)(), "null pointer"),
        (ctypes.CFUNCTYPE(None)(), "must return an int"),
        (ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(), "must take"),
        (1234, "must be a ctypes function"),
    ]:
        with pytest.raises(BuildError, match=cause):
            fl.CompiledEnv(reset, wrong, **forms)


def paint_reset(state, params, noise, obs, mask):
    mask[:] = True


def paint_step(state, params, noise, action, obs, out, mask):
    state[0] += 1
    obs[action[0], action[1]] = 200 + state[0]
    obs[0, int(state[0]) % 3] = 9
    mask[1:] = True
    out.reward = 1


def test_numba_takes_an_array_state_images_and_several_choices(numba):
    forms = {"observation_space": Box(0, 255, (2, 3), np.uint8), "state": 1, "masked": True}
    env = fl.CompiledEnv(paint_reset, paint_step, action_space=MultiDiscrete([2, 3]), **forms)
    for each in (env, gym.Wrapper(env)):
        loop, steps = looping(each, [[1, 2]])
        loop.advance(2)
        pictures = [step["next_obs"][0].tolist() for step in steps]
        assert pictures == [[[0, 9, 0], [0, 0, 201]], [[0, 0, 9], [0, 0, 202]]]
        assert steps[1]["action_mask"].tolist() == [[0, 1, 1, 1, 1]]
    assert env.state.tolist() == [2]


def still_reset(state, params, noise, obs):
    obs[:] = 0


def failing_step(state, params, noise, action, obs, out):
    state[0] += 1
    fault = params.fault if state[0] == 2 else 0
    obs[: 1 if fault == 4 else 2], out.reward = 0, 0
    if fault == 1:
        raise ValueError("the mast broke")
    if fault == 2:
        out.reward = state[1]
    if fault == 3:
        return -5


@pytest.mark.parametrize("in_c", [True, False])
@pytest.mark.parametrize(
    ("fault", "cause", "printed"),
    [
        (1, "raised an exception", [ValueError]),
        (2, "raised an exception", [IndexError]),
        (3, "returned the code -5", []),
        (4, r"did not write obs\[1\]", []),
    ],
)
def test_numba_swallows_nothing(numba, monkeypatch, fault, cause, printed, in_c):
    seen = []
    monkeypatch.setattr(sys, "unraisablehook", lambda raised: seen.append(raised.exc_type))
    env = fl.CompiledEnv(still_reset, failing_step, params={"fault": fault}, **PLAIN)
    with pytest.raises(TrainingError, match=rf"at step 2: step\(\) {cause}"):
        looped(env, [0], in_c=in_c)
    assert seen == printed


def test_a_function_that_numba_has_compiled_keeps_its_options(numba):
    @numba.njit(error_model="numpy")
    def reset(state, params, noise, obs):
        obs[:] = min(1 / state[0], 5)

    env = fl.CompiledEnv(reset, failing_step, params={"fault": 0}, **PLAIN)
    assert env.reset()[0].tolist() == [5, 5]


def test_a_wrong_function_for_numba_is_refused(numba):
    for reset, cause in [
        (lambda state, obs: None, r"reset must take \(state, params, noise, obs\)"),
        (lambda state, params, noise, obs: 0.5, "returns nothing or a whole error code"),
        (lambda state, params, noise, obs: params.absent, "the field 'absent'"),
        (lambda state, params, noise, obs: Path(), "(?s)cannot compile reset.*Path"),
        (numba.cfunc("intc()")(lambda: 0), "returns 0 after an exception"),
    ]:
        with pytest.raises((BuildError, CompileError), match=cause):
            fl.CompiledEnv(reset, failing_step, **PLAIN)


def test_numba_is_an_extra_that_c_does_without(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    assert walk().reset(seed=0)[0] in (-1, 0, 1)
    with pytest.raises(MissingExtraError, match=r"\[numba\]"):
        fl.CompiledEnv(lambda state, params, noise, obs: None, failing_step, **PLAIN)


@pytest.mark.slow
@pytest.mark.parametrize("language", ["c", "numba"])
def test_the_examples_learn(language, tmp_path, monkeypatch, capsys):
    example(language)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["dock"])
    runpy.run_path(str(ROOT / "examples" / f"dock_{language}.py"), run_name="__main__")
    # Never pushing scores about -60.
    assert float(capsys.readouterr().out.split()[-1]) > -8


def test_the_code_in_the_manual_runs(numba, tmp_path):
    page = (ROOT / "docs" / "simulators.md").read_text()
    (tmp_path / "dock.c").write_text(page.split("```c\n")[1].split("```")[0])
    run_manual_page("simulators.md", tmp_path)
