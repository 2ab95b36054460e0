"""Periods of whole days, and the arithmetic that places them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from dateutil.relativedelta import relativedelta

DAY = timedelta(days=1)
_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}


@dataclass(frozen=True, slots=True)
class Period:
    start: date
    end: date  # the day after the last
    # Days that the speaker may be off by, as in "three weeks ago".
    slack: int = 0


@dataclass(frozen=True, slots=True)
class Clock:
    """When the words were said, and which "Friday" or "March" they would mean."""

    now: datetime
    future: bool
    # A bare "Friday" is placed near this day: the other end of its range, or else today.
    near: date

    @property
    def today(self) -> date:
        return self.now.date()

    def nearest_year(self, in_year: Callable[[int], Period]) -> Period:
        """Return the occurrence that is under way, or else the next or the last one."""
        years = range(self.near.year - 1, self.near.year + 9)
        if not self.future:
            years = range(self.near.year, self.near.year - 9, -1)
        return self._first_of(in_year, years)

    def nearest_month(self, in_month: Callable[[date], Period]) -> Period:
        first, direction = self.near.replace(day=1), 1 if self.future else -1
        steps = range(0, 4 * direction, direction)
        return self._first_of(lambda step: in_month(first + relativedelta(months=step)), steps)

    def _first_of(self, make: Callable[[int], Period], values: range) -> Period:
        for value in values:
            # February 29 and the 31st do not exist every time.
            with suppress(ValueError):
                period = make(value)
                if period.end > self.near if self.future else period.start <= self.near:
                    return period
        raise ValueError("no such day")


def one_day(day: date) -> Period:
    return Period(day, day + DAY)


def days(year: int, month: int, first: int, last: int | None = None) -> Period:
    if last is not None and last < first:
        raise ValueError("the range runs backwards")
    return Period(date(year, month, first), date(year, month, last or first) + DAY)


def months(year: int, month: int, count: int = 1) -> Period:
    start = date(year, month, 1)
    return Period(start, start + relativedelta(months=count))


def containing(day: date, unit: str, steps: int = 0) -> Period:
    """Return the week, weekend, month, quarter or year of a day, or one some steps from it."""
    if unit == "day":
        return one_day(day + steps * DAY)
    if unit in _MONTHS_IN:
        size = _MONTHS_IN[unit]
        first = date(day.year, day.month - (day.month - 1) % size, 1)
        first += relativedelta(months=size * steps)
        return months(first.year, first.month, size)
    monday = day + (7 * steps - day.weekday()) * DAY
    return Period(monday + (5 * DAY if unit == "weekend" else 0 * DAY), monday + 7 * DAY)


def next_weekday(day: date, weekday: int, direction: int) -> date:
    """Return the nearest such weekday after a day, or before it if `direction` is -1."""
    return day + direction * ((direction * (weekday - day.weekday()) - 1) % 7 + 1) * DAY


def shifted(start: date, count: int, unit: str) -> date:
    """Return the day that is some units from a moment, or from the beginning of a day."""
    moment = start if isinstance(start, datetime) else datetime.combine(start, time())
    unit = unit.lower().removesuffix("s")
    if unit in _MONTHS_IN:
        return moment.date() + relativedelta(months=count * _MONTHS_IN[unit])
    if unit == "hour":
        return (moment + timedelta(hours=count)).date()
    if " " in unit:
        return _working_days_on(moment.date(), count)
    return moment.date() + count * {"week": 7, "fortnight": 14}.get(unit, 1) * DAY


def _working_days_on(day: date, count: int) -> date:
    direction = DAY if count > 0 else -DAY
    for _ in range(abs(count)):
        day += direction
        while day.weekday() > 4:
            day += direction
    return day


def slack_of(unit: str) -> int:
    halves = {"week": 3, "fortnight": 4, "month": 15, "quarter": 45, "year": 180}
    return halves.get(unit.lower().removesuffix("s"), 0)
