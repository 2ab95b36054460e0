import asyncio
from contextlib import suppress

import pytest
from graphs import AL, calling, run
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, before_model, dynamic_prompt
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.runnables.history import RunnableWithMessageHistory
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from mixed_turns import check_log, check_prompts, check_withheld, plan, seeds

from afterword.langchain import Checkpointer, GraphMemory, MemoryMiddleware
from afterword.langchain.classic import ChatHistory
from afterword.testing import ScriptedModel

KINDS = ["plain", "tool", "retry", "given up", "cancel", "handoff", "guardrail", "compaction"]


class Play:
    def __init__(self):
        self.prompts, self.said, self.blocked, self.steps = [], [], [], []
        self.turn, self.kind, self.model = 0, "", ScriptedModel(self.answer)

    def answer(self, messages):
        self.prompts.append([one.text for one in messages])
        if isinstance(step := self.steps.pop(0), Exception):
            raise step
        return step

    def look(self) -> str:
        """Looks."""
        return f"Saw T{self.turn}a"

    def agent(self, middleware, saver):
        @before_model(can_jump_to=["end"])
        def guard(state, runtime):
            if self.kind == "guardrail":
                return {"messages": [AIMessage(f"No, A{self.turn}a")], "jump_to": "end"}
            return None

        others = [guard, dynamic_prompt(lambda _: f"It is D{self.turn}a")]
        if self.kind == "compaction":
            summariser = ScriptedModel(lambda _: f"In short, S{self.turn}a")
            limits = {"trigger": ("messages", 5), "keep": ("messages", 3)}
            others.append(SummarizationMiddleware(summariser, **limits))
        name = "expert" if self.kind == "handoff" else "front"
        options = {"middleware": [*middleware, *others], "checkpointer": saver, "name": name}
        return create_agent(self.model, [self.look], **options)

    def graph(self, remembering, saver):
        def answer(state):
            system, messages = SystemMessage(f"It is D{self.turn}a"), state["messages"]
            sent = (
                remembering.context(messages, system=system) if remembering else [system, *messages]
            )
            return {"messages": [self.model.invoke(sent)]}

        def record(state):
            if remembering:
                remembering.record(state["messages"])

        graph = StateGraph(MessagesState).add_node(answer).add_node(record)
        graph.add_node("tools", ToolNode([self.look])).add_edge(START, "answer")
        graph.add_conditional_edges(
            "answer", tools_condition, {"tools": "tools", "__end__": "record"}
        )
        return graph.add_edge("tools", "answer").compile(saver)

    async def play(self, seed, build, kinds=KINDS):
        for self.turn, self.kind, is_streamed in [*plan(seed, kinds), (30, "plain", False)]:
            n, down = self.turn, ConnectionError()
            done, look = AIMessage(f"Here is A{n}a"), calling("look", f"c{n}")
            self.steps = {
                "tool": [look, done],
                "cancel": [look, done],
                "retry": [down, look, down, done],
                "given up": [down],
                "guardrail": [],
            }.get(self.kind, [done])
            self.said += [f"U{n}a", *[f"T{n}a"] * (look in self.steps)]
            self.said += [f"A{n}a"] * (self.kind != "given up")
            self.blocked += [f"U{n}a"] * (self.kind == "guardrail")
            graph, given = build(), {"messages": [("user", f"Please do U{n}a")]}
            if self.kind == "cancel":
                options = {"interrupt_after": ["tools"], "context": AL}
                await graph.ainvoke(given, run("t"), **options)
                given = None
            while given or self.steps:
                with suppress(ConnectionError):
                    asked, given = given, None
                    if is_streamed:
                        async for _ in graph.astream(
                            asked, run("t"), context=AL, stream_mode="messages"
                        ):
                            pass
                    else:
                        graph.invoke(asked, run("t"), context=AL)


@seeds
@pytest.mark.parametrize("saver", ["ours", "theirs"])
@pytest.mark.slow
def test_thirty_mixed_turns_of_an_agent_go_as_without_the_middleware(memory, al, seed, saver):
    own, ours, theirs = Play(), Play(), InMemorySaver()
    saver = Checkpointer(memory) if saver == "ours" else InMemorySaver()
    middleware = MemoryMiddleware(memory)
    asyncio.run(own.play(seed, lambda: own.agent([], theirs)))
    asyncio.run(ours.play(seed, lambda: ours.agent([middleware], saver)))
    check_prompts(ours.prompts, own.prompts)
    check_log(al.thread("t"), ours.said)
    check_withheld(al.thread("t"), ours.blocked)


@seeds
def test_thirty_mixed_turns_of_a_graph_go_as_without_its_memory(memory, al, seed):
    own, ours, kinds = Play(), Play(), KINDS[:5]
    theirs, mine = (
        own.graph(None, InMemorySaver()),
        ours.graph(GraphMemory(memory), Checkpointer(memory)),
    )
    asyncio.run(own.play(seed, lambda: theirs, kinds))
    asyncio.run(ours.play(seed, lambda: mine, kinds))
    check_prompts(ours.prompts, own.prompts)
    check_log(al.thread("t"), ours.said)


@seeds
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_thirty_mixed_turns_of_a_chain_go_as_with_a_history_in_ram(al, seed):
    def play(history):
        one = Play()
        dynamic = RunnableLambda(lambda messages: [SystemMessage(f"D{one.turn}a"), *messages])
        chain = RunnableWithMessageHistory(dynamic | one.model, lambda: history)
        for one.turn, kind, is_streamed in plan(seed, ["plain", "retry", "given up"]):
            done, down = AIMessage(f"A{one.turn}a"), ConnectionError()
            one.steps = {"plain": [done], "retry": [down, done], "given up": [down]}[kind]
            one.said += [f"U{one.turn}a", done.text] * (kind != "given up")
            while one.steps:
                with suppress(ConnectionError):
                    asked = [HumanMessage(f"U{one.turn}a")]
                    list(chain.stream(asked)) if is_streamed else chain.invoke(asked)
        return one

    own, ours = play(InMemoryChatMessageHistory()), play(ChatHistory(al.thread("t")))
    check_prompts(ours.prompts, own.prompts)
    check_log(al.thread("t"), ours.said)
