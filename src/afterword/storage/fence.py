"""Keeps work that read something before a removal from writing it back afterwards.

Every removal logs what it touched under a rising stamp. A fence belongs to one piece of work, such
as an agent's run, and knows the stamp at which that began and what it has read since. While the
fence is current, each write transaction checks it under the lock that a removal takes too. So a
write either commits before the removal, which then takes it along, or is refused.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sqlalchemy import Connection

from afterword.base import paths
from afterword.base.paths import Labels
from afterword.errors import RemovedError
from afterword.storage.tables import removals

_STOPPED = (
    "This work was stopped, because something that it had read was erased, deleted or forgotten "
    "meanwhile. It stored nothing after that removal. Start it again."
)

_applied: ContextVar[tuple["Fence", ...]] = ContextVar("afterword_fences", default=())
# Each returns the fence that a framework's run under way has for a database, if there is one.
_finders: list[Callable[[object], "Fence | None"]] = []


class Fence:
    """What one piece of work has read from a database, and what has been removed since it began.

    Work that begins inside other work, such as an agent that a tool runs, is a part of it. Either
    may store what the other read, so a fence tells its `outer` one all, and ends when that does.
    """

    def __init__(self, database: object, stamp: int, outer: "Fence | None" = None) -> None:
        self.database, self._stamp, self._outer = database, stamp, outer
        self._lock = threading.Lock()
        # The scopes and threads that the work belongs to, and whatever else it has read.
        self._home: set[bytes] = set()
        self._read: set[bytes] = set()
        self._scopes: set[Labels] = set()
        # Work may remove what it has read, as a tool that forgets a fact does, and go on.
        self._own_stamps: set[int] = set()
        self._removed: set[bytes] = set()
        self._removed_by_others: set[bytes] = set()
        self._ended_as: str | None = None
        # The words that the work itself forgot, which it must not store in a state again.
        self.forgotten_words: tuple[str, ...] = ()

    def belongs_to(self, labels: Labels, thread: str | None = None) -> None:
        """End the work if anyone erases this scope, or removes anything from this thread."""
        subjects = list(map(removals.whole_scope, paths.lineage(labels)))
        with self._lock:
            self._home.update(subjects, [removals.thread(labels, thread)] if thread else ())

    def saw_scope(self, labels: Labels) -> None:
        if labels not in self._scopes:
            self.saw(map(removals.whole_scope, paths.lineage(labels)))
            self._scopes.add(labels)

    def saw(self, subjects: Iterable[bytes]) -> None:
        """End the work if someone else removes one of these."""
        subjects = list(subjects)
        with self._lock:
            self._read.update(subjects)
        if self._outer:
            self._outer.saw(subjects)

    def made(self, stamp: int, words: Iterable[str]) -> None:
        """Note a removal that the work made itself."""
        words = tuple(words)
        with self._lock:
            self._own_stamps.add(stamp)
            self.forgotten_words += words
        if self._outer:
            self._outer.made(stamp, words)

    def end(self, error: RemovedError | None = None) -> RemovedError:
        """Refuse all of the work's further writes, and return the error that each of them gets."""
        self._ended_as = self._ended_as or str(error or _STOPPED)
        return RemovedError(self._ended_as)

    def check(self, connection: Connection) -> None:
        """Raise `RemovedError` if a removal has touched what the work read."""
        if self._outer:
            self._outer.check(connection)
        entries = removals.since(connection, self._stamp)
        with self._lock:
            for stamp, subject in entries:
                self._removed.add(subject)
                if stamp not in self._own_stamps:
                    self._removed_by_others.add(subject)
                self._stamp = max(self._stamp, stamp)
            # Entries that have left the log cannot be checked, so they count against the work.
            if (
                self._ended_as
                or removals.EXPIRED in self._removed
                or not self._home.isdisjoint(self._removed)
                or not self._read.isdisjoint(self._removed_by_others)
            ):
                raise self.end()

    def has_lost_anything(self, labels: Labels) -> bool:
        """Whether, as of the last check, this scope or an ancestor has had any removal."""
        return bool(self._removed) and any(
            removals.anything_in(one) in self._removed for one in paths.lineage(labels)
        )

    @contextmanager
    def applied(self) -> Iterator["Fence"]:
        """Make this the current fence of its database, in this thread or task."""
        token = _applied.set((self, *_applied.get()))
        try:
            yield self
        finally:
            _applied.reset(token)


def current(database: object) -> Fence | None:
    """Return the fence of the work under way, if it has one for this database."""
    for fence in _applied.get():
        if fence.database is database:
            return fence
    return next(filter(None, (find(database) for find in _finders)), None)


def find_with(finder: Callable[[object], Fence | None]) -> None:
    """Add a way to find the current fence, for a framework that starts its own threads."""
    _finders.append(finder)
