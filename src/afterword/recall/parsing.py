"""Prepares a question for the search: its spelling, whom it names, its sort and its vectors."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Final

from afterword.base.language import words
from afterword.base.language.claims import content
from afterword.base.paths import Labels
from afterword.models.encoder import EncodedQuestion
from afterword.reader.reading import Reading
from afterword.recall.encoding import Encoding
from afterword.recall.indexing import salt
from afterword.recall.question import Breadth, possible_speakers, split_question
from afterword.recall.recap import Recap, recap_asked
from afterword.recall.request import Request
from afterword.recall.typos import respell
from afterword.storage.addresses import address_range
from afterword.storage.finder import Vocabulary
from afterword.storage.transaction import ScopeKey, key_of

_NAME = re.compile(r"(?P<name>\w+)(?P<owns>['’]s)?\W*")
# A long-winded question divides its chance between the two broad kinds, and over many words. To
# lose a word of its subject does more harm than to search for one too many.
_MAY_BE_BROAD, _SHARE_OF_SUREST = 0.3, 0.3

# For each scope that is read and has passages, what opens its words.
Vocabularies = Mapping[ScopeKey, Callable[[], AbstractContextManager[Vocabulary]]]


@dataclass(frozen=True, slots=True)
class ParsedQuery:
    """A question with its spelling corrected from the scope's vocabulary, and its intent."""

    pieces: list[str]
    # The scope's misspelt terms, each with the question's term that it stands for.
    aliases: Mapping[int, int] = field(default_factory=dict)
    # The terms of the speakers that it names, in order.
    speakers: tuple[int, ...] = ()
    breadth: Breadth | None = None
    recap: Recap | None = None


@dataclass(frozen=True, slots=True)
class EncodedQuery:
    parsed: ParsedQuery
    # Of the pieces that are searched for, which for a broad question are its subject.
    encoded: EncodedQuestion | None

    def reused_for(self, parsed: ParsedQuery) -> "EncodedQuery | None":
        """Return this for another parse of the question, unless that must be encoded anew."""
        is_same = _searched(parsed) == _searched(self.parsed)
        return replace(self, parsed=parsed) if is_same else None


def parse_query(vocabularies: Vocabularies, own: Labels, request: Request) -> ParsedQuery:
    """Correct the question's spelling, and find the speakers that it names in its own scope."""
    skip = [address_range(*stretch) for stretch in request.skip]

    def count(terms: Collection[int]) -> Counter[int]:
        counts: Counter[int] = Counter()
        for key, opened in vocabularies.items() if terms else ():
            own_salt = salt(key)
            with opened() as vocabulary:
                found = vocabulary.holding([term ^ own_salt for term in terms], skip)
            counts.update({term ^ own_salt: uses for term, uses in found.items()})
        return counts

    pieces, aliases = respell(split_question(request.question), count)
    speakers = _speakers(vocabularies, key_of(own), pieces) if "message" in request.kinds else ()
    return ParsedQuery(pieces, aliases, speakers)


def with_intent(parsed: ParsedQuery, question: str, reading: Reading) -> ParsedQuery:
    """Add whether the question is a broad one, or asks for whole conversations."""
    breadth = _breadth(question, reading, parsed.pieces)
    recap = None if parsed.speakers else recap_asked(question, reading)
    if breadth and not breadth.subject:
        # "Summarise my progress" is about all that was said.
        breadth, recap = None, recap or Recap("several", is_sure=False)
    return replace(parsed, breadth=None if recap else breadth, recap=recap)


def _breadth(question: str, reading: Reading, pieces: list[str]) -> Breadth | None:
    course, mentions = reading.kinds["course"], reading.kinds["mentions"]
    sort: Final = "course" if course > mentions else "mentions"
    if not content(" ".join(question[slice(*span)] for span in reading.subject())):
        return Breadth(sort, []) if reading.kind == sort else None
    if reading.kind != sort and course + mentions < _MAY_BE_BROAD:
        return None
    least = _SHARE_OF_SUREST * max(reading.naming.values())
    named, typed = [question[slice(*span)] for span in reading.subject(least)], question.split()
    if len(typed) == len(pieces):
        named = [piece for word, piece in zip(typed, pieces, strict=True) if word in named]
    return Breadth(sort, named)


def _speakers(vocabularies: Vocabularies, key: ScopeKey, pieces: list[str]) -> tuple[int, ...]:
    names, own_salt = list(map(words.speaker_term, possible_speakers(pieces))), salt(key)
    if key not in vocabularies or not names:
        return ()
    with vocabularies[key]() as vocabulary:
        used = vocabulary.holding([name ^ own_salt for name in names], ())
    return tuple(name for name in names if name ^ own_salt in used)


def encode_query(encoding: Encoding, parsed: ParsedQuery) -> EncodedQuery:
    return EncodedQuery(parsed, encoding.question(_searched(parsed)))


def _searched(parsed: ParsedQuery) -> list[str]:
    """Return the words to encode: the question's, or only the subject of a broad question."""
    pieces = parsed.breadth.subject if parsed.breadth else parsed.pieces
    return _in_first_person(pieces, parsed.speakers)


def _in_first_person(pieces: Sequence[str], speakers: Sequence[int]) -> list[str]:
    """Word it as the one speaker named would: "What has Ann read?" becomes "What has I read?".

    People do not say their own name, so it would draw the encoder to those who address them.
    """
    is_english = any(piece.lower() in words.FUNCTION_WORDS for piece in pieces)

    def reworded(piece: str) -> str:
        name = _NAME.fullmatch(piece)
        found = words.words(name["name"]) if name and piece[0].isupper() else []
        if name and found and words.speaker_term(found[0].text) == speakers[0]:
            return "my" if name["owns"] else "I"
        return piece

    return list(map(reworded, pieces) if len(speakers) == 1 and is_english else pieces)
