"""Every way to give a chat model, through the real client libraries."""

import json
import sys

import anthropic
import openai
import pytest
from helpers import assistant, texts, user
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from model_server import READ, WRITTEN, Reply

import afterword.anthropic
import afterword.openai
from afterword import (
    AfterwordWarning,
    Completion,
    EncoderMismatchError,
    InvalidInputError,
    Memory,
    MissingExtraError,
    ModelError,
)
from afterword.langchain import classic
from afterword.models import answers, chat_names
from afterword.models.chat import object_schema
from afterword.testing import ScriptedModel

FACTS = {"facts": [{"quote": "I keep bees", "fact": "The user keeps bees."}]}
WHOLE = json.dumps(FACTS)
CUT = WHOLE[:-2] + ', {"quote": "I live in Leeds", "fact": "The user lives in'
SCHEMA = object_schema("facts", facts={"type": "array"})

# A name that starts with "sdk " is opened as if LangChain were not installed.
WAYS = {
    "openai client": lambda: afterword.openai.ChatModel(openai.OpenAI(), "m"),
    "responses client": lambda: afterword.openai.ChatModel(openai.OpenAI(), "m", api="responses"),
    "anthropic client": lambda: afterword.anthropic.ChatModel(anthropic.Anthropic(), "m"),
    "responses in langchain": lambda: ChatOpenAI(model="m", use_responses_api=True),
    **dict.fromkeys(("openai:m", "anthropic:claude-sonnet-5-6", "ollama:m")),
    **dict.fromkeys(("sdk openai:m", "sdk anthropic:m", "sdk ollama:m")),
}
# The finish reasons that a provider does not have.
LACKS = {"anthropic": {"filter"}, "ollama": {"filter", "refusal"}}
CAUSES = {"length": "cut off by its token limit", "refusal": "refused", "filter": "content filter"}


@pytest.fixture
def location(tmp_path):
    """What a model answers does not depend on the database."""
    return str(tmp_path / "memory.db")


@pytest.fixture
def chosen(model_server, monkeypatch):
    def choose(way):
        if way.startswith("sdk "):
            monkeypatch.setitem(sys.modules, "langchain", None)
        return WAYS[way]() if WAYS[way] else way.removeprefix("sdk ")

    return choose


def told(with_model, model):
    al = with_model(model).scope("al")
    al.thread("t").add("I keep bees. I live in Leeds.")
    return al


def is_enforced(request):
    strict = request.get("response_format", {}).get("json_schema") or (
        request.get("text", {}).get("format", {})
    )
    schema = request.get("output_config", {}).get("format", {}).get("schema")
    return bool(strict.get("strict") or schema or isinstance(request.get("format"), dict))


@pytest.mark.parametrize(
    "way", [way if "client" in way else pytest.param(way, marks=pytest.mark.slow) for way in WAYS]
)
def test_only_a_whole_answer_is_learned_and_every_one_is_metered(
    way, chosen, model_server, with_model
):
    al = told(with_model, chosen(way))
    lacking = next((one for provider, one in LACKS.items() if provider in way), ())
    endings = [finish for finish in CAUSES if finish not in lacking]
    for finish in endings:
        # Even JSON that happens to be whole is refused, since more facts might have followed.
        for text in (CUT, WHOLE):
            model_server.script = [Reply(text, finish)]
            with pytest.raises(ModelError, match=CAUSES[finish]):
                al.thread("t").learn()
    model_server.script = [CUT]
    with pytest.raises(ModelError, match=r"JSON"):
        al.thread("t").learn()
    assert al.facts(all=True) == []
    model_server.script = [WHOLE]
    assert texts(al.thread("t").learn()) == ["The user keeps bees."]
    assert all(map(is_enforced, model_server.requests))
    stats, calls = al.stats(), 2 * len(endings) + 2
    assert stats.model_calls == calls
    assert (stats.input_tokens, stats.output_tokens) == (calls * READ, calls * WRITTEN)


