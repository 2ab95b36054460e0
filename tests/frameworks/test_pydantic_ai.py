import asyncio
import json
from dataclasses import replace

import pytest
from helpers import assistant, texts, user
from model_server import Reply
from pydantic_ai import (
    Agent,
    BinaryImage,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessagesTypeAdapter,
    ModelResponse,
    ModelRetry,
    TextPart,
    ThinkingPart,
    Tool,
    ToolCallPart,
    ToolReturn,
    UserPromptPart,
)
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.models.function import FunctionModel
from traces import WORD, traces

from afterword import InvalidInputError, Memory
from afterword.pydantic_ai import MemoryCapability, read_messages
from afterword.testing import FakeEncoder

pytestmark = pytest.mark.usefixtures("model_server")
PICTURE = BinaryImage(b"\x89PNG\xff\xfe", media_type="image/png")


@pytest.fixture
def location(tmp_path):
    """What differs between the databases is tested below the adapter."""
    return str(tmp_path / "memory.db")


class Script:
    """A model that gives each list of parts in turn and then "Fine.", and keeps its prompts."""

    def __init__(self, *replies):
        self.replies, self.prompts = list(replies), []
        self.model = FunctionModel(self.answer, stream_function=self.stream)

    def answer(self, messages, _):
        self.prompts.append(messages)
        return ModelResponse(self.replies.pop(0) if self.replies else [TextPart("Fine.")])

    async def stream(self, messages, _):
        self.prompts.append(messages)
        yield "Fi"
        yield "ne."

    @property
    def parts(self):
        return [part for message in self.prompts[-1] for part in message.parts]

    @property
    def sent(self):
        return " ".join(str(getattr(part, "content", part)) for part in self.parts)


def agent_for(home, script, *others, options=None, **settings):
    capabilities = [MemoryCapability(home, **settings), *others]
    return Agent(script.model, capabilities=capabilities, **options or {})


@pytest.mark.parametrize("provider", ["openai", "openai-chat", "anthropic"])
def test_a_name_is_known_in_another_thread_after_a_restart(provider, model_server, location):
    def say(user, thread, text):
        with Memory(location, encoder=FakeEncoder()) as memory:
            capability = MemoryCapability(memory, tools=True)
            agent = Agent(f"{provider}:model", instructions="Be kind.", capabilities=[capability])
            model_server.script = [Reply(calls={"list_conversations": {"page": 9}}), "Fine."]
            agent.run_sync(text, user_id=user, conversation_id=thread, model_settings=settings)
        return json.dumps(model_server.requests[-1])

    settings = {"max_tokens": 100}
    say("al", "monday", "Hi, my name is Priya.")
    asked = say("al", "tuesday", "What is my name?")
    assert "Priya" in asked and asked.count("Be kind.") == 1
    assert "Priya" not in say("bob", "tuesday", "What is my name?")


def test_messages_are_stored_and_returned_whole(al):
    def photo(angle: int):
        if not angle:
            raise ModelRetry("Give an angle.")
        return ToolReturn({"taken": True}, content=["I am allergic to cats", PICTURE])

    thinking = ThinkingPart("Hm.", signature="sig", provider_name="anthropic")
    script = Script(
        [thinking, ToolCallPart("photo", {"angle": 0}, "a")],
        [TextPart("Again."), ToolCallPart("photo", '{"angle": 5}', "b")],
        [ToolCallPart("final_result", {"response": 1}, "c")],
        [ToolCallPart("final_result", {"response": 2}, "d")],
    )
    options = {"system_prompt": "Rules", "instructions": "More", "tools": [photo]}
    agent = agent_for(al, script, options={**options, "output_type": int})
    first = agent.run_sync(["Look", PICTURE], conversation_id="t")
    assert read_messages(al.thread("t")) == first.all_messages()
    assert script.parts == [part for one in first.all_messages()[:5] for part in one.parts]
    second = agent.run_sync("And now?", conversation_id="t")
    assert read_messages(al.thread("t")) == second.all_messages()
    assert second.all_messages() == first.all_messages() + second.new_messages()
    assert thinking not in script.parts
    said = [one.text for one in al.thread("t").messages() if one.role == "user"]
    assert said == ["Look", "And now?"]
    assert "pydantic_ai" not in json.dumps(al.thread("t").context())


