"""Finds the messages in what a provider's SDK returns: a whole answer, or the chunks of a stream.

An answer may be the SDK's object or its JSON. No SDK is imported.
"""

import inspect
import operator
from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

from afterword.base.message_formats import as_json
from afterword.errors import InvalidInputError

_HOW = (
    "Read the stream to its end. Then add the result of its get_final_completion(), "
    "get_final_response() or get_final_message(); or, from Gemini, Ollama or LangChain, "
    "the list of all its chunks."
)
# How the types of OpenAI's and Anthropic's stream events begin.
_EVENTS = ("response.", "message_start", "message_delta", "message_stop", "content_block_")
_GEMINI_FIELDS = ("candidates", "prompt_feedback", "promptFeedback", "usageMetadata")


def messages_in(given: object) -> list[object]:
    """List the messages in one message, one answer, one stream's chunks or a list of messages."""
    is_pair = isinstance(given, tuple) and len(given) == 2 and isinstance(given[0], str)
    if is_pair or isinstance(given, str | bytes | Mapping) or hasattr(given, "model_dump"):
        return _of_answer(given)
    stream = InvalidInputError(f"This is a stream, and no message. {_HOW}")
    is_spent = inspect.isgenerator(given) and inspect.getgeneratorstate(given) == inspect.GEN_CLOSED
    is_sdks = type(given).__name__.endswith(("Stream", "StreamManager"))
    if is_spent or is_sdks or isinstance(given, AsyncIterable):
        raise stream
    if not isinstance(given, Iterable):
        return _of_answer(given)
    listed: list[Any] = []
    for one in given:
        if not isinstance(given, Sequence) and _is_unfinished(one):
            raise stream
        listed.append(listed.pop() + one if listed and _goes_on(listed[-1], one) else one)
    if listed and _is_unfinished(listed[0]):
        return [_joined(listed)]
    return [message for one in listed for message in _of_answer(one)]


def _goes_on(chunk: object, following: object) -> bool:
    """Whether a LangChain chunk with no id from a stream is continued by the value after it."""
    are_chunks = type(chunk).__name__ == type(following).__name__ == "AIMessageChunk"
    return are_chunks and _source(chunk) is None and _field(chunk, "chunk_position") != "last"


def _field(value: object, *names: str) -> Any:
    found = (
        value.get(one) if isinstance(value, Mapping) else getattr(value, one, None) for one in names
    )
    return next((one for one in found if one is not None), None)


def _source(value: object) -> str | None:
    """Say which kind of answer or chunk a value is, or None if it is neither."""
    if type(value).__name__ == "AIMessageChunk":
        # One that was made by hand has no id from a stream, and counts as a message.
        id = _field(value, "id") or "lc_"
        return "langchain" if id.startswith("lc_run") or not id.startswith("lc_") else None
    if isinstance(value, str | tuple) or _field(value, "role"):
        return None
    is_event = type(value).__name__.endswith("Event")
    is_event |= str(_field(value, "type")).startswith(_EVENTS)
    if is_event or _field(value, "object") == "chat.completion.chunk":
        return "event"
    if _field(value, "object") == "response":
        return "responses"
    if _field(value, "choices") is not None:
        return "chat"
    if _field(value, *_GEMINI_FIELDS) is not None:
        return "gemini"
    return "ollama" if _field(value, "done") is not None else None


def _is_unfinished(value: object) -> bool:
    match _source(value):
        case "langchain":
            return bool(_field(value, "chunk_position") != "last")
        case "gemini":
            candidates = _field(value, "candidates") or ()
            return any(not _field(one, "finish_reason", "finishReason") for one in candidates)
        case "ollama":
            return not _field(value, "done")
        case source:
            return source == "event"


def _of_answer(value: object) -> list[object]:
    if (source := _source(value)) is None:
        return [value]
    if _is_unfinished(value):
        raise InvalidInputError(f"This is only a part of a stream. {_HOW}")
    if source == "responses":
        status, output = _field(value, "status"), _field(value, "output")
        if not output or status not in (None, "completed", "incomplete"):
            cause = _field(_field(value, "error", "incomplete_details"), "message", "reason")
            raise InvalidInputError(f"The response has no answer to store: {cause or status}.")
        return list(output)
    if source == "chat":
        choice = _only(_field(value, "choices"), "choices")
        if (message := _field(choice, "message")) is None:
            cause = _field(value, "error") or "it has no message"
            raise InvalidInputError(f"The completion has no answer to store: {cause}.")
        return [message]
    return [_joined([value])]


def _only(answers: Sequence[object] | None, name: str) -> object:
    if answers and len(answers) > 1:
        raise InvalidInputError(f"The answer has {len(answers)} {name}. Add the one that you use.")
    return answers[0] if answers else None


def _joined(chunks: Sequence[Any]) -> object:
    """Make one message of all chunks of a stream, from an SDK that has no final result."""
    source = _source(chunks[0])
    is_one_stream = all(
        _source(one) in (source, None) and not _field(one, "role") for one in chunks
    )
    if source == "event" or not is_one_stream or all(map(_is_unfinished, chunks)):
        raise InvalidInputError(f"This is only a part of a stream. {_HOW}")
    cause = None
    if source == "langchain":
        message = reduce(operator.add, chunks)
        is_empty = not (message.content or message.tool_call_chunks or message.additional_kwargs)
    elif source == "ollama":
        message = _ollama_message(chunks)
        is_empty = not any(value for key, value in message.items() if key != "role")
    else:
        candidates = [_only(_field(one, "candidates"), "candidates") for one in chunks]
        message = _gemini_content(candidates)
        is_empty = not any(one.get("text", True) for one in message["parts"])
        feedback = _field(chunks[-1], "prompt_feedback", "promptFeedback")
        cause = _field(feedback, "block_reason", "blockReason")
        cause = cause or _field(candidates[-1], "finish_reason", "finishReason")
    if is_empty:
        why = f" ({getattr(cause, 'value', cause)})" if cause else ""
        raise InvalidInputError(f"The answer is empty{why}. If it is a stream's last chunk: {_HOW}")
    return message


def _ollama_message(chunks: Sequence[object]) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": ""}
    for chunk in chunks:
        # `generate` answers with bare text, and `chat` with a message.
        piece = as_json(_field(chunk, "message")) or {"content": _field(chunk, "response")}
        for key in ("content", "thinking", "tool_calls", "images"):
            if more := piece.get(key):
                message[key] = message[key] + more if key in message else more
    return message


def _gemini_content(candidates: Sequence[object]) -> dict[str, Any]:
    parts: list[dict[str, Any]] = []
    for candidate in candidates:
        for given in as_json(_field(_field(candidate, "content"), "parts")) or ():
            part = {key: value for key, value in given.items() if value is not None}
            last = parts[-1] if parts else {}
            is_open = "text" in last and last.keys() <= {"text", "thought"}
            if is_open and "text" in part and last.get("thought") == part.get("thought"):
                # A chunk can end inside a word. A signature must stay in a part of its own.
                last["text"], part["text"] = last["text"] + part["text"], ""
                if part.keys() <= {"text", "thought"}:
                    continue
            parts.append(part)
    return {"role": "model", "parts": parts}
