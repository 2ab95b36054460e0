"""Turns a thread's log back into Pydantic AI's messages."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import dropwhile, groupby, takewhile
from typing import Any, cast

from pydantic import ValidationError
from pydantic_ai.messages import (
    BinaryContent,
    ImageUrl,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    ModelResponsePart,
    SystemPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)

from afterword.agent import run_log
from afterword.api.aio import AsyncThread
from afterword.api.handles import handle_of_thread
from afterword.api.thread import Thread
from afterword.base.message_formats import ORIGINAL_FIELD
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError
from afterword.operations.context import parsing
from afterword.operations.context.blocks import Block, text_of
from afterword.operations.context.turns import Turn
from afterword.pydantic_ai.pieces import Piece, pieces_of, rewritten_by, steps


@dataclass(frozen=True, slots=True)
class Loaded:
    # The history to go on from, and the serials of the logged messages that it stands for.
    messages: list[ModelMessage] = field(default_factory=list)
    serials: Sequence[int] = ()
    # Every piece of the log by its key, and the ids of them all.
    logged: Mapping[str, Piece] = field(default_factory=dict)
    ids: Set[str] = frozenset()
    # The prompts of the runs that failed since one last ended well.
    failed: Sequence[Piece] = ()


def read_messages(thread: Thread | AsyncThread) -> list[ModelMessage]:
    """Read a thread as Pydantic AI's messages. It blocks while it reads.

    Args:
        thread: The conversation, such as `memory.scope("al").thread("monday")`.

    Returns:
        The history that the next run would start with. Messages that did not come from Pydantic AI
        are converted.
    """
    return load(handle_of_thread(thread), thread.name, resumes=True).messages


def load(scope: ScopeHandle, name: str, *, resumes: bool, only: Collection[str] = ()) -> Loaded:
    """Read a thread. Only a run that `resumes` gets a failed run's steps, or a call that waits.

    A run that resumes with a new prompt names its calls in `only`, and gets just their results.
    """
    rows, history = run_log.read(scope, name)
    pieces: dict[int, list[Piece]] = defaultdict(list)
    serials = {row.id: row.serial for row in rows}
    bodies = [(row, json.loads(row.body)) for row in rows]
    for are_own, run in groupby(bodies, lambda pair: ORIGINAL_FIELD in pair[1]):
        if are_own:
            for row, body in run:
                pieces[row.serial].append(_restored(row.id, body, name))
            continue
        of_serial = {row.serial: (row, body) for row, body in run}
        for turn in parsing.turns([(serial, body) for serial, (_, body) in of_serial.items()]):
            row = of_serial[turn.serial][0]
            pieces[row.serial] += () if turn.is_empty else pieces_for(turn, row.id, row.at)
    failed = list(takewhile(history.is_unfinished, reversed(pieces)))[::-1]
    prompts = [one for serial in failed for one in pieces[serial] if one.role in ("system", "user")]
    if only:
        later = dropwhile(lambda at: all(one.answers not in only for one in pieces[at]), failed)
        results = takewhile(lambda at: all(one.role == "tool" for one in pieces[at]), later)
        history = history.finished(results)
    elif resumes:
        asked = [serial for serial in failed if any(one.role == "user" for one in pieces[serial])]
        history = history.finished(serial for serial in failed if serial >= max(asked, default=0))
    woven = list(history.woven((serial, {}) for serial in pieces))
    kept = (
        one for at, made in woven for one in (pieces[at] if at else [_restored("", made, name)])
    )
    shown = list(_paired(list(_each_function_once(kept)), resumes))
    everything = [one for some in pieces.values() for one in some]
    logged = {one.key: one for one in (*_keyed(everything), *_keyed(shown)) if one.id}
    in_history = [serials[one.id] for one in shown if one.id in serials]
    in_history += filter(history.is_dropped, pieces)
    return Loaded(joined(shown), in_history, logged, serials.keys(), prompts)


def _keyed(pieces: Sequence[Piece]) -> Iterator[Piece]:
    keys = (one.key for one in pieces_of(joined(pieces)))
    return (replace(piece, key=key) for key, piece in zip(keys, pieces, strict=True))


def _each_function_once(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Leave out the further copies of a dynamic system prompt that a log may hold."""
    seen = set()
    for piece in pieces:
        if (function := rewritten_by(piece.part)) is None or function not in seen:
            yield piece
        seen.add(function)


