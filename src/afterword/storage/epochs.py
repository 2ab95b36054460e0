"""Tells a process whether the database still has what it saw of a scope or a graph's thread.

Counters cannot: after a backup is restored, new writes bring them back to values that they had
before. So each such row lists its latest writers, as in "a1f3:41 07be:38", newest first, each with
the number of its last write. A process keeps the list that it last saw under a random *epoch*. As
long as the row includes the newest write of that list, the epoch stays. Otherwise the row was
restored, erased or rebuilt, and the process draws another.

Whatever is cached must be stamped with the epoch. Under one epoch, counters never repeat.

A process signs its writes with its epoch, so a name that lost a write never signs again. That is
why "a1f3:45" proves that a row includes "a1f3:41".
"""

import math
import secrets
import threading
import time
from collections.abc import Hashable
from typing import NamedTuple

from cachetools import LRUCache
from sqlalchemy import Connection

# A process that misses the writes of more processes than this reads the scope anew.
_MOST_WRITERS = 16
_MOST_ROWS = 32_768
_INFO = "afterword_view"


def new_epoch() -> int:
    return secrets.randbits(48)


def new_writers() -> str:
    """Return a list of writers that follows from no other."""
    return f"{new_epoch():x}:0"


def _numbers(writers: str) -> dict[str, int]:
    pairs = (one.partition(":") for one in writers.split())
    return {name: int(number) if number.isdecimal() else 0 for name, _, number in pairs}


def _includes(writers: str, earlier: str) -> bool:
    numbers = _numbers(writers)
    newest = _numbers(earlier.partition(" ")[0])
    return any(numbers.get(name, -1) >= number for name, number in newest.items())


class _Seen(NamedTuple):
    epoch: int
    writers: str
    at: float


class Epochs:
    """The epochs of the rows that one open database has used lately."""

    def __init__(self) -> None:
        self._seen = LRUCache[Hashable, _Seen](_MOST_ROWS)
        self._lock = threading.Lock()

    def of(self, key: Hashable, writers: str, read_after: float) -> int:
        """Return the epoch of a row that was read after that moment of `time.monotonic`."""
        with self._lock:
            if (seen := self._seen.get(key)) is None:
                epoch = new_epoch()
            elif writers == seen.writers:
                return seen.epoch
            elif _includes(writers, seen.writers):
                epoch = seen.epoch
            elif read_after <= seen.at:
                # An older snapshot may be behind without the database having gone back.
                return seen.epoch if _includes(seen.writers, writers) else new_epoch()
            else:
                epoch = new_epoch()
            self._seen[key] = _Seen(epoch, writers, time.monotonic())
            return epoch


class View:
    """What one transaction reads and signs. Start it before the transaction's snapshot is taken."""

    def __init__(self, epochs: Epochs) -> None:
        self._epochs, self._began = epochs, time.monotonic()
        self._signed: list[tuple[Hashable, str, float]] = []

    def attach(self, connection: Connection) -> None:
        connection.info[_INFO] = self

    def epoch(self, key: Hashable, writers: str, *, is_locked: bool = False) -> int:
        """Return a row's epoch. A row that `is_locked` is the latest, whatever the snapshot."""
        return self._epochs.of(key, writers, math.inf if is_locked else self._began)

    def sign(self, key: Hashable, epoch: int, writers: str) -> str:
        """Return a locked row's list of writers with this transaction's write added."""
        numbers, name = _numbers(writers), f"{epoch:x}"
        others = [f"{one}:{number}" for one, number in numbers.items() if one != name]
        signed = " ".join(
            [f"{name}:{max(numbers.values(), default=0) + 1}", *others][:_MOST_WRITERS]
        )
        self._signed.append((key, signed, time.monotonic()))
        return signed

    def committed(self) -> None:
        """Count the transaction's writes as seen, so that their loss is noticed too."""
        for signed in self._signed:
            self._epochs.of(*signed)


def view(connection: Connection) -> View:
    """Return the view of the transaction that a connection is in."""
    found: View = connection.info[_INFO]
    return found
