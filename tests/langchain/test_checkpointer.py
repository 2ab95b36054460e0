import asyncio
import io
import json
import operator
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Annotated, TypedDict

import numpy as np
import pytest
from graphs import AL, Delta, Transcript, agent_of, calling, contents, counting_chat, run, says
from helpers import exported
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Overwrite, Send, interrupt
from traces import WORD, traces

from afterword import InvalidInputError, Memory
from afterword.langchain import Checkpointer
from afterword.storage.tables.graphs import Graph
from afterword.testing import FakeEncoder


class Appended(TypedDict):
    messages: Annotated[list, operator.add]


every_channel = pytest.mark.parametrize("state", [MessagesState, Delta, Transcript])


def rows(memory, table):
    with memory._core.database.transaction(write=False) as connection:
        return connection.exec_driver_sql(f"SELECT * FROM {table}").all()


def history(graph, thread, **scope):
    return [
        contents(one.values.get("messages", []))
        for one in graph.get_state_history(run(thread, **scope))
    ]


def test_conformance_with_every_optional_capability(memory):
    @checkpointer_test(name="Afterword")
    async def saver():
        memory.scope().erase()
        yield Checkpointer(memory)

    results = asyncio.run(validate(saver)).results
    assert {"copy_thread", "delete_for_runs", "prune"} <= set(results)
    assert {name: (one.detected, one.failures) for name, one in results.items()} == {
        name: (True, []) for name in results
    }


def test_a_message_that_is_changed_in_place_is_stored_as_changed(memory):
    def mark(state):
        for message in state["messages"]:
            message.response_metadata["seen"] = message.response_metadata.get("seen", 0) + 1
        return state

    graph = StateGraph(MessagesState).add_node(mark).add_edge(START, "mark")
    chat = graph.compile(checkpointer=Checkpointer(memory))
    for thread in ("one", "one", "two"):
        chat.invoke(says("Hi", "first"), run(thread), durability="sync")
        chat.invoke(says("Again"), run(thread), durability="sync")
        assert chat.get_state(run(thread)).values["messages"][0].response_metadata == {"seen": 2}


def test_an_array_in_a_message_is_not_taken_for_another_with_the_same_bytes(memory):
    chat = counting_chat(Checkpointer(memory))
    for shape in ((6,), (2, 3)):
        result = ToolMessage("", tool_call_id="1", id="1", artifact=np.zeros(shape))
        chat.update_state(run("t"), {"messages": [result]})
        assert chat.get_state(run("t")).values["messages"][0].artifact.shape == shape


@every_channel
@pytest.mark.parametrize("durability", ["async", "exit"])
def test_edits_and_time_travel_match_the_reference_saver(memory, state, durability):
    def play(saver):
        graph = counting_chat(saver, state)
        for turn in range(5):
            graph.invoke(says(f"turn {turn}", f"m{turn}"), run("t"), durability=durability)
        graph.update_state(run("t"), {"messages": [HumanMessage("edited", id="m1")]})
        graph.update_state(run("t"), {"messages": [RemoveMessage("m3")]})
        earlier = list(graph.get_state_history(run("t")))[5]
        graph.invoke(says("a fork", "f"), earlier.config, durability=durability)
        graph.invoke({"messages": Overwrite([HumanMessage("anew", id="n")])}, run("t"))
        return history(graph, "t")

    assert play(Checkpointer(memory)) == play(InMemorySaver())


