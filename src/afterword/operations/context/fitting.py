"""Chooses the recent turns that fit, and shortens what is too large."""

import json
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace

from afterword.base import message_formats
from afterword.base.quotation import ends
from afterword.operations.context.blocks import Block, blocks_cost, noted, text_of, with_text
from afterword.operations.context.turns import Call, Turn, is_function, without_thinking
from afterword.recall.packing import TokenCounter
from afterword.storage.addresses import is_message, place_of

_LEAST_RESULT_TOKENS, _WITH_HANDLE = 30, 80


def handle(serial: int) -> str:
    """Name a tool's result within its thread. One that is not in the log has no name."""
    return f"#{place_of(serial)}" if is_message(serial) else ""


def shortened(text: str, tokens: int, count: TokenCounter) -> str:
    """The text's two ends around a marker, within `tokens` if the marker itself fits."""
    length = length_within(text, tokens, count)
    return text if length is None else ends(text, length)


def length_within(text: str, tokens: int, count: TokenCounter) -> int | None:
    """Return how many characters `shortened` keeps, or None if the whole text fits."""
    if len(text) <= 20 * tokens and count(text) <= tokens:
        return None
    lengths = range(min(len(text), 20 * tokens))
    return max(bisect_right(lengths, tokens, key=lambda length: count(ends(text, length))) - 1, 0)


def with_results_within(turn: Turn, each: int, count: TokenCounter) -> Turn:
    if not turn.calls:
        return turn
    each = max(each, _LEAST_RESULT_TOKENS)
    return replace(turn, calls=tuple(_with_result_within(one, each, count) for one in turn.calls))


def _with_result_within(call: Call, tokens: int, count: TokenCounter) -> Call:
    """Shorten a result's text. Its attachments stay as long as some of the text still fits."""
    given = call.result or ()
    if len(text_of(given)) <= 20 * tokens and blocks_cost(given, count) <= tokens:
        return call
    if not is_function(call):
        return _with_output_within(call, tokens, count)
    kept: list[Block] = []
    for block in given:
        cost = 0 if block.kind == "text" else blocks_cost([block], count)
        if block.kind == "text" or cost <= tokens - _LEAST_RESULT_TOKENS:
            kept, tokens = [*kept, block], tokens - cost
        else:
            kept += noted(block)
    name = handle(call.reply_serial) if tokens >= _WITH_HANDLE else ""
    ending = f"\n[read_tool_result has it whole, as {name}]" if name else ""
    return replace(call, result=_with_text_within(kept, tokens, count, ending), is_cut=True)


def _with_output_within(call: Call, tokens: int, count: TokenCounter) -> Call:
    """A tool that is built into the Responses API has an output whose shape must stay."""
    output, given = (call.reply or {}).get("output"), call.result or ()
    result = _with_text_within(given, tokens, count)
    if isinstance(output, list) and output and "stdout" in output[-1]:
        output = [{**output[-1], "stdout": text_of(result), "stderr": ""}]
    elif isinstance(output, str):
        output = text_of(result)
    else:
        return call
    return replace(call, result=result, reply={**(call.reply or {}), "output": output})


def _with_text_within(
    blocks: Sequence[Block], tokens: int, count: TokenCounter, ending: str = ""
) -> tuple[Block, ...]:
    """If the blocks' text is too long, its two ends take the place of the first text block."""
    whole = text_of(blocks)
    if len(whole) <= 20 * tokens and count(whole) <= tokens:
        return tuple(blocks)
    text = shortened(whole, tokens - (count(ending) + 1 if ending else 0), count) + ending
    first = next(block for block in blocks if block.kind == "text")
    kept = [block for block in blocks if block is first or block.kind != "text"]
    return tuple(with_text(block, text) if block is first else block for block in kept)


def with_words_within(turn: Turn, each: int, count: TokenCounter) -> Turn:
    """Shorten what the turn itself holds: its text, its calls' arguments and its other blocks."""
    each = max(each, _LEAST_RESULT_TOKENS)

    def cost_of(*kinds: str) -> int:
        return blocks_cost([block for block in turn.blocks if block.kind in kinds], count)

    if cost_of("attachment", "other") > each:
        # They go together, since a hosted tool's call and its result need each other.
        plain = (one for block in turn.blocks for one in _as_words(block, each, count))
        turn = without_thinking(replace(turn, blocks=tuple(plain)))
    elif cost_of("thinking") > each:
        turn = without_thinking(turn)
    calls = tuple(_with_arguments_within(call, each, count) for call in turn.calls)
    short = replace(turn, blocks=_with_text_within(turn.blocks, each, count), calls=calls)
    kinds = [block.kind == "thinking" for block in turn.blocks if block.field is None]
    thinks_after_words = kinds != sorted(kinds, reverse=True)
    return without_thinking(short) if thinks_after_words and short != turn else short


def _as_words(block: Block, tokens: int, count: TokenCounter) -> list[Block]:
    if block.field == "reasoning_content":
        return [replace(block, raw=shortened(str(block.raw), tokens, count))]
    return noted(block) if block.kind in ("attachment", "other") else [block]


def _with_arguments_within(call: Call, tokens: int, count: TokenCounter) -> Call:
    if not is_function(call) or shortened(call.arguments, tokens, count) == call.arguments:
        return call
    # Providers want an object, and escaping it again takes room.
    short = {"shortened": shortened(call.arguments, tokens // 2, count)}
    return replace(
        call,
        arguments=json.dumps(short, ensure_ascii=False),
        listed=call.listed and message_formats.with_arguments(call.listed, short),
        inline=call.inline and message_formats.with_arguments(call.inline, short),
    )


def exchanges(turns: Sequence[Turn]) -> list[list[Turn]]:
    """Each of the user's messages with what followed it."""
    grouped: list[list[Turn]] = []
    for turn in turns:
        if turn.role == "user" or not grouped:
            grouped.append([])
        grouped[-1].append(turn)
    return grouped


def latest_within(
    earlier: Sequence[list[Turn]], room: int, count: TokenCounter
) -> list[list[Turn]]:
    kept = []
    for exchange in reversed(earlier):
        room -= sum(turn.cost(count) for turn in exchange)
        if room < 0:
            break
        kept.append(exchange)
    return kept[::-1]
