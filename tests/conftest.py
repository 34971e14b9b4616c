import pytest


@pytest.fixture(autouse=True)
def leaves_no_files(tmp_path_factory, monkeypatch):
    """Every test runs in an empty working directory, and leaves it empty."""
    folder = tmp_path_factory.mktemp("cwd")
    monkeypatch.chdir(folder)
    yield
    assert not list(folder.iterdir())
