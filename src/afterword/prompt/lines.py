"""The lines and candidates of which a prompt's memories are made, each with its source."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from afterword.base.paths import Labels
from afterword.kinds.profile.entry import Entry
from afterword.prompt.limits import Origin
from afterword.recall import packing
from afterword.records import Hit
from afterword.storage.addresses import Stretch

Section = Literal[
    "instructions", "pinned", "summary", "note", "examples", "last conversation", "profile",
    "shared", "recalled", "notes", "decisions", "ending", "owner", "said", "claims",
]  # fmt: skip
# It stands in a label for a speaker's name or a citation, which is also read from the source.
_SPEAKER = "\0"


@dataclass(frozen=True, slots=True)
class Source:
    """Where a line's words are stored."""

    kind: Literal["fact", "message", "episode", "summary", "instructions"]
    scope: Labels
    # A memory's id, or the name of a part of the instructions.
    id: str
    # For a message or a summary, its serial, and for a message its thread's name.
    serial: int = 0
    thread: str | None = None
    # The part of the text that is shown, and the tokens to which that is shortened.
    span: tuple[int, int] | None = None
    tokens: int | None = None
    # For instructions, the version of each scope that has any, by its path.
    versions: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True, slots=True)
class Line:
    section: Section
    source: Source
    why: str
    words: str
    # What goes before the words, such as "[Mon 1 Mar 2027] user: ". It holds nothing remembered.
    label: str = ""
    speaker: str | None = None
    at: datetime | None = None
    # The memory as `recall` would return it, if it is a message or a fact.
    hit: Hit | None = field(default=None, compare=False)

    @property
    def text(self) -> str:
        if not self.label:
            return self.words
        label = self.label.replace(_SPEAKER, " ".join((self.speaker or "").split()))
        return label + packing.indented(self.words)

    @property
    def bare(self) -> "Line":
        """The line with none of its words, and of its label only the first sentence."""
        label = self.label.partition(". ")[0] + "." if ". " in self.label else self.label
        return replace(self, source=replace(self.source, span=(0, 0)), words="", label=label)


def quoting(
    section: Section,
    hit: Hit,
    why: str,
    serial: int = 0,
    span: slice | None = None,
    *,
    setting: str = "",
) -> Line:
    """Make the line for a message or a fact. With a `span`, it shows that excerpt of the text."""
    part = None
    if span is not None and len(hit.text[span]) < len(hit.text.strip()):
        hit, part = replace(hit, text=hit.text[span], excerpt=True), (span.start, span.stop)
    source = Source(hit.kind, hit.scope, hit.id, serial, hit.thread, part)
    name = hit.name
    if hit.kind == "fact" and (section == "shared" or part or packing.is_from_document(hit)):
        name = packing.citation(hit.metadata, with_heading=bool(part and part[0]))
    named = replace(hit, name=_SPEAKER if (name or "").strip() else None)
    label = packing.label(named, setting)
    return Line(section, source, why, hit.text, label, name, hit.at, hit)


@dataclass(frozen=True, slots=True, kw_only=True)
class Situation:
    """Where a conversation stands when its next prompt is built."""

    # The thread's number, which is 0 if nothing of it is stored, and whether it has just begun.
    thread: int
    is_new: bool
    # The messages that must not be brought up, mostly because they are shown.
    skip: tuple[Stretch, ...]
    at: object
    # The name on the message to answer, where several people speak.
    speakers: Collection[str] = ()
    with_profile: bool = True
    has_runs: bool = False
    # The words of the history. A message that was sent twice is not recalled beside itself.
    copies: Collection[str] = ()


@dataclass(frozen=True, slots=True)
class Candidate:
    line: Line
    # What may stand in for a long line: its most telling passage.
    shorter: Line | None = None
    # What must come with it: an answer with its question, and an old line with its correction.
    needs: tuple[Line, ...] = ()
    # The profile's entry that it shows.
    entry: Entry | None = None


Gathered = Mapping[Origin, Iterable[Candidate]]
