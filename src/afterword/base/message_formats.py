"""Reads messages in the shapes of the model providers and LangChain, without importing any."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from afterword.base import masking, validation
from afterword.errors import InvalidInputError, warn
from afterword.records import Message, Role, Shape

# What stands in for a message or a text that was forgotten.
FORGOTTEN = "[forgotten]"
# The field in which a message from Pydantic AI keeps its original form.
ORIGINAL_FIELD = "pydantic_ai"
# The memory tools' names, and how a coding agent's names for those of the MCP server begin.
OWN_TOOLS = frozenset({
    "remember", "search_memory", "update_memory", "retire_memory", "withhold_memory",
    "list_conversations", "read_conversation", "read_tool_result",
})  # fmt: skip
OWN_MCP_TOOLS = "mcp__afterword__"

ROLES: dict[str, Role] = {
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "bot", "agent", "gpt"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\[nrt\\]")
_CALL_TYPES = ("tool_use", "tool_call", "invalid_tool_call", "function_call", "custom_tool_call")
# The families of OpenAI's Responses items. An item of a new family is known by the form of its id.
_ITEM_TYPES = re.compile(
    r"\w+_(?:call|output)|(?:mcp|compaction|reasoning)\w*"
    r"|item_reference|configuration_update|additional_tools"
)
PROVIDER_ID = re.compile(r"[a-z]+_[\w-]+")
# Where a call keeps its name and arguments if not at its top, and what it calls the arguments.
_CALL_HOLDERS = ("function", "custom", "functionCall", "function_call")
_ARGUMENTS = ("arguments", "args", "input", "action", "actions", "operation", "queries", "code")
# Gemini's SDK wraps a function's plain result in an object with just one of these keys.
_WRAPPERS = (("output",), ("result",), ("error",))
# An SDK's objects lie no deeper in a message than a block within a tool result's content.
_SDK_OBJECT_DEPTH = 5
_LONGEST_TEXTS = (validation.MAX_TEXT_CHARACTERS // 2, 50_000, 1_000)
_FILE = {"type": "text", "text": "[A file that was too large to keep]"}
_TEXT_TYPES = (None, "text", "input_text", "output_text")


@dataclass(frozen=True, slots=True)
class View:
    """What Afterword understands of a message, whatever its shape."""

    role: Role
    name: str | None
    id: str | None
    content: Any
    text: str
    # Anthropic sends tool results with the role "user", but the user did not say them.
    voice: Role


@dataclass(frozen=True, slots=True)
class Incoming:
    """A checked message, ready to be stored."""

    view: View
    body: str
    shape: Shape
    digest: bytes
    at: datetime | None
    metadata: str | None

    def masked(self) -> "Incoming":
        """Return the message with its secrets masked. Its id stays as it is."""
        given = json.loads(self.body)
        fields = masking.masked_json(given) | ({"id": given["id"]} if "id" in given else {})
        metadata = self.metadata and masking.masked_stored(self.metadata)
        message = self if fields == given else accept(fields)
        return replace(message, shape=self.shape, at=self.at, metadata=metadata)


def accept(message: object) -> Incoming:
    """Check a caller's message. `at` and `metadata` are Afterword's and leave the body."""
    fields, shape = as_fields(message)
    at, metadata = fields.pop("at", None), fields.pop("metadata", None)
    body = validation.to_json(fields, "The message", validation.MAX_MESSAGE_CHARACTERS)
    fields = json.loads(body)
    seen = view(fields)
    validation.within_limit(seen.text, validation.MAX_TEXT_CHARACTERS, "The message's text")
    return Incoming(
        view=seen,
        body=body,
        shape=shape,
        digest=digest(fields),
        at=None if at is None else validation.moment(at, "`at`"),
        metadata=validation.metadata(metadata),
    )


def stored_form(message: Message) -> tuple[Shape, Mapping[str, Any]]:
    """The shape that a message came in, and its fields as they were stored."""
    return message._shape, message._body


def digest(fields: Mapping[str, Any]) -> bytes:
    content = {key: value for key, value in fields.items() if key != "id"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).digest()[:16]


def as_fields(message: object) -> tuple[dict[str, Any], Shape]:
    if isinstance(message, Mapping):
        return as_json(message), "dict"
    if isinstance(message, str):
        return {"role": "user", "content": message}, "dict"
    if isinstance(message, tuple) and len(message) == 2:
        return as_fields({"role": message[0], "content": message[1]})
    if isinstance(message, Message):
        fields = {**message._body, "at": message.at, "metadata": message.metadata}
        if view(message._body).id != message.id:
            fields["id"] = message.id
        return fields, message._shape
    dump = getattr(message, "model_dump", None)
    if dump is None:
        raise InvalidInputError(
            "A message must be a dict with 'role' and 'content' or a LangChain message, "
            f"not {validation.shown(message)}."
        )
    if any(base.__module__.startswith("langchain_core.") for base in type(message).__mro__):
        return dict(dump()), "langchain"
    # Fields that were left at their default are not dumped, and a class may fix its role so.
    role = getattr(message, "role", None)
    return {**({"role": role} if isinstance(role, str) else {}), **as_json(message)}, "dict"


def as_json(value: Any, depth: int = _SDK_OBJECT_DEPTH) -> Any:
    """Replace each object of a provider's SDK by the JSON that the SDK would send for it."""
    if not depth or isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        return {key: as_json(inner, depth - 1) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(inner, depth - 1) for inner in value]
    if hasattr(value, "model_dump"):
        unsent = _unsent(value)
        return value.model_dump(mode="json", exclude_unset=True, by_alias=True, exclude=unsent)
    return value


