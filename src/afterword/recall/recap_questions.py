"""Recognises a question about the conversations themselves, such as "Where did we leave off?".

It has no subject of its own. Words show that when all of them speak of talking or of time. Where
some do not, the encoder says whether they are nearer to such words or to a subject. It cannot tell
"What did we tackle?" from "What did we watch?", so its verdict is never taken as sure.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal

import numpy as np

from afterword.base.language import words
from afterword.base.language.dates import find_phrases, mentions_past, vocabulary
from afterword.models import batches
from afterword.models.encoder import Bits, EncodedQuestion, Encoder, Floats

Span = Literal["last", "first", "several"]

_EXAMPLES: dict[str, Span] = {
    "What did we talk about last time?": "last",
    "Where did we leave off?": "last",
    "What were we working on?": "last",
    "Remind me what we discussed in our previous conversation": "last",
    "Give me a recap of our last chat": "last",
    "Let's pick up where we stopped": "last",
    "Catch me up on what we covered earlier": "last",
    "What was my last question?": "last",
    "What was the first thing I asked you?": "first",
    "How did our very first conversation begin?": "first",
    "What did I ask you yesterday?": "several",
    "What have we talked about so far?": "several",
    "Which topics came up in our recent sessions?": "several",
    "What did you help me with last week?": "several",
}
# The same sorts of question with a subject, whose words are starred.
_COUNTEREXAMPLES = (
    "What did we say about the *boiler last time?",
    "Where did we leave off with the *budget?",
    "Remind me what we discussed about *Anna",
    "Give me a recap of our *holiday",
    "What did I *eat yesterday?",
    "Who did we *meet there?",
    "What was my last *job?",
    "What was the first *book I *bought?",
    "Which *recipes came up in our chats?",
    "What did you *recommend last week?",
    "Let's continue the *code *review",
    "Where did we *travel last time?",
    "What was the *problem with my *order last time?",
    "What did I *learn about my *health?",
)
_MOST_PIECES, _MOST_UNKNOWN_WORDS = 24, 3
# How much nearer to the examples than to the counterexamples the question must be, and each of its
# unknown words.
_QUESTION_MARGIN, _WORD_MARGIN = 0.07, -0.035
_LEAST_COSINE = 0.5


def _terms(text: str) -> frozenset[int]:
    return frozenset(map(words.term, text.split()))


_TALKING = _terms(
    """talk discuss discussion chat conversation convo session speak spoke spoken say said tell told
    ask question request mention message wrote written exchange topic subject cover recap"""
)
_FILLING = _terms(
    """last previous previously prior latest recent recently lately earlier earliest first initial
    time ago past far ever most final other day thing stuff anything everything something one two
    three four five few couple several remind remember recall summary summarise summarize overview
    gist list show give main quick quickly brief briefly exactly help get got let hi hey hello ok
    okay now together during up over since between back start begin began end morning afternoon
    evening night weekend happen happened forgot forget done rundown unfinished finish middle"""
)
# Idioms whose words would be a subject anywhere else. The first sort also looks back.
_RESUMING = re.compile(
    r"\b(?:le(?:ave|ft) (?:it |things )?of(?:f|(?=\W*$))|where (?:were we|was i|we were)"
    r"|catch me up"
    r"|(?:pick (?:it |things )?(?:back )?up|carry on|continue|resume)"
    r"(?= where| from| -|(?: with)? (?:our|what (?:we|i) w))"
    r"|where (?:did|had|have) we (?:get|got)(?: up)? to(?=\W*$| last| yesterday)"
    r"|what (?:were we|we were) (?:doing|up to|in the middle of)"
    r"|(?<=we )stop(?:ped)?(?=\W*$| last))\b"
)
_IDIOMS = re.compile(
    r"\b(?:work(?:ing|ed)? on|(?:go|going|went|gone) (?:over|through)|(?:refresh|jog) my memory"
    r"|(?:figur|sort)(?:ed?|ing)? out|look(?:ed|ing)? (?:at|into)|(?:going )?on about|stuck on"
    r"|(?:want|need)(?:ed)? from you|c[ao]me to you"
    r"|touch(?:ed)? on|fill me in|(?:bring me )?up to speed|(?:bring|brought|c[ao]me) up)\b"
)
# With no date, "What were we working on?" asks for what was left under way.
_UNDER_WAY = re.compile(r"\b(?:were we|we were|was i|i was) (?:\w+ing|on about)\b")
_US = re.compile(r"\b(?:we|our|us)\b")
_BOTH_OF_US = re.compile(r"\b(?:we|our|us|you)\b")
_EITHER_OF_US = re.compile(
    r"\b(?:we|our|us|i|me|my|you|chats?|conversations?|sessions?|recap|topics?)\b"
)
# These may ask for one thing that was said, or about talks with other people.
_NARROWS = re.compile(r"\b(?:who|whom|what time|my (?:talk|session|discussion)s?)\b")
# It is about the conversation under way, or about a subject that was named there.
_ONGOING = re.compile(
    r"\b(?:(?:this|current) (?:chat|conversation|thread|session)|just|above"
    r"|(?:about|on|say|said|mention\w*|discuss\w*|ask\w*) (?:it|that|this|him|her|them))\b"
)
_BACKWARDS = re.compile(
    r"\b(?:last|previous|prior|latest|recent\w*|earlier|before|past|first|recap|so far|yesterday"
    r"|ago|our (?:chats|conversations|sessions|discussions))\b"
)
_PROPOSES = re.compile(r"\b(?:(?:can|could|shall|should|will|may) (?:we|i)|let's|lets)\b")
_ASKS = re.compile(r"\b(?:what|which|where|how|anything|remind|remember|recall|summar\w+)\b")
_LAST = re.compile(r"\b(?:last|previous|prior|latest|most recent(?:ly)?)\b")
_FIRST = re.compile(r"\b(?:first|earliest|initial)\b")
_COUNTED = re.compile(rf"\b(?:last|previous|latest|first|past) (?P<count>{vocabulary.NUMBER})\b")
_SEVERAL = re.compile(r"\b(?:chats|conversations|sessions|discussions|talks|before last)\b")
_INTRODUCES_SUBJECT = re.compile(r"\b(?:about|regarding) (?:(?:the|my|our) )?(\w+)")


@dataclass(frozen=True, slots=True)
class Recap:
    """Which conversations are asked for, among those of any period that the question names."""

    span: Span
    # How many, if the span is the last or the first.
    count: int = 1
    # If not, the question may have a subject after all, and is searched for as well.
    is_sure: bool = True


@dataclass(frozen=True, slots=True)
class Examples:
    """The examples and counterexamples as one encoder reads them."""

    vectors: Floats
    counter_vectors: Floats
    # The examples' tokens and the subjects' tokens, if the encoder gives any.
    tokens: tuple[Bits, Bits] | None

    @classmethod
    def encoded_by(cls, encoder: Encoder, *, with_tokens: bool) -> "Examples":
        texts = [*_EXAMPLES, *(text.replace("*", "") for text in _COUNTEREXAMPLES)]
        split = len(_EXAMPLES)
        if not with_tokens:
            # Such an encoder may be remote, so it gets one batch.
            vectors = np.array([one.vector for one in batches.whole(encoder, texts)])
            return cls(vectors[:split], vectors[split:], None)
        read = [encoder.encode_question(text.split()) for text in texts]
        talk = [_tokens(one, range(_MOST_PIECES)) for one in read[:split]]
        subjects = [
            _tokens(one, [at for at, piece in enumerate(text.split()) if piece.startswith("*")])
            for one, text in zip(read[split:], _COUNTEREXAMPLES, strict=True)
        ]
        vectors = np.array([one.vector for one in read])
        tokens = np.concatenate(talk), np.concatenate(subjects)
        return cls(vectors[:split], vectors[split:], tokens)


@dataclass(frozen=True, slots=True)
class Hint:
    """Words that ask for a recap, or that may do so."""

    by_words: Recap | None
    undated: str = ""
    unknown: list[int] = field(default_factory=list)

    def recap(
        self, encoded: EncodedQuestion | None, examples: Callable[[], Examples | None]
    ) -> Recap | None:
        if self.by_words or encoded is None:
            return self.by_words
        span = (known := examples()) and _by_meaning(encoded, self.unknown, known)
        return replace(_recap(self.undated, span), is_sure=False) if span else None


def read_recap(
    pieces: Sequence[str], encoded: EncodedQuestion | None, examples: Callable[[], Examples | None]
) -> Recap | None:
    """What a question asks of the conversations, or None if it asks about something else.

    `examples` is called only when the words leave it open.
    """
    return hint.recap(encoded, examples) if (hint := recap_hint(pieces)) else None


def recap_hint(pieces: Sequence[str]) -> Hint | None:
    if len(pieces) > _MOST_PIECES:
        return None
    text = " ".join(pieces).lower().replace("’", "'")
    undated = _without_dates(text)
    found = [word.text for word in words.words(undated)]
    is_english = sum(word in words.FUNCTION_WORDS for word in found) > len(found) / 4
    resumes = bool(_RESUMING.search(text))
    looks_back = resumes or _looks_back(text)
    if _ONGOING.search(undated) or (is_english and not looks_back):
        return None
    unknown = _unknown_pieces(undated)
    if not unknown and looks_back:
        speaks_of_talk = _IDIOMS.search(text) or not _TALKING.isdisjoint(map(words.term, found))
        # "What did we do yesterday?" is about a conversation, and "What did I do?" is not.
        is_dated = undated != text or _BACKWARDS.search(text)
        if resumes or (
            _EITHER_OF_US.search(text) if speaks_of_talk else is_dated and _US.search(text)
        ):
            is_last = resumes or (undated == text and _UNDER_WAY.search(text))
            recap = _recap(undated, "last" if is_last else "several")
            return Hint(replace(recap, is_sure=not _NARROWS.search(text)))
    if is_english and not (_EITHER_OF_US.search(text) and len(unknown) <= _MOST_UNKNOWN_WORDS):
        return None
    named = (match[1] for match in _INTRODUCES_SUBJECT.finditer(undated))
    if not (unknown or _BOTH_OF_US.search(text)) or any(map(_is_unknown, named)):
        return None
    return Hint(None, undated, unknown)


def _looks_back(text: str) -> bool:
    if mentions_past(text) and _ASKS.search(text):
        return True
    return bool(_BACKWARDS.search(text)) and (not _PROPOSES.search(text) or "recap" in text)


def _blanked(text: str) -> str:
    """The text with no words in it, and as many pieces as before."""
    return re.sub(r"\S", "-", text)


def _without_dates(text: str) -> str:
    # Only where the phrases stand matters here, which does not depend on the day.
    for phrase in find_phrases(text, datetime.now(UTC), future=False):
        start, stop = phrase.span
        text = text[:start] + _blanked(text[start:stop]) + text[stop:]
    return text


def _unknown_pieces(text: str) -> list[int]:
    """The places of the pieces that may name a subject."""
    for pattern in (_RESUMING, _IDIOMS, _COUNTED):
        text = pattern.sub(lambda match: _blanked(match[0]), text)
    return [
        place
        for place, piece in enumerate(text.split())
        if any(_is_unknown(word.text) for word in words.words(piece))
    ]


def _is_unknown(word: str) -> bool:
    term = words.term(word)
    return word not in words.FUNCTION_WORDS and term not in _TALKING and term not in _FILLING


def _recap(undated: str, otherwise: Span) -> Recap:
    span: Span | None = "last" if _LAST.search(undated) else None
    span = span or ("first" if _FIRST.search(undated) else None)
    if span and (counted := _COUNTED.search(undated)):
        return Recap(span, vocabulary.number(counted["count"]))
    if _SEVERAL.search(undated):
        return Recap("first", 3) if span == "first" else Recap("several")
    return Recap(span or otherwise)


def _by_meaning(encoded: EncodedQuestion, unknown: list[int], examples: Examples) -> Span | None:
    cosines = examples.vectors @ encoded.vector
    margin = cosines.max() - (examples.counter_vectors @ encoded.vector).max()
    if margin <= 0:
        return None
    if examples.tokens is None:
        # Encoders differ in scale, so the bar is how near a question with a subject can come.
        is_recap = cosines.max() > (examples.counter_vectors @ examples.vectors.T).max()
    else:
        margins = [_margin(_tokens(encoded, [place]), *examples.tokens) for place in unknown]
        is_near = cosines.max() >= _LEAST_COSINE and margin >= _QUESTION_MARGIN
        is_recap = is_near and min(margins, default=0) >= _WORD_MARGIN
    return list(_EXAMPLES.values())[int(cosines.argmax())] if is_recap else None


def _tokens(encoded: EncodedQuestion, places: Sequence[int]) -> Bits:
    """The tokens of these pieces, without their punctuation."""
    assert encoded.tokens is not None
    return encoded.tokens[np.isin(encoded.pieces, places) & (np.array(encoded.letters) > 0)]


def _margin(tokens: Bits, talk: Bits, subjects: Bits) -> float:
    """How much nearer a word's tokens are to those of talk than to those of a subject."""
    if not len(tokens):
        return 0.0
    to_talk, to_subject = (
        np.bitwise_count(tokens[:, None] ^ others).sum(axis=2).min(axis=1).mean()
        for others in (talk, subjects)
    )
    return 2 * float(to_subject - to_talk) / (64 * int(tokens.shape[1]))
