import psutil
import pytest

import fluidrl as fl

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("algorithm", ["dqn", "pg"])
def test_the_cartpole_preset_solves_it(algorithm, tmp_path):
    runs = [fl.train(algorithm, "CartPole-v1", seed=s, out=tmp_path / str(s)) for s in range(5)]
    assert sum(fl.evaluate(run, episodes=50).mean_return >= 475 for run in runs) >= 4


def test_memory_is_flat(backend, tmp_path):
    sizes = []
    fl.train(
        "dqn",
        "CartPole-v1",
        out=tmp_path,
        preset=False,
        steps=100_000,
        buffer_size=5_000,
        train_every=4,
        checkpoint_every=10_000,
        callbacks=lambda _: sizes.append(psutil.Process().memory_info().rss),
    )
    assert max(sizes[-20:]) - max(sizes[20:40]) < 3_000_000
