"""Finds candidates in a `RamIndex`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afterword.storage.addresses import Stretch, outside
from afterword.storage.finder import LENGTH_PENALTY, Addresses, Selection
from afterword.storage.resident.index import RamIndex
from afterword.storage.rows import PackedPassage
from afterword.storage.transaction import Transaction

# A scan's working set should stay in the processor's cache.
_SCAN_ROWS = 6_000
_SAMPLE_STEP = 61
# Up to this many rows, it is quicker to filter them all than to pick out the promising ones.
_FILTERED_WHOLE = 4_000

Rows = NDArray[np.intp]


class RamVocabulary:
    def __init__(self, index: RamIndex) -> None:
        self._index = index
        self._columns = index.columns

    def frequencies(self, terms: Sequence[int]) -> list[int]:
        alive = self._columns["alive"]
        return [int(np.count_nonzero(alive[self._index.postings.rows(term)])) for term in terms]

    def holding(self, terms: Sequence[int], skip: Sequence[Stretch]) -> dict[int, int]:
        counts = {}
        for term in self._index.postings.present(terms):
            rows = self._index.postings.rows(term)
            counted = self._columns["alive"][rows] & outside(self._columns["address"][rows], skip)
            counts[term] = int(np.count_nonzero(counted))
        return {term: count for term, count in counts.items() if count}


class RamFinder(RamVocabulary):
    """For one question, which is searched in several selections and so is scored only once."""

    def __init__(self, index: RamIndex, transaction: Transaction) -> None:
        super().__init__(index)
        self._transaction = transaction
        self._distances: NDArray[np.uint16] | None = None
        self._word_costs: tuple[Rows, NDArray[Any]] | None = None
        self._last_mask: tuple[Selection, NDArray[np.bool_]] | None = None

    def by_words(self, weights: Mapping[int, float], selection: Selection, count: int) -> Addresses:
        if self._word_costs is None:
            scores = np.zeros(self._index.size, np.float32)
            for term, weight in weights.items():
                scores[self._index.postings.rows(term)] += weight
            rows, (fixed, per_word) = (scores > 0).nonzero()[0], LENGTH_PENALTY
            penalties = fixed + per_word * self._columns["length"][rows]
            self._word_costs = rows, -scores[rows] / penalties
        rows, costs = self._word_costs
        places = self._promising(costs, count)
        if len(places):
            places = places[self._admits(selection, rows[places])]
        if len(places) < count:
            places = self._mask(selection)[rows].nonzero()[0]
        return self._best(rows[places], costs[places], count)

    def by_vector(self, signs: NDArray[np.uint64], selection: Selection, count: int) -> Addresses:
        if self._distances is None:
            self._distances = _distances(self._index.signs, signs)
        encoded, rows = self._columns["encoded"], self._promising(self._distances, count)
        if len(rows):
            rows = rows[encoded[rows] & self._admits(selection, rows)]
        if len(rows) < count:
            rows = (encoded & self._mask(selection)).nonzero()[0]
        return self._best(rows, self._distances[rows], count)

    def newest(self, selection: Selection, count: int) -> Addresses:
        rows = self._mask(selection).nonzero()[0]
        return self._best(rows, -self._columns["at"][rows], count)

    def passages(self, addresses: Addresses) -> list[PackedPassage]:
        return self._index.passages(self._transaction, addresses)

    def _promising(self, costs: NDArray[Any], count: int) -> Rows:
        """Return the places of the cheapest rows, up to a cost that is estimated from a sample.

        If `count` of them pass a filter, no other row can be among the best, so the rest need not
        be filtered. In a small scope this returns none.
        """
        if self._index.size <= _FILTERED_WHOLE:
            return np.empty(0, np.intp)
        sample, rank = costs[::_SAMPLE_STEP], count // 4
        if len(sample) <= rank:
            return np.arange(len(costs))
        return np.flatnonzero(costs <= np.partition(sample, rank)[rank])

    def _spoken(self, selection: Selection) -> NDArray[np.bool_]:
        spoken = np.zeros(self._index.size, bool)
        for term in selection.speakers:
            spoken[self._index.postings.rows(term)] = True
        return spoken

    def _admits(self, selection: Selection, rows: Rows) -> NDArray[np.bool_]:
        columns = {name: self._columns[name][rows] for name in ("kind", "address", "voice", "at")}
        admits: NDArray[np.bool_] = selection.admits(columns) & self._columns["alive"][rows]
        return admits & self._spoken(selection)[rows] if selection.speakers else admits

    def _mask(self, selection: Selection) -> NDArray[np.bool_]:
        """Return which of all rows the selection admits."""
        if self._last_mask is None or self._last_mask[0] is not selection:
            mask = selection.admits(self._columns) & self._columns["alive"]
            mask = mask & self._spoken(selection) if selection.speakers else mask
            self._last_mask = selection, mask
        return self._last_mask[1]

    def _best(self, rows: Rows, costs: NDArray[Any], count: int) -> Addresses:
        """Return the addresses of the `count` cheapest rows.

        Ties go to the later address, as they do on PostgreSQL.
        """
        if len(rows) > 4 * count:
            near = (costs <= np.partition(costs, count - 1)[count - 1]).nonzero()[0]
            rows, costs = rows[near], costs[near]
        addresses: Addresses = self._columns["address"][rows]
        return addresses[np.lexsort((-addresses, costs))[:count]]


def _distances(stored: NDArray[np.uint64], signs: NDArray[np.uint64]) -> NDArray[np.uint16]:
    distances = np.empty(stored.shape[1], np.uint16)
    for start in range(0, len(distances), _SCAN_ROWS):
        part = slice(start, start + _SCAN_ROWS)
        differing = np.bitwise_count(stored[:, part] ^ signs[: len(stored), None])
        differing.sum(axis=0, dtype=np.uint16, out=distances[part])
    return distances
