"""Writes LangChain's messages."""

from collections.abc import Iterator, Sequence
from typing import Any

from afterword.base.message_formats import type_of
from afterword.errors import MissingExtraError
from afterword.operations.context.attachments import Attachment
from afterword.operations.context.blocks import Block
from afterword.operations.context.formats import chat, shared
from afterword.operations.context.turns import Call, Fields, Turn

_TYPES = {"user": "human", "assistant": "ai", "system": "system"}


def attach(file: Attachment) -> dict[str, Any] | None:
    if file.family == "image":
        return chat.openai_part(file)
    sources = {"base64": file.data, "url": file.url, "file_id": file.file_id}
    source = {key: value for key, value in sources.items() if value}
    if not source or (file.data and "/" not in file.media_type):
        return None
    return {
        "type": file.family if file.family in ("audio", "video") else "file",
        **source,
        **({"mime_type": file.media_type} if "/" in file.media_type else {}),
        **({"extras": {"filename": file.name}} if file.name else {}),
    }


def write(turns: Sequence[Turn]) -> list[Any]:
    try:
        from langchain_core.messages import messages_from_dict
    except ImportError as error:
        raise MissingExtraError.of("langchain", "format='langchain'") from error
    bodies = [body for turn in turns for body in _bodies(turn)]
    return list(messages_from_dict([{"type": body["type"], "data": body} for body in bodies]))


def _bodies(turn: Turn) -> Iterator[Fields]:
    kind = _TYPES[turn.role]
    # A chunk or a `ChatMessage` becomes a message of the usual class, which every model takes.
    own = turn.fields if turn.fields.get("type") == kind else {"name": turn.name}
    yield {**own, **_message_fields(turn), "type": kind}
    for call in turn.calls:
        own = call.reply if call.reply and call.reply.get("type") == "tool" else {}
        status = "error" if call.failed else "success"
        is_whole = own and not call.is_cut
        content = own["content"] if is_whole else shared.content(call.result or (), attach)
        yield {**own, "type": "tool", "tool_call_id": call.id, "status": status, "content": content}


def _message_fields(turn: Turn) -> dict[str, Any]:
    """The fields of a turn's message that a context may change."""
    content = shared.content(turn.blocks, attach)
    if any(call.inline for call in turn.calls):
        content = [
            shared.part(piece, attach) if isinstance(piece, Block) else piece.inline
            for piece in turn.in_order()
            if (piece.field is None if isinstance(piece, Block) else piece.inline)
        ]
    if turn.role != "assistant":
        return {"content": content}
    listed = [_listed(call) for call in turn.calls if call.listed or not call.inline]
    invalid = [call for call in listed if type_of(call) == "invalid_tool_call"]
    valid = [call for call in listed if type_of(call) != "invalid_tool_call"]
    kwargs = turn.fields.get("additional_kwargs") or {}
    if turn.is_waiting or valid != turn.fields.get("tool_calls", []):
        # Some models send this raw copy of the calls if the message lists none.
        kwargs = {key: kwargs[key] for key in kwargs if key not in ("tool_calls", "function_call")}
    kwargs = {**kwargs, **{block.field: block.raw for block in turn.blocks if block.field}}
    return {
        "content": content,
        "tool_calls": valid,
        "invalid_tool_calls": invalid,
        "additional_kwargs": kwargs,
    }


def _listed(call: Call) -> Fields:
    if call.listed and "args" in call.listed:
        return call.listed
    arguments = shared.arguments_object(call)
    return {"name": call.name, "args": arguments, "id": call.id, "type": "tool_call"}
