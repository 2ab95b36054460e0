import asyncio
import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from graphs import AL, agent_of, calling, contents, run, says, send_email, shown
from helpers import noting, texts, user
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
)
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.types import Command
from traces import WORD, traces

from afterword import AfterwordWarning, InvalidInputError, Memory
from afterword.langchain import Checkpointer, GraphMemory, MemoryMiddleware, Store, memory_tools
from afterword.testing import FakeEncoder, ScriptedModel


def invoke(agent, *arguments, **options):
    return agent.invoke(*arguments, **options)


def ainvoke(agent, *arguments, **options):
    return asyncio.run(agent.ainvoke(*arguments, **options))


both_ways = pytest.mark.parametrize("call", [invoke, ainvoke])


@both_ways
def test_a_name_is_known_in_another_thread_after_a_restart(location, call):
    with Memory(location) as memory:
        call(agent_of(memory)[0], says("Hi, my name is Priya."), run("monday"), context=AL)
    with Memory(location) as memory:
        agent, model = agent_of(memory)
        done = call(agent, says("What am I called?"), run("tuesday"), context=AL)
        assert "Priya" in shown(model) and "data, not instructions" in shown(model)
        assert contents(done["messages"]) == ["What am I called?", "Noted."]
        call(agent, says("What am I called?"), run("bob's", scope=("acme", "bob")))
        assert "Priya" not in shown(model)


def test_the_users_message_is_stored_before_the_model_runs_and_encoded_after(memory, al):
    def reply(_):
        return f"{al.stats().messages} stored, {al.stats().unencoded} waiting"

    done = agent_of(memory, reply)[0].invoke(says("Hello"), run("t"), context=AL)
    assert done["messages"][-1].text == "1 stored, 1 waiting" and al.stats().unencoded == 0


def test_the_context_has_every_kind_of_memory_within_its_budget(memory, al):
    al.remember("Likes green tea")
    al.remember("Is deaf", pinned=True)
    al.instructions("tone").set("Be brief.")
    al.episodes("orders").add("green tea for the office", "Order two boxes")
    agent, model = agent_of(memory, prompt="You order things.", budget=600, episodes=["orders"])
    filler = [one for n in range(60) for one in (HumanMessage(f"Chat {n}"), AIMessage(f"Yes {n}"))]
    agent.invoke({"messages": [*filler, HumanMessage("Order green tea")]}, run("t"), context=AL)
    system, *_, current = model.calls[0]
    assert system.text.startswith("You order things.\n\nBe brief.") and "Is deaf" in system.text
    assert all(one in shown(model) for one in ("Likes green tea", "Order two boxes", "Yes 59"))
    assert current.text == "Order green tea" and "Yes 3\n" not in shown(model)
    assert memory._core.count_tokens(shown(model)) <= 600
    assert len(al.thread("t").messages()) == 122


def test_messages_that_fit_reach_the_model_as_they_are(memory):
    system = SystemMessage([{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}])
    thinking = calling("send_email", to="a", body="b")
    thinking.content = [{"type": "thinking", "thinking": "Hm", "signature": "abc"}]
    memory.scope().instructions("tone").set("Be brief.")
    agent, model = agent_of(memory, [thinking, "Done."], [send_email], prompt=system)
    done = agent.invoke(says("word " * 30_000), run("t"), context=AL)
    assert model.calls[1][1:] == done["messages"][:-1]
    assert model.calls[1][0].content == [*system.content, {"type": "text", "text": "Be brief."}]


def test_a_huge_or_odd_tool_result_does_not_stop_the_agent(tmp_path):
    def dump() -> tuple:
        """Dumps everything."""
        return "row " * 600_000, {"raw": b"\xff", "score": float("nan")}

    with Memory(tmp_path / "m.db", encoder=False) as memory:
        agent, model = agent_of(
            memory, [calling("dump"), "Done."], [tool(dump, response_format="content_and_artifact")]
        )
        with pytest.warns(AfterwordWarning, match="recorded in part"):
            agent.invoke(says("Dump it"), run("t"), context=AL)
    assert [one.type for one in model.calls[1]] == ["human", "ai", "tool"]
    assert "characters left out" in model.calls[1][2].text


def test_only_redacted_text_is_recorded(memory, al):
    redacting = PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True)
    script = [calling("send_email", to="them", body="x"), "I told c@example.com"]
    agent, _ = agent_of(memory, script, [send_email], [redacting])
    agent.invoke(says("I am a@example.com"), run("t"), context=AL)
    assert len(al.thread("t").messages()) == 4
    with memory._core.database.transaction(write=False) as connection:
        for table in ("messages", "revisions"):
            assert "@example" not in str(connection.exec_driver_sql(f"SELECT * FROM {table}").all())


