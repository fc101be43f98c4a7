"""Fetching, compiling, threads and forks."""

import gc
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from program_support import assert_close, normal, run, weight

import fluidrl as fl
from fluidrl import layers
from fluidrl.errors import FeedError, SettingsError


def doubling():
    w = weight([2.0])
    with fl.program_guard(fl.Program()) as program:
        y = layers.elementwise_mul(layers.data("x", [3]), w, name="y")
    return program, y, w


def test_results_are_fresh_arrays(backend):
    program, y, w = doubling()
    x, fetch_list = np.ones((2, 3), "float32"), [y, "y", "x", w]
    earlier = [run(program, {"x": x}, fetch_list) for _ in range(3)]
    run(program, {"x": x * 5}, fetch_list)
    arrays = [x, w.array, *(array for results in earlier for array in results)]
    for index, array in enumerate(arrays):
        assert array.flags.writeable
        assert not any(np.shares_memory(array, other) for other in arrays[:index])
    assert all([a.mean() for a in results] == [2, 2, 1, 2] for results in earlier)


def test_a_program_can_grow_after_it_has_run(backend):
    program, y, w = doubling()
    feed = {"x": np.ones((1, 3))}
    run(program, feed, [y])
    with fl.program_guard(program):
        layers.assign(w + 1, w)
    assert [run(program, feed, [y])[0].mean() for _ in range(2)] == [2, 3]


def test_compile_gives_what_run_accepts(backend):
    program, y, _ = doubling()
    compiled = fl.compile(program)
    assert (compiled.backend, compiled.fallback_reason) == (backend, None)
    assert str(compiled).startswith(f"back end: {backend}\n")
    assert run(compiled, {"x": [[1, 2, 3]]}, [y])[0].tolist() == [[2, 4, 6]]


def test_an_empty_program_runs(backend):
    assert fl.Executor().run(fl.Program()) == []


def test_mistakes_in_a_call_are_named(backend):
    (program, y, _), (_, stranger, _) = doubling(), doubling()
    feed = {"x": np.ones((1, 3), "float32")}
    run(program, feed, [y])
    for arguments, message in [
        ((program, feed, ["yy"]), "Did you mean 'y'"),
        ((program, feed, [stranger]), "not part of this program"),
        ((program, feed, [feed["x"]]), "variables or their names"),
        ((program, [feed["x"]], [y]), "must be a dict"),
        ((None, feed, [y]), "Expected a Program"),
    ]:
        with pytest.raises(FeedError, match=message):
            fl.Executor().run(*arguments)
    with pytest.raises(SettingsError, match="Did you mean 'native'"):
        fl.Executor("natvie")


def test_threads_share_one_program(backend):
    w = weight(normal(64, 64) / 8)
    with fl.program_guard(fl.Program()) as program:
        y = layers.tanh(layers.data("x", [64]) @ w) @ w
    executor = fl.Executor()

    def work(seed):
        for step in range(100):
            x = normal(1 + (seed * 37 + step // 10 * 50) % 300, 64, seed=seed)
            expected = np.tanh(x @ w.array) @ w.array
            assert_close(executor.run(program, {"x": x}, [y])[0], expected, 1e-4)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_threads_build_and_train_programs_of_their_own(backend):
    def work(goal):
        w = weight([0.0])
        with fl.program_guard(fl.Program()) as program:
            fl.optimizer.SGD(0.25).minimize((w - layers.data("goal", [])) ** 2)
        for _ in range(50):
            run(program, {"goal": [goal]})
        return w.numpy()[0]

    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(work, range(4))), [0, 1, 2, 3])


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_forked_child_runs_old_and_new_programs_on_its_own_weights(backend):
    program, y, w = doubling()
    feed = {"x": np.ones((1, 3))}
    run(program, feed, [y])
    others = [doubling() for _ in range(20)]
    assert all(run(other, feed, [result])[0].mean() == 2 for other, result, _ in others)

    def child():
        w.array[...] = 5
        assert run(program, feed, [y])[0].mean() == 5
        fresh, z, _ = doubling()
        assert run(fresh, feed, [z])[0].mean() == 2
        others.clear()
        gc.collect()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(120)
    process.kill()
    assert process.exitcode == 0
    assert run(program, feed, [y])[0].mean() == 2
