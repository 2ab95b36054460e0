"""Reads and writes iCalendar data: its events, and the times that they take."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any

import icalendar
import recurring_ical_events

from afterword.base.files import to_utf8
from afterword.mail.errors import MailError
from afterword.mail.invitations import UNREADABLE, address_of, has_unknown_zone, moment

# All-day and floating times are in the owner's zone, so a search adds a day on either side.
MARGIN = timedelta(days=1)
_EXTRA_DATES = re.compile(rb"(?im)^((?:RDATE|EXDATE)(?:;[^:\n]*)?:)(.*)$")
_LOOSE_DATE = re.compile(rb"(\d{4})-?(\d\d)-?(\d\d)(?:Z|(T\d\d):?(\d\d)(?::?(\d\d))?(Z?))?")


@dataclass(frozen=True, slots=True, order=True)
class Busy:
    """A busy period. Its times are in UTC, so that they compare across a change of the clocks."""

    start: datetime
    end: datetime
    why: str
    uid: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class Occurrence:
    start: datetime
    end: datetime
    event: Any
    is_in_series: bool


@contextmanager
def reading() -> Iterator[None]:
    """Refuse data that cannot be read whole, because a skipped event would look like free time."""
    try:
        yield
    except UNREADABLE as error:
        raise MailError(f"The calendar cannot be read: {str(error)[:300]}") from error


def parse(data: bytes) -> list[Any]:
    lines = re.sub(rb"\n[ \t]", b"", re.sub(rb"\r\n?", b"\n", to_utf8(data)))
    lines = b"\n".join(line.rstrip(b" \t") for line in lines.split(b"\n"))
    with reading():
        lines = _EXTRA_DATES.sub(_with_plain_dates, lines)
        calendars: list[Any] = icalendar.Calendar.from_ical(lines.strip(), multiple=True)
        is_whole = len(calendars) == len(re.findall(rb"(?im)^BEGIN:VCALENDAR", lines))
        if not (calendars and is_whole) or any(one.name != "VCALENDAR" for one in calendars):
            raise ValueError("it has no complete VCALENDAR")
    return calendars


def _with_plain_dates(line: re.Match[bytes]) -> bytes:
    """Respell dates whose meaning is clear, such as a time with no seconds or a trailing comma."""

    def plain(found: re.Match[bytes]) -> bytes:
        year, month, day, hour, minute, second, zone = found.groups()
        return year + month + day + (hour + minute + (second or b"00") + zone if hour else b"")

    values = (_LOOSE_DATE.sub(plain, one.strip()) for one in line[2].split(b","))
    return line[1] + b",".join(filter(None, values))


def occurrences(calendar: Any, start: datetime, end: datetime, zone: tzinfo) -> list[Occurrence]:
    found, series = [], set()
    with reading():
        for event in calendar.walk("VEVENT"):
            _check(event)
            _time_extra_days(event)
            if any(name in event for name in ("RRULE", "RDATE", "RECURRENCE-ID")):
                series.add(event.get("UID"))
        for event in recurring_ical_events.of(calendar).between(start - MARGIN, end + MARGIN):
            first, last = (event[one].dt for one in ("DTSTART", "DTEND"))
            if first == last and not isinstance(first, datetime):
                last += timedelta(days=1)
            first, last = (moment(one, zone).astimezone(UTC) for one in (first, last))
            found.append(Occurrence(first, last, event, event.get("UID") in series))
    return [one for one in found if start < one.end and one.start < min(one.end, end)]


def _time_extra_days(event: Any) -> None:
    """Give an RDATE that is only a day the event's time. At midnight, that time would look free."""
    if isinstance(start := event["DTSTART"].dt, datetime):
        for one in (one for dates in _values(event, "RDATE") for one in dates.dts):
            if type(one.dt) is date:
                one.dt = datetime.combine(one.dt, start.timetz())


def _values(component: Any, name: str) -> list[Any]:
    found = component.get(name, [])
    return found if isinstance(found, list) else [found]


def _check(event: Any) -> None:
    about = f"the event {str(event.get('SUMMARY', event.get('UID')))!r}"
    for name, cause in event.errors:
        if name in ("DTSTART", "DTEND", "DURATION", "RRULE", "RDATE"):
            raise ValueError(f"{about} has a bad {name}: {cause}")
    if (start := event.get("DTSTART")) is None:
        raise ValueError(f"{about} has no start")
    if has_unknown_zone(start):
        raise ValueError(f"{about} is in the unknown time zone {start.params['TZID']!r}")


def busy_in(data: bytes, start: datetime, end: datetime, zone: tzinfo, *owner: str) -> list[Busy]:
    """List the busy periods in iCalendar data between two times. `owner` is their addresses."""
    found, why = [], "an event in the calendar"
    for calendar in parse(data):
        for one in occurrences(calendar, start, end, zone):
            is_free = str(one.event.get("TRANSP")).upper() == "TRANSPARENT"
            if not is_free and is_attended(one.event, owner):
                found.append(Busy(one.start, one.end, why, str(one.event.get("UID", ""))))
        with reading():
            for block in calendar.walk("VFREEBUSY"):
                for period in _values(block, "FREEBUSY"):
                    span = (moment(at, zone).astimezone(UTC) for at in (period.start, period.end))
                    if period.params.get("FBTYPE") != "FREE":
                        found.append(Busy(next(span), next(span), why))
    return sorted(one for one in found if start < one.end and one.start < min(one.end, end))


def is_attended(event: Any, owner: tuple[str, ...]) -> bool:
    has_declined = any(
        address_of(one) in owner and one.params.get("PARTSTAT") == "DECLINED"
        for one in event.attendees
    )
    return not has_declined and str(event.get("STATUS")).upper() != "CANCELLED"


def to_ical(components: Iterable[Any], method: str | None = None) -> bytes:
    calendar = icalendar.Calendar()
    calendar.add("PRODID", "-//Afterword//Mail//EN")
    calendar.add("VERSION", "2.0")
    if method:
        calendar.add("METHOD", method)
    for one in components:
        calendar.add_component(one)
    return bytes(calendar.to_ical())


def components_of(uid: str, data: bytes) -> list[Any]:
    """Return the events with this UID after the time zones that they name, or nothing."""
    calendars = parse(data)
    events = [one for each in calendars for one in each.walk("VEVENT") if one.get("UID") == uid]
    return with_zones(events, [one for each in calendars for one in each.walk("VTIMEZONE")])


def with_zones(events: list[Any], zones: list[Any]) -> list[Any]:
    named = {
        value.params.get("TZID")
        for event in events
        for _, value in event.property_items()
        if hasattr(value, "params")
    }
    return [*{one["TZID"]: one for one in zones if one.get("TZID") in named}.values(), *events]