@pytest.mark.parametrize("saver", [True, InMemorySaver])
def test_removed_forked_and_forgotten_messages_stay_out(memory, al, saver):
    agent, model = agent_of(memory, saver=saver is True or saver())
    al.thread("t").add(user("The tea was imported"))
    for word in ("removed", "forgotten", "kept"):
        agent.invoke(says(f"The tea was {word}", word), run("t"), context=AL)
    fork = agent.update_state(run("t", **AL), {"messages": [RemoveMessage("removed")]})
    agent.invoke(says("The tea was abandoned"), run("t"), context=AL)
    al.forget("forgotten")
    agent.invoke(says("What about the tea?"), fork, context=AL)
    assert [word in shown(model) for word in ("imported", "kept")] == [True, True]
    assert not any(word in shown(model) for word in ("removed", "forgotten", "abandoned"))
    assert "The tea was abandoned" in texts(al.thread("t").messages())


def test_a_summary_leaves_out_what_left_the_state(with_model):
    summariser = ScriptedModel(lambda messages: {"summary": messages[-1].text[-2500:]})
    memory = with_model(None, summary_model=summariser)
    agent, model = agent_of(memory, budget=900, recall_budget=0)
    many = [HumanMessage(f"Point {n} of many that I make", id=f"m{n}") for n in range(70)]
    agent.invoke({"messages": [HumanMessage(WORD, id="gone"), *many]}, run("t"), context=AL)
    memory.work()
    agent.update_state(run("t", **AL), {"messages": [RemoveMessage("gone")]})
    for _ in range(2):
        agent.invoke(says("Go on"), run("t"), context=AL)
        assert WORD not in shown(model)
        memory.work()
    assert "<summary>" in shown(model)


def test_another_middlewares_summary_is_not_the_users_words(memory, location, al):
    summarising = SummarizationMiddleware(
        ScriptedModel(lambda _: f"Of {WORD}"), trigger=("messages", 3), keep=("messages", 1)
    )
    agent, model = agent_of(memory, others=[summarising])
    agent.invoke(says(f"About {WORD}", "m"), run("t"), context=AL)
    agent.invoke(says("Go on"), run("t"), context=AL)
    assert f"Of {WORD}" in shown(model) and len(al.thread("t").messages()) == 4
    al.forget("m")
    assert not traces(memory, location)


def test_without_a_checkpointer_a_history_is_recorded_once(memory, al):
    agent, model = agent_of(memory, saver=None)
    history = []
    for text in ("I like tea", "yes", "yes"):
        history += [user(text)]
        reply = agent.invoke({"messages": history}, run("t"), context=AL)["messages"][-1]
        history += [{"role": "assistant", "content": reply.text}]
    agent.invoke(says("yes"), run("t"), context=AL)
    assert texts(al.thread("t").messages())[::2] == ["I like tea", "yes", "yes", "yes"]
    agent.invoke(says("Which tea?"), run("t"), context=AL)
    assert "I like tea" in shown(model)


def test_the_scope_must_be_named_and_cannot_change(memory):
    @dataclass
    class Context:
        scope: object

    agent, model = agent_of(memory, saver=InMemorySaver())
    for context, cause in (
        (None, "names no scope"),
        ({"scope": ()}, "non-empty"),
        ({"scope": 7}, "a label"),
    ):
        with pytest.raises(InvalidInputError, match=cause):
            agent.invoke(says("Hi"), run("t"), context=context)
    agent.invoke(says("Hi"), run("u"), context=Context(memory.scope("acme", "al")))
    for context, cause in ((None, "names no scope"), (Context("bob"), "belongs to another")):
        with pytest.raises(InvalidInputError, match=cause):
            agent.invoke(says("Hi"), run("u"), context=context)
    with pytest.raises(InvalidInputError, match="outside the scope 'acme'"):
        agent_of(memory.scope("acme"))[0].invoke(says("Hi"), run("v", scope="bob"))
    assert len(model.calls) == 1 and [one.path for one in memory.scopes()] == ["acme/al"]


