"""Reads the lines and headings of a PDF, with PDFium."""

import re
import threading
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import IO, NamedTuple

import pypdfium2 as pdfium
from pypdfium2 import raw

from afterword.errors import InvalidInputError
from afterword.operations.transfer.sections import Block
from afterword.operations.transfer.source import UnknownFormatError

MAX_PAGES, MAX_CHARACTERS = 3_000, 10_000_000
# PDFium must never run in two threads at once.
_LOCK = threading.Lock()
# In a file with no bookmarks, a line of this much larger type than the body's is a heading.
_LARGER, _LONGEST_HEADING, _LINES_OF_A_HEADING = 1.12, 120, 3
# A header or a footer stands at the same height on this many pages. The margin is in points.
_RUNNING, _MARGIN = 3, 110
_LEADER = re.compile(r"(?<![. ]) ?(?:\. ?){4,}+")


class Pdf(NamedTuple):
    title: str
    blocks: list[Block]
    # The pages that have a picture and no text.
    scanned: list[int]


class _Line(NamedTuple):
    text: str
    size: float
    # How far its baseline is from the top of the page, or if negative from the bottom.
    edge: int


def read(file: IO[bytes]) -> Pdf:
    try:
        with _LOCK, closing(pdfium.PdfDocument(file.read())) as document:
            if len(document) > MAX_PAGES:
                raise InvalidInputError(f"it has more than {MAX_PAGES:,} pages. Split it.")
            pages, scanned = _pages(document)
            bookmarks, title = _bookmarks(document), document.get_metadata_value("Title")
    except pdfium.PdfiumError as error:
        if error.err_code == raw.FPDF_ERR_PASSWORD:
            raise InvalidInputError("it is locked with a password. Save it without one.") from None
        raise InvalidInputError(f"this PDF is damaged or cut short: {error}") from None
    if not any(pages):
        cause = "is a scan, with pictures and no text. Run OCR on it first" * bool(scanned)
        raise UnknownFormatError(None, f"this PDF {cause or 'has no text'}.")
    pages = _without_running_lines(pages)
    blocks = list(_by_bookmarks(pages, bookmarks))
    if sum(bool(one.level) for one in blocks) < 2:
        blocks = list(_by_size(pages))
    # A title in the file's properties is often a template's, unless the first page has it too.
    is_shown = _letters(title) in _letters("".join(one.text for one in pages[0]))
    return Pdf(" ".join(title.split()) * is_shown, list(_tidied(blocks)), scanned)


def _pages(document: pdfium.PdfDocument) -> tuple[list[list[_Line]], list[int]]:
    pages, scanned, characters = [], [], 0
    for number in range(len(document)):
        with closing(document[number]) as page, closing(page.get_textpage()) as text:
            if (characters := characters + text.count_chars()) > MAX_CHARACTERS:
                raise InvalidInputError(
                    f"it has more than {MAX_CHARACTERS:,} characters. Split it."
                )
            pages.append(list(_lines(text, page.get_height())))
            if not pages[-1] and any(page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])):
                scanned.append(number + 1)
    return pages, scanned


def _lines(text: pdfium.PdfTextPage, height: float) -> Iterator[_Line]:
    matrix, position = raw.FS_MATRIX(), 0
    for line in text.get_text_range().split("\n"):
        # PDFium counts in UTF-16, and marks where it took out the hyphen at a line's end.
        units = len(line.encode("utf-16-le", "surrogatepass")) // 2
        places = (
            position + len(line) - len(line.lstrip()),
            position + units - 1 - len(line) + len(line.rstrip()),
        )
        position += units + 1
        if words := " ".join(re.sub("[\0-\x08\ufffe]", "", line).split()):
            sizes = []
            for place in places:
                index = raw.FPDFText_GetCharIndexFromTextIndex(text, place)
                raw.FPDFText_GetMatrix(text, index, matrix)
                sizes.append(raw.FPDFText_GetFontSize(text, index) * abs(matrix.d))
            bottom = text.get_charbox(index, loose=True)[1] if index >= 0 else height / 2
            edge = height - bottom if bottom > height / 2 else -bottom
            # A ligature such as "ﬁ" would keep its word from being found.
            words = re.sub("[ﬀ-ﬆ]", lambda one: unicodedata.normalize("NFKC", one[0]), words)
            yield _Line(words, round(min(sizes), 1), round(edge / 4))