def test_a_step_that_is_too_long_is_shortened_and_loses_its_thinking_with_its_ids(al):
    thinking = ThinkingPart("Hm. " * 2000, id="rs_1", signature="sig", provider_name="openai")
    call = ToolCallPart("save", {"text": "Word. " * 2000}, "c", id="fc_1")
    script = Script([thinking, TextPart("So. " * 2000, id="msg_1"), call])
    save = Tool(lambda text: "Saved", name="save")
    result = agent_for(al, script, options={"tools": [save]}, budget=800).run_sync("Save it")
    _, words, shortened, returned = script.parts
    assert (words.id, shortened.id, returned.content) == (None, None, "Saved")
    assert "left out" in words.content and "left out" in shortened.args
    assert result.all_messages()[1].parts[::2] == [thinking, call]


def test_a_history_that_is_passed_in_is_recorded_once_and_stays_forgotten(memory, al, location):
    script = Script()
    agent, history = agent_for(al, script), []
    for text in (f"I keep a {WORD}", "ok", "ok"):
        saved = agent.run_sync(
            text, message_history=history, conversation_id="t"
        ).all_messages_json()
        history = ModelMessagesTypeAdapter.validate_json(saved)
    thread = al.thread("t")
    assert texts(thread.messages())[::2] == [f"I keep a {WORD}", "ok", "ok"]
    al.forget(thread.messages()[0])
    agent.run_sync("Well?", message_history=history)
    assert WORD not in script.sent and len(thread.messages()) == 7
    assert not traces(memory, location)


def test_what_another_capability_redacts_is_not_recorded(memory, al, location):
    def redact(messages):
        def hidden(part):
            is_said = isinstance(part, UserPromptPart)
            return replace(part, content=part.content.replace(WORD, "***")) if is_said else part

        return [replace(one, parts=list(map(hidden, one.parts))) for one in messages]

    agent = agent_for(al, Script(), ProcessHistory(redact))
    agent.run_sync(f"It is {WORD}", conversation_id="t")
    assert texts(al.thread("t").messages()) == ["It is ***", "Fine."]
    assert not traces(memory, location)


def test_the_tools_work_and_their_results_are_not_kept(memory, al):
    script = Script(
        [ToolCallPart("remember", {"fact": f"Keeps a {WORD}"})],
        [ToolCallPart("retire_memory", {"id": "nope"})],
        [TextPart("Noted.")],
        [ToolCallPart("search_memory", {"query": "Keeps what?"})],
    )
    agent = agent_for(memory.scope("acme"), script, tools=True, recall_budget=0, profile=False)
    agent.run_sync("Note my pet", user_id="al", conversation_id="a")
    assert texts(al.facts()) == [f"Keeps a {WORD}"]
    assert script.parts[-1].outcome == "failed" and "search_memory" in script.parts[-1].content
    agent.run_sync("Look", user_id="al", conversation_id="b")
    assert WORD in script.sent
    agent.run_sync("Thanks", user_id="al", conversation_id="b")
    assert WORD not in script.sent and "not kept" in script.sent
    assert WORD not in repr(read_messages(al.thread("b")))


def test_a_retired_fact_leaves_the_runs_own_search(memory, al):
    fact = al.remember(f"Keeps a {WORD}")
    script = Script(
        [ToolCallPart("search_memory", {"query": "Keeps what?"})],
        [ToolCallPart("retire_memory", {"id": fact.id})],
    )
    agent = agent_for(memory.scope("acme"), script, tools=True, recall_budget=0, profile=False)
    agent.run_sync("Look", user_id="al", conversation_id="a")
    assert "Not available" in script.sent and WORD not in script.sent


