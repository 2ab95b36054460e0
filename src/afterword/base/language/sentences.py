"""Splits a text into sentences, by its punctuation and its lines."""

import re
from collections.abc import Iterator
from itertools import pairwise

Span = tuple[int, int]

LONGEST = 400
_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b[DM][rs])(?<!\bMrs)(?<!\bSt)(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)"
    r"(?<![.!?])[.!?]++[\"')\]”’]*+(?=\s|$)|[。！？؟\n]"
)
# Often only a colon or a quotation mark stands between a request and the text that it is for.
_HANDS_OVER = re.compile(r":(?=\s)|\s(?=[\"“](?:[^\"“” ]++ ){3})")


def split(text: str, *, at_colons: bool = False) -> Iterator[Span]:
    """Yield the start and end of each sentence. One that runs on is cut at a comma or a space."""
    cuts = {0, len(text), *(match.end() for match in _END.finditer(text))}
    cuts.update(match.end() for match in (_HANDS_OVER.finditer(text) if at_colons else ()))
    for start, stop in pairwise(sorted(cuts)):
        while start < stop:
            end = min(stop, start + LONGEST)
            if end < stop:
                places = (text.rfind(one, start + LONGEST // 2, end) for one in ", ")
                end = next((place + 1 for place in places if place > 0), end)
            piece = text[start:end]
            first, last = end - len(piece.lstrip(" \t\r\n-*•")), start + len(piece.rstrip())
            if first < last:
                yield first, last
            start = end


def texts(text: str) -> list[str]:
    return [text[start:end] for start, end in split(text)]
