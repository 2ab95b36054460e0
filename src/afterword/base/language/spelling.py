"""The slips that people make in typing a word, and whether a word is in the English dictionary."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import compress
from string import ascii_lowercase

import numpy as np
from numpy.typing import NDArray

from afterword.base.language import words

# In a shorter word, a changed or missing letter is more often another word: "wifi" and "wife".
_SHORTEST_WITH_ANY_SLIP = 5
# Likewise for the last letter, which also tells "Daniel" from "Daniela".
_SHORTEST_WITH_SLIP_AT_END = 8
_VOWELS = "aeiouy"
_SOUND_ALIKE = (_VOWELS, "csz", "ckq", "gj", "fv", "dt", "mn")
_KEY_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_KEY_PAIRS = [row[place : place + 2] for row in _KEY_ROWS for place in range(len(row) - 1)]
_MISTAKEN_FOR = {
    letter: {other for group in (*_SOUND_ALIKE, *_KEY_PAIRS) if letter in group for other in group}
    for letter in ascii_lowercase
}


def small_slips(word: str) -> set[str]:
    """Spellings with two letters swapped, or a letter doubled or no longer doubled."""
    found = set()
    for before, letter, after in _cuts(word, 0, len(word)):
        found.add(before + after[:1] + letter + after[1:])
        if before:
            found.add(before + after if after[:1] == letter else before + 2 * letter + after)
    return found - {word}


def sound_slips(word: str) -> set[str]:
    """Small slips, and spellings with a vowel changed, left out or put in."""
    found = small_slips(word)
    for before, letter, after in _inner_cuts(word):
        found.update(before + vowel + letter + after for vowel in _VOWELS)
        if letter in _VOWELS:
            found.update(before + vowel + after for vowel in ("", *_VOWELS))
    return found - {word}


def mistyped(word: str) -> set[str]:
    """Small slips, and spellings with a letter left out or mistaken for a similar or near one."""
    found = small_slips(word)
    for before, letter, after in _inner_cuts(word):
        found.update(before + other + after for other in ("", *_MISTAKEN_FOR.get(letter, ())))
    return found - {word}


def completed(word: str) -> set[str]:
    """Spellings with one more letter inside."""
    if len(word) < _SHORTEST_WITH_ANY_SLIP:
        return set()
    stop = len(word) + (len(word) >= _SHORTEST_WITH_SLIP_AT_END)
    return {word[:at] + one + word[at:] for at in range(1, stop) for one in ascii_lowercase}


def _cuts(word: str, start: int, stop: int) -> Iterator[tuple[str, str, str]]:
    return ((word[:place], word[place], word[place + 1 :]) for place in range(start, stop))


def _inner_cuts(word: str) -> Iterator[tuple[str, str, str]]:
    """Cut at each letter that may be mistyped. People seldom get the first one wrong."""
    if len(word) < _SHORTEST_WITH_ANY_SLIP:
        return iter(())
    return _cuts(word, 1, len(word) - (len(word) < _SHORTEST_WITH_SLIP_AT_END))


def in_dictionary(spellings: Iterable[str]) -> set[str]:
    """Those of the lower-case spellings that are English words or common names."""
    wanted, known = list(spellings), _dictionary()
    hashes = np.fromiter(map(hash, wanted), np.int64, len(wanted))
    places = np.minimum(known.searchsorted(hashes), len(known) - 1)
    return set(compress(wanted, known[places] == hashes))


def without_real_stems(spellings: Iterable[str]) -> set[str]:
    """The spellings that no real word shares a term with. "Carring" does, with "car"."""
    forms = {
        one: {one, stem, stem + "e", stem + "s", stem.removesuffix("i") + "y"}
        for one in spellings
        for stem in [words.stem(one)]
    }
    real = in_dictionary(form for some in forms.values() for form in some)
    return {one for one, some in forms.items() if some.isdisjoint(real)}


@cache
def _dictionary() -> NDArray[np.int64]:
    """Load the words as sorted hashes, which take 1 MB where the library's table takes 40."""
    from spellchecker import SpellChecker

    return np.sort(np.fromiter(map(hash, SpellChecker().word_frequency.keys()), np.int64))
