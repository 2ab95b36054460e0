"""The real SDK, on both of OpenAI's APIs, against a scripted server."""

import asyncio
import importlib
import json
import sys

import agents
import pytest
from agents import Agent, RunConfig, Runner, RunState, function_tool
from agents.run import ModelInputData
from agents.testing import ScriptedModel, assistant_message, function_call
from helpers import assistant, texts, user
from model_server import Reply
from openai import AsyncOpenAI
from traces import WORD, traces

from afterword import InvalidInputError, Memory, MissingExtraError
from afterword.openai.agents import Session, memory_tools
from afterword.testing import FakeEncoder

APIS = [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel]


@pytest.fixture
def location(tmp_path):
    """What differs between the databases is tested below the adapter."""
    return str(tmp_path / "memory.db")


@pytest.fixture(params=APIS, ids=["responses", "chat"])
def agent(request, model_server):
    agents.set_tracing_disabled(True)
    model_server.script = lambda _: "Fine."
    model = request.param("gpt-5.5", AsyncOpenAI())
    return Agent(name="Assistant", instructions="Be kind.", model=model, tools=memory_tools())


def say(agent, thread, text, **settings):
    session = Session(thread, **settings)
    return Runner.run_sync(agent, text, session=session, run_config=session.run_config())


def sent(server, at=-1):
    request = server.requests[at]
    return json.dumps([request.get("instructions"), request.get("input") or request["messages"]])


def test_a_name_is_known_in_another_thread_after_a_restart(agent, model_server, location):
    with Memory(location, encoder=FakeEncoder()) as memory:
        say(agent, memory.scope("al").thread("monday"), "Hi, my name is Priya.")
    with Memory(location, encoder=FakeEncoder()) as memory:
        tuesday = memory.scope("al").thread("tuesday")
        say(agent, tuesday, "What is my name?")
        assert "Priya" in sent(model_server)
        assert texts(tuesday.messages()) == ["What is my name?", "Fine."]
        say(agent, memory.scope("bob").thread("tuesday"), "What is my name?")
        assert "Priya" not in sent(model_server)


def test_items_come_back_as_from_the_sdks_own_session(agent, model_server, al):
    session, own = Session(al.thread("t")), agents.SQLiteSession("t")
    assert isinstance(session, agents.Session)

    async def compare():
        assert await session.pop_item() is None
        await session.clear_session()
        for _ in range(2):
            model_server.script = [Reply("Noted.", calls={"remember": {"fact": "Is Al"}}), "Yes."]
            result = await Runner.run(agent, "ok", session=session, run_config=session.run_config())
            await own.clear_session()
            await own.add_items(result.to_input_list())
        for limit in (None, 0, 1, 3, 99):
            assert await session.get_items(limit) == await own.get_items(limit)
        popped = await session.pop_item()
        assert popped == await own.pop_item()
        assert await session.get_items() == await own.get_items()
        await session.add_items([popped])
        assert await session.get_items(1) == [popped]
        await session.clear_session()
        await session.add_items([user("Again")])
        assert await session.get_items() == [user("Again")]

    asyncio.run(compare())
    own.close()


def test_a_retired_fact_leaves_the_runs_own_search(agent, model_server, al):
    fact = al.remember(f"Keeps a {WORD}")
    model_server.script = [
        Reply(calls={"search_memory": {"query": "Keeps what?"}}),
        Reply(calls={"retire_memory": {"id": fact.id}}),
        "Done.",
    ]
    say(agent, al.thread("a"), "Look", recall_budget=0, profile=False)
    assert "Not available" in sent(model_server) and WORD not in sent(model_server)


def test_the_tools_work_in_each_runs_own_scope(agent, model_server, memory, al, location):
    model_server.script = [Reply(calls={"remember": {"fact": f"Keeps a {WORD}"}}), "Noted."]
    say(agent, al.thread("a"), "Note my pet")
    (fact,) = al.facts()
    assert [one.thread for one in al.history(fact)[0].sources] == ["a"]
    for scope, is_found in ((memory.scope("acme", "bob"), False), (al, True)):
        model_server.script = [Reply(calls={"search_memory": {"query": "Keeps what?"}}), "Hm."]
        say(agent, scope.thread("b"), "Look", recall_budget=0, profile=False)
        assert (WORD in sent(model_server)) == is_found
    model_server.script = ["Bye."]
    say(agent, al.thread("b"), "Thanks", recall_budget=0, profile=False)
    assert "not kept" in sent(model_server) and WORD not in sent(model_server)
    model_server.script = [Reply(calls={"remember": {"fact": "Is lost"}})]
    with pytest.raises(Exception, match=r"session\.run_config\(\)"):
        Runner.run_sync(agent, "Hi", session=Session(al.thread("c")))
    al.forget(fact, *al.thread("a").messages())
    assert not traces(memory, location)


