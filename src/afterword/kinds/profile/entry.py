"""One statement or fact, what the reader made of it, and whether it repeats another."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple, cast, get_args

from afterword.base.language.claims import RELATIONS, content, is_negative
from afterword.kinds.facts.remembering import CORE
from afterword.kinds.profile import indexing, topics
from afterword.kinds.profile.topics import CORE_TOPICS, LIMITS, Chances
from afterword.reader.labels import NOTE, SIDES, Side
from afterword.reader.reading import Reader
from afterword.records import Fact, Topic
from afterword.storage.rows import StatementRow
from afterword.storage.tables.statements import ACCEPTED

# A statement is listed from the first chance. An order needs the second, of being just that.
LISTED, _SURE_ORDER, _AMID_OTHER_TEXT = 0.5, 0.55, 0.65
# The chances from which something counts as being on a side, as private, and as a change.
ON_SIDE, PRIVATE, CHANGE = 0.45, 0.35, 0.3
# A passing state with no stated end, such as "I'm job hunting", is dropped after this long.
_LONGEST_SITUATION, _LONGEST_LIMIT = timedelta(days=90), timedelta(days=300)
_LONGEST_QUOTE, _ERRAND = 120, 0.7
_CAPITALISED = re.compile(r"(?<=[\w,] )[A-ZÀ-Þ][\w-]+")
_ASIDES = content(
    "by the way btw fyi hi hello hey oh well ok anyway honestly know note remember that"
)
_RELATIONS = re.compile(rf"\b(?:{RELATIONS})s?\b", re.I)


class Claim(NamedTuple):
    """What a clause says: its telling words, whether it denies them, and whom else it names."""

    terms: frozenset[int]
    is_negative: bool
    others: frozenset[str]


def telling_terms(text: str) -> frozenset[int]:
    return frozenset(content(text) - _ASIDES)


def claim_of(text: str) -> Claim:
    others = frozenset(map(str.lower, _RELATIONS.findall(text)))
    return Claim(telling_terms(text), is_negative(text), others)


def repeats(new: Claim, known: Claim) -> bool:
    """Whether a claim adds no word to another. "My son is allergic" does not say that I am."""
    return bool(new.terms) and new.terms <= known.terms and new[1:] == known[1:]


def stand_in(facts: Iterable[tuple[str, str | None]], part: str) -> bool:
    """Whether facts that came from a statement's message say all of it. Each has its quote.

    A fact may use other words than its quote. But where one fact quotes "I'm vegan and allergic to
    nuts" and speaks only of the diet, the allergy would be lost, so the sentence stays.
    """
    given = [(content(text), content(quote or "")) for text, quote in facts]
    said = set[int]().union(*(terms for terms, _ in given))
    pieces = re.split(r"[,;] | (?:and|or|&) ", part)
    claims = [terms for piece in pieces if (terms := claim_of(piece).terms)]

    def is_said(terms: frozenset[int]) -> bool:
        others = frozenset[int]().union(*(one for one in claims if one is not terms)) - terms
        is_quoted_alone = any(
            2 * len(terms & quote) > len(terms) and not quote & others for _, quote in given
        )
        return is_quoted_alone or 3 * len(terms & said) >= 2 * len(terms)

    return bool(claims) and all(map(is_said, claims))


@dataclass(frozen=True, eq=False)
class Entry:
    id: str
    text: str
    # The words of the text that tell it.
    part: str
    at: datetime
    topic: str
    confidence: float
    chances: Chances
    vector: bytes | None
    valid_from: datetime | None
    valid_until: datetime | None
    # The message that a statement stands in, or that a fact of the reader's own scope came from.
    message: int | None
    speaker: str | None = None
    # Where a statement begins in its message's text, and what else that message holds.
    start: int = 0
    setting: str = ""
    fact: Fact | None = None
    # The speaker's few words, if a model has put them in others that nobody has edited.
    quote: str | None = None
    is_marked: bool = False
    # Whether it is another scope's fact, such as an organisation's.
    is_shared: bool = False

    def has_ended(self, moment: datetime) -> bool:
        if self.valid_until or self.topic != "situation":
            return self.valid_until is not None and self.valid_until <= moment
        # A pregnancy or a course of treatment outlasts a job hunt, and does harm if it is missed.
        return self.at + (_LONGEST_LIMIT if self.is_limit else _LONGEST_SITUATION) <= moment

    @cached_property
    def sides(self) -> frozenset[Side]:
        return sides_of(self.chances)

    @cached_property
    def terms(self) -> frozenset[int]:
        return frozenset(content(f"{self.text} {self.quote or ''}"))

    @cached_property
    def names(self) -> frozenset[int]:
        return names_in(self.text) | names_in(self.quote or "")

    @cached_property
    def claim(self) -> Claim:
        return claim_of(self.part)

    @cached_property
    def is_private(self) -> bool:
        """Other people's details count, whatever they are."""
        return self.chances.get("private", 0) >= PRIVATE or self.topic == indexing.OTHER

    @cached_property
    def is_change(self) -> bool:
        return max(self.chances.get("change", 0), self.chances.get("retract", 0)) >= CHANGE

    @property
    def is_accepted(self) -> bool:
        """Whether it is an assistant's proposal, to which the user said yes."""
        return self.setting.startswith(ACCEPTED)

    @property
    def is_limit(self) -> bool:
        return not self.sides.isdisjoint(LIMITS) and self.topic != indexing.OTHER

    @property
    def must_be_heard(self) -> bool:
        """Whether it does harm to miss it."""
        return self.is_change or (self.is_limit and self.confidence >= 0.5)

    @cached_property
    def is_always_sent(self) -> bool:
        is_order = self.topic == "order" and self.confidence >= _SURE_ORDER
        has_subject = any(self.chances.get(one, 0) >= 0.5 for one in SIDES if one != "name")
        return self.is_marked or (is_order and not (has_subject or self.is_shared))

    @property
    def is_core(self) -> bool:
        return self.is_marked or self.topic in CORE_TOPICS

    @property
    def is_listed(self) -> bool:
        """Whether it is sure enough, and enough about the user, to stand in their profile."""
        if self.fact:
            return not self.is_shared and (
                self.confidence > 0 or self.topic == "order" or self.is_marked
            )
        least = _SURE_ORDER if self.topic == "order" else LISTED
        least = _AMID_OTHER_TEXT if self.setting and not self.is_limit else least
        return self.topic in get_args(Topic) and self.confidence >= least

    @property
    def public_topic(self) -> Topic:
        return cast(Topic, self.topic) if self.topic in get_args(Topic) else "background"


