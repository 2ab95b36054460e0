"""Puts the chats that Gemini CLI records in the form of Claude Code's records."""

from collections.abc import Iterable, Iterator
from typing import Any

from afterword.base import message_formats
from afterword.operations.transfer.agent_logs import Record, Turn

_ROLES = {"user": "user", "gemini": "assistant"}


def is_chat(record: object) -> bool:
    return isinstance(record, dict) and record.keys() >= {"sessionId", "projectHash"}


def translated(opening: Record, changes: Iterable[object]) -> Iterator[Record]:
    """An older chat is one object. A newer one goes on with a line for each message or change."""
    turn = Turn(str(opening["sessionId"]), is_script=opening.get("kind") == "subagent")
    for turn.id, message in _replayed([{"$set": opening}, *_objects(list(changes))]).items():
        records: list[Record] = []
        if role := _ROLES.get(str(message.get("type"))):
            # `displayContent` is what the user typed, before the files that it names were added.
            parts = message_formats.as_list(
                message.get("displayContent") or message.get("content") or ""
            )
            texts = (
                one.get("text") if isinstance(one, dict) and not one.get("thought") else one
                for one in parts
            )
            records.append(turn.said(role, "\n".join(one for one in texts if isinstance(one, str))))
        for call in _objects(message.get("toolCalls")):
            responses = (one.get("functionResponse") for one in _objects(call.get("result")))
            output = next((one.get("response") for one in _objects(list(responses))), "")
            records.append(turn.call(call.get("id"), call.get("name"), call.get("args")))
            records.append(
                turn.result(call.get("id"), output, failed=call.get("status") == "error")
            )
        yield from (
            {**one, "timestamp": message.get("timestamp")} for one in records or [{"type": "other"}]
        )


def _replayed(changes: Iterable[Record]) -> dict[str, Record]:
    messages: dict[str, Record] = {}
    for change in changes:
        if "id" in change:
            messages[str(change["id"])] = change
        for fields in _objects([change.get("$set")]):
            if "messages" in fields:
                messages = {
                    str(one.get("id", place)): one
                    for place, one in enumerate(_objects(fields["messages"]))
                }
        while str(change.get("$rewindTo")) in messages:
            messages.popitem()
        for patch in _objects([change.get("$patch")]):
            for update in (patch, *_objects(patch.get("updates"))):
                messages.get(str(update.get("id")), {}).update(update)
            for id in message_formats.as_list(patch.get("removeIds") or []):
                messages.pop(str(id), None)
    return messages


def _objects(values: Any) -> list[Record]:
    return [one for one in values if isinstance(one, dict)] if isinstance(values, list) else []
