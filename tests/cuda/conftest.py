import pytest
from cuda_double.counting import Double


@pytest.fixture(scope="session")
def cp():
    import cupy  # noqa: PLC0415 - the double's or the real one

    return cupy


@pytest.fixture(scope="session")
def double(pytestconfig, cp):
    """On a card it skips the test, so a test that checks numbers must not ask for it."""
    if pytestconfig.getoption("gpu") != "double":
        pytest.skip("it looks into the double")
    return Double(cp.double)
