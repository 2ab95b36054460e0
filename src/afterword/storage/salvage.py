"""Copies what can still be read of a damaged SQLite file. Derived tables are left behind."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Table, literal_column, select

from afterword.errors import InvalidInputError, StorageError, UnavailableError
from afterword.storage import schema, scopes, settings
from afterword.storage.database import Database

_DERIVED = (schema.passages, schema.vectors, schema.unencoded)
_BROKEN: Any = object()


def _rows(source: Database, table: Table, *, backwards: bool) -> Iterator[dict[str, Any]]:
    """In the order of its own pages, so that no damaged index is needed."""
    has_rowid = table.dialect_options["sqlite"]["with_rowid"]
    keys: list[Any] = [literal_column("rowid")] if has_rowid else list(table.primary_key)
    in_order = select(table).order_by(*(key.desc() if backwards else key for key in keys))
    with source.transaction(write=False) as connection:
        yield from map(dict, connection.execute(in_order).mappings())


def salvage(source: Database, target: Database) -> list[str]:
    """Returns the tables of which some rows could not be read."""
    incomplete = []
    with target.transaction(write=True) as writer:
        if scopes.subtree(writer, ()):
            raise InvalidInputError(f"{target.name} is not empty. Name a new file.")
        with source.transaction(write=False) as reader:
            if encoder := settings.read(reader, "encoder"):
                settings.write(writer, "encoder", encoder)
        for table in (one for one in schema.SCOPED_TABLES if one not in _DERIVED):
            insert = target.insert_if_absent(table)
            # A scan ends at the first bad page, so the rest is read from the other end.
            for backwards in (False, True):
                rows = _rows(source, table, backwards=backwards)
                while (row := _next(rows)) not in (None, _BROKEN):
                    writer.execute(insert, row)
                if row is None:
                    break
            incomplete += [] if row is None else [table.name]
    return incomplete


def _next(rows: Iterator[dict[str, Any]]) -> Any:
    try:
        return next(rows, None)
    except UnavailableError:
        raise
    except (StorageError, ValueError, TypeError):
        return _BROKEN
