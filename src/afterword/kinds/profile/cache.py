"""Keeps the most recently used parts of profiles in RAM, up to a number of bytes."""

import os
import threading
from collections import OrderedDict
from collections.abc import Collection
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from afterword.storage.database import Database

MOST_BYTES = 256 * 2**20


class _Item(NamedTuple):
    value: Any
    size: int
    # The keys of the items that it refers to, whose bytes it does not count again.
    needs: Collection[object]


class Cache:
    def __init__(self) -> None:
        self._items = OrderedDict[object, _Item]()
        self._needed_by: dict[object, set[object]] = {}
        self.size = 0

    def get(self, key: object) -> Any:
        with _lock:
            if (item := self._items.get(key)) is None:
                return None
            self._touch(key, *item.needs)
            return item.value

    def put(self, key: object, value: object, size: int, needs: Collection[object] = ()) -> None:
        """Store a value, unless something that it needs has gone meanwhile."""
        with _lock:
            self._drop(key)
            if all(one in self._items for one in needs):
                self._items[key] = _Item(value, size, needs)
                self.size += size
                for one in needs:
                    self._needed_by.setdefault(one, set()).add(key)
                self._touch(*needs)
            while self.size > MOST_BYTES:
                self._drop(next(iter(self._items)))

    def _touch(self, *keys: object) -> None:
        for key in keys:
            self._items.move_to_end(key)

    def _drop(self, key: object) -> None:
        """Drop an item, and those that would keep its bytes alive."""
        for other in self._needed_by.pop(key, ()):
            self._drop(other)
        if item := self._items.pop(key, None):
            self.size -= item.size
            for one in item.needs:
                self._needed_by.get(one, set()).discard(key)


_caches: WeakKeyDictionary[Database, Cache] = WeakKeyDictionary()
_lock = threading.Lock()


def _unlock_in_child() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)


def of(database: Database) -> Cache:
    with _lock:
        return _caches.get(database) or _caches.setdefault(database, Cache())
