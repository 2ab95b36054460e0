"""Messages, conversations and facts as people's own programs and spreadsheets write them."""

import json
import re
from collections.abc import Iterator
from typing import Any

from afterword.base import message_formats, validation
from afterword.errors import InvalidInputError
from afterword.kinds.facts.remembering import NewFact
from afterword.kinds.kind import Parsed
from afterword.kinds.threads.kind import ParsedMessage, ParsedThread
from afterword.operations.transfer.fields import Unread, known_keys, plain, role_key
from afterword.operations.transfer.parsed import Skipped
from afterword.operations.transfer.times import TimeReader

_WHO = {"role", "speaker"}
_CLOCK = re.compile(r"\d\d?(?::\d\d|\s?[ap]\.?m)", re.I)

# What training sets such as ShareGPT call the turns that are not the user's.
_TURNS = {
    **dict.fromkeys(("functioncall", "toolcall", "tooluse", "chatgpt"), "assistant"),
    **dict.fromkeys(("observation", "functionresponse", "functionresult"), "tool"),
    **dict.fromkeys(("toolresponse", "toolresult", "tooloutput", "ipython"), "tool"),
}


def is_conversation(record: dict[str, Any]) -> bool:
    keys = known_keys(record)
    return "messages" in keys and isinstance(record[keys["messages"]], list) and "role" not in keys


def conversation(
    record: dict[str, Any], thread: str, times: TimeReader, unread: Unread
) -> Iterator[Parsed]:
    """Parse an object with a list of messages. `thread` names it if it has no name of its own."""
    keys = known_keys(record)
    if named := keys.get("thread") or keys.get("id"):
        thread = _thread_name(record[named])
    at = record.get(keys.get("at", ""))
    # Anthropic keeps the system prompt beside the messages.
    if record.get("system"):
        system = {"role": "system", "content": record["system"], **({"at": at} if at else {})}
        yield single(system, thread, times, unread, is_row=False)
    first = next(iter(record[keys["messages"]]), None)
    if at is None and isinstance(first, dict) and "at" not in known_keys(first):
        rest = {key: value for key, value in record.items() if key not in keys.values()}
        unread.note(rest, has_role=True, has_speaker=True, has_time=False)
    if record.get(keys.get("metadata", "")):
        yield Skipped("the metadata of whole conversations")
    for place, inner in enumerate(record[keys["messages"]], 1):
        try:
            if not isinstance(inner, dict):
                raise InvalidInputError(f"expected an object, not {validation.shown(inner)}.")
            if is_conversation(inner):
                yield from conversation(inner, f"{thread}-{place}", times, unread)
            else:
                dated = inner if at is None or "at" in known_keys(inner) else {**inner, "at": at}
                yield single(dated, thread, times, unread, is_row=False)
        except InvalidInputError as error:
            raise InvalidInputError(f"message {place} of this conversation: {error}") from None
    if isinstance(title := record.get(keys.get("title", "")), str):
        yield ParsedThread(thread, validation.within_limit(title, 10_000, "The title"))


