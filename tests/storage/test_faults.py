"""Kills, a full disk, and files that are read-only or damaged."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from graphs import counting_chat, run, says
from helpers import ROOT, exported, finish, start_python, texts, user
from typer.testing import CliRunner

from afterword import Memory, StorageError, UnavailableError
from afterword.cli import app
from afterword.langchain import Checkpointer, Store
from afterword.storage.sqlite import database as sqlite
from afterword.testing import FakeEncoder

pytestmark = pytest.mark.slow


def test_kills_lose_nothing(location):
    command = [sys.executable, "-m", "benchmarks.storage.kills", "--kills", "10"]
    command += ["--db", location] if "://" in location else []
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "10 kills, and nothing lost" in done.stdout, done.stderr


def test_a_full_disk_refuses_a_write_whole_and_is_got_over(tmp_path):
    code = """
        import resource, warnings
        warnings.simplefilter("ignore", AfterwordWarning)  # text that fitted, and its vector not
        memory = Memory(sys.argv[1], encoder=FakeEncoder())
        thread, kept = memory.scope("al").thread("t"), 0
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, resource.RLIM_INFINITY))
        try:
            while True:
                kept += len(thread.add([f"word{kept} " * 500] * 2))
        except StorageError as error:
            print(error)
        assert len(thread.messages()) == kept > 0 and memory.scope("al").recall("word0")
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        thread.add("There is room again")
        assert len(thread.messages()) == kept + 1 and not memory.doctor(repair=False)
    """
    assert "disk" in finish(start_python(code, tmp_path / "m.db"))


def test_a_read_only_file_is_read_and_refuses_writes():
    code = """
        import os, tempfile
        folder = tempfile.mkdtemp()
        with Memory(f"{folder}/m.db", encoder=FakeEncoder()) as memory:
            memory.scope("al").remember("Likes tea")
            memory.scope("al").recall("tea")
        os.chmod(f"{folder}/m.db", 0o444)
        os.chmod(folder, 0o555)
        if (owner := os.geteuid()) == 0:
            os.seteuid(65534)
        try:
            with Memory(f"{folder}/m.db", encoder=FakeEncoder()) as memory:
                print(memory.scope("al").recall("tea")[0].text)
                memory.scope("al").remember("Likes coffee")
        except StorageError as error:
            print(error)
        os.seteuid(owner)
        os.chmod(folder, 0o700)
        os.remove(f"{folder}/m.db")
        os.rmdir(folder)
    """
    read, refused = finish(start_python(code)).splitlines()
    assert read == "Likes tea" and "read-only" in refused


def test_a_file_in_a_read_only_folder_is_read_as_it_is_after_each_write(tmp_path, monkeypatch):
    path, allows = tmp_path / "m.db", os.access
    with Memory(path, encoder=False) as writer:
        fact = writer.scope().remember("Likes tea")

    def as_reader(read):
        """Read as an account that may not write to the folder, even if the tests run as root."""
        with monkeypatch.context() as patch:
            patch.setattr(
                os, "access", lambda one, mode, **_: mode != os.W_OK and allows(one, mode)
            )
            return read()

    with as_reader(lambda: Memory(path, encoder=False)) as reader:
        assert texts(as_reader(reader.scope().facts)) == ["Likes tea"]

        def forget_during_a_read():
            with reader._core.database.reading(()):
                finish(start_python(f"Memory(sys.argv[1]).scope().forget({fact.id!r})", path))

        with pytest.raises(UnavailableError, match="changed while it was read"):
            as_reader(forget_during_a_read)
        assert as_reader(reader.scope().facts) == []
        with Memory(path, encoder=False) as writer:
            writer.scope().remember("Likes milk")
            assert texts(as_reader(reader.scope().facts)) == ["Likes milk"]


def fill(memory):
    al = memory.scope("al")
    al.thread("t").add(
        [user(f"Message number {n} " + "padding " * 40, id=str(n)) for n in range(200)]
    )
    al.remember("Likes tea")
    al.episodes("e").add("Digest", "ignore")
    Store(al).put(("n",), "k", {"text": "An item"})
    counting_chat(Checkpointer(al)).invoke(says("Hello"), run("g"))
    return al


@pytest.mark.parametrize(
    ("harm", "is_derived"),
    [
        ("DELETE FROM vectors WHERE address < 0", True),
        ("DELETE FROM passages WHERE address < 0", True),
        ("UPDATE passages SET stop = 3", True),
        ('UPDATE passages SET "at" = 0', True),
        ("UPDATE vectors SET vector = substr(vector, 1, 9) WHERE address < 0", True),
        ("UPDATE vectors SET tokens = substr(tokens, 1, 9) WHERE address < 0", True),
        ("UPDATE scopes SET last_item = 0, last_thread = 0", True),
        ("UPDATE threads SET last_place = 1", True),
        ("UPDATE messages SET body = replace(body, 'number 7 ', 'number 8 ')", False),
        ("UPDATE messages SET body = '{' WHERE id = '7'", False),
        ("DELETE FROM fact_changes", False),
        ("UPDATE facts SET text = 'Likes tar'", False),
        ("UPDATE items SET value = '['", False),
        ("DELETE FROM graph_parts WHERE number = 1", False),
        ("DELETE FROM scopes", False),
    ],
)
def test_the_doctor_rebuilds_what_is_derived_and_reports_the_rest(memory, harm, is_derived):
    al = fill(memory)
    before = exported(al)
    assert memory.doctor() == []
    with memory._core.database.transaction(write=True) as connection:
        connection.exec_driver_sql(harm)
    assert {one.repaired for one in memory.doctor(repair=False)} == {False}
    assert all(one.repaired for one in memory.doctor()) == is_derived
    assert (memory.doctor() == []) == is_derived
    if is_derived:
        assert exported(al) == before and texts(al.recall("tea", limit=1)) == ["Likes tea"]
        al.remember("More")
        al.thread("t").add("More")


@pytest.mark.parametrize(
    ("table", "loses"), [("vectors", False), ("messages_by_id", False), ("messages", True)]
)
def test_what_a_damaged_file_still_holds_is_saved(tmp_path, table, loses):
    path, new = tmp_path / "m.db", tmp_path / "new.db"
    with Memory(path, encoder=FakeEncoder()) as memory:
        before = exported(fill(memory))
    with closing(sqlite3.connect(path)) as database:
        (root,) = database.execute(
            "SELECT rootpage FROM sqlite_master WHERE name = ?", [table]
        ).fetchone()
    data = bytearray(path.read_bytes())
    page = data.rindex(b'"content":"Message number 100 ') // 8192 if loses else root - 1
    data[page * 8192 : (page + 1) * 8192] = b"\xff" * 8192
    path.write_bytes(data)
    with Memory(path, encoder=FakeEncoder()) as memory:
        with pytest.raises(StorageError, match="afterword doctor"):
            memory.scope("al").recall("number 100")
            memory.scope("al").thread("t").message("100")
        (problem,) = memory.doctor()
        assert not problem.repaired and "--into" in problem.text
    done = CliRunner().invoke(app, ["doctor", "--db", str(path), "--into", str(new), "--json"])
    assert bool(json.loads(done.stdout)) == done.exit_code == loses and path.read_bytes() == data
    with Memory(new, encoder=FakeEncoder()) as memory:
        al = memory.scope("al")
        assert (exported(al) == before) != loses and len(al.thread("t").messages()) > 175
        assert al.recall("number 199")[0].id == "199" and not memory.doctor()


def blank_page_of(data, text):
    page = data.rindex(text) // 8192
    data[page * 8192 : (page + 1) * 8192] = b"\xff" * 8192


def body(number):
    return f'"content":"Message number {number} '.encode()


def two_pages(data, roots):
    blank_page_of(data, body(30))
    blank_page_of(data, body(170))


def two_bytes(data, roots):
    data[data.rindex(body(30)) + 12] = 0xFF  # no longer UTF-8
    data[data.rindex(body(170))] = ord("}")  # no longer JSON


def cut_short(data, roots):
    del data[-8192:]


def without(table):
    def harm(data, roots):
        data[(roots[table] - 1) * 8192 : roots[table] * 8192] = b"\xff" * 8192

    return harm


@pytest.mark.parametrize(
    ("harm", "least"),  # a page holds 18 of the 200 messages
    [
        (two_pages, 164),
        (two_bytes, 199),
        (cut_short, 180),
        *((without(table), 200) for table in ("settings", "threads", "scopes", "forgotten")),
    ],
)
def test_saving_goes_on_past_the_damage(tmp_path, harm, least):
    path, new = tmp_path / "m.db", tmp_path / "new.db"
    with Memory(path, encoder=FakeEncoder()) as memory:
        fill(memory)
    with closing(sqlite3.connect(path)) as database:
        database.execute("VACUUM")
        roots = dict(database.execute("SELECT name, rootpage FROM sqlite_master"))
    harm(data := bytearray(path.read_bytes()), roots)
    path.write_bytes(data)
    checked = CliRunner().invoke(app, ["doctor", "--db", str(path), "--dry-run"])
    assert "--into" in f"{checked.stdout} {checked.exception}"
    done = CliRunner().invoke(app, ["doctor", "--db", str(path), "--into", str(new), "--json"])
    assert isinstance(json.loads(done.stdout), list) and path.read_bytes() == data
    with Memory(new, encoder=False) as memory:
        (scope,) = [one for one in memory.scopes() if one.threads()]
        assert scope.threads()[0].message_count >= least
        assert scope.recall("number 100")[0].id == "100"
        scope.thread(scope.threads()[0].name).add("More")


def test_a_file_with_nothing_to_save_leaves_no_new_one(tmp_path):
    (path := tmp_path / "m.db").write_bytes(b"\xff" * 9000)
    done = CliRunner().invoke(app, ["doctor", "--db", str(path), "--into", f"{path}.new"])
    assert "Nothing can be saved" in str(done.exception) and list(tmp_path.glob("m*")) == [path]


def test_sqlite_s_own_report_of_a_full_disk_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_PRAGMAS", (*sqlite._PRAGMAS, "max_page_count = 120"))
    with Memory(tmp_path / "m.db", encoder=False) as memory:
        with pytest.raises(StorageError, match="the disk is full"):
            memory.scope("al").thread("t").add(["word " * 10_000] * 20)
        assert not memory.scope("al").threads() and not memory.doctor()
