"""Tools for tests of ragged programs."""

import numpy as np
from program_support import assert_close, normal, run

import fluidrl as fl
from fluidrl import layers


def sequences(lengths, width=3, seed=0):
    return [normal(n, width, seed=1000 * seed + i) for i, n in enumerate(lengths)]


def ragged(name="x", width=3, dtype="float32"):
    return layers.data(name, [width], dtype=dtype, lod_level=1)


def by_sequence(program, feed, fetch_list):
    """For each fetch, a list with an entry for each sequence."""
    tensors = fl.Executor().run(program, feed, fetch_list, return_numpy=False)
    return [x.sequences() if x.lod() else list(np.array(x)) for x in tensors]


def wiggle(values):
    """A loss with a different slope for each element."""
    return layers.sums([layers.reduce_sum(layers.sin(value)) for value in values])


def assert_finite_differences(
    program, feed, loss, gradients, step=1e-6, tolerance=1e-6, backend=None
):
    """`gradients` maps a feed's name, or a weight, to its gradient. Tries random directions."""
    fetches = [loss, *gradients.values()]
    found = run(program, feed, fetches, backend)[1:]
    for number, (source, gradient) in enumerate(zip(gradients, found, strict=True)):
        direction, ends = normal(*gradient.shape, seed=number), []
        assert np.abs(gradient).max() > 0, source
        for shift in (
            step * direction.astype(gradient.dtype),
            -step * direction.astype(gradient.dtype),
        ):
            if isinstance(source, str):
                given = feed[source]
                if isinstance(given, list):
                    moved = fl.LoDTensor(np.concatenate(given) + shift, [len(x) for x in given])
                else:
                    moved = given + shift
                ends.append(run(program, {**feed, source: moved}, fetches, backend)[0])
            else:
                before = source.numpy()
                source.array[...] += shift
                ends.append(run(program, feed, fetches, backend)[0])
                source.array[...] = before
        slope = (ends[0] - ends[1]).item() / (2 * step)
        assert_close((gradient * direction).sum(), slope, tolerance, f"d/d {source}")