def _bookmarks(document: pdfium.PdfDocument) -> dict[int, list[tuple[str, int]]]:
    """Return the title and level of each page's bookmarks."""
    found = defaultdict(list)
    for one in document.get_toc():
        if (place := one.get_dest()) and (page := place.get_index()) is not None:
            found[page].append((" ".join(one.get_title().split()), one.level + 1))
    return found


def _without_running_lines(pages: list[list[_Line]]) -> list[list[_Line]]:
    """Drop the repeats of headers and footers, which are the same but for the page's number."""

    def forms(line: _Line, page: int) -> list[object]:
        if abs(line.edge) * 4 > _MARGIN or len(line.text) > 2 * _LONGEST_HEADING:
            return []
        numbers = re.finditer(r"\d{1,4}", line.text)
        paged = (
            (line.text[: one.start()], int(one[0]) - page, line.text[one.end() :])
            for one in numbers
        )
        return [(line.edge, one) for one in (line.text, *paged)]

    counts = Counter(
        form for page, lines in enumerate(pages) for one in lines for form in forms(one, page)
    )
    seen, kept = set[object](), list[list[_Line]]()
    for page, lines in enumerate(pages):
        kept.append([])
        usual = Counter(one.size for one in lines).most_common(1)
        for one in lines:
            # A heading at the top of a page is in larger type than a header.
            running = {form for form in forms(one, page) if counts[form] >= _RUNNING}
            if one.size >= _LARGER * usual[0][0] or not (
                running & seen or (running and one.text.isdigit())
            ):
                kept[-1].append(one)
            seen |= running
    return kept


def _letters(text: str) -> str:
    return "".join(filter(str.isalpha, text.casefold()))


def _by_bookmarks(
    pages: list[list[_Line]], bookmarks: dict[int, list[tuple[str, int]]]
) -> Iterator[Block]:
    for page, lines in enumerate(pages):
        letters, done = [_letters(one.text) for one in lines], 0
        for title, level in bookmarks.get(page, ()):
            wanted = _letters(title)
            found = [
                (-lines[stop - 1].size, len(joined), start, stop)
                for start in range(done, len(lines))
                for stop in range(start + 1, min(start + _LINES_OF_A_HEADING, len(lines)) + 1)
                # The page may have "Appendix B" or "Chapter 2" before the title.
                if (joined := "".join(letters[start:stop])).endswith(wanted)
                and letters[start]
                and letters[stop - 1]
                and len(joined) <= len(wanted) + 10
            ]
            if wanted and found:
                *_, start, stop = min(found)
                yield from (Block(one.text, 0, page + 1) for one in lines[done:start])
                yield Block(" ".join(one.text for one in lines[start:stop]), level, page + 1)
                done = stop
        yield from (Block(one.text, 0, page + 1) for one in lines[done:])


def _by_size(pages: list[list[_Line]]) -> Iterator[Block]:
    sizes: Counter[float] = Counter()
    for one in chain(*pages):
        sizes[one.size] += len(one.text)
    body = max(sizes, key=sizes.__getitem__, default=0)
    larger = sorted((one for one in sizes if one >= _LARGER * body and one), reverse=True)
    levels = {size: level for level, size in enumerate(larger, 1)}
    for page, lines in enumerate(pages, 1):
        blocks: list[Block] = []
        for one in lines:
            level = levels.get(one.size, 0) * (len(one.text) <= _LONGEST_HEADING)
            is_wrapped = level and blocks and blocks[-1].level == level
            blocks.append(
                Block(f"{blocks.pop().text} {one.text}" if is_wrapped else one.text, level, page)
            )
        yield from blocks


def _tidied(blocks: list[Block]) -> Iterator[Block]:
    """Join the lines of a sentence, and leave out those of the table of contents."""
    headings = {_letters(one.text) for one in blocks if one.level}
    last = Block("")
    for one in blocks:
        text, leaders = _LEADER.subn(" … ", one.text)
        if leaders and _letters(text.partition(" … ")[0]) in headings:
            continue
        is_text = not (one.level or last.level) and one.page == last.page
        if is_text and len(last.text) > 50 and last.text[-1] not in ".:" and text[:1].islower():
            last = last._replace(text=f"{last.text} {text}")
        else:
            yield last
            last = one._replace(text=text)
    yield last
