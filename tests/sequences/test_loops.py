import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from program_support import assert_close, normal, run, weight
from sequence_support import assert_finite_differences, by_sequence, ragged, sequences, wiggle

import fluidrl as fl
from fluidrl import layers as L
from fluidrl.errors import BuildError, FeedError

W = normal(3, 3, seed=9).astype(float) / 2


def nested(x, y, h, matrix):
    """Each step reads y backwards in a loop of its own, and wears down a ragged memory."""
    rnn = L.DynamicRNN()
    with rnn.block():
        row, source = rnn.step_input(x), rnn.static_input(y)
        state, worn = rnn.memory(h), rnn.memory(y * y)
        scaled, inner = source * worn, L.DynamicRNN(is_reverse=True)
        with inner.block():
            item, total = inner.step_input(scaled), inner.memory(state)
            mixed = L.tanh(L.matmul(total, matrix) + item)
            inner.update_memory(total, mixed)
            inner.output(mixed)
        new = L.tanh(row + L.sequence_pool(inner(), "sum") + L.matmul(state, matrix * matrix))
        rnn.update_memory(state, new)
        rnn.update_memory(worn, worn * L.sequence_expand(new, worn))
        rnn.output(new, worn)
    return rnn()


def nested_by_hand(x, y, state):
    worn, states, wear = y * y, [np.zeros((0, 3))], [np.zeros((0, 3))]
    for row in x:
        total, read = state, 0
        for item in (y * worn)[::-1]:
            total = np.tanh(total @ W + item)
            read = read + total
        state = np.tanh(row + read + state @ (W * W))
        states.append(state)
        wear.append(worn)
        worn = worn * state
    return np.vstack(states), np.vstack(wear)


def running_sums(x):
    rnn = L.DynamicRNN()
    with rnn.block():
        row = rnn.step_input(x)
        total = rnn.memory(shape=[3], dtype=x.dtype)
        rnn.update_memory(total, total + row)
        rnn.output(total + row)
    return rnn()


@pytest.fixture(scope="module")
def built():
    matrix = weight(W, "float64")
    with fl.program_guard(fl.Program()) as program:
        x, y = ragged("x", dtype="float64"), ragged("y", dtype="float64")
        h = L.data("h", [3], dtype="float64")
        states, wear = nested(x, y, h, matrix)
        # The weight and the states also act outside the loops, before a second one.
        sums = running_sums(L.matmul(states, matrix) * x)
        loss = wiggle([states, wear, sums])
        gradients = dict(zip([*"xyh", matrix], fl.gradients(loss, [x, y, h, matrix]), strict=True))
    return program, [states, wear, sums], loss, gradients


def batch(lengths):
    x, y = (
        [s.astype(float) for s in sequences(n, seed=i)]
        for i, n in enumerate(zip(*lengths, strict=True))
    )
    return {"x": x, "y": y, "h": normal(len(lengths), 3).astype(float)}


def check_by_hand(built, feed, skipped=None):
    program, results, loss, gradients = built
    found = by_sequence(program, feed, [*results, loss, *gradients.values()])
    for number in set(range(len(feed["x"]))) - {skipped}:
        states, wear = nested_by_hand(*(feed[name][number] for name in "xyh"))
        sums = (states @ W * feed["x"][number]).cumsum(0)
        for values, expected in zip(found, (states, wear, sums), strict=False):
            assert_close(values[number], expected, 1e-9)
    return found[4:7]


@given(lengths=st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), min_size=1, max_size=4))
def test_loops_match_numpy_on_each_sequence_alone(built, backend, lengths):
    check_by_hand(built, batch(lengths))


def test_gradients_match_finite_differences(built, backend):
    program, _, loss, gradients = built
    assert_finite_differences(program, batch([(2, 3), (0, 1), (4, 2), (3, 0)]), loss, gradients)