@every_channel
def test_copy_and_prune_keep_the_latest_state_whole(memory, state):
    graph = counting_chat(saver := Checkpointer(memory), state)
    for turn in range(4):
        whole = contents(graph.invoke(says(f"turn {turn}"), run("t"), context=AL)["messages"])
    saver.copy_thread("t", "copy")
    assert history(graph, "copy", **AL) == history(graph, "t", **AL)
    with pytest.raises(InvalidInputError, match="exists already"):
        saver.copy_thread("t", "copy")
    parts = len(rows(memory, "graph_parts"))
    saver.prune(["t"])
    assert len(history(graph, "t", **AL)) < len(history(graph, "copy", **AL))
    assert len(rows(memory, "graph_parts")) < parts or state is Delta
    assert contents(graph.invoke(says("more"), run("t"), context=AL)["messages"])[:-2] == whole
    assert memory.scope("acme", "al").erase().checkpoints > 12
    assert not rows(memory, "graph_parts") and not rows(memory, "graph_threads")


def test_a_run_that_a_delta_channel_builds_on_is_not_deleted(memory):
    graph, runs = counting_chat(saver := Checkpointer(memory), Delta), [uuid.uuid4(), uuid.uuid4()]
    for one in runs:
        graph.invoke(says("hello"), {**run("t"), "metadata": {"run_id": str(one)}})
    with pytest.raises(InvalidInputError, match="DeltaChannel"):
        saver.delete_for_runs([runs[0]])
    saver.delete_for_runs([runs[1]])
    assert history(graph, "t")[0] == ["hello", "reply 1"]


def test_an_interrupt_in_a_subgraph_survives_a_restart(location):
    def build(memory):
        def ask(state):
            return {"messages": [AIMessage(interrupt("Which?") + state["messages"][0].text)]}

        inner = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask").compile()
        outer = StateGraph(MessagesState).add_node("inner", inner)
        outer.add_conditional_edges(START, lambda state: [Send("inner", state)])
        return outer.compile(checkpointer=Checkpointer(memory))

    with Memory(location, encoder=False) as memory:
        assert build(memory).invoke(says("tea"), run("t"), context=AL)["__interrupt__"]
    with Memory(location, encoder=False) as memory:
        done = asyncio.run(build(memory).ainvoke(Command(resume="green "), run("t")))
    assert contents(done["messages"]) == ["tea", "green tea"]


@pytest.mark.parametrize("state", [MessagesState, Appended])
def test_a_step_adds_the_same_whatever_the_length_of_the_thread(tmp_path, state):
    with Memory(tmp_path / "m.db", encoder=False) as memory:
        graph = counting_chat(Checkpointer(memory), state)
        many = [HumanMessage(f"message {place}", id=f"m{place}") for place in range(1500)]
        graph.invoke({"messages": many}, run("t"))
        # Every third one is edited, so that the list is no longer one run of parts.
        graph.invoke({"messages": [HumanMessage("edit", id=one.id) for one in many[::3]]}, run("t"))
        before = len(rows(memory, "graph_parts")), graph.get_state(run("t")).values["messages"]
        assert graph.invoke(says("one more"), run("t"))["messages"][:-2] == before[1]
        assert len(rows(memory, "graph_parts")) - before[0] < 8
        assert max(len(row.layout) for row in rows(memory, "checkpoints")) < 1000


def test_a_warm_turn_reads_and_looks_up_only_the_new_parts(memory, monkeypatch):
    graph = counting_chat(Checkpointer(memory))
    graph.invoke({"messages": [HumanMessage(f"Line {n}") for n in range(300)]}, run("t"))
    graph.invoke(says("Warm"), run("t"))
    asked, run_statement = [], Graph._run

    def counted(self, statement, **values):
        asked.extend([*values.get("numbers", ()), *values.get("digests", ())])
        return run_statement(self, statement, **values)

    monkeypatch.setattr(Graph, "_run", counted)
    assert len(graph.invoke(says("Again"), run("t"))["messages"]) == 305
    assert 0 < len(asked) < 30


