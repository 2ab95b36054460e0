"""Fires each kind of removal at each step of a run, and looks at what is left."""

import asyncio
import itertools
import os
import random
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import pytest
from graphs import AL, agent_of, calling, contents, counting_chat, run, says, shown
from helpers import texts, user
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import RunControl
from langgraph.types import Command, interrupt
from traces import WORD, traces

from afterword import InvalidInputError, Memory, NotFoundError, RemovedError
from afterword.langchain import Checkpointer, GraphMemory, MemoryMiddleware, Store
from afterword.testing import FakeEncoder, ScriptedModel

SECRET = f"My passport is {WORD} 250.00"
OTHER_VALUES = {
    "balance": Decimal("1250.00"),
    "created": datetime(2027, 3, 10, 9, tzinfo=UTC),
    "order": "A-1250.00",
    "id": UUID(int=250),
    "tags": {"passport", 250.0},
}
REMOVALS = ("erase", "erase above", "delete", "forget", "prune")
STEPS = (
    "before the model", "in the model", "after the model", "before the tool", "in the tool",
    "at the interrupt", "on resume", "after the tool", "in the last model call",
)  # fmt: skip


class State(AgentState):
    note: str
    others: dict[str, Any]


@dataclass(frozen=True)
class Case:
    adapter: str
    saver: str
    removal: str
    step: str
    # The seed chooses the rest.
    in_subgraph: bool
    is_async: bool
    durability: str
    has_ids: bool
    same_memory: bool

    @property
    def first_calls_after_the_removal(self):
        return (self.adapter, self.step) == ("nodes", "before the model") and self.saver != "ours"

    @property
    def stops_the_run(self):
        """Whether Afterword was called before the removal and after it, or the request is gone."""
        if self.saver == "ours":
            # Nodes record a tool call only at their next step, so a prune before that leaves it.
            spares_the_call = ("forget", "prune") if self.adapter == "nodes" else ("forget",)
            return self.step != "at the interrupt" or self.removal not in spares_the_call
        if self.first_calls_after_the_removal:
            # Only a saved state can show that the request is older than the removal.
            is_saved = self.saver == "other" and self.durability != "exit"
            return is_saved and self.removal != "forget"
        if self.saver == "none" or self.removal != "forget":
            return True
        if self.adapter == "nodes":
            return self.step == "in the last model call"
        return self.step not in ("in the tool", "at the interrupt")

    def __str__(self):
        return "-".join(str(one).replace(" ", "_") for one in vars(self).values())


def cases():
    chance = random.Random(int(os.environ.get("AFTERWORD_TEST_SEED", 0)))
    ways = itertools.product(("middleware", "nodes"), ("ours", "other", "none"), REMOVALS, STEPS)
    for number, (adapter, saver, removal, step) in enumerate(ways):
        flips = [chance.random() < 0.4 for _ in range(4)]
        durability = chance.choice(["sync", "async", "exit"])
        if saver != "none" or step not in ("at the interrupt", "on resume"):
            case = Case(adapter, saver, removal, step, *flips[:2], durability, *flips[2:])
            yield pytest.param(case, id=str(case), marks=[pytest.mark.slow] * (number % 23 > 0))


