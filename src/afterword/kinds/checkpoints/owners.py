"""Keeps track of which scope owns each LangGraph thread.

Thread ids are shared by all scopes, so each thread has one owner: the scope of its first scoped
run, or until then the root.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from sqlalchemy import Connection

from afterword.base import paths
from afterword.base.paths import Labels
from afterword.base.serialization import fingerprint
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError, NotFoundError, RemovedError, StorageError
from afterword.storage import epochs, fence, schema
from afterword.storage.database import Database
from afterword.storage.fence import Fence
from afterword.storage.rows import OwnerRow
from afterword.storage.tables import graphs, removals
from afterword.storage.tables.graphs import Graph
from afterword.storage.transaction import Transaction, key_of


@dataclass(frozen=True, slots=True)
class Caller:
    """Who asks for a thread: the scope that the adapter was given, and any that the run names."""

    base: Labels
    named: Labels | None = None

    @property
    def claim(self) -> Labels | None:
        return self.named if self.named is not None else self.base or None


def find(
    connection: Connection, name: str, caller: Caller, *, lock: bool = False
) -> OwnerRow | None:
    """Return a thread's row, or None if there is none. Raise if the caller may not use it."""
    row = graphs.owner(connection, name, lock=lock)
    if row is not None and row.name != name:
        raise StorageError(f"The thread {name!r} has the same hash as another. Rename it.")
    if row is not None and row.bound:
        owner = paths.from_path(row.path)
        if not paths.contains(caller.base, owner) or caller.named not in (None, owner):
            raise _not_theirs(name)
    return row


def require_owner(graph: Graph, caller: Caller) -> None:
    """Refuse to show a scope's thread to a caller that gives only its id."""
    if graph.owner and graph.owner != caller.claim:
        raise InvalidInputError(
            f"The thread {graph.name!r} belongs to a scope, and this call names no scope. "
            "Put 'scope' beside 'thread_id' in its config."
        )


def _not_theirs(name: str) -> InvalidInputError:
    return InvalidInputError(
        f"The thread {name!r} belongs to another scope. Thread ids are shared by all "
        "scopes, so give each conversation its own, such as a UUID."
    )


def graph_of(connection: Connection, row: OwnerRow, *, is_locked: bool = True) -> Graph:
    transaction = Transaction(connection, key_of(paths.from_path(row.path)), {})
    epoch = epochs.view(connection).epoch(row.name, row.writers, is_locked=is_locked)
    return Graph(transaction, row.name, opened=row, epoch=epoch)


def create(database: Database, transaction: Transaction, name: str, *, bound: bool) -> bool:
    """Create a thread in the transaction's scope, and return False if its id is taken.

    The caller must hold the scope's lock.
    """
    key = transaction.key
    row = {"tenant": key.tenant, "scope": key.number, "thread": fingerprint(name), "name": name}
    insert: Any = database.insert_if_absent(schema.graph_threads)
    # SQLite has RETURNING only from 3.35, so the count of rows tells whether it was made.
    counted = insert.execution_options(preserve_rowcount=True)
    row |= {"path": key.path, "bound": bound, "stamp": graphs.new_stamp()}
    return transaction.connection.execute(counted, row).rowcount == 1


@contextmanager
def reading(database: Database, name: str, caller: Caller) -> Iterator[Graph | None]:
    with database.transaction(write=False) as connection:
        row = find(connection, name, caller)
        yield None if row is None else graph_of(connection, row, is_locked=False)


def _locked(connection: Connection, names: Iterable[str], base: Labels) -> list[Graph]:
    """Lock and return those of these threads that exist inside `base`, without claiming any."""
    in_order = sorted(set(names), key=fingerprint)
    rows = (find(connection, name, Caller(base), lock=True) for name in in_order)
    return [graph_of(connection, row) for row in rows if row and (row.bound or not base)]


@contextmanager
def writing(database: Database, name: str, caller: Caller) -> Iterator[Graph]:
    """Open a thread for writing, and create it or give it its owner if need be.

    Once a thread has its owner only the thread is locked, and not its scope, so that one user's
    threads can run side by side. The current fence is checked before anything is written, so a run
    whose thread was removed cannot make it again, in its own scope or in the root.
    """
    claim, own = caller.claim, fence.current(database)
    with database.transaction(write=True) as connection:
        row = find(connection, name, caller, lock=True)
        if row is not None and (row.bound or claim is None):
            yield _fenced(graph_of(connection, row), own)
            return
    # Removals take a scope's lock before its threads', so this must too.
    with database.writing(claim or ()) as transaction:
        while (row := find(transaction.connection, name, caller, lock=True)) is None:
            create(database, transaction, name, bound=claim is not None)
        graph = graph_of(transaction.connection, row)
        if not row.bound and claim is not None:
            graph.move(transaction.key)
            graph = Graph(transaction, name)
        yield _fenced(graph, own)