def sides_of(chances: Chances) -> frozenset[Side]:
    """Return the likely sides, or else the likeliest."""
    least = min(ON_SIDE, max(ON_SIDE / 2, *(chances.get(one, 0) for one in SIDES)))
    return frozenset(one for one in SIDES if chances.get(one, 0) >= least)


def names_in(text: str) -> frozenset[int]:
    return frozenset(content(" ".join(_CAPITALISED.findall(text))))


def of_statement(row: StatementRow) -> Entry:
    return Entry(
        row.id,
        row.text,
        row.part,
        row.at,
        row.topic,
        row.confidence / 100,
        topics.unpacked(row.chances),
        row.vector,
        row.valid_from,
        row.valid_until,
        row.serial,
        row.speaker,
        row.start,
        row.setting,
    )


def of_fact(
    fact: Fact,
    reader: Reader,
    vector: bytes | None,
    message: int | None,
    quote: str | None,
    *,
    is_shared: bool,
) -> Entry:
    """A fact is known to be worth keeping. Its confidence is that it tells of a person."""
    said = reader.read(fact.text[:400], [NOTE]).sentences
    topic, confidence = max(map(indexing.verdict, said), key=lambda one: one[1], default=("", 0))
    chances = dict(indexing.overall(said))
    heard = reader.read(quote).sentences if quote and len(quote) <= _LONGEST_QUOTE else ()
    # "The user asks about wax" is a model's note of an errand, and no more worth sending than that.
    is_errand = bool(heard) and confidence < 0.5
    is_errand &= all(one.stances["once"] + one.stances["pasted"] >= _ERRAND for one in heard)
    if heard and quote and not content(fact.text) <= content(quote):
        # "Nacho was euthanized" does not show that it ends something, as its speaker's words do.
        chances = {name: max(one, indexing.overall(heard)[name]) for name, one in chances.items()}
    else:
        quote = None
    if side := topics.side_of_key(fact.key or ""):
        chances[side], topic, confidence = 1, topics.topic_of({side: 1}), 1
    if confidence < 0.5 or (topic == "situation" and not fact.valid_until):
        topic = "background"
    return Entry(
        fact.id,
        fact.text,
        fact.text,
        fact.last_said_at,
        topic,
        confidence if is_shared or topic == "order" else float(not is_errand),
        topics.unpacked(topics.packed(chances)),
        vector,
        fact.valid_from,
        fact.valid_until,
        message,
        fact=fact,
        quote=quote,
        is_marked=CORE.items() <= fact.metadata.items() or fact.pinned,
        is_shared=is_shared,
    )
