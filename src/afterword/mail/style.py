"""Describes how the owner writes. It only counts, so none of their words can pass through it."""

import re
from collections.abc import Callable, Sequence
from statistics import median_low

# A first or last line of at most this many words is taken for a greeting or a sign-off.
_SHORT_LINE = 4
_HABITS: dict[str, Callable[[list[str]], bool]] = {
    "open with a short line, such as a greeting": lambda lines: _has_short_line(lines, 0),
    "end with a short line, such as a name": lambda lines: _has_short_line(lines, -1),
    "start in lower case": lambda lines: lines[0][0].islower(),
    "have an exclamation mark": lambda lines: any("!" in one for one in lines),
}


def _has_short_line(lines: list[str], place: int) -> bool:
    return len(lines) > 1 and len(lines[place].split()) <= _SHORT_LINE


def describe(bodies: Sequence[str]) -> list[str]:
    """Give a line for each measure of some emails' form, or no line if they have no text."""
    if not (texts := [one.strip() for one in bodies if one.strip()]):
        return []
    words = median_low(len(one.split()) for one in texts)
    paragraphs = median_low(len(re.split(r"\n\s*\n", one)) for one in texts)
    emails = [one.splitlines() for one in texts]
    return [
        f"- Words in a typical email: {words}. Paragraphs: {paragraphs}.",
        *(f"- {sum(map(has, emails))} of {len(emails)} {habit}." for habit, has in _HABITS.items()),
    ]