def joined(pieces: Sequence[Piece]) -> list[ModelMessage]:
    """Put the parts of each request together again."""
    messages: list[ModelMessage] = []
    for _, run in groupby(pieces, _envelope):
        together = list(run)
        if isinstance(request := together[-1].message, ModelRequest):
            messages.append(replace(request, parts=[one.part for one in together if one.part]))
        else:
            messages += [one.message for one in together]
    return messages


def _envelope(piece: Piece) -> object:
    return piece.message.kind, piece.message.timestamp, piece.message.run_id


def _restored(id: str, body: Mapping[str, Any], thread: str) -> Piece:
    try:
        (message,) = ModelMessagesTypeAdapter.validate_python([body[ORIGINAL_FIELD]])
    except ValidationError as error:
        raise InvalidInputError(
            f"This version of Pydantic AI cannot read the message {id!r} of the thread "
            f"{thread!r}: {error}"
        ) from None
    part = message.parts[0] if isinstance(message, ModelRequest) else None
    return Piece("", id, body["role"], message, part, is_fixed=bool(rewritten_by(part)))


def pieces_for(turn: Turn, id: str, at: datetime) -> Iterator[Piece]:
    """Make the pieces for a turn that did not come from Pydantic AI."""

    def request(role: Any, id: str, part: Any) -> Piece:
        return Piece("", id, role, ModelRequest([part], timestamp=at), part, is_fixed=True)

    if turn.role == "system":
        yield request("system", id, SystemPromptPart(turn.text, timestamp=at))
    elif turn.role != "assistant":
        is_text = all(block.kind == "text" for block in turn.blocks)
        content = turn.text if is_text else [_content(one) for one in turn.blocks if one.text]
        yield request("user", id, UserPromptPart(content, timestamp=at))
    else:
        parts: list[ModelResponsePart] = [TextPart(turn.text)] if turn.text else []
        parts += [ToolCallPart(call.name, call.arguments, call.id) for call in turn.calls]
        yield Piece("", id, "assistant", ModelResponse(parts, timestamp=at), is_fixed=True)
        for call in turn.calls:
            result = ToolReturnPart(call.name, text_of(call.result or ()), call.id, timestamp=at)
            yield request("tool", f"{id} {call.id}", result)


def _content(block: Block) -> UserContent:
    url = block.file.as_url if block.file and block.file.family == "image" else None
    if not url:
        return block.text
    return BinaryContent.from_data_uri(url) if url.startswith("data:") else ImageUrl(url)


def _paired(pieces: Sequence[Piece], keeps_pending_calls: bool) -> Iterator[Piece]:
    """Leave out each call or result whose partner was forgotten, or was never recorded."""
    opening = takewhile(lambda piece: piece.part is not None, pieces)
    yield from (piece for piece in opening if not piece.answers)
    every = steps(pieces)
    for head, *following in every:
        response = cast(ModelResponse, head.message)
        called = {call.tool_call_id for call in response.tool_calls}
        unanswered = called - {piece.answers for piece in following}
        if unanswered and not (keeps_pending_calls and head is every[-1][0]):
            head = replace(head, message=_without_calls(response, unanswered), is_fixed=True)
        yield from [head] if head.message.parts or not response.parts else []
        yield from (piece for piece in following if not piece.answers or piece.answers in called)


def _without_calls(response: ModelResponse, ids: set[str]) -> ModelResponse:
    kept = [
        part
        for part in response.parts
        if not (isinstance(part, ToolCallPart) and part.tool_call_id in ids)
    ]
    return replace(response, parts=kept)
