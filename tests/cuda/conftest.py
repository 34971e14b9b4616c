import contextlib
import ctypes

import pytest


@pytest.fixture(scope="session")
def cp():
    import cupy  # noqa: PLC0415 - the double's or the real one

    return cupy


class Double:
    def __init__(self, library):
        self.library = library

    def counts(self, run, *names):
        """How often each of the named calls is made while `run` runs."""
        before = [self.library.double_count(name.encode()) for name in names]
        run()
        return [self.library.double_count(name.encode()) - old for name, old in zip(names, before, strict=True)]

    @contextlib.contextmanager
    def setting(self, name, value=1):
        self.library.double_set(name.encode(), ctypes.c_long(value))
        try:
            yield
        finally:
            self.library.double_set(name.encode(), ctypes.c_long(0))


@pytest.fixture(scope="session")
def double(pytestconfig, cp):
    """On a card it skips the test, so a test that checks numbers must not ask for it."""
    if pytestconfig.getoption("gpu") != "double":
        pytest.skip("it looks into the double")
    return Double(cp.double)