def single(
    record: dict[str, Any], thread: str, times: TimeReader, unread: Unread, *, is_row: bool
) -> Parsed:
    """Parse one message or fact.

    A CSV row's other cells become metadata, and a JSON object's other keys stay in the message.
    """
    keys, rest = known_keys(record), dict(record)

    def take(field: str) -> Any:
        value = rest.pop(keys[field]) if field in keys else None
        is_verbatim = field in ("content", "fact")
        return value.strip() if isinstance(value, str) and not is_verbatim else value

    at = _joined_date_and_time(rest) or take("at")
    at = None if at is None else times.read(at)
    metadata = _metadata(take("metadata"))
    if "fact" in keys and not rest.get(keys.get("content", "")):
        rest = {key: value for key, value in rest.items() if value not in (None, "")}
        text = validation.text(take("fact"), "A fact")
        named = {plain(key): key for key in rest}
        key = validation.name(rest.pop(named["key"]), "A key") if "key" in named else None
        start, end = (
            times.read(rest.pop(named[name])) if name in named else None
            for name in ("validfrom", "validuntil")
        )
        if start and end and ((start.tzinfo is None) != (end.tzinfo is None) or start >= end):
            raise InvalidInputError(
                "valid_until must be later than valid_from, and both or neither have a zone."
            )
        pinned = "pinned" in named and _yes_or_no(rest.pop(named["pinned"]))
        extra = validation.metadata({**rest, **metadata})
        return NewFact(
            text=text,
            at=at,
            key=key,
            valid_from=start,
            valid_until=end,
            metadata=extra,
            pinned=pinned,
        )
    if "thread" in keys:
        thread = _thread_name(take("thread"))
    message: dict[str, Any] = {}
    if "role" in keys:
        role = take("role")
        message["role"] = _TURNS.get(plain(role), role.lower()) if isinstance(role, str) else role
    elif key := role_key(rest, message_formats.ROLES):
        message["role"] = message_formats.ROLES[rest.pop(key).strip().lower()]
    if "speaker" in keys and (is_row or "type" not in rest or "role" in keys):
        _add_speaker(message, rest, keys["speaker"])
    has_role = "role" in message or "type" in rest or "lc" in rest
    if "content" in keys:
        if keys["content"] != "content":
            rest.pop("content", None)  # an empty one, which gave way to another key
        content = take("content")
        # A call or its result may be written as JSON itself, not as text.
        is_turn = any(plain(str(record[keys[one]])) in _TURNS for one in keys.keys() & _WHO)
        if is_turn and isinstance(content, dict | list):
            content = json.dumps(content, ensure_ascii=False)
        message["content"] = _content(content, is_row)
        if is_row and not message["content"].strip() and "role" not in message:
            raise InvalidInputError("the row has no text.")
        has_type_as_role = is_row and str(rest.get("type")).lower() in message_formats.ROLES
        if has_type_as_role and "role" not in message:
            message["role"] = rest.pop("type").lower()
        if is_row or "type" not in rest:
            message.setdefault("role", "user")
    if "id" in keys and "lc" not in rest:
        message["id"] = take("id")
    unread.note(rest, has_role=has_role, has_speaker="name" in message, has_time=at is not None)
    if is_row:
        metadata, rest = {key: cell for key, cell in rest.items() if cell} | metadata, {}
    incoming = message_formats.accept({**message, **rest, "at": at, "metadata": metadata})
    return ParsedMessage(thread, incoming, incoming.view.id)


def _yes_or_no(value: object) -> bool:
    if (word := str(value).strip().lower()) not in ("true", "yes", "1", "false", "no", "0"):
        raise InvalidInputError(f"pinned must be true or false, not {validation.shown(value)}.")
    return word in ("true", "yes", "1")


def _add_speaker(message: dict[str, Any], rest: dict[str, Any], key: str) -> None:
    """Set a message's speaker. A word such as "Customer" sets the role instead, if it has none."""
    given = rest[key]
    # Discord and others give the speaker as an object.
    given = given.get(known_keys(given).get("speaker", "")) if isinstance(given, dict) else given
    if isinstance(given, str):
        speaker = given.strip()
        del rest[key]
        if "role" not in message and speaker.lower() in message_formats.ROLES:
            message["role"] = message_formats.ROLES[speaker.lower()]
        elif "role" not in message and plain(speaker) in _TURNS:
            message["role"] = _TURNS[plain(speaker)]
        else:
            message.setdefault("role", "user")
            message["name"] = speaker


def _content(value: Any, is_row: bool) -> Any:
    if is_row:
        return value.replace("\r\n", "\n").replace("\r", "\n")
    return json.dumps(value) if type(value) in (int, float) else value


def _joined_date_and_time(rest: dict[str, Any]) -> str | None:
    named = {plain(key): key for key in rest}
    if "date" in named and "time" in named and _CLOCK.match(str(rest[named["time"]]).strip()):
        return f"{rest.pop(named['date'])} {rest.pop(named['time'])}"
    return None


def _metadata(value: object) -> dict[str, Any]:
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            raise InvalidInputError(
                f"The metadata {validation.shown(value)} is not JSON."
            ) from None
    return validation.loaded_metadata(validation.metadata(value))


def _thread_name(value: object) -> str:
    return validation.name(str(value) if type(value) is int else value, "A thread's name")
