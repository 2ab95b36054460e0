"""The exports that ChatGPT, Claude, Open WebUI and Messenger give their users."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar

from afterword.base import message_formats, validation
from afterword.errors import InvalidInputError
from afterword.kinds.kind import Parsed
from afterword.kinds.threads.kind import ParsedMessage, ParsedThread
from afterword.operations.transfer.parsed import Skipped
from afterword.operations.transfer.times import TimeReader

Expected = TypeVar("Expected", dict[str, Any], list[Any])

# ChatGPT wraps citations and widgets in characters of Unicode's private area.
_WIDGET = re.compile("( ?)\ue200([^\ue200\ue201]*)\ue201")
_CITATION = re.compile(
    r" ?(?:【[^【】†\n]{1,40}†[^【】\n]{0,200}】|【oaicite:\d+】"
    r"|:contentReference\[oaicite:\d+\]\{index=\d+\})|[\ue200-\ue206]"
)
_REPLACED = "messages that an edit or a retry replaced"
EMPTY = Skipped("conversations with no messages")


def is_heading(record: dict[str, Any]) -> bool:
    """Whether a record that has no messages is a conversation of either export all the same."""
    keys = record.keys()
    is_chatgpts = "title" in keys and not keys.isdisjoint(("create_time", "conversation_id"))
    return is_chatgpts or "current_node" in keys or keys >= {"uuid", "name", "account"}


def _part(holder: dict[str, Any], key: str, empty: Expected) -> Expected:
    value = holder.get(key)
    if value is not None and not isinstance(value, type(empty)):
        kind = "an object" if isinstance(empty, dict) else "a list"
        raise InvalidInputError(f"'{key}' must be {kind}, not {validation.shown(value)}.")
    return value or empty


def _objects(holder: dict[str, Any], key: str, empty: Expected) -> Expected:
    found = _part(holder, key, empty)
    entries = found.values() if isinstance(found, dict) else found
    if not all(isinstance(one, dict) for one in entries):
        raise InvalidInputError(f"Every entry of '{key}' must be an object.")
    return found


def _message(thread: str, message: dict[str, Any], at: object, times: TimeReader) -> ParsedMessage:
    fields = {key: value for key, value in message.items() if value is not None}
    incoming = message_formats.accept({**fields, "at": times.read(at) if at else None})
    return ParsedMessage(thread, incoming, incoming.view.id)


def _title(thread: str, title: object) -> Iterator[Parsed]:
    if title and isinstance(title, str):
        yield ParsedThread(thread, validation.within_limit(title, 10_000, "The title"))


def chatgpt(record: dict[str, Any], thread: str, times: TimeReader) -> Iterator[Parsed]:
    """Parse one conversation of a ChatGPT export.

    It is a tree of edits and retries, and the branch that was last on screen becomes the thread.
    """
    name = validation.name(record.get("conversation_id") or record.get("id") or thread, "Its id")
    nodes = _objects(record, "mapping", {})
    if not nodes:
        yield EMPTY
    branch = _shown_branch(nodes, record.get("current_node"))
    at = record.get("create_time")
    for key, node in branch.items():
        if message := _part(node, "message", {}):
            at = message.get("create_time") or at
            author, content = _part(message, "author", {}), _part(message, "content", {})
            if _is_hidden_context(message):
                yield Skipped("custom instructions and other hidden context")
            elif blocks := _chatgpt_blocks(content, is_users=author.get("role") == "user"):
                fields = {"role": author.get("role"), "name": author.get("name"), "content": blocks}
                yield _message(name, {**fields, "id": message.get("id") or key}, at, times)
            elif content.get("content_type") in ("thoughts", "reasoning_recap"):
                yield Skipped("notes of the model's reasoning")
    if others := sum(bool(node.get("message")) for key, node in nodes.items() if key not in branch):
        yield Skipped(_REPLACED, others)
    yield from _title(name, record.get("title"))


def _is_hidden_context(message: dict[str, Any]) -> bool:
    """Whether ChatGPT put a message there in the user's name, without showing it."""
    flags = _part(message, "metadata", {})
    is_users = _part(message, "author", {}).get("role") == "user"
    return (
        _part(message, "content", {}).get("content_type") == "user_editable_context"
        or bool(flags.get("is_user_system_message"))
        or (is_users and bool(flags.get("is_visually_hidden_from_conversation")))
    )


def _as_shown(text: str, is_users: bool) -> str:
    """Take ChatGPT's markers out of a text, and keep the words that they put on the screen."""

    def words(widget: re.Match[str]) -> str:
        kind, *arguments = widget[2].split("\ue202")
        if arguments and kind in ("url", "link_title", "video"):
            return widget[1] + arguments[0]
        if arguments and kind.endswith("entity"):
            try:
                return f"{widget[1]}{json.loads(arguments[0])[1]}"
            except (ValueError, LookupError, TypeError):
                return widget[1] + arguments[0]
        return ""

    text = _WIDGET.sub(words, text)
    return text if is_users else _CITATION.sub("", text)


def _shown_branch(nodes: dict[str, Any], current: object) -> dict[str, Any]:
    if not isinstance(current, str) or current not in nodes:
        parents = {str(node.get("parent")) for node in nodes.values()}
        leaves = (key for key in reversed(nodes) if key not in parents)
        current = next(leaves, next(iter(nodes), None))
    parent_of = {
        str(child): key for key, node in nodes.items() for child in _part(node, "children", [])
    }
    branch: dict[str, Any] = {}
    while isinstance(current, str) and current in nodes:
        if current in branch:
            raise InvalidInputError("The conversation's messages are linked in a circle.")
        branch[current] = nodes[current]
        current = nodes[current].get("parent") or parent_of.get(current)
    return dict(reversed(branch.items()))


