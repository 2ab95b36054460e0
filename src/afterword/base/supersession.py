"""Works out which facts hold when. Nothing here is stored, so order of arrival cannot matter."""

import heapq
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from afterword.records import FactStatus


@dataclass(frozen=True, slots=True, eq=False)
class Claim:
    """The parts of a fact that decide when it holds."""

    id: str
    key: str | None
    # The first fact of a line of explicit replacements; its own id if it replaces none.
    line: str
    said: Sequence[datetime]
    valid_from: datetime | None
    valid_until: datetime | None
    # How far its scope is from the reader's, and its place in order of arrival, for ties.
    distance: int
    arrival: int
    replaces: str | None = None

    def within_bounds(self, moment: datetime) -> bool:
        started = self.valid_from is None or self.valid_from <= moment
        return started and (self.valid_until is None or moment < self.valid_until)

    def last_said(self, moment: datetime) -> datetime | None:
        """Return when the claim was last said up to a moment, or None if it was not said yet.

        A claim with a start of its own, such as "since May", counts from before it was said.
        """
        earlier = [said for said in self.said if said <= moment]
        return max(earlier) if earlier else min(self.said) if self.valid_from else None


def _priority(claim: Claim, said: datetime | None, *, by_start: bool) -> tuple[float, ...]:
    if said is None:
        # Before any was said, the first lasting one is the best that is known.
        return 0, claim.valid_until is None, -min(claim.said).timestamp(), -claim.arrival
    start = max(said, claim.valid_from) if by_start and claim.valid_from else said
    return 1, -claim.distance, start.timestamp(), said.timestamp(), claim.arrival


def _winner(rivals: Iterable[Claim], moment: datetime, *, by_start: bool) -> Claim | None:
    return max(
        (one for one in rivals if one.within_bounds(moment)),
        key=lambda one: _priority(one, one.last_said(moment), by_start=by_start),
        default=None,
    )


def would_replace(new: Claim, old: Claim, moment: datetime) -> bool:
    """Whether one claim would hold in another's place at this moment, if the two competed."""
    are_said = new.last_said(moment) and old.last_said(moment)
    return bool(are_said) and _winner((old, new), moment, by_start=False) is new


def _calls_off(new: Claim, old: Claim) -> bool:
    """Whether a replacement cancels a fact that has an end date, as when a visit is moved.

    A replacement that lies wholly inside the old fact's time hides it only for that stretch.
    """
    if old.valid_until is None or min(new.said) < max(old.said):
        return False
    starts_inside = new.valid_from is not None and old.within_bounds(new.valid_from)
    ends_inside = new.valid_until is not None and new.valid_until < old.valid_until
    return not (starts_inside and ends_inside)


_EVER, _NEVER = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


class Period(NamedTuple):
    """A time in which a fact holds. The end is exclusive, and None means that there is no bound."""

    start: datetime | None
    end: datetime | None


class _Span(NamedTuple):
    """A time in which a claim competes, with when it had last been said then, if at all."""

    start: datetime
    end: datetime
    claim: Claim
    said: datetime | None


def _spans(claim: Claim, end: datetime) -> Iterator[_Span]:
    """Yield a span from each time that a claim was said, and one for the time before."""
    first = min(claim.said)
    if claim.valid_from is None:
        yield _Span(_EVER, min(first, end), claim, None)
    else:
        yield _Span(claim.valid_from, end, claim, first)
    for said in claim.said:
        yield _Span(max(said, claim.valid_from or said), end, claim, said)


def _winning(spans: Iterable[_Span], *, by_start: bool) -> list[_Span]:
    """Cut competing spans down to the times in which each is ahead, in one sweep through time."""
    waiting = sorted(
        (one for one in spans if one.start < one.end), key=lambda one: one.start, reverse=True
    )
    if len(waiting) < 2:
        return waiting
    turns = sorted({moment for one in waiting for moment in (one.start, one.end)})
    running: list[tuple[tuple[float, ...], int, _Span]] = []
    won = []
    for start, end in pairwise(turns):
        while waiting and waiting[-1].start <= start:
            span = waiting.pop()
            rank = tuple(-one for one in _priority(span.claim, span.said, by_start=by_start))
            heapq.heappush(running, (rank, len(waiting), span))
        while running and running[0][2].end <= start:
            heapq.heappop(running)
        if running:
            won.append(_Span(start, end, running[0][2].claim, running[0][2].said))
    return won


