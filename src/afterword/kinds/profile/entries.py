"""Reads the statements and facts that a scope's profile is chosen from, and keeps them in RAM."""

import json
import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import cast

import numpy as np
from numpy.typing import NDArray

from afterword.base.language.claims import content
from afterword.core import ScopeHandle
from afterword.kinds.profile import cache, classifier, overlap
from afterword.kinds.profile.classifier import CORE_TOPICS
from afterword.kinds.profile.indexing import REAL, ROLE_PLAY
from afterword.kinds.profile.overlap import Claim
from afterword.models.encoder import Floats, unit_length
from afterword.recall.fact_status import StatusResolver
from afterword.records import Fact, Topic
from afterword.storage.addresses import address_of, serial_of, thread_of
from afterword.storage.rows import FactRow, StatementRow
from afterword.storage.tables import facts, passages, statements
from afterword.storage.transaction import Transaction

# The metadata by which a fact is marked as part of the core.
CORE_MARK = {"profile": "core"}
# Beyond these numbers, a scope's least sure statements and oldest facts are left to recall.
MOST_STATEMENTS, MOST_FACTS = 3_000, 1_000
# Roughly what an entry takes in RAM: its objects, its analysis for each character, and a reference.
_ENTRY_BYTES, _CHARACTER_BYTES, _REFERENCE_BYTES = 3_000, 4, 40
# A role-play that nobody ends is over after this long.
_LONGEST_ROLE_PLAY = timedelta(hours=6)
# A passing state with no stated end, such as "I'm job hunting", is dropped after this long.
_LONGEST_SITUATION = timedelta(days=90)
_BENEFIT_OF_AN_END = 15
# The centre of fewer entries than this says little, so it counts for less.
_FEW_ENTRIES = 20
_TOPIC_OF_KEY: dict[str, Topic] = {
    **dict.fromkeys(("name", "nickname", "pronouns"), "name"),
    **dict.fromkeys(("home", "city", "location", "address", "timezone"), "home"),
    **dict.fromkeys(("work", "job", "employer", "occupation", "profession"), "work"),
    **dict.fromkeys(("household", "family", "partner", "children", "pets"), "household"),
    **dict.fromkeys(("health", "allergy", "allergies", "allergens", "intolerances"), "health"),
    **dict.fromkeys(("medication", "medications"), "health"),
    **dict.fromkeys(("diet", "dietary", "vegetarian", "vegan", "halal", "kosher"), "diet"),
}
_THE_USER = re.compile(r"(?:the )?user('s|’s)?\b ?", re.I)
_VERB = re.compile(r"(?:(is|has|does)(?=\b|n't)|(?<!\w)([a-z]{2,}[^s\W])s\b(?<!always))", re.I)


@dataclass(frozen=True, eq=False)
class Entry:
    """A statement or a fact, as it competes for room in a profile."""

    id: str
    text: str
    at: datetime
    topic: Topic
    confidence: float
    core_confidence: float
    vector: bytes | None
    valid_from: datetime | None
    valid_until: datetime | None
    # The message that a statement stands in, or that a fact of the reader's own scope came from.
    message: int | None
    speaker: str | None = None
    fact: Fact | None = None
    is_marked: bool = False
    # Where a statement begins in its message's text.
    start: int = 0

    def has_ended(self, moment: datetime) -> bool:
        is_passing = self.topic == "situation" and not self.valid_until
        end = self.at + _LONGEST_SITUATION if is_passing else self.valid_until
        return end is not None and end <= moment

    @cached_property
    def terms(self) -> frozenset[int]:
        return frozenset(content(self.text))

    @cached_property
    def claim(self) -> Claim:
        return overlap.claim_of(
            self.text if self.fact else ", ".join(overlap.lasting_parts(self.text))
        )


