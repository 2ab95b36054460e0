import gc
import os
import secrets
import shutil
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest
from model_server import ModelServer
from postgres_server import PostgresServer, why_unavailable

from afterword import Memory
from afterword.testing import FakeEncoder


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # Only storage has SQL of its own, so elsewhere the second database can wait for the slow run.
    for item in items:
        location = getattr(item, "callspec", None) and item.callspec.params.get("location")
        if location == "postgres" and item.path.parent.name != "storage":
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    # Otherwise every full collection walks all that the tests import.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("AFTERWORD_DB", str(tmp_path / "default.db"))
    for name in ("AFTERWORD_SCOPE", "AFTERWORD_MODEL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def own_postgres():
    """A throwaway server, which a test may restart."""
    if reason := why_unavailable():
        leave = pytest.fail if os.environ.get("AFTERWORD_TEST_REQUIRE_ALL") else pytest.skip
        leave(f"{reason} Put PostgreSQL with pgvector on PATH, or set AFTERWORD_TEST_POSTGRES.")
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres(request):
    """The URL of an unused schema."""
    url = os.environ.get("AFTERWORD_TEST_POSTGRES") or request.getfixturevalue("own_postgres").url
    schema = f"test_{secrets.token_hex(6)}"
    yield f"{url}{'&' if '?' in url else '?'}schema={schema}"
    with psycopg.connect(url) as connection:
        connection.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    """Every test that opens a database runs on both."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    return str(tmp_path / "memory.db")


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """Puts an empty database where a file is missing, as migrating takes most of a short test."""
    empty = tmp_path_factory.mktemp("empty") / "memory.db"
    Memory(empty, encoder=FakeEncoder()).close()

    def prepare(location):
        if (file := Path(location)).parent.is_dir() and not file.exists():
            shutil.copy(empty, location)
        return location

    return prepare


@pytest.fixture
def memory(location, prepared):
    with Memory(prepared(location), encoder=FakeEncoder()) as opened:
        yield opened


@pytest.fixture
def al(memory):
    return memory.scope("acme", "al")


@pytest.fixture
def real_memory(location, prepared):
    with Memory(prepared(location)) as opened:
        yield opened


@pytest.fixture
def real(real_memory):
    """A scope with the real encoder and the full reader."""
    return real_memory.scope("acme", "al")


@pytest.fixture
def with_model(location, prepared):
    """Opens the database with a model. Its jobs wait for `work` unless a test asks for a worker."""
    with ExitStack() as stack:

        def open_with(model, **options):
            options = {"encoder": FakeEncoder(), "worker": False, "summary_model": False, **options}
            return stack.enter_context(Memory(prepared(location), model=model, **options))

        yield open_with


@pytest.fixture
def model_server(monkeypatch):
    """A scripted server on loopback, which every provider's SDK is pointed at."""
    with ModelServer([]) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server
