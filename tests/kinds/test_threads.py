import json
from datetime import UTC, datetime

import pytest
from helpers import assistant, texts, user
from langchain_core.load import dumpd
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ChatMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    message_to_dict,
)

from afterword import InvalidInputError, NotFoundError

CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": '{"q": "zebra"}'}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
SHAPES = [
    ("user", user("zebra", name="Al", custom={"a": [1, 2.5, None]})),
    ("system", {"role": "developer", "content": "zebra"}),
    ("user", user([{"type": "text", "text": "zebra"}, IMAGE])),
    ("assistant", assistant(None, tool_calls=[CALL])),
    ("tool", {"role": "tool", "tool_call_id": "c1", "content": "zebra"}),
    (
        "assistant",
        assistant([{"type": "tool_use", "id": "c", "name": "look", "input": {"q": "zebra"}}]),
    ),
    (
        "user",
        user(
            [
                {
                    "type": "tool_result",
                    "tool_use_id": "c",
                    "content": [{"type": "text", "text": "zebra"}],
                }
            ]
        ),
    ),
    (
        "assistant",
        {"type": "function_call", "call_id": "c", "name": "look", "arguments": '"zebra"'},
    ),
    ("tool", {"type": "function_call_output", "call_id": "c", "output": "zebra"}),
    ("user", HumanMessage("zebra", id="h1", name="Al")),
    ("system", SystemMessage("zebra")),
    ("assistant", AIMessage("", tool_calls=[{"name": "look", "args": {"q": "zebra"}, "id": "c1"}])),
    ("assistant", AIMessageChunk("zebra")),
    ("tool", ToolMessage("zebra", tool_call_id="c1", artifact={"rows": 2}, status="error")),
    ("user", ChatMessage("zebra", role="critic")),
    ("assistant", message_to_dict(AIMessage("zebra", id="a1"))),
    ("user", dumpd(HumanMessage("zebra"))),
]


@pytest.mark.parametrize(("role", "message"), SHAPES)
def test_messages_come_back_as_they_went_in_and_are_searchable(al, role, message):
    (added,) = al.thread("t").add(message)
    (stored,) = al.thread("t").messages()
    assert stored == added
    assert stored.role == role
    assert stored.original == message
    assert [(hit.id, hit.thread) for hit in al.recall("zebra")] == [(stored.id, "t")]
    assert al.thread("copy").add(stored)[0].id == stored.id


@pytest.mark.parametrize("id", [None, "lc_run--1"])
def test_chunks_without_ids_are_joined_up_to_a_streams_end(al, id):
    first = [AIMessageChunk("Bees "), AIMessageChunk("sw")]
    first.append(AIMessageChunk("arm", id=id, chunk_position="last"))
    given = [user("When?"), *first, AIMessageChunk("In "), AIMessageChunk("May"), user("Thanks")]
    assert [one.text for one in al.thread("t").add(given)] == [
        "When?",
        "Bees swarm",
        "In May",
        "Thanks",
    ]


def test_escapes_in_a_tools_json_do_not_hide_words(al):
    result = json.dumps({"note": "配置 done\nrefund"})
    al.thread("t").add({"role": "tool", "tool_call_id": "c", "content": result})
    assert len(al.recall("配置")) == len(al.recall("refund")) == 1
    assert al.thread("t").messages()[0].content == result


def test_order_is_arrival_and_fields_are_kept(al):
    when = datetime(2027, 3, 10, 9, 30, 0, 123456, tzinfo=UTC)
    thread = al.thread("t")
    thread.add([user("one", id="z", at=when, metadata={"n": 1}), ("assistant", "two")])
    thread.add(user("three", id="a", at="2020-01-01"))
    first = thread.messages()[0]
    assert (first.id, first.at, first.metadata, first.content) == ("z", when, {"n": 1}, "one")
    assert texts(thread.messages()) == ["one", "two", "three"]
    assert texts(thread.messages(last=2)) == ["two", "three"]
    assert thread.messages(last=0) == []


