"""What can be read from a question, and its weights against the memories that it is asked of."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Literal

import numpy as np

from afterword.base.language import words
from afterword.base.language.dates import Phrase, find_phrases, mentions_past
from afterword.models.encoder import EncodedQuestion, Floats

# A whole message is often passed as the question. Its two ends say what it is about.
_MAX_PIECES = 128
_MAX_PIECE_CHARACTERS = 200
_ASKS_WHEN = re.compile(
    r"\b(?:how long|how many (?:days|weeks|months|years)"
    r"|(?:what|which) (?:year|month|date|day|time))\b"
    r"|(?:^|[.,?!] )when\b|\bwhen (?:did|was|is|will|does|do)\b",
    re.I,
)
_FIRST_PERSON = re.compile(r"\b(?:i|my|me|mine|we|our|user)\b", re.I)
_ASSISTANT_SPOKE = re.compile(
    r"\b(?:did you|your|assistant|you(?: had| have|'ve|'d)?(?: \w+ly| once| just)? "
    r"(?:\w+[a-df-z]ed|said|told|gave|wrote|made|sent|found|came up|were))\b",
    re.I,
)
_PRESENT_OR_FUTURE = re.compile(
    r"\b(?:can|could|should|shall|will|would|may I|must|is|are|am|do|does|have|has|need|want"
    r"|book|schedule|plan|find|suggest|remind|\w+'(?:s|m|re|ll))\b",
    re.I,
)
_REQUESTS = re.compile(
    r"\b(?:(?:can|could|would|will) you|(?:can|could|should|shall) (?:i|we)"
    r"|how (?:do|would) (?:i|we)|what (?:are some|would|to)"
    r"|help|suggest\w*|recommend\w*|ideas?|tips|advice)\b"
    r"|^(?:please )?(?:book|order|plan|find|write|draft|make|pick|choose|give|show|explain)\b",
    re.I,
)
_LOOKS_UP = re.compile(
    r"\b(?:remind me|remember|recall|tell me (?:what|when|where|who|my))\b", re.I
)
_FORMERLY = re.compile(
    r"\b(?:used to|did \w+ use to|previous(?:ly)?|former(?:ly)?|in the past"
    r"|(?:my|his|her|their|our|'s) old)\b",
    re.I,
)
_EARLIER = re.compile(r"\b(?:before|earlier|ever|originally|first|last time|when)\b", re.I)
_ONWARDS = re.compile(r" (?:onwards?\b|on\W*$|(?:to|until|till) (?:now|today)\b)", re.I)
_SPEAKS_OF_SAYING = re.compile(
    r"\b(?:chats?|conversations?|messages?|notes?|news|discussions?)\b", re.I
)
_FUNCTION_WORD_WEIGHT = 0.4
_FRAGMENT_WEIGHT = 0.25
# What was said on a day seldom spells out its date, which has a signal of its own.
_DATE_WEIGHT = 0.3
# Keeps rarity moderate in a scope with a handful of memories.
_UNSEEN_PASSAGES = 10


@dataclass(frozen=True, slots=True)
class Piece:
    """A run of the question between white space."""

    text: str
    words: tuple[words.Word, ...]
    is_in_date: bool


@dataclass(frozen=True, slots=True)
class Breadth:
    """What a question asks for whose answer is spread over time.

    In "Summarise how my move to Leeds has gone", only the subject, "my move to Leeds", was ever
    said. The other words describe the answer, and would match messages that speak of summaries.
    """

    # "course" asks how a matter went, and "mentions" for the times that it was raised.
    sort: Literal["course", "mentions"]
    subject: list[str]


@dataclass(frozen=True, slots=True)
class Question:
    # What is searched for, which for a broad question is its subject alone.
    pieces: tuple[Piece, ...]
    # Each piece's words that are worth looking up: function words only if there are no others.
    searched: Sequence[Sequence[words.Word]]
    breadth: Breadth | None
    # Every period that it names, and those in which to look for what was said.
    named_periods: tuple[tuple[datetime, datetime], ...]
    periods: tuple[tuple[datetime, datetime], ...]
    # It asks how things used to be, with no date.
    looks_back: bool
    # It asks for help or advice, and not for something that was said.
    is_request: bool
    asks_when: bool
    about_user: bool
    about_assistant: bool


def possible_speakers(runs: list[str]) -> list[str]:
    """Words that could be a speaker's name, in order. "Will" is one only in mid-sentence."""
    found = [
        word.text
        for place, run in enumerate(runs)
        for word in words.words(run)
        if word.text not in words.FUNCTION_WORDS
        or (place and len(word.text) > 1 and word.text.capitalize() in run)
    ]
    return list(dict.fromkeys(found))