def test_parts_that_another_process_prunes_are_not_taken_from_the_cache(memory, location):
    graph = counting_chat(Checkpointer(memory))
    graph.invoke({"messages": [HumanMessage("One", id="1")]}, run("t"))
    before = graph.get_state(run("t")).values["messages"]
    with Memory(location, encoder=False) as other:
        theirs = counting_chat(saver := Checkpointer(other))
        theirs.update_state(run("t"), {"messages": [RemoveMessage(one.id) for one in before]})
        saver.prune(["t"])
        # These get the numbers of the parts that were pruned.
        expected = theirs.invoke(says("Two"), run("t"))["messages"]
    graph.update_state(run("t"), {"messages": before})
    assert graph.get_state(run("t")).values["messages"] == [*expected, *before]


def test_a_tool_call_does_not_store_the_state_again(memory):
    def lookup(topic: str) -> str:
        """Looks a topic up."""
        return "found"

    script = [calling("lookup", f"c{step}", topic="x") for step in range(3)]
    agent, _ = agent_of(memory, [*script, "Done."], [lookup])
    agent.invoke(says(f"About {WORD}", "m"), run("t"), context=AL)
    copies = [row for row in rows(memory, "graph_parts") if WORD.encode() in bytes(row.data)]
    assert len(copies) == 2  # the run's input, and the message that LangGraph made of it


def test_a_thread_belongs_to_the_scope_of_its_first_scoped_run(memory):
    graph = counting_chat(Checkpointer(memory))
    graph.invoke(says("before any scope"), run("t"))
    graph.invoke(says("mine"), run("t"), context=AL)
    with pytest.raises(InvalidInputError, match="belongs to another scope"):
        graph.invoke(says("and mine"), run("t", scope="bob"))
    with pytest.raises(InvalidInputError, match="names no scope"):
        graph.invoke(says("nobody's"), run("t"))
    bobs = Checkpointer(memory.scope("bob"))
    for attempt in (
        lambda: bobs.get(run("t")),
        lambda: bobs.delete_thread("t"),
        lambda: bobs.copy_thread("t", "u"),
    ):
        with pytest.raises(InvalidInputError, match="belongs to another scope"):
            attempt()
    assert not list(bobs.list(None))
    assert history(graph, "t", **AL)[0][::2] == ["before any scope", "mine"]
    assert memory.scope("acme").erase().checkpoints == 6
    assert history(graph, "t", **AL) == []


def test_threads_run_side_by_side(memory):
    graph = counting_chat(Checkpointer(memory))

    def chat(thread):
        return [graph.invoke(says("hi"), run(thread), context=AL) for _ in range(3)][-1]

    with ThreadPoolExecutor(6) as pool:
        assert {len(one["messages"]) for one in pool.map(chat, "abcdef")} == {6}


@pytest.mark.parametrize("state", [MessagesState, Delta, Transcript, Appended])
def test_a_forgotten_message_leaves_every_checkpoint(memory, location, al, state):
    secret, graph = f"My password is {WORD}.", counting_chat(saver := Checkpointer(memory), state)
    graph.invoke({"messages": [HumanMessage(secret, id="m")]}, run("t"), context=AL)
    if state is Appended:
        graph.invoke({"messages": [("user", secret)]}, run("t"), context=AL)
        graph.invoke({"messages": []}, run("t"), context=AL)
    saver.copy_thread("t", "copy")
    al.thread("t").add({"role": "user", "content": secret, "id": "m"})
    backup = exported(al)
    al.forget("m")
    assert not traces(memory, location)
    again = graph.invoke({"messages": [HumanMessage(secret, id="m")]}, run("t"), context=AL)
    assert len(again["messages"]) >= 3 and not traces(memory, location)
    saver.delete_thread("t")
    al.import_file(io.BytesIO(backup.encode()))
    assert graph.get_state(run("t", **AL)).values["messages"][0].content == "[forgotten]"


def test_forgotten_words_leave_other_values_of_a_state(memory, location, al):
    class Notes(TypedDict):
        note: dict

    graph = StateGraph(Notes).add_node("keep", lambda state: state).add_edge(START, "keep")
    graph = graph.compile(checkpointer=Checkpointer(al))
    fact = al.remember(f"Keeps a {WORD} at home")
    graph.invoke({"note": {"about": f"Known: {fact.text}.", "subscriptions": 2}}, run("t"))
    al.forget(fact, al.remember("subscriptions"))
    assert not traces(memory, location)
    assert graph.get_state(run("t")).values["note"]["subscriptions"] == 2


