"""Facts that are the sections of a Markdown file or of a document, as their metadata says."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from afterword.base import validation
from afterword.base.language import sentences
from afterword.kinds.facts import versions
from afterword.storage.rows import FactChangeRow, FactRow
from afterword.storage.tables import facts, markers
from afterword.storage.transaction import Transaction

MARKDOWN, DOCUMENT = '"source":"markdown"', '"source":"document"'


def stored(transaction: Transaction) -> Iterator[tuple[FactRow, str, str]]:
    for source in (MARKDOWN, DOCUMENT):
        yield from of_files(facts.with_metadata(transaction, source, 2**31))


def of_files(rows: Sequence[FactRow]) -> Iterator[tuple[FactRow, str, str]]:
    """Yield each fact that is a section, with its file and heading."""
    for row in rows:
        metadata = validation.loaded_metadata(row.metadata)
        is_section = metadata.get("source") in ("markdown", "document")
        if is_section and {"file", "heading"} <= metadata.keys():
            yield row, str(metadata["file"]), str(metadata["heading"])


def untitled(heading: str, text: str) -> str:
    """Return a section's text without the file's title before its heading."""
    return _parts(heading, text)[0]


def body_of(heading: str, text: str) -> str:
    return _parts(heading, text)[1]


def _parts(heading: str, text: str) -> tuple[str, str]:
    # A heading that a file repeats has a number, which its text lacks.
    for one in (heading, re.sub(r" #\d+$", "", heading)):
        if (start := f" > {text}: ".find(f" > {one}: ")) >= 0:
            return text[start:], text[start + len(one) + 2 :] or text[start:]
    return text, text


def markers_of(changes: Sequence[FactChangeRow]) -> Iterator[bytes]:
    """Yield a marker for each text that a file has given one of these facts."""
    imported = [(one.serial, json.loads(one.fields)) for one in changes if one.actor == "import"]
    headings = {
        serial: str(json.loads(fields["metadata"]).get("heading"))
        for serial, fields in imported
        if any(one in (fields.get("metadata") or "") for one in (MARKDOWN, DOCUMENT))
    }
    pieces = {serial for serial, fields in imported if DOCUMENT in (fields.get("metadata") or "")}
    for serial, fields in imported:
        if serial in pieces and "text" in fields:
            yield from (one for _, one in sentences_of(headings[serial], fields["text"]))
        elif serial in headings and "text" in fields:
            yield from markers_of_note(headings[serial], fields["text"])


def sentences_of(heading: str, text: str) -> Iterator[tuple[str, bytes]]:
    """Yield the sentences of a document's piece, each with its marker. An edit moves the cuts."""
    section = re.sub(r" #\d+$", "", heading)
    body = body_of(heading, text)
    # Each keeps the space after it, so that those which stay can be joined again.
    for start, end in pairwise([0, *[at for at, _ in sentences.split(body)][1:], len(body)]):
        one = body[start:end]
        yield one, markers.of_note(versions.digest(f"{section}: {' '.join(one.split())}"))


def markers_of_note(heading: str, text: str) -> list[bytes]:
    """Return a note's marker, and that of its words under any other heading or file name."""
    body = body_of(heading, text)
    texts = [text, body] if len(body) >= markers.TELLING_LENGTH else [text]
    return [markers.of_note(versions.digest(one)) for one in texts]
