"""Fits a run's messages into a budget. Those that fit whole reach the model as they are."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any, cast

from pydantic_ai.messages import (
    BaseToolReturnPart,
    ModelMessage,
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    UserPromptPart,
)

from afterword.agent.prompt import distinct, from_history
from afterword.agent.recording import LEFT_OUT, UNRECORDED
from afterword.base.message_formats import FORGOTTEN, as_list, text_in
from afterword.core import ScopeHandle
from afterword.operations.context.blocks import Block, text_of
from afterword.operations.context.turns import Turn, said
from afterword.prompt.options import Options
from afterword.pydantic_ai.loading import joined, pieces_for
from afterword.pydantic_ai.pieces import Piece, steps, unread_text

# What Afterword adds has one fixed time, so that it is the same in every request.
_NO_TIME = datetime.fromtimestamp(0, UTC)
# DeepSeek wants its reasoning back in every later request. Pydantic AI gives it this id.
_LASTING_THOUGHT = "reasoning_content"
_LOADING = ("capability-load", "tool-search")


def build(
    scope: ScopeHandle,
    thread: str,
    instructions: str,
    pieces: Sequence[Piece],
    serials: Sequence[int],
    options: Options,
) -> list[ModelMessage]:
    """Return the messages to send. `instructions` are the agent's own, which go apart."""
    kept = _without_forgotten(pieces, serials)
    opening = [piece for _, piece in takewhile(lambda pair: pair[1].role == "system", kept)]
    kept = kept[len(opening) :]
    numbers = distinct([serial for serial, _ in kept])
    read = [(number, _as_sent(piece)) for number, (_, piece) in zip(numbers, kept, strict=True)]
    system = "\n\n".join([instructions, *(piece.readable()["content"] for piece in opening)])
    loads = _loads([piece for _, piece in kept])
    # What was loaded is sent whatever else is cut, so it takes its room as the instructions do.
    loaded = [str(piece.readable()) for step in loads for piece in step]
    prompt = from_history(scope, thread, "\n\n".join([system, *loaded]).strip(), read, options)

    # Results and parts with no words make no turn, so they go with the piece before them.
    groups: dict[int, list[Piece]] = {}
    group = calling = opening
    for (number, fields), (_, piece) in zip(read, kept, strict=True):
        if not piece.answers and _has_content(fields):
            group = groups[number] = []
            calling = group if piece.role == "assistant" else calling
        (calling if piece.answers else group).append(piece)
    sent = [*opening, *(_added(said("system", prompt.added_system)) if prompt.added_system else ())]
    fitted = [
        piece
        for turn in prompt.conversation
        for piece in (_fitted(turn, groups[turn.serial]) if turn.serial in groups else _added(turn))
    ]
    shown = {piece.key for piece in fitted}
    if lost := [piece for step in loads if step[0].key not in shown for piece in step]:
        sent += [*_added(said("user", "Load the tools that this conversation needs.")), *lost]
    return joined([*sent, *fitted])


def _loads(pieces: Sequence[Piece]) -> list[list[Piece]]:
    """Pick the steps that load tools. Pydantic AI offers those only while a prompt shows that."""
    found: list[list[Piece]] = []
    for head, *following in steps(pieces):
        response = cast(ModelResponse, head.message)
        ids = {one.tool_call_id for one in response.tool_calls if one.tool_kind in _LOADING}
        if results := [one for one in following if one.answers in ids]:
            answered = {one.answers for one in results}
            calls = [one for one in response.tool_calls if one.tool_call_id in answered]
            bare = replace(response, parts=[replace(one, id=None) for one in calls])
            # Its instructions and its tools' names follow the result, as parts of their own.
            changes = [one for one in following if not one.answers and one.role != "user"]
            found.append([replace(head, message=bare), *results, *changes])
    return found


def _without_forgotten(pieces: Sequence[Piece], serials: Sequence[int]) -> list[tuple[int, Piece]]:
    kept = [pair for pair in zip(serials, pieces, strict=True) if pair[0] != LEFT_OUT]
    # The prompt must still end with a request.
    if pieces and serials[-1] == LEFT_OUT:
        kept += [(UNRECORDED, piece) for piece in _added(said("user", FORGOTTEN))]
    return kept


