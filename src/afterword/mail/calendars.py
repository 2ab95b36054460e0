"""The owner's calendars: .ics files, CalDAV, or with neither the meetings that were approved."""

import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from afterword import Values
from afterword.base.files import to_utf8, whole_file
from afterword.mail import dav, ical
from afterword.mail.config import Config
from afterword.mail.errors import MailError

_EVENT = re.compile(rb"(?ims)(?<![^\r\n])BEGIN:VEVENT\s.*?(?<![^\r\n])END:VEVENT[ \t]*\r?\n?")


@dataclass(frozen=True, slots=True)
class FileCalendar:
    path: Path

    @property
    def name(self) -> str:
        return str(self.path)

    def between(self, start: datetime, end: datetime) -> list[bytes]:
        """Return iCalendar data that holds at least the events between two times."""
        return [self._read()]

    def get(self, uid: str) -> list[Any]:
        """Return the events with this UID and their time zones, or nothing."""
        return ical.components_of(uid, self._read())

    def put(self, uid: str, components: list[Any]) -> None:
        """Replace the events with this UID. With no components, remove them."""

        def unless_replaced(event: re.Match[bytes]) -> bytes:
            if b"UID" not in event[0].upper():
                return event[0]
            wrapped = b"BEGIN:VCALENDAR\n" + event[0].strip() + b"\nEND:VCALENDAR"
            return b"" if ical.components_of(uid, wrapped) else event[0]

        # The rest of the file stays byte for byte.
        data = to_utf8(self._read())
        zones = {one["TZID"] for each in ical.parse(data) for one in each.walk("VTIMEZONE")}
        data = _EVENT.sub(unless_replaced, data)
        end = data.upper().rfind(b"END:VCALENDAR")
        added = b"".join(one.to_ical() for one in components if one.get("TZID") not in zones)
        self._replace(data[:end] + added + data[end:])

    def _read(self) -> bytes:
        try:
            return self.path.read_bytes()
        except OSError as error:
            cause = f"The calendar {self.path} cannot be read: {error.strerror}."
            raise MailError(cause) from error

    def _replace(self, data: bytes) -> None:
        path = self.path.resolve()
        try:
            with whole_file(path) as new:
                new.write_bytes(data)
                new.chmod(path.stat().st_mode | stat.S_IWUSR)
        except OSError as error:
            raise MailError(f"The calendar {path} cannot be written: {error.strerror}.") from error


@dataclass(frozen=True, slots=True)
class ApprovedMeetings:
    """Stands in for a calendar where none is set, so that a meeting still holds its time."""

    values: Values
    name: str = "the meetings that you approved"

    def between(self, start: datetime, end: datetime) -> list[bytes]:
        return [one.encode() for one in self.values.items().values()]

    def get(self, uid: str) -> list[Any]:
        stored = self.values.get(uid)
        return ical.components_of(uid, stored.encode()) if stored else []

    def put(self, uid: str, components: list[Any]) -> None:
        self.values.set(uid, ical.to_ical(components).decode() if components else None)


Calendar = FileCalendar | ApprovedMeetings | dav.DavCalendar


class Calendars:
    def __init__(self, config: Config, approved: Values | None = None) -> None:
        self._config, self._approved = config, approved

    @contextmanager
    def opened(self) -> Iterator[list[Calendar]]:
        """Yield every calendar. New meetings go into the first."""
        config = self._config
        found: list[Calendar] = []
        if self._approved is not None and not config.has_calendar:
            found.append(ApprovedMeetings(self._approved))
        main = config.calendar_path or config.calendar_url
        with ExitStack() as stack:
            for place in filter(None, (main, *config.other_calendars)):
                if isinstance(place, Path):
                    found.append(FileCalendar(place))
                else:
                    names = config.calendar_names if place == main else ()
                    found += stack.enter_context(dav.calendars(place, config.calendar_login, names))
            yield found

    def between(self, start: datetime, end: datetime) -> list[bytes]:
        with self.opened() as calendars:
            return [data for one in calendars for data in one.between(start, end)]

    def busy(self, start: datetime, end: datetime) -> list[ical.Busy]:
        zone, owner = self._config.zone, (self._config.address, *self._config.aliases)
        sources = self.between(start, end)
        return [one for data in sources for one in ical.busy_in(data, start, end, zone, *owner)]

    def get(self, uid: str) -> list[Any]:
        with self.holding(uid) as (_, components):
            return components

    @contextmanager
    def holding(self, uid: str) -> Iterator[tuple[Calendar, list[Any]]]:
        """Yield the calendar that holds an event, or else the first, and the event's components."""
        with self.opened() as calendars:
            found = ((one, components) for one in calendars if (components := one.get(uid)))
            yield next(found, (calendars[0], []))
