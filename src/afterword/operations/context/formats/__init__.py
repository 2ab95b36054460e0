"""Writes turns as the messages that a provider accepts.

A message goes back to its own provider as it came. For any other it is converted, and what that
one cannot carry becomes a short note.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from afterword.operations.context import dialects
from afterword.operations.context.attachments import Attachment
from afterword.operations.context.blocks import Block, noted
from afterword.operations.context.dialects import Format
from afterword.operations.context.formats import anthropic, chat, gemini, langchain, responses
from afterword.operations.context.formats.shared import OPENING, identifier
from afterword.operations.context.turns import Call, Fields, Turn

__all__ = ["OPENING", "Format", "carried", "render"]

_ID_KEYS = ("id", "call_id", "tool_call_id", "tool_use_id")


@dataclass(frozen=True, slots=True)
class _Writer:
    write: Callable[[Sequence[Turn]], Any]
    # An attachment as the format's block, or None if the format has none for it.
    attach: Callable[[Attachment], object | None]


_WRITERS: dict[Format, _Writer] = {
    "openai": _Writer(chat.write_openai, chat.openai_part),
    "ollama": _Writer(chat.write_ollama, chat.ollama_image),
    "anthropic": _Writer(anthropic.write, anthropic.attach),
    "responses": _Writer(responses.write, responses.attach),
    "gemini": _Writer(gemini.write, gemini.attach),
    "langchain": _Writer(langchain.write, langchain.attach),
}


def render(turns: Sequence[Turn], format: Format) -> Any:
    sent = (carried(turn, format) for turn in turns)
    valid = _with_valid_ids([one for one in sent if not one.is_empty], format)
    return _WRITERS[format].write(valid)


def carried(turn: Turn, format: Format) -> Turn:
    """The turn as far as a format can carry it, so that its cost is that of what is sent."""
    if not (turn.calls or turn.fields) and all(
        block.raw is None and block.kind == "text" for block in turn.blocks
    ):
        return turn
    is_own = turn.dialect == format
    return replace(
        turn,
        blocks=tuple(_blocks(turn.blocks, turn.dialect, format, turn.role)),
        calls=tuple(_call(call, format, is_own) for call in turn.calls),
        dialect=format,
        fields=turn.fields if is_own else {},
    )


def _call(call: Call, format: Format, is_own: bool) -> Call:
    given = call.result or ()
    result = tuple(_blocks(given, call.reply_dialect, format, "tool"))
    return replace(
        call,
        listed=call.listed if is_own else None,
        inline=call.inline if is_own else None,
        result=result,
        reply=call.reply if call.reply_dialect == format else None,
        reply_dialect=format,
        is_cut=call.is_cut or result != given,
    )


def _blocks(
    blocks: Sequence[Block], dialect: Format | None, format: Format, role: str
) -> Iterator[Block]:
    takes_files = role == "user" or (role == "tool" and format != "openai")
    for block in blocks:
        is_refused = format == "anthropic" and anthropic.refuses(block)
        if block.file and role == "tool" and not takes_files:
            yield from noted(block)
        elif dialect == format and not is_refused:
            yield block
        elif not is_refused and _is_shared(block, dialect, format):
            # LangChain numbers the blocks that it puts together from a stream.
            yield replace(block, raw={key: one for key, one in block.raw.items() if key != "index"})
        elif block.file and takes_files and _WRITERS[format].attach(block.file) is not None:
            yield replace(block, raw=None, field=None)
        else:
            yield from noted(block)


def _is_shared(block: Block, dialect: Format | None, format: Format) -> bool:
    """LangChain holds Anthropic's blocks as they are, so these can pass from one to the other."""
    if block.kind == "call" or not dialects.is_anthropics(block.raw):
        return False
    if (dialect, format) == ("anthropic", "langchain"):
        return block.kind != "attachment" and block.raw["type"] not in ("document", "search_result")
    return format == "anthropic" and dialect == "langchain"


def _with_valid_ids(turns: Sequence[Turn], format: Format) -> list[Turn]:
    """Providers want ids of plain characters, each used once. Local models repeat theirs."""
    used: Counter[str] = Counter()

    def valid(call: Call) -> Call:
        is_own = bool(call.listed or call.inline)
        if is_own and format != "anthropic":
            base = call.id
        else:
            base = identifier(call.id, len(call.id) if is_own else 40)
        id = base
        while used[id]:
            used[base] += 1
            id = f"{base[:32]}_{used[base]}"
        used[id] += 1

        def renamed(raw: Fields | None) -> Fields | None:
            return raw and {**raw, **{key: id for key in _ID_KEYS if raw.get(key) == call.id}}

        return replace(
            call,
            id=id,
            name=call.name if is_own else identifier(call.name, 64),
            listed=renamed(call.listed),
            inline=renamed(call.inline),
            reply=renamed(call.reply),
        )

    return [replace(one, calls=tuple(map(valid, one.calls))) if one.calls else one for one in turns]
