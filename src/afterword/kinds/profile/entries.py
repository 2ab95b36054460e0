"""Reads the statements and facts that a scope's profile is chosen from, and keeps them in RAM."""

import json
import math
import os
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from afterword.core import ScopeHandle
from afterword.kinds.facts.notes import DOCUMENT
from afterword.kinds.facts.remembering import CORE
from afterword.kinds.facts.versions import load_fields
from afterword.kinds.profile.changes import Changes
from afterword.kinds.profile.entry import Entry, of_fact, of_statement, stand_in
from afterword.kinds.profile.topics import CORE_TOPICS
from afterword.models.encoder import Floats
from afterword.reader import reading
from afterword.reader.reading import Reader
from afterword.recall.fact_status import StatusResolver
from afterword.storage.addresses import address_of, serial_of
from afterword.storage.database import Database
from afterword.storage.rows import FactRow, StatementRow
from afterword.storage.tables import facts, passages, statements
from afterword.storage.transaction import Transaction

# Beyond these numbers, a scope's least sure statements and oldest facts are left to recall.
MOST_STATEMENTS, MOST_FACTS = 3_000, 1_000
# Roughly what an entry takes in RAM: its objects, its analysis for each character, and a reference.
_ENTRY_BYTES, _CHARACTER_BYTES, _REFERENCE_BYTES = 4_000, 4, 40
# A fact is read when it is first needed. Of more new ones than this, the word model reads the rest.
_MOST_READ_AT_ONCE = 100
# Where a chat model has read a message and noted no fact for a sentence, that must be this sure.
_SURE_AFTER_MODEL = 90
# The centre of fewer entries than this says little, so it counts for less.
_FEW_ENTRIES = 20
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


def cache_of(database: Database) -> Cache:
    with _lock:
        return _caches.get(database) or _caches.setdefault(database, Cache())


@dataclass(frozen=True)
class _Stored:
    """One scope's facts, which every scope that reads them shares."""

    stamp: object
    # The active ones, each with its vector and with the message that it came from.
    rows: list[FactRow]
    packed: list[bytes | None]
    origins: dict[int, int]
    # The speaker's words for each fact that is still worded as it was learned.
    quotes: dict[int, str]
    vectors: Floats | None
    # Each wording, with its quote, of the facts that cite each message, whatever became of them.
    citing: dict[int, list[tuple[str, str | None]]]
    # The entries made so far, by serial and by whether the reader is the fact's own scope.
    entries: dict[tuple[int, bool], Entry] = field(default_factory=dict)


@dataclass(frozen=True)
class _Block:
    """The vectors of some entries, as `places` in a matrix that may be shared."""

    vectors: Floats | None
    places: NDArray[np.intp]

    def times(self, vector: Floats) -> Floats:
        if self.vectors is None or self.vectors.shape[1] != len(vector):
            return np.zeros(len(self.places), np.float32)
        return cast(Floats, (self.vectors @ vector)[self.places])


@dataclass(frozen=True)
class _Facts:
    """The facts that hold for one reader."""

    stamp: object
    entries: list[Entry]
    blocks: list[_Block]
    citing: dict[int, list[tuple[str, str | None]]]
    # No fact's status changes from the first of these moments until the second.
    steady: tuple[float, float]


@dataclass(frozen=True)
class Entries:
    """All that one scope's profile is chosen from. `blocks` have the entries' vectors, in order."""

    facts: _Facts
    statements_stamp: object
    statements: list[StatementRow]
    # The entry that each statement became, if any.
    of_statements: dict[StatementRow, Entry]
    all: list[Entry]
    blocks: list[_Block]

    @cached_property
    def changes(self) -> Changes:
        return Changes(self.all)

    def likeness(self, vector: Floats | None) -> Floats | None:
        """Each entry's cosine with a vector, less what it has in common with all the others.

        Chatter is fairly near to any request, and would otherwise crowd out the one apt remark.
        """
        if vector is None or len(vector) != self._width:
            return None
        return self._times(vector) - self._typicality

    @property
    def _width(self) -> int:
        matrices = (one.vectors for one in self.blocks if one.vectors is not None)
        return max((one.shape[1] for one in matrices), default=0)

    def _times(self, vector: Floats) -> Floats:
        return np.concatenate([one.times(vector) for one in self.blocks])

    @cached_property
    def _typicality(self) -> Floats:
        total = np.zeros(self._width, np.float32)
        for one in self.blocks:
            if one.vectors is not None and one.vectors.shape[1] == self._width:
                total += one.vectors[one.places].sum(axis=0)
        nearness = self._times(total) / (len(self.all) + _FEW_ENTRIES)
        return cast(Floats, nearness - nearness.mean() if len(nearness) else nearness)


def read(scope: ScopeHandle, transaction: Transaction, moment: datetime, reader: Reader) -> Entries:
    """The entries as of this transaction. Only what has changed since the last call is read."""
    kept_in, state = cache_of(scope.core.database), transaction.state
    known: Entries | None = kept_in.get((scope.labels, scope.also))
    sources = [one for one in transaction.visible() if one.state.last_serial]
    stamp = transaction.zone, [(one.key, one.state.facts_stamp) for one in sources]
    told = known.facts if known else None
    if not (told and told.stamp == stamp and told.steady[0] <= moment.timestamp() < told.steady[1]):
        told = _read_facts(kept_in, transaction, sources, moment, stamp, reader)
    statements_stamp = state.statement_writes and (state.epoch, state.statement_writes)
    if known and known.statements_stamp == statements_stamp:
        if known.facts is told:
            return known
        rows = known.statements
    elif statements_stamp:
        rows = statements.surest(transaction, CORE_TOPICS, MOST_STATEMENTS)
    else:
        rows = []
    # An entry remembers the analysis of its words, so those that have not changed are kept.
    kept = known.of_statements if known else {}
    spoken = {
        row: kept.get(row) or of_statement(row) for row in rows if not _has_stand_in(row, told)
    }
    entries = [*told.entries, *spoken.values()]
    own = _Block(_stacked([one.vector for one in spoken.values()]), np.arange(len(spoken)))
    found = Entries(told, statements_stamp, rows, spoken, entries, [*told.blocks, own])
    size = _size([row.text for row in rows], own.vectors) + _REFERENCE_BYTES * len(entries)
    kept_in.put((scope.labels, scope.also), found, size, [one.key for one in sources])
    return found


