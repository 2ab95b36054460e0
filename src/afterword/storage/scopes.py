"""Questions about several scopes or kinds at once."""

from collections.abc import Iterator

from sqlalchemy import ColumnElement, Connection, Table, Text, and_, func, or_, select, true

from afterword import paths
from afterword.filters import MetadataFilter
from afterword.paths import Labels
from afterword.records import Kind
from afterword.storage import schema
from afterword.storage.schema import scopes
from afterword.storage.transaction import Transaction, key_of, own

_TABLE_OF_KIND: dict[Kind, Table] = {"message": schema.messages, "fact": schema.facts}


def _within(labels: Labels) -> ColumnElement[bool]:
    if not labels:
        return true()
    key = key_of(labels)
    # Not LIKE, which has wildcards and in SQLite ignores case.
    prefix = func.substr(scopes.c.path, 1, len(key.path) + 1, type_=Text)
    return and_(
        scopes.c.tenant == key.tenant, or_(scopes.c.path == key.path, prefix == key.path + "/")
    )


def subtree(connection: Connection, labels: Labels) -> list[Labels]:
    """The scope and its descendants, as far as they exist, parents first."""
    return sorted(
        map(paths.from_path, connection.scalars(select(scopes.c.path).where(_within(labels))))
    )


def counts(connection: Connection, labels: Labels) -> dict[str, int]:
    def count(table: Table) -> int:
        owner = and_(table.c.tenant == scopes.c.tenant, table.c.scope == scopes.c.scope)
        rows = scopes if table is scopes else scopes.join(table, owner)
        counting = select(func.count()).select_from(rows).where(_within(labels))
        return connection.execute(counting).scalar_one()

    names = ("scopes", "threads", "messages", "facts", "passages", "unencoded")
    return {name: count(schema.tables.tables[name]) for name in names}


def items_matching(transaction: Transaction, kind: Kind, wanted: MetadataFilter) -> Iterator[int]:
    table = _TABLE_OF_KIND[kind]
    narrowed = [table.c.metadata.contains(text, autoescape=True) for text in wanted.fragments()]
    for row in transaction.run(select(table.c.item, table.c.metadata).where(own(table), *narrowed)):
        if wanted.matches(row.metadata):
            yield row.item