class Stage:
    """A graph of either kind that calls a model, a tool that may interrupt, and the model again."""

    def __init__(self, case, memory, remover):
        self.case, self.memory, self.remover = case, memory, remover
        self.is_armed = self.has_fired = False
        self.model = ScriptedModel(self.reply)
        saver = {"ours": Checkpointer(memory), "other": InMemorySaver(), "none": None}[case.saver]
        build = self.agent if case.adapter == "middleware" else self.nodes
        if case.in_subgraph:
            outer = StateGraph(State).add_node("inner", build(None)).add_edge(START, "inner")
            self.graph = outer.compile(checkpointer=saver)
        else:
            self.graph = build(saver)

    def at(self, step):
        if self.is_armed and step == self.case.step and not self.has_fired:
            self.has_fired, al = True, self.remover.scope("acme", "al")
            {
                "erase": al.erase,
                "erase above": self.remover.scope("acme").erase,
                "delete": al.thread("t").delete,
                "forget": lambda: al.forget(al.thread("t").messages()[0]),
                "prune": lambda: al.prune(timedelta(microseconds=1)),
            }[self.case.removal]()

    def reply(self, messages):
        if messages[-1].text == "Book it":
            self.at("in the model")
            return calling("book")
        self.at("in the last model call")
        return "Done."

    def book(self) -> str:
        """Books."""
        self.at("in the tool")
        if self.case.saver != "none":
            interrupt("Sure?")
            self.at("on resume")
        return "Booked"

    def agent(self, saver):
        stage = self

        class Hooks(AgentMiddleware):
            state_schema = State

            def before_model(self, state, runtime):
                stage.at("after the tool" if state["messages"][-1].type == "tool" else STEPS[0])

            def after_model(self, state, runtime):
                stage.at("after the model")

        class Before(AgentMiddleware):
            def after_model(self, state, runtime):
                stage.at("before the tool")

        middleware = [MemoryMiddleware(self.memory), Before(), Hooks()]
        return create_agent(self.model, [self.book], middleware=middleware, checkpointer=saver)

    def nodes(self, saver):
        memory = GraphMemory(self.memory)

        def think(state):
            self.at("after the tool" if state["messages"][-1].type == "tool" else STEPS[0])
            reply = self.model.invoke(memory.context(state["messages"]))
            self.at("after the model")
            return {"messages": [reply]}

        def act(state):
            self.at("before the tool")
            return {"messages": [ToolMessage(self.book(), tool_call_id="c1")]}

        graph = StateGraph(State).add_node(think).add_node(act).add_edge(START, "think")
        graph.add_node("keep", lambda state: memory.record(state["messages"]))
        graph.add_conditional_edges(
            "think", lambda state: "act" if state["messages"][-1].tool_calls else "keep"
        )
        return graph.add_edge("act", "think").compile(checkpointer=saver)

    def invoke(self, given, **options):
        if self.case.saver != "none":
            options["durability"] = self.case.durability
        if self.case.is_async:
            return asyncio.run(self.graph.ainvoke(given, run("t"), **options))
        return self.graph.invoke(given, run("t"), **options)

    def say(self, text, earlier=(), **values):
        """Send a message. With no checkpointer the client sends the history too."""
        history = [] if self.case.saver != "none" else list(earlier)
        if not self.case.has_ids:
            history = [(one.type, one.text) for one in history]
        message = HumanMessage(text, id=text[:6] if self.case.has_ids else None)
        return self.invoke({"messages": [*history, message], **values}, context=AL)


@pytest.mark.parametrize("case", list(cases()))
def test_no_removal_is_undone_by_a_run(memory, location, al, case):
    bob = memory.scope("bob")
    bob.thread("b").add("Mine stays")
    with Memory(location, encoder=FakeEncoder()) as other:
        stage = Stage(case, memory, memory if case.same_memory else other)
        first = stage.say(SECRET, note=f"Said: {SECRET}", others=OTHER_VALUES)["messages"]
        assert traces(memory, location)
        stage.is_armed, was_stopped = True, False
        try:
            stage.say("Book it", first)
            if case.saver != "none":
                stage.at("at the interrupt")
                stage.invoke(Command(resume="yes"))
        except RemovedError:
            was_stopped = True
    assert stage.has_fired
    assert was_stopped == case.stops_the_run
    assert traces(memory, location) == set()
    # A run that first calls Afterword after an erase claims its thread, as a return would.
    is_gone = "erase" in case.removal and not case.first_calls_after_the_removal
    left = {("bob",)} if is_gone else {("bob",), ("acme", "al")}
    assert {one.labels for one in memory.scopes()} == left
    if case.saver == "ours":
        states = [one.values for one in stage.graph.get_state_history(run("t", **AL))]
        assert WORD not in repr(states) and bool(states) == (case.removal in ("forget", "prune"))
        for name, value in OTHER_VALUES.items() if states else ():
            kept = states[0]["others"][name]
            assert (kept, type(kept)) == (value, type(value))

    stage.is_armed = False
    stage.say("Hello again", first)
    assert WORD not in shown(stage.model) and traces(memory, location) == set()
    log = texts(al.thread("t").messages())
    assert log[-2:] == ["Hello again", "Done."]
    if case.removal not in ("forget", "prune"):
        assert log[:-2] == ([] if was_stopped else ["Book it", "book({})", "Booked", "Done."])
    assert texts(bob.thread("b").messages()) == ["Mine stays"]


