"""Rules for what the calendar names: dates, months, years, seasons and holidays."""

import re
from collections.abc import Callable
from datetime import date

from dateutil.easter import easter
from dateutil.relativedelta import TH, relativedelta

from afterword.base.language.dates import periods
from afterword.base.language.dates import vocabulary as v
from afterword.base.language.dates.periods import DAY, Clock, Period, containing, days, one_day
from afterword.base.language.dates.rules import (
    AFTER_PREPOSITION,
    MONTH,
    NO_NOUN,
    ON_WEEKDAY,
    TO,
    YEAR,
    Match,
    group,
    rule,
)

HOLIDAYS: dict[str, Callable[[int], Period]] = {
    "christmas eve": lambda year: days(year, 12, 24),
    "christmas day": lambda year: days(year, 12, 25),
    "christmas": lambda year: days(year, 12, 25),
    "new year's eve": lambda year: days(year, 12, 31),
    "new year's day": lambda year: days(year, 1, 1),
    "new year's": lambda year: days(year, 1, 1),
    "halloween": lambda year: days(year, 10, 31),
    "valentine's day": lambda year: days(year, 2, 14),
    "easter": lambda year: Period(easter(year) - 2 * DAY, easter(year) + 2 * DAY),
    "thanksgiving": lambda year: one_day(date(year, 11, 1) + relativedelta(weekday=TH(4))),
}
_SEASONS = {"spring": 3, "summer": 6, "autumn": 9, "fall": 9, "winter": 12}


def _yearly(match: Match, clock: Clock, in_year: Callable[[int], Period]) -> Period:
    """Place something that comes once a year, by "2027", "next year", "last" or nothing."""
    if year := group(match, "year"):
        return in_year(int(year))
    if which := group(match, "which"):
        return in_year(clock.today.year + v.step(which))
    relative = group(match, "relative")
    if not relative:
        return clock.nearest_year(in_year)
    direction = v.step(relative)
    found = Clock(clock.now, direction > 0 if direction else clock.future, clock.today)
    period = found.nearest_year(in_year)
    if direction and period.start <= clock.today < period.end:
        return in_year(period.start.year + direction)
    is_past = period.start.year < clock.today.year
    return in_year(clock.today.year) if is_past and not direction else period


@rule(rf"(?P<year>{v.YEAR})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?:T[\d:.]+Z?)?")
def _year_first(match: Match, clock: Clock) -> Period:
    return days(int(match["year"]), int(match["month"]), int(match["day"]))


@rule(
    rf"{ON_WEEKDAY}(?P<a>\d\d?)(?P<mark>[-/.])(?P<b>\d\d?)(?P=mark)(?P<y>{v.YEAR})",
    rf"{ON_WEEKDAY}(?P<a>\d\d?)(?P<mark>[-/])(?P<b>\d\d?)(?P=mark)(?P<y>\d\d)(?!-)",
    # No fraction has such parts.
    rf"(?!24/7)(?=\d\d?/[1-3]\d|[1-3]\d/0\d)(?!\d\d?/(?:1[026]|[23]0))(?P<a>\d\d?)(?P<mark>/)"
    rf"(?P<b>\d\d){NO_NOUN}",
    rf"{AFTER_PREPOSITION}(?!24/7)(?P<a>\d\d?)(?P<mark>/)(?P<b>\d\d?){NO_NOUN}",
)
def _numeric(match: Match, clock: Clock) -> Period:
    """3/4 is in March or in April, so it stands for all the days that it could mean."""
    a, b, year = int(match["a"]), int(match["b"]), group(match, "y")

    def reading(month: int, day: int) -> Period:
        if year:
            century = 0 if len(year) == 4 else 2000 if int(year) < 70 else 1900
            return days(century + int(year), month, day)
        return clock.nearest_year(lambda year: days(year, month, day))

    orders = [(b, a)] if match["mark"] == "." and b <= 12 else [(a, b), (b, a)]
    readings = [reading(month, day) for month, day in orders if month <= 12]
    return Period(min(one.start for one in readings), max(one.end for one in readings))


