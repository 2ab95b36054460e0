"""Turns an approved meeting into its scheduling message (RFC 5546) and its calendar change."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from email.message import EmailMessage
from typing import Any

import icalendar

from afterword.mail import ical, text
from afterword.mail.calendars import Calendars
from afterword.mail.cases import Meeting
from afterword.mail.config import Config
from afterword.mail.errors import MailError
from afterword.mail.invitations import Invitation, address_of, moment, occurrence_of
from afterword.mail.parsing import is_address

_LOOK_AHEAD = timedelta(days=180)
_METHODS = {
    "invite": "REQUEST",
    "move": "REQUEST",
    "cancel": "CANCEL",
    "accept": "REPLY",
    "decline": "REPLY",
    "counter": "COUNTER",
}


def of_invitation(config: Config, invitation: Invitation) -> Meeting | None:
    """Describe an invitation as a meeting to accept, or return None if it cannot be answered."""
    span, organizer = invitation.span(config.zone), invitation.organizer
    is_answerable = invitation.uid and is_address(organizer) and not config.is_own(organizer)
    if invitation.method != "REQUEST" or span is None or not is_answerable:
        return None
    return Meeting(
        title=invitation.title or "Meeting",
        start=span[0].isoformat(),
        minutes=(span[1] - span[0]) // timedelta(minutes=1),
        action="accept",
        uid=invitation.uid,
        occurrence=invitation.occurrence,
        people=[organizer],
    )


def booked_with(config: Config, calendars: Calendars, person: str) -> list[Meeting]:
    """List the coming meetings with a person, soonest first.

    Each one's action is what would call it off: "cancel" for the owner's own, and else "decline".
    """
    now = datetime.now(UTC)
    sources = calendars.between(now, now + _LOOK_AHEAD)
    found = (one for data in sources for one in _meetings(config, data, now, person))
    return sorted(found, key=lambda one: one.span[0])


def _meetings(config: Config, data: bytes, now: datetime, person: str) -> Iterator[Meeting]:
    for calendar in ical.parse(data):
        for one in ical.occurrences(calendar, now, now + _LOOK_AHEAD, config.zone):
            event, organizer = one.event, address_of(one.event.get("ORGANIZER"))
            attendees = config.others(filter(is_address, map(address_of, event.attendees)))
            is_on = ical.is_attended(event, (config.address, *config.aliases))
            if person in (organizer, *attendees) and is_on and "UID" in event:
                is_own = config.is_own(organizer) or not is_address(organizer)
                yield Meeting(
                    title=text.one_line(str(event.get("SUMMARY", "Meeting")), 150),
                    start=one.start.astimezone(config.zone).isoformat(),
                    minutes=(one.end - one.start) // timedelta(minutes=1),
                    action="cancel" if is_own else "decline",
                    uid=str(event["UID"]),
                    occurrence=occurrence_of(event) if one.is_in_series else None,
                    people=attendees if is_own else [organizer],
                )


def cancelled_by(config: Config, calendars: Calendars, notice: Invitation) -> Meeting | None:
    """Find the meeting that an organizer's cancellation takes out of the calendar."""
    if notice.method != "CANCEL" or not notice.uid or config.is_own(notice.organizer):
        return None
    with ical.reading():
        event = _instance(calendars.get(notice.uid), notice.occurrence)
        if event is None or _objection(event, notice):
            return None
        return Meeting(
            title=text.one_line(str(event.get("SUMMARY", "Meeting")), 150),
            start=moment(event.start, config.zone).isoformat(),
            minutes=event.duration // timedelta(minutes=1),
            action="remove",
            uid=notice.uid,
            occurrence=notice.occurrence,
        )


def _objection(held: Any, invitation: Invitation) -> str | None:
    if address_of(held.get("ORGANIZER")) != invitation.organizer:
        return "Your calendar has this meeting from another organizer."
    if int(held.get("SEQUENCE", 0)) > invitation.sequence:
        return "Your calendar has a newer version of this meeting."
    return None


