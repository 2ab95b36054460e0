"""Fits the steps of an exchange, which are the turns after the user's message.

A step is shortened once, by the room that was left when it came. So each prompt of a tool loop
extends the one before, until the room is used up and most steps give way at once.
"""

from collections.abc import Sequence
from dataclasses import replace

from afterword.operations.context import fitting
from afterword.operations.context.turns import Turn, total_cost, without_signed_thinking
from afterword.recall.packing import TokenCounter

# A step is shortened only if it can have this share of the room, and these many tokens.
_LEAST_SHARE, _LEAST_TOKENS = 1 / 16, 100
# In a longer loop than this, old steps give way before a result of a usual size loses any words.
_SHORT_LOOP, _LARGE_SHARE = 6, 1 / 3


def is_unfinished(steps: Sequence[Turn]) -> bool:
    """Whether the model has yet to give its final answer."""
    if not steps or steps[-1].calls or steps[-1].is_waiting or steps[-1].role != "assistant":
        return True
    # Anthropic pauses a long run of its own tools, and goes on when it is sent that turn again.
    inside = [block for block in steps[-1].blocks if block.field is None]
    return bool(inside) and inside[-1].kind == "other"


def unsigned(steps: Sequence[Turn]) -> list[Turn]:
    return [without_signed_thinking(step) for step in steps]


def latest_within(steps: Sequence[Turn], room: int, count: TokenCounter) -> list[Turn]:
    """The latest steps that fit whole. The last is shortened, or an agent would take it again."""
    kept: list[Turn] = []
    for step in reversed(steps):
        if not kept:
            step = _with_results_within(_with_words_within(step, room, count), room, count)
        if (room := room - step.cost(count)) < 0:
            break
        kept.insert(0, step)
    return kept


def extended(
    shown: Sequence[Turn], new: Sequence[Turn], room: int, count: TokenCounter
) -> list[Turn] | None:
    """Append new steps to those that were shown. Returns None if one has no useful place."""
    kept, left = list(shown), room - total_cost(shown, count)
    for step in new:
        added = step
        if (cost := step.cost(count)) > left:
            if left // 2 < max(room * _LEAST_SHARE, _LEAST_TOKENS):
                return None
            if len(kept) >= _SHORT_LOOP and cost <= room * _LARGE_SHARE:
                return None
            # The model's own words and thinking may take more, being best sent as they came.
            added = _with_words_within(step, left, count)
            added = _with_results_within(added, (left + _bare_cost(added, count)) // 2, count)
        if _is_signed(step) and not _is_signed(added):
            # A provider refuses thinking that has a gap in it.
            kept = unsigned(kept)
        kept.append(added)
        left -= added.cost(count)
    return kept if left >= 0 else None


def _is_signed(step: Turn) -> bool:
    return without_signed_thinking(step) is not step


def _bare_cost(step: Turn, count: TokenCounter) -> int:
    return replace(step, calls=tuple(replace(call, result=()) for call in step.calls)).cost(count)


def _with_words_within(step: Turn, room: int, count: TokenCounter) -> Turn:
    for_words = room * 2 // 3 if step.calls else room
    if step.cost(count) <= room or _bare_cost(step, count) <= for_words:
        return step
    return fitting.with_words_within(step, room // (2 + 2 * len(step.calls)), count)


def _with_results_within(step: Turn, room: int, count: TokenCounter) -> Turn:
    if not step.calls or step.cost(count) <= room:
        return step
    spare = room - _bare_cost(step, count)
    return fitting.with_results_within(step, spare // len(step.calls), count)