@pytest.mark.parametrize("way", [way for way in WAYS if "ollama" not in way])
def test_a_server_that_cannot_enforce_a_schema_is_shown_it(way, chosen, model_server, with_model):
    al = told(with_model, chosen(way))
    model_server.script = [Reply(error="There is no such model.")]
    with pytest.raises(ModelError, match="no such model"):
        al.thread("t").learn()
    model_server.script = [Reply(error="json_schema is not supported"), f"```json\n{WHOLE}\n```"]
    assert texts(al.thread("t").learn()) == ["The user keeps bees."]
    assert not is_enforced(last := model_server.requests[-1])
    assert "of this schema" in json.dumps(last)


def test_a_clients_settings_are_sent(model_server):
    model_server.script = [WHOLE, WHOLE]
    messages = [{"role": "system", "content": "Be exact."}, user("Hello")]
    afterword.openai.ChatModel(openai.OpenAI(), "m", seed=3).complete(messages, SCHEMA)
    effort = {"effort": "low"}
    claude = afterword.anthropic.ChatModel(anthropic.Anthropic(), "m", output_config=effort)
    assert claude.complete(messages, SCHEMA) == Completion(WHOLE, "end_turn", READ, WRITTEN)
    first, second = model_server.requests
    assert first["seed"] == 3 and second["output_config"]["effort"] == "low"
    assert (second["system"], second["messages"]) == ("Be exact.", [user("Hello")])


@pytest.mark.parametrize(
    "text",
    [
        '<think>The shape is {"facts": [...]}.</think>\n' + WHOLE,
        '<think>Perhaps {"facts": [{"quote": "' + "wrong " * 30 + '"}]}</think>' + WHOLE,
        'Perhaps {"facts": [{"quote": "' + "wrong " * 30 + '"}]}\n</think>' + WHOLE,
        '[THINK]{"[/THINK]' + WHOLE,
        WHOLE + '\n{} or {"facts": []} would mean none.',
        'None would be {"facts": []}, and {braces} are text. Here:\n```json\n' + WHOLE + "\n```",
    ],
)
def test_the_answer_is_found_among_thoughts_and_remarks(text):
    assert answers.object_in(text, SCHEMA) == FACTS


def test_a_tag_inside_the_answer_is_text_and_a_part_of_one_is_no_answer():
    quoting = {"facts": ["I typed <think> and </think> {"]}
    assert answers.object_in(f"Here: {json.dumps(quoting)}", SCHEMA) == quoting
    for text in (CUT, f"<think>{WHOLE}", '{"facts": [{"facts": []}, ', '{"a":' * 100_000, "[]"):
        assert answers.object_in(text, SCHEMA) is None


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"finish_reason": "MAX_TOKENS"}, "cut off"),
        ({"finish_reason": "model_length"}, "cut off"),
        ({"stop_reason": "model_context_window_exceeded"}, "cut off"),
        ({"finish_reason": "RECITATION"}, "content filter"),
        ({"prompt_feedback": {"block_reason": "OTHER"}}, "content filter"),
        ({"stopReason": "guardrail_intervened"}, "content filter"),
        ({"finish_reason": "insufficient_system_resource"}, "before it had finished"),
    ],
)
def test_other_providers_finish_reasons_are_read(metadata, cause, with_model):
    al = told(with_model, ScriptedModel([AIMessage(WHOLE, response_metadata=metadata)]))
    with pytest.raises(ModelError, match=cause):
        al.thread("t").learn()


def test_half_a_summary_is_not_kept(chosen, model_server, with_model):
    memory = with_model(None, summary_model=chosen("ollama:m"))
    thread = memory.scope("al").thread("t")
    thread.add([(user, assistant)[n % 2](f"Message {n}") for n in range(12)])
    model_server.script = lambda _: Reply('{"summary": "The refund is', "length")
    with pytest.warns(AfterwordWarning, match="cut off"):
        assert memory.work() == 0
    assert "refund" not in str(thread.context(100, strategy="summary"))


