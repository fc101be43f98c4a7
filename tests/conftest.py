import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(params=["paddle", "native"])
def backend(request, monkeypatch):
    """Run the test once on each back end."""
    monkeypatch.setenv("FLUIDRL_BACKEND", request.param)
    return request.param