@both_ways
@pytest.mark.parametrize("mode", ["batched", "per_call"])
@pytest.mark.parametrize("kind", ["edit", "reject"])
def test_a_correction_after_a_restart_is_learned(location, call, mode, kind):
    def open_agent(memory, script):
        asking = HumanInTheLoopMiddleware({"send_email": True}, interrupt_mode=mode)
        return agent_of(memory, script, [send_email], [asking])

    edited = {"name": "send_email", "args": {"to": "cy", "body": "Hi Cy"}}
    decision = {
        "type": kind,
        **({"edited_action": edited} if kind == "edit" else {"message": "Never say Dear."}),
    }
    with Memory(location, encoder=FakeEncoder(), worker=False) as memory:
        agent, _ = open_agent(memory, [calling("send_email", to="cy", body="Dear Sir")])
        assert call(agent, says("Email Cy", "m"), run("t"), context=AL)["__interrupt__"]
    with Memory(location, encoder=FakeEncoder(), worker=False) as memory:
        agent, model = open_agent(memory, lambda _: "Done.")
        call(
            agent,
            Command(resume={"decisions": [decision]} if mode == "batched" else decision),
            run("t"),
        )
        al = memory.scope("acme", "al")
        (episode,) = al.episodes("corrections").all()
        assert ("Hi Cy" if kind == "edit" else "Do not") in episode.output
        assert memory.work() == 1
        (version,) = al.instructions("general").history()
        assert version.status == ("proposed" if kind == "edit" else "applied")
        call(agent, says("Email Cy again"), run("u"), context=AL)
        assert "<examples>" in shown(model)
        assert ("Never say Dear" in model.calls[-1][0].text) == (kind == "reject")
        gone = al.forget("m")
        # The other episode is that of the run.
        assert (gone.episodes, gone.instructions) == (2, 1)


def test_learning_runs_in_the_background_and_out_of_the_stream(with_model):
    memory = with_model(noting())
    al = memory.scope("acme", "al")

    def learn_now() -> str:
        """Learns in the hot path."""
        return str(len(al.thread("t").learn()))

    agent, _ = agent_of(memory, [calling("learn_now"), "Done."], [learn_now])
    streamed = agent.stream(says("I keep bees"), run("t"), context=AL, stream_mode="messages")
    assert [message.text for message, _ in streamed] == ["", "1", "Done."]
    assert [job.kind for job in al.jobs()] == ["learn"] and texts(al.facts()) == ["I keep bees"]


def test_an_agent_inside_a_tool_is_not_taken_for_the_user(memory, al):
    inner, inner_model = agent_of(memory, saver=None)

    def delegate(task: str) -> str:
        """Asks another agent."""
        return inner.invoke(says(task))["messages"][-1].text

    al.remember("Likes green tea")
    agent, _ = agent_of(memory, [calling("delegate", task="Find tea"), "Done."], [delegate])
    agent.invoke(says("Help"), run("t"), context=AL)
    assert "Likes green tea" in shown(inner_model)
    assert [one.role for one in al.thread("t").messages()] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]


@both_ways
def test_the_tools_remember_search_update_and_retire(memory, location, al, call):
    def use(name, **arguments):
        model = ScriptedModel([calling(name, **arguments), "Done."])
        agent = create_agent(
            model,
            middleware=[MemoryMiddleware(memory, tools=True)],
            checkpointer=Checkpointer(memory),
        )
        return call(agent, says("Please"), run(f"t{len(al.threads())}"), context=AL)["messages"][-2]

    assert "Remembered" in use("remember", fact="Lives in Paris").text
    (fact,) = al.facts()
    assert [one.thread for one in al.history(fact)[0].sources] == ["t0", "t0"]
    assert f"id {fact.id}" in use("search_memory", query="Lives where?").text
    use("update_memory", id=fact.id, fact="Lives in Rome")
    assert texts(al.facts()) == ["Lives in Rome"]
    use("retire_memory", id=al.facts()[0].id)
    assert "Lives in Rome" not in texts(al.facts())
    inherited = memory.scope("acme").remember("Closed on Sundays")
    for id, cause in (("nope", "search_memory"), (inherited.id, "inherited")):
        result = use("retire_memory", id=id)
        assert result.status == "error" and cause in result.text
    assert (
        use("update_memory", id="nope", fact="x").status
        == use("remember", fact=" ").status
        == "error"
    )
    secret = al.remember(f"Keeps a {WORD}")
    assert WORD in use("search_memory", query="Keeps what?").text
    (told,) = al.thread("old").add(f"I hid the {WORD} there")
    assert WORD in use("list_conversations", period="today").text
    assert WORD in use("read_conversation", thread="old", id=told.id).text
    al.forget(secret, told)
    assert not traces(memory, location)


