"""Reads times of the week, such as "before 10" or "Friday afternoons", from English text."""

import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta, tzinfo
from itertools import groupby

import numpy as np

from afterword.base.language.dates.vocabulary import MONTH, UNIT, WEEKDAY, number, weekday

# For each day from Monday on, whether each of its minutes is meant.
Week = np.ndarray
_DAY, _NOON = 1_440, 720
_NAMES = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_PARTS = {"morning": (0, _NOON), "lunch": (_NOON, 780), "afternoon": (_NOON, _DAY)}
_PARTS["evening"] = (1_020, _DAY)
_TO = r" ?(?:-|–|to|until|till|through|thru) ?"
_CLOCK = r"(?:noon|midday|\d\d?(?:[:.]\d\d)?(?: ?[ap]\.?m\b\.?)?)(?![\d%])"
_SPELLED = re.compile(r"(?i)\b(?:one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve)\b")
_NUMBER = r"\d\d?(?:st|nd|rd|th)?"
# These say for how long something holds, which is a fact's validity and no time of the week.
_DATES = re.compile(
    rf"(?i)(?:{WEEKDAY},? (?:the )?)?(?:\b{MONTH} {_NUMBER}(?:{_TO}{_NUMBER})?\b"
    rf"|(?<!before )(?<!after )\b{_NUMBER}{_TO}{_NUMBER} (?:of )?{MONTH}"
    rf"|\b{_NUMBER} (?:of )?{MONTH}|\d\d?(?:st|nd|rd|th)\b)"
    rf"|\d+[-/]\d+[-/]\d+|\d+/\d+|\d{{4}}|\d+[ -](?:{UNIT}|min)"
    rf"|(?<!on )(?<!every )\b{WEEKDAY}(?={_TO}(?:next|the|\d\d?(?:th| {MONTH})|{MONTH}))"
)
_TIMES = re.compile(
    rf"(?i)\b(?:(?P<first>{WEEKDAY})s?{_TO}(?P<last>{WEEKDAY})s?"
    rf"|(?:until|till|through|to|from|starting|after|before|back(?: on)?) (?:next )?{WEEKDAY}\b"
    rf"|(?P<day>{WEEKDAY})s?|(?P<weekend>weekends)"
    rf"|(?:between (?=\S+(?: [ap]m)? and)|from )?(?P<start>{_CLOCK})"
    rf"(?:{_TO}|(?<=[\dmn]) and (?=[\dnm]))(?P<end>{_CLOCK})"
    rf"|(?:before|until|till|earlier than|(?:start|arrive) at) "
    rf"(?:(?P<before>{_CLOCK})|(?P<early>lunch))"
    rf"|(?:after|from|past|later than|(?:leave|finish|stop) at) "
    rf"(?:(?P<after>{_CLOCK})|(?P<late>lunch))"
    rf"|at (?P<at>{_CLOCK})|(?P<part>{'|'.join(_PARTS)}))"
)
_EVERY = re.compile(rf"(?i)\b(?:every|each|always|never|{WEEKDAY}s|{WEEKDAY} \w+(?:ings|noons))\b")
_NOT_WEEKLY = re.compile(
    rf"(?i)\b(?:other|alternate|second|third) {WEEKDAY}|\bof (?:each|every|the) month"
)
_EXCEPT = re.compile(r"(?i)\b(?:except|apart from|other than|unless)\b")
_OTHERWISE = re.compile(r"(?i)\b(?:and|n?or)\b|[;.]")


def _minute(clock: str) -> int:
    """Give a time's minute of the day. With no "am" or "pm", 1 to 7 are in the afternoon."""
    if not (numbers := re.findall(r"\d+", clock)):
        return _NOON
    hour, minute, half = int(numbers[0]), int([*numbers, 0][1]), clock.lower()
    if "a" in half or "p" in half:
        hour = hour % 12 + 12 * ("p" in half)
    elif hour < 8 and not clock.startswith("0"):
        hour += 12
    return hour * 60 + minute


