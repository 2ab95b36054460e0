"""Queries that compare a scope's tables with each other."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from sqlalchemy import Connection, Integer, Table, and_, exists, func, select

from afterword.storage import schema
from afterword.storage.addresses import place_of
from afterword.storage.schema import passages, unencoded, vectors
from afterword.storage.tables.scopes import in_scope
from afterword.storage.tables.threads import IN_THREAD
from afterword.storage.transaction import Transaction, own


def _count(transaction: Transaction, table: Table, *conditions: Any) -> int:
    return int(transaction.run(select(func.count()).where(own(table), *conditions)).scalar_one())


def _has(table: Table, column: str, value: Any) -> Any:
    return exists().where(own(table), table.c[column] == value)


def ownerless(connection: Connection) -> dict[str, int]:
    """Count, for each table, the rows whose scope is missing."""
    found = {}
    for table in schema.SCOPED_TABLES[1:]:
        lost = select(func.count()).select_from(table).where(~exists().where(in_scope(table)))
        found[table.name] = connection.execute(lost).scalar_one()
    return {name: count for name, count in found.items() if count}


def dangling(transaction: Transaction) -> dict[str, int]:
    """Count the rows whose parent is missing, such as messages with no thread, by problem."""
    messages, facts, changes = schema.messages, schema.facts, schema.fact_changes
    orphans = {
        "messages have no thread": (messages, ~_has(schema.threads, "number", messages.c.thread)),
        "facts have no history": (facts, ~_has(changes, "serial", facts.c.serial)),
        "versions have no fact": (changes, ~_has(facts, "serial", changes.c.serial)),
    }
    found = {name: _count(transaction, *rows) for name, rows in orphans.items()}
    return {name: count for name, count in found.items() if count}


def index_is_sound(transaction: Transaction) -> bool:
    """Whether each passage is either encoded or waiting, and the scope's counts agree."""
    is_encoded, waits = (_has(one, "address", passages.c.address) for one in (vectors, unencoded))
    encoded = _count(transaction, passages, is_encoded, ~waits, passages.c.signs.is_not(None))
    waiting = _count(transaction, passages, waits, ~is_encoded)
    state = transaction.state
    sizes = [_count(transaction, one) for one in (passages, vectors, unencoded)]
    expected = [encoded + waiting, encoded, waiting]
    is_counted = (state.passages, state.unencoded) == (sizes[0], waiting)
    return sizes == expected and is_counted and _vectors_fit(transaction)


def _vectors_fit(transaction: Transaction) -> bool:
    """Whether all vectors have one size, and their sign bits have the size that goes with it."""
    length = partial(func.length, type_=Integer)
    # PostgreSQL measures the signs in bits.
    per_byte = 8 if transaction.connection.dialect.name == "postgresql" else 1
    size, signs = length(vectors.c.vector), length(passages.c.signs) // per_byte
    spare = func.coalesce(length(vectors.c.tokens) % func.nullif(signs, 0), 0)
    both = and_(own(vectors), vectors.c.address == passages.c.address)
    sizes = select(size, signs, spare).distinct().join_from(passages, vectors, both)
    found = transaction.run(sizes.where(own(passages)).limit(2)).all()
    return len(found) < 2 and all(tuple(one[1:]) == (-(-one[0] // 64) * 8, 0) for one in found)


def rows(transaction: Transaction, table: Table) -> Iterator[dict[str, Any]]:
    """Yield the scope's rows of a table as dicts, for checks that cannot trust their types."""
    names = table.c.keys()
    for row in transaction.run(select(table).where(own(table)).execution_options(yield_per=1000)):
        yield dict(zip(names, row, strict=True))


def least_counters(transaction: Transaction) -> dict[str, int]:
    """Return how far the scope's counters must have gone for new rows to get unused numbers."""

    def end(function: Any, table: Table, column: str) -> int:
        found = select(function(table.c[column])).where(own(table))
        return int(transaction.run(found).scalar() or 0)

    numbered = (schema.facts, schema.episodes, schema.items, schema.feedback)
    return {
        "last_thread": end(func.max, schema.threads, "number"),
        "last_serial": min(end(func.min, table, "serial") for table in numbered),
        "version": end(func.max, passages, "version"),
    }


def threads_behind(transaction: Transaction) -> dict[int, int]:
    """Find the threads whose `last_place` is too low, and return the right place for each."""
    messages, threads = schema.messages, schema.threads
    last = select(messages.c.thread, func.max(messages.c.serial), threads.c.last_place)
    last = last.join_from(messages, threads, IN_THREAD).where(own(messages))
    rows: Any = transaction.run(last.group_by(messages.c.thread, threads.c.last_place))
    places = ((number, place_of(serial), counted) for number, serial, counted in rows)
    return {number: place for number, place, counted in places if place > counted}
