"""The native back end against Paddle's executor."""

import numpy as np
import pytest
from program_support import assert_close, run
from random_programs import RandomProgram

SEEDS = [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 100))]


@pytest.mark.parametrize("seed", SEEDS)
def test_native_agrees_with_paddle(seed):
    reference, compiled = RandomProgram(seed), RandomProgram(seed)
    for batch in (5, 1, 37, 8, 130, 5):
        expected = run(reference.program, reference.feed(batch), reference.fetches, "paddle")
        actual = run(compiled.program, compiled.feed(batch), compiled.fetches, "native")
        weights = list(
            zip(compiled.program.parameters(), reference.program.parameters(), strict=True)
        )
        pairs = [*zip(actual, expected, strict=True), *((a.array, b.array) for a, b in weights)]
        for (left, right), what in zip(pairs, [*compiled.fetches, *weights], strict=True):
            assert np.isfinite(right).all()
            scale = max(np.abs(right).max(), 0.01)
            assert_close(left / scale, right / scale, 1e-3, f"{what} at batch {batch}")
        for ours, theirs in weights:
            ours.array[...] = theirs.array
