"""Streams the text of a file that is being imported."""

import codecs
import json
from collections.abc import Iterator
from typing import IO

from afterword.errors import InvalidInputError

_CHUNK = 1 << 18
_NOT_TEXT = {
    b"PK\x03\x04": "a ZIP archive or a spreadsheet. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an old Office file. Save it as CSV",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"\xfd7zXZ": "compressed with xz. Unpack it first",
    b"SQLite format 3": "a SQLite database. If it is Afterword's, export it and import that",
}


class LineError(InvalidInputError):
    """A fault in the file, with its line."""

    def __init__(self, line: int | None, cause: object) -> None:
        super().__init__(f"line {line}: {cause}" if line else str(cause))


class UnknownFormatError(LineError):
    """The file's start shows that it holds no memories at all, unlike a file with a fault."""


class Source:
    """A file that can be read more than once."""

    def __init__(self, file: IO[bytes], encoding: str | None) -> None:
        self._file = file
        self._start = file.tell()
        self._encoding = _encoding(file.read(4096), encoding)

    @property
    def position(self) -> int:
        return self._file.tell() - self._start

    def chunks(self) -> Iterator[str]:
        self._file.seek(self._start)
        decoder = codecs.getincrementaldecoder(self._encoding)()
        line, opening = 1, True
        while True:
            raw = self._file.read(_CHUNK)
            try:
                text = decoder.decode(raw, final=not raw)
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):
                    line += error.object[: error.start].count(b"\n")
                raise LineError(
                    line,
                    f"this is not {self._encoding.removesuffix('-sig').upper()} text. Save "
                    "the file as UTF-8, or name its encoding, as in --encoding cp1252.",
                ) from None
            line += text.count("\n")
            yield text.lstrip("\ufeff") if opening else text
            opening = False
            if not raw:
                return


def _encoding(head: bytes, given: str | None) -> str:
    """Choose the codec for a file that begins with `head`, or refuse one that is not text."""
    for mark, advice in _NOT_TEXT.items():
        if head.startswith(mark):
            raise InvalidInputError(f"this is {advice}.")
    try:
        "".encode(given or "utf-8")
    except LookupError:
        raise InvalidInputError(f"{given!r} is not a text encoding.") from None
    found = json.detect_encoding(head)
    return given if given and found == "utf-8" else found
