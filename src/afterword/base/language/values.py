"""The amounts, times and names in a text, each with the words that say what it is the value of."""

import re
from functools import partial
from typing import NamedTuple

from afterword.base.language import claims, words
from afterword.base.language.dates.vocabulary import MONTH, NUMBER, WEEKDAY
from afterword.base.language.tokens import remembering

_CHANGE_WORDS = """now new actually instead changed moved rescheduled postponed pushed delayed
    extended switched swapped replaced updated revised corrected correction raised increased rose
    bumped lowered reduced decreased dropped cut upgraded improved relocated scratch"""
# A text with none of these terms seldom speaks of a change.
CHANGE_TERMS = sorted(set(map(words.term, _CHANGE_WORDS.split())))
_CHANGE = re.compile(
    rf"\b(?:{'|'.join(_CHANGE_WORDS.split())}|(?:up|down) to|make (?:it|that))\b", re.I
)
_DIGITS = r"\d+(?:[.,:]\d+)*"
_VALUE = re.compile(
    # Only where a word or a number starts, which spares trying every alternative at every letter.
    r"(?:\b(?=\w)|(?=\d))(?:"
    rf"(?P<day>\b(?:(?:\d\d?(?:st|nd|rd|th)? (?:of )?)?(?!(?-i:may\b)){MONTH}"
    rf"(?: \d\d?(?:st|nd|rd|th)?\b)?(?:,? \d{{4}})?|{WEEKDAY}|\d\d?(?:st|nd|rd|th))(?!\w))"
    rf"|(?P<number>{_DIGITS}|\b(?!(?:an?|one|few|several|couple)\b){NUMBER}\b)"
    # A name is capitalised in mid-sentence, or opens a sentence such as "Tom is my manager".
    r"|(?P<name>(?<=[\w,:] )(?-i:[A-Z][a-z]+)|\b(?-i:[A-Z][a-z]+)(?= is (?:now )?(?:my|our) )))",
    re.I,
)
# What a value belongs to is looked for within this many words before it, and that many after.
_BEFORE, _AFTER = 14, 5
# Likewise for a word of change.
_CHANGE_BEFORE, _CHANGE_AFTER = 7, 4
_REMEMBERED_PASSAGES = 8_192


class Value(NamedTuple):
    # "day", "number" or "name".
    sort: str
    # A hash of its words in lower case.
    digest: int
    terms: frozenset[int]
    # The terms of the telling words around it.
    matter: frozenset[int]
    # It is introduced as a change, as in "went up to 950".
    is_changed: bool


@partial(remembering, most=_REMEMBERED_PASSAGES)
def values(passage: str) -> tuple[Value, ...]:
    """The values in a passage of English."""
    found = []
    for match in _VALUE.finditer(passage := passage.replace("’", "'")):
        before, after = passage[: match.start()].split(), passage[match.end() :].split()
        around = _CHANGE.sub(" ", " ".join(before[-_BEFORE:] + after[:_AFTER]))
        plain = _VALUE.sub(lambda other: other["name"] or " ", around)
        near = " ".join(before[-_CHANGE_BEFORE:] + after[:_CHANGE_AFTER])
        matter = frozenset(claims.content(plain))
        sort = match.lastgroup or ""
        own = frozenset(claims.content(match[0]))
        found.append(Value(sort, hash(match[0].lower()), own, matter, bool(_CHANGE.search(near))))
    return tuple(found)
