import asyncio

import pytest
from helpers import assistant, finish, start_python, user
from langchain_classic import memory as original
from langchain_classic.chains import ConversationChain
from langchain_core.runnables.history import RunnableWithMessageHistory

from afterword import AfterwordWarning, Memory
from afterword.langchain import classic
from afterword.testing import ScriptedModel

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def summariser():
    return ScriptedModel(lambda messages: f"Summary of {len(messages[-1].text)} characters")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ConversationBufferMemory", {"human_prefix": "Me"}),
        ("ConversationBufferWindowMemory", {"k": 2}),
        ("ConversationBufferWindowMemory", {"k": 0}),
        ("ConversationSummaryMemory", {"llm": summariser()}),
    ],
)
def test_a_chain_gets_the_prompts_of_the_original_across_restarts(location, name, options):
    ours, theirs = ScriptedModel(lambda _: "Fine."), ScriptedModel(lambda _: "Fine.")
    chain = ConversationChain(llm=theirs, memory=getattr(original, name)(**options))
    for turn in range(4):
        chain.invoke(f"Turn {turn}")
        with Memory(location, encoder=False) as memory:
            kept = getattr(classic, name)(thread=memory.scope("al").thread("chat"), **options)
            again = ConversationChain(llm=ours, memory=kept)
            asyncio.run(again.ainvoke(f"Turn {turn}")) if turn % 2 else again.invoke(f"Turn {turn}")
    assert ours.calls == theirs.calls


def test_the_token_buffer_shows_what_fits_and_loses_nothing(al):
    thread = al.thread("chat")
    kept = classic.ConversationTokenBufferMemory(
        thread=thread, llm=summariser(), max_token_limit=14
    )
    chain = ConversationChain(llm=ScriptedModel(lambda _: "Fine."), memory=kept)
    for turn in range(4):
        chain.invoke(f"Turn {turn}")
    assert kept.load_memory_variables({}) == {"history": "AI: Fine.\nHuman: Turn 3\nAI: Fine."}
    assert len(thread.messages()) == 8
    kept.clear()
    assert not thread.messages()


def test_a_failed_summary_is_made_up_for(al):
    model = ScriptedModel([RuntimeError("429"), " ", "They said hello."])
    kept = classic.ConversationSummaryMemory(thread=al.thread("chat"), llm=model)
    with pytest.warns(AfterwordWarning, match="summary is behind"):
        kept.save_context({"input": "Hello"}, {"output": "Hi"})
        assert kept.buffer == "Human: Hello\nAI: Hi"
    assert kept.buffer == kept.buffer == "They said hello."


def test_a_history_serves_a_runnable(al):
    al.thread("chat").add([user("Hello"), assistant("Hi")])
    model = ScriptedModel(lambda _: "Fine.")
    chat = RunnableWithMessageHistory(
        model, lambda session_id: classic.ChatHistory(al.thread(session_id))
    )
    config = {"configurable": {"session_id": "chat"}}
    chat.invoke("How are you?", config)
    asyncio.run(chat.ainvoke("Good.", config))
    assert [one.text for one in model.calls[-1]] == [
        "Hello",
        "Hi",
        "How are you?",
        "Fine.",
        "Good.",
    ]


@pytest.mark.slow
def test_losing_the_base_classes_breaks_nothing_else():
    code = """
        sys.modules["langchain_classic"] = sys.modules["langchain_core.chat_history"] = None
        from afterword.langchain import MemoryMiddleware, classic
        MemoryMiddleware(Memory(":memory:", encoder=False))
        for name in classic.__all__:
            try:
                getattr(classic, name)
            except MissingExtraError as error:
                print(error)
    """
    assert finish(start_python(code)).count("LangChain has deprecated") == 5