def test_a_long_thread_is_trimmed_and_its_beginning_recalled(agent, model_server, al):
    thread = al.thread("t")
    call = {"id": "c", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    thread.add([user("The boiler code is F28.", id="m1", name="Al"), assistant("Noted.")])
    thread.add([one for n in range(60) for one in (user(f"Filler {n}"), assistant("ok"))])
    thread.add([user("Rain?"), assistant(None, tool_calls=[call])])
    thread.add([{"role": "tool", "tool_call_id": "c", "content": "Drizzle"}, assistant("Some.")])
    al.instructions("tone").set("Answer in rhyme.")
    al.remember("Is deaf", pinned=True)
    say(agent, thread, "Which boiler code was it?", budget=500)
    prompt = sent(model_server)
    for once in ("F28", "Drizzle", "Be kind.", "in rhyme", "Is deaf", "Which boiler", "Filler 59"):
        assert prompt.count(once) == 1, once
    assert "Filler 20" not in prompt


def test_a_run_that_waits_for_approval_resumes_in_a_new_session(agent, model_server, al):
    @function_tool(needs_approval=True)
    def pay() -> str:
        return "Paid"

    agent.tools.append(pay)
    model_server.script = [Reply(calls={"pay": {}}), "Done."]
    saved = say(agent, al.thread("t"), "Pay it").to_state().to_string()
    state = asyncio.run(RunState.from_string(agent, saved))
    state.approve(state.get_interruptions()[0])
    say(agent, al.thread("t"), state)
    assert texts(al.thread("t").messages()) == ["Pay it", "pay({})", "Paid", "Done."]
    assert "Paid" in sent(model_server)


def test_a_streamed_run_is_recorded_and_an_agent_that_is_its_tool_is_not(al):
    agents.set_tracing_disabled(True)
    al.remember("The boiler code is F28")
    inner = ScriptedModel([[assistant_message("Known.")]])
    asking = function_call("expert", {"input": "Find the boiler code"}, call_id="c")
    outer = ScriptedModel([[asking], [assistant_message("Done.")]])
    tool = Agent(name="Expert", model=inner).as_tool("expert", "Knows boilers.")
    agent, session = Agent(name="A", model=outer, tools=[tool]), Session(al.thread("t"))

    async def stream():
        config = session.run_config()
        run = Runner.run_streamed(agent, "Which boiler code?", session=session, run_config=config)
        async for _ in run.stream_events():
            pass

    asyncio.run(stream())
    assert ["F28" in str(call.input) for call in (*outer.calls, *inner.calls)] == [True] * 3
    roles = [one.role for one in al.thread("t").messages()]
    assert roles == ["user", "assistant", "tool", "assistant"]


def test_a_handoff_keeps_the_memory(agent, model_server, al):
    al.remember("The boiler code is F28")
    triage = agent.clone(name="Triage", handoffs=[agent])
    model_server.script = [Reply(calls={"transfer_to_assistant": {}}), "Done."]
    assert say(triage, al.thread("t"), "Which boiler code?").last_agent is agent
    assert sent(model_server).count("F28") == 1


def test_a_configuration_keeps_its_own_filter_but_no_other_sessions(
    agent, model_server, memory, al
):
    def shout(call):
        return ModelInputData(call.model_data.input, call.model_data.instructions.upper())

    al.remember("The boiler code is F28")
    used = Session(al.thread("t")).run_config(RunConfig(call_model_input_filter=shout))
    bobs = Session(memory.scope("bob").thread("t"))
    Runner.run_sync(agent, "Which boiler code?", session=bobs, run_config=bobs.run_config(used))
    assert "BE KIND" in sent(model_server) and "F28" not in sent(model_server)
    with pytest.raises(InvalidInputError, match="Give a thread"):
        Session(al)


def test_without_the_sdk_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "agents", None)
    monkeypatch.delitem(sys.modules, "afterword.openai.agents")
    monkeypatch.delitem(sys.modules, "afterword.openai.runs")
    with pytest.raises(MissingExtraError, match="'openai-agents' extra"):
        importlib.import_module("afterword.openai.agents")