@dataclass(frozen=True, slots=True)
class Change:
    """One approved meeting. It can be booked twice to the same effect, as after a crash."""

    config: Config
    calendars: Calendars
    meeting: Meeting
    uid: str
    # The reply goes from this address of the owner's, to these people.
    owner: str
    recipients: list[str]
    # This is the invitation that is answered, unless the meeting is known only from the calendar.
    invitation: Invitation | None = None

    def attach_to(self, reply: EmailMessage) -> None:
        """Add the calendar part to a reply, unless the change concerns nobody else."""
        if (method := _METHODS.get(self.meeting.action)) is None:
            return
        held = [] if self.meeting.action == "invite" else self.calendars.get(self.uid)
        with ical.reading():
            if (event := self._changed(held)) is None:
                raise MailError("The meeting is no longer in your calendar. Take it off the reply.")
            if method in ("REPLY", "COUNTER"):
                event["ATTENDEE"] = self._own_entry(event)
            for person in filter(None, (*event.attendees, event.get("ORGANIZER"))):
                person.params.pop("SCHEDULE-AGENT", None)
                person.params.pop("SCHEDULE-STATUS", None)
            data = ical.to_ical(self._with_zones([event], held), method).decode()
        params = {"method": method}
        reply.add_alternative(data, subtype="calendar", params=params, cte="quoted-printable")

    def book(self) -> None:
        action, occurrence = self.meeting.action, self.meeting.occurrence
        if action == "counter":
            return  # The meeting stays where it is until its organizer moves it.
        with self.calendars.holding(self.uid) as (calendar, held), ical.reading():
            if not held and action not in ("invite", "accept"):
                return
            before = _instance(held, occurrence)
            if before is not None and self._is_done(before):
                return
            events = [one for one in held if one.name == "VEVENT"]
            kept = [one for one in events if not _is_instance(one, occurrence)]
            if action in ("cancel", "remove"):
                kept = kept if occurrence else []
                for series in (one for one in kept if occurrence and "RECURRENCE-ID" not in one):
                    series.add("EXDATE", _parsed(str(occurrence)))
            elif (event := self._changed(held)) is not None:
                if before is not None:
                    event.subcomponents = before.subcomponents
                if before is not None and self.invitation:
                    event["ORGANIZER"] = before["ORGANIZER"]
                if self.invitation and not occurrence:
                    # An invitation to a series brings the series' exceptions with it.
                    kept = [self._answered(one) for one in self._offered() if occurrence_of(one)]
                kept = sorted([*kept, event], key=lambda one: "RECURRENCE-ID" in one)
            calendar.put(self.uid, self._with_zones(kept, held))

    def _with_zones(self, events: list[Any], held: list[Any]) -> list[Any]:
        zones = [one for one in (*self._offered(), *held) if one.name == "VTIMEZONE"]
        return ical.with_zones(events, zones)

    def _is_done(self, event: Any) -> bool:
        span = tuple(moment(one, self.config.zone) for one in (event.start, event.end))
        action, place = self.meeting.action, self.meeting.place
        is_same = span == self.meeting.span and place in ("", event.get("LOCATION"))
        return action == "invite" or (action == "move" and is_same)

    def _offered(self) -> list[Any]:
        if self.invitation is None:
            return []
        return ical.components_of(self.uid, self.invitation.source.encode())

    def _changed(self, held: list[Any]) -> Any:
        """Return the event as this change leaves it, or None if there is none to change."""
        action, event = self.meeting.action, _instance(held, self.meeting.occurrence)
        if self.invitation:
            if event is not None and (objection := _objection(event, self.invitation)):
                raise MailError(objection)
            event = _instance(self._offered(), self.meeting.occurrence)
        if action == "invite":
            event = self._new_event()
        if event is None:
            return None
        # Alarms are private, and a stranger's alarm could send mail.
        event.subcomponents = []
        _set(event, "DTSTAMP", datetime.now(UTC))
        if action in ("invite", "move", "counter"):
            event.pop("DURATION", None)
            for name, at in zip(("DTSTART", "DTEND"), self.meeting.span, strict=True):
                _set(event, name, at.astimezone(UTC))
        if action in ("invite", "move") and (place := text.one_line(self.meeting.place)):
            _set(event, "LOCATION", place)
        if action in ("move", "cancel"):
            _set(event, "SEQUENCE", int(event.get("SEQUENCE", 0)) + 1)
            event.setdefault("ORGANIZER", icalendar.vCalAddress(f"mailto:{self.owner}"))
        if action == "move":
            for person in event.attendees:
                if not self.config.is_own(address_of(person)):
                    person.params.update({"PARTSTAT": "NEEDS-ACTION", "RSVP": "TRUE"})
        if action == "cancel":
            _set(event, "STATUS", "CANCELLED")
        return self._answered(event) if action in ("accept", "decline", "counter") else event

    def _new_event(self) -> Any:
        event = icalendar.Event()
        event.add("UID", self.uid)
        event.add("SEQUENCE", 0)
        event.add("SUMMARY", text.one_line(self.meeting.title))
        event.add("ORGANIZER", f"mailto:{self.owner}")
        # The reply carries the invitation, so a CalDAV server must not send another.
        asked = {"RSVP": "TRUE", "PARTSTAT": "NEEDS-ACTION", "SCHEDULE-AGENT": "CLIENT"}
        for one in self.recipients:
            event.add("ATTENDEE", f"mailto:{one}", parameters=dict(asked))
        return event

    def _answered(self, event: Any) -> Any:
        answers = {"accept": "ACCEPTED", "decline": "DECLINED", "counter": "TENTATIVE"}
        own = self._own_entry(event)
        own.params["PARTSTAT"] = answers[self.meeting.action]
        own.params.pop("RSVP", None)
        event.subcomponents = []
        if self.invitation and "ORGANIZER" in event:
            event["ORGANIZER"].params["SCHEDULE-AGENT"] = "CLIENT"
        return event

    def _own_entry(self, event: Any) -> Any:
        """Return the owner's ATTENDEE line. One is added if they were invited through a list."""
        if not any(self.config.is_own(address_of(one)) for one in event.attendees):
            event.add("ATTENDEE", f"mailto:{self.owner}")
        return next(one for one in event.attendees if self.config.is_own(address_of(one)))


