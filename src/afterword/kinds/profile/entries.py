"""Reads the statements and facts that a scope's profile is chosen from, and keeps them in RAM."""

import json
import math
import os
import re
import threading
from bisect import bisect_right
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import cast
from weakref import WeakKeyDictionary

import numpy as np

from afterword.base.language.claims import content
from afterword.core import ScopeHandle
from afterword.kinds.profile import classifier, overlap
from afterword.kinds.profile.classifier import CORE_TOPICS
from afterword.kinds.profile.indexing import REAL, ROLE_PLAY
from afterword.kinds.profile.overlap import Claim
from afterword.models.encoder import Floats, unit_length
from afterword.recall.fact_status import StatusResolver
from afterword.records import Fact, Topic
from afterword.storage.addresses import address_of, serial_of, thread_of
from afterword.storage.database import Database
from afterword.storage.rows import StatementRow
from afterword.storage.tables import facts, passages, statements
from afterword.storage.transaction import Transaction

# The metadata by which a fact is marked as part of the core.
CORE_MARK = {"profile": "core"}
# Beyond these numbers, a scope's least sure statements and oldest facts are left to recall.
MOST_STATEMENTS, MOST_FACTS = 3_000, 1_000
_CACHED_ENTRIES = 100_000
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
class _Facts:
    stamp: object
    entries: list[Entry]
    # The text and quote of the facts, whatever has become of them, that cite each message.
    citing: dict[int, list[tuple[str, str | None]]]
    # No fact's status changes from the first of these moments until the second.
    steady: tuple[float, float]


@dataclass(frozen=True)
class Entries:
    """All that one scope's profile is chosen from. `vectors` has a row for each entry."""

    facts: _Facts
    statements_stamp: object
    statements: list[StatementRow]
    # The entry that each statement became, if any.
    of_statements: dict[StatementRow, Entry]
    all: list[Entry]
    vectors: Floats | None
    is_encoded: bool

    def likeness(self, vector: Floats | None) -> Floats | None:
        """Each entry's cosine with a vector, less what it has in common with all the others.

        Chatter is fairly near to any request, and would otherwise crowd out the one apt remark.
        """
        if vector is None or self.vectors is None or self.vectors.shape[1] != len(vector):
            return None
        return self.vectors @ vector - self._typicality

    def is_played(self, message: int, at: datetime) -> bool:
        """Whether a message of the scope, said at that time, is part of a role-play."""
        place = bisect_right(self._role_play_marks, message, key=lambda row: row.serial)
        return place > 0 and _continues_role_play(self._role_play_marks[place - 1], message, at)

    @cached_property
    def _role_play_marks(self) -> list[StatementRow]:
        return sorted((row for row in self.statements if not row.text), key=lambda row: row.serial)

    @cached_property
    def _typicality(self) -> Floats:
        assert self.vectors is not None
        centre = self.vectors.sum(axis=0) / (len(self.vectors) + _FEW_ENTRIES)
        nearness: Floats = self.vectors @ centre
        nearness -= nearness.mean()
        return nearness


class _Cache(OrderedDict[object, Entries]):
    size = 0


_caches: WeakKeyDictionary[Database, _Cache] = WeakKeyDictionary()
_lock = threading.Lock()


def _unlock_in_child() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)


def cached(scope: ScopeHandle) -> Entries | None:
    with _lock:
        return _caches.get(scope.core.database, _Cache()).get((scope.labels, scope.also))


def read(scope: ScopeHandle, transaction: Transaction, moment: datetime) -> Entries:
    """The entries as of this transaction. Only what has changed since the last call is read."""
    known, state = cached(scope), transaction.state
    sources = [one for one in transaction.visible() if one.state.last_serial]
    stamp = transaction.zone, [(one.key, one.state.epoch, one.state.fact_writes) for one in sources]
    told = known.facts if known else None
    if not (told and told.stamp == stamp and told.steady[0] <= moment.timestamp() < told.steady[1]):
        told = _read_facts(transaction, sources, moment, stamp)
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
    found = Entries(told, statements_stamp, rows, spoken, entries, _stacked(entries), is_encoded)
    with _lock:
        cache = _caches.setdefault(scope.core.database, _Cache())
        earlier = cache.pop((scope.labels, scope.also), None)
        cache[scope.labels, scope.also] = found
        cache.size += _weight(found) - (_weight(earlier) if earlier else 0)
        while cache.size > _CACHED_ENTRIES:
            cache.size -= _weight(cache.popitem(last=False)[1])
    return found


def _weight(entries: Entries) -> int:
    return 10 + len(entries.all)


def _stacked(entries: Sequence[Entry]) -> Floats | None:
    if not (width := max((len(one.vector or b"") for one in entries), default=0)):
        return None
    packed = b"".join((one.vector or b"").ljust(width, b"\0") for one in entries)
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


def _read_facts(
    transaction: Transaction, sources: Sequence[Transaction], moment: datetime, stamp: object
) -> _Facts:
    entries, citing, turning_points = [], defaultdict(list), {-math.inf, math.inf}
    mark = json.dumps(CORE_MARK, separators=(",", ":"))[1:-1]
    for source in sources:
        rows = facts.newest(source, MOST_FACTS)
        rows += facts.with_metadata(source, mark, MOST_FACTS) if len(rows) == MOST_FACTS else []
        by_serial = {row.serial: row for row in rows}
        origin: dict[int, int] = {}
        for cited in facts.sources(source, by_serial) if source.key == transaction.key else ():
            origin.setdefault(cited.serial, cited.message)
            if by_serial[cited.serial].state != "proposed":
                citing[cited.message].append((by_serial[cited.serial].text, cited.quote))
        rows = [row for row in by_serial.values() if row.state == "active"]
        resolver = StatusResolver(transaction, [(source, row) for row in rows], moment)
        openings = passages.candidates(source, [address_of(row.serial) for row in rows])
        vectors = {serial_of(one.address): one.vector for one in openings}
        # A fact that waits for the encoder is read again next time, so that it gets its vector.
        stamp = stamp if all(vectors.values()) or not source.state.encoder else None
        for row in rows:
            turning_points.update(
                one.timestamp() for one in (*row.said, row.valid_from, row.valid_until) if one
            )
            if (fact := resolver.fact(source, row)).status in ("current", "upcoming"):
                entries.append(
                    _of_fact(
                        fact, vectors.get(row.serial), source.state.encoder, origin.get(row.serial)
                    )
                )
    now = moment.timestamp()
    steady = (
        max(one for one in turning_points if one <= now),
        min(one for one in turning_points if one > now),
    )
    return _Facts(stamp, entries, dict(citing), steady)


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
