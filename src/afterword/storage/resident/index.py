"""One scope's searchable columns, held in RAM and kept in step with the database."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afterword.storage.finder import Addresses
from afterword.storage.rows import PackedPassage, SearchedRow
from afterword.storage.tables import passages
from afterword.storage.transaction import Transaction

_COLUMNS = {
    "address": np.int64,
    "at": np.int64,
    "kind": np.int8,
    "voice": np.int8,
    "length": np.int16,
}
# What Python needs to hold a passage besides its bytes.
_ROW_BYTES = 320
# Most of a scope this small are candidates for any question, so it is read whole at once.
_SMALL = 200
# A larger one is in steady use once questions have needed this many of its passages, and this
# share. Each later search then takes some of the others along, until all are held.
_STEADY_COUNT, _STEADY_SHARE, _TAKEN_ALONG = 400, 0.05, 1_000


class HeldPassages:
    """Holds the passages that questions have needed, and all of a scope that is in steady use."""

    def __init__(self, most_bytes: int) -> None:
        self.nbytes = 0
        # Beyond this size, none is read before it is needed.
        self._most_bytes = most_bytes
        self._rows: dict[int, PackedPassage] = {}
        # How many of the scope's addresses, in order, have been taken along.
        self._swept = 0

    def read(
        self, transaction: Transaction, wanted: Addresses, every: Addresses
    ) -> list[PackedPassage]:
        """Return those of the wanted that exist, in order. `every` has the scope's, sorted."""
        if not len(every):
            return []
        wanted = np.sort(wanted)
        is_kept = every.take(every.searchsorted(wanted), mode="clip") == wanted
        is_kept[1:] &= wanted[1:] != wanted[:-1]
        addresses = wanted[is_kept].tolist()
        has_all = len(self._rows) == len(every)
        missing = set() if has_all else {*addresses, *self._to_take_along(every)}
        if missing := missing.difference(self._rows):
            new = passages.packed(transaction, missing)
            self._rows |= new
            self.nbytes += sum(map(_size_of, new.values()))
        return list(filter(None, map(self._rows.get, addresses)))

    def _to_take_along(self, every: Addresses) -> list[int]:
        is_steady = len(self._rows) >= max(_STEADY_COUNT, _STEADY_SHARE * len(every))
        if not (is_steady or len(every) <= _SMALL) or self.nbytes > self._most_bytes:
            return []
        taken = every[self._swept : self._swept + _TAKEN_ALONG]
        self._swept += len(taken)
        return list(taken.tolist())

    def drop(self, addresses: Iterable[int]) -> None:
        for address in addresses if self._rows else ():
            if row := self._rows.pop(address, None):
                self.nbytes -= _size_of(row)


def _size_of(row: PackedPassage) -> int:
    return _ROW_BYTES + sum(map(len, row))


class Postings:
    """Sorted (term, row) pairs. New ones go to a small second array, so adding stays cheap."""

    def __init__(self) -> None:
        self._settled = np.empty(0, np.int64)
        self._recent = np.empty(0, np.int64)

    def add(self, pairs: list[NDArray[np.int64]]) -> None:
        added = np.concatenate(pairs)
        added.sort()
        self._recent = _merged(self._recent, added)
        if len(self._recent) > 50_000:
            self._settled, self._recent = _merged(self._settled, self._recent), added[:0].copy()

    def rows(self, term: int) -> NDArray[np.int64]:
        bounds = np.array((term << 32, (term << 32) | 0xFFFFFFFF))
        found = self._recent[slice(*self._recent.searchsorted(bounds).tolist())]
        if len(self._settled):
            settled = self._settled[slice(*self._settled.searchsorted(bounds).tolist())]
            found = np.concatenate([settled, found])
        return found & 0xFFFFFFFF

    def present(self, terms: Sequence[int]) -> list[int]:
        """Those of the terms that any row has, alive or not."""
        wanted = np.array(terms, np.int64)
        found = np.zeros(len(wanted), bool)
        for pairs in (self._settled, self._recent):
            if len(pairs):
                places = np.minimum(pairs.searchsorted(wanted << 32), len(pairs) - 1)
                found |= pairs[places] >> 32 == wanted
        return list(wanted[found].tolist())

    @property
    def nbytes(self) -> int:
        return self._settled.nbytes + self._recent.nbytes


def _merged(first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.int64]:
    if not len(first):
        return second
    both = np.concatenate([first, second])
    both.sort(kind="stable")  # merges two sorted runs in one pass
    return both


