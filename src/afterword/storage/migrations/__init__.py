"""Brings a database to the current format, in one transaction.

Format 1 is a SQL file for each database. Every later format is a Python module that serves both,
with the same three names as `format_2`: `tables`, `upgrade` and `backfill`.
"""

from collections.abc import Set
from importlib import resources

from sqlalchemy import Connection

from afterword.errors import StorageError
from afterword.storage.migrations import format_2, format_3
from afterword.storage.tables import settings

_MODULES = {2: format_2, 3: format_3}
FORMAT = max(_MODULES)


def stored_format(connection: Connection, name: str) -> int:
    """Read a database's format, and refuse one that this release does not know."""
    stored = settings.read(connection, "format")
    if not isinstance(stored, int):
        raise StorageError(f"{name} is damaged: it does not say which format it has.")
    if stored > FORMAT:
        raise StorageError(
            f"{name} has format {stored}, written by a newer Afterword. "
            f"This one reads formats up to {FORMAT}; upgrade Afterword to open it."
        )
    return stored


def require_current(stored: object, name: str) -> None:
    """Refuse a write to a database whose format has changed since it was opened."""
    if stored == FORMAT:
        return
    remedy = "Open it again."
    if isinstance(stored, int) and stored > FORMAT:
        remedy = "A newer Afterword has upgraded it, so upgrade this one and restart it."
    raise StorageError(
        f"{name} had format {FORMAT} when it was opened, and now has "
        f"{f'format {stored}' if stored else 'none'}. Nothing was written. {remedy}"
    )


def upgrade(connection: Connection, current: int) -> None:
    """Apply each format after `current`, which is 0 for an empty database.

    The caller holds the lock that keeps other processes from doing the same.
    """
    for number in range(current + 1, FORMAT + 1):
        if number == 1:
            _create_format_1(connection)
        else:
            _MODULES[number].upgrade(connection)
        settings.write(connection, "format", number)


def backfill(connection: Connection, older: int) -> None:
    """Complete rows that were copied from a file of an older format into current tables."""
    for number in range(older + 1, FORMAT + 1):
        _MODULES[number].backfill(connection)


def tables_after(older: int) -> set[str]:
    """Return the names of the tables that a file of an older format does not have."""
    return {
        name for number, one in _MODULES.items() if number > older for name in one.tables.tables
    }


def format_with(table_names: Set[str]) -> int:
    """Tell a file's format by its tables, for when its own record of that is damaged."""
    present = (number for number, one in _MODULES.items() if table_names & set(one.tables.tables))
    return max(present, default=1)


def _create_format_1(connection: Connection) -> None:
    script = resources.files(__name__) / f"0001.{connection.dialect.name}.sql"
    for statement in script.read_text(encoding="utf-8").split(";\n"):
        if statement.strip():
            connection.exec_driver_sql(statement)
