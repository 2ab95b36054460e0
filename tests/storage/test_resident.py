"""What a process holds of a scope in RAM, and how few statements a warm call then needs."""

import random
import threading
from contextlib import contextmanager

import pytest
from helpers import texts, user
from sqlalchemy import Engine, event

from afterword import Memory
from afterword.models import onnx
from afterword.reader import backbones
from afterword.recall.candidates import Candidates
from afterword.storage import prepared
from afterword.storage.postgres.finder import PostgresFinder
from afterword.storage.resident import cache, index
from afterword.storage.resident.finder import RamFinder
from afterword.storage.tables import passages
from afterword.testing import FakeEncoder

_LEFT_OVER = set()


@pytest.fixture(autouse=True)
def left_over_threads():
    """Earlier tests' workers may still poll. The pool of helpers serves this test too."""
    _LEFT_OVER.clear()
    _LEFT_OVER.update(one for one in threading.enumerate() if "meanwhile" not in one.name)
    _LEFT_OVER.discard(threading.current_thread())


@contextmanager
def statements():
    """Collects the first word of each statement, whichever way it reaches the driver."""
    seen, bound = [], prepared._Compiled.bound

    def add(sql):
        if threading.current_thread() not in _LEFT_OVER:
            seen.append(sql.split()[0])

    def note(self, values):
        sql, parameters = bound(self, values)
        add(sql)
        return sql, parameters

    def listener(connection, cursor, sql, *_):
        add(sql)

    event.listen(Engine, "before_cursor_execute", listener)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prepared._Compiled, "bound", note)
        try:
            yield seen
        finally:
            event.remove(Engine, "before_cursor_execute", listener)


def test_a_warm_recall_checks_with_one_statement_and_fetches_with_one(memory, al):
    al.thread("t").add([f"apple pie {word}" for word in ("recipe", "crust", "oven")])
    al.remember("Picks an apple a day", key="habit")
    memory.scope("acme").remember("Serves apple tea", pinned=True)
    al.recall("apple")
    with statements() as seen:
        assert len(al.recall("apple pie")) == 5
    assert seen == ["BEGIN", "SELECT", "SELECT"]


@pytest.mark.parametrize("room", [True, False])
@pytest.mark.slow
def test_a_scope_in_steady_use_comes_to_be_held_whole_if_there_is_room(al, monkeypatch, room):
    monkeypatch.setattr(index, "_STEADY_COUNT", 100)
    monkeypatch.setattr(index, "_TAKEN_ALONG", 150)
    al.thread("t").add([f"note{number} on shelf{number // 10}" for number in range(500)])
    if not room:
        monkeypatch.setattr(cache, "CACHE_BYTES", 400_000)
    read, packed = [], passages.packed
    monkeypatch.setattr(passages, "packed", lambda *a: read.append(len(a[1])) or packed(*a))
    al.recall("shelf0")
    assert sum(read) < 250
    # Two more questions make the use steady, and the next four each take 150 passages along.
    for number in range(1, 7):
        al.recall(f"shelf{number * 4}")
    read.clear()
    assert al.recall("note444")[0].text == "note444 on shelf44"
    assert bool(read) != room


def test_one_message_takes_few_statements_to_store_encode_and_read(real):
    real.thread("t").add("Hello there")
    with statements() as seen:
        real.thread("t").add("I am allergic to peanuts.")
    assert 0 < seen.count("BEGIN") <= 4 and len(seen) <= 37, seen
    assert real.stats().unencoded == 0
    assert real.recall("nut allergy")[0].text == "I am allergic to peanuts."
    assert "peanuts" in str(real.profile())


def test_a_turn_encodes_the_users_message_once(real, monkeypatch):
    real.thread("old").add("We talked about the garden shed")
    real.thread("t").add("Hello there")
    real.thread("t").context()
    runs, run = [], onnx._Model.run
    monkeypatch.setattr(onnx._Model, "run", lambda *given: runs.append(given[2]) or run(*given))
    real.thread("t").add("Which paint suits a garden shed?")
    assert "We talked about the garden shed" in str(real.thread("t").context())
    assert len(runs) == 1


def test_a_turn_reads_the_users_message_once(real, monkeypatch):
    real.thread("t").add(["Hello there", ("assistant", "Hi"), "I keep bees", ("assistant", "Nice")])
    runs, run = [], backbones.Network.vectors
    monkeypatch.setattr(backbones.Network, "vectors", lambda *args: runs.append(1) or run(*args))
    real.thread("t").add(f"Explain how a hive of {random.getrandbits(30)} bees gets through winter")
    real.thread("t").context()
    assert len(runs) == 1


@pytest.mark.slow
def test_a_warm_process_recalls_what_a_new_one_does_after_any_changes(al, location, monkeypatch):
    monkeypatch.setattr(passages, "_PAGE", 2)
    for name, value in {"_SMALL": 5, "_STEADY_COUNT": 8, "_TAKEN_ALONG": 3}.items():
        monkeypatch.setattr(index, name, value)
    rng, words = random.Random(21), ["apple", "pear", "plum", "fig", "lime", "aplpe"]
    with Memory(location, encoder=FakeEncoder(), defer_scrub=True) as other:
        writer = other.scope(*al.labels)
        for step in range(60):
            text, chat = " ".join(rng.choices(words, k=3)), writer.thread(rng.choice("ab"))
            known = chat.messages()
            match rng.randrange(9):
                case 0 if known:
                    writer.forget(rng.choice(known))
                case 1 if known:
                    chat.add(user(text, id=rng.choice(known).id))
                case 2:
                    writer.remember(rng.choice([text, "plum jam. " * 300]))
                case 3 if known and step % 3 == 0:
                    chat.delete()
                case 4 if facts := writer.facts():
                    rng.choice([writer.retire, writer.forget])(rng.choice(facts))
                case 5:
                    writer.remember(text, key="fruit")
                case _:
                    chat.add([text, f"{text} again"])
            if rng.random() < 0.5:
                other._core.database.indexes = cache.IndexCache()
                warm, cold = (one.recall(text) for one in (al, writer))
                assert [(one.id, one.text, one.score) for one in warm] == [
                    (one.id, one.text, one.score) for one in cold
                ]


def test_an_older_snapshot_does_not_get_passages_from_a_newer_one(memory, al):
    database = memory._core.database
    al.thread("t").add(user("apple", id="1"))
    with database.reading(al.labels) as older:
        al.thread("t").add([user("a much longer apple", id="1"), "apple pie"])
        assert len(al.recall("apple")) == 2
        with database.finder(older) as finder:
            rows = finder.passages(finder._columns["address"])
    assert Candidates.from_rows(rows, 0).columns["stop"].tolist() == [len("apple")]


def test_postgresql_searches_a_large_scope_itself_until_loading_pays(postgres, monkeypatch):
    monkeypatch.setattr(cache, "LOADED_FOR_A_SEARCH", 10)
    used = []
    for kind in (PostgresFinder, RamFinder):

        def noted(self, addresses, read=kind.passages):
            used.append(type(self))
            return read(self, addresses)

        monkeypatch.setattr(kind, "passages", noted)
    with Memory(postgres, encoder=FakeEncoder()) as memory:
        memory.scope().thread("t").add([f"apple {number}" for number in range(100)])
        found = [texts(memory.scope().recall("apple 7")) for _ in range(6)]
    assert (used[0], used[-1]) == (PostgresFinder, RamFinder)
    assert found == [found[0]] * 6 and found[0][0] == "apple 7"
