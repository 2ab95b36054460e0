import json
import logging
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from helpers import eventually, exported, finish, start_python, texts, user
from sqlalchemy import BigInteger, Column, Text, inspect, text
from test_released import assert_holds, restore, stored
from typer.testing import CliRunner

from afterword import EncoderError, Memory, StorageError
from afterword.api.handles import handle_of
from afterword.cli import app
from afterword.langchain import Store
from afterword.models.chat import ChatModel
from afterword.operations import rebuilding
from afterword.operations.rebuilding import Batch, Step
from afterword.storage import migrations, schema
from afterword.storage.migrations import changes, format_2
from afterword.storage.tables import jobs, settings
from afterword.testing import FakeEncoder, ScriptedModel


def test_migrations_yield_the_declared_schema(memory):
    with memory._core.database.transaction(write=False) as connection:
        found, dialect = inspect(connection), connection.dialect
        assert set(found.get_table_names()) == set(schema.tables.tables)
        for name, table in schema.tables.tables.items():
            assert [
                (one["name"], one["type"].compile(dialect), one["nullable"])
                for one in found.get_columns(name)
            ] == [(one.name, one.type.compile(dialect), one.nullable) for one in table.columns]
            assert found.get_pk_constraint(name)["constrained_columns"] == [
                one.name for one in table.primary_key
            ]
            assert {
                one["name"]: (one["column_names"], bool(one["unique"]))
                for one in found.get_indexes(name)
                if "postgresql_using" not in one.get("dialect_options", {})
            } == {
                one.name: ([column.name for column in one.columns], bool(one.unique))
                for one in table.indexes
            }


def test_a_newer_format_is_refused(memory, location):
    with memory._core.database.transaction(write=True) as connection:
        settings.write(connection, "format", migrations.FORMAT + 1)
    with pytest.raises(StorageError, match=f"format {migrations.FORMAT + 1}, written by a newer"):
        Memory(location)


def test_a_column_is_added_to_a_table_that_has_rows(memory, al):
    al.remember("Likes tea")
    with memory._core.database.transaction(write=True) as connection:
        changes.add_column(connection, "facts", Column("order", Text))
        uses = Column("uses", BigInteger, nullable=False, server_default="0")
        changes.add_column(connection, "facts", uses)
        assert connection.execute(text('SELECT "order", uses FROM facts')).all() == [(None, 0)]


def assert_upgraded_whole(location):
    with Memory(location, encoder=False) as memory:
        with memory._core.database.transaction(write=False) as connection:
            assert settings.read(connection, "format") == migrations.FORMAT
        assert memory.doctor(repair=False) == []
        assert_holds(memory.scope(), stored(1, "jsonl"))
        assert exported(memory.scope()).count("\n") == stored(1, "jsonl").count(b"\n")


@pytest.mark.slow
def test_of_four_processes_that_open_format_1_at_once_one_upgrades_it(location, tmp_path):
    code = """
        import os, pathlib, time
        from afterword.storage import migrations
        from afterword.storage.migrations import format_2

        location, arrivals = sys.argv[1], pathlib.Path(sys.argv[2])
        stored_format, upgrade = migrations.stored_format, format_2.upgrade

        def once_all_have_seen_it(*arguments):
            found = stored_format(*arguments)
            (arrivals / str(os.getpid())).touch()
            while len(list(arrivals.iterdir())) < 4:
                time.sleep(0.01)
            print("saw", found)
            return found

        migrations.stored_format = once_all_have_seen_it
        format_2.upgrade = lambda connection: print("upgraded") or upgrade(connection)
        with Memory(location, encoder=False) as memory:
            assert memory.scope("acme", "al").facts()
    """
    restore(1, location)
    (arrivals := tmp_path / "arrivals").mkdir()
    processes = [start_python(code, location, arrivals) for _ in range(4)]
    outputs = [finish(process) for process in processes]
    assert all(output.startswith("saw 1\n") for output in outputs)
    assert "".join(outputs).count("upgraded") == 1
    assert_upgraded_whole(location)


