"""Whether one thing in a profile already says what another does."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from afterword.base.language.claims import RELATIONS, content, is_negative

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
