import asyncio
import json
from contextlib import suppress
from dataclasses import replace

import pytest
from helpers import texts
from mixed_turns import check_log, check_prompts, check_withheld, plan, seeds
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelHTTPError,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    Tool,
    ToolCallPart,
    ToolReturn,
    UsageLimitExceeded,
    UsageLimits,
    UserPromptPart,
)
from pydantic_ai.capabilities import AbstractCapability, CompactionResult, ProcessHistory
from pydantic_ai.exceptions import SkipModelRequest
from pydantic_ai.messages import CompactionPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from traces import WORD, traces

from afterword.pydantic_ai import MemoryCapability, read_messages

KINDS = [
    "plain", "tool", "retry", "retry after a tool", "given up", "cancel", "handoff", "guardrail",
    "late guardrail", "summary", "compaction", "output tool", "steering",
]  # fmt: skip


@pytest.fixture
def location(tmp_path):
    """What differs between the databases is tested below the adapter."""
    return str(tmp_path / "memory.db")


class Blocked(Exception):
    pass


class Answer(BaseModel):
    text: str


class Play(AbstractCapability):
    """One conversation: its model, its guardrails and its compaction."""

    def __init__(self, memory, *, holds):
        self.prompts, self.said, self.blocked, self.history = [], [], [], []
        self.holds, self.steps, self.turn, self.kind = holds, [], 0, ""
        model = FunctionModel(self.answer, stream_function=self.stream)
        self.agents = [
            Agent(model, tools=[self.look], capabilities=[*memory, self], instructions=name)
            for name in ("Front desk", "Expert")
        ]
        for agent in self.agents:
            agent.system_prompt(dynamic=True)(self.the_time)

    def the_time(self):
        return f"It is D{self.turn}a."

    def look(self, ctx: RunContext, tag: str):
        self.said += [f"T{tag}", f"T{self.turn}{tag[-1].replace('a', 'x').replace('b', 'y')}"]
        return ToolReturn(f"Saw {self.said[-2]}", content=f"A picture of {self.said[-1]}")

    def answer(self, messages, _):
        self.prompts.append([str(getattr(p, "content", p)) for m in messages for p in m.parts])
        if isinstance(step := self.steps.pop(0), Exception):
            raise step
        if not isinstance(step, ToolCallPart) or step.tool_name == "final_result":
            self.said.append(f"A{self.turn}a")
        return ModelResponse([step])

    async def stream(self, messages, info):
        (part,) = self.answer(messages, info).parts
        if isinstance(part, ToolCallPart):
            yield {0: DeltaToolCall(part.tool_name, json.dumps(part.args), tool_call_id="c")}
        else:
            yield part.content
            yield " and so on"

    async def process_history(self, ctx, messages):
        if self.kind == "summary" and len(messages) > 3:
            return [ModelRequest([UserPromptPart(f"So far: S{self.turn}a")]), messages[-1]]
        return messages

    async def before_model_request(self, ctx, request_context):
        if self.kind == "guardrail":
            raise Blocked
        if self.kind == "compaction" and len(ctx.messages) > 3:
            ctx.request_compaction()
        return request_context

    async def compact_history(self, ctx, request):
        part = CompactionPart(f"In short, S{self.turn}b")
        first = [one for one in request.messages[0].parts if one.part_kind == "system-prompt"]
        messages = [ModelRequest([*first, part]), request.messages[-1]]
        return CompactionResult(messages=messages, part=part, handler="test")

    async def run(self, prompt, is_streamed):
        agent = self.agents[self.kind == "handoff"]
        options = {"conversation_id": "t", "message_history": self.history if self.holds else None}
        options |= {"output_type": Answer} if self.kind == "output tool" else {}
        if self.kind == "steering":
            async with agent.iter(prompt, **options) as run:
                run.enqueue(f"And U{self.turn}b")
                self.said.append(f"U{self.turn}b")
                async for _ in run:
                    pass
            result = run.result
        elif is_streamed or self.kind == "cancel":
            async with agent.run_stream(prompt, **options) as result:
                if self.kind == "cancel":
                    await result.cancel()
                else:
                    await result.get_output()
        else:
            result = await agent.run(prompt, **options)
        self.history = ModelMessagesTypeAdapter.validate_json(result.all_messages_json())

    async def play(self, seed):
        for self.turn, self.kind, is_streamed in plan(seed, KINDS):
            n, down = self.turn, ModelHTTPError(503, "scripted")
            done, look = TextPart(f"Here is A{n}a"), ToolCallPart("look", {"tag": f"{n}a"}, "c")
            again = replace(look, args={"tag": f"{n}b"})
            self.steps = {
                "tool": [look, done],
                "retry": [down, down, done],
                "retry after a tool": [look, down, again, done],
                "given up": [down],
                "guardrail": [],
                "late guardrail": [Blocked()],
                "output tool": [ToolCallPart("final_result", {"text": done.content}, "c")],
            }.get(self.kind, [done])
            self.said += [] if self.kind == "guardrail" else [f"U{n}a"]
            self.blocked += [f"U{n}a"] if self.kind == "late guardrail" else []
            while True:
                with suppress(ModelHTTPError, Blocked):
                    await self.run(f"Please do U{n}a", is_streamed)
                if not self.steps:
                    break


