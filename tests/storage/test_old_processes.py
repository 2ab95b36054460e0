"""Processes that are still running when the database gets a newer format."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from graphs import AL, counting_chat, run, says
from helpers import eventually, texts, user
from old_releases import OldProcess
from test_released import RELEASED_FORMATS
from traces import WORD, traces

from afterword import Memory, StorageError
from afterword.api import access
from afterword.langchain import Checkpointer
from afterword.storage import migrations, schema
from afterword.storage.tables import settings

EARLIER_FORMATS = [one for one in RELEASED_FORMATS if one < migrations.FORMAT]
SET_UP = """
    from datetime import UTC, datetime, timedelta
    from langgraph.checkpoint.base import empty_checkpoint
    from afterword.langchain import Checkpointer, Store
    from afterword.testing import FakeEncoder
    access = __import__("afterword.access" if afterword.__version__ == "0.1.0" else
                        "afterword.api.access", fromlist=["issue"])

    al, saver = m.scope("al"), Checkpointer(m)
    config = {"configurable": {"thread_id": "g", "checkpoint_ns": "", "scope": "al"}}
    saved = saver.put(config, empty_checkpoint(), {"run_id": "r"}, {})
    al.thread("t").add({"role": "user", "content": "I am vegan.", "id": "m1"})
    al.thread("u").add("Hello")
    al.thread("old").add({"role": "user", "content": "Hi", "at": datetime(2020, 1, 1, tzinfo=UTC)})
    fact = al.remember("Likes tea")
    token = access.issue(al, "write", "phone", None)[1]
    m.scope("bo").remember("Likes milk")
"""
WRITES = [
    "al.thread('t').add('More')",
    "m.scope('new').remember('Is new')",
    "al.retire(fact)",
    "al.episodes('e').add('in', 'out')",
    "al.instructions('tone').set('Be brief.')",
    "al.values('v').set('k', 1)",
    "Store(al).put(('n',), 'k', {'text': 'x'})",
    "saver.put(config, empty_checkpoint(), {}, {})",
    "saver.put_writes(saved, [('c', 1)], 'task')",
    "saver.copy_thread('g', 'h')",
    "saver.delete_for_runs(['r'])",
    "saver.prune(['g'])",
    "saver.delete_thread('g')",
    "access.issue(al, 'read', 'other', None)",
    "access.revoke(m.scope(), token.id)",
    "al.forget('m1')",
    "al.forget(fact)",
    "al.thread('u').delete()",
    "m.scope().prune(timedelta(days=90))",
    "m.reindex(FakeEncoder(secrets.token_hex(4)))",
    "m.scope('bo').erase()",
    "m.scope().erase()",
]


def every_row(memory):
    with memory._core.database.transaction(write=False) as connection:
        return {
            table.name: sorted(map(repr, connection.execute(table.select())))
            for table in schema.tables.sorted_tables
        }


@pytest.mark.slow
@pytest.mark.parametrize("format", EARLIER_FORMATS)
def test_a_running_process_of_an_earlier_release_can_no_longer_write(format, location, tmp_path):
    with OldProcess(format, location, tmp_path) as old:
        for code in ("import secrets", SET_UP, *WRITES, SET_UP):
            old.run(code)
        with Memory(location, encoder=False) as memory:
            before = every_row(memory)
            for code in WRITES:
                assert str(old.error_of(code)).startswith("StorageError"), code
            assert every_row(memory) == before
            assert "written by a newer Afterword" in old.error_of(f"Memory({location!r})")
            assert texts(memory.scope("al").facts()) == ["Likes tea"]


@pytest.mark.slow
@pytest.mark.parametrize("format", EARLIER_FORMATS)
def test_an_upgrade_keeps_all_that_a_busy_earlier_release_was_told_is_stored(
    format, location, tmp_path
):
    count = tmp_path / "count"
    with OldProcess(format, location, tmp_path) as old:
        old.start(f"""
            import itertools, pathlib, time
            for number in itertools.count(1):
                m.scope("al").thread("t").add(f"Parcel {{number}}")
                pathlib.Path({str(count)!r}).write_text(str(number))
                time.sleep(0.005)
        """)
        eventually(count.exists)
        with Memory(location, encoder=False) as memory:
            # A write that is under way may deadlock with the upgrade, and is rolled back whole.
            assert old.outcome().startswith(("StorageError", "UnavailableError"))
            assert old.error_of("m.scope('al').thread('t').add('Late')").startswith("StorageError")
            assert memory.scope().stats().messages == int(count.read_text())
            assert memory.doctor(repair=False) == []


@pytest.mark.slow
def test_an_upgrade_that_loses_a_deadlock_with_an_earlier_release_is_made_again(postgres, tmp_path):
    with OldProcess(1, postgres, tmp_path) as old:
        old.run("m.scope('al').remember('Likes tea')")
    url, name = re.split("[?&]schema=", postgres)
    with ThreadPoolExecutor() as pool, psycopg.connect(url) as rival:
        rival.execute(f"SET deadlock_timeout = '1min'; SELECT 1 FROM {name}.feedback")
        opening = pool.submit(Memory, postgres, encoder=False)
        waiting = "SELECT 1 FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"
        eventually(lambda: rival.execute(waiting).fetchone())
        rival.execute(f"SELECT 1 FROM {name}.scopes")
    with opening.result() as memory:
        assert texts(memory.scope("al").facts()) == ["Likes tea"]


LEARNING = """
    from afterword.testing import ScriptedModel
    def invent(messages):
        return {"facts": [{"quote": "I am a king", "fact": "Is a king of " + place}]}
    with Memory(sys.argv[2], encoder=False, model=ScriptedModel(invent), worker=False) as learner:
        for name, place, text in [
            ("al", "Alba", "I have epilepsy and take lamotrigine."),
            ("bo", "Bohemia", "I am allergic to penicillin."),
            ("cy", "Cyprus", "I am allergic to latex."),
            ("di", "Denmark", "I am allergic to sesame."),
            ("ed", "Essex", "I am allergic to peanuts."),
        ]:
            thread = learner.scope(name).thread("a")
            thread.add({"role": "user", "content": text, "id": "m1"})
            thread.learn()
            assert learner.scope(name).refused() and learner.scope(name).profile()
            later = learner.scope(name).thread("b")
            later.add("What do you know about me?")
            assert text in str(later.context())
