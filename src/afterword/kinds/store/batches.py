"""A store's reads, searches and writes, several to a transaction."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from afterword.base import paths
from afterword.base.language import words
from afterword.base.paths import Labels
from afterword.core import ScopeHandle
from afterword.kinds.store import writing
from afterword.kinds.store.writing import Entry
from afterword.recall.indexing import salt
from afterword.recall.parsing import EncodedQuery
from afterword.recall.search import Searcher
from afterword.storage import fence
from afterword.storage.addresses import KIND_CODES
from afterword.storage.columns import in_pages
from afterword.storage.finder import Selection
from afterword.storage.rows import ItemRow
from afterword.storage.tables import items, removals
from afterword.storage.tables.items import labels_of, store_path
from afterword.storage.transaction import Transaction

_SWEPT_PER_WRITE = 50
# Pages within one block are ranked from the same candidates, so they neither overlap nor skip.
_BLOCK = 100


@dataclass(frozen=True, slots=True)
class Search:
    prefix: str
    matches: Callable[[Any], bool] | None
    offset: int
    limit: int
    now: datetime


def _matching(transaction: Transaction, search: Search, most: int | None) -> Iterator[ItemRow]:
    most = None if search.matches else most
    for page in in_pages(items.listed(transaction, search.prefix, search.now, most)):
        rows = {row.serial: row for row in items.by_serials(transaction, page)}
        for row in filter(None, map(rows.get, page)):
            if search.matches is None or search.matches(json.loads(row.value)):
                yield row


def _ranked(
    searcher: Searcher, transaction: Transaction, search: Search, prepared: EncodedQuery
) -> list[tuple[ItemRow, float | None]]:
    """Return one page of items with their scores, best first. Unindexed ones follow, with None."""
    group = words.group_term(search.prefix) ^ salt(transaction.key)
    selection = Selection((KIND_CODES["item"],), speakers=(group,))
    if search.matches:
        wanted = tuple(row.serial for row in _matching(transaction, search, None))
        selection = replace(selection, serials=wanted)
    rows: dict[int, ItemRow] = {}

    def admitted(numbers: Iterable[int]) -> set[int]:
        numbers = set(numbers)
        for row in items.by_serials(transaction, numbers - rows.keys()):
            if row.namespace.startswith(search.prefix) and writing.is_live(row, search.now):
                rows[row.serial] = row
        return numbers & rows.keys()

    end = search.offset + search.limit
    found: dict[int, float | None] = {}
    for depth in range(_BLOCK, end + _BLOCK, _BLOCK):
        scores = searcher.rank_items(transaction, prepared, selection, depth, admitted)
        found |= list(islice(((i, s) for i, s in scores if i not in found), depth - len(found)))
        if len(found) < depth:
            break
    if len(found) < end:
        rest = (row for row in _matching(transaction, search, 2 * end) if row.serial not in found)
        for row in islice(rest, end - len(found)):
            rows[row.serial], found[row.serial] = row, None
    return [(rows[serial], score) for serial, score in islice(found.items(), search.offset, end)]


def saw(scope: ScopeHandle, rows: Iterable[ItemRow]) -> None:
    """Tell the fence of the work under way, if there is one, that it has read these items."""
    if own := fence.current(scope.core.database):
        own.saw(removals.memory(scope.labels, row.key, row.namespace) for row in rows)


class Batch:
    """Reads the store as it was before the batch's writes."""

    def __init__(self, scope: ScopeHandle, transaction: Transaction, now: datetime) -> None:
        self._scope, self._transaction, self._now = scope, transaction, now
        # The serials of the items whose lifetime begins again, because they were read.
        self.refreshed: set[int] = set()

    def _note(self, rows: Sequence[ItemRow], refresh: bool) -> None:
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
        """Return the matching items with their scores, which are None if there is no query."""
        found: list[tuple[ItemRow, float | None]]
        if prepared is None:
            end = search.offset + search.limit
            rows = _matching(self._transaction, search, end)
            found = [(row, None) for row in islice(rows, search.offset, end)]
        else:
            found = _ranked(self._scope.core.searcher, self._transaction, search, prepared)
        self._note([row for row, _ in found], refresh)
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
                path = paths.to_path(writer) if writer else None
                writing.put(transaction, replace(entry, writer=path))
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
