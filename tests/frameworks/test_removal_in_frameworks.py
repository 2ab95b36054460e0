"""Fires each kind of removal at each step of a run, through the adapters besides LangGraph's."""

import asyncio
import itertools
import json
from contextlib import suppress
from datetime import timedelta

import agents
import pydantic_ai
import pytest
from agents.testing import ScriptedModel, assistant_message
from helpers import texts
from langchain_core.messages import AIMessage, HumanMessage
from model_server import Reply
from openai import AsyncOpenAI
from pydantic_ai.models.function import FunctionModel
from traces import WORD, traces

from afterword import Memory, RemovedError
from afterword.langchain.classic import ChatHistory, ConversationBufferWindowMemory
from afterword.openai.agents import Session, memory_tools
from afterword.pydantic_ai import MemoryCapability
from afterword.testing import FakeEncoder

SECRET = f"My passport is {WORD}"
REMOVALS = ("erase", "delete", "forget", "prune")
STEPS = ("in the model", "at the interrupt", "in the tool", "in the last model call")
CASES = [
    pytest.param(removal, step, marks=[pytest.mark.slow] * (number % 5 > 0))
    for number, (removal, step) in enumerate(itertools.product(REMOVALS, STEPS))
]


@pytest.fixture
def remove(location):
    """Removes as another process would."""
    with Memory(location, encoder=FakeEncoder()) as other:
        al = other.scope("acme", "al")
        yield lambda how: {
            "erase": al.erase,
            "delete": al.thread("t").delete,
            "forget": lambda: al.forget(al.thread("t").messages()[0]),
            "prune": lambda: al.prune(timedelta(microseconds=1)),
        }[how]()


def check(memory, location, removal, step, second_turn, come_back, between_runs=STEPS[1:2]):
    """`come_back` runs a new turn, and returns what the model was sent.

    A forget `between_runs` comes before the resumed run has read anything, so that run goes on.
    """
    was_stopped = True
    with suppress(RemovedError):
        second_turn()
        was_stopped = False
    assert was_stopped == (removal != "forget" or step not in between_runs)
    assert traces(memory, location) == set()
    assert bool(memory.scopes()) == (removal != "erase")
    assert WORD not in come_back() and traces(memory, location) == set()
    log = texts(memory.scope("acme", "al").thread("t").messages())
    assert log[-2:] == ["Hello again", "Done."] and (len(log) == 2 or removal == "forget")


@pytest.mark.parametrize(("removal", "step"), CASES)
def test_the_agents_sdk(memory, location, al, model_server, remove, removal, step):
    def at(now):
        if now == step:
            remove(removal)

    @agents.function_tool(needs_approval=True)
    def book() -> str:
        """Books."""
        at("in the tool")
        return "Booked"

    def script(request):
        last = json.dumps(request["input"][-1])
        if "Book it" in last:
            at("in the model")
            return Reply(calls={"book": {}})
        at("in the last model call" if "Booked" in last else None)
        return "Done."

    def run(given):
        session = Session(al.thread("t"))
        options = {"session": session, "run_config": session.run_config()}
        return asyncio.run(agents.Runner.run(agent.clone(model=model()), given, **options))

    def model():
        return agents.OpenAIResponsesModel("gpt-5.5", AsyncOpenAI())

    def second_turn():
        state = run("Book it").to_state()
        at("at the interrupt")
        state.approve(state.get_interruptions()[0])
        run(state)
        assert WORD not in json.dumps(model_server.requests[-1])

    agents.set_tracing_disabled(True)
    model_server.script, agent = script, agents.Agent(name="A", tools=[book])
    run(SECRET)
    come_back = lambda: run("Hello again") and json.dumps(model_server.requests[-1])  # noqa: E731
    check(memory, location, removal, step, second_turn, come_back, STEPS[1:3])