def test_half_a_classic_summary_is_not_kept(al):
    cut = AIMessage("The refund is", response_metadata={"finish_reason": "length"})
    model = ScriptedModel([cut, "<think>Be brief.</think>They said hello."])
    kept = classic.ConversationSummaryMemory(thread=al.thread("t"), llm=model)
    with pytest.warns(AfterwordWarning, match="cut off"):
        kept.save_context({"input": "Hello"}, {"output": "Hi"})
    assert kept.buffer == "They said hello."
    plain = classic.ConversationSummaryMemory(
        thread=al.thread("t"), llm=FakeListLLM(responses=["They parted."])
    )
    plain.save_context({"input": "Bye"}, {"output": "Bye"})
    assert plain.buffer == "They parted."


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("gpt-5.5", "request_timeout"),
        ("openai:m", "request_timeout"),
        ("claude-sonnet-5-6", "default_request_timeout"),
    ],
)
def test_a_model_given_by_name_has_a_timeout(name, field, model_server):
    assert getattr(chat_names.open_with_langchain(name), field) == chat_names.TIMEOUT_SECONDS
    assert getattr(chat_names.open_with_langchain(name, {"timeout": 7}), field) == 7


@pytest.mark.parametrize(
    ("name", "temperature"),
    [("llama3", 0), ("gpt-oss-20b", 0), ("gpt-5.5", None), ("openai/gpt-5.5", None)],
)
def test_only_openais_own_models_keep_their_temperature(name, temperature, model_server):
    assert chat_names.open_with_langchain(f"openai:{name}").temperature == temperature


def test_a_missing_package_is_named(monkeypatch, with_model):
    for name in ("langchain", "langchain.chat_models", "ollama"):
        monkeypatch.setitem(sys.modules, name, None)
    for name, extra in (("ollama:m", "ollama"), ("groq:m", "langchain")):
        with pytest.raises(MissingExtraError, match=f"'{extra}' extra"):
            told(with_model, name).thread("t").learn()


def test_a_function_or_an_object_is_a_model(with_model):
    class Own:
        name = "own"

        def complete(self, messages, schema):
            assert messages[0]["role"] == "system" and "facts" in schema["properties"]
            return Completion(WHOLE, "stop", 7, 3)

    def bees(messages, schema):
        return FACTS

    for place, (model, name) in enumerate(((Own(), "own"), (bees, "bees"))):
        scope = with_model(model).scope(f"user{place}")
        scope.thread("t").add("I keep bees.")
        (change,) = scope.thread("t").learn()
        assert change.text == "The user keeps bees." and change.by == f"model:{name}"
    assert with_model(None).scope("user0").stats().input_tokens == 7
    with pytest.raises(ModelError, match="returned a NoneType"):
        told(with_model, lambda messages, schema: None).thread("t").learn()


def test_what_is_no_model_is_refused(model_server, location):
    async def waiting(messages, schema):
        pass

    for model, cause in ((openai.OpenAI(), "Wrap an SDK's client"), (waiting, "not be async")):
        with pytest.raises(InvalidInputError, match=cause):
            Memory(location, model=model)
    for client in (openai.AsyncOpenAI(), anthropic.Anthropic()):
        with pytest.raises(InvalidInputError, match="synchronous client"):
            afterword.openai.ChatModel(client, "m")


def test_a_function_is_an_encoder(location):
    def encoder(size):
        def embed(texts):
            about_pets = [any(word in text for word in ("dog", "pet")) for text in texts]
            return [[pets, not pets, *[0] * size] for pets in about_pets]

        return embed

    with Memory(location, encoder=encoder(2)) as memory:
        for text in ("Plays chess", "Has a dog"):
            memory.scope("al").remember(text)
        assert memory.scope("al").recall("Any pet?")[0].text == "Has a dog"
    with pytest.raises(EncoderMismatchError), Memory(location, encoder=encoder(3)) as memory:
        memory.scope("al").recall("Any pet?")


def test_claude_takes_a_limit_for_which_its_sdk_wants_a_stream(model_server):
    model_server.script = [WHOLE]
    model = afterword.anthropic.ChatModel(anthropic.Anthropic(), "m", max_tokens=32_000)
    assert model.complete([user("Hi")], SCHEMA).text == WHOLE
    assert model_server.requests[0]["max_tokens"] == 32_000


@pytest.mark.parametrize("way", ["responses client", "responses in langchain"])
def test_a_failed_response_gives_its_cause(with_model, chosen, model_server, way):
    model_server.script = [Reply("The cluster is overloaded.", "failed")]
    (thread := with_model(chosen(way)).scope("al").thread("chat")).add("I keep bees")
    with pytest.raises(ModelError, match="The cluster is overloaded"):
        thread.learn()
