"""Property tests are seeded, so a run fails only when the code has changed."""

import gc

import hypothesis
import pytest

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def no_garbage_collection():
    """For a test that reaches the recursion limit, where any finalizer would overflow the stack."""
    gc.disable()
    yield
    gc.enable()
