"""Small graphs and agents for the LangGraph tests."""

from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph

from afterword.langchain import Checkpointer, MemoryMiddleware
from afterword.testing import ScriptedModel

AL = {"scope": ("acme", "al")}


def run(thread, **more):
    return {"configurable": {"thread_id": thread, **more}}


def says(text, id=None):
    return {"messages": [{"role": "user", "content": text, **({"id": id} if id else {})}]}


def calling(name, call_id="c1", **args):
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": call_id}])


def contents(messages):
    return [one.content for one in messages]


def shown(model, call=-1):
    return "\n".join(one.text for one in model.calls[call])


def counting_chat(saver, state=MessagesState):
    def reply(values):
        return {"messages": [AIMessage(f"reply {len(values['messages'])}")]}

    graph = StateGraph(state).add_node("reply", reply).add_edge(START, "reply")
    return graph.compile(checkpointer=saver)


def agent_of(
    memory, script=lambda _: "Noted.", tools=(), others=(), saver=True, prompt=None, **options
):
    model = ScriptedModel(script)
    agent = create_agent(
        model,
        list(tools),
        system_prompt=prompt,
        middleware=[MemoryMiddleware(memory, **options), *others],
        checkpointer=Checkpointer(memory) if saver is True else saver,
    )
    return agent, model
