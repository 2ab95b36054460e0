"""The rows of facts, their changes and their sources, and of refused proposals."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import and_, bindparam, func, select

from afterword.storage.columns import among, in_pages
from afterword.storage.prepared import Prepared
from afterword.storage.rows import (
    CitationRow,
    FactChangeRow,
    FactRow,
    RefusalRow,
    SourceRow,
    select_for,
)
from afterword.storage.schema import fact_changes, fact_sources, facts, messages, refusals, threads
from afterword.storage.tables.threads import IN_THREAD
from afterword.storage.transaction import Transaction, own

_FACTS = select_for(FactRow, facts).where(own(facts))
_BY_SERIALS = Prepared(_FACTS.where(among(facts.c.serial, "serials")))
_BY_ID = _FACTS.where(facts.c.id == bindparam("fact_id"))
_BY_DIGEST = _FACTS.where(facts.c.digest == bindparam("text_digest")).order_by(facts.c.serial)
_BY_NAMES = {
    name: Prepared(_FACTS.where(facts.c[name].in_(bindparam("names", expanding=True))))
    for name in ("key", "line", "id", "perhaps_replaces")
}
_PINNED = Prepared(
    _FACTS.where(facts.c.pinned == bindparam("yes", True)).order_by(facts.c.serial.desc())
)
_PAGE = _FACTS.where(facts.c.serial < bindparam("after")).order_by(facts.c.serial.desc()).limit(500)
_LAST_VERSION = select(func.max(fact_changes.c.version)).where(
    own(fact_changes), fact_changes.c.serial == bindparam("fact")
)
_LAST_VERSIONS = (
    select(fact_changes.c.serial, func.max(fact_changes.c.version).label("last"))
    .where(own(fact_changes), among(fact_changes.c.serial, "serials"))
    .group_by(fact_changes.c.serial)
)
_SOURCES = (
    select_for(SourceRow, fact_sources, id=messages.c.id, thread=threads.c.name)
    .join_from(
        fact_sources, messages, and_(own(messages), messages.c.serial == fact_sources.c.message)
    )
    .join(threads, IN_THREAD)
    .where(own(fact_sources), among(fact_sources.c.serial, "serials"))
    .order_by(fact_sources.c.message)
)
_QUOTES = (
    select(fact_sources.c.serial, fact_sources.c.quote)
    .where(own(fact_sources), among(fact_sources.c.serial, "serials"))
    .where(fact_sources.c.quote.is_not(None))
    .order_by(fact_sources.c.version.desc())
)
_NEWEST_FIRST = (
    select_for(RefusalRow, refusals, message_id=messages.c.id, thread=threads.c.name)
    .join_from(refusals, messages, and_(own(messages), messages.c.serial == refusals.c.message))
    .join(threads, IN_THREAD)
    .where(own(refusals))
    .order_by(refusals.c.stored_at.desc(), refusals.c.number.desc())
)


def _having(
    transaction: Transaction,
    column: str,
    names: Iterable[Any],
    read: Callable[[set[Any]], list[FactRow]],
) -> list[FactRow]:
    """Return the facts with one of these names in a column, in order of arrival."""
    if not (names := set(names)):
        return []
    known = transaction.known_facts
    rows = known(transaction).having(column, names, read) if known else read(names)
    return sorted(rows, key=lambda row: -row.serial)


def by_serials(transaction: Transaction, serials: Iterable[int]) -> list[FactRow]:
    def read(wanted: set[int]) -> list[FactRow]:
        return transaction.rows(FactRow, _BY_SERIALS, serials=wanted)

    return _having(transaction, "serial", serials, read)


def by_id(transaction: Transaction, id: str) -> FactRow | None:
    return transaction.row(FactRow, _BY_ID, fact_id=id)


def by_digest(transaction: Transaction, digest: bytes) -> list[FactRow]:
    return transaction.rows(FactRow, _BY_DIGEST, text_digest=digest)


def in_groups(transaction: Transaction, column: str, names: Iterable[str]) -> list[FactRow]:
    """Return the facts that have one of these names in a column, such as "key" or "line"."""

    def read(wanted: set[str]) -> list[FactRow]:
        each = (transaction.rows(FactRow, _BY_NAMES[column], names=one) for one in in_pages(wanted))
        return [row for rows in each for row in rows]

    return _having(transaction, column, names, read)


def with_key_prefix(transaction: Transaction, prefix: str) -> list[FactRow]:
    found = _FACTS.where(facts.c.key.startswith(prefix, autoescape=True))
    return transaction.rows(FactRow, found.order_by(facts.c.serial.desc()))


def pinned(transaction: Transaction) -> list[FactRow]:
    return _having(transaction, "pinned", [True], lambda _: transaction.rows(FactRow, _PINNED))


def proposed(transaction: Transaction) -> list[FactRow]:
    found = _FACTS.where(facts.c.state == "proposed").order_by(facts.c.serial)
    return transaction.rows(FactRow, found)


def linked(transaction: Transaction) -> list[FactRow]:
    """Return the facts in use that store a link to one that they perhaps replace."""
    found = _FACTS.where(facts.c.state == "active", facts.c.perhaps_replaces.is_not(None))
    return transaction.rows(FactRow, found)


def newest(
    transaction: Transaction, most: int, *, active_first: bool = False, without: str | None = None
) -> list[FactRow]:
    """The newest facts, less those whose metadata, as JSON, holds the text in `without`."""
    order, found = [facts.c.state != "active"] * active_first, _FACTS
    if without:
        has_it = facts.c.metadata.contains(without, autoescape=True)
        found = found.where(facts.c.metadata.is_(None) | ~has_it)
    return transaction.rows(FactRow, found.order_by(*order, facts.c.serial).limit(most))


def with_metadata(transaction: Transaction, fragment: str, most: int) -> list[FactRow]:
    """The newest facts whose metadata, as JSON, holds this text."""
    found = _FACTS.where(facts.c.metadata.contains(fragment, autoescape=True))
    return transaction.rows(FactRow, found.order_by(facts.c.serial).limit(most))


def bounded_within(
    transaction: Transaction, start: datetime, end: datetime, most: int
) -> list[FactRow]:
    """Return the facts that have an end date and whose time overlaps a period."""
    began = func.coalesce(facts.c.valid_from, facts.c.at)
    found = _FACTS.where(facts.c.valid_until > start, began < end).order_by(facts.c.valid_until)
    return transaction.rows(FactRow, found.limit(most))


def in_order(
    transaction: Transaction, after: int = 0, key: str | None = None
) -> Iterator[list[FactRow]]:
    """Yield the scope's facts in order of arrival, a page at a time."""
    if key is not None:
        yield [row for row in in_groups(transaction, "key", [key]) if row.serial < after]
        return
    while page := transaction.rows(FactRow, _PAGE, after=after):
        yield page
        after = page[-1].serial


