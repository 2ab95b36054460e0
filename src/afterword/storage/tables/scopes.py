"""Questions about several scopes or kinds at once."""

from collections.abc import Iterator
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, Table, Text, and_, func, or_, select, true

from afterword.base import paths
from afterword.base.filters import MetadataFilter
from afterword.base.paths import Labels
from afterword.records import Kind
from afterword.storage import schema
from afterword.storage.schema import scopes
from afterword.storage.transaction import Transaction, key_of, own

_TABLE_OF_KIND: dict[Kind, Table] = {"message": schema.messages, "fact": schema.facts}


def within(labels: Labels) -> ColumnElement[bool]:
    """Build the condition for a scope and its descendants, less any that are being erased."""
    return and_(at_or_below(labels), ~scopes.c.erasing)


def at_or_below(labels: Labels) -> ColumnElement[bool]:
    if not labels:
        return true()
    key = key_of(labels)
    # Not LIKE, which has wildcards and in SQLite ignores case.
    prefix = func.substr(scopes.c.path, 1, len(key.path) + 1, type_=Text)
    return and_(
        scopes.c.tenant == key.tenant, or_(scopes.c.path == key.path, prefix == key.path + "/")
    )


def subtree(connection: Connection, labels: Labels) -> list[Labels]:
    """Return the scope and its descendants, as far as they exist, parents first."""
    found = select(scopes.c.path).where(within(labels))
    return sorted(map(paths.from_path, connection.scalars(found)))


def encoded_with(connection: Connection, fingerprint: str) -> list[Labels]:
    found = select(scopes.c.path).where(within(()), scopes.c.encoder == fingerprint)
    return list(map(paths.from_path, connection.scalars(found)))


def page(
    connection: Connection, labels: Labels, after: Labels | None, most: int | None
) -> list[Labels]:
    """Return a page of a subtree in the order of its paths, which puts parents first."""
    is_postgres = connection.dialect.name == "postgresql"
    path = scopes.c.path.collate("C") if is_postgres else scopes.c.path
    found = select(scopes.c.path).where(within(labels)).order_by(path).limit(most)
    if after is not None:
        found = found.where(path > paths.to_path(after))
    return list(map(paths.from_path, connection.scalars(found)))


def in_scope(table: Table) -> ColumnElement[bool]:
    return and_(table.c.tenant == scopes.c.tenant, table.c.scope == scopes.c.scope)


def counts(connection: Connection, labels: Labels) -> dict[str, int]:
    def count(table: Table) -> int:
        rows = scopes if table is scopes else scopes.join(table, in_scope(table))
        counting = select(func.count()).select_from(rows).where(within(labels))
        return connection.execute(counting).scalar_one()

    names = ["scopes", "threads", "messages", "facts", "episodes", "items", "checkpoints"]
    names += ["passages", "unencoded"]
    return {name: count(schema.tables.tables[name]) for name in names}


def count_in_each(
    connection: Connection, labels: Labels, table: Table, *wanted: ColumnElement[bool]
) -> dict[Labels, int]:
    """Count the wanted rows in a scope and in each descendant that has any, parents first."""
    counted = select(scopes.c.path, func.count()).join_from(scopes, table, in_scope(table))
    rows = connection.execute(counted.where(within(labels), *wanted).group_by(scopes.c.path))
    return dict(sorted((paths.from_path(path), count) for path, count in rows))


def messages_before(connection: Connection, labels: Labels, moment: datetime) -> dict[Labels, int]:
    return count_in_each(connection, labels, schema.messages, schema.messages.c.at < moment)


def serials_matching(transaction: Transaction, kind: Kind, wanted: MetadataFilter) -> Iterator[int]:
    table = _TABLE_OF_KIND[kind]
    narrowed = [
        table.c.metadata.contains(text[:200], autoescape=True) for text in wanted.fragments()
    ]
    found = select(table.c.serial, table.c.metadata).where(own(table), *narrowed)
    yield from (row.serial for row in transaction.run(found) if wanted.matches(row.metadata))
