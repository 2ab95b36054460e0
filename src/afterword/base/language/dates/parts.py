"""Words before a period that pick a part of it, or a day near it: "the end of", "a week from"."""

import re
from collections.abc import Callable

from dateutil.relativedelta import relativedelta

from afterword.base.language.dates import periods
from afterword.base.language.dates import vocabulary as v
from afterword.base.language.dates.periods import DAY, Clock, Period, containing, one_day

Narrower = Callable[[re.Match[str], Period, Clock], Period]


def _third(match: re.Match[str], whole: Period, clock: Clock) -> Period:
    length = (whole.end - whole.start).days
    if length < 3:
        return whole
    word, third = match["part"].lower(), -(-length // 3) * DAY
    if word in ("earlier", "later") and whole.start <= clock.today < whole.end:
        if word == "earlier":
            return Period(whole.start, clock.today + DAY)
        return Period(clock.today, whole.end)
    if word in ("early", "late"):
        middle = whole.start + (relativedelta(months=6) if length > 360 else length // 2 * DAY)
        if word == "early":
            return Period(whole.start, middle, whole.slack)
        return Period(middle, whole.end, whole.slack)
    if word.startswith(("earl", "start", "beginning")):
        return Period(whole.start, whole.start + third, whole.slack)
    if word.startswith("mid"):
        margin = length // 3 * DAY
        return Period(whole.start + margin, whole.end - margin, whole.slack)
    return Period(whole.end - third, whole.end, whole.slack)


def _rest(match: re.Match[str], whole: Period, clock: Clock) -> Period:
    return Period(clock.today, whole.end) if whole.start <= clock.today < whole.end else whole


def _nth(match: re.Match[str], whole: Period, clock: Clock) -> Period:
    """Resolve a part of a period, such as "the first week of" or "the last Friday in"."""
    what = match["what"].lower()
    place = -1 if match["nth"].lower() in ("last", "final") else v.number(match["nth"]) - 1
    every = [whole.start + offset * DAY for offset in range((whole.end - whole.start).days)]
    if what == "half":
        half = len(every) // 2
        middle = every[half].replace(day=1) if half > 180 else every[half]
        options = [Period(whole.start, middle), Period(middle, whole.end)]
    elif what in ("week", "weekend"):
        # A week belongs to the month that holds its Thursday.
        marker = 3 if what == "week" else 5
        options = [containing(day, what) for day in every if day.weekday() == marker]
    elif what in ("day", "month", "quarter"):
        options = list(dict.fromkeys(containing(day, what) for day in every))
    else:
        options = [one_day(day) for day in every if day.weekday() == v.weekday(what)]
    if not options or place >= len(options):
        raise ValueError("the period has no such part")
    return options[place]


def _around(match: re.Match[str], whole: Period, clock: Clock) -> Period:
    unit, side = match["unit"].lower(), match["side"].lower()
    if side == "of":
        return whole if (whole.end - whole.start).days > 7 else containing(whole.start, unit)
    edge, direction = (whole.start, -1) if side == "before" else (whole.end - DAY, 1)
    if unit == "weekend" and side == "after" and edge.weekday() < 5:
        return containing(edge, unit)
    if unit in ("day", "weekend", "week", "month"):
        return containing(edge, unit, direction)
    return one_day(periods.next_weekday(edge, v.weekday(unit), direction))


def _week_from(match: re.Match[str], whole: Period, clock: Clock) -> Period:
    return Period(whole.start, whole.start + 7 * DAY)


def _offset(match: re.Match[str], whole: Period, clock: Clock) -> Period:
    before = match["side"].lower() == "before"
    edge = whole.start if before else whole.end - DAY
    count = v.number(match["count"]) * (-1 if before else 1)
    return one_day(periods.shifted(edge, count, match["unit"]))


_PARTS: list[tuple[re.Pattern[str], Narrower]] = [
    (re.compile(rf"\b(?:{pattern})$", re.I), narrow)
    for pattern, narrow in (
        (
            rf"(?:the )?(?P<nth>{v.ORDINAL}|last|final) "
            rf"(?P<what>day|weekend|week|month|quarter|half|{v.WEEKDAY}) (?:of|in) ",
            _nth,
        ),
        (r"(?:the )?(?P<part>start|beginning|middle|end) of ", _third),
        (r"(?P<part>early|earlier|late|later|mid)(?: in | |-)", _third),
        (r"(?:the )?(?:rest|remainder|whole) of ", _rest),
        (rf"the (?P<unit>day|weekend|week|month|{v.WEEKDAY}) (?P<side>of|before|after) ", _around),
        (r"(?P<unit>weekend|week) (?P<side>of) ", _around),
        (r"(?:(?:the )?week (?:starting|beginning|commencing)(?: on)?|w/c) ", _week_from),
        # "For two weeks from Monday" is a length, which the phrase reads.
        (
            rf"(?<!for )(?<!for a )(?P<count>{v.NUMBER}) (?P<unit>{v.UNIT}) "
            r"(?P<side>from|after|before) ",
            _offset,
        ),
    )
]


def narrowed(before: str, whole: Period, clock: Clock) -> tuple[int, Period]:
    """Apply the words at the end of `before`. Returns how many characters they take."""
    for pattern, narrow in _PARTS:
        if match := pattern.search(before):
            more, period = narrowed(before[: match.start()], narrow(match, whole, clock), clock)
            return more + len(match[0]), period
    return 0, whole
