"""Matches a question's words with other spellings of them that the scope holds.

The index keeps only hashes, so a word's likely variants are made here and looked up there.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from afterword.base.language import spelling, words

# Gives the number of passages that hold each term, and leaves out the terms that none holds.
Count = Callable[[Collection[int]], Mapping[int, int]]

# A spelling that stands in more passages than this is how the scope writes the word.
_MOST_USES_OF_A_SLIP = 3
# Each word costs a few dozen look-ups, so of a long question only the longest are checked.
_MOST_CHECKED = 12
_SHORTEST, _SHORTEST_UNAIDED, _SHORTEST_WITH_TWO_SLIPS, _LONGEST = 4, 6, 8, 20
# Letters with ordinary punctuation around them. Digits, underscores, slashes, inner capitals,
# double quotes and backticks mark a piece as one to be taken exactly.
_PLAIN_WORD = re.compile(r"\(?(?P<word>[^\W\d_]+)(?:['’]s)?[?!.,;:)]*")
# These are too short to be corrected by rule, or are in the dictionary with another meaning.
_CHAT_SPELLINGS = {
    **dict.fromkeys(("wat", "wht", "wut"), "what"),
    "whats": "what's",
    "wats": "what's",
    "wheres": "where's",
    "whos": "who's",
    "im": "I'm",
    "wher": "where",
    "wich": "which",
    "teh": "the",
    "hwo": "how",
    "ur": "your",
    "abt": "about",
}


class Spelling(NamedTuple):
    """A question's pieces as they were meant, and the scope's other terms for their words."""

    pieces: list[str]
    # Each misspelt term, with the question's term that it stands for.
    aliases: dict[int, int]


class _Variant(NamedTuple):
    text: str
    term: int
    # Of several that the scope holds, the one with the least doubt is taken.
    doubt: int


def respell(pieces: Sequence[str], count: Count) -> Spelling:
    """Correct the question's misspelt words, and find the scope's misspellings of its words.

    `count` is called at most twice.
    """
    plain = {
        place: match["word"]
        for place, piece in enumerate(pieces)
        if (match := _PLAIN_WORD.fullmatch(piece)) and match["word"][1:].islower()
    }
    lowered = {place: words.words(word) for place, word in plain.items()}
    typed = {place: found[0].text for place, found in lowered.items() if len(found) == 1}
    real = spelling.in_dictionary(typed.values())
    # The dictionary cannot tell what is misspelt in another language, or in a name.
    is_english = 2 * sum(word in real for word in typed.values()) >= len(typed)
    names = {typed[place] for place in typed if place and plain[place][0].isupper()}
    checked = {word: is_english and word not in names for word in _longest(typed.values())}
    options = {
        word: _corrections(word, freely) for word, freely in checked.items() if word not in real
    }
    slips = {word: _slips(word, freely) for word, freely in checked.items() if word in real}
    wanted = {term for some in slips.values() for term in some}
    wanted |= {one.term for some in options.values() for one in some}
    counts = count(wanted | set(map(words.term, options)))

    corrected = {
        word: better
        for word, some in options.items()
        if (better := _best(word, some, counts, unaided=checked[word]))
    }
    aliases = {words.term(word): words.term(better) for word, better in corrected.items()}
    if more := {better: _slips(better, checked[word]) for word, better in corrected.items()}:
        counts = {**counts, **count({term for some in more.values() for term in some})}
    for word, some in (slips | more).items():
        for term in some.keys() & counts.keys():
            if counts[term] <= _MOST_USES_OF_A_SLIP and spelling.without_real_stems(some[term]):
                aliases[term] = words.term(word)

    meant = list(pieces)
    for place, word in typed.items():
        in_chat = is_english and word not in names and _CHAT_SPELLINGS.get(word)
        if better := in_chat or corrected.get(word):
            better = better.capitalize() if plain[place][0].isupper() else better
            meant[place] = pieces[place].replace(plain[place], better, 1)
    return Spelling(meant, aliases)


def _longest(typed: Collection[str]) -> list[str]:
    eligible = [
        word
        for word in dict.fromkeys(typed)
        if _SHORTEST <= len(word) <= _LONGEST
        and word not in words.FUNCTION_WORDS
        and word not in _CHAT_SPELLINGS
    ]
    return sorted(eligible, key=len, reverse=True)[:_MOST_CHECKED]


def _best(
    word: str, options: Sequence[_Variant], counts: Mapping[int, int], *, unaided: bool
) -> str | None:
    """The word that was meant, if it was not this one."""
    uses = counts.get(words.term(word), 0)
    held = [one for one in options if one.term in counts or one.text in words.FUNCTION_WORDS]
    if uses:
        # The scope has this spelling too, so only a plain slip of a real word is corrected.
        held = [one for one in held if one.doubt <= 1 and uses <= _MOST_USES_OF_A_SLIP]
    if held:
        return min(held, key=lambda one: (one.doubt, -counts.get(one.term, 0), one.text)).text
    # The scope may have the matter in other words, which the encoder finds once it can read this.
    if unaided and not uses:
        most_doubt = min(options[0].doubt if options else 0, len(word) >= _SHORTEST_UNAIDED)
        likely = [one for one in options if one.doubt <= most_doubt]
        return likely[0].text if len(likely) == 1 else None
    return None


@lru_cache(maxsize=2048)
def _corrections(word: str, freely: bool) -> tuple[_Variant, ...]:
    """What a word that is not in the dictionary may stand for."""
    found: dict[str, _Variant] = {}
    for doubt, spellings in enumerate(_spellings_by_doubt(word, freely)):
        for text in sorted(spellings - found.keys()):
            found[text] = _Variant(text, _term(text), doubt)
    return tuple(one for one in found.values() if one.term != words.term(word))


def _spellings_by_doubt(word: str, freely: bool) -> Iterator[set[str]]:
    small, completed = spelling.small_slips(word), spelling.completed(word)
    yield spelling.in_dictionary(small)
    yield spelling.in_dictionary(spelling.sound_slips(word) if freely else ())
    yield spelling.in_dictionary(spelling.mistyped(word) | completed if freely else ())
    # These find the names and jargon that only the scope knows.
    yield spelling.without_real_stems(small)
    if freely and len(word) >= _SHORTEST_WITH_TWO_SLIPS:
        twice = {two for one in spelling.sound_slips(word) for two in spelling.sound_slips(one)}
        yield spelling.in_dictionary(twice)
    if len(word) >= _SHORTEST_UNAIDED:
        yield spelling.without_real_stems(completed)


@lru_cache(maxsize=1024)
def _slips(word: str, freely: bool) -> Mapping[int, Sequence[str]]:
    """The ways to misspell a real word that give no other real word, by their terms."""
    spellings = spelling.mistyped(word) if freely else spelling.small_slips(word)
    unreal = list(spellings - spelling.in_dictionary(spellings))
    found: dict[int, list[str]] = {}
    for term, one in zip(words.terms_in_script_of(word, unreal), unreal, strict=True):
        found.setdefault(term, []).append(one)
    found.pop(words.term(word), None)
    return found


# Variants would push the real words out of the cache of terms.
_term = words.term.__wrapped__
