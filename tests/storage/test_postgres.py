import logging
import secrets
import time
import traceback
from collections import Counter

import psycopg
import pytest
from helpers import ROOT, exported, finish, start_python, texts, user
from postgres_server import PASSWORD

from afterword import (
    AfterwordError,
    EncoderMismatchError,
    InvalidInputError,
    Memory,
    StorageError,
    UnavailableError,
)
from afterword.storage import schema
from afterword.storage.postgres import finder as postgres_finder
from afterword.storage.resident import cache
from afterword.testing import FakeEncoder


@pytest.fixture
def location(postgres):
    return postgres


def sql(url, *statements):
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in statements:
            cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def test_every_key_starts_with_the_first_labels_hash(memory):
    for table in schema.SCOPED_TABLES:
        for key in (table.primary_key, *(index for index in table.indexes if index.unique)):
            # LangGraph names a thread without a scope, so its owner is looked up by that alone.
            assert key.columns.keys()[0] == "tenant" or key.name == "graph_threads_by_thread"
    for labels in (("acme", "al"), ("acme", "bo"), ("other", "al")):
        memory.scope(*labels).remember("x")
    with memory._core.database.transaction(write=False) as connection:
        tenants = Counter(row.tenant for row in connection.execute(schema.facts.select()))
    assert sorted(tenants.values()) == [1, 2]


@pytest.mark.parametrize("loaded", [0, 2_000], ids=["in the database", "in RAM"])
def test_both_databases_rank_alike(location, tmp_path, monkeypatch, loaded):
    monkeypatch.setattr(cache, "LOADED_FOR_A_SEARCH", loaded)

    def ranked(where):
        with Memory(where) as memory:
            memory.scope("a").import_file(ROOT / "examples" / "chat.jsonl")
            questions = (
                "What can't my sister eat?",
                "error code",
                "What did I book in November 2026?",
            )
            return [
                (hit.id, round(hit.score, 3))
                for one in questions
                for hit in memory.scope("a").recall(one)
            ]

    assert ranked(location) == ranked(tmp_path / "memory.db")


@pytest.mark.slow
def test_large_scopes_use_the_vector_index_and_small_ones_keep_their_neighbours(
    memory, monkeypatch
):
    monkeypatch.setattr(postgres_finder, "EXACT_UP_TO", 100)
    monkeypatch.setattr(cache, "LOADED_FOR_A_SEARCH", 0)
    for name in ("large", "small"):
        with memory._core.database.writing((name,)) as transaction:
            transaction.state.version = 199_900  # as after many writes, so rows enter the index
    memory.scope("large").thread("t").add([f"apple pie {number}" for number in range(900)])
    memory.scope("small").thread("t").add([*(f"filler {n}" for n in range(80)), "apple tart"])
    asked = []
    approximate = postgres_finder.PostgresFinder._approximate
    monkeypatch.setattr(
        postgres_finder.PostgresFinder,
        "_approximate",
        lambda *arguments: asked.append(approximate(*arguments)) or asked[-1],
    )
    monkeypatch.setattr(
        postgres_finder.PostgresFinder, "by_words", lambda *_: postgres_finder.np.zeros(0, int)
    )
    assert memory.scope("small").recall("apple pie")[0].text == "apple tart"
    assert asked == []
    for number in (3, 450, 897):
        assert memory.scope("large").recall(f"pie {number}")[0].text == f"apple pie {number}"
    assert asked and all(asked)


def test_ctrl_c_in_the_middle_of_a_statement_stays_an_interrupt(memory):
    memory.scope().remember("apple")
    with pytest.raises(KeyboardInterrupt), memory._core.database.writing(()) as transaction:
        transaction.connection.connection.driver_connection.pgconn.send_query(b"SELECT 1")
        raise KeyboardInterrupt
    memory.scope().remember("pear")
    assert len(memory.scope().facts()) == 2