def _size(texts: Sequence[str], vectors: Floats | None) -> int:
    size = _ENTRY_BYTES * (1 + len(texts)) + _CHARACTER_BYTES * sum(map(len, texts))
    return size + (0 if vectors is None else vectors.nbytes)


def _stacked(each: Sequence[bytes | None]) -> Floats | None:
    if not (width := max((len(one or b"") for one in each), default=0)):
        return None
    packed = b"".join((one or b"").ljust(width, b"\0") for one in each)
    vectors = np.frombuffer(packed, np.int8).reshape(-1, width).astype(np.float32)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1)
    return vectors


def _has_stand_in(row: StatementRow, told: _Facts) -> bool:
    if row.learned and row.confidence < _SURE_AFTER_MODEL and not of_statement(row).must_be_heard:
        return True
    return row.serial in told.citing and stand_in(told.citing[row.serial], row.part)


def _stored(kept_in: Cache, source: Transaction) -> _Stored:
    stamp: object = source.state.facts_stamp
    known: _Stored | None = kept_in.get(source.key)
    if known and known.stamp == stamp:
        return known
    rows = facts.newest(source, MOST_FACTS, active_first=True, without=DOCUMENT)
    mark = json.dumps(CORE, separators=(",", ":"))[1:-1]
    rows += facts.with_metadata(source, mark, MOST_FACTS) if len(rows) == MOST_FACTS else []
    by_serial = {row.serial: row for row in rows}
    citing: dict[int, list[tuple[str, str | None]]] = defaultdict(list)
    origins: dict[int, int] = {}
    quotes: dict[int, str] = {}
    sources = facts.sources(source, by_serial)
    history = defaultdict(list)
    for change in facts.changes(source, {one.serial for one in sources}) if sources else ():
        history[change.serial].append(change)
    for cited in sources:
        origins.setdefault(cited.serial, cited.message)
        if cited.quote and len(history[cited.serial]) == 1:
            origins[cited.serial], quotes[cited.serial] = cited.message, cited.quote
        # A fact that was only proposed, or whose making was undone, leaves its statement standing.
        if by_serial[cited.serial].state != "proposed" and history[cited.serial][-1].undoes != 1:
            wordings = (load_fields(one.fields).get("text") for one in history[cited.serial])
            citing[cited.message] += [(text, cited.quote) for text in wordings if text]
    rows = [row for row in by_serial.values() if row.state == "active"]
    openings = passages.candidates(source, [address_of(row.serial) for row in rows])
    vectors = {serial_of(one.address): one.vector for one in openings}
    # A fact that waits for the encoder is read again next time, so that it gets its vector.
    stamp = stamp if all(vectors.values()) or not source.state.encoder else None
    packed = [vectors.get(row.serial) for row in rows]
    found = _Stored(stamp, rows, packed, origins, quotes, _stacked(packed), dict(citing))
    serials = {row.serial for row in rows}
    if known:
        found.entries.update((key, one) for key, one in known.entries.items() if key[0] in serials)
    kept_in.put(source.key, found, _size([row.text for row in by_serial.values()], found.vectors))
    return found


def _read_facts(
    kept_in: Cache,
    transaction: Transaction,
    sources: Sequence[Transaction],
    moment: datetime,
    stamp: object,
    reader: Reader,
) -> _Facts:
    entries, blocks, turning_points, read_now = [], [], {-math.inf, math.inf}, 0
    citing: dict[int, list[tuple[str, str | None]]] = {}
    for source in sources:
        stored, is_own, places = _stored(kept_in, source), source.key == transaction.key, []
        citing, stamp = stored.citing if is_own else citing, stored.stamp and stamp
        resolver = StatusResolver(transaction, [(source, row) for row in stored.rows], moment)
        for place, row in enumerate(stored.rows):
            turning_points.update(
                one.timestamp() for one in (*row.said, row.valid_from, row.valid_until) if one
            )
            if (fact := resolver.fact(source, row)).status not in ("current", "upcoming"):
                continue
            entry = stored.entries.get((row.serial, is_own))
            vector = stored.packed[place]
            made_from = entry and (entry.fact, entry.at.tzinfo, entry.vector)
            if not entry or made_from != (fact, fact.at.tzinfo, vector):
                origin = stored.origins.get(row.serial) if is_own else None
                read_now += 1
                by = reader if read_now <= _MOST_READ_AT_ONCE else reading.by_words()
                quote = stored.quotes.get(row.serial) if is_own else None
                entry = of_fact(fact, by, vector, origin, quote, is_shared=not is_own)
                stored.entries[row.serial, is_own] = entry
            entries.append(entry)
            places.append(place)
        blocks.append(_Block(stored.vectors, np.array(places, np.intp)))
    now = moment.timestamp()
    since = max(one for one in turning_points if one <= now)
    until = min(one for one in turning_points if one > now)
    return _Facts(stamp, entries, blocks, citing, (since, until))