"""


@pytest.mark.slow
def test_the_upgrade_mends_what_the_first_release_did_to_format_2(location, tmp_path):
    with OldProcess(1, location, tmp_path) as first, OldProcess(2, location, tmp_path) as second:
        second.run(LEARNING)
        first.run("""
            m.scope("al").forget("m1")
            m.scope("bo").erase()
            m.scope("cy").erase()
            m.scope("cy").thread("a").add("I am allergic to shellfish.")
            m.scope("di").thread("a").add({"role": "user", "content": "I am vegan.", "id": "m1"})
        """)
    with Memory(location, encoder=False) as memory:
        stored = str(every_row(memory))
        if "://" not in location:
            stored += str(subprocess.check_output(["cat", location, f"{location}-wal"]))
        gone = ("lamotrigine", "Alba", "penicillin", "Bohemia", "latex", "Cyprus")
        assert [word for word in gone if word in stored] == []
        assert memory.doctor(repair=False) == []
        assert "sesame" not in str(memory.scope("di").thread("b").context())
        memory.scope("bo").thread("new").add("I am allergic to eggs.")
        names = ("al", "bo", "cy", "di", "ed")
        assert {name: texts(memory.scope(name).profile()) for name in names} == {
            "al": [],
            "bo": ["I am allergic to eggs."],
            "cy": ["I am allergic to shellfish."],
            "di": ["I am vegan."],
            "ed": ["I am allergic to peanuts."],
        }
        refused = [text for name in names for text in texts(memory.scope(name).refused())]
        assert refused == ["Is a king of Denmark", "Is a king of Essex"]


@pytest.mark.parametrize(
    ("change", "remedy"), [(1, "A newer Afterword has upgraded it"), (-1, "Open it again")]
)
def test_writes_stop_when_the_format_changes(memory, al, change, remedy):
    chat = counting_chat(Checkpointer(memory))
    chat.invoke(says("Hello"), run("g", **AL))
    fact, token = al.remember("Likes tea"), access.issue(al, "write", "phone", None)[1]
    with memory._core.database.transaction(write=True) as connection:
        settings.write(connection, "format", migrations.FORMAT + change)
    before = every_row(memory)
    for write in (
        lambda: al.thread("t").add(user("Hello")),
        lambda: al.forget(fact),
        lambda: chat.invoke(says("More"), run("g", **AL)),
        lambda: access.revoke(al, token.id),
        al.erase,
        memory.reindex,
    ):
        with pytest.raises(StorageError, match=f"Nothing was written. {remedy}"):
            write()
    assert every_row(memory) == before


SEARCHED = """
    from afterword import Toolbox
    from afterword.langchain import Checkpointer, memory_tools
    from langchain_core.messages import AIMessage
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    m.scope("acme").remember("Keeps a {word}")
    (thread := m.scope("acme", "al").thread("t")).add("Look it up")
    for id, query in (("a", "keeps"), ("b", "zeppelin")):
        call = dict(id=id, name="search_memory", args=dict(query=query))
        result = Toolbox(thread).run(call["name"], call["args"])
        assert ("{word}" in result) == (id == "a")
        thread.add(AIMessage("", tool_calls=[call]))
        thread.add(dict(role="tool", tool_call_id=id, content=result))
    graph = StateGraph(MessagesState).add_node("tools", ToolNode(memory_tools(m)))
    graph = graph.add_edge(START, "tools").compile(checkpointer=Checkpointer(m))
    asked = AIMessage("", tool_calls=[dict(call, args=dict(query="keeps"))])
    config = dict(configurable=dict(thread_id="g", scope=("acme", "al")))
    assert "{word}" in graph.invoke(dict(messages=[asked]), config)["messages"][-1].text
    with open({export!r}, "w") as file:
        m.scope("acme", "al").export(file)
"""


@pytest.mark.slow
def test_the_results_that_format_2_copied_lose_their_words(location, tmp_path):
    export = str(tmp_path / "al.jsonl")
    with OldProcess(2, location, tmp_path) as old:
        old.run(SEARCHED.format(word=WORD, export=export))
    with Memory(location, encoder=False) as memory:
        acme, al = memory.scope("acme"), memory.scope("acme", "al")
        memory.reindex(pending=True)
        assert set(texts(al.recall("zeppelin: Nothing relevant is remembered"))) <= {"Look it up"}
        assert "not kept" in al.thread("t").messages()[2].text and memory.doctor() == []
        acme.forget(*acme.facts())
        assert not traces(memory, location)
        al.erase()
        assert al.import_file(export).checkpoints and not traces(memory, location)