@pytest.mark.parametrize("holds_history", [False, True])
@pytest.mark.parametrize(("removal", "step"), CASES)
def test_pydantic_ai(memory, location, al, remove, removal, step, holds_history):
    def at(now):
        if now == step:
            remove(removal)

    def book() -> str:
        """Books."""
        at("in the tool")
        al.values("bookings").set("last", "ok")
        return "Booked"

    def answer(messages, _):
        sent.append(repr(messages))
        last = messages[-1].parts[-1].content
        if last == "Book it":
            at("in the model")
            return pydantic_ai.ModelResponse([pydantic_ai.ToolCallPart("book", {}, "c1")])
        at("in the last model call" if last == "Booked" else None)
        return pydantic_ai.ModelResponse([pydantic_ai.TextPart("Done.")])

    def run(text, earlier=None, **options):
        history = earlier.all_messages() if earlier else None
        return asyncio.run(agent.run(text, conversation_id="t", message_history=history, **options))

    def second_turn():
        waiting = run("Book it", held)
        at("at the interrupt")
        approved = pydantic_ai.DeferredToolResults(approvals={"c1": True})
        run(None, waiting, deferred_tool_results=approved)

    sent = []
    agent = pydantic_ai.Agent(
        FunctionModel(answer),
        tools=[pydantic_ai.Tool(book, requires_approval=True)],
        output_type=[str, pydantic_ai.DeferredToolRequests],
        capabilities=[MemoryCapability(al)],
    )
    first = run(SECRET)
    held = first if holds_history else None
    check(
        memory, location, removal, step, second_turn, lambda: run("Hello again", held) and sent[-1]
    )


@pytest.mark.parametrize("reads_again", [False, True])
@pytest.mark.parametrize("removal", REMOVALS)
def test_a_chat_history(memory, location, al, remove, removal, reads_again):
    def second_turn():
        held = history.messages
        remove(removal)
        # RunnableWithMessageHistory reads again, and adds whatever its input has more.
        known = len(history.messages) if reads_again else len(held)
        given = [*held, HumanMessage("Again?"), AIMessage(SECRET)]
        history.add_messages(given[0 if reads_again else known :])

    def come_back():
        sent = repr(history.messages)
        history.add_messages([HumanMessage("Hello again"), AIMessage("Done.")])
        return sent

    history = ChatHistory(al.thread("t"))
    history.add_messages([HumanMessage(SECRET), AIMessage("Noted.")])
    check(memory, location, removal, "in the model", second_turn, come_back)


def test_a_conversation_memory(memory, location, al, remove):
    window = ConversationBufferWindowMemory(thread=al.thread("t"))
    window.save_context({"input": SECRET}, {"output": "Noted."})
    loaded = window.load_memory_variables({})["history"]
    remove("erase")
    with pytest.raises(RemovedError):
        window.save_context({"input": "Again?"}, {"output": loaded})
    assert memory.scopes() == []


def agents_run(session, script, model_server, tools=(), text=SECRET):
    agents.set_tracing_disabled(True)
    model_server.script = script
    model = agents.OpenAIResponsesModel("gpt-5.5", AsyncOpenAI())
    agent = agents.Agent(name="A", model=model, tools=[*tools, *memory_tools()])
    return agents.Runner.run(agent, text, session=session, run_config=session.run_config())


@pytest.mark.parametrize("meanwhile", ["read", "run"])
def test_using_a_session_does_not_lift_the_fence_of_its_waiting_run(
    memory, location, al, model_server, remove, meanwhile
):
    def script(request):
        if WORD not in json.dumps(request):
            return "Done."
        remove("erase")
        if meanwhile == "read":
            asyncio.run(session.get_items())
        else:
            asyncio.run(agents_run(session, script, model_server, text="Hello again"))
        return SECRET

    session = Session(al.thread("t"))
    with pytest.raises(RemovedError):
        asyncio.run(agents_run(session, script, model_server))
    assert traces(memory, location) == set()
    assert len(al.thread("t").messages()) == (2 if meanwhile == "run" else 0)


