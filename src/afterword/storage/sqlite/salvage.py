"""Copies what can still be read of a damaged SQLite file. Derived tables are left behind."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import Column, Connection, Table, TypeDecorator, exists, select, update

from afterword.errors import StorageError
from afterword.storage import migrations, schema
from afterword.storage.database import Database
from afterword.storage.tables import scopes, settings
from afterword.storage.transaction import ScopeState, key_of

IsReadable = Callable[[Table, Mapping[str, Any]], bool]
RECOVERED = "recovered"
# Past a bad page, row numbers are tried one by one. This many take a second or two.
_MOST_TRIES = 200_000
_LEFT_BEHIND = (*schema.DERIVED_TABLES, schema.statements, schema.rebuilds)


class _Reader:
    """Reads a table by its own pages, so that no damaged index is needed."""

    def __init__(self, source: sqlite3.Connection, table: Table) -> None:
        self._source, self._table = source, table
        # A file of an older format lacks the tables, columns and names that came later.
        is_there = source.execute(f"PRAGMA table_info({table.name})").fetchall()
        self._name = table.name if is_there else table.info.get("formerly", table.name)
        stored = {row[1] for row in source.execute(f"PRAGMA table_info({self._name})")}
        names = {one: stored & {one.name, one.info.get("formerly")} for one in table.c}
        self.columns = [one for one in table.c if names[one]]
        self._columns = ", ".join(f'"{min(names[one])}"' for one in self.columns)
        self.is_whole = True

    def rows(self) -> Iterator[tuple[Any, ...]]:
        if not self.columns:
            self.is_whole = False
            return
        if self._table.dialect_options["sqlite"]["with_rowid"]:
            yield from self._by_number()
            keys = ["rowid"]
        else:
            yield from self._by_key(keys := [one.name for one in self._table.primary_key], "ASC")
        if not self.is_whole:
            yield from self._by_key(keys, "DESC")

    def _by_number(self) -> Iterator[tuple[Any, ...]]:
        onward = f"SELECT rowid, {self._columns} FROM {self._name} WHERE rowid > ?"
        last, tries = 0, 0
        while tries < _MOST_TRIES:
            # The driver reads a row ahead, so the one before a bad page comes only singly.
            limit, before = 1 if tries else -1, last
            try:
                for number, *row in self._source.execute(f"{onward} LIMIT {limit}", [last]):
                    last = max(number, last + 1)
                    yield tuple(row)
            except sqlite3.DatabaseError:
                self.is_whole, last, tries = False, last + bool(tries), tries + 1
                continue
            if not tries or last == before:
                return
            tries = 0

    def _by_key(self, keys: list[str], direction: str) -> Iterator[tuple[Any, ...]]:
        """Yield a table's rows in key order from one end, until a damaged page stops the read."""
        named, marks = ", ".join(keys), ", ".join("?" * len(keys))
        start = f"SELECT {named}, {self._columns} FROM {self._name}"
        beyond = f"WHERE ({named}) {'>' if direction == 'ASC' else '<'} ({marks})"
        order = f"ORDER BY {', '.join(f'{key} {direction}' for key in keys)} LIMIT 1"
        seen: set[tuple[Any, ...]] = set()
        try:
            row = self._source.execute(f"{start} {order}").fetchone()
            while row and (key := row[: len(keys)]) not in seen:
                seen.add(key)
                yield row[len(keys) :]
                row = self._source.execute(f"{start} {beyond} {order}", key).fetchone()
        except sqlite3.DatabaseError:
            self.is_whole = False


def salvage(file: Path, target: Database, is_readable: IsReadable) -> dict[str, int]:
    """Copy every readable row of a damaged file into `target`.

    Return, for each table that lost rows, how many of its rows were saved.
    """
    incomplete: dict[str, int] = {}
    with closing(_opened(file)) as source, target.transaction(write=True) as writer:
        stored_format = _copy_settings(source, writer, file)
        left_out = {*migrations.tables_after(stored_format), *(one.name for one in _LEFT_BEHIND)}
        for table in (one for one in schema.SCOPED_TABLES if one.name not in left_out):
            reader, insert, saved = _Reader(source, table), target.insert_if_absent(table), 0
            for stored in reader.rows():
                row = _decoded(reader.columns, stored, writer)
                if row and is_readable(table, dict.fromkeys(table.c.keys()) | row):
                    saved += writer.execute(insert, row).rowcount
                else:
                    reader.is_whole = False
            incomplete |= {} if reader.is_whole else {table.name: saved}
        _rehome_ownerless(writer)
        _name_lost_threads(writer)
        migrations.backfill(writer, stored_format)
        # No derived data was copied, so the caller decides anew what is to be rebuilt.
        writer.execute(schema.rebuilds.delete())
    return incomplete