def test_gradients_of_values_that_enter_a_loop_in_several_ways():
    matrix = weight(W, "float64")
    with fl.program_guard(fl.Program()) as program:
        x, rnn = ragged(dtype="float64"), L.DynamicRNN()
        squashed, mean = L.tanh(matrix), L.reduce_mean(x, 0, keep_dim=True)
        with rnn.block():
            row, again, whole = rnn.step_input(x), rnn.step_input(x), rnn.static_input(x)
            last, before = (rnn.memory(L.sequence_pool(x, kind)) for kind in ("sum", "max"))
            new = row @ matrix + again @ squashed + last * before + mean + matrix[0]
            rnn.update_memory(last, row)
            rnn.update_memory(before, last)
            rnn.output(new, new, row, L.sequence_last_step(whole))
        loss = wiggle([*rnn(), x])
        gradients = dict(zip(["x", matrix], fl.gradients(loss, [x, matrix]), strict=True))
        with pytest.raises(BuildError, match="Gradients of gradients"):
            fl.gradients(gradients["x"] * x, matrix)
    feed = {"x": batch([(2, 0), (4, 0), (0, 0), (3, 0)])["x"]}
    assert_finite_differences(program, feed, loss, gradients, backend="paddle")


def test_a_poisoned_sequence_reaches_no_neighbour(built, backend):
    feed = batch([(2, 3), (3, 1), (4, 2)])
    clean = check_by_hand(built, feed)
    feed["x"][1][:] = feed["y"][1][:] = feed["h"][1] = np.nan
    for before, after in zip(clean, check_by_hand(built, feed, skipped=1), strict=True):
        assert_close(np.vstack(after[::2]), np.vstack(before[::2]), 1e-12)


def test_lengths_never_compile_again(tmp_path, monkeypatch):
    monkeypatch.setenv("FLUIDRL_CACHE", str(tmp_path))
    with fl.program_guard(fl.Program()) as program:
        sums = running_sums(ragged())
        last = L.sequence_last_step(sums)
        twice = last + last
    assert fl.compile(program, [twice, last], "native").backend == "native"
    compiled = sorted(tmp_path.iterdir())
    for lengths in ([1], [0, 3000, 17], range(40)):
        feed = sequences(lengths)
        (found,) = run(program, {"x": feed}, [last], "native")
        assert_close(found, [x.sum(0) for x in feed], 1e-3)
    assert sorted(tmp_path.iterdir()) == compiled


def test_each_step_draws_afresh_and_its_gradient_sees_the_same_noise(backend):
    with fl.program_guard(fl.Program()) as program:
        x, rnn = ragged(), L.DynamicRNN()
        with rnn.block():
            rnn.output(rnn.step_input(x) * L.normal_like(np.zeros((1, 3))))
        (slope,) = fl.gradients(rnn(), x)
    feed = {"x": [np.ones((5, 3))]}
    program.random_seed = 3
    (first, gradient), (second, _) = (run(program, feed, [rnn(), slope]) for _ in range(2))
    assert len(np.unique([first, second])) == 30
    assert (gradient == first).all()
    program.random_seed = 3
    assert (run(program, feed, [rnn(), slope])[0] == first).all()


def test_a_ragged_memory_can_grow():
    with fl.program_guard(fl.Program()) as program:
        x, rnn = ragged(width=1), L.DynamicRNN()
        first = L.sequence_slice(x, L.sequence_lengths(x) * 0, L.sequence_lengths(x) * 0 + 1)
        with rnn.block():
            row, seen = rnn.step_input(x), rnn.memory(first)
            rnn.update_memory(seen, L.sequence_concat([seen, seen]))
            rnn.output(L.sequence_pool(seen, "sum") * row)
        (slope,) = fl.gradients(rnn(), x)
    found, gradient = run(program, {"x": [[2, 1], [3, 1, 1]]}, [rnn(), slope], "paddle")
    assert found.ravel().tolist() == [4, 4, 9, 6, 12]
    assert gradient.ravel().tolist() == [6, 4, 12, 6, 12]