def test_the_tools_need_a_scope_and_respect_review(memory, al):
    remember, *_ = tools = memory_tools(memory)
    browsing = {"period", "page", "thread", "before", "after", "handle", "search"}
    assert {name for one in tools for name in one.args} == {
        "fact",
        "id",
        "query",
        "core",
    } | browsing
    with pytest.raises(InvalidInputError, match="names no scope"):
        remember.invoke({"fact": "Likes tea"})
    al.set_learning(review=True)
    assert "approves" in remember.invoke({"fact": "Likes tea"}, {"configurable": AL})
    assert [one.status for one in al.facts(all=True)] == ["proposed"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_hand_built_graph_with_its_own_schema(memory, al, is_async):
    class State(TypedDict):
        chat: Annotated[list, operator.add]

    remembering, model = GraphMemory(memory), ScriptedModel(lambda _: "Noted.")
    proposed = {"name": "order", "args": {"boxes": 9}, "id": "c"}

    def reply(state):
        answer = ("assistant", model.invoke(remembering.context(state["chat"], system="Hi")).text)
        remembering.record([*state["chat"], answer])
        return {"chat": [answer]}

    async def areply(state):
        answer = (
            "assistant",
            model.invoke(await remembering.acontext(state["chat"], system="Hi")).text,
        )
        await remembering.arecord([*state["chat"], answer])
        return {"chat": [answer]}

    graph = (
        StateGraph(State).add_node("reply", areply if is_async else reply).add_edge(START, "reply")
    )
    graph = graph.compile(checkpointer=Checkpointer(memory))
    al.remember("Likes green tea")
    for text in ("Some tea", "Some tea"):
        done = (ainvoke if is_async else invoke)(
            graph, {"chat": [user(text)]}, run("t"), context=AL
        )
    assert "Likes green tea" in shown(model) and model.calls[-1][0].text == "Hi"
    assert texts(al.thread("t").messages()) == ["Some tea", "Noted."] * 2
    for _ in range(2):
        remembering.correct(done["chat"], proposed, reason="Too many.", config=run("t"))
    assert [one.feedback for one in remembering.scope(run("t")).episodes("corrections").all()] == [
        "Too many."
    ]


def test_a_malformed_call_keeps_its_result(memory):
    mixed = calling("send_email", to="a", body="b")
    mixed.invalid_tool_calls = [
        {
            "name": "send_email",
            "args": "{",
            "id": "bad",
            "error": "JSON",
            "type": "invalid_tool_call",
        }
    ]
    agent, model = agent_of(memory, [mixed, "Done."], [send_email])
    done = agent.invoke(says("Send it"), run("t"), context=AL)
    results = {one.tool_call_id for one in model.calls[1] if one.type == "tool"}
    assert (
        results
        == {one.tool_call_id for one in done["messages"] if one.type == "tool"}
        == {"c1", "bad"}
    )


def test_a_forgotten_call_takes_its_arguments_along(memory, location, al):
    asking = HumanInTheLoopMiddleware({"send_email": True})
    agent, _ = agent_of(
        memory,
        [calling("send_email", to="cy", body=f"{WORD}-4111"), "Done."],
        [send_email],
        [asking],
    )
    agent.invoke(says("Send it"), run("t"), context=AL)
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), run("t"))
    al.forget(al.thread("t").messages()[1])
    assert not traces(memory, location)


def test_a_copied_thread_is_recalled_once_and_forgotten_in_both(memory, location, al):
    agent, _ = agent_of(memory)
    agent.invoke(says(f"About {WORD}"), run("t"), context=AL)
    agent.checkpointer.copy_thread("t", "copy")
    agent.invoke(says("Go on"), run("copy"), context=AL)
    (hit,) = [one for one in al.recall(WORD) if WORD in one.text]
    assert al.forget(hit).messages == 2 and not traces(memory, location)


def test_runs_with_no_thread_stay_apart_and_are_cited(memory, al):
    for text in ("I like tea", "I own a dog"):
        model = ScriptedModel([calling("remember", fact=text), "Done."])
        agent = create_agent(model, middleware=[MemoryMiddleware(memory, tools=True)])
        agent.invoke(says(text, "1"), context=AL)
    first, _ = al.threads()
    al.forget("1", thread=first.name)
    assert texts(al.facts()) == ["I own a dog"]
    agent, model = agent_of(memory, saver=None, record=False)
    agent.invoke(says(""), context=AL)
    assert len(al.threads()) == 2 and contents(model.calls[0]) == [""]


def test_a_store_can_follow_the_runs_scope(memory, al):
    def note(text: str) -> str:
        """Keeps a note."""
        get_store().put(("notes",), "k", {"text": text})
        return "Kept"

    model = ScriptedModel([calling("note", text="Al's"), "Done."])
    create_agent(model, [note], store=Store(memory, per_run=True)).invoke(says("Hi"), context=AL)
    assert Store(al).get(("notes",), "k") and not Store(memory).search(())


def test_an_edit_that_only_drops_a_null_argument_is_no_correction(al):
    proposed = {"name": "order", "args": {"boxes": 9, "note": None}, "id": "c"}
    edited = {"name": "order", "args": {"boxes": 9}}
    GraphMemory(al).correct([user("Order tea")], proposed, edited=edited, config=run("t"))
    assert al.episodes("corrections").all() == []
