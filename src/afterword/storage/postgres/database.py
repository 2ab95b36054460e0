"""PostgreSQL with pgvector. It keeps no state in a session, so poolers in any mode work."""

import json
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote
from weakref import WeakValueDictionary

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, Engine, Executable, Table, create_engine, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import DBAPIError

from afterword.base.paths import Labels
from afterword.errors import InvalidInputError, StorageError, UnavailableError
from afterword.storage import migrations
from afterword.storage.database import WAIT_SECONDS, Database, is_synced, patience
from afterword.storage.finder import Finder
from afterword.storage.postgres.finder import PostgresFinder
from afterword.storage.transaction import Transaction

_SET_UP_LOCK = int.from_bytes(b"Afterwrd")
_LEAST_PGVECTOR = (0, 8)
# Lost connections, shutdowns, deadlocks, lock timeouts and too many clients.
_RETRYABLE_STATES = ("08", "57", "40", "55P03", "53300", "25P03")
# An older release that still runs locks tables in any order, and the server may end either side.
_DEADLOCK, _UPGRADE_TRIES = "40P01", 5
# A missing privilege, and a server or role that only reads.
_MAY_NOT_CHANGE = ("42501", "25006")
# A refusal at login carries no SQLSTATE, only its words.
_REFUSALS = re.compile(
    r"authentication failed|no password supplied|does not exist|pg_hba\.conf|permission denied"
    r"|not permitted to log in|invalid .*value|certificate|does not support SSL"
)
# The server's words, and PgBouncer's.
_NO_DATABASE = re.compile(r'database "(.*)" does not exist|no such database: (.*)')
_FROM_TABLES = (
    "FROM pg_class JOIN pg_namespace ON relnamespace = pg_namespace.oid "
    "WHERE nspname = :schema AND relkind IN ('r', 'p')"
)
_DEFAULT_SCHEMA = "afterword"
# Without these, a server that vanishes would leave a call waiting for many minutes.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 60_000,
    "fallback_application_name": "afterword",
}
_ENCODE = "In a password, write @ as %40, / as %2F, ? as %3F, % as %25 and a space as %20."


@dataclass(frozen=True, slots=True)
class Address:
    name: str
    schema: str
    parameters: dict[str, Any] = field(repr=False)


def parse_url(after_scheme: str) -> Address:
    # The driver would take part of such a password for the host, and quote it in its error.
    if re.search(r"[@/?].*@", after_scheme, re.S):
        raise InvalidInputError(f"The PostgreSQL URL has a stray '@', '/' or '?'. {_ENCODE}")
    login, at, rest = after_scheme.rpartition("@")
    place, _, query = rest.partition("?")
    options = [option for option in query.split("&") if option]
    named = [unquote(option[7:]) for option in options if option.startswith("schema=")]
    schema = named[-1] if named else _DEFAULT_SCHEMA
    if not re.fullmatch(r"(?!pg_)[a-z_][a-z0-9_]{0,62}", schema):
        raise InvalidInputError(
            "The URL's schema must be at most 63 lower-case letters, digits and underscores."
        )
    others = "&".join(option for option in options if not option.startswith("schema="))
    try:
        parameters = conninfo_to_dict(f"postgresql://{login}{at}{place}?{others}")
    except (psycopg.Error, UnicodeError):
        parameters = None  # the driver's message quotes the URL, so it is not even chained
    if parameters is None or not re.fullmatch(r"[\d,]*", str(parameters.get("port", ""))):
        raise InvalidInputError(
            "The PostgreSQL URL is malformed or has an unknown option. Its form is "
            f"postgresql://user:password@host:5432/database?sslmode=require. {_ENCODE}"
        )
    shown = "" if schema == _DEFAULT_SCHEMA else f"?schema={schema}"
    name = f"postgresql://{login.partition(':')[0]}{at}{place}{shown}"
    return Address(name, schema, {**_DEFAULTS, **parameters, "client_encoding": "utf8"})


def _first_line(error: BaseException | None) -> str:
    """Return only an error's first line, since later ones can quote a user's text."""
    return (str(error).splitlines() or [type(error).__name__])[0].rstrip(".")


class _Cursor(psycopg.Cursor[Any]):
    """Gives the result of the last of several statements, where psycopg gives the first's."""

    def execute(self, *arguments: Any, **options: Any) -> Self:
        super().execute(*arguments, **options)
        while self.nextset():
            pass
        return self


def _engine(parameters: Mapping[str, Any]) -> Engine:
    return create_engine(
        "postgresql+psycopg://",
        # `_begin` opens each transaction itself, and finds a lost connection in doing so.
        creator=lambda: psycopg.connect(
            prepare_threshold=None, autocommit=True, cursor_factory=_Cursor, **parameters
        ),
        pool_size=5,
        max_overflow=3,
        pool_timeout=WAIT_SECONDS,
        hide_parameters=True,
        use_native_hstore=False,
    )


