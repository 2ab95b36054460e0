"""Rules for what is named from today: "tomorrow", "next Friday", "two weeks ago"."""

import re

from afterword.base.language.dates import periods
from afterword.base.language.dates import vocabulary as v
from afterword.base.language.dates.periods import DAY, Clock, Period, containing, one_day
from afterword.base.language.dates.rules import TO, Match, group, rule


@rule(rf"(?P<count>{v.NUMBER}) (?P<weekday>{v.WEEKDAY})s (?:from now|(?P<ago>ago))")
def _counted_weekday(match: Match, clock: Clock) -> Period:
    direction = -1 if match["ago"] else 1
    first = periods.next_weekday(clock.today, v.weekday(match["weekday"]), direction)
    return one_day(first + direction * 7 * (v.number(match["count"]) - 1) * DAY)


@rule(
    rf"(?P<week>{v.RELATIVE}) week,? (?:from |between )?"
    rf"(?P<first>{v.WEEKDAY}){TO}(?P<last>{v.WEEKDAY})",
    rf"(?:from |between )?(?P<first>{v.WEEKDAY}){TO}(?P<last>{v.WEEKDAY}),? "
    rf"(?P<week>{v.RELATIVE}) week",
)
def _days_of_week(match: Match, clock: Clock) -> Period:
    monday = containing(clock.today, "week", v.step(match["week"])).start
    first, last = v.weekday(match["first"]), v.weekday(match["last"])
    if last < first:
        raise ValueError("the range leaves the week")
    return Period(monday + first * DAY, monday + (last + 1) * DAY)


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
    wanted, relative = v.weekday(match["weekday"]), group(match, "relative")
    week = group(match, "week") or (relative if relative in ("next", "last") else "")
    if week:
        return one_day(containing(clock.today, "week", v.step(week)).start + wanted * DAY)
    near = clock.today if relative else clock.near
    if relative == "this" and wanted == near.weekday():
        return one_day(near)
    is_ahead = clock.future if relative in ("", "this") else v.step(relative) > 0
    return one_day(periods.next_weekday(near, wanted, 1 if is_ahead else -1))


@rule(
    rf"(?:the )?(?P<relative>{v.RELATIVE}) (?P<unit>weekend|week|month|quarter|year)(?! of\b)",
    r"(?:the )?(?P<unit>weekend|week|month|year) (?P<twice>after next|before last)",
    r"(?:(?:(?<=\bfor )|(?<=\bend of )|(?<=\brest of )|(?<=\bremainder of )"
    r"|(?<=\bearlier in )|(?<=\blater in ))(?:the |my )?|all )"
    r"(?P<unit>day|week|month|quarter|year)"
    r"(?! (?:of|after|before|starting|beginning|commencing)\b)",
    r"my (?P<unit>day|weekend|week)(?= looks? like| going|\?|$)",
    r"the (?P<unit>weekend)(?! (?:of|after|before)\b)",
    r"(?P<unit>week|month|quarter|year)(?=[- ]end\b)[- ]end",
)
def _calendar_unit(match: Match, clock: Clock) -> Period:
    unit, relative = match["unit"].lower(), group(match, "relative")
    steps = v.step(relative) if relative else 0
    if twice := group(match, "twice"):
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
    direction = v.step(group(match, "relative") or "next") or (1 if clock.future else -1)
    return _from_today(clock, direction * v.number(group(match, "count")), match["unit"])


@rule(
    rf"(?P<count>{v.NUMBER}) (?P<unit>{v.UNIT}) (?:(?P<ago>ago|back)|from now)",
    rf"in (?:about |around )?(?P<count>{v.NUMBER}) (?P<unit>{v.UNIT})(?:'? time)?(?! ago| from)",
)
def _distance(match: Match, clock: Clock) -> Period:
    if match[0].lower().startswith("in ") and not clock.future:
        raise ValueError("how long something took")
    count = v.number(match["count"]) * (-1 if group(match, "ago") else 1)
    day = periods.shifted(clock.now, count, match["unit"])
    return Period(day, day + DAY, periods.slack_of(match["unit"]))


@rule(
    r"(?:(?<=\bfrom )|(?<=\bstarting )|(?<=\bbetween )|(?<=\bas of )|(?<=\band ))now"
    r"(?= ?(?:[^\w\s]|$)| (?:on|onwards?|until|till|to|through|and)\b)"
)
def _now(match: Match, clock: Clock) -> Period:
    return one_day(clock.today)
