"""The tables as the code sees them. The migrations create them, and a test compares the two."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    SmallInteger,
    Table,
    Text,
)

from afterword.storage.columns import AnyText, Moment, Signs, Terms

tables = MetaData()


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, autoincrement=False)


def _scoped(name: str, key: list[str], *columns: Column[Any], clustered: bool = False) -> Table:
    """Every key starts with `tenant`, a hash of the first label, so rows can be sharded by it."""
    return Table(
        name,
        tables,
        _required("tenant", BigInteger),
        _required("scope", BigInteger),
        *columns,
        PrimaryKeyConstraint("tenant", "scope", *key),
        sqlite_with_rowid=not clustered,
    )


def _index(table: Table, *columns: str, unique: bool = False) -> None:
    keys = [table.c[column] for column in ("tenant", "scope", *columns)]
    Index(f"{table.name}_by_{columns[0]}", *keys, unique=unique)


settings = Table(
    "settings",
    tables,
    Column("name", Text, primary_key=True),
    _required("value", Text),
)

scopes = _scoped(
    "scopes",
    [],
    _required("path", Text),
    Column("timezone", Text),
    # Random, and drawn again when all of the scope's passages are replaced.
    _required("epoch", BigInteger),
    # The fingerprint of the encoder that made this scope's vectors.
    Column("encoder", Text),
    _required("last_thread", BigInteger),
    _required("last_item", BigInteger),
    # Counts changes to passages. Writers hold this row's lock, so it rises in commit order.
    _required("version", BigInteger),
    _required("removals", BigInteger),
    _required("passages", BigInteger),
    _required("unencoded", BigInteger),
)

threads = _scoped(
    "threads",
    ["number"],
    _required("number", BigInteger),
    _required("name", AnyText),
    Column("title", AnyText),
    _required("last_place", BigInteger),
)
_index(threads, "name", unique=True)


def _message_columns() -> list[Column[Any]]:
    return [
        _required("item", BigInteger),
        _required("at", Moment),
        _required("stored_at", Moment),
        _required("shape", Text),
        _required("digest", LargeBinary),
        Column("metadata", AnyText),
        _required("body", AnyText),
    ]


messages = _scoped(
    "messages",
    ["item"],
    _required("thread", BigInteger),
    _required("id", AnyText),
    *_message_columns(),
)
_index(messages, "id", "thread", unique=True)

# What a message said before it was revised. Never recalled.
revisions = _scoped(
    "revisions", ["item", "revision"], _required("revision", Integer), *_message_columns()
)

# A hash of each forgotten memory's id, so that a replay or an import cannot bring it back.
forgotten = _scoped("forgotten", ["marker"], _required("marker", LargeBinary), clustered=True)

facts = _scoped(
    "facts",
    ["item"],
    _required("item", BigInteger),
    _required("id", AnyText),
    _required("digest", LargeBinary),
    _required("at", Moment),
    _required("stored_at", Moment),
    Column("metadata", AnyText),
    _required("text", AnyText),
)
_index(facts, "id", unique=True)
_index(facts, "digest")

# The tables below are derived from those above, and `reindex` rebuilds them.

passages = _scoped(
    "passages",
    ["address"],
    _required("address", BigInteger),
    _required("version", BigInteger),
    _required("kind", SmallInteger),
    _required("voice", SmallInteger),
    _required("at", BigInteger),
    _required("start", Integer),
    _required("stop", Integer),
    _required("length", SmallInteger),
    # The percentage of the passage that is questions, and whether it has words of time.
    _required("asking", SmallInteger),
    _required("timed", Boolean),
    _required("terms", Terms),
    Column("signs", Signs),
    clustered=True,
)
_index(passages, "version")
# PostgreSQL's migration adds a word index and a vector index, which `postgres_finder` explains.

vectors = _scoped(
    "vectors",
    ["address"],
    _required("address", BigInteger),
    _required("vector", LargeBinary),
    Column("tokens", LargeBinary),
)

# Passages that wait for the encoder. They commit with their text, so none is ever missed.
unencoded = _scoped(
    "unencoded",
    ["address"],
    _required("address", BigInteger),
    _required("version", BigInteger),
    _required("text", AnyText),
)
_index(unencoded, "version")

SCOPED_TABLES = [table for table in tables.tables.values() if "scope" in table.c]
