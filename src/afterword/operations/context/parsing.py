"""Reads messages of any shape as turns, grouped so that no cut can orphan a tool call."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from afterword.base import message_formats
from afterword.base.message_formats import PROVIDER_ID, View, as_list
from afterword.operations.context import attachments, blocks, dialects
from afterword.operations.context.blocks import Block, text_block, text_of
from afterword.operations.context.dialects import Format
from afterword.operations.context.turns import (
    Call,
    Fields,
    Turn,
    is_reasoning_item,
    without_thinking,
)
from afterword.records import Role

# The fields in which Ollama, OpenRouter and LiteLLM return a model's thinking.
_THINKING_FIELDS = ("thinking", "thinking_blocks", "reasoning", "reasoning_details")
# A turn holds these fields in another form, or they are Afterword's own.
_READ_FIELDS = {"role", "content", "name", "id", "tool_calls", "function_call", "audio"}
_READ_FIELDS |= {message_formats.ORIGINAL_FIELD}
# Where Gemini puts the signature that the first call of each step must have.
_SIGNATURE_KEYS = ("thoughtSignature", "thought_signature", "extra_content")


def turns(messages: Sequence[tuple[int, Fields]]) -> list[Turn]:
    """Read (serial, body) pairs as turns.

    A call with no result, or a result with no call, is left out. The last turn may be empty, if
    all that it holds is calls that still wait for their results.
    """
    found: list[Turn] = []
    waiting: list[tuple[int, int]] = []
    for serial, body in messages:
        fields, view = message_formats.unwrapped(body), message_formats.view(body)
        dialect = dialects.of(fields)
        for id, answer in _results(fields, view, dialect):
            _give_result(found, waiting, id, {**answer, "reply_serial": serial})
        if view.role == "tool" or (view.voice == "tool" and not message_formats.is_item(fields)):
            continue
        new = _turn(serial, fields, view, dialect)
        if new.role == "assistant" and dialect == "responses" and found and _is_open(found[-1]):
            # The Responses API gives each piece of one answer an item of its own.
            earlier = found.pop()
            content, calls = earlier.blocks + new.blocks, earlier.calls + new.calls
            new = replace(new, serial=earlier.serial, blocks=content, calls=calls)
            waiting = [one for one in waiting if one[0] < len(found)]
        waiting += [(len(found), place) for place in range(len(new.calls))]
        found.append(new)
    answered = [_answered(one) if one.calls else one for one in found]
    return [
        _without_last_reasoning(one)
        for one in answered
        if not one.is_empty or (one.is_waiting and one is answered[-1])
    ]


def _is_open(turn: Turn) -> bool:
    is_plain = not (turn.calls or turn.fields or any(block.raw for block in turn.blocks))
    return (
        turn.role == "assistant"
        and (turn.dialect == "responses" or is_plain)
        and all(call.result is None for call in turn.calls)
    )


def _turn(serial: int, fields: Fields, view: View, dialect: Format | None) -> Turn:
    if dialect == "responses" and view.role == "assistant":
        item = _without_own_id(fields)
        is_message = not message_formats.is_item(fields)
        typed = [] if is_message else [item]
        content = [Block("text", view.text.strip() and view.text, item)] if is_message else []
        content += blocks.read(typed)
    else:
        typed = message_formats.blocks_of(fields)
        content = list(blocks.read(typed, fields["parts"] if dialect == "gemini" else None))
        if not text_of(content) and (aside := message_formats.spoken_aside(fields)):
            content.append(text_block(aside))
        content += _beside_content(fields, view.role, dialect)
    calls: list[Call] = []
    if view.role == "assistant":
        places = [block for block in content if block.kind == "call"]
        inline = zip(filter(message_formats.is_call, typed), places, strict=True)
        calls = _calls(fields, [(typed, place.raw) for typed, place in inline])
    kept = _with_places_of(content, calls)
    further = _further_fields(fields, view.role, dialect)
    return Turn(view.role, kept, serial, view.name, tuple(calls), dialect, further)


def _without_own_id(item: Fields) -> Fields:
    """An id that the caller chose for Afterword means nothing to OpenAI, which would refuse it."""
    needs_none = str(item.get("type", "message")).startswith(("message", "function_", "custom_"))
    if needs_none and not PROVIDER_ID.fullmatch(str(item.get("id"))):
        return {key: value for key, value in item.items() if key != "id"}
    return item


def _beside_content(fields: Fields, role: Role, dialect: Format | None) -> Iterator[Block]:
    """The blocks that a message holds in fields of their own."""
    if dialect == "ollama":
        for image in filter(None, as_list(fields.get("images"))):
            # Ollama's client also takes a file's path, which is no image to anyone else.
            file = attachments.read({"type": "image", "data": image})
            file = file if file and "/" in file.media_type else attachments.Attachment("image")
            yield Block("attachment", "[image left out]", image, file, "images")
    if role != "assistant":
        return
    if dialect in ("openai", "ollama"):
        for name in filter(fields.get, _THINKING_FIELDS):
            yield Block("thinking", raw=fields[name], field=name)
    # DeepSeek wants this back in every later request, so it does not go when other thinking does.
    holder = fields.get("additional_kwargs") if dialect == "langchain" else fields
    if isinstance(holder, dict) and (thoughts := holder.get("reasoning_content")):
        yield Block("other", raw=thoughts, field="reasoning_content")


def _further_fields(fields: Fields, role: Role, dialect: Format | None) -> Fields:
    """Pick the fields that go back with a message. Only a model's answer keeps unknown ones."""
    if dialect == "langchain":
        return fields
    if role != "assistant" or dialect not in ("openai", "ollama"):
        wanted = "type" if dialect == "responses" and role != "assistant" else "cache_control"
        return {wanted: fields[wanted]} if wanted in fields else {}
    read = _READ_FIELDS.union(filter(fields.get, _THINKING_FIELDS))
    read |= {"images"} if dialect == "ollama" else set()
    further = {key: value for key, value in fields.items() if key not in read}
    # Providers differ in whether they write no content as null or as empty text.
    return {**further, "content": ""} if fields.get("content") == "" else further


