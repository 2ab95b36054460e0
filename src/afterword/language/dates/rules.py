"""One rule for each way to name a day or a period. A ValueError means that no such day exists."""

import re
from collections.abc import Callable
from datetime import date

from dateutil.easter import easter
from dateutil.relativedelta import TH, relativedelta

from afterword.language.dates import periods
from afterword.language.dates import vocabulary as v
from afterword.language.dates.periods import DAY, Clock, Period, containing, days, one_day

Match = re.Match[str]
Resolver = Callable[[Match, Clock], Period]
RULES: list[tuple[re.Pattern[str], Resolver]] = []

_ON_WEEKDAY = rf"(?:{v.WEEKDAY},? )?"
_YEAR = rf"(?:,? ?(?:of |in )?(?:(?P<year>{v.YEAR})|(?P<which>{v.RELATIVE}) year))?"
_MONTH = rf"(?:(?P<month>{v.MONTH})|(?:the )?(?P<which_month>{v.RELATIVE}) month)"
_TO = rf"(?: ?{v.DASH} ?| (?:{v.THROUGH}|and) )"
# What may follow "the 5th" if it is a date, unlike in "the 5th floor".
_NO_NOUN = (
    r"(?= ?(?:[^\w\s]|$)| (?:at|and|or|to|until|till|through|for|because|so|but|when|i|we|in|on"
    r"|onwards?|inclusive|due|with)\b)"
)
# Bare months, years and fractions are dates only after one of these words.
_AFTER_PREPOSITION = (
    "(?:"
    + "|".join(
        rf"(?<=\b{word})"
        for word in (
            *("in ", "on ", "of ", "until ", "till ", "til ", "through ", "thru ", "throughout "),
            *("since ", "from ", "during ", "before ", "after ", "by ", "between ", "starting "),
            *("beginning ", "effective ", "early ", "late ", "mid ", "mid-", "all ", "expires "),
        )
    )
    + ")"
)
_HOLIDAYS: dict[str, Callable[[int], Period]] = {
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


def rule(*patterns: str) -> Callable[[Resolver], Resolver]:
    def register(resolve: Resolver) -> Resolver:
        for pattern in patterns:
            RULES.append((re.compile(rf"(?<![\w/@#$€£.])(?:{pattern})(?![\w/@])", re.I), resolve))
        return resolve

    return register


def _group(match: Match, name: str) -> str:
    return (match.groupdict().get(name) or "").lower()


def _yearly(match: Match, clock: Clock, in_year: Callable[[int], Period]) -> Period:
    """Place something that comes once a year, by "2027", "next year", "last" or nothing."""
    if year := _group(match, "year"):
        return in_year(int(year))
    if which := _group(match, "which"):
        return in_year(clock.today.year + v.step(which))
    relative = _group(match, "relative")
    if not relative:
        return clock.nearest_year(in_year)
    direction = v.step(relative)
    found = Clock(clock.now, direction > 0 if direction else clock.future, clock.today)
    period = found.nearest_year(in_year)
    if direction and period.start <= clock.today < period.end:
        return in_year(period.start.year + direction)
    return (
        period if direction or period.start.year >= clock.today.year else in_year(clock.today.year)
    )


@rule(rf"(?P<year>{v.YEAR})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?:T[\d:.]+Z?)?")
def _year_first(match: Match, clock: Clock) -> Period:
    return days(int(match["year"]), int(match["month"]), int(match["day"]))


@rule(
    rf"{_ON_WEEKDAY}(?P<a>\d\d?)(?P<mark>[-/.])(?P<b>\d\d?)(?P=mark)(?P<y>{v.YEAR})",
    rf"{_ON_WEEKDAY}(?P<a>\d\d?)(?P<mark>/)(?P<b>\d\d?)/(?P<y>\d\d)",
    rf"{_AFTER_PREPOSITION}(?!24/7)(?P<a>\d\d?)(?P<mark>/)(?P<b>\d\d?){_NO_NOUN}",
)
def _numeric(match: Match, clock: Clock) -> Period:
    """3/4 is in March or in April, so it stands for all the days that it could mean."""
    a, b, year = int(match["a"]), int(match["b"]), _group(match, "y")

    def reading(month: int, day: int) -> Period:
        if year:
            return days(int(year) + (2000 if len(year) == 2 else 0), month, day)
        return clock.nearest_year(lambda year: days(year, month, day))

    orders = [(b, a)] if match["mark"] == "." and b <= 12 else [(a, b), (b, a)]
    readings = [reading(month, day) for month, day in orders if month <= 12]
    return Period(min(one.start for one in readings), max(one.end for one in readings))


@rule(
    rf"{_ON_WEEKDAY}(?P<month>{v.MONTH}) ?(?:the )?(?P<day>{v.DAY})"
    rf"(?:{_TO}(?:the )?(?P<last>{v.DAY})(?! (?:of )?{v.MONTH}\b))?{_YEAR}",
    rf"{_ON_WEEKDAY}(?:the )?(?P<day>{v.DAY})(?:{_TO}{_ON_WEEKDAY}(?:the )?(?P<last>{v.DAY}))?"
    rf"(?: day)?[ -]?(?:of )?{_MONTH}{_YEAR}",
    rf"{_ON_WEEKDAY}the (?P<day>{v.ORDINAL})(?:{_TO}(?:the )?(?P<last>{v.ORDINAL}))?{_NO_NOUN}",
    rf"{v.WEEKDAY},? (?P<day>{v.ORDINAL}){_NO_NOUN}",
)
def _days_of_month(match: Match, clock: Clock) -> Period:
    first = v.number(match["day"])
    last = v.number(_group(match, "last")) if _group(match, "last") else None
    if month := _group(match, "month"):
        if match["month"] == "may" and re.match(
            r" (?:be|have|not|need)\b", match.string[match.end() :]
        ):
            raise ValueError("a verb")
        return _yearly(match, clock, lambda year: days(year, v.month(month), first, last))
    if which := _group(match, "which_month"):
        start = containing(clock.today, "month", v.step(which)).start
        return days(start.year, start.month, first, last)
    if not re.search(r"\d", match[0]) and not re.match(v.WEEKDAY, match[0], re.I):
        # "The first" is seldom a date, unless a word of time leads to it.
        before = match.string[max(0, match.start() - 10) : match.start()]
        if not re.search(r"\b(?:on|until|till|through|since) $", before, re.I):
            raise ValueError("an ordinal")
    return clock.nearest_month(lambda start: days(start.year, start.month, first, last))


@rule(
    rf"(?P<month>{v.MONTH}),? (?:of )?(?:(?P<year>{v.YEAR})|(?P<which>{v.RELATIVE}) year)",
    rf"(?P<relative>{v.RELATIVE}) (?!(?-i:may)\b)(?P<month>{v.MONTH})(?! \d)",
    rf"{_AFTER_PREPOSITION}(?P<month>{v.MONTH})(?!['’]s| (?-i:[A-HJ-Z][a-z]))",
    rf"(?P<month>{v.MONTH})(?={_TO}{v.MONTH}\b)",
)
def _month(match: Match, clock: Clock) -> Period:
    return _yearly(match, clock, lambda year: periods.months(year, v.month(match["month"])))


@rule(rf"{_AFTER_PREPOSITION}(?:the year )?(?P<year>{v.YEAR})(?![.,:]\d)")
def _year(match: Match, clock: Clock) -> Period:
    return periods.months(int(match["year"]), 1, 12)


@rule(
    rf"q(?P<quarter>[1-4]){_YEAR}",
    rf"(?:the )?(?P<quarter>1st|2nd|3rd|4th|first|second|third|fourth) quarter{_YEAR}",
)
def _quarter(match: Match, clock: Clock) -> Period:
    month = 3 * v.number(match["quarter"]) - 2
    return _yearly(match, clock, lambda year: periods.months(year, month, 3))


@rule(
    rf"(?P<relative>{v.RELATIVE}) (?P<season>{v.SEASON})",
    rf"(?:the )?(?P<season>{v.SEASON}) (?:of )?(?P<year>{v.YEAR})",
    rf"(?:{_AFTER_PREPOSITION}|(?<=\bover )|(?<=\bfor ))(?:the )?(?P<season>{v.SEASON}){_NO_NOUN}",
)
def _season(match: Match, clock: Clock) -> Period:
    """The seasons of the northern hemisphere, by whole months."""
    month = _SEASONS[match["season"].lower()]
    period = _yearly(match, clock, lambda year: periods.months(year, month, 3))
    return Period(period.start, period.end, slack=21)


@rule(
    rf"(?:(?P<relative>{v.RELATIVE}) |{_AFTER_PREPOSITION}|(?<=\bover )|(?<=\bat ))"
    rf"(?P<holiday>{'|'.join(_HOLIDAYS)})(?: (?P<year>{v.YEAR}))?"
)
def _holiday(match: Match, clock: Clock) -> Period:
    return _yearly(match, clock, _HOLIDAYS[match["holiday"].lower()])


@rule(
    rf"today|tonight|this {v.DAY_PART}|last night"
    rf"|(?:(?:the )?day (?:after|before) )?(?:tomorrow|tmrw?|yesterday)(?: {v.DAY_PART})?"
)
def _near_day(match: Match, clock: Clock) -> Period:
    said = match[0].lower()
    distance = 2 if "day " in said and said.startswith(("the", "day")) else 1
    if "yesterday" in said or "last" in said:
        return one_day(clock.today - distance * DAY)
    return one_day(clock.today + (distance if re.search("tomorrow|tmr", said) else 0) * DAY)


@rule(
    rf"(?:(?:the )?(?P<relative>{v.RELATIVE}) )?(?P<weekday>{v.WEEKDAY})(?: {v.DAY_PART})?",
    rf"(?P<weekday>{v.WEEKDAY})(?: {v.DAY_PART})?,? (?:of )?(?P<week>{v.RELATIVE}) week",
    rf"(?P<week>{v.RELATIVE}) week,? (?:on )?(?P<weekday>{v.WEEKDAY})",
)
def _weekday(match: Match, clock: Clock) -> Period:
    wanted, relative = v.weekday(match["weekday"]), _group(match, "relative")
    week = _group(match, "week") or (relative if relative in ("next", "last") else "")
    if week:
        return one_day(containing(clock.today, "week", v.step(week)).start + wanted * DAY)
    near = clock.today if relative else clock.near
    if relative == "this" and wanted == near.weekday():
        return one_day(near)
    if v.step(relative) > 0 if relative not in ("", "this") else clock.future:
        return one_day(near + ((wanted - near.weekday() - 1) % 7 + 1) * DAY)
    return one_day(near - ((near.weekday() - wanted - 1) % 7 + 1) * DAY)


@rule(
    rf"(?:the )?(?P<relative>{v.RELATIVE}) (?P<unit>weekend|week|month|quarter|year)(?! of\b)",
    r"(?:the )?(?P<unit>weekend|week|month|year) (?P<twice>after next|before last)",
    r"(?:(?:(?<=\bfor )|(?<=\bend of )|(?<=\brest of )|(?<=\bremainder of ))(?:the )?|all )"
    r"(?P<unit>day|week|month|quarter|year)(?! (?:of|after|before)\b)",
    r"the (?P<unit>weekend)(?! (?:of|after|before)\b)",
    r"(?P<unit>week|month|quarter|year)(?=[- ]end\b)[- ]end",
)
def _calendar_unit(match: Match, clock: Clock) -> Period:
    unit, relative = match["unit"].lower(), _group(match, "relative")
    steps = v.step(relative) if relative else 0
    if twice := _group(match, "twice"):
        steps = 2 if "next" in twice else -2
    elif unit == "weekend":
        if "coming" in relative and clock.today.weekday() < 5:
            steps = 0
        elif not steps and not clock.future and clock.today.weekday() < 5:
            steps = -1
    elif steps and (relative == "past" or match[0].lower().startswith("the ")):
        # "The next month" and "the past year" count from today; "next month" is the calendar's.
        return _from_today(clock, steps, unit)
    return containing(clock.today, unit, steps)


def _from_today(clock: Clock, count: int, unit: str) -> Period:
    other = periods.shifted(clock.now, count, unit)
    return Period(min(other, clock.today), max(other, clock.today) + DAY)


@rule(
    rf"(?:the )?(?P<relative>{v.RELATIVE}) (?P<count>{v.NUMBER}) (?P<unit>{v.UNIT})",
    rf"(?:the )?(?P<relative>{v.RELATIVE}) (?P<unit>hour|fortnight)",
    rf"(?<=\bwithin )(?P<count>{v.NUMBER}) (?P<unit>{v.UNIT})",
)
def _stretch(match: Match, clock: Clock) -> Period:
    direction = v.step(_group(match, "relative") or "next") or (1 if clock.future else -1)
    return _from_today(clock, direction * v.number(_group(match, "count")), match["unit"])


@rule(
    rf"(?P<count>{v.NUMBER}) (?P<unit>{v.UNIT}) (?:(?P<ago>ago|back)|from now)",
    rf"in (?:about |around )?(?P<count>{v.NUMBER}) (?P<unit>{v.UNIT})(?:'? time)?(?! ago| from)",
)
def _distance(match: Match, clock: Clock) -> Period:
    if match[0].lower().startswith("in ") and not clock.future:
        raise ValueError("how long something took")
    count = v.number(match["count"]) * (-1 if _group(match, "ago") else 1)
    day = periods.shifted(clock.now, count, match["unit"])
    return Period(day, day + DAY, periods.slack_of(match["unit"]))


@rule(r"(?:(?<=\bfrom )|(?<=\bstarting )|(?<=\bbetween )|(?<=\bas of ))now")
def _now(match: Match, clock: Clock) -> Period:
    return one_day(clock.today)