def _chatgpt_blocks(content: dict[str, Any], *, is_users: bool) -> str | list[Any]:
    parts: list[Any] = [*_part(content, "parts", []), content.get("text"), content.get("result")]
    parts = [_as_shown(part, is_users) if isinstance(part, str) else part for part in parts]
    parts = [part for part in parts if part and isinstance(part, str | dict)]
    if all(isinstance(part, str) for part in parts):
        return "\n".join(parts)
    return [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": part.get("content_type", "file"), **part}
        for part in parts
    ]


def claude(record: dict[str, Any], thread: str, times: TimeReader) -> Iterator[Parsed]:
    name = validation.name(record.get("uuid") or thread, "Its uuid")
    messages = _objects(record, "chat_messages", [])
    shown = _claudes_branch(messages, record.get("current_leaf_message_uuid"))
    if len(shown) < len(messages) or not messages:
        yield Skipped(_REPLACED, len(messages) - len(shown)) if messages else EMPTY
    for message in shown:
        blocks = _objects(message, "content", [])
        text = message.get("text")
        if text and not any(block.get("text") for block in blocks):
            blocks = [*blocks, {"type": "text", "text": text}]
        blocks += [
            {
                "type": "document",
                "title": attachment.get("file_name"),
                "source": {"type": "text", "media_type": "text/plain", "data": extracted},
            }
            for attachment in _objects(message, "attachments", [])
            if (extracted := attachment.get("extracted_content"))
        ]
        only_text = len(blocks) == 1 and blocks[0].get("type") == "text"
        sender = message.get("sender")
        fields = {
            "role": message_formats.ROLES.get(str(sender).lower(), sender),
            "content": (blocks[0].get("text") if only_text else blocks) or "",
            "id": message.get("uuid"),
            "metadata": {"files": files} if (files := message.get("files")) else None,
        }
        yield _message(name, fields, message.get("created_at") or record.get("created_at"), times)
    yield from _title(name, record.get("name"))


def _claudes_branch(messages: list[dict[str, Any]], leaf: object) -> list[dict[str, Any]]:
    """Return the branch that was shown. If the export names none, that is the newest one."""
    ids = [str(one.get("uuid")) for one in messages]
    parents = [str(one.get("parent_message_uuid")) for one in messages]
    known = set(ids)
    # Older exports do not link their messages.
    if len(known) < len(ids) or known.isdisjoint(parents):
        return messages
    root = next((one for one in parents if one not in known), None)
    nodes: dict[str, dict[str, Any]] = {}
    for place, message in enumerate(messages):
        # A message whose parent is missing from the file goes on from the one before it.
        is_linked = parents[place] in known or parents[place] == root
        parent = parents[place] if is_linked else ids[place - 1]
        at = str(message.get("created_at") or "")
        nodes[ids[place]] = {"parent": parent, "message": message, "at": at}
    by_time = sorted(nodes.items(), key=lambda pair: pair[1]["at"])
    return [node["message"] for node in _shown_branch(dict(by_time), leaf).values()]


def open_webuis(record: dict[str, Any]) -> dict[str, Any] | None:
    """Return the chat that a record of Open WebUI's export holds, or in an old export is."""
    chat = record["chat"] if isinstance(record.get("chat"), dict) else record
    history = chat.get("history")
    has_tree = isinstance(history, dict) and isinstance(history.get("messages"), dict)
    has_list = chat is not record and isinstance(chat.get("messages"), list)
    return chat if has_tree or has_list else None


def open_webui(
    record: dict[str, Any], chat: dict[str, Any], thread: str, times: TimeReader
) -> Iterator[Parsed]:
    name = validation.name(record.get("id") or thread, "Its id")
    history = _part(chat, "history", {})
    every = _objects(history, "messages", {})
    nodes = {id: {"id": id, **one, "parent": one.get("parentId")} for id, one in every.items()}
    shown = list(_shown_branch(nodes, history.get("currentId")).values())
    shown = shown or _objects(chat, "messages", [])
    if len(shown) < len(every) or not shown:
        yield Skipped(_REPLACED, len(every) - len(shown)) if shown else EMPTY
    at = record.get("created_at") or chat.get("timestamp")
    for message in shown:
        at, text = message.get("timestamp") or at, message.get("content") or ""
        if isinstance(text, str) and text.startswith('<details type="reasoning"'):
            text = text.partition("</details>")[2].lstrip()
            yield Skipped("notes of the model's reasoning")
        fields = {"role": message.get("role"), "content": text, "id": message.get("id")}
        yield _message(name, fields, at, times)
    yield from _title(name, chat.get("title") or record.get("title"))


def mended(record: dict[str, Any]) -> dict[str, Any]:
    """Mend an export of Messenger or Instagram: it runs backwards, with a letter for each byte."""
    messages = record.get("messages") if "participants" in record else None
    if not messages or not all(
        isinstance(one, dict) and type(one.get("timestamp_ms")) is int for one in messages
    ):
        return record

    def text(value: object) -> object:
        with suppress(UnicodeError):
            return value.encode("latin-1").decode() if isinstance(value, str) else value
        return value

    ordered = sorted(messages, key=lambda one: one["timestamp_ms"])
    # A photo or a sticker has no text.
    fixed = [{"content": "", **{key: text(value) for key, value in one.items()}} for one in ordered]
    return {**record, "title": text(record.get("title")), "messages": fixed}
