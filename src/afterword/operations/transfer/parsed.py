"""What a file's readers produce besides the memories of each kind."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from afterword.base.paths import Labels
from afterword.kinds.facts.remembering import NewFact
from afterword.kinds.kind import Parsed


@dataclass(frozen=True, slots=True)
class ParsedScope:
    """A scope's record in an export. The records that follow it belong to that scope."""

    labels: Labels
    timezone: str | None
    learning: str | None
    characters = 0


@dataclass(frozen=True, slots=True)
class ParsedMarker:
    """The mark that a forgotten memory left."""

    marker: bytes
    characters = 0


@dataclass(frozen=True, slots=True)
class Skipped:
    """Something in the file that is left out, and why."""

    reason: str
    count: int = 1
    characters = 0


@dataclass(frozen=True, slots=True)
class Placed:
    """Something that belongs in a scope below the importing one, such as its user's."""

    labels: Labels
    parsed: Parsed
    characters = 0


@dataclass(frozen=True, slots=True)
class ParsedOrigin:
    """The file whose ids a thread's messages have, as a hash of its path."""

    thread: str
    origin: int
    characters = 0


@dataclass(frozen=True, slots=True)
class ParsedCopy:
    """A fork's copy of a message, which may have another id than the original."""

    thread: str
    id: str
    original_thread: str
    original: str
    characters = 0


@dataclass(frozen=True, slots=True)
class ParsedRewind:
    """Turns that the user took back: from one message until before another, or to the end."""

    thread: str
    first: str
    until: str | None
    characters = 0


@dataclass(frozen=True, slots=True)
class FollowedFact:
    """A fact whose id stays the same when another program changes its words."""

    fact: NewFact

    @property
    def characters(self) -> int:
        return self.fact.characters


class Note(NamedTuple):
    text: str
    # Its page in a PDF, or its first and last.
    pages: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class ParsedNotes:
    """All the notes of one Markdown file or document, by their headings."""

    file: str
    sections: dict[str, Note]
    source: Literal["markdown", "document"] = "markdown"

    @property
    def characters(self) -> int:
        return sum(len(one.text) for one in self.sections.values())


@dataclass(frozen=True, slots=True)
class ParsedFolder:
    """A folder or an archive that was read whole, with the files that it has now."""

    path: str
    files: frozenset[str]
    characters = 0


def is_unique_id(id: str) -> bool:
    """Whether an id is too long to be a row's number, which another file could use as well."""
    return len(id) >= 16