@dataclass(frozen=True)
class _Stored:
    """One scope's facts, which every scope that reads them shares."""

    stamp: object
    # The active ones, each with its vector and with the message that it came from.
    rows: list[FactRow]
    packed: list[bytes | None]
    origins: dict[int, int]
    vectors: Floats | None
    # The text and quote of the facts, whatever has become of them, that cite each message.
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
    is_encoded: bool

    def likeness(self, vector: Floats | None) -> Floats | None:
        """Each entry's cosine with a vector, less what it has in common with all the others.

        Chatter is fairly near to any request, and would otherwise crowd out the one apt remark.
        """
        if vector is None or len(vector) != self._width:
            return None
        return self._times(vector) - self._typicality

    def is_played(self, message: int, at: datetime) -> bool:
        """Whether a message of the scope, said at that time, is part of a role-play."""
        place = bisect_right(self._role_play_marks, message, key=lambda row: row.serial)
        return place > 0 and _continues_role_play(self._role_play_marks[place - 1], message, at)

    @cached_property
    def _role_play_marks(self) -> list[StatementRow]:
        return sorted((row for row in self.statements if not row.text), key=lambda row: row.serial)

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


def read(scope: ScopeHandle, transaction: Transaction, moment: datetime) -> Entries:
    """The entries as of this transaction. Only what has changed since the last call is read."""
    kept_in, state = cache.of(scope.core.database), transaction.state
    known: Entries | None = kept_in.get((scope.labels, scope.also))
    sources = [one for one in transaction.visible() if one.state.last_serial]
    stamp = transaction.zone, [(one.key, one.state.epoch, one.state.fact_writes) for one in sources]
    told = known.facts if known else None
    if not (told and told.stamp == stamp and told.steady[0] <= moment.timestamp() < told.steady[1]):
        told = _read_facts(kept_in, transaction, sources, moment, stamp)
    statements_stamp = state.statement_writes and (state.epoch, state.statement_writes)
    if known and known.statements_stamp == statements_stamp:
        if known.facts is told:
            return known
        rows = known.statements
    else:
        rows = (
            statements.surest(transaction, (*CORE_TOPICS, ROLE_PLAY, REAL), MOST_STATEMENTS)
            if statements_stamp
            else []
        )
    # An entry remembers the analysis of its words, so those that have not changed are kept.
    kept = known.of_statements if known else {}
    spoken = {
        row: kept.get(row) or _of_statement(row)
        for row in _spoken_in_earnest(rows)
        if not _has_stand_in(row, told)
    }
    entries, is_encoded = [*told.entries, *spoken.values()], all(row.encoded for row in rows)
    own = _Block(_stacked([one.vector for one in spoken.values()]), np.arange(len(spoken)))
    found = Entries(told, statements_stamp, rows, spoken, entries, [*told.blocks, own], is_encoded)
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


def _spoken_in_earnest(rows: Sequence[StatementRow]) -> Iterator[StatementRow]:
    """Leave out what was said during a role-play."""
    mark: StatementRow | None = None
    for row in sorted(rows, key=lambda row: (row.serial, row.start)):
        if not row.text:
            mark = row
        elif not (mark and _continues_role_play(mark, row.serial, row.at)):
            yield row


def _continues_role_play(mark: StatementRow, message: int, at: datetime) -> bool:
    """Whether a message is played, given the last mark that began or ended a role-play."""
    return (
        mark.topic == ROLE_PLAY
        and message > mark.serial
        and thread_of(message) == thread_of(mark.serial)
        and at - mark.at < _LONGEST_ROLE_PLAY
    )


def _has_stand_in(row: StatementRow, told: _Facts) -> bool:
    return row.serial in told.citing and overlap.stand_in(told.citing[row.serial], row.text)


def _of_statement(row: StatementRow) -> Entry:
    is_open_ended = row.topic == "situation" and not row.valid_until
    # A state with an end soon leaves by itself, so it gets the benefit of the doubt.
    benefit = _BENEFIT_OF_AN_END if row.topic == "situation" and row.valid_until else 0
    return Entry(
        row.id,
        row.text,
        row.at,
        cast(Topic, row.topic),
        min(row.confidence + benefit, 100) / 100,
        0 if is_open_ended else min(row.core_confidence + benefit, 100) / 100,
        row.vector,
        row.valid_from,
        row.valid_until,
        row.serial,
        row.speaker,
        start=row.start,
    )


