"""Splits Pydantic AI's messages into the pieces that a thread's log holds.

A response is one piece. Each part of a request is a piece of its own, because one request may hold
the system prompt, tool results and the user's words. A piece is stored as a Chat Completions
message, which all of Afterword can read, with the original whole in one further field.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from pydantic_ai.messages import (
    BaseToolCallPart,
    BaseToolReturnPart,
    BinaryContent,
    CachePoint,
    ImageUrl,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    RetryPromptPart,
    SystemPromptPart,
    TextContent,
    TextPart,
    ThinkingPart,
    UserPromptPart,
)

from afterword.agent import recording
from afterword.base.message_formats import ORIGINAL_FIELD
from afterword.records import Role


@dataclass(frozen=True, slots=True)
class Piece:
    # What names it in any history that holds it, and its id in the log.
    key: str
    id: str
    role: Role
    message: ModelMessage
    # It is None for a response.
    part: ModelRequestPart | None = None
    # Whether the log must stay as it is, though it lacks the piece or has it in another form.
    is_fixed: bool = False

    @property
    def kind(self) -> object:
        """What a history processor leaves as it is, when it builds the piece anew."""
        return type(self.part), self.answers

    @property
    def answers(self) -> str | None:
        """The id of the tool call that it is the result of."""
        if isinstance(self.part, BaseToolReturnPart | RetryPromptPart) and self.part.tool_name:
            return self.part.tool_call_id
        return None

    def readable(self) -> dict[str, Any]:
        """Return it as a Chat Completions message."""
        if isinstance(self.message, ModelResponse):
            return _readable_response(self.message)
        fields = {"role": self.role, "content": _content(self.part)}
        has_failed = getattr(self.part, "outcome", "") in ("failed", "retried")
        if self.answers and (has_failed or isinstance(self.part, RetryPromptPart)):
            fields["status"] = "error"
        return fields | ({"tool_call_id": self.answers or self.id} if self.role == "tool" else {})


def pieces_of(messages: Sequence[ModelMessage]) -> list[Piece]:
    """Split messages. A prompt that follows a tool's result is taken for that tool's."""
    pieces, seen, called = [], Counter[str](), ""

    def key_of(*traits: object) -> str:
        """Parts have no ids, but their times survive being saved, merged and redacted."""
        seen[key := " ".join(map(str, traits))] += 1
        return hashlib.sha256(f"{key} {seen[key]}".encode()).hexdigest()[:16]

    for message in messages:
        if isinstance(message, ModelResponse):
            called = key_of(message.timestamp.timestamp())
            pieces.append(Piece(called, called, "assistant", message))
            continue
        follows_result = False
        for part in message.parts:
            role: Role = "system" if isinstance(part, SystemPromptPart) else "tool"
            if isinstance(part, UserPromptPart) and not follows_result:
                role = "user"
            if isinstance(part, BaseToolReturnPart):
                follows_result = part.tool_kind != "output"
                key = key_of(called, part.tool_call_id)
            elif function := rewritten_by(part):
                key = key_of(function)
            else:
                at = getattr(part, "timestamp", None)
                key = key_of(part.part_kind, at.timestamp() if at else part)
            pieces.append(Piece(key, key, role, message, part))
    return pieces


def steps(pieces: Sequence[Piece]) -> list[Sequence[Piece]]:
    """Group each response with the parts that follow it. Those before the first are left out."""
    starts = [place for place, one in enumerate(pieces) if one.part is None]
    return [pieces[start:stop] for start, stop in pairwise([*starts, len(pieces)])]


def rewritten_by(part: ModelRequestPart | None) -> str | None:
    """Name the function that writes a system prompt anew, in its place, for every run."""
    is_in_place = isinstance(part, SystemPromptPart) and part.context_id is None
    return getattr(part, "dynamic_ref", None) if is_in_place else None


def _readable_response(response: ModelResponse) -> dict[str, Any]:
    text = "\n".join(part.content for part in response.parts if isinstance(part, TextPart))
    calls = [
        {
            "id": call.tool_call_id,
            "type": "function",
            "function": {"name": call.tool_name, "arguments": call.args_as_json_str()},
        }
        for call in response.tool_calls
    ]
    return {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})


def unread_text(response: ModelResponse) -> Iterator[str]:
    """Yield what a response holds besides its words, its calls and its thinking."""
    for part in response.parts:
        if isinstance(part, BaseToolReturnPart):
            yield part.model_response_str()
        elif isinstance(part, BaseToolCallPart):
            yield from [] if part.part_kind == "tool-call" else [part.args_as_json_str()]
        elif not isinstance(part, TextPart | ThinkingPart):
            content = getattr(part, "content", None)
            yield content if isinstance(content, str) else part.part_kind


def _content(part: Any) -> str | list[dict[str, Any]]:
    if isinstance(part, BaseToolReturnPart):
        items = [part.model_response_str(wrap_if_error=False), *part.files]
    elif hasattr(part, "model_response"):
        items = [part.model_response()]
    else:
        content = getattr(part, "content", None) or getattr(part, "transcript", None) or ""
        items = list(content) if isinstance(content, list | tuple) else [content]
    if len(items) == 1 and isinstance(items[0], str):
        return items[0]
    return [_block(item) for item in items if not isinstance(item, CachePoint)]


def _block(item: Any) -> dict[str, Any]:
    if isinstance(item, str | TextContent):
        return {"type": "text", "text": item if isinstance(item, str) else item.content}
    if isinstance(item, ImageUrl):
        return {"type": "image_url", "image_url": {"url": item.url}}
    # A file's bytes are stored once, in the original.
    is_image = isinstance(item, BinaryContent) and item.is_image
    return {"type": "image" if is_image else "file"}


def stored_fields(piece: Piece) -> dict[str, Any]:
    whole = piece.message
    if isinstance(whole, ModelRequest) and piece.part is not None:
        whole = replace(whole, parts=[piece.part])
    (original,) = ModelMessagesTypeAdapter.dump_python([whole], mode="json")
    return {**piece.readable(), ORIGINAL_FIELD: original}


def _mark(piece: Piece) -> int:
    fields = piece.readable()
    return recording.mark(piece.role, fields["content"], fields.get("tool_calls"))


READER: recording.MessageReader[Piece] = recording.MessageReader(
    shape="dict",
    id=lambda piece: piece.id,
    role=lambda piece: piece.role,
    fields=stored_fields,
    mark=_mark,
    is_forgotten=lambda _: False,
    is_left_unwritten=lambda piece: piece.is_fixed,
)
