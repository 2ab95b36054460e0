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
from afterword.operations.transfer.sections import Block, Content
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
_WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"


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
            None, "this Word file is old or has a password. Save it as .docx, without one."
        )
    is_page = (
        re.match(rb"(?i)\W*(?:\?xml[^>]*>\W*)?(?:doctype html|html)\b", head) and b"<" in head[:20]
    )
    return SUFFIXES.get(suffix) or ("HTML" if is_page and suffix in ("", ".doc") else None)


def notes(
    file: IO[bytes], format: Format, origin: str | None, name: str, encoding: str | None
) -> Iterator[Parsed]:
    """Parse a document. A later import knows a nameless one by its first heading."""
    if not is_installed():
        raise MissingExtraError.of("documents", f"Importing {format} files")
    start = file.tell()
    if file.seek(0, io.SEEK_END) - start > MAX_BYTES[format]:
        raise InvalidInputError(f"it has more than {MAX_BYTES[format]:,} bytes. Split it.")
    file.seek(start)
    title, blocks, scanned = _read(file, format, encoding)
    if scanned:
        pages = ", ".join(map(str, scanned[:10])) + "…" * (len(scanned) > 10)
        warn(f"In {name}, these pages are pictures with no text, and are left out: {pages}.")
        yield Skipped("pages with no text", len(scanned))
    # The folders tell `t3/manual.pdf` from `t5/manual.pdf`.
    *folders, name = name.split("/")
    whole_title = " > ".join([*folders, title or sections.title_of(name)])
    found = sections.notes(blocks, whole_title, in_pieces=True)
    # A file that has been emptied still retires what it said.
    yield ParsedNotes(origin or f"input: {title} > {next(iter(found), '')}", found, "document")
    if not found:
        raise UnknownFormatError(None, f"this {format} file has no text.")


def text_of(file: IO[bytes], format: Format) -> str:
    """Return a document's text, a block to a line."""
    return "\n".join(one.text for one in _read(file, format, None).blocks)


def _read(file: IO[bytes], format: Format, encoding: str | None) -> Content:
    if format == "PDF":
        from afterword.operations.transfer import pdf

        return pdf.read(file)
    return _of_page(_of_word(file) if format == "Word" else _decoded(file, encoding))


def _of_word(file: IO[bytes]) -> str:
    import mammoth

    try:
        with (
            zipfile.ZipFile(io.BytesIO(file.read())) as given,
            zipfile.ZipFile(text := io.BytesIO(), "w") as kept,
        ):
            parts = [one for one in given.infolist() if one.filename.endswith((".xml", ".rels"))]
            if sum(one.file_size for one in parts) > MAX_XML_BYTES:
                raise InvalidInputError(
                    f"its text and formatting have more than {MAX_XML_BYTES:,} bytes. Split it."
                )
            for one in parts:
                kept.writestr(one.filename, _as_shown(given.read(one)))
        return str(mammoth.convert_to_html(text, convert_image=lambda _: []).value)
    except InvalidInputError:
        raise
    except Exception as error:
        raise InvalidInputError(
            f"this Word file is damaged, or is no Word file: {error}."
        ) from error


def _as_shown(part: bytes) -> bytes:
    """Take out hidden text, which Mammoth would keep, and unwrap the fields that it would drop."""
    from lxml import etree

    if b"vanish" not in part and b"fldSimple" not in part:
        return part
    tree = etree.fromstring(part, etree.XMLParser(resolve_entities=False))
    hidden = "//w:r[w:rPr/w:vanish[not(@w:val='0' or @w:val='false')]]"
    for one in tree.xpath(hidden, namespaces={"w": _WORD}):
        one.getparent().remove(one)
    etree.strip_tags(tree, f"{{{_WORD}}}fldSimple")
    return bytes(etree.tostring(tree))


def _decoded(file: IO[bytes], encoding: str | None) -> str:
    import webencodings

    start = file.tell()
    named = re.search(
        rb"""(?i)<(?:meta|\?xml)\b[^>]*(?:charset|encoding)=["']?([\w-]+)""", file.read(4_096)
    )
    file.seek(start)
    declared = webencodings.lookup(named[1].decode()) if named else None
    return "".join(Source(file, encoding or (declared and declared.codec_info.name)).chunks())


def _of_page(page: str) -> Content:
    from afterword.base import html

    tree, failure = html.parsed(page)
    if failure:
        raise InvalidInputError(f"its HTML cannot be read to the end: {failure}.")
    title = " ".join((tree.findtext("head/title") or "").split())
    # A site's menus, and the links that Sphinx and others put beside each heading.
    for one in tree.xpath("//nav | //*[@role='navigation'] | //a[@class='headerlink']"):
        one.drop_tree()
    for one in tree.xpath("//a[starts-with(@href, 'http')]"):
        if (words := one.text_content().strip()) and words not in one.get("href"):
            one.tail = f" ({one.get('href')}){one.tail or ''}"
    lines = (one for one in html.lines(tree, " | ") if one.text.strip(" |"))
    return Content(title, [Block(one.text, one.level) for one in lines], [])