@pytest.mark.slow
def test_a_kill_after_any_statement_of_the_python_step_loses_nothing(location):
    code = """
        import itertools, os, signal
        from sqlalchemy import event, inspect
        from afterword.storage.migrations import format_2
        from afterword.storage.tables import settings

        upgrade = format_2.upgrade

        def dying(connection):
            # Whatever the process before this one did must have been rolled back.
            assert settings.read(connection, "format") == 1
            assert not inspect(connection).has_table("rebuilds")
            counted = itertools.count(1)

            def after(_, cursor, statement, *rest):
                if next(counted) == fatal:
                    print(" ".join(statement.split()), flush=True)
                    os.kill(os.getpid(), signal.SIGKILL)

            event.listen(connection, "after_cursor_execute", after)
            upgrade(connection)
            event.remove(connection, "after_cursor_execute", after)

        format_2.upgrade = dying
        for fatal in itertools.count(1):
            if os.fork() == 0:
                Memory(sys.argv[1], encoder=False).close()
                print("survived", flush=True)
                os._exit(0)
            if (status := os.waitstatus_to_exitcode(os.wait()[1])) != -signal.SIGKILL:
                sys.exit(status)
    """
    restore(1, location)
    *last_statements, end = finish(start_python(code, location)).splitlines()
    assert any(one.startswith("CREATE TABLE rebuilds") for one in last_statements)
    assert end == "survived"
    assert_upgraded_whole(location)


@pytest.mark.parametrize(("writes", "indexed_after"), [(50_000, "200000"), (200_001, "20000")])
def test_the_vector_index_is_narrowed_unless_it_would_have_to_be_built_again(
    postgres, writes, indexed_after
):
    restore(1, postgres)
    server, name = postgres.split("?schema=")
    with psycopg.connect(server, autocommit=True) as owner:
        owner.execute(f"UPDATE {name}.scopes SET version = {writes} WHERE path = 'acme/al'")
        assert_upgraded_whole(postgres)
        found = owner.execute(f"SELECT pg_get_indexdef('{name}.passages_by_vector'::regclass)")
        assert found.fetchone()[0].endswith(f"WHERE (version > {indexed_after})")


def test_a_backfill_that_fails_leaves_format_1(location, monkeypatch):
    def failing(connection):
        connection.execute(text("DELETE FROM facts"))
        connection.execute(text("SELECT missing FROM facts"))

    restore(1, location)
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="missing"):
        patch.setattr(format_2, "backfill", failing)
        Memory(location, encoder=False)
    assert_upgraded_whole(location)


@pytest.mark.slow
def test_a_format_1_file_that_cannot_be_written_is_refused_with_the_remedy(tmp_path):
    code = """
        import os, pathlib, tempfile
        Memory(":memory:", encoder=False).close()  # loads every module before rights are dropped
        data = pathlib.Path(sys.argv[1]).read_bytes()
        if os.geteuid() == 0:
            os.seteuid(65534)
        for file_mode, folder_mode in [(0o444, 0o555), (0o444, 0o755), (0o644, 0o555)]:
            with tempfile.TemporaryDirectory() as name:
                folder = pathlib.Path(name)
                (file := folder / "m.db").write_bytes(data)
                file.chmod(file_mode)
                folder.chmod(folder_mode)
                try:
                    Memory(file, encoder=False)
                except StorageError as error:
                    print(error)
                assert file.read_bytes() == data
                for one in (folder, *folder.iterdir()):
                    one.chmod(0o700)
                with Memory(file, encoder=False) as memory:
                    assert memory.scope("acme", "al").facts()
    """
    restore(1, str(tmp_path / "m.db"))
    refusals = finish(start_python(code, tmp_path / "m.db")).splitlines()
    assert len(refusals) == 3
    assert all("has format 1" in one and "right to write to it" in one for one in refusals)


def test_a_role_that_may_not_upgrade_is_refused_with_the_remedy(own_postgres):
    name = "may_not_upgrade"
    location = f"{own_postgres.url}?schema={name}"
    restore(1, location)
    grant = f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {name} TO"
    with psycopg.connect(own_postgres.url, autocommit=True) as owner:
        owner.execute(f"CREATE ROLE {name}")
        owner.execute(f"GRANT USAGE ON SCHEMA {name} TO {name}; {grant} {name}")
        for option in ("default_transaction_read_only%3Don", f"role%3D{name}"):
            limited = f"{location}&options=-c{option}"
            with pytest.raises(StorageError, match=f"has format 1 .* as the owner .*{grant}"):
                Memory(limited, encoder=False)
        Memory(location, encoder=False).close()
        owner.execute(f"{grant} {name}")
        assert_upgraded_whole(limited)
        owner.execute(f"DROP SCHEMA {name} CASCADE; DROP ROLE {name}")


