"""A store's reads and writes, several to a transaction."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime

from afterword.base import paths
from afterword.base.paths import Labels
from afterword.core import ScopeHandle
from afterword.kinds.store import finding, writing
from afterword.kinds.store.finding import Search
from afterword.kinds.store.namespaces import labels_of, store_path
from afterword.kinds.store.writing import Entry
from afterword.recall.parsing import EncodedQuery
from afterword.storage import fence
from afterword.storage.rows import ItemRow
from afterword.storage.tables import items, removals
from afterword.storage.transaction import Transaction

_SWEPT_PER_WRITE = 50


def saw(scope: ScopeHandle, rows: Iterable[ItemRow]) -> None:
    """Tell the fence of the work under way, if there is one, that it has read these items."""
    if own := fence.current(scope.core.database):
        own.saw(removals.memory(scope.labels, row.key, row.namespace) for row in rows)


class Batch:
    """Reads the store as it was before the batch's writes."""

    def __init__(self, scope: ScopeHandle, transaction: Transaction, now: datetime) -> None:
        self._searcher, self._transaction, self._now = scope.core.searcher, transaction, now
        self._scope = scope
        # The serials of the items whose lifetime begins again, because they were read.
        self.refreshed: set[int] = set()

    def _note(self, rows: Iterable[ItemRow], refresh: bool) -> None:
        rows = list(rows)
        saw(self._scope, rows)
        self.refreshed.update(row.serial for row in rows if refresh and row.lifetime is not None)

    def get(self, namespace: str, key: str, *, refresh: bool) -> ItemRow | None:
        row = items.find(self._transaction, namespace, key)
        if row is None or not writing.is_live(row, self._now):
            return None
        self._note([row], refresh)
        return row

    def search(
        self, search: Search, prepared: EncodedQuery | None, *, refresh: bool
    ) -> list[tuple[ItemRow, float | None]]:
        """Return the matching items with their scores, which are None if nothing is `asked`."""
        found: list[tuple[ItemRow, float | None]]
        if prepared is None:
            found = [(row, None) for row in finding.listed(self._transaction, search)]
        else:
            found = finding.ranked(self._searcher, self._transaction, search, prepared)
        self._note((row for row, _ in found), refresh)
        return found

    def namespaces(self) -> list[tuple[str, ...]]:
        return list(map(labels_of, items.namespaces(self._transaction, store_path(()), self._now)))


@contextmanager
def batch(
    scope: ScopeHandle,
    puts: Mapping[tuple[str, str], Entry | None],
    now: datetime,
    writer: Labels | None,
) -> Iterator[Batch]:
    """Read in the block, and then write `puts`, by namespace and key. None deletes an item.

    `writer` is another scope, with which the items are to be erased.
    """
    with scope.writing_text() if puts else scope.reading() as transaction:
        yield (reads := Batch(scope, transaction, now))
        if writer and (own := fence.current(scope.core.database)):
            # An erase of the writer does not take this scope's lock.
            removals.hold_off(transaction.connection)
            own.check(transaction.connection)
        if puts:
            _refresh(transaction, reads.refreshed)
            writing.sweep(transaction, _SWEPT_PER_WRITE)
        for (namespace, key), entry in puts.items():
            if entry is not None:
                writing.put(
                    transaction, replace(entry, writer=(writer and paths.to_path(writer)) or None)
                )
            elif row := items.find(transaction, namespace, key):
                writing.remove(transaction, row)
    if not puts and reads.refreshed:
        with scope.writing() as transaction:
            _refresh(transaction, reads.refreshed)


def sweep(scope: ScopeHandle) -> int:
    """Delete all of the scope's expired items, and return how many there were."""
    with scope.writing() as transaction:
        return writing.sweep(transaction)


def _refresh(transaction: Transaction, serials: set[int]) -> None:
    """Extend the items' lives. They are read again, since another writer may have come between."""
    now = datetime.now(UTC)
    for row in items.by_serials(transaction, serials):
        items.change(transaction, row.serial, {"expires_at": writing.expiry(row.lifetime, now)})