@rule(
    rf"{ON_WEEKDAY}(?P<month>{v.MONTH})(?:\.? ?|[-/])(?:the )?(?P<day>{v.DAY})"
    rf"(?:{TO}(?:the )?(?P<last>{v.DAY})(?! (?:of )?{v.MONTH}\b))?{YEAR}",
    rf"{ON_WEEKDAY}(?:the )?(?P<day>{v.DAY})(?:{TO}{ON_WEEKDAY}(?:the )?(?P<last>{v.DAY}))?"
    rf"(?: day|\.(?= {v.MONTH}))?[ -]?(?:of |in (?={v.RELATIVE}))?{MONTH}{YEAR}",
    rf"(?<=\bfrom )(?P<day>{v.DAY}){TO}(?P<month>{v.MONTH}) (?P<last>{v.DAY}){YEAR}",
    rf"(?P<year>{v.YEAR})[-/ ](?P<month>{v.MONTH})[-/ ](?P<day>\d\d?)",
    rf"{ON_WEEKDAY}the (?P<day>{v.ORDINAL})(?:{TO}(?:the )?(?P<last>{v.ORDINAL}))?{NO_NOUN}",
    rf"{v.WEEKDAY},? (?P<day>{v.ORDINAL}){NO_NOUN}",
)
def _days_of_month(match: Match, clock: Clock) -> Period:
    first = v.number(match["day"])
    last = v.number(group(match, "last")) if group(match, "last") else None
    if month := group(match, "month"):
        after = match.string[match.end() :]
        if match["month"] == "may" and re.match(r" (?:be|have|not|need)\b", after):
            raise ValueError("a verb")
        return _yearly(match, clock, lambda year: days(year, v.month(month), first, last))
    if which := group(match, "which_month"):
        start = containing(clock.today, "month", v.step(which)).start
        return days(start.year, start.month, first, last)
    if not re.search(r"\d", match[0]) and not re.match(v.WEEKDAY, match[0], re.I):
        # "The first" is seldom a date, unless a word of time leads to it.
        before = match.string[max(0, match.start() - 10) : match.start()]
        if not re.search(r"\b(?:on|until|till|through|since) $", before, re.I):
            raise ValueError("an ordinal")
    if (named := re.match(v.WEEKDAY, match[0], re.I)) and last is None:
        # "Friday the 15th" is in whichever near month has its 15th on a Friday.
        for step in (0, 1, -1) if clock.future else (0, -1, 1):
            day = containing(clock.today, "month", step).start + (first - 1) * DAY
            if (day.day, day.weekday()) == (first, v.weekday(named[0])):
                return one_day(day)
    return clock.nearest_month(lambda start: days(start.year, start.month, first, last))


@rule(
    rf"(?P<month>{v.MONTH}),? (?:of )?(?:(?P<year>{v.YEAR})|(?P<which>{v.RELATIVE}) year)",
    rf"(?P<relative>{v.RELATIVE}) (?!(?-i:may)\b)(?P<month>{v.MONTH})(?! \d)",
    rf"{AFTER_PREPOSITION}(?P<month>{v.MONTH})(?!['’]s| (?-i:[A-HJ-Z][a-z]))",
    rf"(?P<month>{v.MONTH})(?={TO}{v.MONTH}\b)",
    rf"(?P<year>{v.YEAR}),? (?!(?-i:may)\b)(?P<month>{v.MONTH})(?! \d){NO_NOUN}",
)
def _month(match: Match, clock: Clock) -> Period:
    return _yearly(match, clock, lambda year: periods.months(year, v.month(match["month"])))


@rule(
    rf"(?P<year>{v.YEAR})[-/](?P<month>\d\d?)(?![-.]?\d)",
    rf"(?<!\d-)(?P<month>\d\d?)[-/](?P<year>{v.YEAR})",
)
def _numeric_month(match: Match, clock: Clock) -> Period:
    return periods.months(int(match["year"]), int(match["month"]))


@rule(rf"(?:calendar )?week (?P<week>\d\d?){YEAR}(?! of)")
def _numbered_week(match: Match, clock: Clock) -> Period:
    def in_year(year: int) -> Period:
        return containing(date.fromisocalendar(year, int(match["week"]), 1), "week")

    # "Week 3" of a course is no date, and nothing but its form can tell.
    if not (match["year"] or match[0].lower().startswith("calendar")):
        raise ValueError("not certainly a calendar week")
    return _yearly(match, clock, in_year)


@rule(rf"h(?P<half>[12]) (?P<year>{v.YEAR})", rf"(?P<year>{v.YEAR}) ?h(?P<half>[12])")
def _half_year(match: Match, clock: Clock) -> Period:
    return periods.months(int(match["year"]), 6 * int(match["half"]) - 5, 6)


@rule(rf"{AFTER_PREPOSITION}(?:the year )?(?P<year>{v.YEAR})(?![.,:]\d)")
def _year(match: Match, clock: Clock) -> Period:
    return periods.months(int(match["year"]), 1, 12)


@rule(
    rf"q(?P<quarter>[1-4]){YEAR}",
    rf"(?P<year>{v.YEAR})[ -]?q(?P<quarter>[1-4])",
    rf"(?:the )?(?P<quarter>1st|2nd|3rd|4th|first|second|third|fourth) quarter{YEAR}",
)
def _quarter(match: Match, clock: Clock) -> Period:
    month = 3 * v.number(match["quarter"]) - 2
    return _yearly(match, clock, lambda year: periods.months(year, month, 3))


@rule(
    rf"(?P<relative>{v.RELATIVE}) (?P<season>{v.SEASON})",
    rf"(?:the )?(?P<season>{v.SEASON}) (?:of )?(?P<year>{v.YEAR})",
    rf"(?:{AFTER_PREPOSITION}|(?<=\bover )|(?<=\bfor ))(?:the )?(?P<season>{v.SEASON}){NO_NOUN}",
)
def _season(match: Match, clock: Clock) -> Period:
    """Resolve a season as three whole months, as in the northern hemisphere."""
    month = _SEASONS[match["season"].lower()]
    period = _yearly(match, clock, lambda year: periods.months(year, month, 3))
    return Period(period.start, period.end, slack=21)


@rule(
    rf"(?:(?P<relative>{v.RELATIVE}) |{AFTER_PREPOSITION}|(?<=\bover )|(?<=\bat ))"
    rf"(?P<holiday>{'|'.join(HOLIDAYS)})(?: (?P<year>{v.YEAR}))?"
)
def _holiday(match: Match, clock: Clock) -> Period:
    return _yearly(match, clock, HOLIDAYS[match["holiday"].lower()])