@pytest.mark.slow
@pytest.mark.parametrize("table", ["vectors", "settings"])
def test_a_damaged_format_1_file_is_saved(tmp_path, table, monkeypatch):
    path, new = tmp_path / "m.db", tmp_path / "new.db"
    restore(1, str(path))
    with closing(sqlite3.connect(path)) as database:
        roots = dict(database.execute("SELECT name, rootpage FROM sqlite_master"))
    data = bytearray(path.read_bytes())
    data[(roots[table] - 1) * 8192 : roots[table] * 8192] = b"\xff" * 8192
    path.write_bytes(data)
    backfill, facts_seen, rebuilt = format_2.backfill, [], []

    def counting(connection):
        facts_seen.append(connection.scalar(text("SELECT count(*) FROM facts")))
        backfill(connection)

    monkeypatch.setattr(format_2, "backfill", counting)
    monkeypatch.setitem(rebuilding.STEPS, "trial", trial(rebuilt))
    done = CliRunner().invoke(app, ["doctor", "--db", str(path), "--into", str(new), "--json"])
    assert json.loads(done.stdout) == [] and path.read_bytes() == data
    assert facts_seen[-1] > 0 and ("acme", "al") in rebuilt
    assert_upgraded_whole(new)


def mark(memory, name="passages"):
    with memory._core.database.transaction(write=True) as connection:
        changes.mark_for_rebuild(connection, name)


def cursors(memory, labels=("acme", "al")):
    with memory._core.database.reading(labels) as transaction:
        return jobs.rebuild_cursors(transaction)


def trial(written, prepare=lambda scope, batch: None, **options):
    """A step of one batch, which notes the scopes that it was written to."""
    return Step(
        lambda transaction, after: Batch(after, None, []),
        prepare,
        lambda transaction, batch, prepared: written.append(transaction.key.labels),
        **options,
    )


@pytest.fixture
def outdated(memory, al, monkeypatch):
    """A marked scope with every kind of passage, each cut short as if by an older splitting."""
    monkeypatch.setattr(rebuilding, "_BATCH_MEMORIES", 4)
    al.thread("t").add([user(f"Parcel p{number} came", id=str(number)) for number in range(20)])
    for drink in ("tea", "milk", "cider"):
        al.remember(f"Likes {drink}")
        al.episodes("orders").add(f"A glass of {drink}", "serve")
        Store(al).put(("menu",), drink, {"text": f"We have {drink}"})
    with memory._core.database.transaction(write=True) as connection:
        connection.execute(text("UPDATE passages SET stop = 3"))
    assert memory.doctor(repair=False)
    mark(memory)
    return al


def assert_rebuilt(memory):
    with memory._core.database.transaction(write=False) as connection:
        assert jobs.rebuilds_everywhere(connection) == []
    assert memory.doctor(repair=False) == []


@pytest.mark.parametrize("pending", [True, False])
def test_reindex_finishes_a_rebuild(memory, outdated, pending):
    assert memory.doctor() == [] and cursors(memory) == {"passages": 0}
    assert memory.reindex(pending=pending) == outdated.stats().passages == 29
    assert_rebuilt(memory)


def test_a_background_worker_finishes_a_rebuild(memory, outdated, with_model):
    with_model(ScriptedModel([]), worker=True)
    eventually(lambda: not cursors(memory))
    assert_rebuilt(memory)


@pytest.mark.slow
def test_the_worker_command_finishes_a_rebuild(location, monkeypatch):
    monkeypatch.setattr(ChatModel, "load", lambda self: None)  # no job needs the model
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # the command would keep SIGTERM
    monkeypatch.setattr(logging.getLogger("afterword"), "handlers", [])
    with Memory(location, encoder=False) as memory:
        memory.scope("al").remember("Likes tea")
        mark(memory)
        done = CliRunner().invoke(app, ["worker", "--once", "--model", "unused", "--db", location])
        assert done.exit_code == 0, done.exception
        assert_rebuilt(memory)


def test_a_reader_advances_only_its_own_scope_and_a_new_mark_starts_again(memory, outdated):
    memory.scope("bo").remember("Likes coffee")
    assert cursors(memory, ("bo",)) == {}
    assert not rebuilding.advance(handle_of(outdated), "passages", 2)
    assert cursors(memory)["passages"] > 0
    mark(memory)
    assert cursors(memory) == {"passages": 0}
    assert rebuilding.advance(handle_of(outdated), "passages", 100)
    with memory._core.database.reading(("bo",)) as transaction:
        assert jobs.rebuild_cursors(transaction).keys() == {"passages"}
    assert memory.doctor(repair=False) == []


