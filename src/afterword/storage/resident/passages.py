"""What the ranker reads of a scope's passages, which is ten times the size of its index."""

from collections.abc import Iterable

import numpy as np

from afterword.storage.finder import Addresses
from afterword.storage.rows import PackedPassage
from afterword.storage.tables import passages
from afterword.storage.transaction import Transaction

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

    def has_all(self, every: Addresses) -> bool:
        return len(self._rows) == len(every)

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
        missing = set() if self.has_all(every) else {*addresses, *self._to_take_along(every)}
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
