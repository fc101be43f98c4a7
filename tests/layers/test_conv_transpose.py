"""`conv2d_transpose` against Paddle's own kernel, which it does not use."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from program_support import assert_close, normal, run

import fluidrl as fl
from fluidrl import layers
from fluidrl.errors import BuildError
from fluidrl.layers import conv2d_transpose


def pairs(least, most):
    return st.lists(st.integers(least, most), min_size=2, max_size=2)


@st.composite
def geometries(draw):
    image, window, stride = draw(pairs(1, 5)), draw(pairs(1, 4)), draw(pairs(1, 3))
    dilation, padding = draw(pairs(1, 3)), draw(pairs(0, 3)) + draw(pairs(0, 3))
    size = [
        (image[i] - 1) * stride[i] + dilation[i] * (window[i] - 1) + 1 - sum(padding[2 * i :][:2])
        for i in (0, 1)
    ]
    assume(min(size) > 0)
    size = [side + draw(st.integers(0, step - 1)) for side, step in zip(size, stride, strict=True)]
    options = {"stride": stride, "dilation": dilation, "padding": padding, "output_size": size}
    return image, window, options | {"groups": draw(st.integers(1, 2))}


def compare(image, window, options, backend):
    import paddle

    with fl.program_guard(fl.Program()) as program:
        x, layer = layers.data("x", [4, *image]), conv2d_transpose(6, filter_size=window, **options)
        y = layer(x)
        fetches = [y, *fl.gradients(layers.sin(y), [x, layer.weight])]
    values = normal(2, 4, *image)
    given = [paddle.to_tensor(a, stop_gradient=False) for a in (values, layer.weight.numpy())]
    theirs = paddle.nn.functional.conv2d_transpose(*given, **options)
    expected = [theirs, *paddle.grad(paddle.sin(theirs).sum(), given)]
    for found, wanted in zip(run(program, {"x": values}, fetches, backend), expected, strict=True):
        assert_close(found, wanted.numpy(), 1e-4)


@given(geometries())
def test_any_geometry(geometry):
    compare(*geometry, "paddle")


@pytest.mark.slow
@given(geometries())
def test_any_geometry_compiled(geometry):
    compare(*geometry, "native")


@pytest.mark.parametrize("padding", ["SAME", "VALID", 1, [1, 0]])
def test_forms_of_padding(padding):
    compare([5, 4], [3, 4], {"stride": 2, "padding": padding}, "paddle")


def test_the_output_size_can_decide_the_filters():
    with fl.program_guard(fl.Program()):
        layer = conv2d_transpose(3, [10, 9], stride=2, padding=1)
        assert layer(layers.data("x", [2, 5, 4])).shape == (-1, 3, 10, 9)
    assert layer.weight.shape == (2, 3, 4, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "a filter_size or an output_size"),
        ({"filter_size": 3, "stride": 2, "output_size": 11}, "from 9 to 10, not 11"),
        ({"output_size": 3}, "from 4 to 4, not 3"),
        ({"filter_size": 1, "padding": 2}, "leaves nothing"),
        ({"filter_size": 2, "groups": 3}, "3 groups do not divide"),
        ({"filter_size": 2, "padding": "same", "dilation": 2}, "no dilation"),
    ],
)
def test_impossible_geometries_are_refused(options, message):
    with fl.program_guard(fl.Program()), pytest.raises(BuildError, match=message):
        conv2d_transpose(3, **options)(layers.data("x", [2, 4, 4]))