def _stored(kept_in: cache.Cache, source: Transaction) -> _Stored:
    stamp: object = source.state.epoch, source.state.fact_writes
    known: _Stored | None = kept_in.get(source.key)
    if known and known.stamp == stamp:
        return known
    rows = facts.newest(source, MOST_FACTS)
    mark = json.dumps(CORE_MARK, separators=(",", ":"))[1:-1]
    rows += facts.with_metadata(source, mark, MOST_FACTS) if len(rows) == MOST_FACTS else []
    by_serial, citing = {row.serial: row for row in rows}, defaultdict(list)
    origins: dict[int, int] = {}
    for cited in facts.sources(source, by_serial):
        origins.setdefault(cited.serial, cited.message)
        if by_serial[cited.serial].state != "proposed":
            citing[cited.message].append((by_serial[cited.serial].text, cited.quote))
    rows = [row for row in by_serial.values() if row.state == "active"]
    openings = passages.candidates(source, [address_of(row.serial) for row in rows])
    vectors = {serial_of(one.address): one.vector for one in openings}
    # A fact that waits for the encoder is read again next time, so that it gets its vector.
    stamp = stamp if all(vectors.values()) or not source.state.encoder else None
    packed = [vectors.get(row.serial) for row in rows]
    found = _Stored(stamp, rows, packed, origins, _stacked(packed), dict(citing))
    kept_in.put(source.key, found, _size([row.text for row in by_serial.values()], found.vectors))
    return found


def _read_facts(
    kept_in: cache.Cache,
    transaction: Transaction,
    sources: Sequence[Transaction],
    moment: datetime,
    stamp: object,
) -> _Facts:
    entries, blocks, turning_points = [], [], {-math.inf, math.inf}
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
            if entry is None or entry.fact != fact or entry.at.tzinfo != fact.at.tzinfo:
                origin = stored.origins.get(row.serial) if is_own else None
                entry = _of_fact(fact, stored.packed[place], source.state.encoder, origin)
                stored.entries[row.serial, is_own] = entry
            entries.append(entry)
            places.append(place)
        blocks.append(_Block(stored.vectors, np.array(places, np.intp)))
    now = moment.timestamp()
    steady = (
        max(one for one in turning_points if one <= now),
        min(one for one in turning_points if one > now),
    )
    return _Facts(stamp, entries, blocks, citing, steady)


def _of_fact(fact: Fact, vector: bytes | None, encoder: str | None, message: int | None) -> Entry:
    reading = classifier.shipped().words.read(_in_first_person(fact.text[:400]))
    floats = unit_length(np.frombuffer(vector, np.int8)) if vector else None
    verdict = classifier.judge(reading, floats, encoder)
    # A fact is known to be worth keeping. What is in doubt is only its topic, and whom it is about.
    topic, sureness = (
        verdict.topic,
        verdict.core_confidence / math.sqrt(max(verdict.confidence, 1e-6)),
    )
    if named := _topic_of_key(fact.key or ""):
        topic, sureness = named, 1.0
    if topic == "situation" and not fact.valid_until:
        topic = "background"
    is_marked = CORE_MARK.items() <= fact.metadata.items() or fact.pinned
    return Entry(
        fact.id,
        fact.text,
        fact.last_said_at,
        topic,
        1.0,
        sureness,
        vector,
        fact.valid_from,
        fact.valid_until,
        message,
        fact=fact,
        is_marked=is_marked,
    )


def _topic_of_key(key: str) -> Topic | None:
    """The topic that a key's last part names. A typed list's key ends in "#" and a hash."""
    name = re.split(r"[.:/]", key.partition("#")[0])[-1]
    if topic := _TOPIC_OF_KEY.get(name.lower()):
        return topic
    # "food_allergies" is about health, but "project_name" is not about the user's name.
    parts = (one.lower() for one in re.findall(r"[A-Z]?[a-z]+", name))
    return next((one for one in map(_TOPIC_OF_KEY.get, parts) if one in ("health", "diet")), None)


def _in_first_person(text: str) -> str:
    """Turn "The user is vegan" or "Lives in Bonn" into what the classifier was fitted on."""
    subject = _THE_USER.match(text)
    rest = text[subject.end() :] if subject else text
    if subject and subject[1]:
        return f"My {rest}"
    if verb := _VERB.match(rest):
        irregular = {"is": "am", "has": "have", "does": "do"}.get((verb[1] or "").lower())
        return f"I {irregular or verb[2].lower()}{rest[verb.end() :]}"
    return f"I {rest}" if subject else rest
