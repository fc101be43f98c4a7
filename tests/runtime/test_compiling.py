"""The compiler's cache, and what happens when a program cannot be compiled."""

import contextlib
import errno
import multiprocessing
import os
import shutil
import signal
import sys
import threading
import time
import warnings

import numpy as np
import psutil
import pytest
from program_support import assert_close, normal, run, run_python, weight

import fluidrl as fl
from fluidrl import layers
from fluidrl.backends.native.compilers import find_compiler
from fluidrl.backends.native.toolchain import Recipe, build, foreseeing
from fluidrl.backends.paddle.api import paddle
from fluidrl.backends.runner import compiling
from fluidrl.errors import CompileError
from fluidrl.runtime import FallbackWarning, executor


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache. The parts that all programs share are loaded before the switch."""
    run(*tripling(), "native")
    monkeypatch.setenv("FLUIDRL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(executor, "_reported_fallbacks", set())
    return tmp_path / "cache"


def tripling(function=lambda x: x * 3):
    with fl.program_guard(fl.Program()) as program:
        y = function(layers.data("x", []))
    return program, {"x": [1.0]}, [y]


def test_new_batch_sizes_weights_and_twin_programs_compile_nothing(cache):
    for seed in range(2):
        w = weight(normal(3, 2, seed=seed))
        with fl.program_guard(fl.Program()) as program:
            y = layers.reduce_mean(layers.data("x", [3]) @ w, 0)
        for batch in [*range(1, 80), 1000, 3, 1]:
            x = normal(batch, 3)
            assert_close(run(program, {"x": x}, [y], "native")[0], (x @ w.array).mean(0))
    assert len(list(cache.glob("*.so"))) == 1


def test_programs_that_differ_in_real_numbers_share_their_code_and_keep_their_numbers(cache):
    numbers = [3.0, np.nextafter(np.float32(3), 4), 1.0, -0.5]
    programs = [tripling(lambda x, n=number: x * n + 0.5) for number in numbers]
    for _ in range(2):
        found = [run(*program, "native")[0] for program in programs]
        assert found == [np.float32(number) + np.float32(0.5) for number in numbers]
    assert len(list(cache.glob("*.so"))) == 1


def test_names_never_reach_the_c_source(cache):
    names = ['MARK"); abort(); /*', "MARK */\n#error", "MARK %s {0} $out é \\"]
    with fl.program_guard(fl.Program()) as program:
        ids = layers.data(names[0], [], dtype="int64")
        rows = layers.embedding([2, 3], param_attr=fl.initializer.Constant(2), name=names[1])(ids)
        layers.reduce_mean(rows, name=names[2])
    assert run(program, {names[0]: [0, 1]}, [names[2]], "native")[0] == 2
    (source,) = cache.glob("*.c")
    assert "MARK" not in source.read_text()


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:2000], lambda b: b[::-1]])
def test_a_damaged_library_is_rebuilt(damage, cache, monkeypatch):
    run(*tripling(), "native")
    # Damage a copy: the original is mapped into this process.
    copy = shutil.copytree(cache, cache.with_name("copy"))
    monkeypatch.setenv("FLUIDRL_CACHE", str(copy))
    (library,) = copy.glob("*.so")
    library.write_bytes(damage(library.read_bytes()))
    assert run(*tripling(), "native")[0] == 3


def test_an_unusable_cache_folder_is_left_alone(cache):
    cache.write_text("not a folder")
    assert run(*tripling(), "native")[0] == 3
    assert cache.read_text() == "not a folder"


def test_a_cached_program_runs_without_importing_paddle():
    script = """
import sys, fluidrl as fl
with fl.program_guard(fl.Program()) as program:
    y = fl.layers.data("x", []) * 3
print(fl.Executor("native").run(program, {"x": [1]}, [y])[0], "paddle" in sys.modules)
"""
    run(*tripling(), "native")
    assert run_python("-c", script).stdout == "[3.] False\n"


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a fork is not safe")
def test_a_first_training_run_leaves_paddle_to_a_child_and_gets_the_same_code(tmp_path):
    script = """
import sys, fluidrl as fl
if sys.argv[1] == "itself":
    import fluidrl.backends.paddle.api
fl.train("dqn", "CartPole-v1", out=sys.argv[1], steps=10, hidden_sizes=[5], eval_episodes=1)
print("paddle" in sys.modules)
"""
    cache, code = tmp_path / "cache", {}
    for who in ("child", "itself"):
        done = run_python("-c", script, who, cwd=tmp_path, FLUIDRL_CACHE=cache)
        assert done.stdout.split()[-1] == str(who == "itself")
        programs = [path for path in cache.glob("*.c") if '"program.h"' in path.read_text()]
        code[who] = {path.read_text() for path in programs}
        for path in programs:
            path.unlink()
            path.with_suffix(".so").unlink()
    assert code["child"] == code["itself"] != set()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a fork is not safe")
def test_the_parent_takes_over_where_the_child_fails(tmp_path):
    script = """
