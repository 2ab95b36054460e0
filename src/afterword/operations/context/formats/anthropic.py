"""Writes the `system` and `messages` of Anthropic's Messages API."""

from collections.abc import Sequence
from typing import Any

from afterword.base.message_formats import as_list, type_of
from afterword.operations.context.attachments import PDF, Attachment
from afterword.operations.context.blocks import Block, text_block
from afterword.operations.context.formats import shared
from afterword.operations.context.turns import Call, Turn

_MOST_CACHE_MARKS = 4
# The caller's marks on its tools, and on the request as a whole, count too and are not seen here.
_LEFT_FOR_UNSEEN_MARKS = 2
_MARKABLE = ("text", "image", "document", "tool_use", "tool_result")


def attach(file: Attachment) -> dict[str, Any] | None:
    if not file.as_url or not (file.is_common_image or file.media_type == PDF):
        return None
    inline = {"type": "base64", "media_type": file.media_type, "data": file.data}
    source = inline if file.data else {"type": "url", "url": file.url}
    if file.family == "image":
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, **({"title": file.name} if file.name else {})}


def refuses(block: Block) -> bool:
    """Whether a block in Anthropic's own shape holds an image of a type that it would refuse."""
    source = block.raw.get("source") if isinstance(block.raw, dict) else None
    if not (block.file and block.file.data and isinstance(source, dict)):
        return False
    is_right = block.file.is_common_image and source.get("media_type") == block.file.media_type
    return type_of(block.raw) == "image" and not is_right


def write(turns: Sequence[Turn]) -> dict[str, Any]:
    system, rest = shared.system_apart(turns)
    request: dict[str, Any] = {"system": _content(system.blocks)} if system else {}
    messages: list[dict[str, Any]] = []
    ends: list[dict[str, Any]] = []

    def add(role: str, blocks: list[Any]) -> None:
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": role, "content": blocks})

    for turn in rest:
        pieces = (one for one in turn.in_order() if isinstance(one, Call) or _is_sent(one))
        add("assistant" if turn.role == "assistant" else "user", list(map(_block, pieces)))
        add("user", list(map(_tool_result, turn.calls)))
        if turn.is_worth_caching and messages:
            ends += [one for one in messages[-1]["content"] if type_of(one) in _MARKABLE][-1:]
    _mark_for_the_cache(as_list(request.get("system")), messages, ends)
    return {**request, "messages": messages}


def _is_sent(block: Block) -> bool:
    """Anthropic refuses a text block that is blank."""
    return block.kind != "text" or bool(block.text)


def _content(blocks: Sequence[Block]) -> str | list[Any]:
    return shared.content(list(filter(_is_sent, blocks)), attach)


def _block(piece: Block | Call) -> dict[str, Any]:
    if isinstance(piece, Block):
        return dict(shared.part(piece, attach))
    if piece.inline and piece.inline["type"] == "tool_use":
        return {**piece.inline, "id": piece.id}
    arguments = shared.arguments_object(piece)
    return {"type": "tool_use", "id": piece.id, "name": piece.name, "input": arguments}


def _tool_result(call: Call) -> dict[str, Any]:
    own = call.reply if call.reply and call.reply.get("type") == "tool_result" else {}
    block = {"type": "tool_result", **own, "tool_use_id": call.id}
    if call.failed:
        # A failed result must have text, and nothing else.
        words = [one if one.kind == "text" else text_block(one.text) for one in call.result or ()]
        return {**block, "content": _content(words) or "[failed]", "is_error": True}
    if not own or "content" in own:
        block["content"] = _content(call.result or ())
    return block


def _mark_for_the_cache(
    system: list[Any], messages: list[dict[str, Any]], ends: list[dict[str, Any]]
) -> None:
    """Keep the caller's last marks, and mark the `ends` if the caller marks no message.

    A caller who marks each new message would soon pass the limit, since the log keeps them. Ours
    never come before one of theirs, since a longer lifetime may not follow a shorter one.
    """

    def marked(blocks: list[Any]) -> list[dict[str, Any]]:
        found = []
        for block in blocks:
            if isinstance(block, dict):
                if block.get("type") == "tool_result" and isinstance(block.get("content"), list):
                    block["content"] = [dict(one) for one in block["content"]]
                    found += marked(block["content"])
                found += [block] if block.get("cache_control") else []
        return found

    room = max(_MOST_CACHE_MARKS - len(marked(system)), 0)
    blocks = marked([block for message in messages for block in message["content"]])
    for block in blocks[: max(len(blocks) - room, 0)]:
        del block["cache_control"]
    for block in () if blocks else ends[::-1][: max(room - _LEFT_FOR_UNSEEN_MARKS, 0)]:
        block["cache_control"] = {"type": "ephemeral"}
