import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from program_support import run

import fluidrl as fl
from fluidrl import layers
from fluidrl.errors import BuildError, IndexRangeError
from fluidrl.layers import binarize, bit_to_int, int_to_bit


@functools.cache
def round_trip(count, base):
    with fl.program_guard(fl.Program()) as program:
        digits = int_to_bit(layers.data("x", [], dtype="int64"), count, base)
        return program, [digits, bit_to_int(digits, count, base)]


@st.composite
def numbers(draw, forms):
    count, base = draw(forms)
    return count, base, draw(st.lists(st.integers(0, base**count - 1), min_size=1, max_size=5))


def check_round_trip(count, base, values, backend):
    program, fetches = round_trip(count, base)
    digits, back = run(program, {"x": values}, fetches, backend)
    assert digits.tolist() == [[x // base**i % base for i in range(count)] for x in values]
    assert back.tolist() == values


@given(numbers(st.tuples(st.integers(1, 6), st.integers(2, 1000))))
def test_digits_round_trip_in_any_base(case):
    check_round_trip(*case, "paddle")


@given(numbers(st.sampled_from([(63, 2), (18, 10)])))
def test_digits_round_trip_up_to_the_limit_of_int64(backend, case):
    count, base, values = case
    check_round_trip(count, base, [*values, base**count - 1], backend)


@pytest.mark.parametrize("digit", [-1, 0.5, 3, np.nan, np.inf])
def test_what_is_not_a_digit_fails_the_run(backend, digit):
    with fl.program_guard(fl.Program()) as program:
        number = bit_to_int(layers.data("x", [2]), base=3)
    assert run(program, {"x": [[2, 1]]}, [number])[0].tolist() == [5]
    with pytest.raises(IndexRangeError, match="bit_to_int"):
        run(program, {"x": [[1, digit]]}, [number])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: int_to_bit(x, 4), "whole numbers"),
        (lambda x: int_to_bit(x > 0, 4, base=1), "base"),
        (lambda x: int_to_bit(x > 0, 0), "num_bits"),
        (lambda x: int_to_bit(x > 0, 10**9), "up to 64 digits"),
        (lambda x: bit_to_int(x, 8), "must hold 8 digits"),
        (lambda x: bit_to_int(x[:, 0]), "last axis"),
        (lambda x: bit_to_int(x), "may not fit int64"),
    ],
)
def test_impossible_digits_are_refused(build, message):
    with fl.program_guard(fl.Program()), pytest.raises(BuildError, match=message):
        build(layers.data("x", [64]))


def test_the_binariser_gives_exact_signs_and_passes_gradients(backend):
    with fl.program_guard(fl.Program()) as program:
        x = layers.data("x", [])
        bits = binarize(x)
        (gradient,) = fl.gradients(bits * layers.data("weight", []), [x])
    feed = {"x": [-1e30, -0.1, 0, 1e-20, 7, np.inf, -np.inf, np.nan], "weight": np.arange(8) + 1}
    found, slopes = run(program, feed, [bits, gradient])
    np.testing.assert_array_equal(found, [-1, -1, -1, 1, 1, 1, -1, np.nan])
    assert slopes[:5].tolist() == [1, 2, 3, 4, 5]
