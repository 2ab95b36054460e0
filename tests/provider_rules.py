"""The rules on the order of messages that the providers' APIs enforce."""

import re


def check_openai(messages):
    waiting = set()
    for message in messages:
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting
            waiting = {call["id"] for call in message.get("tool_calls", ())}
            assert message["content"] or waiting
    assert not waiting


def check_anthropic(request):
    waiting, used = [], []
    for place, message in enumerate(request["messages"]):
        assert message["role"] == ("user", "assistant")[place % 2] and message["content"]
        blocks = message["content"]
        assert [block.get("tool_use_id") for block in blocks[: len(waiting)]] == waiting
        assert all(block["type"] != "tool_result" for block in blocks[len(waiting) :])
        assert all(block["text"].strip() for block in blocks if block["type"] == "text")
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        used += waiting
    assert not waiting and len(set(used)) == len(used)
    assert all(re.fullmatch(r"[\w-]+", id) for id in used)
