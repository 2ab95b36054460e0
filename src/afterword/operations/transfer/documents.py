"""Reads PDF, Word and HTML files as notes. The libraries come with the `documents` extra."""

import io
import re
import zipfile
from collections.abc import Iterator
from importlib.util import find_spec
from typing import IO, Literal

from afterword.errors import InvalidInputError, MissingExtraError, warn
from afterword.kinds.kind import Parsed
from afterword.operations.transfer import sections
from afterword.operations.transfer.parsed import ParsedNotes, Skipped
from afterword.operations.transfer.sections import Block
from afterword.operations.transfer.source import Source, UnknownFormatError

Format = Literal["PDF", "Word", "HTML"]

SUFFIXES: dict[str, Format] = {
    ".pdf": "PDF",
    ".docx": "Word",
    ".html": "HTML",
    ".htm": "HTML",
    ".xhtml": "HTML",
}
MAX_BYTES: dict[Format, int] = {"PDF": 200_000_000, "Word": 200_000_000, "HTML": 20_000_000}
# A Word file is a ZIP archive, and this bounds its unpacked XML.
MAX_XML_BYTES = 20_000_000
WORDS_TEXT = "word/document.xml"


def is_installed() -> bool:
    return all(map(find_spec, ("pypdfium2", "mammoth", "inscriptis", "webencodings")))


def format_of(file: IO[bytes], suffix: str) -> Format | None:
    start, head = file.tell(), file.read(1_024)
    file.seek(start)
    if head.lstrip().startswith(b"%PDF-"):
        return "PDF"
    # Any other archive was unpacked before, or is refused as one.
    if head.startswith(b"PK\x03\x04") and suffix in ("", ".docx", ".doc", ".docm", ".dotx"):
        return "Word"
    if head.startswith(b"\xd0\xcf\x11\xe0") and suffix in (".doc", ".docx"):
        raise UnknownFormatError(
            None,
            "this Word file is of the old kind, or has a password. Save it as .docx, without one.",
        )
    is_page = (
        re.match(rb"(?i)\W*(?:\?xml[^>]*>\W*)?(?:doctype html|html)\b", head) and b"<" in head[:20]
    )
    return SUFFIXES.get(suffix) or ("HTML" if is_page and suffix in ("", ".doc") else None)


def notes(
    file: IO[bytes], format: Format, origin: str | None, name: str, encoding: str | None
) -> Iterator[Parsed]:
    """Parse a document. One from a stream with no name is known by its title in a later import."""
    if not is_installed():
        raise MissingExtraError.of("documents", f"Importing {format} files")
    start = file.tell()
    if file.seek(0, io.SEEK_END) - start > MAX_BYTES[format]:
        raise InvalidInputError(f"it has more than {MAX_BYTES[format]:,} bytes. Split it.")
    file.seek(start)
    if format == "PDF":
        from afterword.operations.transfer import pdf

        title, blocks, scanned = pdf.read(file)
        if scanned:
            pages = ", ".join(map(str, scanned[:10])) + "…" * (len(scanned) > 10)
            warn(f"In {name}, these pages are pictures with no text, and are left out: {pages}.")
            yield Skipped("pages with no text", len(scanned))
    else:
        title, blocks = _of_page(_of_word(file) if format == "Word" else _decoded(file, encoding))
    if not (found := sections.notes(blocks, title or sections.title_of(name), in_pieces=True)):
        raise UnknownFormatError(None, f"this {format} file has no text.")
    yield ParsedNotes(
        origin or f"input: {title or next(iter(found.values())).text[:60]}", found, "document"
    )


def _of_word(file: IO[bytes]) -> str:
    import mammoth

    content = io.BytesIO(file.read())
    try:
        with zipfile.ZipFile(content) as archive:
            size = sum(
                one.file_size
                for one in archive.infolist()
                if not one.filename.startswith(("word/media/", "word/embeddings/", "word/fonts/"))
            )
        if size <= MAX_XML_BYTES:
            return str(mammoth.convert_to_html(content, convert_image=lambda _: []).value)
    except Exception as error:
        raise InvalidInputError(
            f"this Word file is damaged, or is no Word file: {error}."
        ) from error
    raise InvalidInputError(
        f"its text and formatting have more than {MAX_XML_BYTES:,} bytes. Split it."
    )


def _decoded(file: IO[bytes], encoding: str | None) -> str:
    import webencodings

    start = file.tell()
    named = re.search(
        rb"""(?i)<(?:meta|\?xml)\b[^>]*(?:charset|encoding)=["']?([\w-]+)""", file.read(4_096)
    )
    file.seek(start)
    declared = webencodings.lookup(named[1].decode()) if named else None
    return "".join(Source(file, encoding or (declared and declared.codec_info.name)).chunks())


def _of_page(page: str) -> tuple[str, list[Block]]:
    from afterword.base import html

    tree, failure = html.parsed(page)
    if failure:
        raise InvalidInputError(f"its HTML cannot be read to the end: {failure}.")
    title = " ".join((tree.findtext("head/title") or "").split())
    # A site's menus, and the links that Sphinx and others put beside each heading.
    for one in tree.xpath("//nav | //*[@role='navigation'] | //a[@class='headerlink']"):
        one.drop_tree()
    lines = (one for one in html.lines(tree, " | ") if one.text.strip(" |"))
    return title, [Block(one.text, one.level) for one in lines]
