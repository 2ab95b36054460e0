"""A message goes back to its own provider as it came, and is converted or noted for another."""

import base64
import json
import zlib

import pytest
from helpers import assistant, user
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from stand_ins import messages as anthropic_api

from afterword import InvalidInputError
from afterword.langchain import MemoryMiddleware
from afterword.testing import ScriptedModel

FORMATS = ("openai", "responses", "anthropic", "gemini", "ollama", "langchain")
ASKED = user("Weather in Leeds?")
CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": '{"at": 1}'}}
RESULT = {"role": "tool", "tool_call_id": "c1", "content": "drizzle"}
THINKING = {"type": "thinking", "thinking": "hmm", "signature": "SIGNED"}
USE = {"type": "tool_use", "id": "c1", "name": "look", "input": {"at": 1}}
MARK = {"cache_control": {"type": "ephemeral"}}
PNG = "iVBORw0KGgo="


def text(words, **more):
    return {"type": "text", "text": words, **more}


def answer_item(words):
    content = [{"type": "output_text", "text": words, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": content}


def pdf(pages, packed=False):
    objects = b"<< /Type /Page >>\n" * pages + b"<< /Type /Pages >>"
    if packed:
        objects = b"<< /Type /ObjStm >>\nstream\n" + zlib.compress(objects) + b"\nendstream"
    return base64.b64encode(b"%PDF-1.7\n" + objects).decode()


def as_file(data):
    url = f"data:application/pdf;base64,{data}"
    return {"type": "file", "file": {"filename": "a.pdf", "file_data": url}}


# Each log ends inside a tool loop, with the result "drizzle".
LOOPS = {
    "Gemini's signature on a call": (
        "openai",
        [
            ASKED,
            assistant(None, tool_calls=[{**CALL, "extra_content": {"google": {"s": "SIGNED"}}}]),
            RESULT,
        ],
    ),
    "reasoning_content and an unknown field": (
        "openai",
        [ASKED, assistant("", reasoning_content="SIGNED", novel=[1], tool_calls=[CALL]), RESULT],
    ),
    "a custom tool": (
        "openai",
        [
            ASKED,
            assistant(
                None,
                tool_calls=[{"id": "c1", "type": "custom", "custom": {"name": "q", "input": "x"}}],
            ),
            RESULT,
        ],
    ),
    "server tools": (
        "anthropic",
        [
            user([text("Weather in Leeds?", **MARK)]),
            assistant(
                [
                    THINKING,
                    {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}},
                    {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []},
                    {"type": "redacted_thinking", "data": "SIGNED"},
                    {"type": "novel", "what": 1},
                    text("Rain", citations=[{"url": "u"}]),
                    USE,
                ]
            ),
            user([{"type": "tool_result", "tool_use_id": "c1", "content": "drizzle", **MARK}]),
        ],
    ),
    "items": (
        "responses",
        [
            user([{"type": "input_text", "text": "Weather in Leeds?"}]),
            {"type": "compaction", "id": "cmp_1", "encrypted_content": "SIGNED"},
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SIGNED"},
            {"type": "web_search_call", "id": "ws_1", "action": {"query": "q"}},
            {"type": "mcp_call", "id": "mcp_1", "name": "n", "arguments": "{}", "output": "o"},
            {"type": "novel", "id": "nv_1"},
            answer_item("Looking"),
            {
                "type": "function_call",
                "id": "fc_1",
                "call_id": "c1",
                "name": "a",
                "arguments": "{}",
            },
            {"type": "custom_tool_call", "call_id": "c2", "name": "q", "input": "x"},
            {"type": "function_call_output", "call_id": "c1", "output": "ok"},
            {"type": "custom_tool_call_output", "call_id": "c2", "output": "drizzle"},
        ],
    ),
    "parts": (
        "gemini",
        [
            {"role": "user", "parts": [{"text": "Weather in Leeds?"}]},
            {
                "role": "model",
                "parts": [
                    {"text": "hmm", "thought": True},
                    {"functionCall": {"name": "look", "args": {}}, "thoughtSignature": "SIGNED"},
                    {"functionCall": {"name": "look", "args": {"at": 1}}},
                ],
            },
            {
                "role": "user",
                "parts": [
                    {"functionResponse": {"name": "look", "response": {"sky": one}}}
                    for one in ("grey", "drizzle")
                ],
            },
        ],
    ),
    "tool_name": (
        "ollama",
        [
            user("Weather in Leeds?", images=[PNG]),
            assistant(
                "",
                thinking="SIGNED",
                tool_calls=[{"function": {"name": "look", "arguments": {"at": at}}} for at in "ab"],
            ),
            {"role": "tool", "tool_name": "look", "content": "grey"},
            {"role": "tool", "tool_name": "look", "content": "drizzle"},
        ],
    ),
    "LangChain's messages": (
        "langchain",
        [
            HumanMessage("Weather in Leeds?", id="1"),
            AIMessage(
                [THINKING, USE],
                id="2",
                tool_calls=[{"id": "c1", "name": "look", "args": {"at": 1}}],
                additional_kwargs={"signatures": {"c1": "kept"}},
                response_metadata={"model_provider": "anthropic"},
            ),
            ToolMessage("drizzle", tool_call_id="c1", id="3", name="look"),
        ],
    ),
}


def messages_of(context):
    return context.get("messages", context.get("contents")) if type(context) is dict else context


def sent_by_agent(memory, messages, **settings):
    model = ScriptedModel(["ok"])
    agent = create_agent(model, middleware=[MemoryMiddleware(memory, **settings)])
    agent.invoke({"messages": messages}, {"configurable": {"thread_id": "t", "scope": "al"}})
    return model.calls[0]


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_is_whole_for_its_own_provider_and_converted_for_others(al, name):
    own, log = LOOPS[name]
    thread = al.thread("t")
    thread.add(log)
    assert messages_of(thread.context(format=own)) == log
    for other in set(FORMATS) - {own}:
        shown = repr(thread.context(format=other))
        assert "Weather in Leeds?" in shown and "drizzle" in shown
        # LangChain holds Anthropic's blocks as they are.
        assert ("SIGNED" in shown) == ({own, other} == {"anthropic", "langchain"})


def test_sdk_objects_and_a_lone_block_are_stored_as_their_json(al):
    from anthropic.types import TextBlock, ToolUseBlock

    thread = al.thread("t")
    result = {"type": "tool_result", "tool_use_id": "c1", "content": "drizzle"}
    blocks = [TextBlock(**text("Looking")), ToolUseBlock(**USE)]
    thread.add([user(text("Weather?")), assistant(blocks), user(result)])
    assert thread.context(format="anthropic")["messages"] == [
        user([text("Weather?")]),
        assistant([text("Looking"), USE]),
        user([result | MARK]),
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_a_refusal_and_a_search_result_keep_their_words(al, format):
    found = {"type": "search_result", "source": "s", "title": "T", "content": [text("It is 42")]}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [found]}
    log = [
        ASKED,
        assistant(None, refusal="I cannot help"),
        "Why?",
        assistant([USE]),
        user([result]),
    ]
    al.thread("t").add(log)
    shown = repr(al.thread("t").context(format=format))
    assert "I cannot help" in shown and "It is 42" in shown


@pytest.mark.parametrize("format", FORMATS)
def test_a_pdf_goes_wherever_the_format_has_a_block_for_it(al, format):
    al.thread("t").add(user([text("Sum up"), as_file(pdf(1))]))
    shown = repr(al.thread("t").context(format=format))
    assert "[file left out]" in shown if format == "ollama" else pdf(1) in shown


@pytest.mark.parametrize("packed", [False, True])
def test_an_attachment_costs_what_is_sent_for_it(al, packed):
    al.thread("pdf").add(user([text("Sum up"), as_file(pdf(10, packed))]))
    with pytest.raises(InvalidInputError, match=r"need 30,0\d\d"):
        al.thread("pdf").context(16_000)
    assert al.thread("pdf").context(100, format="ollama")
    second = {"data": base64.b64encode(bytes(32_000)).decode(), "format": "wav"}
    voice = [text("Which reed?"), {"type": "input_audio", "input_audio": second}]
    al.thread("voice").add(user([*voice, {"type": "audio_asset_pointer"}]))
    assert "Which reed?" in json.dumps(al.thread("voice").context(100))


def test_cache_marks_stay_up_to_the_providers_limit(al):
    thread = al.thread("t")
    al.remember("Never quote prices", pinned=True)
    thread.add({"role": "system", "content": [text("Be kind", **MARK)]})
    for number in range(6):
        thread.add([user([text(f"Question {number}", **MARK)]), assistant("Yes")])
    context = thread.context(format="anthropic")
    marked, pinned = context["system"]
    assert marked == text("Be kind", **MARK) and "Never quote prices" in pinned["text"]
    assert json.dumps(context).count("ephemeral") == 4
    assert context["messages"][-2] == user([text("Question 5", **MARK)])


def test_reasoning_goes_with_the_call_that_was_never_answered(al):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": []}
    call = {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "a", "arguments": "{}"}
    al.thread("t").add([ASKED, reasoning, answer_item("Looking"), call, "Hello?"])
    _, said, _ = al.thread("t").context(format="responses")
    assert "id" not in said and said["content"][0]["text"] == "Looking"


def test_an_agent_sends_no_call_that_lacks_a_result(memory):
    orphan = {"type": "function_call", "call_id": "c1", "name": "stock", "arguments": "{}"}
    sent = sent_by_agent(memory, ["Any flour?", AIMessage([text("Checking."), orphan]), "Hello?"])
    assert sent[1].content == [text("Checking.")]


def test_an_agent_keeps_the_marks_of_a_system_message_in_its_state(memory):
    memory.scope("al").remember("Never quote prices", pinned=True)
    marked, pinned = sent_by_agent(memory, [SystemMessage([text("Bake.", **MARK)]), "Hi"])[
        0
    ].content
    assert marked == text("Bake.", **MARK) and pinned["text"].startswith("<pinned>")


def test_a_shortened_step_keeps_its_image_and_its_signature(memory):
    image = {"type": "image", "base64": PNG, "mime_type": "image/png"}
    call = {"id": "c1", "name": "snap", "args": {"text": "word " * 20_000}}
    step = AIMessage("", tool_calls=[call], additional_kwargs={"signatures": {"c1": "SIGNED"}})
    result = ToolMessage([text("node " * 30_000), image], tool_call_id="c1")
    _, called, answered = sent_by_agent(memory, ["What is on the page?", step, result])
    assert called.additional_kwargs == step.additional_kwargs
    assert "characters left out" in called.tool_calls[0]["args"]["shortened"]
    assert image in answered.content and "characters left out" in answered.text


def pictures(media_type, data):
    """The same image in the shapes of Chat Completions, Gemini and Anthropic."""
    url = {"url": f"data:{media_type};base64,{data}"}
    source = {"type": "base64", "media_type": media_type, "data": data}
    return [
        user([{"type": "image_url", "image_url": url}]),
        {"role": "user", "parts": [{"inlineData": {"mimeType": media_type, "data": data}}]},
        user([{"type": "image", "source": source}]),
    ]


@pytest.mark.parametrize(
    ("given", "data", "sent"),
    [
        ("image/jpg", "/9j/AAAA", "image/jpeg"),
        ("IMAGE/JPG", "AAAA", "image/jpeg"),
        ("image/jpeg", PNG, "image/png"),
        ("image/heic", "AAAAGGZ0eXBoZWlj", None),
        ("image/svg+xml", "PHN2Zy8+", None),
    ],
)
def test_an_image_gets_a_type_that_the_provider_takes_or_becomes_a_note(al, given, data, sent):
    for number, message in enumerate(pictures(given, data)):
        (thread := al.thread(str(number))).add(message)
        request = thread.context(format="anthropic")
        assert anthropic_api.RULES.first_broken(request) is None
        block = request["messages"][-1]["content"][-1]
        assert block["source"]["media_type"] == sent if sent else "left out" in block["text"]
        converted = json.dumps(thread.context(format="responses"))
        assert f"data:{sent};" in converted if sent else data not in converted


@pytest.mark.parametrize(
    "content", ["", " \n", [], [text("")], pictures("image/png", PNG)[2]["content"]]
)
def test_a_failed_result_reaches_anthropic_as_text(al, content):
    result = {"type": "tool_result", "tool_use_id": "c1", "is_error": True}
    failures = [
        ToolMessage(content, tool_call_id="c1", status="error"),
        user([{**result, "content": content}]),
        user([result]),
    ]
    for number, failure in enumerate(failures):
        (thread := al.thread(str(number))).add([ASKED, assistant([USE]), failure])
        request = thread.context(format="anthropic")
        assert anthropic_api.RULES.first_broken(request) is None
        assert request["messages"][-1]["content"][0]["is_error"]
