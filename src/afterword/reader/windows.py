"""Cuts a message into the windows of tokens that a backbone reads, for fitting and for use."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from afterword.base.language import sentences
from afterword.base.language.sentences import Span

# Gives a word's ids.
Tokenize = Callable[[str], list[int]]
# The ids of BERT's [CLS], [SEP] and pilcrow, which the word model keeps free too.
BEGIN, BETWEEN, NEW_LINE = 101, 102, 1086

_WINDOW, _OPENING, _EARLIER, _LONGEST_WORD = 144, 24, 16, 12
# A long message is mostly pasted, with its writer's own words at the two ends.
_FIRST_CHARACTERS, _LAST_CHARACTERS = 3_000, 500
_WORD = re.compile(r"\S+")


@dataclass(frozen=True, slots=True)
class Window:
    """Some whole sentences, after `framing` ids that show where they stand."""

    ids: list[int]
    framing: int
    # Each sentence's place in the message, and among the ids.
    sentences: list[tuple[Span, slice]] = field(default_factory=list)
    # The same for each word.
    words: list[tuple[Span, slice]] = field(default_factory=list)


def cut(text: str, earlier: Sequence[str], tokenize: Tokenize) -> list[Window]:
    """Cut a message up. `earlier` has the user's first and last ones of its conversation."""

    def ids(of: str, most: int) -> list[int]:
        words = islice(_WORD.findall(of[: 12 * most]), most)
        return [one for word in words for one in tokenize(word)[:_LONGEST_WORD]][:most]

    thread, between = [BEGIN], [BETWEEN]
    for one, most in zip(earlier, (_OPENING, _EARLIER), strict=False):
        thread += ids(one, most) + between
    groups: list[list[tuple[Span, list[tuple[Span, list[int]]]]]] = []
    size = _WINDOW
    for span in _read_spans(text):
        found = _WORD.finditer(text, *span)
        words = [(one.span(), tokenize(one[0])[:_LONGEST_WORD]) for one in islice(found, _WINDOW)]
        if not (length := sum(len(tokens) for _, tokens in words)):
            continue
        if size + length > _WINDOW:
            groups.append([])
            size = 0
        groups[-1].append((span, words))
        size += length + 1
    windows = []
    for place, group in enumerate(groups):
        # Either end may say what the rest is: "Translate this:", or "Is that a scam?"
        opening = ids(text, _OPENING) + between if place else []
        ending = ids(text[-60:], _EARLIER) + between if place + 1 < len(groups) else []
        framing = [*thread, *opening, *ending]
        window = Window(framing, len(framing))
        for span, words in group:
            before = text[max(span[0] - 4, 0) : span[0]]
            window.ids.extend([NEW_LINE] if "\n" in before else ())
            first = len(window.ids)
            for word, tokens in words:
                if tokens and len(window.ids) < 2 * _WINDOW:
                    window.words.append((word, slice(at := len(window.ids), at + len(tokens))))
                    window.ids.extend(tokens)
            window.sentences.append((span, slice(first, len(window.ids))))
        window.ids.extend(between)
        windows.append(window)
    return windows


def _read_spans(text: str) -> list[Span]:
    """Return all sentences of a message, or those at the two ends of a long one."""
    if len(text) <= _FIRST_CHARACTERS + _LAST_CHARACTERS:
        return list(sentences.split(text, at_colons=True))
    first = list(sentences.split(text[:_FIRST_CHARACTERS], at_colons=True))
    last = list(sentences.split(text[-_LAST_CHARACTERS:], at_colons=True))
    offset = len(text) - _LAST_CHARACTERS
    return first[:-1] + [(offset + start, offset + stop) for start, stop in last[1:]]