def _opened(file: Path) -> sqlite3.Connection:
    try:
        source = sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True, isolation_level=None)
    except sqlite3.Error as error:
        raise StorageError(f"{file} cannot be opened ({error}).") from error
    source.text_factory = lambda data: data.decode(errors="replace")
    try:
        # Without this, SQLite refuses a file that is shorter than its header says.
        source.execute("PRAGMA writable_schema = ON")
        source.execute("BEGIN")
        source.execute("SELECT tenant FROM scopes LIMIT 0")
    except sqlite3.Error as error:
        source.close()
        raise StorageError(
            f"Nothing can be saved from {file}: its list of tables cannot be read, or is not "
            f"Afterword's ({error}). Restore a backup."
        ) from error
    return source


def _copy_settings(source: sqlite3.Connection, writer: Connection, file: Path) -> int:
    """Copy the choice of encoder. Returns the file's format."""
    stored = dict(_Reader(source, schema.settings).rows())
    if "format" not in stored:
        names = {name for (name,) in source.execute("SELECT name FROM sqlite_master")}
        stored["format"] = str(migrations.format_with(names))
    if stored["format"] not in map(str, range(1, migrations.FORMAT + 1)):
        raise StorageError(
            f"{file} has format {stored['format']}. Save it with the release that wrote it."
        )
    with suppress(KeyError, TypeError, ValueError):  # the index is rebuilt, so any encoder will do
        settings.write(writer, "encoder", {"kept": None} | json.loads(stored["encoder"]))
    return int(stored["format"])


def _decoded(
    columns: list[Column[Any]], stored: tuple[Any, ...], writer: Connection
) -> dict[str, Any] | None:
    row = {}
    for column, value in zip(columns, stored, strict=True):
        kind = column.type
        wanted = (kind.impl_instance if isinstance(kind, TypeDecorator) else kind).python_type
        value = bool(value) if wanted is bool else value
        if not (column.nullable if value is None else isinstance(value, wanted)):
            return None
        if convert := kind.dialect_impl(writer.dialect).result_processor(writer.dialect, None):
            try:
                value = convert(value)
            except (ValueError, TypeError, OverflowError):
                return None
        row[column.key] = value
    return row


def _rehome_ownerless(writer: Connection) -> None:
    """Move the rows whose scope's own row was lost into a scope with a new name.

    The old name was stored only in the lost row.
    """
    lost: set[Any] = set()
    for table in schema.SCOPED_TABLES[1:]:
        owners = select(table.c.tenant, table.c.scope).distinct()
        lost.update(writer.execute(owners.where(~exists().where(scopes.in_scope(table)))))
    for tenant, number in lost:
        key = key_of((RECOVERED, str(number)))
        owner = {"tenant": key.tenant, "scope": key.number}
        writer.execute(schema.scopes.insert(), {**owner, "path": key.path, **ScopeState().as_row()})
        for table in schema.SCOPED_TABLES[1:]:
            moved = update(table).where(table.c.tenant == tenant, table.c.scope == number)
            writer.execute(moved.values(owner | ({"path": key.path} if "path" in table.c else {})))


def _name_lost_threads(writer: Connection) -> None:
    messages, threads = schema.messages, schema.threads
    owner = (messages.c.tenant, messages.c.scope, messages.c.thread)
    is_named = exists().where(*(a == b for a, b in zip(owner, threads.primary_key, strict=True)))
    for tenant, scope, number in writer.execute(select(*owner).distinct().where(~is_named)).all():
        row = {"tenant": tenant, "scope": scope, "number": number, "last_place": 0}
        writer.execute(threads.insert(), {**row, "name": f"{RECOVERED} {number}"})