import os, sys
from fluidrl.backends.native.toolchain import Recipe, build, foreseeing
parent = os.getpid()
def text(name):
    import httpx
    if name == "second":
        httpx.Headers()
    return f"int {name}_{'parent' if os.getpid() == parent else 'child'};"
recipes = [Recipe(x, lambda x=x: text(x), []) for x in ("first", "second", "third")]
with foreseeing(*(lambda x=x: x for x in recipes), is_complete=True):
    print(*(build(x).with_suffix(".c").read_text() for x in recipes))
"""
    printed = run_python("-c", script, FLUIDRL_CACHE=tmp_path).stdout
    assert printed == "int first_child; int second_parent; int third_parent;\n"


@pytest.mark.parametrize(
    ("compiler", "function", "reason"),
    [
        ("/nonexistent", lambda x: x * 3, "No C compiler"),
        ("false", lambda x: x * 3, "failed"),
        (None, lambda x: layers.paddle_op(paddle.lgamma, x) + 3, "no rule for Paddle's lgamma"),
    ],
)
def test_auto_falls_back_and_says_so_once(compiler, function, reason, cache, monkeypatch):
    if compiler:
        monkeypatch.setenv("CC", compiler)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [run(*tripling(function), "auto")[0] for _ in range(2)] == [3, 3]
        compiled = fl.compile(tripling(function)[0], backend="auto")
    (warning,) = (w for w in caught if w.category is FallbackWarning)
    assert reason in str(warning.message)
    assert compiled.backend == "paddle" and reason in compiled.fallback_reason
    with pytest.raises(CompileError, match=reason):
        run(*tripling(function), "native")


def test_a_warm_cache_needs_no_compiler(cache, monkeypatch):
    run(*tripling(), "native")
    monkeypatch.setenv("CC", "/nonexistent")
    assert run(*tripling(), "native")[0] == 3
    with pytest.raises(CompileError, match=r"fluidrl\[compiler\]"):
        run(*tripling(lambda x: x + 3), "native")


@pytest.mark.parametrize(("flags", "libraries"), [("", 1), ("-march=native", 2)])
def test_only_a_native_build_is_tied_to_its_processor(flags, libraries, cache, monkeypatch):
    monkeypatch.setenv("FLUIDRL_CFLAGS", flags)
    for processor in ("one", "another"):
        monkeypatch.setattr("fluidrl.backends.native.cache._processor", processor.split)
        run(*tripling(), "native")
    assert len(list(cache.glob("*.so"))) == libraries


def test_a_full_cache_folder_costs_only_the_caching(cache, monkeypatch):
    def full(_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr("os.fsync", full)
    assert run(*tripling(), "native")[0] == 3 and not list(cache.iterdir())


def test_paddle_is_imported_without_a_home_folder():
    script = "import os, fluidrl.backends.paddle.api; print(os.environ['HOME'])"
    assert run_python("-c", script, HOME=os.devnull).stdout.strip() == os.devnull


def test_an_interrupt_ends_the_compiler_and_its_children(cache, tmp_path, monkeypatch):
    compiler, noted = tmp_path / "slow", tmp_path / "child"
    compiler.write_text(
        f"#!/bin/sh\nsleep 60 &\necho $! > {noted}\nsleep 0.3; kill -USR1 $PPID\nwait\n"
    )
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            build(Recipe("slow", str, []))
    finally:
        signal.signal(signal.SIGUSR1, before)
    with contextlib.suppress(psutil.NoSuchProcess):
        child = psutil.Process(int(noted.read_text()))
        assert not psutil.wait_procs([child], timeout=0.5)[1] or child.status() == "zombie"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_that_is_forked_during_a_compile_can_compile(cache):
    began = threading.Event()

    def compile_slowly():
        with compiling:
            began.set()
            time.sleep(0.2)

    threading.Thread(target=compile_slowly).start()
    began.wait()
    child = multiprocessing.get_context("fork").Process(target=run, args=(*tripling(), "native"))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_foreseen_libraries_are_built_only_beside_one_that_is_missing(cache):
    def recipe(name):
        return Recipe(name, lambda: f"int {name};", [])

    with foreseeing(lambda: recipe("second"), lambda: Recipe("bad", lambda: "not C", [])):
        build(recipe("first"))
    with foreseeing(lambda: recipe("third")):
        build(recipe("first"))
    assert {path.read_text() for path in cache.glob("*.c")} == {"int first;", "int second;"}


def test_the_compiler_extra_is_used_where_there_is_no_other(cache, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", "")
    assert find_compiler()[0].endswith("zig")
    assert run(*tripling(), "native")[0] == 3
