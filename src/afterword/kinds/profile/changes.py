"""Finds the user's later word on the same person, place, thing or one-valued topic.

A prompt needs no verdict on which of two lines holds: it sends both, and the model settles it.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import chain

import numpy as np

from afterword.kinds.profile import indexing
from afterword.kinds.profile.entry import CHANGE, LISTED, Entry, repeats
from afterword.kinds.profile.topics import FEW_VALUED, LIMITS, ONE_VALUED
from afterword.reader.labels import Side

# A word that more entries than this share, or this part of all, names no one thing.
_COMMON, _COMMON_SHARE = 6, 0.05
# Cosines: for a remark that shares a word, for news that shares none, and for any other remark.
_RELATED, _SAME_THING, _SAME_WORDS = 0.45, 0.55, 0.7
_LIKELY, _SURE_MOVE, _MOST_LATER, _NEXT_TURNS = 0.4, 0.7, 3, 4
_FEWEST_REMEMBERED = 256
_RULES = ("order", indexing.DECISION)


@dataclass(frozen=True, slots=True)
class Remark:
    """Something that was said: an entry, or any message."""

    at: datetime
    message: int
    speaker: str | None
    sides: frozenset[Side]
    terms: frozenset[int]
    names: frozenset[int]
    vector: bytes | None = None
    topic: str = ""


def remark_of(entry: Entry) -> Remark:
    return Remark(
        entry.at,
        entry.message or 0,
        entry.speaker,
        entry.sides,
        entry.terms,
        entry.names,
        entry.vector,
        entry.topic,
    )


class Changes:
    """An index of some entries, by what each speaks of. Threads may share it."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._facts = {one.id: one for one in entries if one.fact}
        self._by_key: dict[str | int, list[Entry]] = defaultdict(list)
        self._news_by_key: dict[str | int, list[Entry]] = defaultdict(list)
        self._by_message: dict[int | None, list[Entry]] = defaultdict(list)
        self._retractions = {one for one in entries if one.chances.get("retract", 0) >= CHANGE}
        # An organisation's facts tell of no change in a person's life.
        own = [one for one in entries if not one.is_shared]
        for one in own:
            self._by_message[one.message].append(one)
            subjects: tuple[str, ...] = (*one.sides, *{one.topic}.intersection(_RULES))
            for key in chain[str | int](subjects, one.terms):
                self._by_key[key].append(one)
            for key in subjects if one.is_change else ():
                self._news_by_key[key].append(one)
        self._endings = [one for one in own if one.chances.get("ends", 0) >= CHANGE]
        self._endings += self._retractions
        self._found: dict[tuple[Remark, bool], list[Entry]] = {}
        self._common = max(_COMMON, _COMMON_SHARE * len(own))

    def later(self, said: Remark, *, only_news: bool = False) -> list[Entry]:
        """Return the latest words that may outdate a remark, and those that outdate them."""
        found = list(self._later(said, only_news))
        unread = list(found)
        while unread:
            new = [one for one in self._later(remark_of(unread.pop()), True) if one not in found]
            found, unread = found + new, unread + new
        return found

    def after(self, entry: Entry, *, only_news: bool = False) -> list[Entry]:
        newer = self._facts.get((entry.fact and entry.fact.perhaps_replaced_by) or "")
        found = [] if entry.is_shared else self.later(remark_of(entry), only_news=only_news)
        if all(repeats(one.claim, entry.claim) and not one.is_change for one in found):
            found = []
        return list(dict.fromkeys([*filter(None, [newer]), *found]))

    def siblings(self, entry: Entry) -> list[Entry]:
        """Return the other entries that came from an entry's message."""
        return [one for one in self._by_message.get(entry.message, ()) if one is not entry]

    def successor(self, entry: Entry) -> Entry | None:
        """Return the entry that surely leaves nothing of this one standing."""
        if entry.fact or not (entry.sides or entry.topic in _RULES):
            return None
        said = remark_of(entry)
        # Few entries end anything, so this spares most of the search.
        if not any(one.at >= entry.at and self._ends(one, entry, said) for one in self._endings):
            return None
        return next((one for one in self._later(said, True) if self._ends(one, entry, said)), None)

    def _ends(self, later: Entry, entry: Entry, said: Remark) -> bool:
        least = CHANGE if entry.sides == {"home"} else LISTED
        if max(later.chances.get(flag, 0) for flag in ("ends", "retract")) < least:
            return False
        if entry.topic in _RULES:
            cosine = _cosine(said, later)
            # A person has few orders, so one word in common says more than among decisions.
            is_same = cosine >= _SAME_THING or (
                entry.topic == "order" and cosine >= _LIKELY and bool(self._shared(said, later))
            )
            return later.topic == entry.topic and later.confidence >= LISTED and is_same
        if not (later.is_listed and entry.sides <= later.sides):
            return False
        # The end of one allergy says nothing of another, however alike the two are worded.
        if "allergy" in entry.sides:
            return entry.claim.terms <= later.terms
        # A new job may be a second one, but a person has one home.
        if entry.sides == {"home"} and min(later.confidence, later.chances["home"]) >= _SURE_MOVE:
            return True
        is_alike = bool(self._shared(said, later)) and _cosine(said, later) >= _SAME_THING
        return entry.names <= later.terms and bool(entry.names or is_alike)

    def latest(self, entry: Entry) -> Entry:
        """Return what holds in an entry's place now, which is mostly the entry itself."""
        while successor := self.successor(entry):
            entry = successor
        return entry

    def history(self, entry: Entry) -> list[Entry]:
        """Return the listed entries that this one outdated, the newest first."""
        found = list(self._outdated.get(entry, ()))
        for one in found:
            found += self._outdated.get(one, ())
        return sorted(found, key=_order, reverse=True)

    @cached_property
    def _outdated(self) -> dict[Entry, list[Entry]]:
        found = defaultdict(list)
        for one in self._entries:
            if one.is_listed and (successor := self.successor(one)):
                found[successor].append(one)
        return found

    def _later(self, said: Remark, only_news: bool) -> list[Entry]:
        """Return the latest word on each thing that a remark speaks of, the closest ties first."""
        if (known := self._found.get((said, only_news))) is not None:
            return known
        rare = [one for one in said.terms if len(self._by_key.get(one, ())) <= self._common]
        on_subject = self._news_by_key if only_news else self._by_key
        near = self._retractions.union(
            *(self._by_key.get(term, ()) for term in rare),
            *(on_subject.get(key, ()) for key in (*said.sides, said.topic)),
        )
        later = [
            one
            for one in near
            if _order(one) > (said.at, said.message)
            and (not said.message or one.message != said.message)
            and (one.speaker == said.speaker or one.fact or not said.speaker)
            and (one.is_change or not only_news or self._is_about_the_same(said, one))
        ]
        # A later remark in passing must not hide the news before it, so each has its own place.
        latest: dict[tuple[object, bool], tuple[float, Entry]] = {}
        for one in sorted(later, key=lambda one: (_order(one), one.confidence)):
            for thing, closeness in self._ties(said, one):
                latest[thing, one.is_change] = closeness + one.is_change / 4, one
        ranked = sorted(latest.values(), key=lambda one: (one[0], _order(one[1])), reverse=True)
        found = list(dict.fromkeys(one for _, one in ranked))[:_MOST_LATER]
        if len(self._found) > max(len(self._entries), _FEWEST_REMEMBERED):
            self._found.clear()
        self._found[said, only_news] = found
        return found

    def _ties(self, said: Remark, later: Entry) -> Iterator[tuple[object, float]]:
        """Yield each thing that both speak of, and how surely it is the same one."""
        sides, terms = said.sides & later.sides, self._shared(said, later)
        is_retraction, is_own = later in self._retractions, later.topic != indexing.OTHER
        # "Answer in Spanish" has nothing to do with a Spanish girlfriend.
        bears_on_orders = sides or is_retraction or later.topic in (*_RULES, indexing.NEWS)
        if said.topic == "order" and not bears_on_orders:
            return
        # Nor has an allergy that began in Lisbon with a divorce there.
        if sides or not (later.sides and said.sides and said.sides <= {*LIMITS}):
            yield from ((one, 4) for one in terms & (said.names | later.names))
        if not (later.is_change or later.confidence >= _LIKELY):
            return
        # Two remarks may be worded alike, and name different things.
        is_apart = bool(said.names and later.names) and said.names.isdisjoint(later.terms)
        is_rule = said.topic == later.topic in _RULES
        cosine = _cosine(said, later) if is_rule or ((terms or sides) and not is_apart) else 0
        closeness = 1 + cosine + min(len(terms), 3) / 4
        if cosine >= (_SAME_THING if later.is_change else _SAME_WORDS):
            yield "thing", closeness
        if cosine >= _RELATED or (later.is_change and not is_apart and (sides or is_retraction)):
            yield from ((one, closeness) for one in terms)
        # That a fix failed says nothing of which laptop or job a person has.
        if later.is_change and is_own and not (is_retraction and later.topic == indexing.NEWS):
            yield from ((one, 3) for one in sides.intersection(FEW_VALUED))
        elif is_own and later.is_listed and later.names - said.terms:
            yield from ((one, 2) for one in sides.intersection(ONE_VALUED))
        # "Sorry, I meant Tuesday" is about what was just said.
        if is_retraction and 0 < (later.message or 0) - said.message <= _NEXT_TURNS:
            yield "turn", 3

    def _is_about_the_same(self, said: Remark, later: Entry) -> bool:
        """Whether both name one thing on one side of life, so that it may be news unawares."""
        return bool(said.sides & later.sides and said.names & self._shared(said, later))

    def _shared(self, said: Remark, later: Entry) -> frozenset[int]:
        if not (shared := said.terms & later.terms):
            return shared
        return frozenset(one for one in shared if len(self._by_key.get(one, ())) <= self._common)


def _order(entry: Entry) -> tuple[datetime, int]:
    return entry.at, entry.message or 0


def _cosine(said: Remark, later: Entry) -> float:
    if not (said.vector and later.vector) or len(said.vector) != len(later.vector):
        return 0
    pair = np.frombuffer(said.vector + later.vector, np.int8).reshape(2, -1).astype(np.float32)
    (first, product), (_, second) = pair.dot(pair.T).tolist()
    return float(product / max(math.sqrt(first * second), 1))