@pytest.fixture
def other(location):
    """The same database, as another process has it."""
    with Memory(location, encoder=FakeEncoder()) as opened:
        yield opened


def one_node(memory, node):
    class Notes(MessagesState):
        note: str

    graph = StateGraph(Notes).add_node("only", node).add_edge(START, "only")
    return graph.compile(checkpointer=Checkpointer(memory), store=Store(memory, per_run=True))


def test_a_removal_that_the_run_has_not_read_lets_it_finish(memory, al, other):
    fact = al.remember("Keeps bees on the roof")
    al.thread("old").add("Long ago")
    memory.scope("acme", "bo").remember("Goes")

    def reply(_):
        theirs = other.scope("acme", "al")
        theirs.forget(fact), theirs.thread("old").delete(), other.scope("acme", "bo").erase()
        return "Fine."

    agent, _ = agent_of(memory, reply, recall_budget=0, profile=False)
    agent.invoke(says("Hi"), run("t"), context=AL)
    assert texts(al.thread("t").messages()) == ["Hi", "Fine."]


@pytest.mark.parametrize("read", ["facts", "recall", "item", "log"])
def test_what_a_node_read_before_a_forget_is_not_stored_after_it(memory, location, al, other, read):
    al.thread("old").add(user(SECRET, id="m"))
    al.remember(SECRET, sources=al.thread("old").messages())
    Store(al).put(("n",), "k", {"text": SECRET})

    def node(_):
        text = {
            "facts": lambda: al.facts()[0].text,
            "recall": lambda: str(al.recall(SECRET)),
            "item": lambda: get_store().get(("n",), "k").value["text"],
            "log": lambda: al.thread("old").messages()[0].text,
        }[read]()
        other.scope("acme", "al").forget("m")
        for write in (al.remember, memory.scope("bob").thread("t").add):
            with pytest.raises(RemovedError):
                write(text)
        return {"note": text}

    with pytest.raises(RemovedError, match="Start it again"):
        one_node(memory, node).invoke(says("Hi"), run("t"), context=AL)
    assert traces(memory, location) == set()


@pytest.mark.parametrize("is_ours", [True, False])
@pytest.mark.parametrize("owner", [("acme",), ("guide",)], ids="/".join)
@pytest.mark.parametrize("how", ["nothing", "forget", "retire"])
def test_a_paused_runs_search_shows_what_holds_now(memory, location, is_ours, owner, how):
    fact = memory.scope(*owner).remember(SECRET)

    def wait() -> str:
        """Waits for a person."""
        return interrupt("Go on?")

    model = ScriptedModel(
        [calling("search_memory", query="passport"), calling("wait", "c2"), "Ok."]
    )
    middleware = MemoryMiddleware(
        memory, tools=True, also=[("guide",)], recall_budget=0, profile=False
    )
    saver = Checkpointer(memory) if is_ours else InMemorySaver()
    agent = create_agent(model, [wait], middleware=[middleware], checkpointer=saver)
    agent.invoke(says("Please look"), run("t"), context=AL)
    if how != "nothing":
        getattr(memory.scope(*owner), how)(fact)
    agent.invoke(Command(resume="yes"), run("t"), context=AL)
    assert WORD in shown(model, 1) and (WORD in shown(model, 2)) == (how == "nothing")
    assert how != "nothing" or shown(model, 2).startswith(shown(model, 1))
    assert how != "forget" or not traces(memory, location)
    if is_ours and owner == ("acme",):
        assert (WORD in str(agent.get_state(run("t", **AL)).values)) == (how == "nothing")


