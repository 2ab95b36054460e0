"""What a file's readers produce, and the importer writes."""

from dataclasses import dataclass
from datetime import datetime

from afterword.facts.book import Statement
from afterword.paths import Labels
from afterword.shapes import Incoming
from afterword.threads.log import Entry


@dataclass(frozen=True, slots=True)
class MessageItem:
    thread: str
    message: Incoming
    # The importer derives one where the file has none.
    id: str | None
    stored_at: datetime | None = None
    earlier: tuple[Entry, ...] = ()


@dataclass(frozen=True, slots=True)
class ThreadItem:
    name: str
    title: str | None
    # An export restores even a thread whose messages were all forgotten.
    create: bool = False


@dataclass(frozen=True, slots=True)
class ScopeItem:
    """The items that follow belong to this scope."""

    labels: Labels
    timezone: str | None


@dataclass(frozen=True, slots=True)
class MarkerItem:
    marker: bytes


@dataclass(frozen=True, slots=True)
class Skipped:
    reason: str
    count: int = 1


Item = MessageItem | Statement | ThreadItem | ScopeItem | MarkerItem | Skipped
