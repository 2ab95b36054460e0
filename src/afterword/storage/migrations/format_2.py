"""Format 2: the profile's statements, and marks on derived data that is to be rebuilt.

The definitions here repeat those of `schema.py` on purpose. That module follows the newest format,
and this one must always make format 2. So it imports nothing from there, and uses plain SQL types:
`Text` for `AnyText`, and `BigInteger` for `Moment`. A test compares the outcome with `schema.py`.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    SmallInteger,
    Table,
    Text,
    false,
)

from afterword.storage.migrations.changes import (
    add_column,
    mark_for_rebuild,
    required,
    scoped_table,
)

# New tables. Each is created with its indexes, which are declared as in
# `Index("notes_by_at", notes.c.tenant, notes.c.scope, notes.c.at)`.
tables = MetaData()

scoped_table(tables, "rebuilds", ["name"], required("name", Text), required("cursor", BigInteger))

scoped_table(
    tables,
    "refusals",
    ["number"],
    *(required(name, BigInteger) for name in ("number", "message", "first_read", "last_read")),
    required("id", Text),
    required("actor", Text),
    required("stored_at", BigInteger),
    required("reason", Text),
    required("text", Text),
    Column("quote", Text),
)
_statements = scoped_table(
    tables,
    "statements",
    ["item", "start"],
    required("item", BigInteger),
    required("start", Integer),
    required("id", Text),
    required("at", BigInteger),
    Column("speaker", Text),
    required("topic", Text),
    required("confidence", SmallInteger),
    required("core_confidence", SmallInteger),
    Column("valid_from", BigInteger),
    Column("valid_until", BigInteger),
    required("encoded", Boolean),
    Column("vector", LargeBinary),
    required("text", Text),
)
Index("statements_by_encoded", *_statements.c["tenant", "scope", "encoded", "item"])
_beginnings = scoped_table(
    tables,
    "beginnings",
    ["thread", "key"],
    required("thread", BigInteger),
    required("key", BigInteger),
    required("exchange", BigInteger),
    required("stored_at", BigInteger),
    Column("body", Text),
)
Index("beginnings_by_exchange", *_beginnings.c["tenant", "scope", "exchange", "stored_at"])
_sources = scoped_table(tables, "beginning_sources", ["source"], required("source", BigInteger))
Index("beginning_sources_by_source", _sources.c.source)

_removals = Table(
    "removals",
    tables,
    required("stamp", BigInteger),
    required("subject", LargeBinary),
    required("at", BigInteger),
    PrimaryKeyConstraint("stamp", "subject"),
)
Index("removals_by_at", _removals.c.at)
Index("removals_by_subject", _removals.c.subject)
Table(
    "removed_histories",
    tables,
    Column("subject", LargeBinary, primary_key=True),
    required("owner", LargeBinary),
    Column("held_up_to", BigInteger),
    required("at", BigInteger),
)
Table(
    "pending_removals",
    tables,
    Column("id", Text, primary_key=True),
    required("step", Text),
    Column("path", Text),
    Column("bound", BigInteger),
    required("holder", Text),
    required("touched_at", BigInteger),
)

# New columns of earlier tables, as in `("facts", Column("topic", Text))`. In `schema.py` they come
# last in their table, in this order.
_COLUMNS: list[tuple[str, Column[Any]]] = [
    ("threads", Column("quoting_from", BigInteger)),
    ("facts", Column("perhaps_replaces", Text)),
    ("scopes", Column("statement_writes", BigInteger, nullable=False, server_default="0")),
    ("scopes", Column("fact_writes", BigInteger, nullable=False, server_default="0")),
    ("scopes", Column("erasing", Boolean, nullable=False, server_default=false())),
    ("threads", Column("held_up_to", BigInteger)),
    ("forgotten", Column("fact", BigInteger)),
    ("threads", Column("origin", BigInteger)),
    ("graph_threads", Column("stamp", BigInteger, nullable=False, server_default="0")),
]


def upgrade(connection: Connection) -> None:
    """Turn a database of format 1 into one of format 2."""
    tables.create_all(connection, checkfirst=False)
    for table, column in _COLUMNS:
        add_column(connection, table, column)
    connection.exec_driver_sql("CREATE INDEX messages_by_at ON messages (tenant, scope, at, item)")
    connection.exec_driver_sql(
        "CREATE INDEX facts_by_perhaps_replaces ON facts (tenant, scope, perhaps_replaces)"
    )
    connection.exec_driver_sql(
        "CREATE INDEX checkpoints_by_thread ON checkpoints (tenant, scope, thread, id)"
    )
    connection.exec_driver_sql(
        "CREATE INDEX graph_parts_by_said ON graph_parts (tenant, scope, said)"
    )
    if connection.dialect.name == "postgresql":
        _narrow_the_vector_index(connection)
    backfill(connection)


def _narrow_the_vector_index(connection: Connection) -> None:
    """Leave more scopes out of the HNSW index, whose upkeep takes as long as encoding does.

    If rows would stay in it, building it again could take an hour. The wider index of format 1
    serves the same searches, so it is kept then.
    """
    if not connection.exec_driver_sql("SELECT 1 FROM scopes WHERE version > 200000").first():
        connection.exec_driver_sql("DROP INDEX passages_by_vector")
        connection.exec_driver_sql(
            "CREATE INDEX passages_by_vector ON passages "
            "USING hnsw ((CAST(signs AS BIT(384))) bit_hamming_ops) WHERE version > 200000"
        )


def backfill(connection: Connection) -> None:
    """Fill the new tables and columns from the rows of format 1.

    This also runs on the rows that were saved from a damaged file. Other processes wait for it,
    so whatever is slow or needs the encoder belongs in a rebuild: see `changes.mark_for_rebuild`.
    """
    mark_for_rebuild(connection, "statements")
    # Format 1 indexed encoded data, which shows as long passages with few words.
    connection.exec_driver_sql(
        "INSERT INTO rebuilds (tenant, scope, name, cursor) "
        "SELECT DISTINCT tenant, scope, 'passages', 0 FROM passages "
        "WHERE stop - start >= 500 AND length <= 50 ON CONFLICT DO NOTHING"
    )
