"""SQLite, through the standard library's driver and with no extension."""

import os
import shutil
import sqlite3
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Executable, QueuePool, Table, create_engine, text
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.exc import DBAPIError

from afterword.base.files import whole_file
from afterword.errors import InvalidInputError, StorageError, UnavailableError
from afterword.storage import migrations
from afterword.storage.database import WAIT_SECONDS, Database, is_synced, patience
from afterword.storage.prepared import Prepared
from afterword.storage.sqlite import forking
from afterword.storage.tables import settings

# The oldest release that `.ci/run` tests.
LEAST_VERSION = (3, 30)
APPLICATION_ID = int.from_bytes(b"Aftw")
# A short message's token bits are about 2 KB, so smaller pages would stay half empty.
_PAGE_BYTES = 8192
_SCRUB_WAIT_SECONDS = 10
_TRY_MILLISECONDS = 8
_PRAGMAS = (
    "synchronous = FULL",
    "fullfsync = ON",
    "secure_delete = ON",
    "journal_size_limit = 8000000",
)
_BEGIN, _BEGIN_WRITING = Prepared(text("BEGIN")), Prepared(text("BEGIN IMMEDIATE"))
_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
_NOT_WRITABLE = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)
_CAUSES = {
    sqlite3.SQLITE_NOTADB: "is not an Afterword database, nor any SQLite file",
    sqlite3.SQLITE_CORRUPT: "is damaged. Restore a backup, or save what can be read with "
    "`afterword doctor --into NEW_FILE`",
    sqlite3.SQLITE_FULL: "cannot grow, because the disk is full. Nothing was changed",
    sqlite3.SQLITE_IOERR: "cannot be read or written. Its disk may be full, or failing",
    sqlite3.SQLITE_READONLY: "is read-only, or its folder or its -wal or -shm file is",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened. Check that it and its folder are yours to write",
}


