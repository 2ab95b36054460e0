import pytest

from afterword import Memory
from afterword.testing import FakeEncoder


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("AFTERWORD_DB", str(tmp_path / "default.db"))
    monkeypatch.delenv("AFTERWORD_SCOPE", raising=False)


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "memory.db")


@pytest.fixture
def memory(location):
    with Memory(location, encoder=FakeEncoder()) as opened:
        yield opened


@pytest.fixture
def al(memory):
    return memory.scope("acme", "al")


@pytest.fixture
def real(location):
    """A scope with the real encoder."""
    with Memory(location) as opened:
        yield opened.scope("acme", "al")