def _unsent(value: object) -> Any:
    """The fields that an SDK's helpers for streaming and parsing add, and that no API takes."""
    if type(value).__name__.startswith("ParsedChatCompletionMessage"):
        call = {"index": True, "function": {"parsed_arguments"}}
        return {"parsed": True, "tool_calls": {"__all__": call}}
    if type(value).__name__.startswith(("ParsedMessage", "ParsedBetaMessage")):
        return {"content": {"__all__": {"parsed_output"}}}
    return getattr(value, "__api_exclude__", None)


def view(body: Mapping[str, Any]) -> View:
    fields = unwrapped(body)
    if is_item(fields):
        return _item_view(fields)
    role, name = _speaker(fields)
    calls = listed_calls(fields)
    content = fields.get("content", fields.get("parts"))
    # Most messages are plain text, and a recall reads a few dozen of them.
    if content and type(content) is str and not calls and role != "tool":
        return View(role, name, _id(body) or _id(fields), content, content, role)
    aside = spoken_aside(fields)
    is_thought = role == "assistant" and "thinking" in fields
    if "content" not in fields and not (calls or aside or is_thought or isinstance(content, list)):
        raise InvalidInputError("The message has no 'content'.")
    if not isinstance(content, str | list | None) and not isinstance(type_of(content), str):
        raise InvalidInputError(
            f"'content' must be text or a list of blocks, not {validation.shown(content)}."
        )
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise InvalidInputError("'tool_calls' must be a list of objects.")
    blocks = blocks_of(fields)
    # LangChain lists a call both among the blocks and in tool_calls.
    listed = [] if any(map(is_call, blocks)) else calls
    text = "\n".join(filter(None, [text_in(blocks) or aside, *map(call_text, listed)]))
    text = _unescaped(text) if role == "tool" else text
    only_results = bool(blocks) and all(map(is_result, blocks))
    voice = "tool" if only_results else role
    return View(role, name, _id(body) or _id(fields), content, text, voice)


def is_item(fields: Mapping[str, Any]) -> bool:
    """Whether it is an item of OpenAI's Responses API other than a message."""
    kind = fields.get("type")
    if not isinstance(kind, str) or kind == "message" or kind.lower() in ROLES:
        return False
    if "role" in fields:
        return kind == "additional_tools"
    has_words = not fields.keys().isdisjoint(("content", "text", "data", "kwargs"))
    return bool(
        _ITEM_TYPES.fullmatch(kind)
        or (not has_words and PROVIDER_ID.fullmatch(str(fields.get("id"))))
    )


def _item_view(item: Mapping[str, Any]) -> View:
    role: Role = "tool" if is_result(item) else "assistant"
    # What a hosted tool found is not the assistant's own speech.
    voice = "tool" if is_hosted(item) else role
    return View(role, None, _id(item), item.get("output"), text_in([item]), voice)


def listed_calls(fields: Mapping[str, Any]) -> Any:
    """The tool calls that a message lists beside its content."""
    legacy = fields.get("function_call")
    return fields.get("tool_calls") or ([legacy] if legacy else [])


def calls_in(body: Mapping[str, Any]) -> list[Any]:
    """A message's tool calls, wherever it has them."""
    if is_item(fields := unwrapped(body)):
        return [fields] if is_call(fields) else []
    return list(filter(is_call, blocks_of(fields))) or listed_calls(fields)


def answered(body: Mapping[str, Any]) -> list[Any]:
    """For each result in a message, its call's id, or else its tool's name, or else None."""
    fields = unwrapped(body)
    results = filter(is_result, [fields] if is_item(fields) else blocks_of(fields))
    keys = [one.get("tool_use_id") or one.get("call_id") or one.get("id") for one in results]
    if keys or is_item(fields) or _speaker(fields)[0] != "tool":
        return keys
    return [fields.get("tool_call_id") or fields.get("tool_name") or fields.get("name")]


