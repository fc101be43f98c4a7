"""Every layer against NumPy, and its gradient against finite differences of the NumPy version."""

import functools
import inspect

import numpy as np
import pytest
from layer_cases import FAMILIES, RANDOM, inputs
from program_support import assert_close, run, weight

import fluidrl as fl
from fluidrl import layers

BATCHES = (1, 5, 7)
CASES = [(family, case) for family, cases in FAMILIES.items() for case in cases]
TESTED_ON_THEIR_OWN = {"piecewise_decay", "paddle_op", "gru", "lstm", "noisy_fc"} | {
    *("dynamic_gru", "dynamic_lstm", "gru_unit", "lstm_unit", "multi_head_attention"),
    *("DynamicRNN", "StaticRNN", "lod_reset"),
    *(name for name in layers.__all__ if name.startswith("sequence_")),
}


def argument_names(function):
    return list(inspect.signature(function).parameters)


def declare(name, values):
    if name[0].isupper():
        return weight(values)
    return layers.data(name, values.shape[1:], dtype=values.dtype)


@functools.cache
def family_results(family, backend):
    """By batch size and label: the value, and the gradient of Σ sin(value + 1) for each input."""
    program, fetches, samples = fl.Program(), {}, inputs(1)
    with fl.program_guard(program):
        for label, layer, _ in FAMILIES[family]:
            given = {name: declare(name, samples[name]) for name in argument_names(layer)}
            value = fetches[label, "value"] = layer(**given)
            real = [name for name in given if "float" in given[name].dtype]
            if real and "float" in value.dtype:
                found = fl.gradients(layers.sin(value + 1), [given[name] for name in real])
                pairs = zip(real, found, strict=True)
                fetches.update({(label, name): g for name, g in pairs if g is not None})
    results = {}
    for batch in BATCHES:
        feed = {name: array for name, array in inputs(batch).items() if name in program.feeds}
        arrays = run(program, feed, fetches.values(), backend)
        for variable, array in zip(fetches.values(), arrays, strict=True):
            assert array.dtype == variable.dtype
        results[batch] = dict(zip(fetches, arrays, strict=True))
    return results


def slope_along(reference, given, name, direction, step=1e-7):
    ahead, behind = (
        np.sin(reference(**{**given, name: given[name] + sign * step * direction}) + 1).sum()
        for sign in (1, -1)
    )
    return (ahead - behind) / (2 * step)


@functools.cache
def expected_results(index, batch):
    _, (_, _, reference) = CASES[index]
    arrays = inputs(batch)
    given = {name: arrays[name] for name in argument_names(reference)}
    real = [name for name, array in given.items() if array.dtype.kind == "f"]
    given.update({name: given[name].astype("float64") for name in real})
    value = np.asarray(reference(**given))
    gradients = {}
    for name in real if value.dtype.kind == "f" and batch < max(BATCHES) else ():
        shape = given[name].shape
        directions = np.eye(given[name].size).reshape(-1, *shape)
        slopes = [slope_along(reference, given, name, direction) for direction in directions]
        gradients[name] = np.reshape(slopes, shape)
    return value, gradients


@pytest.mark.parametrize("index", range(len(CASES)), ids=[case[0] for _, case in CASES])
def test_value_and_gradient(index, backend):
    family, (label, _, _) = CASES[index]
    for batch, results in family_results(family, backend).items():
        value, gradients = expected_results(index, batch)
        actual = results[label, "value"]
        if value.dtype.kind == "f":
            assert_close(actual, value, 1e-12 if actual.dtype == "float64" else 1e-5)
        else:
            assert actual.dtype.kind in ("b" if value.dtype == bool else "iu")
            assert actual.tolist() == value.tolist()
        for name, gradient in gradients.items():
            found = results.get((label, name), np.zeros_like(gradient))
            scale = max(1.0, np.abs(gradient).max())
            assert_close(found / scale, gradient / scale, 1e-4, f"d/d{name} at batch {batch}")


def test_every_public_layer_has_a_case():
    labels = [case[0] for _, case in CASES] + [case[0] for case in RANDOM]
    assert len(set(labels)) == len(labels)
    assert set(layers.__all__) - {label.split()[0] for label in labels} == TESTED_ON_THEIR_OWN


def test_random_layers_have_their_moments_and_draw_afresh(backend):
    fl.seed(0)
    with fl.program_guard(fl.Program()) as program:
        x = layers.data("x", [3])
        draws = [layer(x) for _, layer, _, _ in RANDOM]
    feed = {"x": np.tile([1, 0, 3], (9001, 1))}
    first, second = run(program, feed, draws), run(program, feed, draws)
    for (label, _, mean, deviation), one, other in zip(RANDOM, first, second, strict=True):
        assert 9001 in one.shape, label
        assert abs(one.mean() - mean) < 0.05 * deviation, label
        assert abs(one.std() - deviation) < 0.05 * deviation, label
        assert abs(np.corrcoef(one.ravel(), other.ravel())[0, 1]) < 0.05, label
        if label == "sampling_id":
            assert set(one) == {0, 2}