def _set(event: Any, name: str, value: object) -> None:
    event.pop(name, None)
    event.add(name, value)


def _parsed(occurrence: str) -> date:
    if "T" not in occurrence:
        return date.fromisoformat(occurrence)
    at = datetime.fromisoformat(occurrence)
    return at.astimezone(UTC) if at.tzinfo else at


def _is_instance(event: Any, occurrence: str | None) -> bool:
    own = occurrence_of(event)
    return (own and _parsed(own)) == (occurrence and _parsed(occurrence))


def _instance(components: list[Any], occurrence: str | None) -> Any:
    """Copy the whole event, or one meeting of its series. Return None if there is no such one."""
    events = [one for one in components if one.name == "VEVENT"]
    if exact := [one for one in events if _is_instance(one, occurrence)]:
        return deepcopy(exact[0])
    series = [one for one in events if "RECURRENCE-ID" not in one]
    if not series or occurrence is None:
        return None
    event, start, length = deepcopy(series[0]), _parsed(occurrence), series[0].duration
    if start in event.exdates:
        return None
    for name in ("RRULE", "RDATE", "EXDATE", "DURATION"):
        event.pop(name, None)
    for name, value in (("RECURRENCE-ID", start), ("DTSTART", start), ("DTEND", start + length)):
        _set(event, name, value)
    return event
