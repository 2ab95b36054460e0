"""The first stage: passages found by words, vector, speaker and date, with their neighbours."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

import numpy as np
from numpy.typing import NDArray

from afterword.models.encoder import Floats, sign_bits
from afterword.recall.conversations import PAUSE
from afterword.recall.question import Query
from afterword.storage.addresses import (
    KIND_CODES,
    VOICE_CODES,
    address_of,
    is_message,
    message_step,
    outside,
    part_step,
    serial_of,
    thread_of,
)
from afterword.storage.columns import microseconds
from afterword.storage.finder import Addresses, Finder, Selection
from afterword.storage.rows import PACKED_NUMBERS, PackedPassage

# People tell of things after they happen.
TOLD_WITHIN = timedelta(days=7)
# Steps from a passage to its context: the next and last passage of the same text, and the
# opening passage of the two messages on either side.
_PART_STEPS = np.array([[-1], [1]])
_MESSAGE_STEPS = np.array([[-1], [-2], [1], [2]])
# The row of `context_of` that has the message before.
PREVIOUS = len(_PART_STEPS)
# How many passages each search contributes, and how many of them bring their neighbours.
SEARCH_DEPTH = 32
_WITH_NEIGHBOURS = 0.4
# A broad question is searched this many times as deep.
_BROADER = 2
_WORD_BUCKETS = 1021
_PRODUCTS_ON_ONE_THREAD = 2**18
_PAUSE_MICROSECONDS = PAUSE // timedelta(microseconds=1)
_DEEPEST = 5_000
_MESSAGE = KIND_CODES["message"]

# Places among the candidates.
Rows = NDArray[np.intp]
# Given the serials of facts, returns those that may be shown.
Admitted = Callable[[Iterable[int]], set[int]]


@dataclass(frozen=True, slots=True)
class Candidates:
    """One scope's candidates as columns, in order of address."""

    columns: dict[str, NDArray[np.int64]]
    # The serial of each passage's memory, and whether any memory has several passages here.
    serials: NDArray[np.int64]
    has_parts: bool
    # The terms of all passages end to end, without their salt, and the row that each belongs to.
    terms: NDArray[np.int32]
    owners: Rows
    # Which passages have a sentence vector, and the vectors at unit length or as zeros.
    encoded: NDArray[np.bool_]
    vectors: Floats
    tokens: Sequence[bytes]

    def __len__(self) -> int:
        return len(self.tokens)

    @classmethod
    def from_rows(cls, rows: Sequence[PackedPassage], salt: int) -> "Candidates":
        numbers, terms, vectors, tokens = zip(*rows, strict=True)
        table = np.frombuffer(b"".join(numbers), "<i8").reshape(len(rows), -1).T.copy()
        columns = dict(zip(PACKED_NUMBERS, table, strict=True))
        owners = np.arange(len(rows)).repeat(columns["term_count"])
        if all(vectors):
            encoded, joined = np.ones(len(rows), bool), b"".join(vectors)
        else:
            encoded = np.fromiter(map(bool, vectors), bool, len(rows))
            blank = bytes(max(map(len, vectors)))
            joined = b"".join([one or blank for one in vectors])
        stored = np.frombuffer(joined, np.int8).reshape(len(rows), len(joined) // len(rows))
        floats = stored.astype(np.float32)
        floats *= 1 / np.maximum(np.sqrt(np.vecdot(floats, floats)), 1)[:, None]
        serials = serial_of(columns["address"])
        has_parts = bool(np.count_nonzero(serials[1:] == serials[:-1]))
        unsalted = np.frombuffer(b"".join(terms), "<i4") ^ salt
        return cls(columns, serials, has_parts, unsalted, owners, encoded, floats, tokens)

    def span(self, row: int) -> slice:
        """Where a passage is in its memory's text."""
        return slice(int(self.columns["start"][row]), int(self.columns["stop"][row]))

    def holding(self, terms: Sequence[int]) -> NDArray[np.bool_]:
        """A row for each term: which passages hold it."""
        held = np.zeros((len(terms), len(self)), bool)
        found = (self.terms == np.array(terms, np.int32)[:, None]).ravel().nonzero()[0]
        rows, places = np.divmod(found, len(self.terms))
        held[rows, self.owners[places]] = True
        return held

    def likeness(self, rows: Rows, others: Rows) -> Floats:
        """The cosine of each row with each of the others: by meaning, or failing that by words."""
        if self.encoded.all() or (self.encoded[rows].all() and self.encoded[others].all()):
            vectors = self.vectors
        else:
            vectors = np.zeros((len(self), _WORD_BUCKETS), np.float32)
            vectors[self.owners, self.terms % _WORD_BUCKETS] = 1
            vectors /= np.sqrt(np.maximum(vectors.sum(axis=1, keepdims=True), 1))
        return _cosines(vectors.take(rows, axis=0), vectors.take(others, axis=0))

    def conversations(self) -> tuple[Rows, Rows]:
        """The row at which each conversation starts, and each row's conversation."""
        thread, at = thread_of(self.serials), self.columns["at"]
        opens = ~is_message(self.serials)
        opens[0] = True
        opens[1:] |= (thread[1:] != thread[:-1]) | (abs(at[1:] - at[:-1]) > _PAUSE_MICROSECONDS)
        return opens.nonzero()[0], opens.cumsum() - 1

    def rows_at(self, addresses: Addresses) -> Rows:
        """The row of each address, or -1 where it is not a candidate."""
        known = self.columns["address"]
        rows = np.minimum(known.searchsorted(addresses), len(known) - 1)
        return np.where(known[rows] == addresses, rows, -1)


def context_of(addresses: Addresses) -> Addresses:
    """A row for each step, with the address that it leads to from each of these."""
    steps = part_step(addresses, _PART_STEPS), message_step(addresses, _MESSAGE_STEPS)
    return np.concatenate(steps)


def _cosines(vectors: Floats, others: Floats) -> Floats:
    """Multiply in blocks that are too small for BLAS to wake its threads, which would then spin."""
    step = max(_PRODUCTS_ON_ONE_THREAD // max(others.size, 1), 1)
    cosines = np.empty((len(vectors), len(others)), np.float32)
    for start in range(0, len(vectors), step):
        np.matmul(vectors[start : start + step], others.T, out=cosines[start : start + step])
    return cosines


def find(
    finder: Finder,
    query: Query,
    selection: Selection,
    salt: int,
    limit: int,
    admitted: Admitted,
    timely: Collection[int] = (),
) -> list[PackedPassage]:
    """Find one scope's candidates. The facts whose serials are in `timely` are always included."""
    breadth, terms = query.question.breadth, query.terms
    depth = max(SEARCH_DEPTH * (_BROADER if breadth else 1), 2 * limit)
    spellings = {alias: terms[term] for alias, term in query.aliases.items()} | terms
    weights = {term ^ salt: weight for term, weight in spellings.items()}
    signs = None if query.encoded is None else sign_bits(query.encoded.vector)
    lists = []
    for part, share in _searches(query, selection, salt):
        count = max(int(depth * share), limit)
        if weights:
            lists.append(_deep_enough(partial(finder.by_words, weights, part), count, admitted))
        if signs is not None:
            lists.append(_deep_enough(partial(finder.by_vector, signs, part), count, admitted))
        if signs is None or part.since != selection.since:
            lists.append(_deep_enough(partial(finder.newest, part), limit, admitted))
    share = 1 if breadth else _WITH_NEIGHBOURS
    leading = np.concatenate([one[: int(len(one) * share) + 4] for one in lists])
    dated = np.fromiter(map(address_of, timely), np.int64)
    found = np.concatenate([dated, *lists, context_of(leading).ravel()])
    return finder.passages(found[outside(found, selection.skip)] if selection.skip else found)


def _deep_enough(search: Callable[[int], Addresses], count: int, admitted: Admitted) -> Addresses:
    """Look further while facts that no longer hold fill the list."""
    depth = count
    while True:
        found = search(depth)
        if depth == count and is_message(min(found.tolist(), default=1)):
            return found
        serials = serial_of(found).tolist()
        shown = admitted(serial for serial in serials if not is_message(serial))
        kept = found[[is_message(serial) or serial in shown for serial in serials]]
        if len(kept) >= count or len(found) < depth or depth >= _DEEPEST:
            return kept[:count]
        depth *= 8


def _searches(query: Query, selection: Selection, salt: int) -> Iterator[tuple[Selection, float]]:
    """Yield each part of a selection to search, with its share of the depth.

    Separate searches keep a crowd of one sort from hiding the few of another.
    """
    for kind in selection.kinds:
        if kind != _MESSAGE:
            yield replace(selection, kinds=(kind,)), 0.5
    if _MESSAGE in selection.kinds:
        spoken = replace(selection, kinds=(_MESSAGE,))
        favoured = spoken
        if query.speakers:
            favoured = replace(spoken, speakers=tuple(term ^ salt for term in query.speakers))
        elif not query.question.about_assistant:
            favoured = replace(spoken, voice=VOICE_CODES["user"])
        yield favoured, 1.0
        if favoured != spoken:
            yield spoken, 0.4
    for start, end in query.question.periods:
        since, until = microseconds(start), microseconds(end + TOLD_WITHIN)
        since = since if selection.since is None else max(since, selection.since)
        until = until if selection.until is None else min(until, selection.until)
        yield replace(selection, since=since, until=until), 0.5
