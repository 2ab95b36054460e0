"""Turns the headings and text of a note or a document into facts' texts."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from afterword.base import validation
from afterword.base.language import passages
from afterword.operations.transfer.parsed import Note

_LONGEST_HEADING = 300
# A document's section is cut into pieces of this many passages, so that a prompt takes one whole.
_PASSAGES_IN_A_PIECE = 2
# Files of these names are about their folder.
_UNTITLED = ("readme", "notes", "index", "memory", "claude", "agents")


class Block(NamedTuple):
    """A line of text, or a heading of some level. Only a PDF has pages."""

    text: str
    level: int = 0
    page: int | None = None


def title_of(name: str) -> str:
    """Return a file's name without what a browser or a file manager adds to a copy's."""
    return re.sub(r"(?: ?\(\d+\)|(?: -)? [Cc]opy(?: \d+)?)$", "", name) or name


def notes(blocks: Iterable[Block], title: str, *, in_pieces: bool = False) -> dict[str, Note]:
    """Give each section its text, which opens with the title and its headings, by its heading."""
    found: dict[str, Note] = {}
    seen: Counter[str] = Counter()
    for path, lines in _sections(blocks):
        heading = " > ".join(path) or title
        is_named = not path or title.casefold() in (*_UNTITLED, "input") or _names(path[0], title)
        opening = heading if is_named else f"{title} > {heading}"
        for body, pages in _pieces(lines) if in_pieces and lines else [(_body(lines), ())]:
            seen[heading] += 1
            name = heading if seen[heading] == 1 else f"{heading} #{seen[heading]}"
            text = validation.text(f"{opening}: {body}" if body else opening, "A note")
            found[name] = Note(text, pages)
    return found


def _names(heading: str, title: str) -> bool:
    return {*re.findall(r"[^\W_]+", title.casefold())} <= {
        *re.findall(r"[^\W_]+", heading.casefold())
    }


def _sections(blocks: Iterable[Block]) -> Iterator[tuple[list[str], list[Block]]]:
    """Yield each heading, with those above it, and the lines up to the next one."""
    groups = [[Block("")]]
    for block in blocks:
        groups.append([block]) if block.level else groups[-1].append(block)
    above: list[Block] = []
    for (heading, *lines), (following, *_) in pairwise([*groups, [Block("")]]):
        # A paragraph above a ruled line is a heading too, and none of its words may be lost.
        if len(heading.text) > _LONGEST_HEADING:
            lines.insert(0, heading._replace(level=0))
            heading = heading._replace(text=heading.text[:_LONGEST_HEADING] + "…")
        above = [*(one for one in above if one.level < heading.level), heading]
        path, body = [one.text for one in above if one.text], _body(lines)
        if _says_something(body):
            yield path, lines
        # A heading with nothing under it may be the whole note, as in "# Call Marta on Monday".
        elif heading.text and not body.strip() and following.level <= heading.level:
            yield path, [heading._replace(text="", level=0)]


def _says_something(body: str) -> bool:
    """An embed, an empty bullet or an empty box to tick is only a place for something."""
    return bool(re.sub(r"!\[\[[^\[\]\n]*\]\]|!\[\]\([^()\n]*\)|[-*+_>|\[\]\s]", "", body))


def _body(lines: Iterable[Block]) -> str:
    return "\n".join(one.text.rstrip() for one in lines).strip("\n")


def _pieces(lines: list[Block]) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield a section's text in pieces, each with its first and last page."""
    text = "\n".join(one.text for one in lines)
    ends = list(accumulate(len(one.text) + 1 for one in lines))
    spans = list(passages.split(text)) or [(0, 0)]
    for place in range(0, len(spans), _PASSAGES_IN_A_PIECE):
        start, stop = spans[place][0], spans[place : place + _PASSAGES_IN_A_PIECE][-1][1]
        pages = (lines[bisect_right(ends, at)].page for at in (start, stop))
        yield text[start:stop], tuple(dict.fromkeys(filter(None, pages)))
