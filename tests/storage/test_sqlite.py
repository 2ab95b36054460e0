import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from helpers import exported, texts

from afterword import AfterwordWarning, InvalidInputError, Memory, StorageError
from afterword.api.administration import salvage
from afterword.storage.database import unsynced
from afterword.storage.resident import cache
from afterword.storage.resident import index as ram_index
from afterword.storage.sqlite import database as sqlite
from afterword.testing import FakeEncoder


@pytest.fixture
def location(tmp_path):
    return tmp_path / "new folder" / "memory ?#%.db"


def test_an_older_sqlite_is_refused_before_a_file_is_made(location, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 29, 0))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.29.0")
    with pytest.raises(StorageError, match=r"needs SQLite 3\.30 or later.* has 3\.29\.0"):
        Memory(location, encoder=False)
    assert not location.parent.exists()


def test_the_file_is_private_durable_and_in_wal_mode(memory, location):
    with memory._core.database.transaction(write=False) as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2
    assert {file.stat().st_mode & 0o077 for file in location.parent.iterdir()} == {0}


@pytest.mark.parametrize("kind", ["text", "sqlite"])
def test_a_foreign_file_is_refused_and_left_untouched(tmp_path, kind):
    path = tmp_path / "other.db"
    if kind == "text":
        path.write_text("Dear diary, " * 50)
    else:
        with closing(sqlite3.connect(path)) as other:
            other.execute("CREATE TABLE settings (name, value)")
    before = path.read_bytes()
    with pytest.raises(StorageError, match=r"other\.db .*not an Afterword database"):
        Memory(path)
    assert path.read_bytes() == before


def test_bad_locations_are_named(tmp_path):
    with pytest.raises(StorageError, match="is a folder"):
        Memory(tmp_path)
    with pytest.raises(InvalidInputError, match="'mysql://' is not supported"):
        Memory("mysql://me:secret@localhost/db")
    with pytest.raises(InvalidInputError):
        Memory("")


def test_a_temporary_database_works_and_leaves_nothing():
    with Memory(":memory:", encoder=FakeEncoder()) as memory:
        memory.scope().remember("apple")
        assert texts(memory.scope().recall("apple")) == ["apple"]
        path = memory._core.database.path
    assert not path.parent.exists()


def test_writes_between_recalls_do_not_rebuild_the_index(al, monkeypatch):
    al.thread("t").add([f"apple {number}" for number in range(50)])
    al.recall("apple")
    read = []
    append = ram_index.RamIndex._append
    monkeypatch.setattr(
        ram_index.RamIndex,
        "_append",
        lambda self, rows: read.append(len(rows)) or append(self, rows),
    )
    al.forget(al.thread("t").messages()[0])
    al.remember("pear")
    assert al.recall("pear")[0].text == "pear"
    assert read == [1]


def test_a_long_read_delays_no_writer_and_removal_says_what_it_could_not_scrub(
    memory, al, monkeypatch
):
    monkeypatch.setattr(sqlite, "_SCRUB_WAIT_SECONDS", 0.3)
    fact = al.remember("apple")
    with memory._core.database.reading(al.labels):
        with pytest.warns(AfterwordWarning, match="removal is done, but traces may stay"):
            al.forget(fact)
        al.remember("pear")
    assert texts(al.facts()) == ["pear"]


def test_indexes_are_evicted_under_the_cap(memory, monkeypatch):
    monkeypatch.setattr(cache, "CACHE_BYTES", 10_000)
    monkeypatch.setattr(memory._core.database, "indexes", cache.IndexCache())
    for name in [*"abcdefgh", "a"]:
        memory.scope(name).remember(f"apple {name}")
        assert texts(memory.scope(name).recall("apple")) == [f"apple {name}"]
    assert len(memory._core.database.indexes._entries) < 4


def test_a_backup_is_consistent_while_others_write(memory, al, tmp_path):
    def write():
        for number in range(60):
            al.thread("t").add([f"question {number}", f"answer {number}"])

    al.thread("t").add(["first", "pair"])
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        for number in range(5):
            memory.backup(tmp_path / f"{number}.db")
        writing.result()
    for number in range(5):
        with Memory(tmp_path / f"{number}.db", encoder=FakeEncoder()) as copy:
            assert len(copy.scope(*al.labels).thread("t").messages()) % 2 == 0
            assert copy.scope(*al.labels).recall("first")[0].text == "first"
    with pytest.raises(InvalidInputError, match="exists already"):
        memory.backup(tmp_path / "0.db")


def test_saving_a_sound_file_copies_every_value_exactly(al, location, tmp_path):
    odd = "A NUL \x00 and the escape mark \ufdd00041"
    al.remember(odd)
    al.thread(odd).add(odd)
    with Memory(tmp_path / "new.db", encoder=FakeEncoder()) as copy:
        assert salvage(location, copy) == []
        assert exported(copy.scope(*al.labels)) == exported(al)


def test_only_derived_rows_are_committed_without_a_sync(tmp_path):
    def level_of_a_write():
        with memory._core.database.writing(("al",)) as transaction:
            return transaction.connection.exec_driver_sql("PRAGMA synchronous").scalar()

    with Memory(tmp_path / "memory.db", encoder=False) as memory:
        thread = memory.scope("al").thread("t")
        thread.add("I keep bees."), thread.context()
        with pytest.raises(KeyError), unsynced(), memory._core.database.writing(("al",)):
            raise KeyError
        assert level_of_a_write() == 2
        with unsynced():
            assert level_of_a_write() == 1
        assert level_of_a_write() == 2