def add(transaction: Transaction, row: Mapping[str, Any]) -> None:
    transaction.insert(facts, [row])
    transaction.state.fact_writes += 1


def change(transaction: Transaction, serial: int, values: Mapping[str, Any]) -> None:
    transaction.update(facts, values, facts.c.serial == serial)
    transaction.state.fact_writes += 1


def remove(transaction: Transaction, serial: int) -> None:
    for table in (facts, fact_changes, fact_sources):
        transaction.delete(table, table.c.serial == serial)
    transaction.state.fact_writes += 1


def add_change(
    transaction: Transaction, row: Mapping[str, Any], sources: Mapping[int, str | None]
) -> None:
    """Record the fact's next version, with the messages behind it and their cited words."""
    last = (
        0 if row["action"] == "add" else transaction.run(_LAST_VERSION, fact=row["serial"]).scalar()
    )
    identity = {"serial": row["serial"], "version": (last or 0) + 1}
    transaction.insert(fact_changes, [{**row, **identity}])
    cited = [{**identity, "message": message, "quote": quote} for message, quote in sources.items()]
    transaction.insert(fact_sources, cited)


def changes(transaction: Transaction, serials: Iterable[int]) -> list[FactChangeRow]:
    found = select_for(FactChangeRow, fact_changes).order_by(*fact_changes.c["serial", "version"])
    wanted = among(fact_changes.c.serial, serials)
    return transaction.rows(FactChangeRow, found.where(own(fact_changes), wanted))


def last_versions(transaction: Transaction, serials: Iterable[int]) -> dict[int, int]:
    """Return the number of each fact's latest version, by its serial."""
    return {row.serial: row.last for row in transaction.run(_LAST_VERSIONS, serials=serials)}


def sources(transaction: Transaction, serials: Iterable[int]) -> list[SourceRow]:
    return transaction.rows(SourceRow, _SOURCES, serials=serials)


def quotes(transaction: Transaction, serials: Iterable[int]) -> dict[int, str]:
    """Return the words that each fact first cited, by its serial."""
    return {row.serial: row.quote for row in transaction.run(_QUOTES, serials=serials)}


def derived_from(transaction: Transaction, first: int, last: int) -> list[CitationRow]:
    """Return the citations of the facts that were first learned from this stretch of messages.

    A message that only confirmed a fact later is not its origin.
    """
    found = select_for(CitationRow, fact_sources).where(own(fact_sources))
    origins = found.where(fact_sources.c.message.between(first, last), fact_sources.c.version == 1)
    return transaction.rows(CitationRow, origins)


def remove_sources(transaction: Transaction, first_message: int, last_message: int) -> None:
    transaction.delete(fact_sources, fact_sources.c.message.between(first_message, last_message))


def latest_refusals(transaction: Transaction) -> list[RefusalRow]:
    return transaction.rows(RefusalRow, _NEWEST_FIRST)


def has_refusal(transaction: Transaction, id: str) -> bool:
    found = select(refusals.c.number).where(own(refusals), refusals.c.id == id)
    return transaction.run(found).first() is not None


def add_refusal(transaction: Transaction, rows: Sequence[Mapping[str, Any]], most: int) -> None:
    """Append rows, and drop the oldest so that the scope has at most `most`."""
    last = transaction.run(select(func.max(refusals.c.number)).where(own(refusals))).scalar() or 0
    transaction.insert(refusals, [{**row, "number": n} for n, row in enumerate(rows, last + 1)])
    remove_refusals(transaction, [row.number for row in latest_refusals(transaction)[most:]])


def remove_refusals(transaction: Transaction, numbers: Iterable[int]) -> None:
    transaction.delete(refusals, among(refusals.c.number, numbers))


def remove_refusals_read_from(transaction: Transaction, first: int, last: int) -> None:
    """Remove the refusals for which the model had read any message of this stretch."""
    transaction.delete(refusals, refusals.c.first_read <= last, refusals.c.last_read >= first)
