"""Checks where a proposed fact came from.

A fact may be worded freely and in any language, but its quote must stand in a source message and
it may invent no number. Wording counts against it only where it copies the speaker's words and
changes what they say.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from difflib import SequenceMatcher
from itertools import product

from afterword.base.language import numbers, sentences, words
from afterword.base.language.claims import RELATIONS, content, is_negative
from afterword.base.language.dates import find_phrases
from afterword.base.language.dates.vocabulary import MONTH, WEEKDAY
from afterword.reader.reading import Reader

_CLAUSE_BREAK = re.compile(r"[,;:]| (?:but|and|so|who|which|because) ")
# Neither "no I live in York" nor "not only do I ski" denies what follows.
_NOT = re.compile(
    r"\b(?:not(?! only| just)|no(?! (?:i|im|we|my|it|its)\b)|never|cannot|\w+n['’]t"
    r"|(?:do|does|ca|wo|is)nt)\b",
    re.I,
)
_LIKES = re.compile(r"\b(?:like|love|enjoy|adore)s?\b", re.I)
_DISLIKES = re.compile(r"\b(?:hate|dislike|detest)s?\b", re.I)
_NAME = re.compile(rf"(?<!^)\b(?!(?:{MONTH}|{WEEKDAY})\b)(?-i:[A-Z])\w+", re.I)
# A model may mend the typing in a quote. It is then matched to a stretch that is this much alike.
_LEAST_LIKENESS = 0.85
_FIRST_PERSON = re.compile(r"(?i)\b(?:i|my)\b")
# The reader must be this sure to overrule a chat model.
_NOT_MEANT = 0.7
_SHORTEST_MENDED, _LONGEST_MENDED = 15, 300


class UnsupportedError(Exception):
    """A proposal fails a check. The message is the reason, as a person will read it."""


@dataclass(frozen=True, slots=True)
class Said:
    """A message as the model sees it. One that is no source is shown only as context."""

    serial: int
    speaker: str
    text: str
    at: datetime
    is_source: bool
    is_user: bool = False


def _stems(text: str) -> list[str]:
    """Return a text's content words, cut short so that "allergy" and "allergic" agree."""
    found = (word.text for word in words.words(text) if not word.fragment)
    return [
        word if re.search(r"\d", word) else words.stem(word)[:6] for word in found if content(word)
    ]


def gist(text: str) -> set[str]:
    return set(_stems(text))


# Words that a model adds when it makes a sentence of a remark.
_FRAMING = gist("lives works name named called old years enjoys likes loves prefers owns uses")


def _claimed(text: str) -> set[str]:
    return gist(text) - _FRAMING or gist(text)


def _spelled(text: str) -> str:
    return f" {' '.join(word.text for word in words.words(text) if not word.fragment)} "


def stands_in(quote: str, text: str) -> bool:
    """Whether a text has these words, whatever their case and punctuation."""
    if not _spelled(quote).strip():
        return False
    # In a script with no spaces, one character can be a word.
    return _spelled(quote) in _spelled(text) or (quote in text and not quote.isascii())


