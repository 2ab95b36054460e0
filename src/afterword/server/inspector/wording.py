"""Dates, counts and lists as the pages spell them."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from afterword.base.supersession import Period


def day(moment: datetime) -> str:
    return f"{moment.day} {moment:%b %Y}"


def day_and_time(moment: datetime) -> str:
    return f"{day(moment)}, {moment:%H:%M}"


def period(bounds: Period) -> str:
    """Spell a period. An exclusive end at midnight shows as the day before."""
    start, end = bounds
    parts = []
    if start:
        parts.append(f"from {day_and_time(start) if start.hour or start.minute else day(start)}")
    if end and (end.hour or end.minute):
        parts.append(f"until {day_and_time(end)}")
    elif end:
        parts.append(f"through {day(end - timedelta(days=1))}")
    return " ".join(parts)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def joined(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def author(by: str) -> str:
    kind, _, name = by.partition(":")
    if by == "token:browser":
        return "someone in this inspector"
    return f"the {kind} {name}" if name and kind in ("token", "model") else by