def test_a_run_may_forget_a_fact_itself_and_go_on(memory, location, al):
    al.remember(SECRET)

    def forget_it() -> str:
        """Forgets the fact."""
        return str(al.forget(*al.facts()).facts)

    script = [calling("search_memory", query="passport"), calling("forget_it", "c2"), "Gone."]
    tools = [forget_it, *MemoryMiddleware(memory, tools=True).tools]
    agent, model = agent_of(memory, script, tools)
    done = agent.invoke(says("Drop my number"), run("t"), context=AL)
    assert WORD in shown(model, 1) and done["messages"][-1].text == "Gone."
    assert traces(memory, location) == set()

    def node(_):
        fact = al.remember(SECRET)
        al.forget(fact)
        return {"note": f"Dropped: {fact.text}"}

    (graph := one_node(memory, node)).invoke(says("Hi"), run("u"), context=AL)
    assert graph.get_state(run("u", **AL)).values["note"] == "Dropped: [forgotten]"


def test_another_checkpointers_state_stays_its_owners_after_an_erase(memory, location, al):
    agent, model = agent_of(memory, saver=InMemorySaver())
    agent.invoke(says(SECRET), run("t"), context=AL)
    al.erase()
    with pytest.raises(InvalidInputError, match="belongs to another scope"):
        agent.invoke(says("Mine now"), run("t"), context={"scope": "bob"})
    for text in ("Back again", "And again"):
        done = agent.invoke(says(text), run("t"), context=AL)
    assert contents(done["messages"]) == ["Back again", "Noted.", "And again", "Noted."]
    assert WORD not in shown(model) and traces(memory, location) == set()
    al.erase()
    fresh, _ = agent_of(memory, saver=InMemorySaver())
    assert len(fresh.invoke(says("Hi"), run("t"), context={"scope": "bob"})["messages"]) == 2


@pytest.mark.parametrize("place", range(4))
def test_a_forgotten_message_with_no_id_is_not_recorded_again(memory, location, al, place):
    said = [SECRET if at == place else f"Line {at}" for at in range(4)]
    agent, model = agent_of(memory, [said[1], said[3], "Five", "Seven"], saver=None)
    history = []
    for text in (said[0], said[2], "Four", "Six"):
        if text == "Four":
            al.forget(al.thread("t").messages()[place])
        history.append(("user", text))
        reply = agent.invoke({"messages": history}, run("t"), context=AL)["messages"][-1]
        history.append(("ai", reply.text))
    assert WORD not in shown(model) and traces(memory, location) == set()
    assert texts(al.thread("t").messages()) == [one for _, one in history if one != SECRET]


def test_update_state_does_not_write_back_what_it_read(memory, location, al, other):
    graph = counting_chat(saver := Checkpointer(memory))
    graph.invoke(says(SECRET), run("t"), context=AL)
    saved = saver.get_tuple(run("t", **AL))
    other.scope("acme").erase()
    with pytest.raises(RemovedError):
        saver.put(saved.config, saved.checkpoint, saved.metadata, {"messages": 9})
    assert memory.scopes() == []


def test_the_checkpointers_own_delete_stops_a_run_too(memory, other):
    graph = one_node(memory, lambda _: Checkpointer(other).delete_thread("t") or {"note": "x"})
    with pytest.raises(RemovedError):
        graph.invoke(says(SECRET), run("t"), context=AL, durability="sync")
    assert graph.get_state(run("t")).values == {}


def test_a_control_that_is_used_again_starts_a_new_run(memory, al):
    control, (agent, _) = RunControl(), agent_of(memory)
    kept = agent.stream(says("One"), run("t"), context=AL, control=control, durability="sync")
    list(itertools.islice(kept, 2))
    with suppress(NotFoundError):
        al.thread("t").delete()
    agent.invoke(says("Two"), run("t"), context=AL, control=control)
    assert texts(al.thread("t").messages()) == ["Two", "Noted."]
    with pytest.raises(RemovedError):
        list(kept)