def is_own_tool(name: str) -> bool:
    return name in OWN_TOOLS or name.startswith(OWN_MCP_TOOLS)


def without_own_calls(body: Mapping[str, Any], seen: View) -> View:
    """A message as recall shows it. A call of a memory tool only repeats or asks for a memory."""
    if seen.voice != "assistant" or seen.text is seen.content:
        return seen
    text = seen.text
    for call in calls_in(body):
        if is_own_tool(call_parts(call)[0]):
            before, _, after = text.rpartition(call_text(call))
            text = before + after.removeprefix("\n") if after else before.removesuffix("\n")
    return seen if text is seen.text else replace(seen, text=text)


def spoken_aside(fields: Mapping[str, Any]) -> str:
    """The words of a refusal or a spoken answer, which Chat Completions keeps out of `content`."""
    audio, kwargs = fields.get("audio"), fields.get("additional_kwargs")
    words = (
        fields.get("refusal")
        or (isinstance(audio, dict) and audio.get("transcript"))
        or (isinstance(kwargs, dict) and kwargs.get("refusal"))
    )
    return words if isinstance(words, str) else ""


def as_list(content: Any) -> list[Any]:
    return content if isinstance(content, list) else [content]


def blocks_of(fields: Mapping[str, Any]) -> list[Any]:
    """A message's content as a list. Each of Gemini's parts becomes a block that has a type."""
    if "content" in fields:
        return as_list(fields["content"])
    parts = fields.get("parts")
    return [_typed_part(part) for part in parts] if isinstance(parts, list) else []


def _typed_part(part: Any) -> Any:
    if not isinstance(part, dict) or "type" in part:
        return part
    # Gemini's JSON has camelCase keys, and its SDK takes snake_case too.
    given = {key.replace("_", "").lower(): one for key, one in part.items() if one is not None}
    if isinstance(call := given.get("functioncall"), dict):
        return {"args": {}, **call, "type": "tool_call"}
    if isinstance(result := given.get("functionresponse"), dict):
        response: Any = result.get("response")
        is_wrapper = isinstance(response, dict) and tuple(response) in _WRAPPERS
        only = next(iter(response.values())) if is_wrapper else None
        text = only if isinstance(only, str) else json.dumps(response, ensure_ascii=False)
        return {
            "type": "tool_result",
            "tool_use_id": result.get("id") or result.get("name"),
            "content": [text, *map(_typed_part, as_list(result.get("parts") or []))],
            "is_error": isinstance(response, dict) and bool(response.get("error")),
        }
    if isinstance(file := given.get("inlinedata") or given.get("filedata"), dict):
        return {
            "type": "media",
            "mime_type": file.get("mimeType") or file.get("mime_type"),
            "data": file.get("data"),
            "file_uri": file.get("fileUri") or file.get("file_uri"),
        }
    if given.get("thought"):
        return {"type": "thinking", "thinking": given.get("text")}
    if "text" in given or given.keys() <= {"thoughtsignature"}:
        return {"type": "text", "text": given.get("text", "")}
    return {"type": next(key for key in part if part[key] is not None)}


def unwrapped(body: Mapping[str, Any]) -> Mapping[str, Any]:
    """The fields inside LangChain's two serialised forms, `message_to_dict` and `dumpd`."""
    if "content" not in body:
        for wrapper in ("data", "kwargs"):
            inner = body.get(wrapper)
            if isinstance(inner, dict) and "content" in inner:
                return {"type": body.get("type"), **inner}
    return body


def _speaker(fields: Mapping[str, Any]) -> tuple[Role, str | None]:
    name = fields.get("name")
    name = None if name in (None, "") else validation.name(name, "A message's name")
    given = fields.get("role") or fields.get("type")
    if given is None:
        raise InvalidInputError("The message has no 'role'.")
    role = ROLES.get(str(given).lower().removesuffix("messagechunk"))
    if role is not None:
        return role, name
    if fields.get("type") == "chat":
        return "user", name or validation.name(given, "A message's role")
    raise InvalidInputError(
        f"Unknown role {validation.shown(given)}. Use user, assistant, system or tool, "
        "and put who spoke in 'name'."
    )


def _id(fields: Mapping[str, Any]) -> str | None:
    given = fields.get("id")
    # In LangChain's `dumpd` form, the outer id is the path of a class.
    if given is None or ("lc" in fields and isinstance(given, list)):
        return None
    return validation.name(str(given) if type(given) is int else given, "A message's id")


def type_of(block: object) -> Any:
    return block.get("type") if isinstance(block, Mapping) else None


def is_call(block: Any) -> bool:
    """Whether a block or an item calls a tool, and so needs a result of its own."""
    kind = type_of(block)
    return kind in _CALL_TYPES or (str(kind).endswith("_call") and bool(block.get("call_id")))


