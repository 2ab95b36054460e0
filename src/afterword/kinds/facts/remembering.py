"""Stores new facts, and reads facts back with their status."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import islice
from typing import Any

from afterword.base import masking, paths, validation
from afterword.base.filters import MetadataFilter
from afterword.errors import ConflictError, InvalidInputError, NotFoundError
from afterword.kinds.facts import versions
from afterword.kinds.facts.validity import validity
from afterword.kinds.facts.versions import Cause, Step
from afterword.recall.fact_status import Found, StatusResolver
from afterword.records import Fact
from afterword.storage.rows import FactRow
from afterword.storage.tables import facts, markers
from afterword.storage.transaction import Transaction

# The metadata of a fact that belongs to the profile's core, which is always sent.
CORE = {"profile": "core"}
_FIRST_BATCH = 32


@dataclass(frozen=True, slots=True, kw_only=True)
class NewFact:
    """A checked fact that is not stored yet. Its times may still be naive."""

    text: str
    at: datetime | None = None
    metadata: str | None = None
    key: str | None = None
    replaces: str | None = None
    perhaps_replaces: str | None = None
    valid_from: datetime | None = None
    valid_until: datetime | None = None
    read_dates: bool = True
    pinned: bool = False
    proposed: bool = False
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    # Whether its file gave its key another value before, which this one must take over from.
    follows_rival: bool = False

    @property
    def characters(self) -> int:
        return len(self.text)

    def masked(self) -> "NewFact":
        metadata = self.metadata and masking.masked_stored(self.metadata)
        return replace(self, text=masking.masked(self.text), metadata=metadata)


def find(transaction: Transaction, id: str) -> Found:
    for source in transaction.visible():
        if (row := facts.by_id(source, id)) and _is_shown(transaction, source, row):
            return source, row
    raise NotFoundError(f"No fact has the id {id!r} in {paths.describe(transaction.key.labels)}.")


def find_own(transaction: Transaction, id: str, verb: str) -> FactRow:
    source, row = find(transaction, id)
    if source.key != transaction.key:
        raise InvalidInputError(
            f"The fact {id!r} is inherited from {paths.describe(source.key.labels)}, and only that "
            f"scope can {verb} it. To override it here, remember another that replaces it."
        )
    return row


def read(transaction: Transaction, serial: int, at: datetime | None = None) -> Fact:
    (row,) = facts.by_serials(transaction, [serial])
    moment = validation.moment_or_now(at, transaction.zone)
    return _as_facts(transaction, [(transaction, row)], moment)[0]


def read_all(transaction: Transaction, serials: Sequence[int]) -> list[Fact]:
    """Read facts as they stand now, in the order given."""
    rows = {row.serial: row for row in facts.by_serials(transaction, serials)}
    return _as_facts(transaction, [(transaction, rows[one]) for one in serials])


def _as_facts(reader: Transaction, found: list[Found], at: datetime | None = None) -> list[Fact]:
    """Give each row its status, version and quote. An inherited fact does not reveal its quote."""
    resolver = StatusResolver(reader, found, at or validation.moment_or_now(None, reader.zone))
    quotes = facts.quotes(reader, [row.serial for owner, row in found if owner.key == reader.key])
    latest = {
        key: facts.last_versions(owner, [row.serial for one, row in found if one.key == key])
        for key, owner in {owner.key: owner for owner, _ in found}.items()
    }
    return [
        replace(
            resolver.fact(owner, row),
            quote=quotes.get(row.serial) if owner.key == reader.key else None,
            version=latest[owner.key].get(row.serial, 0),
        )
        for owner, row in found
    ]


def require_version(transaction: Transaction, id: str, wanted: object) -> None:
    """Raise `ConflictError` unless a fact is at the version that is wanted, if one is."""
    if wanted is None:
        return
    seen = validation.count(wanted, "`if_version`")
    owner, row = find(transaction, id)
    if (now := facts.last_versions(owner, [row.serial]).get(row.serial, 0)) != seen:
        raise ConflictError(
            f"The fact has changed since it was read: it is at version {now}, not {seen}."
        )


def remember(
    transaction: Transaction, new: NewFact, cause: Cause, *, may_confirm: bool = True
) -> tuple[int, bool]:
    """Add a fact, or confirm one with the same words. Returns its serial, and if it changed."""
    at = validation.moment_or_now(new.at, transaction.zone)
    fields = _fields(transaction, new, at)
    for row in facts.by_digest(transaction, versions.digest(new.text)) if may_confirm else ():
        if (update := _as_repeat(transaction, row, new, fields)) is not None:
            return row.serial, confirm(transaction, row, at, cause, update)
    return versions.create(transaction, new.id, Step("add", fields, at), cause), True


def add_if_returning(transaction: Transaction, new: NewFact, cause: Cause) -> bool:
    """Add an imported fact whose words held before another value took its key.

    As a mere repeat it would leave no trace of its id, and the next import would say it again.
    """
    if not new.follows_rival or facts.by_id(transaction, new.id):
        return False
    at, digest = validation.moment_or_now(new.at, transaction.zone), versions.digest(new.text)
    if not facts.by_digest(transaction, digest):
        return False
    rivals = facts.in_groups(transaction, "key", [new.key or ""])
    active = (row for row in rivals if row.state == "active")
    last = max(active, key=lambda row: (row.at, -row.serial), default=None)
    if last is None or last.digest == digest or not (new.at is None or last.at == at):
        return False
    versions.create(transaction, new.id, Step("add", _fields(transaction, new, at), at), cause)
    return True


def is_known(transaction: Transaction, new: NewFact) -> bool:
    """Whether an imported fact is stored already, or repeats one and gives no new time."""
    if facts.by_id(transaction, new.id):
        return True
    return any(
        new.key in (None, row.key)
        and (new.at is None or validation.in_zone(new.at, transaction.zone) in row.said)
        and (new.valid_from, new.valid_until) == (None, None)
        for row in facts.by_digest(transaction, versions.digest(new.text))
    )


def confirm(
    transaction: Transaction, row: FactRow, at: datetime, cause: Cause, update: dict[str, Any]
) -> bool:
    said_at = None if at in row.said else at
    if is_news := bool(said_at or update or cause.sources):
        versions.apply(transaction, row, Step("confirm", update, said_at), cause)
    return is_news


def _fields(transaction: Transaction, new: NewFact, at: datetime) -> dict[str, Any]:
    start, end = (
        moment and validation.in_zone(moment, transaction.zone)
        for moment in (new.valid_from, new.valid_until)
    )
    if new.read_dates:
        read_start, read_end = validity(new.text, at)
        # What the words say gives way to an explicit bound, even at the other end.
        if start is None and read_start and (end is None or read_start < end):
            start = read_start
        if end is None and read_end and (start is None or start < read_end):
            end = read_end
    key, line, replaced = new.key, new.id, None
    if new.replaces is not None:
        _, replaced = find(transaction, new.replaces)
        key, line = key or replaced.key, replaced.line
    elif key:
        rivals = facts.in_groups(transaction, "key", [key])
        active = (row for row in rivals if row.state == "active")
        replaced = max(active, key=lambda row: row.at, default=None)
    metadata = new.metadata
    # A fact takes over the place in the profile's core of the one that it replaces.
    if replaced and CORE.items() <= validation.loaded_metadata(replaced.metadata).items():
        metadata = validation.metadata(CORE | validation.loaded_metadata(metadata))
    link = {"perhaps_replaces": new.perhaps_replaces} if new.perhaps_replaces else {}
    return {
        "text": new.text,
        "key": key,
        "line": line,
        "replaces": new.replaces,
        "valid_from": start,
        "valid_until": end,
        "pinned": new.pinned,
        "metadata": metadata,
        "state": "proposed" if new.proposed else "active",
        **link,
    }


def _as_repeat(
    transaction: Transaction, row: FactRow, new: NewFact, fields: dict[str, Any]
) -> dict[str, Any] | None:
    """Return the fields that a repeat changes in a stored fact with the same words.

    Returns None if the two are separate facts, as they are with different dates or keys.
    """
    bounds = ("valid_from", "valid_until", "state")
    if versions.changed(row, {name: fields[name] for name in bounds}):
        return None
    wanted: dict[str, Any] = {"pinned": row.pinned or new.pinned}
    if fields["key"] is not None:
        if row.key not in (None, fields["key"]):
            return None
        wanted["key"] = fields["key"]
    if new.replaces is not None and row.line != fields["line"]:
        if row.line != row.id or len(facts.in_groups(transaction, "line", [row.line])) > 1:
            return None
        wanted |= {"line": fields["line"], "replaces": new.replaces}
    if new.perhaps_replaces not in (None, row.id):
        # A row stores only one link, so a second one needs a fact of its own.
        if row.perhaps_replaces not in (None, new.perhaps_replaces):
            return None
        wanted["perhaps_replaces"] = new.perhaps_replaces
    if (metadata := fields["metadata"]) is not None:
        merged = validation.loaded_metadata(row.metadata) | validation.loaded_metadata(metadata)
        wanted["metadata"] = validation.metadata(merged)
    return versions.changed(row, wanted)


def listing(
    transaction: Transaction,
    at: datetime,
    wanted: MetadataFilter | None,
    after: str | None,
    key: str | None = None,
) -> Iterator[Fact]:
    sources = transaction.visible()
    first, start = (0, 0) if after is None else _place_of(transaction, after)
    for place, source in enumerate(sources[first:]):
        pages = facts.in_order(source, 0 if place else start, key)
        rows = (
            (source, row)
            for page in pages
            for row in page
            if _is_shown(transaction, source, row)
            and (wanted is None or wanted.matches(row.metadata))
        )
        # Each batch reads all of its facts' rivals, so batches grow to keep their number small.
        size = _FIRST_BATCH if key is None else 2**31
        while found := list(islice(rows, size)):
            yield from _as_facts(transaction, found, at)
            size = min(16 * size, 2**31)


def _place_of(transaction: Transaction, id: str) -> tuple[int, int]:
    """Return which of the visible scopes has or had a fact, and the fact's serial there."""
    for place, source in enumerate(transaction.visible()):
        row = facts.by_id(source, id)
        if serial := row.serial if row else markers.serial_of_fact(source, id):
            return place, serial
    raise NotFoundError(f"No fact has the id {id!r} in {paths.describe(transaction.key.labels)}.")


def by_id(transaction: Transaction, id: str) -> Fact:
    return _as_facts(transaction, [find(transaction, id)])[0]


def _is_shown(reader: Transaction, owner: Transaction, row: FactRow) -> bool:
    """Whether a reader may see a fact. Only its own scope sees a retired or proposed one."""
    return row.state == "active" or owner.key == reader.key
