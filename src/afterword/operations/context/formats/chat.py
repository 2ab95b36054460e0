"""Writes the messages of OpenAI's Chat Completions, and those of Ollama, which resemble them."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from afterword.base import message_formats
from afterword.base.message_formats import ORIGINAL_FIELD
from afterword.operations.context.attachments import PDF, Attachment
from afterword.operations.context.blocks import Block, text_of
from afterword.operations.context.formats import shared
from afterword.operations.context.turns import Call, Fields, Turn

_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mp3": "mp3", "audio/mpeg": "mp3"}


def openai_part(file: Attachment) -> dict[str, Any] | None:
    if file.is_common_image:
        detail = {"detail": file.detail} if file.detail in ("low", "high") else {}
        url = file.as_url
        return {"type": "image_url", "image_url": {"url": url, **detail}} if url else None
    if file.data and file.media_type in _AUDIO_FORMATS:
        audio = {"data": file.data, "format": _AUDIO_FORMATS[file.media_type]}
        return {"type": "input_audio", "input_audio": audio}
    if file.data and file.media_type == PDF:
        inline = {"filename": file.name or "document.pdf", "file_data": file.as_url}
        return {"type": "file", "file": inline}
    return {"type": "file", "file": {"file_id": file.file_id}} if file.file_id else None


def write_openai(turns: Sequence[Turn]) -> list[dict[str, Any]]:
    return [message for turn in turns for message in _openai(turn)]


def _openai(turn: Turn) -> Iterator[dict[str, Any]]:
    content = shared.content(turn.blocks, openai_part) or turn.fields.get("content")
    message = {"role": turn.role, "content": None, **turn.fields, **_beside(turn.blocks)}
    message["content"] = content
    if turn.name:
        message["name"] = re.sub(r"[\s<|\\/>]", "_", turn.name)[:64]
    if turn.calls:
        message["tool_calls"] = list(map(_openai_call, turn.calls))
    yield message
    for call in turn.calls:
        result = shared.content(call.result or (), openai_part)
        yield {"role": "tool", "tool_call_id": call.id, "content": result, **_further(call)}


def _openai_call(call: Call) -> Fields:
    own = call.listed or {}
    if "custom" in own:
        return own
    if not isinstance(own.get("function"), dict):
        function = {"name": call.name, "arguments": shared.arguments_text(call)}
        return {"id": call.id, "type": "function", "function": function}
    if not call.arguments or not isinstance(shared.parsed_arguments(call), dict):
        # Servers that run a chat template refuse arguments that are no JSON object.
        own = message_formats.with_arguments(own, shared.arguments_object(call))
    return {"type": "function", **own, "id": call.id}


def _beside(blocks: Sequence[Block]) -> dict[str, Any]:
    """The blocks that go in fields of their own, such as a model's thinking."""
    return {one.field: one.raw for one in blocks if one.field and one.field != "images"}


def _further(call: Call) -> dict[str, Any]:
    """The fields of a tool's message that are neither written anew nor Afterword's own."""
    reply = call.reply if call.reply and call.reply.get("role") == "tool" else {}
    written = ("role", "content", "tool_call_id", "images", "id", "status", ORIGINAL_FIELD)
    return {key: value for key, value in reply.items() if key not in written}


def ollama_image(file: Attachment) -> str | None:
    return file.data if file.family == "image" else None


def write_ollama(turns: Sequence[Turn]) -> list[dict[str, Any]]:
    return [message for turn in shared.with_names_spoken(turns) for message in _ollama(turn)]


def _ollama(turn: Turn) -> Iterator[dict[str, Any]]:
    message = {"role": turn.role, **turn.fields, **_ollama_content(turn.blocks)}
    if turn.calls:
        message["tool_calls"] = [
            call.listed
            or {"function": {"name": call.name, "arguments": shared.arguments_object(call)}}
            for call in turn.calls
        ]
    yield message
    for call in turn.calls:
        id = {"tool_call_id": call.id} if "tool_call_id" in (call.reply or ()) else {}
        content = _ollama_content(call.result or ())
        yield {"role": "tool", "tool_name": call.name, **id, **content, **_further(call)}


def _ollama_content(blocks: Sequence[Block]) -> dict[str, Any]:
    images = [one.raw if one.field else ollama_image(one.file) for one in blocks if one.file]
    return {"content": text_of(blocks), **_beside(blocks), **({"images": images} if images else {})}