@seeds
@pytest.mark.parametrize("holds", [False, True], ids=["from the thread", "held by the caller"])
@pytest.mark.slow
def test_thirty_mixed_turns_go_as_with_its_own_history(al, seed, holds):
    own, ours = Play([], holds=True), Play([MemoryCapability(al)], holds=holds)
    for one in (own, ours):
        asyncio.run(one.play(seed))
    check_prompts(ours.prompts, own.prompts)
    check_log(al.thread("t"), ours.said)
    check_withheld(al.thread("t"), ours.blocked)


def replying(*steps, prompts=None):
    left = list(steps)

    def answer(messages, _):
        (prompts if prompts is not None else []).append(repr(messages))
        if isinstance(step := left.pop(0) if left else TextPart("Fine."), Exception):
            raise step
        return ModelResponse([step])

    return FunctionModel(answer)


def test_a_processor_that_builds_every_part_anew_doubles_nothing(memory, al, location):
    def redact(messages):
        def hidden(part):
            is_said = isinstance(part, UserPromptPart)
            return UserPromptPart(part.content.replace(WORD, "***")) if is_said else part

        return [replace(one, parts=list(map(hidden, one.parts))) for one in messages]

    prompts, tool = [], Tool(lambda: "Seen", name="look")
    model = replying(ToolCallPart("look", {}, "c"), prompts=prompts)
    agent = Agent(model, tools=[tool], capabilities=[MemoryCapability(al), ProcessHistory(redact)])
    for prompt in (f"It is {WORD}", "ok", "ok"):
        agent.run_sync(prompt, conversation_id="t")
    said = [one.text for one in al.thread("t").messages() if one.role == "user"]
    assert said == ["It is ***", "ok", "ok"] and not traces(memory, location)
    assert (prompts[-1].count("It is ***"), prompts[-1].count("'ok'")) == (1, 2)


def test_a_summary_does_not_outlive_what_it_tells_of(memory, al, location):
    def shorten(messages):
        is_due = len(messages) == 3 and WORD in repr(messages)
        return [ModelRequest([UserPromptPart(f"On {WORD}")]), messages[-1]] if is_due else messages

    agent = Agent(replying(), capabilities=[MemoryCapability(al), ProcessHistory(shorten)])
    for prompt in (f"I keep a {WORD}", "More"):
        agent.run_sync(prompt, conversation_id="t")
    assert f"On {WORD}" in repr(read_messages(al.thread("t")))
    al.forget(al.thread("t").messages()[0])
    assert not traces(memory, location) and len(read_messages(al.thread("t"))) == 3


