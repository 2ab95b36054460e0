"""Splits a Markdown file into notes, one for each heading."""

import re
from collections.abc import Iterator
from contextlib import suppress

import yaml
from markdown_it import MarkdownIt

from afterword.base.quotation import without_private
from afterword.errors import InvalidInputError
from afterword.operations.transfer import sections
from afterword.operations.transfer.parsed import ParsedNotes
from afterword.operations.transfer.sections import Block
from afterword.operations.transfer.source import UnknownFormatError

MAX_CHARACTERS = 2_000_000
SUFFIXES = (".md", ".markdown")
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


def notes(chunks: Iterator[str], file: str | None, name: str) -> ParsedNotes:
    """Parse the file, whose `name` is the note's title.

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
    text, properties = _COMMENT.sub(lambda one: one["code"] or "", without_private(text)), []
    if (front := _FRONT_MATTER.match(text)) and _is_properties(front[1]):
        # They stay as they were typed, since YAML would read "no" as false and 010 as 8.
        text, properties = text[front.end() :], [Block(front[1])]
    found = sections.notes([*properties, *_blocks(text)], sections.title_of(name))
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
