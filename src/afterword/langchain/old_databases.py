"""Opens a database that LangGraph's own SQLite or PostgreSQL classes wrote, to copy from it."""

import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from importlib import import_module
from pathlib import Path
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from afterword.errors import InvalidInputError, MissingExtraError, StorageError
from afterword.langchain.migrating import Origin

_KEYS = "SELECT thread_id, checkpoint_ns, checkpoint_id FROM checkpoints"
_EXPIRIES = "SELECT prefix, key, expires_at, ttl_minutes FROM store WHERE expires_at IS NOT NULL"
# The extension types of LangGraph's MessagePack that begin with a module and a class.
_CLASS_CODES = range(6)


class _CheckedSerializer(JsonPlusSerializer):
    """Refuses a value whose class cannot be imported, which LangGraph would turn into a dict."""

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if data[0] == "msgpack":
            missing: list[str] = []

            def check(code: int, packed: bytes) -> None:
                inner = ormsgpack.unpackb(packed, ext_hook=check, option=ormsgpack.OPT_NON_STR_KEYS)
                if code in _CLASS_CODES and not _is_importable(inner[0], inner[1]):
                    missing.append(f"{inner[0]}.{inner[1]}")

            ormsgpack.unpackb(data[1], ext_hook=check, option=ormsgpack.OPT_NON_STR_KEYS)
            if missing:
                raise InvalidInputError(
                    f"A checkpoint holds a {missing[0]}, which cannot be imported here. Put its "
                    "module on PYTHONPATH, or call afterword.langchain.migrate from your program."
                )
        return super().loads_typed(data)


def _is_importable(module: str, name: str) -> bool:
    try:
        return hasattr(import_module(module), name)
    except ImportError:
        return False


def _classes(kind: str) -> tuple[Any, Any]:
    try:
        saver, store = (import_module(f"langgraph.{one}.{kind}") for one in ("checkpoint", "store"))
    except ImportError as error:
        raise MissingExtraError(
            f"Reading this database needs the package that wrote it: "
            f"pip install langgraph-checkpoint-{kind}"
        ) from error
    return getattr(saver, f"{kind.title()}Saver"), getattr(store, f"{kind.title()}Store")


@contextmanager
def opened(location: str) -> Iterator[Origin]:
    """Yield the checkpointer and the store that a SQLite file or a PostgreSQL database has."""
    is_postgres = location.startswith(("postgres://", "postgresql://"))
    with _postgres(location) if is_postgres else _sqlite(location) as origin:
        if origin.checkpointer is None and origin.store is None:
            name = "That database" if is_postgres else location
            raise InvalidInputError(f"{name} has neither LangGraph's checkpoints nor its store.")
        yield origin


def _origin(
    classes: tuple[Any, Any], connection: Any, execute: Callable[..., Any], has_column: str
) -> Origin:
    """Open what a database has. The query `has_column` takes a table and one of its columns."""

    def has(table: str, column: str) -> bool:
        return bool(execute(has_column, [table, column]).fetchall())

    saver, store = classes
    has_threads = has("checkpoints", "checkpoint_id")
    expiring = execute(_EXPIRIES).fetchall() if has("store", "expires_at") else ()
    return Origin(
        saver(connection, serde=_CheckedSerializer()) if has_threads else None,
        store(connection) if has("store", "prefix") else None,
        execute(_KEYS).fetchall() if has_threads else (),
        {
            (tuple(prefix.split(".")), key): (datetime.fromisoformat(str(end)), minutes or 0)
            for prefix, key, end, minutes in expiring
        },
    )


@contextmanager
def _sqlite(location: str) -> Iterator[Origin]:
    """Work on a copy, because LangGraph's classes write to any file that they open."""
    classes = _classes("sqlite")
    if not (path := Path(location).expanduser().absolute()).is_file():
        raise InvalidInputError(f"There is no file at {location}.")
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as original,
            closing(
                sqlite3.connect(
                    Path(folder, "old.db"), check_same_thread=False, isolation_level=None
                )
            ) as copy,
        ):
            original.backup(copy)
            has_column = "SELECT 1 FROM pragma_table_info(?) WHERE name = ?"
            yield _origin(classes, copy, copy.execute, has_column)
    except sqlite3.Error as error:
        raise StorageError(f"{location} cannot be read: {error}.") from error


@contextmanager
def _postgres(url: str) -> Iterator[Origin]:
    classes = _classes("postgres")
    import psycopg
    from psycopg.rows import dict_row, tuple_row

    try:
        with psycopg.connect(url, autocommit=True, row_factory=dict_row) as connection:
            connection.execute("SET default_transaction_read_only = on")
            cursor = connection.cursor(row_factory=tuple_row)
            has_column = (
                "SELECT 1 FROM pg_attribute WHERE attrelid = to_regclass(%s) AND attname = %s"
            )
            yield _origin(classes, connection, cursor.execute, has_column)
    except psycopg.Error as error:
        raise StorageError(f"The old database cannot be read: {error}") from error
