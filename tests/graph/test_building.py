"""Shapes as a program is built, the batch-axis rule, and mistakes at the user's line."""

import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from program_support import assert_close, assert_same, normal, run, weight

import fluidrl as fl
from fluidrl import layers as L
from fluidrl.errors import BuildError
from fluidrl.graph import sizes


def x(*shape, dtype="float32"):
    return L.data(f"x{len(fl.graph.current_program().ops)}", shape, dtype=dtype)


def index(*shape):
    return x(*shape, dtype="int64")


def used_at_two_widths():
    layer = L.fc(2)
    layer(x(3))
    layer(x(4))


def from_another_program():
    with fl.program_guard(fl.Program()):
        stranger = x(3)
    return stranger + 1


MISTAKES = [
    (lambda: x(3) + x(4), r"\[B, 3\] and \[B, 4\]"),
    (lambda: x() + L.ones([3]), "batch axis"),
    (lambda: x(3) * L.ones([3, 3]), "batch axis"),
    (lambda: x(1) - L.transpose(x(1), [1, 0]), "every row with every other"),
    (lambda: x(3) @ L.ones([4, 2]), "inner lengths"),
    (lambda: x(2, 3) @ L.ones([4, 3, 2]), "cannot repeat"),
    (lambda: L.concat([x(3), x(4)], 0), "concat"),
    (lambda: L.concat([x(3), x()], 1), "concat"),
    (lambda: L.reshape(L.ones([2, 3]), [4, -1]), "reshape"),
    (lambda: L.reshape(x(6), [0, 4]), "reshape"),
    (lambda: L.reshape(x(6), [0, 4, -1]), "reshape"),
    (lambda: L.reshape(x(6), [-1, -1]), "only one"),
    (lambda: L.squeeze(x(3), [1]), "length 1"),
    (lambda: L.transpose(x(3), [0]), "every axis"),
    (lambda: L.reduce_sum(x(3), 2), "out of range"),
    (lambda: L.split(x(5), 2), "does not divide"),
    (lambda: L.split(x(5), [2, 2]), "add up"),
    (lambda: x(3)[:, 3], "out of range"),
    (lambda: x(3)[:, 2:1], "empty"),
    (lambda: x(3)[index()], "layers.gather"),
    (lambda: L.one_hot(x(), 3), "whole numbers"),
    (lambda: L.pick(x(3), index(2)), "one index for each row"),
    (lambda: L.gather(x(3), index(2)), "index must be"),
    (lambda: L.topk(x(3), 4), "topk"),
    (lambda: index() // index(), "positive constant"),
    (lambda: L.fc(0), "size"),
    (lambda: L.fc(2, act="rleu"), "Did you mean 'relu'"),
    (lambda: L.fc(2)(index(3)), "layers.cast"),
    (used_at_two_widths, "first use"),
    (lambda: L.conv2d(2, 3)(x(5, 5)), "channels, height, width"),
    (lambda: L.conv2d(2, 7)(x(1, 5, 5)), "does not fit"),
    (lambda: L.conv2d(3, 1, groups=2)(x(4, 5, 5)), "groups"),
    (lambda: L.pool2d(x(1, 5, 5), 2, "mean"), "pool_type"),
    (lambda: L.data("a", [3], "int64"), "dtype="),
    (lambda: x(3, dtype="float16"), "not supported"),
    (lambda: (L.data("a", [3]), L.data("a", [4])), "already declared"),
    (lambda: L.assign(x(2), weight([1.0, 2.0])), "Cannot assign"),
    (lambda: L.fill_constant([1], "int32", 1.5), "cannot be held"),
    (lambda: 1 if x() > 0 else 0, "truth value"),
    (from_another_program, "another program"),
    (lambda: copy.deepcopy(fl.Program()), "clone"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_a_mistake_raises_while_building(mistake, message):
    with fl.program_guard(fl.Program()), pytest.raises(BuildError, match=message):
        mistake()


def test_layers_need_a_program():
    with pytest.raises(BuildError, match="program_guard"):
        L.data("x", [3])


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: x(1) * x(), (-1, 1)),
        (lambda: x() - x(1), (-1, 1)),
        (lambda: L.elementwise_mul(x(1), x()), (-1, 1)),
        (lambda: L.square_error_cost(x(), x(1)), (-1, 1)),
        (lambda: L.where(x() > 0, x(1), x()), (-1, 1)),
        (lambda: x(4) * x(), (-1, 4)),
        (lambda: x(4) * L.ones([4]), (-1, 4)),
        (lambda: x() * L.reduce_mean(x(4)), (-1,)),
        (lambda: L.transpose(x(4), [1, 0]) * x(), (4, -1)),
    ],
)
def test_batch_axes_line_up_with_batch_axes(build, shape):
    with fl.program_guard(fl.Program()):
        assert build().shape == shape


