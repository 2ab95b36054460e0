"""What a file's readers produce, and the masking of its secrets before it is written."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from afterword.base import masking
from afterword.base.paths import Labels
from afterword.kinds.episodes.recording import NewEpisode
from afterword.kinds.facts import editing
from afterword.kinds.facts.kind import ParsedChange, ParsedFact
from afterword.kinds.facts.refusals import ParsedRefusal
from afterword.kinds.facts.remembering import NewFact
from afterword.kinds.instructions.kind import ParsedPart
from afterword.kinds.kind import Parsed
from afterword.kinds.threads.kind import ParsedMessage, ParsedThread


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


def masked(parsed: Parsed) -> Parsed:
    match parsed:
        case ParsedMessage():
            earlier = tuple(one.masked() for one in parsed.earlier)
            return replace(parsed, message=parsed.message.masked(), earlier=earlier)
        case ParsedThread(title=str(title)):
            return replace(parsed, title=masking.masked(title))
        case NewFact() | NewEpisode():
            return parsed.masked()
        case FollowedFact():
            return FollowedFact(parsed.fact.masked())
        case ParsedFact():
            return replace(parsed, changes=tuple(map(_change, parsed.changes)))
        case ParsedRefusal(refused=refused):
            quote = refused.quote and masking.masked(refused.quote)
            refused = replace(refused, text=masking.masked(refused.text), quote=quote)
            return replace(parsed, refused=refused)
        case ParsedPart():
            versions = tuple((_version(row), read) for row, read in parsed.versions)
            return replace(parsed, versions=versions)
        case ParsedNotes():
            pairs = parsed.sections.items()
            sections = {
                masking.masked(heading): one._replace(text=masking.masked(one.text))
                for heading, one in pairs
            }
            return replace(parsed, file=masking.masked(parsed.file), sections=sections)
    return parsed


def _version(row: dict[str, Any]) -> dict[str, Any]:
    rules = {key: masking.masked_stored(row[key]) for key in ("layer", "removed", "added")}
    return {**row, **rules, "cause": row["cause"] and masking.masked(row["cause"])}


def _change(change: ParsedChange) -> ParsedChange:
    fields = editing.masked(change.step.fields)
    sources = tuple(
        replace(one, quote=one.quote and masking.masked(one.quote)) for one in change.sources
    )
    return replace(change, step=replace(change.step, fields=fields), sources=sources)
