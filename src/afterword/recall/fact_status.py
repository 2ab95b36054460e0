"""Facts as one scope sees them at one moment, with its own and its ancestors' replacements."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from afterword.base import validation
from afterword.base.supersession import Claim, Period, Timeline, would_replace
from afterword.recall.question import Question
from afterword.records import Fact, FactStatus
from afterword.storage.addresses import arrival
from afterword.storage.rows import FactRow
from afterword.storage.tables import facts
from afterword.storage.transaction import ScopeKey, Transaction

Found = tuple[Transaction, FactRow]
_MOST_IN_PERIOD = 50
_HOLDING = ("current", "upcoming")
# A passing state with no stated start is taken to be this recent, as "this week" is.
_BEGAN_WITHIN = timedelta(days=6)


class Link(NamedTuple):
    """The ids of two facts of which the newer has perhaps replaced the older."""

    older: str
    newer: str
    # The one of the two whose row stores the link.
    kept_by: str


def _linked(transaction: Transaction, rows: Sequence[FactRow]) -> list[Found]:
    """Return every visible fact at the other end of a link with one of these."""
    ends = {
        "perhaps_replaces": {row.id for row in rows},
        "id": {row.perhaps_replaces for row in rows if row.perhaps_replaces},
    }
    return [
        (source, row)
        for source in transaction.visible()
        if source.state.last_serial
        for column, ids in ends.items()
        for row in facts.in_groups(source, column, ids)
        if row.state == "active"
    ]


def relatives(transaction: Transaction, rows: Iterable[FactRow]) -> list[Found]:
    """Every visible fact that shares a key or a line with these, themselves included."""
    sources = [one for one in transaction.visible() if one.state.last_serial]
    rows = list(rows)
    keys = {row.key for row in rows if row.key is not None}
    keyed = [row for source in sources for row in facts.in_groups(source, "key", keys)]
    lines = {row.line for row in (*rows, *keyed)}
    return [(source, row) for source in sources for row in facts.in_groups(source, "line", lines)]


class StatusResolver:
    """Works out the status and links of some facts, from all those that compete with them."""

    def __init__(
        self,
        transaction: Transaction,
        found: Sequence[Found],
        at: datetime,
        without: Collection[str] = (),
    ) -> None:
        """The facts whose ids are in `without` count as retired."""
        self._at, self._zone = at, transaction.zone
        distance = {one.key: place for place, one in enumerate(transaction.visible())}
        known = [*found, *_linked(transaction, [row for _, row in found])]
        self._claims = {
            (source.key, row.serial): Claim(
                id=row.id,
                key=row.key,
                line=row.line,
                said=row.said,
                valid_from=row.valid_from,
                valid_until=row.valid_until,
                distance=distance[source.key],
                arrival=arrival(row.serial),
                replaces=row.replaces,
            )
            for source, row in (relatives(transaction, (row for _, row in known)) if found else ())
            if row.state == "active" and row.id not in without
        }
        self._timeline = Timeline(self._claims.values())
        self._active = {claim.id for claim in self._claims.values()}
        self._links: defaultdict[str, list[Link]] = defaultdict(list)
        by_id = {row.id: (source, row) for source, row in known}
        for source, row in by_id.values():
            other = by_id.get(row.perhaps_replaces or "")
            if other and (link := self._open_link((source, row), other)):
                self._links[link.older].append(link)
                self._links[link.newer].append(link)

    def _open_link(self, keeper: Found, other: Found) -> Link | None:
        """Return the link between two facts, unless it no longer matters.

        As with a replacement, the fact that was said last is the newer, whichever came in first.
        """
        first, second = (self._claims.get((one.key, row.serial)) for one, row in (keeper, other))
        if second and keeper[1].state == "proposed":
            return Link(second.id, keeper[1].id, keeper[1].id)
        if not (first and second) or first.line == second.line:
            return None
        for new, old, (_, old_row) in ((first, second, other), (second, first, keeper)):
            holds = self._timeline.status(old, self._at)[0] == "current"
            if holds and not old_row.pinned and would_replace(new, old, self._at):
                return Link(old.id, new.id, first.id)
        return None

    def links(self, id: str) -> list[Link]:
        """Return the open links of one of the given facts."""
        return self._links.get(id, [])

    def fact(self, source: Transaction, row: FactRow) -> Fact:
        status: FactStatus = "proposed" if row.state == "proposed" else "retired"
        holder = None
        if claim := self._claims.get((source.key, row.serial)):
            status, holder = self._timeline.status(claim, self._at)
        zone, links = self._zone, self.links(row.id)
        # A proposal casts no doubt before it is approved.
        newer = (one.newer for one in links if one.older == row.id and one.newer in self._active)
        return Fact(
            id=row.id,
            text=row.text,
            scope=source.key.labels,
            key=row.key,
            at=min(row.said).astimezone(zone),
            last_said_at=row.at.astimezone(zone),
            stored_at=row.stored_at.astimezone(zone),
            valid_from=row.valid_from and row.valid_from.astimezone(zone),
            valid_until=row.valid_until and row.valid_until.astimezone(zone),
            status=status,
            replaces=row.replaces,
            replaced_by=holder.id if holder else None,
            pinned=row.pinned,
            metadata=validation.loaded_metadata(row.metadata),
            perhaps_replaces=next((one.older for one in links if one.newer == row.id), None),
            perhaps_replaced_by=next(newer, None),
        )

    def held_during(
        self, source: Transaction, row: FactRow, start: datetime, end: datetime
    ) -> bool:
        claim = self._claims.get((source.key, row.serial))
        return claim is not None and self._timeline.holds_during(claim, start, end)

    def periods(self, source: Transaction, row: FactRow) -> list[Period]:
        """Return the times in which a fact holds. A retired or proposed one has none."""
        claim = self._claims.get((source.key, row.serial))
        return [
            Period(*(moment and moment.astimezone(self._zone) for moment in period))
            for period in (self._timeline.periods(claim) if claim else ())
        ]


class FactGate:
    """Decides which facts one search may show, and judges each of them only once."""

    def __init__(self, transaction: Transaction, question: Question, at: datetime) -> None:
        self._transaction = transaction
        self._question = question
        self._at = at
        self._shown: dict[tuple[ScopeKey, int], Fact | None] = {}

    def shown(self, source: Transaction, serial: int) -> Fact | None:
        """The fact, if `admitted` let it through."""
        return self._shown.get((source.key, serial))

    def texts(self, source: Transaction) -> dict[int, str]:
        shown = self._shown.items()
        return {serial: fact.text for (key, serial), fact in shown if fact and key == source.key}

    def admitted(self, source: Transaction, serials: Iterable[int]) -> set[int]:
        wanted = set(serials)
        if unknown := [serial for serial in wanted if (source.key, serial) not in self._shown]:
            self._judge(source, facts.by_serials(source, unknown))
        return {serial for serial in wanted if self.shown(source, serial)}

    def of_named_time(self, source: Transaction) -> set[int]:
        """Passing states and plans that overlap a day or period that the question names."""
        rows = [
            row
            for start, end in self._question.named_periods
            for row in facts.bounded_within(source, start, end, _MOST_IN_PERIOD)
        ]
        self._judge(source, rows)
        return {row.serial for row in rows if self.shown(source, row.serial)}

    def pinned(self, source: Transaction) -> list[tuple[int, Fact]]:
        rows = facts.pinned(source)
        self._judge(source, rows)
        found = ((row.serial, self.shown(source, row.serial)) for row in rows)
        return [(serial, one) for serial, one in found if one and one.status in _HOLDING]

    def _judge(self, source: Transaction, rows: Sequence[FactRow]) -> None:
        if not rows:
            return
        resolver = StatusResolver(self._transaction, [(source, row) for row in rows], self._at)
        for row in rows:
            fact = resolver.fact(source, row)
            is_shown = fact.status in _HOLDING
            if fact.status in ("expired", "replaced"):
                is_shown = self._question.looks_back or any(
                    resolver.held_during(source, row, start, end)
                    for start, end in self._question.named_periods
                    if not _began_after(fact, end)
                )
            self._shown[source.key, row.serial] = fact if is_shown else None


def _began_after(fact: Fact, moment: datetime) -> bool:
    is_passing = not fact.valid_from and fact.valid_until and fact.valid_until > fact.at
    return bool(is_passing) and fact.at - _BEGAN_WITHIN >= moment