def _calls(fields: Fields, inline: Sequence[tuple[Fields, Fields]]) -> list[Call]:
    """List a message's calls. `inline` has those among its content, typed and as they came."""
    found: list[Call] = []
    by_id: dict[str, int] = {}

    def add(typed: Fields, **source: Any) -> None:
        name, arguments = message_formats.call_parts(typed)
        given = typed.get("call_id") or typed.get("id")
        if not given or str(given) not in by_id:
            by_id[str(given)] = len(found)
            found.append(Call(str(given or name), name, arguments, **source))
        elif "listed" in source:
            # After a stream, only the listed call has the whole arguments.
            place = by_id[str(given)]
            found[place] = replace(found[place], arguments=arguments, **source)

    for typed, raw in inline:
        add(typed, inline=raw)
    # A malformed call needs its result as much as any other.
    invalid = [one for one in as_list(fields.get("invalid_tool_calls")) if isinstance(one, dict)]
    for call in [*message_formats.listed_calls(fields), *invalid]:
        add(call, listed=None if call is fields.get("function_call") else call)
    return found


def _with_places_of(content: Sequence[Block], calls: Sequence[Call]) -> tuple[Block, ...]:
    """The blocks, less the places of calls that are not among these."""
    places = {id(call.inline) for call in calls}
    return tuple(one for one in content if one.kind != "call" or id(one.raw) in places)


def _results(
    fields: Fields, view: View, dialect: Format | None
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """For each result in a message, the id that it answers and the fields to give that call."""

    def answer(content: list[Block], failed: object, reply: Fields) -> dict[str, Any]:
        content = [block for block in content if block.kind != "call"]
        source = {"reply": reply, "reply_dialect": dialect}
        return {"result": tuple(content), "failed": bool(failed), **source}

    is_item = message_formats.is_item(fields)
    typed = [_without_own_id(fields)] if is_item else message_formats.blocks_of(fields)
    pairs = zip(typed, fields["parts"] if dialect == "gemini" else typed, strict=True)
    inline = [(block, raw) for block, raw in pairs if message_formats.is_result(block)]
    for block, raw in inline:
        content = list(blocks.read(as_list(block.get("content", block.get("output")))))
        if dialect == "gemini":
            content = [replace(one, raw=None) for one in content]
        elif not content and "tools" in block:
            content = [Block("other", "[tools left out]", block["tools"])]
        id = block.get("tool_use_id") or block.get("call_id") or block.get("id")
        yield id, answer(content, block.get("is_error"), raw)
    if view.role == "tool" and not inline:
        content = [*blocks.read(typed), *_beside_content(fields, "tool", dialect)]
        id = fields.get("tool_call_id") or fields.get("tool_name") or view.name
        yield id, answer(content, fields.get("status") == "error", fields)


def _give_result(
    found: list[Turn], waiting: list[tuple[int, int]], id: Any, answer: dict[str, Any]
) -> None:
    """Answer the first matching call of the latest turn that has one.

    Ollama and Gemini may name only the tool, or nothing, and then answer in the calls' order.
    """

    def calls_where(matches: Callable[[Call], bool]) -> list[tuple[int, int]]:
        return [one for one in waiting if matches(found[one[0]].calls[one[1]])]

    matching = calls_where(lambda call: call.id == str(id)) or [
        one for one in calls_where(lambda call: id in (None, call.name)) if one[0] == len(found) - 1
    ]
    if matching:
        turn, place = next(one for one in matching if one[0] == matching[-1][0])
        waiting.remove((turn, place))
        calls = list(found[turn].calls)
        calls[place] = replace(calls[place], **answer)
        found[turn] = replace(found[turn], calls=tuple(calls))


def _answered(turn: Turn) -> Turn:
    calls = [call for call in turn.calls if call.result is not None]
    if len(calls) == len(turn.calls):
        return turn
    content = _with_places_of(turn.blocks, calls)
    if calls and calls[0] is not turn.calls[0]:
        first = turn.calls[0].listed or turn.calls[0].inline or {}
        signature = {key: first[key] for key in _SIGNATURE_KEYS if key in first}
        listed, inline = (
            one and {**signature, **one} for one in (calls[0].listed, calls[0].inline)
        )
        calls[0] = replace(calls[0], listed=listed, inline=inline)
    turn = replace(turn, blocks=content, calls=tuple(calls), is_waiting=True)
    return without_thinking(turn) if any(map(is_reasoning_item, content)) else turn


def _without_last_reasoning(turn: Turn) -> Turn:
    """OpenAI refuses reasoning that nothing follows, as when an answer was cut off."""
    while turn.blocks and is_reasoning_item(turn.blocks[-1]):
        if any(call.inline is None for call in turn.calls):
            break  # Such a call is written after the blocks.
        turn = replace(turn, blocks=turn.blocks[:-1])
    return turn