def locate(quote: str, claim: str, window: Sequence[Said]) -> tuple[Said, str]:
    """Find the source message that has a quote, and return it with the words to cite.

    Small models pair a true fact with the wrong line. If another sentence states most of the
    claim, and more than the quoted one does, that sentence is cited instead.

    Raises:
        UnsupportedError: No source message has the quote.
    """
    sources = [one for one in window if one.is_source]
    for one in sources:
        quote = quote.removeprefix(f"{one.speaker}: ")
    found = [
        (one, quote if quote in one.text else _as_typed(quote, one.text) or quote)
        for one in sources
        if stands_in(quote, one.text)
    ]
    found = found or [(one, near) for one in sources if (near := _as_typed(quote, one.text))]
    if not found:
        is_context = any(stands_in(quote, one.text) for one in window)
        raise UnsupportedError(
            "Its quote is from a message that is not a source, such as the assistant's."
            if is_context
            else "Its quote is in none of the messages."
        )
    best, claimed = found[-1], _claimed(claim)
    most = max(len(claimed & gist(_sentence_of(best[1], best[0].text))), (len(claimed) - 1) // 2)
    for one in sources:
        for sentence in sentences.texts(one.text):
            if (stated := len(claimed & gist(sentence))) > most and not sentence.endswith("?"):
                best, most = (one, sentence), stated
    return best


def _as_typed(quote: str, text: str) -> str | None:
    """Find the stretch of a text that differs from the quote only as typing errors do."""
    if not _SHORTEST_MENDED <= len(quote) <= _LONGEST_MENDED:
        return None
    typed, length = text.split(), len(quote.split())
    matcher = SequenceMatcher(None, b=quote.casefold(), autojunk=False)
    best, most = None, _LEAST_LIKENESS
    # A stray or a missing space changes the count of words by one.
    for start, more in product(range(len(typed)), (-1, 1, 0)):
        stretch = " ".join(typed[start : start + length + more])
        matcher.set_seq1(stretch.casefold())
        if matcher.quick_ratio() >= most and (likeness := matcher.ratio()) >= most:
            best, most = stretch, likeness
    return best


def _sentence_of(quote: str, text: str) -> str:
    return next((one for one in sentences.texts(text) if stands_in(quote, one)), quote)


def lenders(claim: str, said: Said, window: Sequence[Said]) -> list[Said]:
    """Return the other messages that a claim takes words from, and must be forgotten with.

    A short answer takes its subject from the message before. From any other message, one shared
    word could be chance, unless it is a name or a number.
    """
    borrowed = _claimed(claim) - gist(f"{said.speaker} {said.text}")
    names = gist(" ".join(re.findall(r"\b[A-Z]\w+|\w*\d\w*", claim)))
    place = window.index(said)
    return [
        one
        for number, one in enumerate(window)
        if (one.is_source or number < place)
        and (lent := borrowed & gist(one.text))
        and (number == place - 1 or len(lent) > 1 or lent & names)
    ]


def is_literal(claim: str, cited: Sequence[Said]) -> bool:
    """Whether all of a claim's names, and half of its other words, are in the cited messages."""
    heard = gist(" ".join(f"{one.speaker} {one.text}" for one in cited))
    claimed = _claimed(claim) - _FRAMING
    names = gist(" ".join(_NAME.findall(claim)))
    return names <= heard and 2 * len(claimed & heard) >= len(claimed)


def check_numbers(claim: str, quote: str, cited: Sequence[Said]) -> None:
    """Raise `UnsupportedError` if a claim has a number that the cited messages do not give."""
    known = {str(cited[0].at.year)}
    for one in cited:
        known |= numbers.stated(f"{one.speaker} {one.text}")
        # "Until Friday" may be written as its date.
        for future in (True, False):
            for phrase in find_phrases(one.text, one.at, future=future):
                for day in (phrase.period.start, phrase.period.end - timedelta(days=1)):
                    known |= {str(day.day), str(day.month), str(day.year)}
    invented = numbers.missing(claim, known)
    # A number in words may be translated from a language that is not known here. So it counts as
    # invented only if the quote's own words are all there, or the quote gives another number.
    if _repeats(claim, quote) or numbers.stated(quote) - {"1"}:
        spelled = (str(one) for one in numbers.in_english_words(claim) if one > 1)
        invented += [one for one in spelled if one not in known]
    if invented:
        raise UnsupportedError(f"The number {invented[0]} is not in its messages.")


def _repeats(claim: str, quote: str) -> bool:
    """Whether a claim has all the words of its quote, so that it is no translation of it."""
    return bool(gist(quote)) and gist(quote) <= gist(claim)


def check_wording(claim: str, quote: str, said: Said, window: Sequence[Said]) -> None:
    """Raise `UnsupportedError` if a claim copies the speaker's words and changes their sense."""
    if claim.endswith(("?", "？")):
        raise UnsupportedError("It is a question.")
    if reason := misstatement(claim, quote, said.text, said.speaker):
        raise UnsupportedError(reason)
    context = gist(" ".join(one.text for one in window if not one.is_source))
    is_the_answer = not _claimed(claim) & gist(said.text) and _claimed(claim) & context
    if is_the_answer and _only_asks(_sentence_of(quote, said.text)):
        raise UnsupportedError("Its quote is a question, and its words are from the answer.")
    # One name may lead to another, as Lyon leads to France, but "tea" does not lead to Assam.
    names = gist(" ".join(_NAME.findall(claim))) - gist(said.speaker)
    heard = gist(" ".join(one.text for one in window))
    is_english = "the" in claim.lower().split() or re.search(r"\bI\b", quote)
    if names and is_english and _repeats(claim, quote) and not names & heard:
        raise UnsupportedError("It adds a name that is not in the messages.")


def misstatement(claim: str, quote: str, message: str, speaker: str = "") -> str | None:
    """Say how a claim that is made of a message's own words misstates it, if it does."""
    sentence, claimed = _sentence_of(quote, message), _claimed(claim) - gist(speaker)
    clause = max(_CLAUSE_BREAK.split(sentence), key=lambda one: len(claimed & gist(one)))
    if _only_asks(sentence) and claimed == _claimed(sentence):
        return "The message only asks this."
    if _reverses(claim, claimed, clause):
        return "The message says the opposite."
    about = re.match(rf"\s*my (?:\w+ )?(?:{RELATIONS})s?\b(?: (?-i:[A-Z])\w+)?", clause, re.I)
    if about and not gist(about[0]) & gist(claim) and not re.search(r"\b(?:me|us|I)\b", clause):
        return "The message says this of someone else." if claimed <= gist(clause) else None
    return None


def _only_asks(sentence: str) -> bool:
    tells = r"\b(?:my|our|i'm|i am|i've|(?:that|since|because|as) i)\b"
    return sentence.endswith("?") and not re.search(tells, sentence, re.I)


def _reverses(claim: str, claimed: set[str], clause: str) -> bool:
    if is_negative(claim) == is_negative(clause):
        return False
    if not is_negative(claim) and (denial := _NOT.search(clause)):
        # "I don't eat meat" denies the eating. "I can't live without tea" does not deny the tea.
        denied = [one for one in _stems(clause[denial.end() :]) if one not in _FRAMING - claimed]
        return bool(denied) and denied[0] in claimed and claimed <= set(denied)

    def matter(text: str) -> set[str]:
        return _claimed(_DISLIKES.sub("", _NOT.sub("", text)))

    both = f"{claim} {clause}"
    is_opposed = _NOT.search(claim) or (_LIKES.search(both) and _DISLIKES.search(both))
    return bool(is_opposed) and matter(claim) & claimed == matter(clause)


def check_meant(reader: Reader, batch: Sequence[Said], serial: int, quote: str) -> None:
    """Refuse a quote from a joke or a game, or one in which the "I" is somebody else."""
    *earlier, said = [
        one for one in batch if one.serial == serial or (one.is_user and one.serial < serial)
    ]
    if not said.is_user:
        return
    found = [
        one.stances
        for one in reader.read(said.text, [one.text for one in earlier]).sentences
        if stands_in(quote, words := said.text[slice(*one.span)]) or stands_in(words, quote)
    ]
    if found and all(x["joking"] + x["played"] + x["supposed"] >= _NOT_MEANT for x in found):
        raise UnsupportedError("Its words are a joke, part of a game or only supposed.")
    if found and _FIRST_PERSON.search(quote) and all(x["pasted"] >= _NOT_MEANT for x in found):
        raise UnsupportedError("Its words are pasted, so they tell of somebody else.")