def test_deleting_or_pruning_a_thread_reaches_its_checkpoints(memory, location, al):
    agent, _ = agent_of(memory)
    for thread in ("deleted", "pruned"):
        agent.invoke(says(f"About {WORD}"), run(thread), context=AL)
    assert al.thread("deleted").delete().checkpoints
    assert al.prune(timedelta(microseconds=1)).messages == 2
    assert not traces(memory, location)
    agent.invoke(says("Hello again"), run("pruned"), context=AL)
    assert contents(al.thread("pruned").messages()) == ["Hello again", "Noted."]


@every_channel
def test_copy_and_export_carry_checkpoints(memory, tmp_path, state):
    graph = counting_chat(Checkpointer(memory), state)
    for turn in range(3):
        graph.invoke(says(f"turn {turn} \x00"), run("t"), context=AL)
    memory.copy_to(tmp_path / "copy.db")
    memory.scope().export(file := tmp_path / "all.jsonl")
    with Memory(tmp_path / "new.db", encoder=FakeEncoder()) as new:
        assert new.scope().import_file(file).checkpoints == 9
        assert new.scope().import_file(file).checkpoints == 0
        assert exported(new.scope()) == file.read_text()
    for name in ("copy.db", "new.db"):
        with Memory(tmp_path / name, encoder=False) as other:
            assert history(counting_chat(Checkpointer(other), state), "t", **AL) == history(
                graph, "t", **AL
            )


def test_an_export_that_lacks_a_part_is_refused(memory, al):
    counting_chat(Checkpointer(al)).invoke(says("hello"), run("t"))
    records = [json.loads(line) for line in exported(al).splitlines()]
    next(one for one in records if one.get("table") == "graph_parts")["row"]["number"] = 99
    al.erase()
    with pytest.raises(InvalidInputError, match=r"damaged.*Nothing was imported"):
        al.import_file(io.BytesIO("\n".join(map(json.dumps, records)).encode()))


def test_an_encrypting_serialiser_hides_the_text_and_still_shares_messages(memory, location):
    class Cipher:
        def encrypt(self, plain):
            return "reversed", uuid.uuid4().bytes + plain[::-1]

        def decrypt(self, _, data):
            return data[16:][::-1]

    graph = counting_chat(Checkpointer(memory, serde=EncryptedSerializer(Cipher())))
    for _ in range(4):
        graph.invoke({"messages": [HumanMessage(WORD, id=uuid.uuid4().hex)]}, run("t"))
    assert history(graph, "t")[0][0] == WORD and not traces(memory, location)
    assert len(rows(memory, "graph_parts")) == 8


def test_checkpoints_from_another_saver_go_on(memory):
    old, new = InMemorySaver(), Checkpointer(memory)
    counting_chat(old).invoke(says("first"), run("t"))
    last = old.get_tuple(run("t"))
    new.put(run("t"), last.checkpoint, last.metadata, last.checkpoint["channel_versions"])
    done = counting_chat(new).invoke(says("second"), run("t"))
    assert contents(done["messages"]) == ["first", "reply 1", "second", "reply 3"]


def test_a_thread_whose_state_has_an_array_can_run_again(memory):
    class State(TypedDict):
        weights: np.ndarray

    def double(state):
        return {"weights": 2 * state["weights"]}

    graph = StateGraph(State).add_node(double).add_edge(START, "double")
    doubling = graph.compile(checkpointer=Checkpointer(memory))
    doubling.invoke({"weights": np.ones(3)}, run("t"))
    assert doubling.invoke({}, run("t"))["weights"].tolist() == [4, 4, 4]
