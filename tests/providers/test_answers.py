"""`Thread.add` takes what each provider's own client returns, whole or streamed."""

import json

import anthropic
import ollama
import openai
import pytest
from google.genai import types
from helpers import user
from langchain_openai import ChatOpenAI
from model_server import Reply
from stand_ins import messages, responses

from afterword import InvalidInputError

ASK = {"model": "m", "messages": [user("Hi")]}
WORDS = "Swarming starts in May."


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "memory.db")


@pytest.fixture
def thread(al, model_server):
    model_server.script = lambda _: Reply(WORDS, calls={"look": {"at": "hive"}})
    al.thread("chat").add("Hi")
    return al.thread("chat")


def final(manager, method):
    with manager as stream:
        return getattr(stream, method)()


def as_json(answer):
    return answer.model_dump(mode="json", by_alias=True, exclude_none=True)


def gemini(*parts, finish=None):
    content = {"role": "model", "parts": list(parts)}
    return types.GenerateContentResponse(candidates=[{"content": content, "finish_reason": finish}])


LOOK = {"function_call": {"name": "look", "args": {"at": "hive"}}, "thought_signature": b"signed"}
STREAMS = {
    "chat": lambda: openai.OpenAI().chat.completions.create(**ASK, stream=True),
    "responses": lambda: openai.OpenAI().responses.create(model="m", input="Hi", stream=True),
    "anthropic": lambda: anthropic.Anthropic().messages.create(**ASK, max_tokens=9, stream=True),
    "ollama": lambda: ollama.Client().chat(**ASK, stream=True),
    "langchain": lambda: ChatOpenAI(model="m").stream("Hi"),
    "gemini": lambda: (
        one
        for one in (
            gemini({"text": "Bees…", "thought": True}),
            gemini({"text": WORDS[:5]}),
            gemini({"text": WORDS[5:]}),
            gemini(LOOK, finish="STOP"),
        )
    ),
}
MANAGERS = {
    "chat": lambda: openai.OpenAI().chat.completions.stream(**ASK),
    "responses": lambda: openai.OpenAI().responses.stream(model="m", input="Hi"),
    "anthropic": lambda: anthropic.Anthropic().messages.stream(**ASK, max_tokens=9),
}
WHOLE = {
    "chat": lambda: openai.OpenAI().chat.completions.create(**ASK),
    "responses": lambda: openai.OpenAI().responses.create(model="m", input="Hi"),
    "anthropic": lambda: anthropic.Anthropic().messages.create(**ASK, max_tokens=9),
    "ollama": lambda: ollama.Client().chat(**ASK),
    "langchain": lambda: ChatOpenAI(model="m").invoke("Hi"),
    "gemini": lambda: gemini({"text": WORDS}, LOOK, finish="STOP"),
}
ANSWERS = {
    **WHOLE,
    **{f"{name} as JSON": lambda ask=ask: as_json(ask()) for name, ask in WHOLE.items()},
    "chat streamed": lambda: final(MANAGERS["chat"](), "get_final_completion"),
    "responses streamed": lambda: final(MANAGERS["responses"](), "get_final_response"),
    "anthropic streamed": lambda: final(MANAGERS["anthropic"](), "get_final_message"),
    "ollama streamed": lambda: list(STREAMS["ollama"]()),
    "gemini streamed": lambda: list(STREAMS["gemini"]()),
    "langchain streamed": lambda: list(STREAMS["langchain"]()),
    "langchain summed": lambda: sum(chunks := STREAMS["langchain"](), next(chunks)),
}


@pytest.mark.parametrize("way", ANSWERS)
def test_an_answer_is_stored_and_goes_back_to_a_provider(thread, way):
    stored = thread.add(ANSWERS[way]())
    assert {one.role for one in stored} == {"assistant"}
    assert "\n".join(one.text for one in stored) == f'{WORDS}\nlook({{"at": "hive"}})'
    thread.add({"role": "tool", "name": "look", "content": "Calm"})
    sent = {one: thread.context(format=one) for one in ("openai", "responses", "anthropic")}
    assert all(WORDS in json.dumps(one) and "hive" in json.dumps(one) for one in sent.values())
    assert "parsed" not in json.dumps(sent) and '"index"' not in json.dumps(sent)
    assert messages.RULES.first_broken(sent["anthropic"]) is None
    assert responses.items_have_only_their_own_fields({"input": sent["responses"]})


@pytest.mark.parametrize("way", STREAMS)
def test_a_stream_or_a_part_of_one_is_refused(thread, way):
    chunks = list(spent := STREAMS[way]())
    # Gemini's last chunk cannot be told from a whole answer.
    alone = chunks[:-1] if way == "gemini" else chunks
    wrong = [STREAMS[way](), spent, *alone, chunks[:1], [user("And?"), chunks[0]]]
    if way in MANAGERS:
        with MANAGERS[way]() as stream:
            wrong += [MANAGERS[way](), stream, *stream]
    for one in wrong:
        with pytest.raises(InvalidInputError, match="Read the stream to its end"):
            thread.add(one)
    assert len(thread.messages()) == 1


def test_an_answer_with_nothing_to_store_names_the_cause(thread, model_server):
    twice = WHOLE["chat"]()
    twice.choices *= 2
    model_server.script = [Reply("The cluster is overloaded", "failed")]
    causes = {
        "overloaded": WHOLE["responses"](),
        "2 choices": twice,
        "No credit": {"choices": [], "error": {"message": "No credit"}},
        "SAFETY": gemini(finish="SAFETY"),
        "BLOCKLIST": types.GenerateContentResponse(prompt_feedback={"block_reason": "BLOCKLIST"}),
    }
    for cause, answer in causes.items():
        with pytest.raises(InvalidInputError, match=cause):
            thread.add(answer)