class RamIndex:
    """Rows are only appended. A changed or removed passage leaves a row that is not `alive`.

    The columns hold what a search reads, for every passage. What the ranker reads is ten times as
    large, so it is read as it is needed. Neither has any text.
    """

    def __init__(self, epoch: int, most_read_ahead: int = 0) -> None:
        self.epoch = epoch
        self.postings = Postings()
        self.size = 0
        self._version = 0
        self._removals = 0
        types = {**_COLUMNS, "alive": np.bool_, "encoded": np.bool_}
        self._columns: dict[str, NDArray[Any]] = {
            name: np.zeros(0, kind) for name, kind in types.items()
        }
        # The same, without their spare room.
        self.columns = dict(self._columns)
        # A row for each 64 bits, so that a scan reads memory in order.
        self._signs = np.zeros((0, 0), np.uint64)
        self._passages = HeldPassages(most_read_ahead)
        # The addresses of the rows that are alive, once they have been sorted.
        self._in_order: Addresses | None = None
        self._column_bytes = 0

    @property
    def signs(self) -> NDArray[np.uint64]:
        return self._signs[:, : self.size]

    @property
    def nbytes(self) -> int:
        return self._column_bytes + 8 * self.size + self.postings.nbytes + self._passages.nbytes

    def _is_ahead_of(self, transaction: Transaction) -> bool:
        state = transaction.state
        return state.version < self._version or state.removals < self._removals

    def can_follow(self, transaction: Transaction) -> bool:
        """Whether to catch up with a transaction, and not to load the scope anew."""
        state = transaction.state
        is_mostly_dead = self.size > 3 * state.passages + 10_000
        return state.epoch == self.epoch and not is_mostly_dead

    def catch_up(self, transaction: Transaction) -> None:
        """Read only what changed since the last call, by whichever process."""
        state = transaction.state
        is_current = state.passages_stamp == (self.epoch, self._version, self._removals)
        if is_current or self._is_ahead_of(transaction):
            return
        if self.size and (missed := state.removals - self._removals):
            addresses, recent = self.columns["address"], json.loads(state.last_removed)
            if missed > len(recent):
                self._bury(~np.isin(addresses, passages.every_address(transaction)))
            else:
                for low, high in recent[-missed:]:
                    self._bury((addresses >= low) & (addresses <= high))
        earlier = self.size
        pages = (
            passages.changed(transaction, self._version) if state.version > self._version else ()
        )
        if pairs := [self._append(rows) for rows in pages]:
            self.postings.add(pairs)
            self.columns = {name: one[: self.size] for name, one in self._columns.items()}
            addresses = self.columns["address"]
            if earlier:
                self._bury(np.isin(addresses[:earlier], addresses[earlier:], kind="sort"))
        self._in_order = None
        self._version, self._removals = state.version, state.removals

    def _bury(self, is_gone: NDArray[np.bool_]) -> None:
        rows = np.flatnonzero(is_gone)
        self._columns["alive"][rows] = False
        self._passages.drop(self._columns["address"][rows].tolist())

    def _living(self) -> Addresses:
        if self._in_order is None:
            self._in_order = np.sort(self.columns["address"][self.columns["alive"]])
        return self._in_order

    def passages(self, transaction: Transaction, addresses: Addresses) -> list[PackedPassage]:
        """Return these passages as the transaction sees them, and read only those not held."""
        if self._is_ahead_of(transaction):
            return list(passages.packed(transaction, set(addresses.tolist())).values())
        return self._passages.read(transaction, addresses, self._living())

    def drop_passages(self) -> None:
        """Let go of the passages of a scope that is too large, and read none ahead from now on."""
        self._passages = HeldPassages(0)

    def _append(self, rows: Sequence[SearchedRow]) -> NDArray[np.int64]:
        *plain, terms, signs, _ = zip(*rows, strict=True)
        start, stop = self.size, self.size + len(rows)
        encoded = np.array([one is not None for one in signs])
        bits = np.frombuffer(b"".join(filter(None, signs)), np.uint64)
        width = len(bits) // max(int(encoded.sum()), 1)
        self._reserve(stop, width)
        for name, values in zip(_COLUMNS, plain, strict=True):
            self._columns[name][start:stop] = values
        self._columns["alive"][start:stop] = True
        self._columns["encoded"][start:stop] = encoded
        if width:
            self._signs[:, start + np.flatnonzero(encoded)] = bits.reshape(-1, width).T
        self.size = stop
        owners = np.repeat(np.arange(start, stop), [len(one) // 4 for one in terms])
        return np.frombuffer(b"".join(terms), "<i4").astype(np.int64) << 32 | owners

    def _reserve(self, size: int, width: int) -> None:
        capacity = self._signs.shape[1]
        if size <= capacity and width <= len(self._signs):
            return
        extra = max(size + size // 4 + 16 - capacity, 0)
        self._columns = {name: np.pad(one, (0, extra)) for name, one in self._columns.items()}
        self._signs = np.pad(self._signs, ((0, max(width - len(self._signs), 0)), (0, extra)))
        self._column_bytes = sum(one.nbytes for one in (*self._columns.values(), self._signs))
