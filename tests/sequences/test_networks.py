"""Recurrent layers and attention on ragged input."""

import numpy as np
import pytest
from program_support import assert_close, normal, run
from sequence_support import assert_finite_differences, by_sequence, ragged, sequences, wiggle

import fluidrl as fl
from fluidrl import layers as L

LENGTHS = [3, 0, 4, 1]


def padded(parts, steps=4):
    return np.stack([np.vstack([x, np.full((steps - len(x), x.shape[1]), np.nan)]) for x in parts])


def mask_of(lengths, steps=4):
    return np.arange(steps) < np.array(lengths)[:, None]


@pytest.mark.parametrize(("kind", "reverse"), [(L.gru, True), (L.lstm, False)])
def test_a_cell_on_ragged_input_equals_the_unrolled_one(kind, reverse):
    fl.seed(0)
    cell = kind(2)
    with fl.program_guard(fl.Program()) as program:
        start, mask = L.data("start", [cell.state_size]), L.data("mask", [4])
        own = cell(ragged(), start, reverse=reverse)
        unrolled = cell(L.data("padded", [4, 3]), start, mask=mask, reverse=reverse)
        sources = [start, cell.weight, cell.hidden_weight, cell.bias]
        gradients = [fl.gradients(wiggle(results), sources) for results in (own, unrolled)]
    feed = {"x": sequences(LENGTHS), "start": normal(4, cell.state_size), "mask": mask_of(LENGTHS)}
    feed["padded"] = padded(feed["x"])
    found = run(program, feed, [*own, *gradients[0], *unrolled, *gradients[1]], "paddle")
    found[6] = found[6][feed["mask"]]
    for left, right in zip(found[:6], found[6:], strict=True):
        assert_close(left, right)


def attention_by_hand(layer, queries, keys):
    def dense(part, x):
        return x @ part.weight.array + (0 if part.bias is None else part.bias.array)

    q, k, v = dense(layer.query, queries), dense(layer.key, keys), dense(layer.value, keys)
    mixed = np.zeros_like(q)
    for t in range(len(q) if len(k) else 0):
        seen = t + 1 if layer.causal else len(k)
        for head in np.split(np.arange(layer.size), layer.num_heads):
            powers = np.exp(k[:seen, head] @ q[t, head] / np.sqrt(len(head)))
            mixed[t, head] = powers @ v[:seen, head] / powers.sum()
    return dense(layer.output, mixed)


def attention(causal):
    fl.seed(0)
    layer = L.multi_head_attention(4, 2, causal)
    layer.output.bias.array[...] = [1, 2, 3, 4]
    return layer


def test_attention_on_ragged_input(backend):
    layer = attention(causal=False)
    with fl.program_guard(fl.Program()) as program:
        x, y = ragged(), ragged("y", 2)
        result = layer(x, y)
        loss = wiggle([result])
        sources = ["x", "y", layer.key.weight]
        gradients = dict(zip(sources, fl.gradients(loss, [x, y, sources[2]]), strict=True))
    feed = {"x": sequences(LENGTHS), "y": sequences([2, 3, 5, 0], 2, seed=1)}
    assert_finite_differences(program, feed, loss, gradients, 1e-2, 1e-2)
    feed["x"][0][:] = feed["y"][0][:] = np.nan
    (found,) = by_sequence(program, feed, [result])
    for number in (1, 2, 3):
        assert_close(found[number], attention_by_hand(layer, feed["x"][number], feed["y"][number]))
    assert run(program, {"x": [[]], "y": [[]]}, [result])[0].shape == (0, 4)


@pytest.mark.parametrize("causal", [False, True])
def test_masked_attention_ignores_what_the_padding_holds(causal):
    layer = attention(causal)
    with fl.program_guard(fl.Program()) as program:
        x, mask = L.data("padded", [4, 3]), L.data("mask", [4])
        pairs = L.unsqueeze(mask, 1) * L.unsqueeze(mask, 2)
        masked = layer(x, mask=mask)
        results = [
            masked,
            layer(L.where(L.unsqueeze(mask, 2), x, 0), x, mask=pairs),
            layer(ragged()),
        ]
        results += fl.gradients(wiggle([masked]), [layer.query.weight, layer.key.weight])
    feed = {"x": sequences(LENGTHS), "mask": mask_of(LENGTHS)}
    found = run(program, feed | {"padded": padded(feed["x"])}, results, "paddle")
    expected = np.vstack([attention_by_hand(layer, x, x) for x in feed["x"]])
    for rows in (found[0][feed["mask"]], found[1][feed["mask"]], found[2]):
        assert_close(rows, expected)
    assert (found[0][~feed["mask"]] == 0).all()
    assert all(np.isfinite(value).all() for value in found)