@given(st.integers(1, 9), st.integers(1, 4), st.integers(-12, 12), st.integers(-12, 12))
def test_symbolic_lengths_agree_with_python(batch, factor, start, stop):
    axis = sizes.FeedAxis("x", 0)
    length = sizes.Dim(factor, (axis,)) + 1
    count = sizes.slice_bound(stop, length) - sizes.slice_bound(start, length)
    expected = len(range(batch * factor + 1)[start:stop])
    assert max(sizes.evaluate(count, {axis: batch}), 0) == expected
    assert sizes.evaluate(sizes.quotient(length * 6, 4), {axis: batch}) == (
        (batch * factor + 1) * 6 // 4
    )


def test_a_program_lists_its_inputs_weights_and_ops():
    with fl.program_guard(fl.Program()) as program:
        loss = L.reduce_mean(L.fc(2, name="head")(L.data("obs", [3])) * weight([1.0], name="gain"))
        fl.optimizer.SGD(0.1).minimize(loss, program.parameters()[:1])
    text = str(program)
    assert "obs: float32[B, 3]" in text
    assert "head.weight: float32[3, 2] (read, written)" in text
    assert "gain: float32[1] (read)" in text
    assert "matmul(obs, head.weight" in text and "# test_building.py:" in text


def test_a_clone_for_test_writes_nothing_and_uses_test_behaviour(backend):
    norm, w = L.batch_norm(momentum=0.5), weight([2.0])
    with fl.program_guard(fl.Program()) as program:
        out = L.dropout(norm(L.data("x", [3])), 0.25) * w
        fl.optimizer.Adam(0.5).minimize(L.reduce_mean(out * out))
        later = w + 0
    test, batch = program.clone(for_test=True), normal(8, 3) + 2
    run(program, {"x": batch}, [out])
    before = [p.numpy() for p in program.parameters()]
    mean, variance = batch.mean(0) / 2, (1 + batch.var(0)) / 2
    scaled = (batch - mean) / np.sqrt(variance + 1e-5) * norm.weight.numpy() + norm.bias.numpy()
    result, gain = run(test, {"x": batch}, [out, later])
    assert_close(result, scaled * 0.75 * 1.5)
    assert_close(gain, [1.5])
    assert_same([p.numpy() for p in program.parameters()], before)


def test_seeds_fix_weights_and_noise_on_both_back_ends():
    def draws(seed, backend, program_seed=0):
        fl.seed(seed)
        with fl.program_guard(fl.Program()) as program:
            values = [L.create_parameter([4])(), L.gaussian_random([4]), L.gaussian_random([4])]
        program.random_seed = program_seed
        return np.array([run(program, {}, values, backend) for _ in range(2)])

    first = draws(1, "paddle")
    assert_close(draws(1, "native"), first)
    assert len(np.unique(first[:, 1:])) == 16
    assert (draws(2, "paddle") != first).all()
    assert_close(draws(3, "paddle", 7)[:, 1:], draws(4, "native", 7)[:, 1:])


@pytest.mark.parametrize(
    ("initializer", "mean", "deviation"),
    [
        (fl.initializer.Constant(2.0), 2, 0),
        (fl.initializer.Uniform(1, 3), 2, 3**-0.5),
        (fl.initializer.Normal(1, 2), 1, 2),
        (fl.initializer.TruncatedNormal(1, 2), 1, 2 * 0.8796),
        (fl.initializer.Xavier(), 0, (2 / 500) ** 0.5),
        (fl.initializer.Xavier(uniform=False), 0, (2 / 500) ** 0.5),
        (fl.initializer.MSRA(), 0, (2 / 100) ** 0.5),
        (fl.initializer.Orthogonal(3.0), 0, 3 / 400**0.5),
    ],
)
def test_initializers_have_their_moments(initializer, mean, deviation):
    fl.seed(0)
    values = L.create_parameter([100, 400], attr=initializer).numpy()
    assert values.mean() == pytest.approx(mean, abs=0.03 * deviation)
    assert values.std() == pytest.approx(deviation, rel=0.02)