def test_a_dropped_connection_is_one_retryable_error(own_postgres):
    url = f"{own_postgres.url}?schema=dropped&application_name=dropped"
    drop = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
    drop += "WHERE application_name = 'dropped'"
    with Memory(url, encoder=FakeEncoder()) as memory:
        memory.scope().remember("apple")
        with pytest.raises(UnavailableError, match="Try again"), memory._core.database.writing(()):
            sql(own_postgres.url, drop)
        assert texts(memory.scope().recall("apple")) == ["apple"]
        sql(own_postgres.url, drop)  # an idle one is replaced unnoticed
        assert texts(memory.scope().facts()) == ["apple"]


@pytest.mark.slow
def test_eight_processes_lose_no_acknowledged_write_across_restarts(own_postgres, tmp_path):
    code = """
        import os, time, warnings
        warnings.simplefilter("ignore", AfterwordWarning)
        url, name, stop = sys.argv[1:]
        scope = Memory(url, encoder=FakeEncoder()).scope("shared")
        print(flush=True)
        number = failures = 0
        deadline = time.monotonic() + 120
        while not os.path.exists(stop) and time.monotonic() < deadline:
            text = f"{name}x{number}"
            try:
                scope.thread("t").add({"role": "user", "content": text, "id": text})
                assert scope.recall(text)[0].text == text
                number += 1
            except UnavailableError:
                failures += 1
            time.sleep(0.05)
        print(number, failures)
    """
    url, stop = f"{own_postgres.url}?schema=restarted", tmp_path / "stop"
    processes = {name: start_python(code, url, name, stop) for name in "abcdefgh"}
    with Memory(url, encoder=FakeEncoder()) as memory:
        scope = memory.scope("shared")

        def wait_for_more_writes():
            wanted, deadline = scope.stats().messages + 40, time.monotonic() + 60
            while scope.stats().messages < wanted:
                assert time.monotonic() < deadline
                time.sleep(0.05)

        try:
            for process in processes.values():
                process.stdout.readline()
            for mode in ("fast", "immediate"):
                wait_for_more_writes()
                own_postgres.stop(mode)
                time.sleep(0.3)
                own_postgres.start()
            wait_for_more_writes()
        finally:
            stop.touch()
        results = {name: list(map(int, finish(one).split())) for name, one in processes.items()}
        stored = Counter(texts(scope.thread("t").messages()))
    acknowledged = {f"{name}x{n}" for name, (count, _) in results.items() for n in range(count)}
    assert acknowledged <= stored.keys() and set(stored.values()) == {1}
    assert sum(failures for _, failures in results.values()) > 0


def test_missing_rights_are_named_with_their_remedy(own_postgres):
    name = f"r{secrets.token_hex(4)}"
    sql(
        own_postgres.url,
        f"CREATE DATABASE {name}",
        f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'",
    )
    admin = own_postgres.url.removesuffix("postgres") + name
    url = admin.replace("admin", name)
    with pytest.raises(
        StorageError, match="superuser run this in that database: CREATE EXTENSION vector"
    ):
        Memory(url)
    sql(admin, "CREATE SCHEMA extensions", "CREATE EXTENSION vector SCHEMA extensions")
    with pytest.raises(StorageError, match="GRANT USAGE ON SCHEMA extensions TO"):
        Memory(url)
    sql(admin, "GRANT USAGE ON SCHEMA extensions TO PUBLIC")
    with pytest.raises(StorageError, match="CREATE SCHEMA afterword AUTHORIZATION"):
        Memory(url)
    Memory(admin).close()
    with pytest.raises(StorageError, match="GRANT USAGE, CREATE ON SCHEMA afterword"):
        Memory(url)
    sql(
        admin,
        f"GRANT USAGE ON SCHEMA afterword TO {name}",
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA afterword TO {name}",
    )
    with Memory(url, encoder=FakeEncoder()) as memory:
        memory.scope().remember("apple")
        assert texts(memory.scope().recall("apple")) == ["apple"]
    assert sql(admin, "SELECT DISTINCT schemaname FROM pg_stat_user_tables") == [("afterword",)]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_missing_database_is_named_with_its_remedy(own_postgres, host):
    url = own_postgres.url.removesuffix("postgres").replace("127.0.0.1", host)
    with pytest.raises(StorageError, match='CREATE DATABASE "absent"') as caught:
        Memory(f"{url}absent")
    assert not isinstance(caught.value, UnavailableError)


