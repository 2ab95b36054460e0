"""When the user can meet. Code decides this, from working hours, the calendar and marked facts."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

from afterword import Fact, Scope
from afterword.mail import calendars
from afterword.mail.calendars import Busy
from afterword.mail.config import Config

# The key in a fact's metadata.
MARK = "blocks_meetings"
_AWAY = (
    r"away|off(?! \w*(?:sugar|coffee|alcohol|meat|caffeine)| the| my)|out sick|unavailable|ooo"
    r"|out of (?:the )?(?:office|town)|on (?:\w+ )?(?:holiday|vacation|leave|pto)|travell?ing"
    r"|not available|not working|fully booked|closed"
)
_ME = r"(?:^|\b(?:i|we|(?:the )?user|(?:the |our )?office)(?:'m|'re|'ll be| am| are| is| will be) )"
_BLOCKS = re.compile(
    rf"{_ME}(?:{_AWAY})\b(?! from (?:sugar|social))"
    r"|(?:^|[,:] |week |day )(?:please )?no (?:more )?(?:meetings|calls|appointments)"
    r"|(?:^|\b(?:i|we|user) )(?:can't|cannot|can not|won't|don't|do not|am unable to|is unable to) "
    r"(?:meet|(?:take|do|have|attend|book|schedule|make|want) (?:any )?(?:meetings|calls))"
    r"|(?:^|\b(?:i|we|user)(?:'m|'re| am| are| is)? )"
    r"(?:taking|take|takes|have|has) (?:[\w-]+ ){1,3}off\b"
    r"|^(?:\w+ )?(?:week|day) off\b|^(?:holiday|vacation)\b",
    re.I,
)
_STEP = timedelta(minutes=15)


def blocks(fact: Fact) -> bool:
    """The fact's mark; without one, whether it says that the user is away for a bounded time."""
    if MARK in fact.metadata:
        return bool(fact.metadata[MARK])
    return fact.valid_until is not None and bool(
        _BLOCKS.search(fact.text.replace("’", "'").strip())
    )


def dated_facts(scope: Scope) -> list[Fact]:
    """Those that could block a meeting. The scope's own get their mark now, for the user to see."""
    found = []
    for fact in scope.facts(all=True):
        is_dated = fact.valid_from or fact.valid_until or MARK in fact.metadata
        if is_dated and fact.status in ("current", "upcoming"):
            if MARK not in fact.metadata and fact.scope == scope.labels:
                fact = mark(scope, fact, blocks(fact), by="mail")
            found.append(fact)
    return found


def mark(scope: Scope, fact: Fact, value: bool, by: str = "user") -> Fact:
    return scope.edit(fact, metadata={**fact.metadata, MARK: value}, by=by)


@dataclass(frozen=True, slots=True)
class Availability:
    config: Config
    scope: Scope
    # Slots that other drafts offer.
    held: Sequence[Busy] = ()

    def _busy(self, start: datetime, end: datetime) -> list[Busy]:
        away = [
            Busy(
                (fact.valid_from or start).astimezone(UTC),
                (fact.valid_until or end).astimezone(UTC),
                "a time when the user takes no meetings",
            )
            for fact in dated_facts(self.scope)
            if blocks(fact)
        ]
        every = [*away, *self.held, *calendars.busy(self.config, start, end)]
        return sorted(one for one in every if one.start < end and start < one.end)

    def _working(self, day: date) -> tuple[datetime, datetime] | None:
        if day.weekday() not in self.config.days:
            return None
        start, end = (datetime.combine(day, one, self.config.zone) for one in self.config.hours)
        return start.astimezone(UTC), end.astimezone(UTC)

    def obstacle(self, start: datetime, minutes: int) -> str | None:
        """Why this slot cannot be booked, if it cannot."""
        hours = self._working(start.astimezone(self.config.zone).date())
        start = start.astimezone(UTC)
        end = start + timedelta(minutes=minutes)
        if start < datetime.now(UTC):
            return "it is in the past"
        if hours is None or start < hours[0] or end > hours[1]:
            return "it is outside working hours"
        return next((f"it overlaps {one.why}" for one in self._busy(start, end)), None)

    def free(self, first: date, days: int, minutes: int) -> Iterator[tuple[datetime, datetime]]:
        """The stretches that are long enough, in the user's zone."""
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


def spelled(start: datetime, end: datetime) -> str:
    return f"{start:%a %Y-%m-%d %H:%M}-{end:%H:%M}"
