"""Streams the values of a JSON or JSON Lines file, each with its line.

The standard decoder does the parsing, since it alone keeps lone surrogates and gives positions.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from afterword.base import validation
from afterword.operations.transfer.source import LineError

MAX_VALUE_CHARACTERS = 128_000_000
# Some tools end a file with Ctrl-Z, and files that were joined keep their marks.
_SPACE = re.compile(r"[ \t\r\n\ufeff\x1a]*")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) != len(pairs):
        for key, inner in pairs:
            if value[key] is not inner and value[key] != inner:
                raise ValueError(f"the key {validation.shown(key)} stands twice in one object")
    return value


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)


class _Reader:
    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = chunks
        self._text = ""
        self._position = 0
        self.line = 1

    def _read_more(self) -> bool:
        """Double the text at hand, so that a long value is parsed only a few times over."""
        parts = [self._text[self._position :]]
        wanted, added = min(len(parts[0]), MAX_VALUE_CHARACTERS - len(parts[0])), 0
        for chunk in self._chunks:
            parts.append(chunk)
            if (added := added + len(chunk)) > wanted:
                break
        self._text, self._position = "".join(parts), 0
        return added > 0

    def _advance(self, position: int) -> None:
        self.line += self._text.count("\n", self._position, position)
        self._position = position

    def peek(self) -> str:
        """Return the next character after white space, or nothing at the end."""
        while True:
            space = _SPACE.match(self._text, self._position)
            self._advance(space.end() if space else self._position)
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def skip(self) -> None:
        self._advance(self._position + 1)

    def value(self) -> tuple[int, Any]:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                line = self.line + self._text.count("\n", self._position, error.pos)
                cut_off = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if cut_off and len(self._text) - self._position > MAX_VALUE_CHARACTERS:
                    cause = f"one value has more than {MAX_VALUE_CHARACTERS:,} characters."
                    raise LineError(self.line, f"{cause} Save it as JSON Lines.") from None
                ended = error.msg.startswith("Unterminated") or not self._text[error.pos :].strip()
                if not (cut_off and self._read_more()):
                    cause = "the file ends in the middle of a value" if ended else error.msg
                    raise LineError(line, f"this is not valid JSON: {cause}.") from None
            except RecursionError:
                cause = f"the value is nested more than {validation.MAX_NESTING} levels deep."
                raise LineError(self.line, cause) from None
            except ValueError as error:
                raise LineError(self.line, f"{error}.") from None
            else:
                line = self.line
                self._advance(end)
                return line, value


def values(chunks: Iterator[str]) -> Iterator[tuple[int, int, Any]]:
    """(line, list, value): each top-level value, or each element of a top-level list.

    `list` numbers the top-level lists from 1, and is 0 outside them.
    """
    reader, lists = _Reader(chunks), 0
    while opening := reader.peek():
        if opening != "[":
            line, value = reader.value()
            yield line, 0, value
            continue
        lists += 1
        reader.skip()
        while reader.peek() != "]":
            line, value = reader.value()
            yield line, lists, value
            if (following := reader.peek()) == ",":
                reader.skip()
            elif following != "]":
                cause = "',' or ']' is missing" if following else "the file ends inside a list"
                raise LineError(reader.line, f"this is not valid JSON: {cause}.")
        reader.skip()


def lines(chunks: Iterator[str]) -> Iterator[str]:
    parts: list[str] = []
    for chunk in chunks:
        first, *others = chunk.split("\n")
        parts.append(first)
        if sum(map(len, parts)) > MAX_VALUE_CHARACTERS:
            raise LineError(None, f"one line has more than {MAX_VALUE_CHARACTERS:,} characters.")
        for one in others:
            yield "".join(parts)
            parts = [one]
    yield "".join(parts)
