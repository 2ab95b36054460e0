"""What every database offers, and the one place where drivers' errors become Afterword's."""

import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path

from sqlalchemy import Connection, Engine, Executable, Table
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from afterword.base.paths import Labels
from afterword.errors import StorageError, UnavailableError
from afterword.storage import epochs, fence
from afterword.storage.finder import Finder
from afterword.storage.resident.cache import IndexCache
from afterword.storage.tables import erasing, removals
from afterword.storage.transaction import Transaction, open_scope

WAIT_SECONDS = 60

# How long a write waits for its lock, in this thread or task.
patience: ContextVar[float] = ContextVar("afterword_patience", default=WAIT_SECONDS)
# Whether a commit waits until it is on disk.
is_synced: ContextVar[bool] = ContextVar("afterword_is_synced", default=True)

_open: "weakref.WeakSet[Database]" = weakref.WeakSet()


class Database(ABC):
    # The name appears in error messages, so it never holds a password.
    name: str
    # Whether deleted rows leave traces in its files that `scrub` can clear.
    keeps_traces = False

    def __init__(self, engine: Engine) -> None:
        """Bring the database to the current format. A subclass sets its own attributes first."""
        self._engine = engine
        self._closed = self._is_prepared = False
        self.indexes, self._epochs = IndexCache(), epochs.Epochs()
        _open.add(self)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise
        self._is_prepared = True

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Connection]:
        """Open a transaction. A read sees one snapshot, and a write commits when the block ends."""
        if self._closed:
            raise StorageError(f"{self.name} was closed. Open a new Memory.")
        view = epochs.View(self._epochs)
        with self._translated(), self._begin(write) as connection:
            view.attach(connection)
            yield connection
        view.committed()

    @contextmanager
    def reading(self, labels: Labels, also: Iterable[Labels] = ()) -> Iterator[Transaction]:
        if own := fence.current(self):
            own.saw_scope(labels)
        with self.transaction(write=False) as connection:
            transaction = open_scope(connection, labels, also)
            transaction.known_facts = self.indexes.facts
            yield transaction

    @contextmanager
    def writing(self, labels: Labels, also: Iterable[Labels] = ()) -> Iterator[Transaction]:
        """Open a write transaction that holds the scope's lock, and create the scope if it is new.

        Writes to one scope take turns, so each sees all that came before it. If the work under way
        has a fence, and a removal has touched what that work read, this raises `RemovedError`.
        """
        with self.removing(labels, also) as transaction:
            if own := fence.current(self):
                own.saw_scope(labels)
                own.check(transaction.connection)
            yield transaction

    @contextmanager
    def removing(self, labels: Labels, also: Iterable[Labels] = ()) -> Iterator[Transaction]:
        """Open a write transaction as `writing` does, but one that no fence refuses."""
        while True:
            with self._queued(labels), self.transaction(write=True) as connection:
                transaction = open_scope(connection, labels, also)
                state = transaction.lock(self.insert_if_absent)
                if not state.erasing:
                    state.writes += 1
                    yield transaction
                    transaction.save_state()
                    return
                # The scope's names are being used again, so its old rows must go first.
                erasing.delete_batch(connection, labels, descendants=False)
            self.give_way()

    def new_fence(self) -> fence.Fence:
        """Start a fence, for work that is about to read."""
        with self.transaction(write=False) as connection:
            return fence.Fence(self, removals.clock(connection), outer=fence.current(self))

    def finder(self, transaction: Transaction) -> AbstractContextManager[Finder]:
        """Open the search of the transaction's scope, as that transaction sees it."""
        return self.indexes.finder(transaction)

    def _queued(self, labels: Labels) -> AbstractContextManager[None]:
        """Wait behind this process's other writers to a scope, without holding a connection."""
        return nullcontext()

    def give_way(self) -> None:  # noqa: B027
        """Let waiting writers in, between two transactions of a long task."""

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            # SQLAlchemy's own message quotes the statement, which helps no caller.
            raise self._explain(error.orig or error) from error.orig
        except PoolTimeoutError:
            raise UnavailableError(
                f"Every connection to {self.name} stayed busy for {WAIT_SECONDS} seconds."
            ) from None

    def owns_file(self, path: Path) -> bool:
        return False

    def damage(self) -> str | None:
        """Describe any damage to the database's files. A server checks its own, and gives None."""
        return None

    def rebuild_indexes(self) -> bool:
        """Rebuild the database's own indexes, and return False if that cannot be done."""
        return False

    def close(self) -> None:
        self._closed = True
        self._engine.dispose()
        self.indexes = IndexCache()

    def after_fork(self) -> None:
        """Leave the parent's connections to it, since a child shares their sockets."""
        self._engine.dispose(close=False)
        # The fork may have copied a held lock or a half-made index, and two processes must not
        # sign with one epoch.
        self.indexes, self._epochs = IndexCache(), epochs.Epochs()

    @abstractmethod
    def _prepare(self) -> None:
        """Check the database, and create or upgrade its tables if need be."""

    @abstractmethod
    def _begin(self, write: bool) -> AbstractContextManager[Connection]:
        """Begin a transaction. Once the database is open, a write checks its format first."""

    @abstractmethod
    def _explain(self, error: BaseException) -> StorageError: ...

    @abstractmethod
    def insert_if_absent(self, table: Table) -> Executable: ...

    @abstractmethod
    def scrub(self) -> None:
        """Remove what deleted rows leave behind in the database's files, as far as it can."""

    @abstractmethod
    def backup(self, target: Path) -> None:
        """Write a consistent copy to a new file, while others read and write."""

    @abstractmethod
    def size(self, connection: Connection) -> int:
        """Return the size of the database in bytes."""


@contextmanager
def waiting_at_most(seconds: float) -> Iterator[None]:
    """Have writes give up their wait for a lock this soon, with `UnavailableError`."""
    token = patience.set(seconds)
    try:
        yield
    finally:
        patience.reset(token)


@contextmanager
def unsynced() -> Iterator[None]:
    """Have commits return before they are on disk. Use it only for what can be made again.

    A power cut loses such a commit whole, and only if no other commit has followed it.
    """
    token = is_synced.set(False)
    try:
        yield
    finally:
        is_synced.reset(token)


def _start_new_pools() -> None:
    for database in list(_open):
        database.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_new_pools)
