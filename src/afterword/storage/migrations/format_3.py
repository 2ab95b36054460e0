"""Format 3: withheld messages, shortened histories, and the writers of a store's items.

Like `format_2`, it imports nothing from `schema.py`, which follows the newest format.
"""

from typing import Any

from sqlalchemy import BigInteger, Column, Connection, MetaData, Text, text

from afterword.storage.migrations.changes import (
    add_column,
    mark_for_rebuild,
    required,
    scoped_table,
)

tables = MetaData()

scoped_table(
    tables,
    "withheld",
    ["first"],
    required("first", BigInteger),
    required("last", BigInteger),
    clustered=True,
)

_COLUMNS: list[tuple[str, Column[Any]]] = [
    ("scopes", Column("withholdings", BigInteger, nullable=False, server_default="0")),
    ("threads", Column("history", Text)),
    ("items", Column("writer", Text)),
]


def upgrade(connection: Connection) -> None:
    """Turn a database of format 2 into one of format 3."""
    tables.create_all(connection, checkfirst=False)
    for table, column in _COLUMNS:
        add_column(connection, table, column)
    connection.exec_driver_sql("CREATE INDEX items_by_writer ON items (writer)")
    backfill(connection)


def backfill(connection: Connection) -> None:
    """Mend and complete the rows of format 2."""
    # Format 2 took "improve" for the start of a role-play, and found no statement after it.
    mark_for_rebuild(connection, "statements")
    # The threads of transcripts were not marked. They have a UUID for a name, in a project's scope.
    connection.execute(
        text(
            "UPDATE threads SET origin = -1 WHERE name LIKE '________-____-____-____-____________' "
            "AND (tenant, scope) IN (SELECT tenant, scope FROM scopes WHERE path LIKE '%-________')"
        )
    )