def _added(turn: Turn) -> Iterator[Piece]:
    return pieces_for(turn, "", _NO_TIME)


def _has_content(fields: dict[str, Any]) -> bool:
    content = fields["content"]
    return bool(fields.get("tool_calls") or (content.strip() if type(content) is str else content))


def _as_sent(piece: Piece) -> dict[str, Any]:
    """Return a piece as a Chat Completions message that costs as much as the piece does."""
    fields = piece.readable()
    if isinstance(piece.message, ModelResponse):
        thoughts = [part for part in piece.message.parts if isinstance(part, ThinkingPart)]
        passing = [part.content or "…" for part in thoughts if part.id != _LASTING_THOUGHT]
        lasting = [part.content for part in thoughts if part.id == _LASTING_THOUGHT]
        lasting += unread_text(piece.message)
        return fields | {
            "content": fields["content"] if _has_content(fields) else "…",
            "reasoning": "\n".join(passing),
            "reasoning_content": "\n".join(lasting),
        }
    if piece.role == "user" and not _has_content(fields):
        return fields | {"content": "…"}
    # As the user's, a retry or a tool's file would start an exchange.
    return fields | {"role": "system"} if piece.role == "tool" and not piece.answers else fields


def _fitted(turn: Turn, group: Sequence[Piece]) -> Iterator[Piece]:
    """Yield a turn's pieces, changed as far as the turn was changed to make it fit."""
    head, *following = group
    if isinstance(head.message, ModelResponse):
        yield replace(head, message=_fitted_response(turn, head, head.message))
    else:
        yield _fitted_part(head, turn.blocks)
    results = {call.id: call.result or () for call in turn.calls}
    for piece in following:
        if not piece.answers:
            yield piece
        elif piece.answers in results:
            yield _fitted_part(piece, results.pop(piece.answers))


def _fitted_part(piece: Piece, blocks: Sequence[Block]) -> Piece:
    content = as_list(piece.readable()["content"])
    words = text_in([one for one in content if isinstance(one, str) or one["type"] == "text"])
    text, has_files = text_of(blocks), any(block.kind != "text" for block in blocks)
    if (not words.strip() and text in ("", "…")) or text.split() == words.split():
        return piece
    part: Any = piece.part
    if getattr(part, "tool_kind", None) in _LOADING:
        return piece
    if isinstance(part, BaseToolReturnPart):
        shorter: Any = replace(part, content=[text, *part.files] if has_files else text)
        return replace(piece, part=shorter)
    if isinstance(part, UserPromptPart) and has_files:
        files = [one for one in part.content if not isinstance(one, str)]
        return replace(piece, part=replace(part, content=[text, *files]))
    return replace(piece, part=replace(part, content=text)) if hasattr(part, "content") else piece


def _fitted_response(turn: Turn, piece: Piece, response: ModelResponse) -> ModelResponse:
    read = _as_sent(piece)
    parts: list[ModelResponsePart] = []
    calls = {call.id: call for call in turn.calls}
    is_shortened, text = turn.text.split() != read["content"].split(), turn.text
    for part in response.parts:
        if isinstance(part, TextPart) and is_shortened:
            parts += [replace(part, content=text, citations=None)] if text else []
            text = ""
        elif not isinstance(part, ToolCallPart):
            parts.append(part)
        elif call := calls.get(part.tool_call_id):
            is_whole = call.arguments == part.args_as_json_str()
            parts.append(part if is_whole else replace(part, args=call.arguments))
    if read["reasoning"] and all(block.kind != "thinking" for block in turn.blocks):
        parts = _without_thinking(parts)
    return replace(response, parts=parts)


def _without_thinking(parts: list[ModelResponsePart]) -> list[ModelResponsePart]:
    """Leave out a response's thinking, as far as its provider takes the rest without it."""
    kept = [one for one in parts if not isinstance(one, ThinkingPart) or one.id == _LASTING_THOUGHT]
    if not any(isinstance(one, ThinkingPart) and str(one.id).startswith("rs_") for one in parts):
        return kept
    # OpenAI refuses an item's id without its reasoning, and a built-in tool's item without an id.
    plain = [replace(one, id=None) for one in kept if isinstance(one, TextPart | ToolCallPart)]
    return [*plain] if len(plain) == len(kept) else parts
