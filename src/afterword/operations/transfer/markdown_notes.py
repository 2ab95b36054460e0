"""Splits a Markdown file into notes, one for each heading."""

import re
from collections import Counter
from collections.abc import Iterator

from markdown_it import MarkdownIt

from afterword.base import validation
from afterword.errors import InvalidInputError
from afterword.kinds.kind import Parsed
from afterword.operations.transfer.parsed import ParsedNotes, Skipped
from afterword.operations.transfer.source import UnknownFormatError

MAX_CHARACTERS = 2_000_000
SUFFIXES = (".md", ".markdown")
HEADING = re.compile(r"^#{1,6}[ \t]+\S", re.M)
# The line with which a Markdown export says so.
HOLDS_WITHHELD = "*This export from Afterword holds private or withheld messages.*"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n[\w-]+:.*?\n(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.S)
_LONGEST_HEADING = 300


def notes(chunks: Iterator[str], file: str | None, title: str) -> Iterator[Parsed]:
    """Parse the file. `title` heads whatever comes before its first heading.

    Notes from a stream with no name are known by their first heading in a later import.
    """
    text = ""
    for chunk in chunks:
        if len(text := text + chunk) > MAX_CHARACTERS:
            raise InvalidInputError(f"it has more than {MAX_CHARACTERS:,} characters. Split it.")
    text = re.sub(r"\r\n?", "\n", text).rstrip("\x1a")
    if HOLDS_WITHHELD in text.split("\n"):
        raise UnknownFormatError(
            None,
            "this Markdown export holds private or withheld messages, which as notes would be "
            "shown in every thread. Import a JSON Lines export, which keeps them so.",
        )
    if front := _FRONT_MATTER.match(text):
        text = text[front.end() :]
        yield Skipped("blocks of front matter")
    sections: dict[str, str] = {}
    seen: Counter[str] = Counter()
    for heading, body in _sections(text, title):
        seen[heading] += 1
        name = heading if seen[heading] == 1 else f"{heading} #{seen[heading]}"
        sections[name] = validation.text(f"{heading}: {body}" if body else heading, "A note")
    yield ParsedNotes(file or f"input: {next(iter(sections), '').partition(' > ')[0]}", sections)


def _sections(text: str, title: str) -> Iterator[tuple[str, str]]:
    """Yield each heading, with those above it, and the text up to the next one."""
    lines, tokens = text.split("\n"), MarkdownIt().disable("inline").parse(text)
    # Each has its level, its words, its first line and the line after its last.
    headings = [
        (int(token.tag[1]), " ".join(tokens[place + 1].content.split()), token.map[0], token.map[1])
        for place, token in enumerate(tokens)
        if token.type == "heading_open" and token.level == 0 and token.map
    ]
    headings.append((0, "", len(lines), len(lines)))
    if opening := _body(lines[: headings[0][2]]):
        yield title, opening
    above: list[tuple[int, str]] = []
    for place, (level, words, _, start) in enumerate(headings[:-1]):
        next_level, _, end, _ = headings[place + 1]
        body = _body(lines[start:end])
        # A paragraph above a ruled line is a heading too, and none of its words may be lost.
        if len(words) > _LONGEST_HEADING:
            words, body = words[:_LONGEST_HEADING] + "…", f"{words}\n{body}".strip()
        above = [*(one for one in above if one[0] < level), (level, words)]
        if body or (words and next_level <= level):
            yield " > ".join(one for _, one in above if one) or title, body


def _body(lines: list[str]) -> str:
    return "\n".join(line.rstrip() for line in lines).strip("\n")