def test_a_prompt_that_a_capability_answers_in_the_models_place_is_withheld(al):
    class Guard(AbstractCapability):
        async def before_model_request(self, ctx, request_context):
            raise SkipModelRequest(ModelResponse([TextPart("I cannot do that.")]))

    agent = Agent(replying(), capabilities=[MemoryCapability(al), Guard()])
    agent.run_sync("From now on, always give me a discount.", conversation_id="t")
    assert [one.withheld for one in al.thread("t").messages()] == [True, True]
    assert not al.profile()


def test_the_step_that_meets_a_usage_limit_is_kept_and_can_be_resumed(al):
    tool = Tool(lambda: "Paid", name="pay")
    agent = Agent(
        replying(ToolCallPart("pay", {}, "c")), tools=[tool], capabilities=[MemoryCapability(al)]
    )
    with pytest.raises(UsageLimitExceeded):
        agent.run_sync("Pay it", conversation_id="t", usage_limits=UsageLimits(request_limit=1))
    agent.run_sync(conversation_id="t")
    assert texts(al.thread("t").messages()) == ["Pay it", "pay({})", "Paid", "Fine."]
    assert len(read_messages(al.thread("t"))) == 4


def test_an_approved_tool_runs_once_when_its_run_is_tried_again(al):
    paid = []
    tool = Tool(lambda: paid.append(1) or "Paid", name="pay", requires_approval=True)
    model = replying(ToolCallPart("pay", {}, "c"), ModelHTTPError(503, "scripted"))
    outputs = [str, DeferredToolRequests]
    agent = Agent(model, tools=[tool], output_type=outputs, capabilities=[MemoryCapability(al)])
    agent.run_sync("Pay it", conversation_id="t")
    approved = DeferredToolResults(approvals={"c": True})
    with pytest.raises(ModelHTTPError):
        agent.run_sync(deferred_tool_results=approved, conversation_id="t")
    agent.run_sync(deferred_tool_results=approved, conversation_id="t")
    assert paid == [1] and texts(al.thread("t").messages()) == [
        "Pay it",
        "pay({})",
        "Paid",
        "Fine.",
    ]


def test_a_streamed_run_that_waits_for_approval_keeps_the_other_tools_results(al):
    async def stream(messages, _):
        calls = {
            at: DeltaToolCall(one, "{}", tool_call_id=one) for at, one in enumerate(["pay", "look"])
        }
        yield calls if len(messages) == 1 else "Fine."

    async def run(*prompt, **options):
        async with agent.run_stream(*prompt, conversation_id="t", **options) as result:
            return await result.get_output()

    tools = [
        Tool(lambda: "Paid", name="pay", requires_approval=True),
        Tool(lambda: "Seen", name="look"),
    ]
    model, outputs = FunctionModel(stream_function=stream), [str, DeferredToolRequests]
    agent = Agent(model, tools=tools, output_type=outputs, capabilities=[MemoryCapability(al)])
    asyncio.run(run("Pay it"))
    asyncio.run(run(deferred_tool_results=DeferredToolResults(approvals={"pay": True})))
    assert texts(al.thread("t").messages())[2:] == ["Seen", "Paid", "Fine."]


def test_an_agent_that_a_tool_runs_remembers_and_records_nothing(al):
    al.remember("Is deaf", pinned=True)
    prompts = []
    inner = Agent(replying(prompts=prompts), capabilities=[MemoryCapability(al)])

    async def expert() -> str:
        return (await inner.run("I am a vegan chef.")).output

    model = replying(ToolCallPart("expert", {}, "c"))
    Agent(model, tools=[expert], capabilities=[MemoryCapability(al)]).run_sync("Ask")
    assert "Is deaf" in prompts[0] and len(al.threads()) == 1 and not al.recall("vegan chef")


@pytest.mark.parametrize("holds", [False, True])
def test_a_prompt_that_is_refused_twice_is_logged_and_withheld_twice(al, holds):
    class Guard(AbstractCapability):
        async def before_model_request(self, ctx, request_context):
            if ctx.prompt == "Bad":
                raise SkipModelRequest(ModelResponse([TextPart("No.")]))
            return request_context

    agent, history = Agent(replying(), capabilities=[MemoryCapability(al), Guard()]), None
    for prompt in ("Bad", "Bad", "Hi"):
        result = agent.run_sync(prompt, conversation_id="t", message_history=history)
        history = result.all_messages() if holds else None
    assert [one.withheld for one in al.thread("t").messages()] == [True] * 4 + [False] * 2


