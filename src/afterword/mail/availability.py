"""Finds when the user can meet, from working hours, the calendar and the limits on their time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

import numpy as np

from afterword import Fact, Scope
from afterword.mail import ical, remarks, weekly
from afterword.mail.calendars import Calendars
from afterword.mail.cases import Meeting
from afterword.mail.config import Config
from afterword.mail.ical import Busy
from afterword.mail.invitations import Invitation

# This key in a fact's metadata says whether the fact blocks meetings.
MARK = "blocks_meetings"
LIKELY_LIMIT = 0.6
_STEP, _LOOK_AHEAD = timedelta(minutes=15), timedelta(days=180)
_MAX_CLASHES = 26


def limit_chance(words: str) -> float:
    found = remarks.chances(words)
    return found["away"] + found["only"]


def blocks(fact: Fact) -> bool:
    """Return whether a fact limits the owner's time. Its mark decides, or else its words."""
    if MARK in fact.metadata:
        return bool(fact.metadata[MARK])
    return _has_times(fact) and limit_chance(fact.text) >= LIKELY_LIMIT


def _has_times(fact: Fact) -> bool:
    is_timed = bool(fact.valid_until) or weekly.read(fact.text) is not None
    return is_timed and not weekly.is_beyond_a_week(fact.text)


def _blocked(fact: Fact) -> weekly.Week:
    if (week := weekly.read(fact.text)) is None:
        return np.ones((7, 1_440), bool)
    found = remarks.chances(fact.text)
    return ~week if found["only"] > max(found["away"], 0.25) else week


def describe(fact: Fact) -> str:
    """Say which times a limit blocks, without its words."""
    start, end = fact.valid_from, fact.valid_until and fact.valid_until - timedelta(seconds=1)
    bounds = [f"{word} {at:%a %Y-%m-%d}" for word, at in (("from", start), ("to", end)) if at]
    dates = " ".join(bounds if start else ["from now", *(bounds or ["on"])])
    return f"no meetings {weekly.describe(_blocked(fact))}, {dates}"


def dated_facts(scope: Scope) -> list[Fact]:
    """List the facts that block meetings, and the dated ones that the owner could mark so."""
    coming = (one for one in scope.facts(all=True) if one.status in ("current", "upcoming"))
    return [
        one
        for one in coming
        if one.valid_from or one.valid_until or MARK in one.metadata or blocks(one)
    ]


def mark(scope: Scope, fact: Fact, value: bool) -> Fact:
    return scope.edit(fact, metadata={**fact.metadata, MARK: value})


@dataclass(frozen=True, slots=True)
class Availability:
    config: Config
    scope: Scope
    calendars: Calendars
    # These slots are offered in other drafts, and so count as busy.
    held: Sequence[Busy] = ()
    # The owner has spoken for this meeting, so their hours and limits give way.
    is_waived: bool = False

    def _limits(self, start: datetime, end: datetime) -> Iterator[Busy]:
        zone = self.config.zone
        for fact in filter(blocks, dated_facts(self.scope)):
            first, last = max(fact.valid_from or start, start), min(fact.valid_until or end, end)
            days = (one.astimezone(zone).date() for one in (first, last))
            why = f"a limit on the owner's time ({describe(fact)})"
            for span in weekly.periods(_blocked(fact), next(days), next(days), zone):
                since, until = max(span[0], first), min(span[1], last)
                if since < until:
                    yield Busy(since.astimezone(UTC), until.astimezone(UTC), why)

    def _busy(self, start: datetime, end: datetime, ignoring: str | None = None) -> list[Busy]:
        booked = [one for one in self.calendars.busy(start, end) if one.uid != ignoring]
        every = [*(() if self.is_waived else self._limits(start, end)), *self.held, *booked]
        return sorted(one for one in every if one.start < end and start < one.end)

    def _working(self, day: date) -> tuple[datetime, datetime] | None:
        if day.weekday() not in self.config.days:
            return None
        start, end = (datetime.combine(day, one, self.config.zone) for one in self.config.hours)
        return start.astimezone(UTC), end.astimezone(UTC)

    def conflict(self, meeting: Meeting, invitation: Invitation | None = None) -> str | None:
        """Return the reason why a meeting cannot take its time, or None if that is free.

        A meeting never conflicts with itself. Working hours bind only the times that are offered.
        Where the meeting accepts an `invitation` to a series, each of its dates is checked.
        """
        if invitation and invitation.repeats and meeting.action == "accept":
            return self._clashes(invitation)
        hours = self._working(meeting.span[0].astimezone(self.config.zone).date())
        start, end = (one.astimezone(UTC) for one in meeting.span)
        found = []
        if meeting.action != "accept":
            if start < datetime.now(UTC):
                return "it is in the past"
            if not self.is_waived and (hours is None or start < hours[0] or end > hours[1]):
                found.append("it is outside working hours")
        found += [f"it overlaps {one.why}" for one in self._busy(start, end, meeting.uid)]
        return ", and ".join(dict.fromkeys(found)) or None

    def _clashes(self, series: Invitation) -> str | None:
        now, zone = datetime.now(UTC), self.config.zone
        start = max(now, (series.span(zone) or (now,))[0].astimezone(UTC))
        end, rule = start + _LOOK_AHEAD, series.repeats.upper()
        # A stranger's rule could name millions of meetings.
        if any(one in rule for one in ("HOURLY", "MINUTE", "SECOND")):
            return "it repeats too often to be checked"
        dates = ical.busy_in(series.source.encode(), start, end, zone)
        busy = self._busy(start, end, series.uid)
        taken = [x for x in dates if any(y.start < x.end and x.start < y.end for y in busy)]
        shown = ", ".join(f"{x.start.astimezone(zone):%a %Y-%m-%d}" for x in taken[:_MAX_CLASHES])
        count = f"{len(taken)} of its next {len(dates)} meetings"
        return f"{count} clash, on {shown}{'…' * (len(taken) > _MAX_CLASHES)}" if taken else None

    def free(self, first: date, days: int, minutes: int) -> Iterator[tuple[datetime, datetime]]:
        """Yield the free periods of at least `minutes`, in the user's time zone."""
        zone, now = self.config.zone, datetime.now(UTC)
        soonest = now + (datetime.min.replace(tzinfo=UTC) - now) % _STEP
        begin = datetime.combine(first, time(), zone).astimezone(UTC)
        busy = self._busy(begin, begin + timedelta(days=days + 1))
        for hours in filter(None, (self._working(first + timedelta(days=n)) for n in range(days))):
            start, close = max(hours[0], soonest), hours[1]
            for one in (*busy, Busy(close, close, "")):
                if (end := min(one.start, close)) - start >= timedelta(minutes=minutes):
                    yield start.astimezone(zone), end.astimezone(zone)
                start = max(start, one.end)


def format_slot(start: datetime, end: datetime) -> str:
    return f"{start:%a %Y-%m-%d %H:%M}-{end:%H:%M}"