def test_a_long_thread_from_elsewhere_is_continued_within_the_budget(al):
    thread, script = al.thread("t"), Script([ToolCallPart("manual", {}, "m")])
    call = {"id": "c", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    thread.add([user("The boiler code is F28."), assistant("Noted.")])
    fillers = [one for n in range(60) for one in (user(f"Filler {n}."), assistant("ok"))]
    thread.add([{**one, "at": "2024-01-01"} for one in fillers])
    thread.add([user("Rain?"), assistant(None, tool_calls=[call])])
    thread.add([{"role": "tool", "tool_call_id": "c", "content": "Drizzle"}, assistant("Some.")])
    before = thread.messages()
    al.instructions("tone").set("Answer in rhyme.")
    al.remember("Is deaf", pinned=True)
    manual = Tool(lambda: "Page. " * 5000, name="manual")
    agent = agent_for(al, script, options={"system_prompt": "Rules", "tools": [manual]}, budget=900)
    agent.run_sync("Which boiler code was it?", conversation_id="t")
    assert "characters left out" in script.sent and len(script.sent) < 4000
    del script.prompts[-1]
    for once in ("F28", "Drizzle", "Rules", "in rhyme", "Is deaf", "Which boiler", "Filler 59"):
        assert script.sent.count(once) == 1, once
    assert "Filler 20" not in script.sent
    assert thread.messages()[:-4] == before


def test_a_paused_run_resumes_from_the_thread_or_is_left_behind(al):
    pay = Tool(lambda: "Paid", name="pay", requires_approval=True)
    options = {"tools": [pay], "output_type": [str, DeferredToolRequests]}
    for thread in ("resumed", "left"):
        script = Script([ToolCallPart("pay", {}, "p")])
        agent_for(al, script, options=options).run_sync("Pay it", conversation_id=thread)
    agent, approved = (
        agent_for(al, script, options=options),
        DeferredToolResults(approvals={"p": True}),
    )
    agent.run_sync(deferred_tool_results=approved, conversation_id="resumed")
    assert texts(al.thread("resumed").messages()) == ["Pay it", "pay({})", "Paid", "Fine."]
    agent.run_sync("Never mind", conversation_id="left")
    assert texts(al.thread("left").messages()) == ["Pay it", "pay({})", "Never mind", "Fine."]
    al.forget(al.thread("resumed").messages()[2])
    agent.run_sync("Well?", conversation_id="resumed")
    assert not any(isinstance(part, ToolCallPart) for part in script.parts)
    assert texts(al.thread("resumed").messages()) == [
        "Pay it",
        "pay({})",
        "Fine.",
        "Well?",
        "Fine.",
    ]


def test_streamed_runs_of_several_users_at_once_stay_apart(memory):
    agent = agent_for(memory, Script())

    async def stream(name):
        for _ in range(2):
            async with agent.run_stream(f"I am {name}", user_id=name, conversation_id="t") as run:
                await run.get_output()

    async def together():
        await asyncio.gather(*map(stream, "abc"))

    asyncio.run(together())
    for name in "abc":
        assert texts(memory.scope(name).thread("t").messages()) == [f"I am {name}", "Fine."] * 2


def test_a_run_needs_a_scope_and_may_only_read(memory, al):
    with pytest.raises(InvalidInputError, match="user_id"):
        agent_for(memory, Script()).run_sync("Hi")
    al.remember("The boiler code is F28")
    agent_for(al, script := Script(), record=False).run_sync("Which boiler code?")
    assert "F28" in script.sent and al.threads() == []


def test_a_loaded_capability_outlasts_the_cutting_of_the_history(memory):
    from pydantic_ai.capabilities import Capability

    rule, seen, calls = (
        "Never refund above 50 euros.",
        [],
        [ToolCallPart("load_capability", {"id": "r"})],
    )

    def model(messages, info):
        seen.append(([one.name for one in info.function_tools], str(messages)))
        return ModelResponse([calls.pop() if calls else TextPart("word " * 400)])

    refunds = Capability(id="r", description="Refunds", instructions=rule, defer_loading=True)
    refunds.tool_plain(name="refund")(lambda: "done")
    remembering = MemoryCapability(memory, budget=1_500, recall_budget=0)
    agent = Agent(FunctionModel(model), capabilities=[refunds, remembering])
    for turn in range(5):
        agent.run_sync(f"Question {turn}", user_id="al", conversation_id="t")
    tools, prompt = seen[-1]
    assert "Question 0" not in prompt and "refund" in tools and prompt.count(rule) == 1


def test_a_file_that_is_too_large_for_the_log_does_not_end_the_run(memory):
    from pydantic_ai import BinaryContent

    video = BinaryContent(b"\x01" * 25_000_000, media_type="video/mp4")
    model = FunctionModel(lambda *_: ModelResponse([TextPart("A cat.")]))
    agent = Agent(model, capabilities=[MemoryCapability(memory)])
    with pytest.warns(UserWarning, match="recorded in part"):
        agent.run_sync(["What happens?", video], user_id="al", conversation_id="t")
    agent.run_sync("And then?", user_id="al", conversation_id="t")
    said = [one.text for one in memory.scope("al").thread("t").messages()]
    assert said == ["What happens?", "A cat.", "And then?", "A cat."]
