import json
import sqlite3
import sys
from dataclasses import make_dataclass
from datetime import UTC, datetime, timedelta
from operator import add
from types import ModuleType
from typing import Annotated, TypedDict

import pytest
from graphs import Delta, Transcript, agent_of, contents, counting_chat, run, says
from helpers import texts
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore
from langgraph.types import Command, interrupt
from typer.testing import CliRunner

from afterword import InvalidInputError, Memory
from afterword.cli import app
from afterword.langchain import Checkpointer, Store, migrate


class Appended(TypedDict):
    messages: Annotated[list, add]


def history(graph, config):
    return [
        (one.config["configurable"]["checkpoint_id"], one.created_at, one.values, one.next)
        for one in graph.get_state_history(config)
    ]


@pytest.mark.parametrize("state", [MessagesState, Delta, Transcript, Appended])
def test_a_thread_moves_with_its_history_and_goes_on(memory, al, state):
    old, new = (
        counting_chat(saver := InMemorySaver(), state),
        counting_chat(Checkpointer(al), state),
    )
    old.invoke(says("I keep bees"), run("t"))
    fork = old.get_state(run("t")).config
    old.invoke(says("A dead end"), run("t"))
    old.invoke(says("Again"), fork)
    old.invoke(says("Again"), run("t"))
    moved = migrate(al, checkpointer=saver)
    assert history(new, run("t")) == history(old, run("t"))
    logged = al.thread("t").messages()
    assert texts(logged) == ["I keep bees", "reply 1", "Again", "reply 3", "Again", "reply 5"]
    assert {one.at.isoformat() for one in logged} <= {one[1] for one in history(old, run("t"))}
    assert al.recall("bees")[0].text == "I keep bees"
    again = migrate(al, checkpointer=saver)
    assert (moved.checkpoints, again.checkpoints, again.messages, again.revised) == (12, 0, 0, 0)
    assert new.invoke(says("More"), run("t"))["messages"][-1].content == "reply 7"


def test_the_middleware_records_nothing_twice_and_nothing_forgotten_returns(memory, al):
    old = counting_chat(saver := InMemorySaver())
    old.invoke(says("My PIN is 4711", id="pin"), run("t"))
    migrate(al, checkpointer=saver)
    al.forget("pin")
    old.invoke(says("Hello"), run("t"))
    migrate(al, checkpointer=saver)
    state = agent_of(memory)[0].invoke(says("Bye"), run("t", scope=al.labels))
    assert texts(al.thread("t").messages()) == ["reply 1", "Hello", "reply 3", "Bye", "Noted."]
    assert "4711" not in str(contents(state["messages"]))


def asking(saver):
    inner = StateGraph(MessagesState).add_node("ask", lambda _: says(interrupt("Sure?")))
    outer = StateGraph(MessagesState).add_node("inner", inner.add_edge(START, "ask").compile())
    return outer.add_edge(START, "inner").compile(checkpointer=saver)


def command(*arguments):
    result = CliRunner().invoke(app, ["migrate", *map(str, arguments)], catch_exceptions=False)
    return json.loads(result.output)


def test_one_command_moves_each_users_threads_and_items(tmp_path):
    file, db = tmp_path / "old.db", tmp_path / "new.db"
    connection = sqlite3.connect(file, check_same_thread=False, isolation_level=None)
    saver, old_store = SqliteSaver(connection), SqliteStore(connection)
    asking(saver).invoke(says("Delete my account"), run("paused", user_id="al"))
    counting_chat(saver).invoke(says("I keep bees"), run("b", user_id="bo"))
    counting_chat(saver).invoke(says("Whose?"), run("nobody's"))
    old_store.put(("memories", "al"), "k", {"kind": "Memory", "content": {"content": "Likes tea"}})
    old_store.put(("cache",), "k", {"text": "Soon gone"}, ttl=60)
    connection.execute("UPDATE store SET created_at = '2024-03-01 10:00:00'")
    connection.close()
    before = file.read_bytes()
    options = ["--scope", "acme", "--scope-by", "user_id", "--facts", "memories/{scope}", "--json"]
    moved = command(file, "--db", db, *options)
    assert moved["skipped"] == {"threads with no user_id in their metadata": 1}
    assert file.read_bytes() == before
    with Memory(db) as memory:
        al, bo, store = (
            memory.scope("acme", "al"),
            memory.scope("acme", "bo"),
            Store(memory.scope("acme")),
        )
        state = asking(Checkpointer(memory)).invoke(Command(resume="Yes"), run("paused"))
        assert contents(state["messages"]) == ["Delete my account", "Yes"]
        assert (texts(al.facts()), bo.facts()) == (["Likes tea"], [])
        assert bo.recall("bees")[0].text == "I keep bees" and al.threads()[0].name == "paused"
        (item,) = store.search(("memories",), query="a hot drink")
        assert item.created_at == datetime(2024, 3, 1, 10, tzinfo=UTC)
        memory.scope("acme").export(tmp_path / "all.jsonl")
    records = map(json.loads, (tmp_path / "all.jsonl").read_text().splitlines())
    (end,) = [datetime.fromisoformat(one["expires_at"]) for one in records if "expires_at" in one]
    assert timedelta(minutes=50) < end - datetime.now(UTC) <= timedelta(minutes=60)


def test_a_source_that_cannot_be_read_whole_is_refused(tmp_path, monkeypatch):
    module = ModuleType("shop")
    module.Cart = make_dataclass("Cart", ["total"], namespace={"__module__": "shop"})
    module.Cart.__module__ = "shop"
    graph = StateGraph(dict).add_node("a", lambda _: {"cart": module.Cart(1)}).add_edge(START, "a")
    with SqliteSaver.from_conn_string(str(tmp_path / "old.db")) as saver:
        graph.compile(checkpointer=saver).invoke({}, run("t"))
    sqlite3.connect(tmp_path / "other.db").execute("CREATE TABLE a (b)").connection.close()
    for name, cause in (("old", "shop.Cart.*PYTHONPATH"), ("other", "neither"), ("no", "no file")):
        with pytest.raises(InvalidInputError, match=cause):
            command(tmp_path / f"{name}.db")
    monkeypatch.setitem(sys.modules, "shop", module)
    assert command(tmp_path / "old.db", "--json")["checkpoints"] > 0


def test_a_migrated_item_is_erased_with_the_user_that_its_namespace_names(memory):
    old, acme = InMemoryStore(), memory.scope("acme")
    for namespace in (("memories", "al"), ("memories", "bo"), ("settings",)):
        old.put(namespace, "k", {"content": "Likes tea"})
    migrate(acme, store=old, facts="memories/{scope}")
    memory.scope("acme", "al").erase()
    assert Store(acme).list_namespaces() == [("memories", "bo"), ("settings",)]