def _code(error: BaseException | None) -> int:
    """Return SQLite's primary result code, without the detail in the higher bits."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_frozen(path: Path) -> bool:
    """Whether the file is in a read-only folder and has no write-ahead log.

    SQLite cannot make its side files there, so it must be told to do without them.
    """
    effective = os.access in os.supports_effective_ids

    def allows(one: Path, mode: int) -> bool:
        return "\0" not in str(one) and os.access(one, mode, effective_ids=effective)

    has_log = allows(path.with_name(f"{path.name}-wal"), os.F_OK) if path.name else True
    return allows(path, os.F_OK) and not has_log and not allows(path.parent, os.W_OK)


def _version_of(path: Path) -> tuple[int, int, int]:
    try:
        found = path.stat()
    except OSError as error:
        raise StorageError(f"{path} cannot be read: {error.strerror}.") from error
    return found.st_ino, found.st_size, found.st_mtime_ns


def _remove_folder(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child leaves it to its parent
        shutil.rmtree(folder, ignore_errors=True)


def _check_library() -> None:
    """Refuse a SQLite that is too old or lacks JSON, before any file is touched."""
    with closing(sqlite3.connect(":memory:")) as probe:
        try:
            has_json = bool(probe.execute("SELECT json_valid('[]')").fetchone()[0])
        except sqlite3.OperationalError:
            has_json = False
    if sqlite3.sqlite_version_info < LEAST_VERSION or not has_json:
        raise StorageError(
            f"Afterword needs SQLite {'.'.join(map(str, LEAST_VERSION))} or later with its JSON "
            f"functions, and this Python has {sqlite3.sqlite_version}"
            f"{'' if has_json else ' without them'}. Use a newer Python build, or PostgreSQL."
        )


class SqliteDatabase(Database):
    keeps_traces = True

    def __init__(self, location: str) -> None:
        _check_library()
        self._remove_temporary = None
        if location == ":memory:":
            # A file, because threads cannot share SQLite's own in-memory databases in WAL mode.
            folder = tempfile.mkdtemp(prefix="afterword-")
            self._remove_temporary = weakref.finalize(self, _remove_folder, folder, os.getpid())
            location = str(Path(folder, "memory.db"))
        self.path = Path(location).expanduser().absolute()
        # The side files are beside the file itself, not beside a link to it.
        self._file = self.path if "\0" in location else Path(os.path.realpath(self.path))
        self.name = str(self.path)
        self._is_frozen = _is_frozen(self._file)
        # Only for a file that was frozen at opening: the version that the connections have read.
        self._version = _version_of(self._file) if self._is_frozen else None
        self._writer = threading.Lock()
        super().__init__(
            create_engine("sqlite://", creator=self._connect, poolclass=QueuePool, max_overflow=-1)
        )

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?immutable=1" if self._is_frozen else self.path,
            timeout=WAIT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=self._is_frozen,
        )
        try:
            for pragma in (f"page_size = {_PAGE_BYTES}", *_PRAGMAS):
                connection.execute(f"PRAGMA {pragma}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _prepare(self) -> None:
        try:
            if self.path.is_dir():
                raise StorageError(f"{self.name} is a folder. Name a file, such as memory.db.")
            self.path.parent.mkdir(parents=True, exist_ok=True)
            is_new = not self.path.exists()
            with self.transaction(write=False) as connection:
                current = self._format(connection)
            if is_new:
                self.path.chmod(0o600)
        except (OSError, ValueError) as error:
            raise StorageError(f"{self.name} cannot be opened: {error}") from error
        try:
            self._bring_up_to_date(current)
        except StorageError as error:
            if 0 < current < migrations.FORMAT and _code(error.__cause__) in _NOT_WRITABLE:
                raise StorageError(
                    f"{self.name} has format {current} and must be upgraded to format "
                    f"{migrations.FORMAT}, but it is read-only. Open it once with the right to "
                    "write to it, its folder and any -wal and -shm files beside it, or open a "
                    "copy that you may write to. It was left as it is."
                ) from error.__cause__
            raise

    def _bring_up_to_date(self, current: int) -> None:
        if not self._is_frozen:
            self._use_wal()
        if current < migrations.FORMAT:
            with self.transaction(write=True) as connection:
                # Another process may have upgraded the file while this one waited for the lock.
                migrations.upgrade(connection, self._format(connection))
                connection.exec_driver_sql(f"PRAGMA application_id = {APPLICATION_ID}")

    def _format(self, connection: Connection) -> int:
        owner = connection.exec_driver_sql("PRAGMA application_id").scalar()
        if owner == APPLICATION_ID:
            return migrations.stored_format(connection, self.name)
        if owner or connection.exec_driver_sql("SELECT 1 FROM sqlite_master").first():
            raise StorageError(
                f"{self.name} is another program's SQLite file, not an Afterword database. "
                "It was left as it is."
            )
        return 0

    def _use_wal(self) -> None:
        # SQLite does not wait for the lock that this change needs.
        deadline = time.monotonic() + WAIT_SECONDS
        while True:
            try:
                self._outside_transaction("PRAGMA journal_mode = WAL")
                return
            except UnavailableError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    @contextmanager
    def _connection(self, *, in_turn: bool = False) -> Iterator[Connection]:
        with forking.using(self._engine, self._file), self._turn() if in_turn else nullcontext():
            frozen_at = self._follow_the_file() if self._version else None
            pool = self._engine.pool
            try:
                with self._engine.connect() as connection:
                    yield connection
                if frozen_at and frozen_at != _version_of(self._file):
                    raise UnavailableError(f"{self.name} changed while it was read. Try again.")
            finally:
                if pool is not self._engine.pool:
                    pool.dispose()  # it was closed meanwhile, without this connection

    def _follow_the_file(self) -> object:
        """Reconnect if another account has written, and return the file's version if it is frozen.

        SQLite takes no lock on a frozen file, and never looks whether it has changed.
        """
        now = _is_frozen(self._file), _version_of(self._file)
        if now != (self._is_frozen, self._version):
            self._is_frozen, self._version = now
            self._engine.dispose()
        return now[1] if now[0] else None

    def _outside_transaction(self, statement: str, *values: str) -> tuple[object, ...]:
        with self._translated(), self._connection() as connection:
            result = connection.exec_driver_sql(statement, values)
            return tuple(result.one()) if result.returns_rows else ()

    @contextmanager
    def _begin(self, write: bool) -> Iterator[Connection]:
        with (
            self._connection(in_turn=write) as connection,
            _without_sync(connection) if write and not is_synced.get() else nullcontext(),
            connection.begin(),
        ):
            if write:
                self._take_the_lock(connection)
                if self._is_prepared:
                    migrations.require_current(settings.read(connection, "format"), self.name)
            else:
                _BEGIN.run(connection, {})
            yield connection

    def _take_the_lock(self, connection: Connection) -> None:
        """Begin a write, asking often for the lock if another process has it.

        SQLite's own waiting slows to ten tries a second, and so misses the gaps that a long task
        leaves between its transactions.
        """
        driver: Any = connection.connection.driver_connection
        deadline = time.monotonic() + patience.get()
        driver.execute(f"PRAGMA busy_timeout = {_TRY_MILLISECONDS}")
        try:
            while True:
                try:
                    _BEGIN_WRITING.run(connection, {})
                    return
                except DBAPIError as error:
                    if _code(error.orig) not in _BUSY or time.monotonic() > deadline:
                        raise
                    time.sleep(0.001)
        finally:
            driver.execute(f"PRAGMA busy_timeout = {WAIT_SECONDS * 1000}")

    def give_way(self) -> None:
        time.sleep(2 * _TRY_MILLISECONDS / 1000)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Wait for this process's other writers. SQLite's own waiting polls, and is unfair."""
        if not self._writer.acquire(timeout=patience.get()):
            raise self._busy()
        try:
            yield
        finally:
            self._writer.release()

    def _busy(self) -> UnavailableError:
        return UnavailableError(
            f"Another writer held {self.name} for more than {WAIT_SECONDS} seconds. Try again."
        )

    def _explain(self, error: BaseException) -> StorageError:
        code = _code(error)
        if code in _BUSY:
            return self._busy()
        if str(error).startswith("Could not decode"):  # and it goes on to quote the text
            code, error = sqlite3.SQLITE_CORRUPT, ValueError("some text is not UTF-8")
        return StorageError(f"{self.name} {_CAUSES.get(code, 'failed')} ({error}).")

    def insert_if_absent(self, table: Table) -> Executable:
        return insert(table).on_conflict_do_nothing()

    def scrub(self) -> None:
        # Deleting zeroes a row, but not the copies that page splits left elsewhere in the file.
        with self._translated(), self._connection(in_turn=True) as connection:
            connection.exec_driver_sql("VACUUM")
        self._empty_the_log()

    def _empty_the_log(self) -> None:
        """Move the write-ahead log into the database file, and truncate it.

        A checkpoint holds up writers while it waits for readers, so it is tried in short spells.
        """
        deadline = time.monotonic() + _SCRUB_WAIT_SECONDS
        with self._translated(), self._connection() as connection:
            connection.exec_driver_sql("PRAGMA busy_timeout = 100")
            try:
                while connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                    if time.monotonic() > deadline:
                        raise UnavailableError("a long read is under way.")
                    time.sleep(0.1)
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {WAIT_SECONDS * 1000}")

    def backup(self, target: Path) -> None:
        if target.exists():
            raise InvalidInputError(f"{target} exists already. Name a new file.")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with whole_file(target) as partial:
                self._outside_transaction("VACUUM INTO ?", str(partial))
        except OSError as error:
            raise StorageError(f"{target} cannot be written: {error.strerror}.") from error

    def size(self, connection: Connection) -> int:
        pages = connection.exec_driver_sql("PRAGMA page_count").scalar_one()
        return int(pages * connection.exec_driver_sql("PRAGMA page_size").scalar_one())

    def damage(self) -> str | None:
        try:
            found = str(self._outside_transaction("PRAGMA integrity_check(1)")[0])
        except UnavailableError:
            raise
        except StorageError as error:
            found = str(error.__cause__)
        return None if found == "ok" else found.splitlines()[-1]

    def rebuild_indexes(self) -> bool:
        try:
            with self.transaction(write=True) as connection:
                connection.exec_driver_sql("REINDEX")
        except UnavailableError:
            raise
        except StorageError:
            return False
        return True

    def owns_file(self, path: Path) -> bool:
        return any(str(path) == f"{self._file}{end}" for end in ("", "-wal", "-shm"))

    def close(self) -> None:
        super().close()
        if self._remove_temporary:
            self._remove_temporary()


@contextmanager
def _without_sync(connection: Connection) -> Iterator[None]:
    driver: Any = connection.connection.driver_connection
    driver.execute("PRAGMA synchronous = NORMAL")
    try:
        yield
    finally:
        if not connection.invalidated:
            driver.execute("PRAGMA synchronous = FULL")
