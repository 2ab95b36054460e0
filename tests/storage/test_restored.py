"""A database that is put back to an earlier state while processes have it open."""

import random
import sqlite3
from contextlib import ExitStack, closing
from datetime import timedelta

import psycopg
import pytest
from graphs import AL, agent_of, contents, counting_chat, run, says
from helpers import texts
from langgraph.checkpoint.memory import InMemorySaver

from afterword import Memory, RemovedError
from afterword.langchain import Checkpointer
from afterword.storage import epochs, schema
from afterword.storage.resident import cache
from afterword.storage.tables import removals
from afterword.testing import FakeEncoder


@pytest.fixture
def back_up(location):
    """Takes a backup with the database's own means, and returns what restores it in place."""

    def of_sqlite():
        saved = stack.enter_context(closing(sqlite3.connect(":memory:")))
        live.backup(saved)
        return lambda: saved.backup(live)

    def of_postgres():
        saved = {}
        for table in schema.tables.tables:
            with live.cursor().copy(f"COPY {name}.{table} TO STDOUT") as rows:
                saved[table] = b"".join(rows)

        def restore():
            with live.transaction():
                for table, data in saved.items():
                    live.execute(f"DELETE FROM {name}.{table}")
                    with live.cursor().copy(f"COPY {name}.{table} FROM STDIN") as rows:
                        rows.write(data)

        return restore

    url, _, name = location.rpartition("schema=")
    with ExitStack() as stack:
        live = psycopg.connect(url[:-1], autocommit=True) if url else sqlite3.connect(location)
        stack.callback(live.close)
        yield of_postgres if url else of_sqlite


@pytest.fixture
def other(memory, location):
    with Memory(location, encoder=FakeEncoder()) as opened:
        yield opened


@pytest.fixture(params=["reader", "other"])
def first_writer(request, memory, other):
    return memory if request.param == "reader" else other


@pytest.fixture(params=["reader", "other"])
def second_writer(request, memory, other):
    return memory if request.param == "reader" else other


def test_recall_the_profile_and_episodes_follow(al, back_up, first_writer, second_writer):
    def write(memory, word):
        scope = memory.scope(*al.labels)
        scope.remember(f"The dog is called {word}", key="dog")
        scope.thread("t").add(f"I am allergic to {word}.")
        scope.episodes("triage").add("An invoice", word)

    def words_read():
        found = al.recall("dog allergic"), al.profile(), al.episodes("triage").predict("An invoice")
        return [{word for word in ("peanuts", "sesame") if word in str(one)} for one in found]

    al.remember("Likes tea")
    restore = back_up()
    write(first_writer, "peanuts")
    assert words_read() == [{"peanuts"}] * 3
    restore()
    write(second_writer, "sesame")
    assert words_read() == [{"sesame"}] * 3


def test_the_checkpointer_follows(memory, other, back_up, first_writer, second_writer):
    chats = {one: counting_chat(Checkpointer(one)) for one in (memory, other)}
    config = run("g", **AL)
    chats[memory].invoke(says("Hello"), config)
    restore = back_up()
    for writer, word in ((first_writer, "peanuts"), (second_writer, "sesame")):
        restore()
        chats[writer].invoke(says(word), config)
        state = chats[memory].get_state(config).values
        assert contents(state["messages"])[::2] == ["Hello", word]


def test_the_recorder_stores_again_what_the_log_has_lost(memory, al, other, back_up):
    agent, _ = agent_of(memory, saver=InMemorySaver())
    agent.invoke(says("Hello"), run("g", **AL))
    restore = back_up()
    agent.invoke(says("peanuts"), run("g", **AL))
    restore()
    other.scope(*al.labels).thread("g").add(["one", "two"])
    agent.invoke(says("sesame"), run("g", **AL))
    assert {"peanuts", "sesame"} <= set(texts(al.thread("g").messages()))


def test_work_under_way_notices_an_erase_after_a_restore(memory, al, other, back_up):
    al.remember("Likes tea")
    restore = back_up()
    for _ in range(3):
        al.forget(al.remember("Likes milk"))
    with memory._core.database.new_fence().applied() as fence:
        fence.belongs_to(al.labels)
        restore()
        other.scope(*al.labels).erase()
        with pytest.raises(RemovedError):
            al.remember("Still likes tea")


def test_work_ends_if_removals_may_have_left_the_log_unchecked(memory, al, other, monkeypatch):
    bo = other.scope("bo")
    monkeypatch.setattr(removals, "KEPT_FOR", timedelta())
    with memory._core.database.new_fence().applied():
        for drink in ("milk", "juice", "cocoa"):
            bo.forget(bo.remember(f"Likes {drink}"))
            al.remember("Likes tea")
        for drink in ("cider", "beer"):
            bo.forget(bo.remember(f"Likes {drink}"))
        with pytest.raises(RemovedError):
            al.remember("Likes coffee")


@pytest.mark.slow
def test_every_process_reads_what_a_new_one_does_after_any_restores(location, back_up, monkeypatch):
    monkeypatch.setattr(epochs, "_MOST_WRITERS", 3)
    chance = random.Random(25)

    def read(memory):
        al = memory.scope("al")
        return texts(al.recall("allergic dog", limit=50)), texts(al.profile())

    with ExitStack() as stack:
        processes = [stack.enter_context(Memory(location, encoder=False)) for _ in range(4)]
        backups = [back_up()]
        for step in range(150):
            memory, draw = chance.choice(processes), chance.random()
            if draw < 0.08:
                backups.append(back_up())
            elif draw < 0.25:
                chance.choice(backups[-3:])()
            elif draw < 0.45:
                memory.scope("al").remember(f"The dog is called Rex{step}")
            elif draw < 0.65:
                memory.scope("al").thread("t").add(f"I am allergic to nut{step}.")
            else:
                with Memory(location, encoder=False) as new:
                    assert read(memory) == read(new), step


def test_writes_of_other_processes_do_not_make_a_process_load_a_scope_again(al, other, monkeypatch):
    al.remember("Likes tea")
    al.recall("tea")
    monkeypatch.setattr(cache, "RamIndex", None)
    for number in range(3 * epochs._MOST_WRITERS):
        other.scope(*al.labels).thread("t").add(f"Parcel p{number}")
    al.thread("t").add("Letter")
    assert al.recall("p40")[0].text == "Parcel p40"