@pytest.mark.slow
def test_a_killed_rebuild_resumes_and_the_scope_is_usable_in_between(memory, outdated, location):
    code = """
        import os, signal
        from afterword.operations import rebuilding
        from afterword.storage.tables import jobs

        move, moves = jobs.move_rebuild, []

        def dying(transaction, name, cursor):
            move(transaction, name, cursor)
            moves.append(cursor)
            if len(moves) == 3:
                print(moves[1], flush=True)
                os.kill(os.getpid(), signal.SIGKILL)

        jobs.move_rebuild, rebuilding._BATCH_MEMORIES = dying, 4
        Memory(sys.argv[1], encoder=FakeEncoder()).reindex(pending=True)
    """
    for round in range(2):
        before = cursors(memory)["passages"]
        process = start_python(code, location)
        committed, errors = process.communicate(timeout=180)
        assert process.returncode == -signal.SIGKILL, errors
        assert cursors(memory)["passages"] == int(committed) > before
        outdated.thread("t").add(user(f"Letter l{round} came", id=f"l{round}"))
        outdated.remember(f"Owns boat b{round}")
        outdated.forget(outdated.thread("t").message(str(10 + round)))
        for word, id in (("p0", "0"), ("p19", "19"), (f"l{round}", f"l{round}")):
            assert outdated.recall(word)[0].id == id
        assert texts(outdated.recall(f"b{round}", limit=1)) == [f"Owns boat b{round}"]
        assert memory.doctor(repair=False) == []
    before = exported(outdated)
    assert 0 < memory.reindex(pending=True) < outdated.stats().passages
    assert_rebuilt(memory)
    assert exported(outdated) == before


def test_workers_that_rebuild_at_once_write_each_batch_once(memory, outdated, location):
    def work(_):
        with Memory(location, encoder=FakeEncoder()) as own:
            return rebuilding.finish(own._core)

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(work, range(4))) == 29
    assert_rebuilt(memory)


def meanwhile(monkeypatch, action):
    """Do something once, after a batch of passages is prepared and before it is written."""
    step, actions = rebuilding.STEPS["passages"], [action]

    def prepare(*arguments):
        prepared = step.prepare(*arguments)
        while actions:
            actions.pop()()
        return prepared

    monkeypatch.setitem(rebuilding.STEPS, "passages", Step(step.read, prepare, step.write))


def test_a_batch_that_another_worker_did_first_is_not_written_again(memory, outdated, monkeypatch):
    meanwhile(monkeypatch, lambda: rebuilding.advance(handle_of(outdated), "passages", 2))
    assert rebuilding.finish(memory._core) == 29 - 2 * 4
    assert_rebuilt(memory)


def test_a_batch_does_not_bring_back_what_was_forgotten_meanwhile(memory, outdated, monkeypatch):
    (tea,) = [one for one in outdated.facts() if "tea" in one.text]
    meanwhile(monkeypatch, lambda: outdated.forget(tea))
    assert rebuilding.finish(memory._core) == 28
    assert_rebuilt(memory)


def test_a_batch_does_not_bring_back_a_scope_that_was_erased(memory, outdated, monkeypatch):
    meanwhile(monkeypatch, outdated.erase)
    assert rebuilding.finish(memory._core) == 0 and memory.scopes() == []
    assert_rebuilt(memory)


def test_a_copy_and_a_backup_go_on_from_the_same_cursor(memory, outdated, location, tmp_path):
    rebuilding.advance(handle_of(outdated), "passages", 2)
    memory.copy_to(tmp_path / "saved_copy.db")
    if "://" not in location:
        memory.backup(tmp_path / "saved_backup.db")
    for path in {tmp_path / "saved_copy.db", *tmp_path.glob("saved_*.db")}:
        with Memory(path, encoder=FakeEncoder()) as other:
            assert other.reindex(pending=True) == 29 - 2 * 4
            assert_rebuilt(other)


def test_a_step_waits_for_an_encoder_and_one_scope_s_failure_holds_up_no_other(
    memory, location, monkeypatch
):
    def prepare(scope, batch):
        if scope.labels == ("a",):
            raise EncoderError("A bad text.")

    for name in "ab":
        memory.scope(name).remember("Likes tea")
    monkeypatch.setitem(
        rebuilding.STEPS, "trial", trial(written := [], prepare, needs_encoder=True)
    )
    mark(memory, "trial")
    with Memory(location, encoder=False) as without:
        assert not rebuilding.advance(handle_of(without.scope("b")), "trial", 5) and not written
    with pytest.raises(EncoderError, match="A bad text"):
        memory.reindex(pending=True)
    assert written == [("b",)] and cursors(memory, ("a",)) == {"trial": 0}
