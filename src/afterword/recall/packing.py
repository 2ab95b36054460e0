"""Lays hits out for a prompt, within a budget of tokens."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime

from afterword.records import Hit

TokenCounter = Callable[[str], int]

_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


def day(moment: datetime) -> str:
    """Not `strftime`, which follows the process's locale."""
    return f"{_WEEKDAYS[moment.weekday()]} {moment.day} {_MONTHS[moment.month - 1]} {moment.year}"


def line(hit: Hit) -> str:
    label = " ".join((hit.name or hit.role or hit.kind).split())
    # Later lines are indented, so that a memory's text cannot pass for another memory.
    text = "\n  ".join(hit.text.strip().splitlines())
    return f"[{day(hit.at)}] {label}{' (excerpt)' if hit.excerpt else ''}: {text}"


def pack(
    ranked: Sequence[tuple[Hit, slice]], budget: int | None, count: TokenCounter
) -> tuple[list[Hit], str]:
    """Fit each hit's best passage first, and then whole texts, so a long one crowds out none."""
    hits = [hit for hit, _ in ranked]
    if budget is not None:
        hits = _within(ranked, budget, count)
        # A caller's counter need not give the sum of the lines for the whole.
        while hits and count("\n".join(map(line, hits))) > budget:
            hits.pop()
    return hits, "\n".join(map(line, hits))


def _within(ranked: Sequence[tuple[Hit, slice]], budget: int, count: TokenCounter) -> list[Hit]:
    left = budget + 1  # the last line has no line break
    chosen: list[tuple[Hit, Hit, int]] = []
    for whole, best in ranked:
        short = whole
        if len(whole.text[best]) < len(whole.text.strip()):
            short = replace(whole, text=whole.text[best], excerpt=True)
        if (cost := count(line(short)) + 1) <= left:
            chosen.append((whole, short, cost))
            left -= cost
    hits = []
    for whole, short, cost in chosen:
        # No token is this long, so counting a huge text can be skipped.
        could_fit = short.excerpt and len(whole.text) < 20 * (left + cost)
        if could_fit and (extra := count(line(whole)) + 1 - cost) <= left:
            left -= extra
            short = whole
        hits.append(short)
    return hits