def test_a_stopped_weight_gets_no_gradient_and_updates_keep_their_order():
    learned, frozen = weight([2.0]), weight([3.0])

    def loop(x):
        rnn = L.DynamicRNN()
        with rnn.block():
            row = rnn.step_input(x)
            rnn.output(row * learned + L.stop_gradient(row * frozen))
        return L.reduce_sum(rnn())

    with fl.program_guard(fl.Program()) as program:
        before = loop(ragged(width=1))
        assert fl.gradients(before, frozen) == [None]
        fl.optimizer.SGD(0.5).minimize(before)
        after = loop(ragged(width=1))
    found = run(program, {"x": [[1, 2], [3]]}, [before, after, learned], "paddle")
    assert np.ravel(found).tolist() == [30, 12, -1]
    (unchanged,) = run(program.clone(for_test=True), {"x": [[1, 2], [3]]}, [after], "paddle")
    assert (unchanged, learned.array) == (12, -1)


@pytest.mark.parametrize("steps", [4, -1])
def test_static_rnn(steps):
    matrix = weight(W, "float64")
    with fl.program_guard(fl.Program()) as program:
        x, shift = L.data("x", [steps, -1, 3], dtype="float64"), L.data("h", [3], dtype="float64")
        rnn = L.StaticRNN()
        with rnn.step():
            row = rnn.step_input(x)
            state = rnn.memory(shape=[-1, 3], batch_ref=row, init_value=0.5)
            new = L.tanh(L.matmul(state, matrix) + row + shift)
            rnn.update_memory(state, new)
            rnn.step_output(new)
        loss = wiggle([rnn()])
        gradients = dict(zip([*"xh", matrix], fl.gradients(loss, [x, shift, matrix]), strict=True))
    feed = {"x": normal(4, 2, 3).astype(float), "h": normal(2, 3, seed=1).astype(float)}
    states = [np.full((2, 3), 0.5)]
    for row in feed["x"]:
        states.append(np.tanh(states[-1] @ W + row + feed["h"]))
    assert_close(run(program, feed, [rnn()], "paddle")[0], states[1:], 1e-9)
    assert_finite_differences(program, feed, loss, gradients, backend="paddle")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda rnn, x: rnn.memory(shape=[1]), "after the first step_input"),
        (lambda rnn, x: rnn.step_input(x), "needs a step_input and an output"),
        (lambda rnn, x: rnn.step_input(L.data("plain", [3])), "not ragged"),
        (lambda rnn, x: rnn.output(rnn.memory(rnn.step_input(x))), "changes with each step"),
        (lambda rnn, x: rnn.output(L.batch_norm()(rnn.step_input(x))), "write a weight"),
        (lambda rnn, x: rnn.update_memory(rnn.step_input(x), x), "not one of its memories"),
        (lambda rnn, x: (rnn.step_input(x), rnn.update_memory(rnn.memory(shape=[2]), x)), "fit"),
        (lambda rnn, x: rnn(), "after its block"),
    ],
)
def test_mistakes_raise_when_built(body, message):
    with fl.program_guard(fl.Program()):
        rnn = L.DynamicRNN()
        with pytest.raises(BuildError, match=message), rnn.block():
            body(rnn, ragged())


def test_inputs_must_fit_and_values_stay_inside():
    with fl.program_guard(fl.Program()) as program:
        rnn = L.DynamicRNN()
        with rnn.block():
            total = rnn.step_input(ragged()) + rnn.step_input(ragged("y"))
            rnn.output(total + rnn.static_input(L.data("h", [3])))
        with pytest.raises(BuildError, match="only inside its loop"):
            L.relu(total)
    feed = {"x": sequences([2, 1]), "y": sequences([2, 1]), "h": normal(2, 3)}
    for change, fetch, message in (
        ({}, total, "only inside its loop"),
        ({"y": sequences([1, 2])}, rnn(), "2 steps in the first step input, but 1"),
        ({"h": normal(3, 3)}, rnn(), "2 sequences, but 3 rows"),
    ):
        with pytest.raises(FeedError, match=message):
            run(program, feed | change, [fetch], "paddle")
