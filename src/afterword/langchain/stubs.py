"""Recognises messages in a state, and makes what stands in for one that was forgotten."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
    messages_from_dict,
)

from afterword.agent.prompt import BLANK
from afterword.base import message_formats
from afterword.base.message_formats import FORGOTTEN
from afterword.base.quotation import HEADING
from afterword.errors import InvalidInputError

Message = TypeVar("Message")


def is_message(value: object) -> bool:
    if isinstance(value, BaseMessage):
        return not isinstance(value, RemoveMessage)
    if type(value) is dict:
        role = value.get("role", value.get("type"))
        return "content" in value and isinstance(role, str) and role in message_formats.ROLES
    # A pair comes back from a checkpoint as a list.
    if isinstance(value, tuple | list) and len(value) == 2:
        return all(isinstance(one, str) for one in value) and value[0] in message_formats.ROLES
    return False


def id_of(message: Any) -> str | None:
    id = message.get("id") if isinstance(message, dict) else getattr(message, "id", None)
    return None if id is None else str(id)


def text_of(message: Any) -> str:
    if isinstance(message, str | tuple | list):
        return message if isinstance(message, str) else str(message[1])
    try:
        fields = message if isinstance(message, dict) else message.model_dump()
        return message_formats.view(fields).text
    except (InvalidInputError, TypeError):
        # A state may hold what a thread would refuse. Its id still finds it.
        return ""


def is_summary(message: Any) -> bool:
    return bool(getattr(message, "additional_kwargs", {}).get("lc_source") == "summarization")


def with_results(message: Message, change: Callable[[Any], Any]) -> Message:
    """Change the results of the memory tools in a message. Any other value is returned as it is."""
    if not isinstance(message, ToolMessage) or HEADING not in str(message.content):
        return message
    return message.model_copy(update={"content": change(message.content)})


def stub(message: Any) -> str:
    """Describe a message as JSON without its words. Calls keep the ids that their results name."""
    fields: dict[str, Any]
    if isinstance(message, str | tuple | list):
        return json.dumps(["text", None] if isinstance(message, str) else ["pair", message[0]])
    if isinstance(message, dict):
        kept = ("role", "type", "id", "tool_call_id")
        fields = {name: str(message[name]) for name in kept if message.get(name) is not None}
        return json.dumps(["dict", fields | _calls(message.get("tool_calls"))])
    kinds = ((AIMessage, "ai"), (ToolMessage, "tool"), (SystemMessage, "system"))
    kind = next((name for cls, name in kinds if isinstance(message, cls)), "human")
    fields = {"id": message.id} | _calls(getattr(message, "tool_calls", None))
    if isinstance(message, ToolMessage):
        fields["tool_call_id"] = message.tool_call_id
    return json.dumps([kind, fields], separators=(",", ":"))


def _calls(calls: object) -> dict[str, Any]:
    found = [
        {"id": str(call.get("id")), "name": _name_of(call), "args": {}}
        for call in (calls if isinstance(calls, list) else ())
        if isinstance(call, dict)
    ]
    return {"tool_calls": found} if found else {}


def _name_of(call: dict[str, Any]) -> str:
    named = call["function"] if isinstance(call.get("function"), dict) else call
    return str(named.get("name"))


def stand_in(stored: str | None, repeated: str | None) -> Any:
    """Make a blanked message. Only results that format 2 copied are stored as "recall"."""
    kind, fields = json.loads(stored or '["text", null]')
    if kind in ("text", "pair"):
        return FORGOTTEN if kind == "text" else (fields, FORGOTTEN)
    fields["content"] = FORGOTTEN
    if kind == "dict":
        return fields
    if repeated == "recall":
        fields["content"] = BLANK
    return messages_from_dict([{"type": kind, "data": fields}])[0]


def is_stand_in(message: BaseMessage) -> bool:
    return message.content == FORGOTTEN
