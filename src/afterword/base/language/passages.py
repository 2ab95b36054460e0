"""Splits a long text into passages that an encoder reads whole."""

import re
from collections.abc import Iterator

# Bytes, not characters, because they track an encoder's tokens better across scripts.
PASSAGE_BYTES = 640
_SHORTEST_SHARE = 0.4
# The best place to cut comes first: a paragraph, a line or sentence, a clause, a word.
_BREAKS = [
    re.compile(pattern)
    for pattern in (r"\n\s*\n", r"\n|[.!?।؟][\"')\]”]*\s|[。！？]", r"[,;:]\s|[，、；]", r"\s")
]
_VISIBLE = re.compile(r"\S")
# With nowhere to cut, passages overlap so that the word under the cut stays findable.
_OVERLAP = 24
# Base64 or hexadecimal, in one piece or in lines as mail and PEM wrap it.
_ENCODED = re.compile(r"[\w+/=-]{60,}+(?:(?:\r?\n|(?:\\r)?\\n)[\w+/=-]{60,}+)*+", re.ASCII)
# Someone may look for any one of a list of checksums.
_LINES_OF_HASHES = re.compile(r"[0-9a-fA-F]{60,128}\r?\n")
_SHORTEST_DATA, _OPENING = 2_000, 64


def split(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each passage. Together they cover all but white space.

    Of encoded data, such as an image in base64, they cover only the opening.
    """
    position = 0
    for data in _ENCODED.finditer(text) if len(text) >= _SHORTEST_DATA else ():
        if _is_data(data[0]):
            yield from _split(text, position, data.start() + _OPENING)
            position = data.end()
    yield from _split(text, position, len(text))


def _is_data(run: str) -> bool:
    """Whether a run is long, and mixes digits with letters as no list of words or paths does."""
    digits, separators = sum(map(run.count, "0123456789")), sum(map(run.count, "/_-"))
    is_mixed = 0.02 * len(run) < digits < 0.9 * len(run) and separators < 0.06 * len(run)
    return len(run) >= _SHORTEST_DATA and is_mixed and not _LINES_OF_HASHES.match(run)


def _split(text: str, position: int, stop: int) -> Iterator[tuple[int, int]]:
    while visible := _VISIBLE.search(text, position, stop):
        start = visible.start()
        window = _fitting(text[start : min(start + PASSAGE_BYTES, stop)])
        if not _VISIBLE.search(text, start + len(window), stop):
            yield start, start + len(window.rstrip())
            return
        cut = _best_cut(window)
        yield start, start + len(window[:cut].rstrip())
        position = start + (cut or len(window) - _OVERLAP)


def _fitting(window: str) -> str:
    while (size := len(window.encode(errors="replace"))) > PASSAGE_BYTES:
        window = window[: len(window) * PASSAGE_BYTES // size]
    return window


def _best_cut(window: str) -> int | None:
    shortest = int(len(window) * _SHORTEST_SHARE)
    for pattern in _BREAKS:
        if ends := [match.end() for match in pattern.finditer(window, shortest)]:
            return ends[-1]
    return None