def split_question(text: str) -> list[str]:
    runs = [
        run[start : start + _MAX_PIECE_CHARACTERS]
        for run in text.split()
        for start in range(0, len(run), _MAX_PIECE_CHARACTERS)
    ]
    if len(runs) > _MAX_PIECES:
        return runs[: _MAX_PIECES // 2] + runs[-_MAX_PIECES // 2 :]
    return runs


def read_question(runs: list[str], at: datetime, breadth: Breadth | None = None) -> Question:
    text = " ".join(runs).replace("’", "'")
    is_past = mentions_past(text)
    # "What should I cook today?" names a day, but does not ask for what was said on it.
    asks_what_was_said = (
        is_past or not _PRESENT_OR_FUTURE.search(text) or bool(_SPEAKS_OF_SAYING.search(text))
    )
    phrases = list(find_phrases(text, at, future=not asks_what_was_said))
    named = list(_periods(text, phrases, at))[:4]
    dated = {word for one in phrases for word in re.findall(r"\w+", text[slice(*one.span)])}
    pieces = tuple(
        Piece(run, tuple(words.words(run)), run.strip("?.,!") in dated)
        for run in (breadth.subject if breadth else runs)
    )
    telling = list(map(_content_words, pieces))
    return Question(
        pieces=pieces,
        searched=telling if any(telling) else [piece.words for piece in pieces],
        breadth=breadth,
        named_periods=tuple(named),
        periods=tuple(
            (start, end)
            for start, end in named
            if end <= at or (asks_what_was_said and start <= at)
        ),
        looks_back=bool(_FORMERLY.search(text) or (is_past and _EARLIER.search(text))),
        is_request=bool(_REQUESTS.search(text))
        and not (is_past or breadth or _LOOKS_UP.search(text)),
        asks_when=_ASKS_WHEN.search(text) is not None,
        about_user=_FIRST_PERSON.search(text) is not None,
        about_assistant=_ASSISTANT_SPOKE.search(text) is not None,
    )


def _content_words(piece: Piece) -> Sequence[words.Word]:
    if found := [word for word in piece.words if word.text not in words.FUNCTION_WORDS]:
        return found
    # In capitals, "IT" and "US" are names.
    letters = piece.text.strip("?.,!")
    return piece.words if len(letters) > 1 and letters.isupper() else ()


def _periods(text: str, phrases: list[Phrase], at: datetime) -> Iterator[tuple[datetime, datetime]]:
    for phrase in phrases:
        start, end = phrase.start, phrase.end
        if phrase.relation == "since":
            end = at.date() + timedelta(days=1)
        elif phrase.relation == "from" and not end and phrase.period.end <= at.date():
            # "That recipe from last week" is of that week, unless the question says "onwards".
            runs_on = _ONWARDS.match(text, phrase.span[1])
            end = at.date() + timedelta(days=1) if runs_on else phrase.period.end
        # "Before May" could be any time, so only the bounded ones say where to look.
        if (
            start
            and end
            and phrase.relation != "for"
            and date(1000, 1, 1) < start < end < date(9000, 1, 1)
        ):
            slack = timedelta(days=phrase.period.slack)
            first, last = (datetime.combine(day, time(), at.tzinfo) for day in (start, end))
            yield first - slack, last + slack


@dataclass(frozen=True, slots=True)
class Query:
    question: Question
    encoded: EncodedQuestion | None
    # The terms that are searched for, and how telling each is.
    terms: dict[int, float]
    # Row p, column t: the share of piece p that term t stands for.
    term_shares: Floats
    # How telling each piece is. They sum to 1.
    piece_weights: Floats
    # The terms of the speakers that the question names, in order.
    speakers: tuple[int, ...]
    # How many passages it is asked of.
    passages: int
    # Misspellings that the scope holds, each with the term that it stands for.
    aliases: Mapping[int, int]


def weigh(
    question: Question,
    encoded: EncodedQuestion | None,
    frequencies: Mapping[int, int],
    passages: int,
    speakers: tuple[int, ...],
    aliases: Mapping[int, int],
) -> Query:
    def rarity(word: words.Word) -> float:
        found = frequencies[words.term(word.text)]
        absent = max(passages - found, 0) + _UNSEEN_PASSAGES
        return math.log(1 + absent / (found + 0.5)) * (_FRAGMENT_WEIGHT if word.fragment else 1)

    by_piece = [{words.term(one.text): rarity(one) for one in found} for found in question.searched]
    terms = {term: weight for piece in by_piece for term, weight in piece.items()}
    column = {term: place for place, term in enumerate(terms)}
    shares = np.zeros((len(by_piece), len(terms)), np.float32)
    weights = np.zeros(len(by_piece), np.float32)
    for row, (piece, found) in enumerate(zip(question.pieces, by_piece, strict=True)):
        total = sum(found.values())
        shares[row, [column[term] for term in found]] = [one / total for one in found.values()]
        weights[row] = total or (_FUNCTION_WORD_WEIGHT if piece.words else 0)
        if piece.is_in_date and question.periods:
            weights[row] *= _DATE_WEIGHT
    weights /= max(float(weights.sum()), 1e-9)
    aliases = {alias: term for alias, term in aliases.items() if term in terms}
    return Query(question, encoded, terms, shares, weights, speakers, passages, aliases)
