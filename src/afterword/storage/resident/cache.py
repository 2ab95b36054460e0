"""Keeps the indexes of the most recently used scopes, within a limit on their RAM."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from cachetools import LRUCache

from afterword.storage.finder import Finder, Vocabulary
from afterword.storage.resident.facts import KnownFacts
from afterword.storage.resident.finder import RamFinder, RamVocabulary
from afterword.storage.resident.index import RamIndex
from afterword.storage.transaction import ScopeKey, Transaction

CACHE_BYTES = 512 * 2**20
# Loading this many passages takes about as long as one search of them inside PostgreSQL.
LOADED_FOR_A_SEARCH = 2_000
# The index of a larger scope would take most of the cache.
_MOST_LOADED = 1_000_000
_ENTRY_BYTES, _MOST_FACT_BYTES = 2_000, 8 * 2**20


class _Entry:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.index: RamIndex | None = None
        self.facts: KnownFacts | None = None
        # How often the scope was searched in the database, for want of an index.
        self.searches = 0

    def size(self) -> int:
        """Count its bytes. An entry that is larger than the whole cache is kept too, alone."""
        held = sum(one.nbytes for one in (self.index, self.facts) if one)
        return min(_ENTRY_BYTES + held, CACHE_BYTES)

    @contextmanager
    def vocabulary(self) -> Iterator[Vocabulary]:
        with self.lock:
            yield RamVocabulary(self.index or RamIndex(0))


class IndexCache:
    def __init__(self) -> None:
        self._entries = LRUCache[ScopeKey, _Entry](CACHE_BYTES, _Entry.size)
        self._lock = threading.Lock()

    def _entry(self, key: ScopeKey) -> _Entry:
        with self._lock:
            return self._entries.get(key) or self._entries.setdefault(key, _Entry())

    def is_worth_loading(self, transaction: Transaction) -> bool:
        """Count a search, and tell whether those so far have cost as much as loading the scope.

        So a process that asks a large scope one question does not wait for all of it.
        """
        entry, size = self._entry(transaction.key), transaction.state.passages
        entry.searches += 1
        return size <= min(entry.searches * LOADED_FOR_A_SEARCH, _MOST_LOADED)

    @contextmanager
    def finder(self, transaction: Transaction) -> Iterator[Finder]:
        entry = self._entry(transaction.key)
        with entry.lock:
            # A catch-up that fails leaves no index behind.
            index, entry.index = entry.index, None
            if index is None or not index.can_follow(transaction):
                index = RamIndex(transaction.state.epoch, CACHE_BYTES // 2)
            index.catch_up(transaction)
            entry.index = index
            try:
                yield RamFinder(index, transaction)
            finally:
                if index.nbytes > CACHE_BYTES:
                    index.drop_passages()
                self._account(transaction.key, entry)

    def facts(self, transaction: Transaction) -> KnownFacts:
        entry, stamp = self._entry(transaction.key), transaction.state.facts_stamp
        known = entry.facts
        if known is None or known.stamp != stamp or known.nbytes > _MOST_FACT_BYTES:
            known = entry.facts = KnownFacts(stamp)
        self._account(transaction.key, entry)
        return known

    def vocabularies(
        self, keys: Iterable[ScopeKey]
    ) -> dict[ScopeKey, Callable[[], AbstractContextManager[Vocabulary]]]:
        """For each scope that is held, what opens its words as they were last read."""
        with self._lock:
            entries = {key: self._entries.get(key) for key in keys}
        return {key: one.vocabulary for key, one in entries.items() if one and one.index}

    def _account(self, key: ScopeKey, entry: _Entry) -> None:
        """Have the cache measure an entry again."""
        with self._lock:
            if self._entries.get(key) is entry:
                self._entries[key] = entry