def is_result(block: Any) -> bool:
    kind = type_of(block)
    if kind == "tool_search_output":
        return bool(block.get("call_id"))
    return kind == "tool_result" or str(kind).endswith("_call_output")


def is_hosted(block: Any) -> bool:
    """Whether it is a call of a tool that the provider runs itself, such as a web search."""
    return str(type_of(block)).endswith(("_call", "_tool_use")) and not is_call(block)


def text_in(blocks: list[Any]) -> str:
    return "\n".join(filter(None, _pieces(blocks)))


def _pieces(blocks: list[Any]) -> Iterator[str]:
    for block in blocks:
        if isinstance(block, str):
            yield block
        elif not isinstance(block, dict):
            continue
        elif is_call(block):
            yield call_text(block)
        elif is_hosted(block):
            yield from _pieces([call_text(block), block.get("output")])
        elif is_result(block) or type_of(block) in ("mcp_tool_result", "search_result"):
            result = as_list(block.get("content", block.get("output")))
            yield from map(_unescaped, _pieces(result))
        elif type_of(block) == "document" and type_of(block.get("source")) in ("text", "content"):
            source = block["source"]
            yield from _pieces(as_list(source.get("data", source.get("content"))))
        elif isinstance(text := block.get("text", block.get("refusal", block.get("stdout"))), str):
            yield text


def _holder(call: Mapping[str, Any]) -> str | None:
    return next((key for key in _CALL_HOLDERS if isinstance(call.get(key), dict)), None)


def call_parts(call: Mapping[str, Any]) -> tuple[str, str]:
    """A tool call's name, and its arguments as text."""
    inner = call[holder] if (holder := _holder(call)) else call
    arguments = next((inner[key] for key in _ARGUMENTS if key in inner), "")
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False, default=repr)
    # A tool that is built into the Responses API has only a type, such as "shell_call".
    name = inner.get("name") or str(call.get("type") or "tool").removesuffix("_call")
    return str(name), arguments


def with_arguments(call: Mapping[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """The same call in the same shape, with other arguments."""
    if holder := _holder(call):
        return {**call, holder: with_arguments(call[holder], arguments)}
    key = next((key for key in _ARGUMENTS if key in call), "arguments")
    as_text = isinstance(call.get(key, ""), str)
    return {**call, key: json.dumps(arguments, ensure_ascii=False) if as_text else arguments}


def call_text(call: Mapping[str, Any]) -> str:
    name, arguments = call_parts(call)
    return f"{name}({_unescaped(arguments)})"


def _unescaped(text: str) -> str:
    """JSON as words: an escape such as \\u914d or \\n would hide the word that it touches."""
    if "\\" not in text or not text.lstrip().startswith(("{", "[", '"')):
        return text
    return _ESCAPES.sub(lambda match: json.loads(f'"{match[0]}"'), text)


def accept_oversize(message: object, *, any_role: bool) -> Incoming:
    """Check a message. Only a tool's result may be cut, unless `any_role` may."""
    try:
        return accept(message)
    except InvalidInputError as error:
        fields, shape = as_fields(message)
        if not (any_role or answered(fields)):
            raise
        own = {name: fields.pop(name) for name in ("at", "metadata") if name in fields}
        plain = json.loads(json.dumps(fields, default=repr, skipkeys=True), parse_constant=str)
        # The original cannot be read once it is cut, and the other fields say what it said.
        whole = {name: one for name, one in plain.items() if name != ORIGINAL_FIELD}
        for most in _LONGEST_TEXTS:
            if (cut := _within(whole, most)) != whole or whole != plain:
                with suppress(InvalidInputError):
                    kept = accept({**cut, **own})
                    warn(f"A message is recorded in part. {error}")
                    return replace(kept, shape=shape)
        if not any_role:
            raise
        return replace(accept({**plain, **own}), shape=shape)


def _within(value: Any, most: int) -> Any:
    if isinstance(value, str) and len(value) > most:
        lost = f"[… {len(value) - most:,} characters were too many to keep …]"
        return f"{value[: most * 3 // 4]}\n{lost}\n{value[-(most // 4) :]}"
    if isinstance(value, list):
        return [_FILE if _is_large_file(one, most) else _within(one, most) for one in value]
    if isinstance(value, dict):
        return {name: _within(one, most) for name, one in value.items()}
    return value


def _is_large_file(block: Any, most: int) -> bool:
    """Whether a block is a file that must go whole, since a part of its bytes is of no use."""
    holds_words = is_result(block) or is_call(block)
    is_file = type_of(block) not in (*_TEXT_TYPES, "function") and not holds_words
    return is_file and len(json.dumps(block)) > most
