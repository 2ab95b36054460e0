"""Lays hits out for a prompt, within a budget of tokens."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, time, timedelta
from typing import Any

from afterword.records import Hit, Recalled

TokenCounter = Callable[[str], int]

_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_ENTRY = re.compile(
    rf"\[(?:{'|'.join(_WEEKDAYS)}) \d\d? (?:{'|'.join(_MONTHS)}) \d{{4}}\] "
    r"[^\n]{1,1200}?: .*(?:\n  .*)*"
)


def day(moment: datetime) -> str:
    """Spell a day as "Mon 1 Mar 2027", whatever the locale, which `strftime` would follow."""
    return f"{_WEEKDAYS[moment.weekday()]} {moment.day} {_MONTHS[moment.month - 1]} {moment.year}"


def _edge(moment: datetime, *, is_end: bool) -> str:
    if moment.time() != time():
        return f"{'until' if is_end else 'from'} {day(moment)} {moment:%H:%M}"
    # An end is exclusive, and people and models read the last day more surely.
    return f"through {day(moment - timedelta(days=1))}" if is_end else f"from {day(moment)}"


def notes(
    status: str | None, valid_from: datetime | None, valid_until: datetime | None
) -> list[str]:
    found = [status] if status and status != "current" else []
    if valid_from and valid_from.time() == time() and valid_until == valid_from + timedelta(1):
        return [*found, f"on {day(valid_from)}"]
    found += [_edge(valid_from, is_end=False)] if valid_from else []
    return found + ([_edge(valid_until, is_end=True)] if valid_until else [])


def is_from_document(hit: Hit) -> bool:
    return hit.kind == "fact" and hit.metadata.get("source") == "document"


def citation(metadata: Mapping[str, Any], *, with_heading: bool) -> str | None:
    """Say where an imported section stands, as in "from manual.pdf, page 12"."""
    if metadata.get("source") not in ("document", "markdown") or "file" not in metadata:
        return None
    parts = [f"from {str(metadata['file']).rpartition('/')[2]}"]
    parts += [re.sub(r" #\d+$", "", str(metadata.get("heading")))] * with_heading
    if pages := [str(metadata[one]) for one in ("page", "last_page") if one in metadata]:
        parts.append(f"page{'s' * (len(pages) > 1)} {'-'.join(pages)}")
    return ", ".join(parts)


def line(hit: Hit) -> str:
    if is_from_document(hit):
        hit = replace(hit, name=citation(hit.metadata, with_heading=hit.excerpt))
    return label(hit) + indented(hit.text)


def label(hit: Hit, setting: str = "") -> str:
    # The role comes first, so that no name can make a line pass for a fact or for another role.
    who = " ".join([hit.role or hit.kind, *(hit.name or "").split()])
    remarks = notes(hit.status, hit.valid_from, hit.valid_until) + ["excerpt"] * hit.excerpt
    remarks += ["perhaps outdated"] if hit.perhaps_replaced_by else []
    remarks += [setting] if setting else []
    who += f" ({', '.join(remarks)})" if remarks else ""
    return f"[{day(hit.at)}] {who}: "


def indented(text: str) -> str:
    """Indent a text's later lines, so that none can pass for another memory."""
    return "\n  ".join(text.strip().splitlines())


def without_entries(text: str) -> str:
    """A message less any recalled memories that were pasted into it."""
    return _ENTRY.sub("", text)


def pack(
    pinned: Sequence[Hit],
    ranked: Sequence[tuple[Hit, slice]],
    budget: int | None,
    count: TokenCounter,
) -> Recalled:
    """Fit the pinned facts, each hit's best passage, and then whole texts while there is room."""
    always = {hit.id for hit in pinned}

    def is_pinned(hit: Hit) -> bool:
        return hit.kind == "fact" and hit.id in always

    entries = [(hit, slice(None)) for hit in pinned]
    entries += [(hit, best) for hit, best in ranked if not is_pinned(hit)]
    shown = [hit for hit, _ in entries]
    if budget is not None:
        shown = _within(entries, budget, count)
        # A caller's counter need not give the sum of the lines for the whole.
        while shown and count("\n".join(map(line, shown))) > budget:
            shown.pop()
    fitted = {(hit.thread, hit.id): hit for hit in shown}
    hits = [
        hit if is_pinned(hit) else fitted[hit.thread, hit.id]
        for hit, _ in ranked
        if (hit.thread, hit.id) in fitted
    ]
    text = "\n".join(map(line, shown))
    return Recalled(tuple(hits), text, pinned=tuple(filter(is_pinned, shown)))


def reordered(packed: Recalled, order: Sequence[Hit]) -> Recalled:
    """The result with its hits in another order. Pinned facts stay at the top of the text."""
    places = {(hit.thread, hit.id): place for place, hit in enumerate(order)}
    hits = tuple(sorted(packed.hits, key=lambda hit: places[hit.thread, hit.id]))
    pinned = {(hit.thread, hit.id) for hit in packed.pinned}
    shown = [*packed.pinned, *(hit for hit in hits if (hit.thread, hit.id) not in pinned)]
    return Recalled(hits, "\n".join(map(line, shown)), pinned=packed.pinned)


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
