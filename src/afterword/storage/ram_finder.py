"""Finds candidates in a `RamIndex`, and keeps the most recently used indexes."""

import os
import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afterword.storage.finder import LENGTH_PENALTY, Addresses, Finder, Selection
from afterword.storage.ram_index import RamIndex
from afterword.storage.transaction import ScopeKey, Transaction

CACHE_BYTES = 512 * 2**20


class RamFinder:
    def __init__(self, index: RamIndex) -> None:
        self._index = index
        self._columns = index.columns
        # One recall searches several selections with the same question.
        self._distances: NDArray[np.uint16] | None = None
        self._masks: dict[Selection, NDArray[np.bool_]] = {}

    def frequencies(self, terms: Sequence[int]) -> list[int]:
        alive = self._columns["alive"]
        return [int(np.count_nonzero(alive[self._index.postings.rows(term)])) for term in terms]

    def by_words(self, weights: Mapping[int, float], selection: Selection, count: int) -> Addresses:
        scores = np.zeros(self._index.size, np.float32)
        for term, weight in weights.items():
            scores[self._index.postings.rows(term)] += weight
        rows = np.flatnonzero((scores > 0) & self._mask(selection))
        fixed, per_word = LENGTH_PENALTY
        penalties = fixed + per_word * self._columns["length"][rows]
        return self._best(rows, -scores[rows] / penalties, count)

    def by_vector(self, signs: NDArray[np.uint64], selection: Selection, count: int) -> Addresses:
        if self._distances is None:
            self._distances = np.zeros(self._index.size, np.uint16)
            for stored, word in zip(self._index.signs, signs, strict=False):
                self._distances += np.bitwise_count(stored ^ word)
        rows = np.flatnonzero(self._mask(selection) & self._columns["encoded"])
        return self._best(rows, self._distances[rows], count)

    def newest(self, selection: Selection, count: int) -> Addresses:
        rows = np.flatnonzero(self._mask(selection))
        return self._best(rows, -self._columns["at"][rows], count)

    def _mask(self, selection: Selection) -> NDArray[np.bool_]:
        if selection not in self._masks:
            mask = selection.admits(self._columns) & self._columns["alive"]
            if selection.speakers:
                spoken = np.zeros_like(mask)
                for term in selection.speakers:
                    spoken[self._index.postings.rows(term)] = True
                mask &= spoken
            self._masks[selection] = mask
        return self._masks[selection]

    def _best(self, rows: NDArray[np.intp], costs: NDArray[Any], count: int) -> Addresses:
        """The cheapest rows. Ties go to the later address, as in every database."""
        if len(rows) > count:
            near = np.flatnonzero(costs <= np.partition(costs, count - 1)[count - 1])
            rows, costs = rows[near], costs[near]
        addresses: Addresses = self._columns["address"][rows]
        return addresses[np.lexsort((-addresses, costs))[:count]]


class _Entry:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.index: RamIndex | None = None
        self.nbytes = 0


class IndexCache:
    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._entries: OrderedDict[ScopeKey, _Entry] = OrderedDict()
        self._lock = threading.Lock()
        self._nbytes = 0
        self._process = os.getpid()

    @contextmanager
    def finder(self, transaction: Transaction) -> Iterator[Finder]:
        if self._process != os.getpid():
            self._reset()  # a fork may have copied a held lock or a half-made index
        key, state = transaction.key, transaction.state
        with self._lock:
            entry = self._entries.setdefault(key, _Entry())
            self._entries.move_to_end(key)
        with entry.lock:
            index, entry.index = entry.index, None  # a failed catch-up leaves nothing behind
            mostly_dead = index is not None and index.size > 3 * state.passages + 10_000
            if index is None or index.epoch != state.epoch or mostly_dead:
                index = RamIndex(state.epoch)
            index.catch_up(transaction)
            entry.index = index
            self._account(key, entry, index.nbytes)
            yield RamFinder(index)

    def _account(self, key: ScopeKey, entry: _Entry, nbytes: int) -> None:
        with self._lock:
            if self._entries.get(key) is entry:
                self._nbytes += nbytes - entry.nbytes
                entry.nbytes = nbytes
            while self._nbytes > CACHE_BYTES and len(self._entries) > 1:
                self._nbytes -= self._entries.popitem(last=False)[1].nbytes