def test_a_foreign_schema_is_refused(own_postgres):
    sql(own_postgres.url, "CREATE SCHEMA shop", "CREATE TABLE shop.settings (x int)")
    with pytest.raises(StorageError, match="another program's tables"):
        Memory(f"{own_postgres.url}?schema=shop")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (
            "postgresql://admin:s3cret@127.0.0.1:PORT/postgres",
            "refused the connection.*authentication",
        ),
        ("postgres://admin@127.0.0.1:PORT/postgres?password=s3cret", "refused the connection"),
        ("postgresql://admin:x@s3cret@127.0.0.1:PORT/postgres", "%40"),
        ("postgresql://admin:s3cret/x@127.0.0.1:PORT/postgres", "%2F"),
        ("postgresql://admin:s3cret%zz@127.0.0.1:PORT/postgres", "malformed"),
        ("postgresql://admin:s3cret/postgres", "malformed"),
        ("postgresql://admin:s3cret@127.0.0.1:PORT/postgres?colour=red", "unknown option"),
        ("postgresql://admin:s3cret@127.0.0.1:PORT/postgres?schema=a;b", "schema must be"),
        ("postgresql://127.0.0.1:PORT?password=s3cret@x", "%40"),
        ("host=127.0.0.1 password=s3cret", "postgresql://user@host"),
    ],
)
def test_passwords_stay_out_of_errors_and_logs(own_postgres, caplog, url, cause):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "sqlalchemy")
    with pytest.raises(AfterwordError, match=cause) as caught:
        Memory(url.replace("PORT", str(own_postgres.port)))
    assert not isinstance(caught.value, UnavailableError)
    assert "s3cret" not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_the_name_of_a_database_has_no_password(own_postgres):
    with Memory(f"{own_postgres.url}?schema=named") as memory:
        assert PASSWORD not in repr(memory) and "127.0.0.1" in repr(memory)


def test_sqlite_to_postgres_and_back_is_the_same_and_encodes_nothing(location, tmp_path):
    class OnlyQuestions(FakeEncoder):
        def encode(self, texts):
            raise AssertionError("encoded again")

    with Memory(tmp_path / "first.db", encoder=FakeEncoder()) as first:
        al = first.scope("acme", "a\0l", timezone="Asia/Tokyo")
        al.import_file(ROOT / "examples" / "chat.jsonl")
        al.thread("t").add([user("one \ud83d", id="1"), user("uno", id="1"), user("x", id="2")])
        al.forget("2")
        first.scope("acme").remember("My sister likes tea", metadata={"k": [1.5]})
        expected = exported(first.scope()), list(al.recall("sister"))
        first.copy_to(location)
    with Memory(location, encoder=False) as middle:
        middle.copy_to(tmp_path / "last.db")
    for where in (location, tmp_path / "last.db"):
        with Memory(where, encoder=OnlyQuestions()) as memory:
            assert (
                exported(memory.scope()),
                list(memory.scope(*al.labels).recall("sister")),
            ) == expected


def test_copy_changes_nothing_where_it_would_clash(memory, location, tmp_path):
    memory.scope("b").remember("theirs")
    before = exported(memory.scope())
    for encoder, error in (
        (FakeEncoder(), InvalidInputError),
        (FakeEncoder("x"), EncoderMismatchError),
    ):
        with Memory(tmp_path / encoder.name, encoder=encoder) as source:
            source.scope("a").remember("ours")
            source.scope("b").remember("ours")
            with pytest.raises(error):
                source.copy_to(location)
    assert exported(memory.scope()) == before


def test_backup_points_to_pg_dump(memory, tmp_path):
    with pytest.raises(InvalidInputError, match="pg_dump"):
        memory.backup(tmp_path / "copy.db")
