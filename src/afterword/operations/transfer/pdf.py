"""Reads the lines and headings of a PDF, with PDFium."""

import re
import threading
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from statistics import mode
from typing import IO, NamedTuple

import pypdfium2 as pdfium
from pypdfium2 import raw

from afterword.errors import InvalidInputError
from afterword.operations.transfer.sections import Block, Content
from afterword.operations.transfer.source import UnknownFormatError

MAX_PAGES, MAX_CHARACTERS = 3_000, 10_000_000
# PDFium must never run in two threads at once.
_LOCK = threading.Lock()
# In a file with no bookmarks, a line of this much larger type than the body's is a heading.
_LARGER, _LONGEST_HEADING, _LINES_OF_A_HEADING = 1.12, 120, 3
# A header or a footer stands at the same height on this many pages. The margin is in points.
_RUNNING, _MARGIN = 3, 110
_LEADER = re.compile(r"(?<![. ]) ?(?:\. ?){4,}+")


class _Line(NamedTuple):
    text: str
    size: float
    # How far its baseline is from the top of the page, or if negative from the bottom.
    edge: int


def read(file: IO[bytes]) -> Content:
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
    if not any(pages) or len(scanned) == len(pages):
        cause = "is a scan, with pictures and no text. Run OCR on it first" * bool(scanned)
        raise UnknownFormatError(None, f"this PDF {cause or 'has no text'}.")
    pages = _without_running_lines(pages)
    blocks = list(_by_bookmarks(pages, bookmarks))
    if sum(bool(one.level) for one in blocks) < 2:
        blocks = list(_by_size(pages))
    # A title in the file's properties is often a template's, unless the first page has it too.
    is_shown = _letters(title) in _letters("".join(one.text for one in pages[0]))
    return Content(" ".join(title.split()) * is_shown, list(_tidied(blocks)), scanned)


def _pages(document: pdfium.PdfDocument) -> tuple[list[list[_Line]], list[int]]:
    pages, scanned, characters = [], [], 0
    for number in range(len(document)):
        if document.get_formtype():
            # This makes what was filled in a part of the page, in RAM only.
            with closing(document[number]) as page:
                raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
        with closing(document[number]) as page, closing(page.get_textpage()) as text:
            if (characters := characters + text.count_chars()) > MAX_CHARACTERS:
                raise InvalidInputError(
                    f"it has more than {MAX_CHARACTERS:,} characters. Split it."
                )
            pages.append(list(_lines(text, page.get_height())))
            least = page.get_width() * page.get_height() / 2 if pages[-1] else 0
            boxes = (one.get_bounds() for one in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
            if len(pages[-1]) <= 1 and any(
                (right - left) * (top - low) >= least for left, low, right, top in boxes
            ):
                scanned.append(number + 1)
    return pages, scanned


def _lines(text: pdfium.PdfTextPage, height: float) -> Iterator[_Line]:
    matrix, position = raw.FS_MATRIX(), 0

    def index(line: str, place: int) -> int:
        return int(raw.FPDFText_GetCharIndexFromTextIndex(text, position + _units(line[:place])))

    def size(line: str, place: int) -> float:
        raw.FPDFText_GetMatrix(text, at := index(line, place), matrix)
        return float(round(raw.FPDFText_GetFontSize(text, at) * abs(matrix.d), 1))

    def with_exponent(number: re.Match[str]) -> str:
        line, (start, stop) = number.string, number.span()
        smaller = (at for at in range(start + 1, stop) if size(line, at) < size(line, start))
        cut = next(smaller, 0) if len(line) < 1_000 else 0
        return f"{line[start:cut]}^{line[cut:stop]}" if cut else number[0]

    for line in text.get_text_range().split("\n"):
        if words := " ".join(map(_word, re.sub(r"\d{2,}", with_exponent, line).split())).strip():
            first, last = len(line) - len(line.lstrip()), len(line.rstrip()) - 1
            at = index(line, last)
            bottom = text.get_charbox(at, loose=True)[1] if at >= 0 else height / 2
            edge = height - bottom if bottom > height / 2 else -bottom
            yield _Line(words, min(size(line, first), size(line, last)), round(edge / 4))
        position += _units(line) + 1


def _units(text: str) -> int:
    """Return a text's length in UTF-16 units, in which PDFium counts."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def _word(word: str) -> str:
    """PDFium marks a hyphen at a line's end. In a code or an address, that belongs to the word."""
    if word.isascii() and word.isprintable():
        return word
    is_broken = re.fullmatch(r"\W*[^\W\d_]+[\x02\ufffe][^\W\d_A-Z]+\W*", word)
    word = re.sub("[\0-\x08]", "", re.sub("[\x02\ufffe]", "" if is_broken else "-", word))
    # A ligature such as "ﬁ" would keep its word from being found.
    return re.sub("[ﬀ-ﬆ]", lambda one: unicodedata.normalize("NFKC", one[0]), word)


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
        running = [{form for form in forms(one, page) if counts[form] >= _RUNNING} for one in lines]
        # A heading is in larger type than a header, and whatever stands below it is the body.
        usual = _LARGER * mode(one.size for one in lines) if lines else 0
        pairs = list(zip(lines, running, strict=True))
        body = [one.edge for one, found in pairs if not found or one.size >= usual]
        kept.append(
            [
                one
                for one, found in pairs
                if not (found & seen or (found and one.text.isdigit()))
                or one.size >= usual
                or any(0 < edge / (one.edge or 1) < 1 for edge in body)
            ]
        )
        seen.update(*running)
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
            elif wanted and lines[done:]:
                # The page words it differently, and its largest type is the likeliest place.
                start = max(range(done, len(lines)), key=lambda at: lines[at].size)
                yield from (Block(one.text, 0, page + 1) for one in lines[done:start])
                yield Block(title, level, page + 1)
                done = start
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
            text = f"{blocks.pop().text} {one.text}" if is_wrapped else one.text
            blocks.append(Block(text, level, page))
        yield from blocks


def _tidied(blocks: list[Block]) -> Iterator[Block]:
    """Join the lines of a sentence, and leave out those of the table of contents."""
    headings = {_letters(one.text) for one in blocks if one.level}
    last = Block("")
    for one in blocks:
        text, leaders = _LEADER.subn(" … ", one.text)
        entry, _, number = text.partition(" … ")
        if leaders and number.strip().isdigit() and _letters(entry) in headings:
            continue
        is_text = not (one.level or last.level) and one.page == last.page
        if is_text and len(last.text) > 50 and last.text[-1] not in ".:" and text[:1].islower():
            last = last._replace(text=f"{last.text} {text}")
        else:
            yield last
            last = one._replace(text=text)
    yield last
