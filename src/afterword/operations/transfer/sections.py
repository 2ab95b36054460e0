"""Turns the headings and text of a note or a document into facts' texts."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import NamedTuple

import yaml
from markdown_it import MarkdownIt

from afterword.base import validation
from afterword.base.language import passages
from afterword.base.quotation import without_private
from afterword.errors import InvalidInputError
from afterword.operations.transfer.parsed import Note, ParsedNotes
from afterword.operations.transfer.source import UnknownFormatError

_LONGEST_HEADING = 300
# A document's section is cut into pieces of this many passages, so that a prompt takes one whole.
_PASSAGES_IN_A_PIECE = 2
# Files of these names are about their folder, and "input" is a stream with no name.
_UNTITLED = ("readme", "notes", "index", "memory", "claude", "agents", "input")
MAX_MARKDOWN = 2_000_000
MARKDOWN_SUFFIXES = (".md", ".markdown")
HEADING = re.compile(r"^#{1,6}[ \t]+\S", re.M)
# The line with which a Markdown export says so.
HOLDS_WITHHELD = "*This export from Afterword holds private or withheld messages.*"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.{1,20000}?)\n(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.S)

# HTML's and Obsidian's comments, which no reader sees, unless they stand in code.
_COMMENT = re.compile(
    r"(?P<code>```.*?(?:```|\Z)|`[^`\n]*+`|<!--(?!.{0,5000}?-->).{0,5000})"
    r"|<!--.*?-->|(?<!\S)%%.{0,5000}?%%(?!\S)",
    re.S,
)


class Block(NamedTuple):
    """A line of text, or a heading of some level. Only a PDF has pages."""

    text: str
    level: int = 0
    page: int | None = None


class Content(NamedTuple):
    """What was read from a document."""

    title: str
    blocks: list[Block]
    # A PDF's pages that are a picture, with no more text than a scanner's stamp.
    scanned: list[int]


def title_of(name: str) -> str:
    """Return a file's name without what a browser or a file manager adds to a copy's."""
    return re.sub(r"(?: ?\(\d+\)|(?: -)? [Cc]opy(?: \d+)?)$", "", name) or name


def notes(blocks: Iterable[Block], title: str, *, in_pieces: bool = False) -> dict[str, Note]:
    """Give each section its text, which opens with the title and its headings, by its heading."""
    found: dict[str, Note] = {}
    seen: Counter[str] = Counter()
    for path, lines in _sections(blocks):
        heading = " > ".join(path) or title
        is_named = not path or title.casefold() in _UNTITLED or _words(title) <= _words(path[0])
        opening = heading if is_named else f"{title} > {heading}"
        for body, pages in _pieces(lines) if in_pieces and lines else [(_body(lines), ())]:
            seen[heading] += 1
            name = heading if seen[heading] == 1 else f"{heading} #{seen[heading]}"
            text = validation.text(f"{opening}: {body}" if body else opening, "A note")
            found[name] = Note(text, pages)
    return found


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))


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


def markdown_notes(chunks: Iterator[str], file: str | None, name: str) -> ParsedNotes:
    """Parse the file, whose `name` is the note's title.

    Notes from a stream with no name are known by their first heading in a later import.
    """
    text = ""
    for chunk in chunks:
        if len(text := text + chunk) > MAX_MARKDOWN:
            raise InvalidInputError(f"it has more than {MAX_MARKDOWN:,} characters. Split it.")
    text = re.sub(r"\r\n?", "\n", text).rstrip("\x1a")
    if HOLDS_WITHHELD in text.split("\n"):
        raise UnknownFormatError(
            None,
            "this Markdown export holds private or withheld messages, which as notes would be "
            "shown in every thread. Import a JSON Lines export, which keeps them so.",
        )
    text, properties = _COMMENT.sub(lambda one: one["code"] or "", without_private(text)), []
    if (front := _FRONT_MATTER.match(text)) and _is_properties(front[1]):
        # They stay as they were typed, since YAML would read "no" as false and 010 as 8.
        text, properties = text[front.end() :], [Block(front[1])]
    found = notes([*properties, *_blocks(text)], title_of(name))
    first = next((one for one in found if one != name or not properties), "")
    return ParsedNotes(file or f"input: {first.partition(' > ')[0]}", found)


def _is_properties(block: str) -> bool:
    with suppress(yaml.YAMLError, RecursionError):
        return isinstance(yaml.compose(block, yaml.SafeLoader), yaml.MappingNode)
    return False


def _blocks(text: str) -> Iterator[Block]:
    lines, tokens, done = text.split("\n"), MarkdownIt().disable("inline").parse(text), 0
    for place, token in enumerate(tokens):
        if token.type == "heading_open" and token.level == 0 and token.map:
            yield from map(Block, lines[done : token.map[0]])
            yield Block(" ".join(tokens[place + 1].content.split()), int(token.tag[1]))
            done = token.map[1]
    yield from map(Block, lines[done:])