def _fenced(graph: Graph, own: Fence | None) -> Graph:
    if own is not None:
        own.belongs_to(graph.owner, graph.name)
        own.check(graph.transaction.connection)
    return replace(graph, fence=own)


def log_deletion(graphs_gone: Sequence[Graph]) -> None:
    """Log that these threads' states were deleted, so that a run cannot write them back."""
    if graphs_gone:
        subjects = [removals.thread(graph.owner, graph.name) for graph in graphs_gone]
        removals.record(graphs_gone[0].transaction.connection, subjects)


def names_within(database: Database, labels: Labels) -> list[str]:
    """Return the ids of the threads of a scope and its descendants, or of the root alone."""
    with database.transaction(write=False) as connection:
        owned = set(() if labels else graphs.names_within(connection, labels, owned=True))
        return [one for one in graphs.names_within(connection, labels) if one not in owned]


def known_owner(database: Database, name: str) -> Labels | None:
    with database.transaction(write=False) as connection:
        row = find(connection, name, Caller(()))
    return paths.from_path(row.path) if row and row.bound else None


def owner_of(
    database: Database, name: str, caller: Caller, has_state_from: Callable[[datetime], bool]
) -> Labels | None:
    """Return the thread's scope. A thread with no owner gets the one that the caller claims.

    `has_state_from` tells whether another library's checkpointer holds a state of the thread from
    before a moment. Such a state stays its owner's, even once the thread was removed here.
    """
    with database.transaction(write=False) as connection:
        row = find(connection, name, caller)
        owner = paths.from_path(row.path) if row and row.bound else None
        if own := fence.current(database):
            if owner is not None:
                own.belongs_to(owner, name)
            own.check(connection)
        if owner is not None:
            return owner
        earlier = removals.history(connection, removals.graph_thread(name))
    claim = caller.claim
    is_anothers = earlier and (claim is None or removals.whole_scope(claim) != earlier.owner)
    if earlier and is_anothers and has_state_from(earlier.at):
        raise was_removed(name) if claim is None else _not_theirs(name)
    if claim is not None:
        with writing(database, name, caller):
            pass
    return claim


def lately_had_owner(database: Database, name: str) -> bool:
    """Whether a removal that is still in the log took this thread from a scope below the root."""
    with database.transaction(write=False) as connection:
        return removals.is_logged(connection, removals.graph_thread(name))


def was_removed(name: str) -> RemovedError:
    return RemovedError(
        f"The thread {name!r} cannot be resumed: it was erased or deleted, or never began. "
        "Nothing was stored. Start it again with a new message and its scope."
    )


@contextmanager
def changing(base: ScopeHandle, names: Iterable[str]) -> Iterator[list[Graph]]:
    """Lock those of these threads that exist inside `base`, for one transaction."""
    with base.core.database.transaction(write=True) as connection:
        yield _locked(connection, names, base.labels)


@contextmanager
def changing_runs(base: ScopeHandle, runs: Iterable[int]) -> Iterator[list[Graph]]:
    """Lock the threads inside `base` that have checkpoints of these runs."""
    with base.core.database.transaction(write=True) as connection:
        names = graphs.names_with_runs(connection, base.labels, runs)
        yield _locked(connection, names, base.labels)


def copy(base: ScopeHandle, source: str, target: str, then: Callable[[Transaction], None]) -> None:
    """Copy a thread to a new id with the same owner, and call `then` in the same transaction.

    A missing thread is passed over.
    """
    database = base.core.database
    with database.transaction(write=False) as connection:
        row = find(connection, source, Caller(base.labels))
    if row is None:
        return
    with database.writing(paths.from_path(row.path)) as transaction:
        found = _locked(transaction.connection, [source], base.labels)
        if not found or found[0].transaction.key != transaction.key:
            raise NotFoundError(f"There is no thread {source!r} in this scope.")
        if not create(database, transaction, target, bound=row.bound):
            raise InvalidInputError(f"The thread {target!r} exists already. Copy to a new id.")
        found[0].copy_to(Graph(transaction, target))
        then(transaction)
