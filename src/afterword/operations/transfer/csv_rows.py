"""Streams the rows of a CSV file as spreadsheets save it, each with its line."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

from afterword.base import validation
from afterword.operations.transfer.fields import field_of
from afterword.operations.transfer.source import LineError, UnknownFormatError

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50
_MAX_LINE_CHARACTERS = 2 * validation.MAX_TEXT_CHARACTERS


def _lines(chunks: Iterator[str]) -> Iterator[str]:
    number, unfinished = 0, ""
    for chunk in chunks:
        # The last line may be cut short, even between a CR and its LF.
        *finished, unfinished = io.StringIO(unfinished + chunk, newline="").readlines() or [""]
        number += len(finished)
        yield from finished
        if len(unfinished) > _MAX_LINE_CHARACTERS:
            raise LineError(number + 1, f"it has more than {_MAX_LINE_CHARACTERS:,} characters.")
    yield unfinished.rstrip("\x1a")


def _find_header(opening: list[str]) -> tuple[int, str, list[str]]:
    """Find the header among the opening lines, and return its place, delimiter and cells.

    The header is the line with the most known columns, one of which must hold the text.
    """
    options = []
    for place, line in enumerate(opening):
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                fields = set(filter(None, map(field_of, cells)))
                if fields & {"content", "fact"}:
                    options.append(((len(fields), -place, len(cells)), place, delimiter, cells))
    if not options:
        first = next((line.strip() for line in opening if line.strip()), "")
        raise UnknownFormatError(
            1,
            "this is not JSON, and as CSV it has no header with a column named content, text, "
            f"message or fact. Give the column of text one of these names. "
            f"It begins {validation.shown(first)}.",
        )
    _, place, delimiter, cells = max(options)
    # A later line that only looks more like a header is a row, if an earlier one is as wide.
    filled = sum(map(bool, cells))
    wide = [one for one in options if one[2] == delimiter and sum(map(bool, one[3])) >= filled]
    return min(wide, key=lambda one: one[1])[1:]


def rows(chunks: Iterator[str], skipped_lines: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line and its cells by name. Lines above the header go to `skipped_lines`."""
    lines = _lines(chunks)
    opening = list(islice(lines, _HEADER_WITHIN))
    place, delimiter, header = _find_header(opening)
    skipped_lines += [
        line for line in opening[:place] if not re.fullmatch(r'[\s,;|"]*|sep=.\s*', line)
    ]
    header = [cell.strip() for cell in header]
    if twice := {name for name, count in Counter(header).items() if name and count > 1}:
        raise LineError(place + 1, f"the column {validation.shown(min(twice))} stands twice.")
    # Spaces after the header's delimiters show that the file was laid out by hand.
    padded = delimiter + " " in opening[place]
    body = chain(opening[place + 1 :], lines)
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=padded, strict=True)
    while True:
        line = place + 2 + reader.line_num
        # The limit is the whole process's, so it is raised only while a row is read.
        limit = csv.field_size_limit(max(csv.field_size_limit(), _MAX_LINE_CHARACTERS))
        try:
            cells = next(reader, None)
        except csv.Error as error:
            cause = "a quote is never closed" if "end of data" in str(error) else error
            raise LineError(line, f"this is not valid CSV: {cause}.") from None
        finally:
            csv.field_size_limit(limit)
        if cells is None:
            return
        is_header = [cell.strip().lstrip("\ufeff") for cell in cells] == header
        if any(map(str.strip, cells)) and not is_header:
            yield line, _named(line, header, cells, delimiter)


def _named(line: int, header: list[str], cells: list[str], delimiter: str) -> dict[str, str]:
    if any(map(str.strip, cells[len(header) :])):
        cause = f"the row has {len(cells)} cells and the header {len(header)}."
        raise LineError(line, f"{cause} Put quotes around text that holds {delimiter!r}.")
    if any(field_of(name) in ("content", "fact") for name in header[len(cells) :]):
        raise LineError(line, f"the row has {len(cells)} of {len(header)} cells, and no text.")
    return {
        name or f"column {place}": cell
        for place, (name, cell) in enumerate(zip(header, cells, strict=False), 1)
        if cell.strip() or field_of(name) in ("content", "fact")
    }