class PostgresDatabase(Database):
    def __init__(self, after_scheme: str) -> None:
        address = parse_url(after_scheme)
        self.name, self._schema = address.name, address.schema
        self._search_path = "DEFAULT"
        # Writers wait for locks while they hold a connection, so readers have a pool of their own.
        self._writers_engine = _engine(address.parameters)
        # A lock for each scope that this process is writing to. It goes with its last writer.
        self._queues: WeakValueDictionary[Labels, threading.Lock] = WeakValueDictionary()
        self._queues_lock = threading.Lock()
        super().__init__(_engine(address.parameters))

    def _prepare(self) -> None:
        # A database that is up to date needs no lock, and no right to create anything.
        with self.transaction(write=False) as connection:
            encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
            if encoding != "UTF8":
                raise StorageError(
                    f"{self.name} is in {encoding}. Use a database with ENCODING 'UTF8'."
                )
            current = self._format(connection) if self._find_pgvector(connection) else 0
        if current == migrations.FORMAT:
            return
        for tries_left in range(_UPGRADE_TRIES)[::-1]:
            try:
                self._bring_up_to_date()
                return
            except StorageError as error:
                state = getattr(error.__cause__, "sqlstate", None)
                if current and state in _MAY_NOT_CHANGE:
                    raise self._cannot_upgrade(current, _first_line(error.__cause__)) from error
                if state != _DEADLOCK or not tries_left:
                    raise

    def _cannot_upgrade(self, current: int, cause: str) -> StorageError:
        return StorageError(
            f"{self.name} has format {current} and must be upgraded to format {migrations.FORMAT}, "
            f"which this connection may not do ({cause}). Nothing was changed. Open it once on the "
            "primary server as the owner of its tables, as with `afterword stats --db URL`. Then "
            "let other roles use the new tables: GRANT SELECT, INSERT, UPDATE, DELETE ON ALL "
            f"TABLES IN SCHEMA {self._schema} TO <role>;"
        )

    def _bring_up_to_date(self) -> None:
        self._search_path = "DEFAULT"
        with self.transaction(write=True) as connection:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_SET_UP_LOCK})")
            if not self._find_pgvector(connection):
                self._create_pgvector(connection)
                self._find_pgvector(connection)
            exists = text("SELECT 1 FROM pg_namespace WHERE nspname = :schema")
            if not connection.execute(exists, {"schema": self._schema}).first():
                connection.exec_driver_sql(f'CREATE SCHEMA "{self._schema}"')
            migrations.upgrade(connection, self._format(connection))

    def _find_pgvector(self, connection: Connection) -> bool:
        found = connection.exec_driver_sql(
            "SELECT extversion, quote_ident(nspname), "
            "has_schema_privilege(pg_namespace.oid, 'USAGE') FROM pg_extension "
            "JOIN pg_namespace ON extnamespace = pg_namespace.oid WHERE extname = 'vector'"
        ).first()
        if found is None:
            return False
        if tuple(map(int, re.findall(r"\d+", found[0]))) < _LEAST_PGVECTOR:
            raise StorageError(
                f"{self.name} has pgvector {found[0]}, and Afterword needs 0.8 or later. "
                "Install that on the server, then run: ALTER EXTENSION vector UPDATE;"
            )
        if not found[2]:  # the search path would pass over the schema in silence
            raise StorageError(
                f"pgvector is in the schema {found[1]} of {self.name}, which this role may not "
                f"use. Have its owner run: GRANT USAGE ON SCHEMA {found[1]} TO <role>;"
            )
        self._search_path = f'"{self._schema}", {found[1]}'.replace("%", "%%")
        connection.exec_driver_sql(f"SET LOCAL search_path TO {self._search_path}")
        return True

    def _create_pgvector(self, connection: Connection) -> None:
        offered = "SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"
        if not connection.exec_driver_sql(offered).first():
            raise StorageError(
                f"The server of {self.name} lacks the pgvector extension. Install its package "
                "there (postgresql-NN-pgvector, or pgvector from conda-forge)."
            )
        try:
            connection.exec_driver_sql("CREATE EXTENSION vector")
        except DBAPIError as error:
            if not isinstance(error.orig, psycopg.errors.InsufficientPrivilege):
                raise
            raise StorageError(
                f"pgvector is not enabled in {self.name}, and this role may not enable it. "
                "Have a superuser run this in that database: CREATE EXTENSION vector;"
            ) from error.orig

    def _format(self, connection: Connection) -> int:
        # Without the right to use it, the search path would pass over the schema in silence.
        usable = text(
            "SELECT has_schema_privilege(oid, 'USAGE') FROM pg_namespace WHERE nspname = :schema"
        )
        if connection.scalar(usable, {"schema": self._schema}) is False:
            raise self._lacks_privilege(f"permission denied for schema {self._schema}")
        names = text(f"SELECT relname {_FROM_TABLES}")
        tables = set(connection.scalars(names, {"schema": self._schema}))
        if {"settings", "scopes"} <= tables:
            return migrations.stored_format(connection, self.name)
        if tables:
            raise StorageError(
                f"The schema {self._schema} of {self.name} holds another program's tables. "
                "Add ?schema=NAME to the URL to use another."
            )
        return 0

    @contextmanager
    def _begin(self, write: bool) -> Iterator[Connection]:
        mode = "READ COMMITTED" if write else "REPEATABLE READ, READ ONLY"
        opening = (
            f"BEGIN ISOLATION LEVEL {mode}; SET LOCAL search_path TO {self._search_path}; "
            f"SET LOCAL lock_timeout = '{round(1000 * patience.get())}ms'; SET LOCAL jit = off"
        )
        if not is_synced.get():
            opening += "; SET LOCAL synchronous_commit = off"
        checks_format = write and self._is_prepared
        if checks_format:
            # This costs no round trip, and an upgrade that locks the table waits for the write.
            opening += "; SELECT value FROM settings WHERE name = 'format'"
        engine = self._writers_engine if write else self._engine
        for is_last_try in (False, True):
            with engine.connect() as connection, connection.begin():
                try:
                    opened = connection.exec_driver_sql(opening)
                except DBAPIError as error:
                    # An idle connection was lost. The pool now replaces all that are as old.
                    if is_last_try or not error.connection_invalidated:
                        raise
                    connection.rollback()
                    continue
                if checks_format:
                    migrations.require_current(json.loads(opened.scalar() or "null"), self.name)
                try:
                    yield connection
                except (KeyboardInterrupt, SystemExit):
                    # A statement may be half sent. A rollback would then fail, and hide the cause.
                    connection.invalidate()
                    raise
                return

    @contextmanager
    def _queued(self, labels: Labels) -> Iterator[None]:
        with self._queues_lock:
            turn = self._queues.setdefault(labels, threading.Lock())
        if not turn.acquire(timeout=patience.get()):
            raise UnavailableError(
                f"Other writers held a scope of {self.name} for more than {WAIT_SECONDS} seconds. "
                "Try again."
            )
        try:
            yield
        finally:
            turn.release()

    def close(self) -> None:
        super().close()
        self._writers_engine.dispose()

    def after_fork(self) -> None:
        super().after_fork()
        self._writers_engine.dispose(close=False)
        self._queues, self._queues_lock = WeakValueDictionary(), threading.Lock()

    def _explain(self, error: BaseException) -> StorageError:
        state = getattr(error, "sqlstate", None) or ""
        cause = _first_line(error)
        if state == "42501":
            return self._lacks_privilege(cause)
        lost = isinstance(error, psycopg.OperationalError | psycopg.InterfaceError) and not state
        if lost and (missing := _NO_DATABASE.search(str(error))):
            name = f'"{missing[1] or missing[2]}"'
            return StorageError(
                f"The server of {self.name} has no database {name}. Check the URL and any pooler's "
                f"list of databases, or have a superuser run: CREATE DATABASE {name} OWNER <role>;"
            )
        if state.startswith(_RETRYABLE_STATES) or (lost and not _REFUSALS.search(str(error))):
            return UnavailableError(f"{self.name} is unavailable ({cause}). Try again.")
        if lost:
            return StorageError(f"{self.name} refused the connection ({cause}). Check the URL.")
        return StorageError(f"{self.name} failed ({cause}).")

    def _lacks_privilege(self, cause: str) -> StorageError:
        schema = self._schema
        remedy = (
            f"GRANT USAGE, CREATE ON SCHEMA {schema} TO <role>; "
            f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO <role>;"
        )
        if "for database" in cause:
            remedy = f"CREATE SCHEMA {schema} AUTHORIZATION <role>;"
        return StorageError(
            f"The role of {self.name} lacks a privilege ({cause}). Have the owner run: {remedy}"
        )

    def insert_if_absent(self, table: Table) -> Executable:
        return insert(table).on_conflict_do_nothing()

    def finder(self, transaction: Transaction) -> AbstractContextManager[Finder]:
        if self.indexes.is_worth_loading(transaction):
            return super().finder(transaction)
        return nullcontext(PostgresFinder(transaction))

    def scrub(self) -> None:
        """Do nothing, since the server vacuums dead rows. See docs/reference/removal.md."""

    def backup(self, target: Path) -> None:
        raise InvalidInputError(
            f"`backup` is for SQLite. For PostgreSQL use pg_dump --schema={self._schema}, "
            "or `afterword copy` to a file."
        )

    def size(self, connection: Connection) -> int:
        sizes = text(f"SELECT sum(pg_total_relation_size(pg_class.oid)) {_FROM_TABLES}")
        return int(connection.scalar(sizes, {"schema": self._schema}))