@pytest.mark.parametrize("tool", ["remember", "note"])
def test_a_tool_of_the_agents_sdk_is_inside_the_fence_and_its_caller_is_not(
    memory, location, al, model_server, remove, tool
):
    @agents.function_tool
    def note(fact: str) -> str:
        return al.remember(fact).id

    def script(_):
        remove("erase")
        return Reply(calls={tool: {"fact": SECRET}})

    async def application():
        with pytest.raises(RemovedError):
            await agents_run(Session(al.thread("t")), script, model_server, [note])
        al.remember("Is back")
        model_server.script = [Reply(calls={"note": {"fact": "Has no session"}}), "Done."]
        await agents.Runner.run(agents.Agent(name="B", tools=[note]), "Hi")

    asyncio.run(application())
    assert traces(memory, location) == set()
    assert set(texts(al.facts())) == {"Is back", "Has no session"}


def test_a_tool_of_the_agents_sdk_may_forget_a_fact_and_go_on(memory, location, al, model_server):
    @agents.function_tool
    def drop() -> str:
        return str(al.forget(fact).facts)

    fact, script = al.remember(SECRET, pinned=True), [Reply(calls={"drop": {}}), "Gone."]
    run = agents_run(Session(al.thread("t")), script, model_server, [drop], "Drop my number")
    assert asyncio.run(run).final_output == "Gone."
    assert [WORD in json.dumps(one) for one in model_server.requests] == [True, False]
    assert traces(memory, location) == set()


@pytest.mark.parametrize("where", ["validator", "instructions"])
def test_all_of_a_pydantic_ai_run_is_inside_its_fence(memory, location, al, remove, where):
    def answer(*_):
        remove("erase" if where == "validator" else "forget")
        return pydantic_ai.ModelResponse([pydantic_ai.TextPart(SECRET)])

    async def application():
        with pytest.raises(RemovedError):
            await agent.run("Hi", conversation_id="new")
        al.remember("Is back")

    al.thread("t").add(SECRET)
    capability = MemoryCapability(al, recall_budget=0, profile=False)
    agent = pydantic_ai.Agent(FunctionModel(answer), capabilities=[capability])
    if where == "validator":
        agent.output_validator(lambda text: al.remember(text).text)
    else:
        agent.instructions(lambda: f"It ends in {al.thread('t').messages()[0].text[-3:]}.")
    asyncio.run(application())
    assert traces(memory, location) == set() and texts(al.facts()) == ["Is back"]


def test_forget_names_the_request_whose_instructions_quote_the_fact(al):
    fact = al.remember(SECRET)
    model = FunctionModel(lambda *_: pydantic_ai.ModelResponse([pydantic_ai.TextPart("Done.")]))
    agent = pydantic_ai.Agent(model, instructions=fact.text, capabilities=[MemoryCapability(al)])
    asyncio.run(agent.run("Hi", conversation_id="t"))
    assert [one.id for one in al.forget(fact).remaining] == [al.thread("t").messages()[0].id]


@pytest.mark.parametrize("where", ["guardrail", "hook"])
def test_a_guardrail_and_a_hook_of_the_agents_sdk_are_inside_the_fence(
    memory, location, al, remove, where
):
    def note(*_):
        remove("erase")
        al.remember(SECRET)

    class Hooks(agents.RunHooks):
        async def on_llm_end(self, *_):
            note()

    agents.set_tracing_disabled(True)
    guardrails = [agents.OutputGuardrail(note)] * (where == "guardrail")
    model = ScriptedModel([[assistant_message("Done.")]])
    agent, session = (
        agents.Agent("A", model=model, output_guardrails=guardrails),
        Session(al.thread("t")),
    )
    with pytest.raises(RemovedError):
        agents.Runner.run_sync(
            agent, SECRET, session=session, hooks=Hooks() if where == "hook" else None
        )
    assert traces(memory, location) == set()