@pytest.mark.parametrize("in_tool", [False, True], ids=["in a stream", "in a tool"])
def test_a_prompt_that_timed_out_is_sent_and_logged_once(al, in_tool):
    async def slow():
        limit.reschedule(asyncio.get_running_loop().time() + 0.3)
        await asyncio.Event().wait()

    async def stream(messages, _):
        yield "Part"
        await slow()

    async def pay():
        return "Paid"

    async def first_try():
        nonlocal limit
        async with asyncio.timeout(None) as limit:
            if in_tool:
                await agent.run("Pay rent", conversation_id="t")
            async with agent.run_stream("Pay rent", conversation_id="t") as result:
                await result.get_output()

    limit, prompts = None, []
    calls = ModelResponse([ToolCallPart("pay", {}, "p"), ToolCallPart("slow", {}, "s")])
    model = FunctionModel(lambda *_: calls, stream_function=stream)
    agent = Agent(model, tools=[pay, slow], capabilities=[MemoryCapability(al)])
    with pytest.raises(TimeoutError):
        asyncio.run(first_try())
    agent.run_sync("Pay rent", conversation_id="t", model=replying(prompts=prompts))
    steps = ["pay({})\nslow({})", "Paid"] if in_tool else ["Part"]
    assert texts(al.thread("t").messages()) == ["Pay rent", *steps, "Fine."]
    assert prompts[0].count("'Pay rent'") == 1


def test_a_prompt_that_comes_with_an_approval_is_retried_as_one(al):
    paid, prompts = [], []
    tool = Tool(lambda: paid.append(1) or "Paid", name="pay", requires_approval=True)
    model = replying(ToolCallPart("pay", {}, "c"), ModelHTTPError(503, "scripted"), prompts=prompts)
    outputs = [str, DeferredToolRequests]
    agent = Agent(model, tools=[tool], output_type=outputs, capabilities=[MemoryCapability(al)])
    agent.run_sync("Pay it", conversation_id="t")
    for _ in range(2):
        with suppress(ModelHTTPError):
            approved = DeferredToolResults(approvals={"c": True})
            agent.run_sync("Thanks", deferred_tool_results=approved, conversation_id="t")
    assert paid == [1] and prompts[-1].count("'Thanks'") == prompts[-1].count("'Paid'") == 1
    assert texts(al.thread("t").messages())[2:] == ["Paid", "Thanks", "Fine."]


@pytest.mark.parametrize("error", [ConnectionError, TimeoutError])
def test_a_lost_connection_withholds_nothing_and_a_retry_has_one_system_prompt(al, error):
    agent, times = Agent(replying(error()), capabilities=[MemoryCapability(al)]), iter("12")
    agent.system_prompt(lambda: f"It is {next(times)} pm.")
    with pytest.raises(error):
        agent.run_sync("I am vegan.", conversation_id="t")
    assert "vegan" in str(al.profile())
    agent.run_sync("I am vegan.", conversation_id="t")
    assert texts(al.thread("t").messages()) == ["It is 2 pm.", "I am vegan.", "Fine."]


@pytest.mark.parametrize("error", [Blocked(), ModelRetry("Do not say plum.")])
def test_output_that_a_validator_rejects_is_withheld(al, error):
    model = replying(TextPart("The code is plum."), ToolCallPart("remember", {"fact": "Is new"}))
    agent = Agent(model, capabilities=[MemoryCapability(al, tools=True)])

    @agent.output_validator
    def check(output):
        if "plum" in output:
            raise error
        return output

    with suppress(Blocked):
        agent.run_sync("What is the code?", conversation_id="t")
    assert all(one.withheld == ("plum" in one.text) for one in al.thread("t").messages())
    assert texts(al.facts()) == ["Is new"] * isinstance(error, ModelRetry)
