"""Counts a chat model's tokens with no download, erring on the high side."""

import math
import re
from collections.abc import Callable
from typing import TypeVar

Text = TypeVar("Text")
Result = TypeVar("Result")

# Each match is about one token in a modern vocabulary. Case changes and consonant clusters
# end a match early, since they mark ids and rare words, which take more tokens.
_ASCII_TOKENS = re.compile(
    r" ?(?:[A-Z]?[b-df-hj-np-tv-xz]{3}(?=[b-df-hj-np-tv-xz]{2})"
    r"|[A-Z]?[a-z]{1,5}|[A-Z]{1,2}|[!-/:-~])"
    r"| {1,4}|[\x00-\x7f]"
)
_OTHER_RUNS = re.compile(r"[^\x00-\x7f]+")
# The most that a character costs, by the last code point of its range.
_COSTS = (
    (0x036F, 1.5),  # Latin with accents
    (0x03FF, 1.25),  # Greek
    (0x052F, 0.9),  # Cyrillic
    (0x058F, 2.0),  # Armenian
    (0x07FF, 1.4),  # Hebrew and Arabic
    (0x09FF, 2.0),  # Devanagari and Bengali
    (0x0DFF, 3.0),  # other Indic scripts
    (0x0E7F, 2.0),  # Thai
    (0x1FFF, 3.0),
    (0x206F, 1.5),  # punctuation
    (0x2FFF, 3.0),  # symbols
    (0x30FF, 1.3),  # kana
    (0xD7FF, 2.2),  # Chinese and Korean
    (0xFFFF, 3.0),
    (0x10FFFF, 4.0),  # emoji
)


def count_tokens(text: str) -> int:
    total = float(len(_ASCII_TOKENS.findall(text)))
    if not text.isascii():
        for run in _OTHER_RUNS.findall(text):
            for point in map(ord, run):
                total += next(cost for last, cost in _COSTS if point <= last)
    return math.ceil(max(total, len(text) / 4))


def remembering(measure: Callable[[Text], Result], most: int = 50_000) -> Callable[[Text], Result]:
    """Wrap a function of text, such as a token counter, in a cache of at most `most` results.

    The cache keeps only hashes, so a forgotten text does not linger in it.
    """
    known: dict[int, Result] = {}

    def remembered(text: Text) -> Result:
        if (found := known.get(key := hash(text))) is None:
            if len(known) >= most:
                known.clear()
            found = known[key] = measure(text)
        return found

    return remembered