def _days(found: re.Match[str]) -> list[int]:
    if found["first"]:
        first, last = weekday(found["first"]), weekday(found["last"])
        return [(first + step) % 7 for step in range((last - first) % 7 + 1)]
    return [weekday(found["day"])] if found["day"] else [5, 6] * bool(found["weekend"])


def _minutes(found: re.Match[str]) -> tuple[int, int] | None:
    if found["start"]:
        start, end = _minute(found["start"]), _minute(found["end"])
        return (start - _NOON, end) if start >= max(end, _NOON) else (start, end)
    if found["before"] or found["early"]:
        return 0, _minute(found["before"] or "noon")
    if found["after"] or found["late"]:
        return _minute(found["after"] or "1"), _DAY
    if found["at"]:
        return _minute(found["at"]), _minute(found["at"]) + 60
    return _PARTS.get((found["part"] or "").lower())


def _named(text: str) -> Week | None:
    """Mark a text's times. Days narrow the hours beside them, unless "and" or "or" is between."""
    groups: list[tuple[list[int], list[tuple[int, int]]]] = []
    end, was_day, was_part = 0, False, False
    for found in _TIMES.finditer(text):
        days, minutes = _days(found), _minutes(found)
        if not (days or minutes):
            continue
        is_apart = bool(_OTHERWISE.search(text, end, found.start()))
        is_other = bool(days) != was_day
        if not groups or (is_other and (is_apart or all(groups[-1]))):
            groups.append(([], []))
        elif minutes and was_part and not (is_apart or found["part"]):
            groups[-1][1].pop()  # In "Friday afternoon from 2 to 4", the clock is what counts.
        groups[-1][0].extend(days)
        groups[-1][1].extend([minutes] if minutes else [])
        end, was_day, was_part = found.end(), bool(days), bool(found["part"])
    week = np.zeros((7, _DAY), bool)
    for days, spans in groups:
        for first, last in spans or [(0, _DAY)]:
            week[days or range(7), first:last] = True
    return week if week.any() else None


def read(text: str) -> Week | None:
    """Return the times that a text names, less its exceptions, or None if it names none."""
    text = _SPELLED.sub(lambda found: str(number(found[0].lower())), text[:1_000])
    main, _, rest = _EXCEPT.sub("\0", _DATES.sub("…", text)).partition("\0")
    week, excepted = _named(main), _named(rest)
    return week if excepted is None else ~excepted & (True if week is None else week)


def repeats(text: str) -> bool:
    return bool(_EVERY.search(text))


def is_beyond_a_week(text: str) -> bool:
    """Whether times repeat in a way that one week cannot hold, as "every other Friday" does."""
    return bool(_NOT_WEEKLY.search(text)) and read(text) is not None


def without_times(text: str) -> str:
    return _EXCEPT.sub("", _TIMES.sub("", _DATES.sub("", text)))


def _runs(minutes: np.ndarray) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(minutes, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def periods(week: Week, first: date, last: date, zone: tzinfo) -> Iterator[tuple[datetime, ...]]:
    """Yield the start and end of each of the week's times, from one day to another."""
    for day in (first + timedelta(days=n) for n in range((last - first).days + 1)):
        midnight = datetime.combine(day, time(), zone)
        for run in _runs(week[day.weekday()]):
            yield tuple(midnight + timedelta(minutes=one) for one in run)


def describe(week: Week) -> str:
    """Give the times in words, such as "Mon to Thu before 10:00; Fri all day"."""

    def hours(day: int) -> str:
        words = []
        for run in _runs(week[day]):
            start, end = (f"{one // 60:02}:{one % 60:02}" for one in run)
            early, late = run[0] == 0, run[1] == _DAY
            inner = f"before {end}" if early else f"after {start}" if late else f"{start}-{end}"
            words.append("all day" if early and late else inner)
        return " and ".join(words)

    parts = []
    for words, same in groupby(range(7), hours):
        days = [_NAMES[one] for one in same]
        span = "every day" if len(days) == 7 else " to ".join(dict.fromkeys([days[0], days[-1]]))
        parts += [f"{span} {words}".replace("every day all day", "at any time")] * bool(words)
    return "; ".join(parts)
