import os
import random
import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import fluidrl

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")
# A shell's background jobs ignore Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Many tests start a Python in the source tree, and each would compile all of its modules again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=0, help="for what a test leaves unseeded")


def fix_entropy(config, name):
    """Whatever has no seed gets one from `name`, and so not from chance or the order of tests."""
    source = random.Random(f"{config.getoption('seed')} {name}")
    # NumPy asks this function for the seed of each generator that is given none.
    assert callable(np.random.bit_generator.randbits)
    np.random.bit_generator.randbits = source.getrandbits
    for seed in (random.seed, np.random.seed, fluidrl.seed):
        seed(source.getrandbits(32))


def pytest_collectstart(collector):
    fix_entropy(collector.config, collector.nodeid)


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef, request):
    fix_entropy(request.config, f"{request.node.nodeid} {fixturedef.argname}")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item):
    fix_entropy(item.config, item.nodeid)


@pytest.fixture(params=["paddle", "native"])
def backend(request, monkeypatch):
    """Run the test once on each back end."""
    monkeypatch.setenv("FLUIDRL_BACKEND", request.param)
    return request.param