def _claim_at(won: Sequence[_Span], moment: datetime) -> Claim | None:
    place = bisect_right(won, moment, key=lambda one: one.start) - 1
    return won[place].claim if place >= 0 and moment < won[place].end else None


class Timeline:
    """Decides which of some competing facts holds at each moment.

    Facts compete first within their line of replacements. The winners of lines that share a key
    then compete with each other. Each contest is worked out once, for all of time.
    """

    def __init__(self, claims: Iterable[Claim]) -> None:
        self._lines: defaultdict[str, list[Claim]] = defaultdict(list)
        self._lines_of_key: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for claim in claims:
            self._lines[claim.line].append(claim)
            if claim.key is not None:
                self._lines_of_key[claim.key][claim.line] = None
        self._called_off: dict[Claim, Claim] = {}
        for line in self._lines.values():
            by_id = {claim.id: claim for claim in line}
            for new in sorted(line, key=lambda claim: min(claim.said), reverse=True):
                if (old := by_id.get(new.replaces or "")) and _calls_off(new, old):
                    self._called_off[old] = new
        self._won_lines: dict[str, list[_Span]] = {}
        self._won_keys: dict[str, list[_Span]] = {}
        self._periods: dict[tuple[object, ...], dict[Claim, list[tuple[datetime, datetime]]]] = {}

    def _of_line(self, line: str) -> list[_Span]:
        if line not in self._won_lines:
            spans = (span for one in self._lines[line] for span in _spans(one, self._end_of(one)))
            self._won_lines[line] = _winning(spans, by_start=False)
        return self._won_lines[line]

    def _of_key(self, key: str) -> list[_Span]:
        if key not in self._won_keys:
            won = (span for line in self._lines_of_key[key] for span in self._of_line(line))
            spans = (span for span in won if span.claim.key == key)
            self._won_keys[key] = _winning(spans, by_start=True)
        return self._won_keys[key]

    def _end_of(self, claim: Claim) -> datetime:
        new = self._called_off.get(claim)
        return min(claim.valid_until or _NEVER, min(new.said) if new else _NEVER)

    def holder(self, claim: Claim, moment: datetime) -> Claim | None:
        """Return the claim if it holds at a moment, or else any that holds in its place."""
        if claim.key is None and len(self._lines[claim.line]) == 1:
            return claim if claim.within_bounds(moment) else None
        best = _claim_at(self._of_line(claim.line), moment)
        if best is not claim or claim.key is None:
            return best
        return _claim_at(self._of_key(claim.key), moment)

    def status(self, claim: Claim, moment: datetime) -> tuple[FactStatus, Claim | None]:
        """Return a claim's status at a moment, and the claim that replaced it, if any."""
        if claim.valid_until is not None and claim.valid_until <= moment:
            return "expired", None
        start = max(moment, claim.valid_from or moment)
        holder = self.holder(claim, start)
        if holder is claim:
            return ("upcoming" if start > moment else "current"), None
        if start == moment and claim.last_said(moment) is None:
            return "unsaid", None
        new = self._called_off.get(claim)
        return "replaced", holder or (new if new and min(new.said) <= start else None)

    def holds_during(self, claim: Claim, start: datetime, end: datetime) -> bool:
        """Whether a claim holds at any moment of a period."""
        return any(max(first, start) < min(last, end) for first, last in self._held(claim))

    def periods(self, claim: Claim) -> list[Period]:
        """Return the times in which a claim's status is "current", in order."""
        return [
            Period(None if start == _EVER else start, None if end == _NEVER else end)
            for start, end in self._held(claim)
        ]

    def _held(self, claim: Claim) -> list[tuple[datetime, datetime]]:
        contest = (claim.key, None if claim.key is not None else claim.line)
        if contest not in self._periods:
            won = self._of_line(claim.line) if claim.key is None else self._of_key(claim.key)
            found = self._periods[contest] = {}
            for span in won:
                own = found.setdefault(span.claim, [])
                start = own.pop()[0] if own and own[-1][1] == span.start else span.start
                own.append((start, span.end))
        return self._periods[contest].get(claim, [])
