"""The first stage of recall, which each database provides in its own way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from afterword.storage.addresses import Stretch, outside, serial_of, thread_of
from afterword.storage.rows import PackedPassage

Addresses = NDArray[np.int64]
# BM25's correction for length, for a term that stands once: a fixed part, and a part per word.
LENGTH_PENALTY = (0.7, 0.01)


@dataclass(frozen=True, slots=True)
class Selection:
    """Which passages a search may return. Times are microseconds, and None means any."""

    kinds: tuple[int, ...]
    threads: tuple[int, ...] | None = None
    serials: tuple[int, ...] | None = None
    since: int | None = None
    until: int | None = None
    voice: int | None = None
    # The first and last address of each stretch to pass over.
    skip: tuple[tuple[int, int], ...] = ()
    # The passage must hold one of these terms. Only finders apply this.
    speakers: tuple[int, ...] = ()

    def admits(self, columns: Mapping[str, NDArray[Any]]) -> NDArray[np.bool_]:
        admitted: NDArray[np.bool_] = np.zeros(len(columns["kind"]), dtype=bool)
        for kind in self.kinds:
            admitted |= columns["kind"] == kind
        if self.threads is not None:
            admitted &= np.isin(thread_of(serial_of(columns["address"])), self.threads)
        if self.serials is not None:
            admitted &= np.isin(serial_of(columns["address"]), self.serials)
        if self.skip:
            admitted &= outside(columns["address"], self.skip)
        if self.voice is not None:
            admitted &= columns["voice"] == self.voice
        if self.since is not None:
            admitted &= columns["at"] >= self.since
        if self.until is not None:
            admitted &= columns["at"] < self.until
        return admitted


class Vocabulary(Protocol):
    """Counts the uses of words in one scope."""

    def frequencies(self, terms: Sequence[int]) -> list[int]:
        """Return, for each term, the number of passages that hold it."""

    def holding(self, terms: Sequence[int], skip: Sequence[Stretch]) -> dict[int, int]:
        """Like `frequencies`, for many terms of which few are there, which alone are returned.

        Passages whose addresses are within `skip` do not count.
        """


class Finder(Vocabulary, Protocol):
    """Searches one scope. Each list is best first and holds at most `count` addresses."""

    def by_words(self, weights: Mapping[int, float], selection: Selection, count: int) -> Addresses:
        """Find the `count` passages that match the terms best.

        A passage's score is the sum of its terms' weights, divided by a penalty for its length.
        """

    def by_vector(self, signs: NDArray[np.uint64], selection: Selection, count: int) -> Addresses:
        """Find the `count` passages whose sign bits differ least from `signs`."""

    def newest(self, selection: Selection, count: int) -> Addresses: ...

    def passages(self, addresses: Addresses) -> list[PackedPassage]:
        """Return what the ranker needs of these passages, in order, less any that do not exist."""