def test_a_long_thread_is_read_whole(al):
    al.thread("t").add([user(str(number)) for number in range(1234)])
    assert texts(al.thread("t").messages()) == [str(number) for number in range(1234)]


def test_the_same_id_is_a_no_op_or_a_revision_in_place(al):
    thread = al.thread("t")
    (first,) = thread.add(user("card 4111", id="m", at="2027-01-01", metadata={"k": 1}))
    thread.add("later")
    assert thread.add(user("card 4111", id="m")) == [first]
    assert texts(al.recall("4111"))[0] == "card 4111"
    (revised,) = thread.add(user("card REDACTED", id="m"))
    assert (revised.at, revised.metadata) == (first.at, {"k": 1})
    assert texts(thread.messages()) == ["card REDACTED", "later"]
    assert "card 4111" not in texts(al.recall("card 4111", floor=False))


def test_an_id_repeated_in_one_call_keeps_the_last(al):
    al.thread("t").add([user("a", id="m"), user("b", id="m"), user("b", id="m"), user("c")])
    assert texts(al.thread("t").messages()) == ["b", "c"]


def test_without_an_id_a_repeat_is_another_message(al):
    al.thread("t").add(["ok", "ok"])
    assert len(al.thread("t").messages()) == 2


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"content": "x"}, "no 'role'"),
        ({"role": "user"}, "no 'content'"),
        ({"role": "wizard", "content": "x"}, "Unknown role 'wizard'"),
        (user(5), "text or a list"),
        (user("x", id=""), "non-empty text"),
        (user("x", id="i" * 1001), "1,000 bytes"),
        (user("x", at="soon"), "ISO 8601"),
        (user("x", at=datetime.min), "years 1000 and 9000"),
        (user("x", metadata=[1]), "JSON object"),
        (user("x", metadata={"n": float("nan")}), "nan"),
        (user("x", metadata={1: 2}), "keys must be text"),
        (user("x", blob=b"x"), "bytes"),
        (user("x", deep=nested(5000)), "64 levels"),
        (user("x" * 2_000_001), "2,000,000"),
        (assistant(None, tool_calls="look"), "tool_calls"),
        (42, "must be a dict"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_bad_message_stores_none(al, message, cause):
    with pytest.raises(InvalidInputError, match=f"Message 2 of 2.*{cause}"):
        al.thread("t").add([user("fine"), message])
    assert al.threads() == []


def test_threads_are_listed_and_deleted(al):
    al.thread("b").add([user("apple", id="1", at="2027-01-01"), user("pear", at="2027-01-03")])
    al.thread("a").add("apple pie")
    listed = al.threads()
    assert [(one.name, one.message_count) for one in listed] == [("b", 2), ("a", 1)]
    assert (listed[0].first_at.day, listed[0].last_at.day) == (1, 3)
    assert len(al.recall("apple")) == 3
    assert al.thread("b").delete().messages == 2
    assert texts(al.recall("apple", floor=False)) == ["apple pie"]
    with pytest.raises(NotFoundError):
        al.thread("b").delete()
    assert texts(al.thread("b").add(user("again", id="1"))) == ["again"]


def test_a_forgotten_message_cannot_be_replayed(al):
    messages = [user("secret", id="1"), user("plain", id="2")]
    al.thread("t").add(messages)
    assert al.forget(al.recall("secret")[0]).messages == 1
    assert texts(al.thread("t").add(messages)) == ["plain"]
    assert texts(al.recall("secret", floor=False)) == ["plain"]


def test_forget_is_all_or_none_and_asks_which_thread(al):
    al.thread("a").add([user("x", id="1"), user("y", id="2")])
    al.thread("b").add(user("z", id="1"))
    with pytest.raises(InvalidInputError, match="'a', 'b'"):
        al.forget("1")
    with pytest.raises(NotFoundError, match="'missing'"):
        al.forget("2", "missing")
    al.forget("1", thread="b")
    assert (texts(al.thread("a").messages()), al.thread("b").messages()) == (["x", "y"], [])
