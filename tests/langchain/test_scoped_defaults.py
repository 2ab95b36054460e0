"""With default settings, one user's threads and items stay theirs."""

import pytest
from helpers import exported
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt
from traces import WORD, traces

from afterword import InvalidInputError, RemovedError
from afterword.langchain import Checkpointer, Store

BARE = {"configurable": {"thread_id": "1"}}
ALS = {"configurable": {"thread_id": "1", "scope": ("acme", "al")}}


def graph_of(node, memory, **options):
    graph = StateGraph(MessagesState).add_node("n", node).add_edge(START, "n")
    return graph.compile(checkpointer=Checkpointer(memory), **options)


def test_a_threads_id_alone_shows_nothing(memory, al):
    graph = graph_of(lambda _: {}, memory)
    graph.invoke({"messages": WORD}, ALS)
    for read in (
        lambda: graph.get_state(BARE),
        lambda: next(graph.get_state_history(BARE)),
        lambda: graph.invoke(None, BARE),
        lambda: graph.invoke(Command(resume=1), BARE),
        lambda: next(graph.stream({"messages": "Hi"}, BARE, stream_mode="values")),
        lambda: graph.update_state(BARE, {"messages": "Hi"}),
        lambda: Checkpointer(memory.scope("acme")).get_tuple(BARE),
    ):
        with pytest.raises(InvalidInputError, match="names no scope"):
            read()
    assert list(graph.checkpointer.list(None)) == []
    assert WORD in str(graph.get_state(graph.get_state(ALS).config).values)
    assert WORD in str(Checkpointer(al).get_tuple(BARE))


@pytest.mark.parametrize("way", ["node", "send", "join", "subgraph", "function"])
def test_an_interrupted_run_still_resumes_by_its_id(memory, way):
    def ask(_):
        return {"messages": interrupt("Well?")}

    graph = StateGraph(MessagesState)
    inner = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask").compile()
    graph.add_node("ask", inner if way == "subgraph" else ask)
    if way == "send":
        graph.add_conditional_edges(START, lambda state: [Send("ask", state)])
    elif way == "join":
        for name in "ab":
            graph.add_node(name, lambda _: {}).add_edge(START, name)
        graph.add_edge(["a", "b"], "ask")
    else:
        graph.add_edge(START, "ask")
    saver = Checkpointer(memory)
    graph = entrypoint(checkpointer=saver)(ask) if way == "function" else graph.compile(saver)
    graph.invoke({"messages": "Hi"}, ALS)
    assert graph.get_state(ALS, subgraphs=True).interrupts
    assert "Yes" in str(graph.invoke(Command(resume="Yes"), BARE))
    with pytest.raises(InvalidInputError, match="names no scope"):
        graph.invoke(None, BARE)


@pytest.mark.parametrize("checkpointed", [True, False])
def test_an_item_goes_with_the_user_whose_run_wrote_it(memory, location, checkpointed):
    store = Store(memory)

    def keep(state):
        text = state["messages"][-1].text
        store.put(("notes",), text[:2], {"text": text})

    graph = graph_of(keep, memory, store=store)
    graph.checkpointer = graph.checkpointer if checkpointed else None
    store.put(("notes",), "shared", {"text": "Open on weekdays"})
    for name, text in (("al", f"Al has {WORD}"), ("alma", "Ma has a cat")):
        config = {"configurable": {"thread_id": name}}
        graph.invoke({"messages": text}, config, context={"scope": ("acme", name)})
    assert '"writer": "acme/al"' in exported(memory.scope()).replace('":"', '": "')
    assert memory.scope("acme", "al").erase().items == 1
    assert {one.key for one in store.search(())} == {"shared", "Ma"}
    assert not traces(memory, location)
    memory.scope("acme").erase()
    assert [one.key for one in store.search(())] == ["shared"]


def test_a_resumed_run_writes_as_its_threads_owner_and_not_after_an_erase(memory, al):
    store = Store(memory)

    def keep(_):
        interrupt("Well?")
        store.put(("notes",), "before", {"text": WORD})
        al.erase()
        store.put(("notes",), "after", {"text": WORD})

    graph = graph_of(keep, memory, store=store)
    graph.invoke({"messages": "Hi"}, ALS)
    with pytest.raises(RemovedError):
        graph.invoke(Command(resume=1), BARE)
    assert store.search(()) == []
