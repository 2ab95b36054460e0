"""Keeps the parts of recently used threads in RAM, so that a turn reads only the new ones."""

import threading
from dataclasses import replace

from cachetools import LRUCache

from afterword.storage.tables import removals
from afterword.storage.tables.graphs import Graph, KnownParts

CACHE_BYTES = 64 * 2**20
_MOST_THREADS = 512


class PartCache:
    """A thread's entry holds for as long as its stamp does, whichever process changes that."""

    def __init__(self) -> None:
        self._threads = LRUCache[str, KnownParts](
            CACHE_BYTES, lambda known: max(known.nbytes, CACHE_BYTES // _MOST_THREADS)
        )
        self._removal = 0
        self._lock = threading.Lock()

    def for_reading(self, graph: Graph) -> Graph:
        """Return the thread of a read transaction, which then adds to the cache what it reads."""
        removal = removals.clock(graph.transaction.connection)
        with self._lock:
            # Parts hold text, which must not outlast its removal in a thread that is not run again.
            if removal != self._removal:
                self._threads.clear()
                self._removal = removal
            known = self._threads.pop(graph.name, None)
            if known is None or known.stamp != graph.stamp:
                known = KnownParts(graph.stamp)
            if known.nbytes <= CACHE_BYTES:
                self._threads[graph.name] = known
        return replace(graph, known=known)

    def for_writing(self, graph: Graph) -> Graph:
        """Return the thread of a write transaction that only adds parts.

        That may roll back, so nothing that it reads is kept.
        """
        with self._lock:
            known = self._threads.get(graph.name)
        is_current = known is not None and known.stamp == graph.stamp
        return replace(graph, numbers=known.numbers) if known and is_current else graph
