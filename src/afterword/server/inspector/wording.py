"""Dates, counts and lists as the pages spell them."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from afterword import InstructionVersion, Rule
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


def rule_state(version: InstructionVersion, rules: Sequence[Rule]) -> str:
    """Say whether a version's change still holds among the rules in force."""
    if version.status != "applied":
        return version.status
    now = {one.text.strip() for one in rules}
    holds = [(line[2:] in now) == (line[0] == "+") for line in version.diff.splitlines()]
    return "in force" if all(holds) else "partly in force" if any(holds) else "no longer in force"
