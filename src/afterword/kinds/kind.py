"""What every kind of memory must be able to do, so that no operation can leave one out.

A new kind subclasses `Kind` and joins `registry.KINDS`. A test fails while a table belongs to none.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, ClassVar, Protocol

from sqlalchemy import Table

from afterword.base import validation
from afterword.base.covering import distinctive
from afterword.errors import InvalidInputError
from afterword.recall.indexing import Document
from afterword.records import Reference, Source
from afterword.storage.addresses import Stretch
from afterword.storage.database import Database
from afterword.storage.rows import EpisodeRow, MessageRow, RevisionRow
from afterword.storage.tables import removals, threads
from afterword.storage.transaction import Transaction

# One line of an export.
Record = dict[str, Any]
# A shorter text could well stand elsewhere by chance.
_SHORTEST_COVERED = 12
# What the doctor advises for a memory that has changed behind its back.
MEND = "Correct it, or forget it."
# What reading a damaged row can raise.
UNREADABLE = (ValueError, KeyError, TypeError, AttributeError, OverflowError)


@dataclass(frozen=True, slots=True)
class Target:
    """A memory as a caller names it. `namespace` is given only for a store's item."""

    id: str
    thread: str | None
    namespace: str | None = None

    @property
    def is_bare(self) -> bool:
        """Whether it is only an id, which could be that of a memory of any kind."""
        return self.thread is None and self.namespace is None


@dataclass(slots=True)
class Removal:
    """One forget, deletion of a thread or prune. Each kind takes its part of it in turn."""

    # The messages that go.
    stretches: Sequence[Stretch]
    # The rows that the caller named, by the name of their kind.
    named: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    # Whether what was learned from the messages goes with them. A prune keeps it.
    takes_derived: bool = True
    # Whether the words are also covered wherever else in the scope they stand, as forget does.
    covers_words: bool = False
    # The name of a thread that goes whole.
    thread: str | None = None
    # Whether an import may bring the facts back, as it may those of a deleted document.
    may_return: bool = False
    # Whether this is a dry run, which will be rolled back.
    is_trial: bool = False

    # The rest is filled in by the kinds that go first, for those that hold copies.
    # Each text that a removed message has had, by its thread's name and its id.
    message_texts: dict[tuple[str, str], set[str]] = field(default_factory=dict)
    # The same texts and their tool calls' arguments, by the thread's name.
    thread_texts: dict[str, set[str]] = field(default_factory=dict)
    # Every text of every removed memory.
    texts: set[str] = field(default_factory=set)
    # The text and quote of each removed fact, by the serial of a cited message that stays.
    cited_by_facts: dict[int, list[tuple[str, str | None]]] = field(default_factory=dict)
    # Those messages, as the caller is told of them.
    remaining_sources: list[Source] = field(default_factory=list)
    # What went, what had words covered and what still has them. Only a forget lists these.
    removed: list[Reference] = field(default_factory=list)
    covered: list[Reference] = field(default_factory=list)
    remaining: list[Reference] = field(default_factory=list)
    # What the removal is logged as, for the fences of work that has read it.
    subjects: set[bytes] = field(default_factory=set)

    def note(self, transaction: Transaction, gone: Reference) -> None:
        """Note that a memory went."""
        if self.covers_words:
            self.removed.append(gone)
        # Work in a thread is fenced by the thread, so only a forget logs each message.
        if self.covers_words or gone.kind != "message":
            self.subjects.add(removals.memory(transaction.key.labels, gone.id, gone.thread))

    def words_to_cover(self) -> set[str]:
        """Return the texts that must not stay in any item or state of the scope."""
        return distinctive(self.texts if self.covers_words else (), _SHORTEST_COVERED)


def texts_in(value: object) -> Iterator[str]:
    """Yield every string in a JSON value, but for its keys."""
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from texts_in(inner)
    elif isinstance(value, str):
        yield value


class Parsed(Protocol):
    """Something that was read from a file and checked, and is ready to be stored."""

    @property
    def characters(self) -> int:
        """Roughly how large it is, which decides how many share a transaction."""


@dataclass(slots=True)
class Tally:
    """What an import has done so far. `added` counts by the name of the kind."""

    added: Counter[str] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)
    revised: int = 0
    present: int = 0
    retired: int = 0
    # The new text of the messages whose words the latest batch changed, by serial.
    reworded: dict[int, str] = field(default_factory=dict)

    def count(self, kind: str, is_new: bool) -> None:
        self.added[kind] += is_new
        self.present += not is_new

    def count_forgotten(self, number: int = 1) -> None:
        self.skipped["memories that were forgotten here"] += number


class Kind(ABC):
    """One kind of memory, as the operations that span all kinds see it."""

    # What its memories are counted as in `Forgotten` and `Imported`.
    name: ClassVar[str]
    # Its tables, each with the columns that hold JSON. Erasing a scope empties all of them, and
    # counts the rows of the first.
    tables: ClassVar[Mapping[Table, tuple[str, ...]]]
    # Whether callers choose its ids. Those that Afterword made are looked up first.
    has_chosen_ids: ClassVar[bool] = False
    # Whether it is only an index over other memories, and so is counted in no report.
    is_derived: ClassVar[bool] = False
    # The "type" of its records in an export, and the classes that files are parsed into.
    record_types: ClassVar[tuple[str, ...]]
    parsed_types: ClassVar[tuple[type, ...]]

    def find(self, transaction: Transaction, target: Target) -> object | None:
        """Return the scope's own row that a target of forget names, if it is of this kind."""
        return None

    def refuse_inherited(self, transaction: Transaction, target: Target) -> None:  # noqa: B027
        """Raise if a target of forget is of this kind, and only an ancestor can remove it."""

    @abstractmethod
    def remove(self, transaction: Transaction, removal: Removal) -> int:
        """Remove what is named, derived or copied in this kind. Returns how many memories went."""

    @abstractmethod
    def export(self, transaction: Transaction) -> Iterator[Record]:
        """Yield the records from which `parse` and `restore` make the scope's memories again."""

    @abstractmethod
    def parse(self, record: Record, held: list[Any]) -> Parsed | None:
        """Check one record of an export. One that is part of a later record waits in `held`."""

    @abstractmethod
    def restore(
        self, database: Database, transaction: Transaction, batch: Sequence[Any], tally: Tally
    ) -> None:
        """Store parsed memories, except those that are there already or were forgotten."""

    def is_readable(self, table: Table, row: Mapping[str, Any]) -> bool:
        """Tell the doctor whether a row whose JSON is well formed also makes sense."""
        return True

    def problems(self, transaction: Transaction) -> Iterator[str]:
        """Yield a sentence for the doctor about each memory that is not as it was stored."""
        return iter(())

    def documents(self, transaction: Transaction, after: int) -> Iterator[Document]:
        """Yield the searchable texts beyond `after`, in order of `addresses.distance`."""
        return iter(())

    def is_sound(self, transaction: Transaction) -> bool:
        """Tell the doctor whether what it derives, besides its documents' passages, is right."""
        return True

    def rebuild(self, transaction: Transaction) -> None:  # noqa: B027
        """Derive again what `is_sound` checks."""


def objects(record: Record, key: str) -> list[Record]:
    found: Any = record.get(key, [])
    if not isinstance(found, list) or not all(isinstance(one, dict) for one in found):
        raise InvalidInputError(f"'{key}' must be a list of objects.")
    return found


def instant(record: Record, key: str) -> datetime:
    return validation.in_zone(validation.moment(record.get(key), f"'{key}'"), UTC)


def sources_in(record: Record) -> tuple[Source, ...]:
    """Check and return the messages that an export's record cites."""
    return tuple(
        Source(
            thread=validation.name(one.get("thread"), "A source's thread"),
            id=validation.name(one.get("id"), "A source's id"),
            quote=None if one.get("quote") is None else validation.text(one["quote"], "A quote"),
        )
        for one in objects(record, "sources")
    )


def dated(row: MessageRow | RevisionRow | EpisodeRow) -> Record:
    return {
        "at": row.at,
        "stored_at": row.stored_at,
        "metadata": validation.loaded_metadata(row.metadata),
    }


def sources_of(transaction: Transaction, serials: Iterable[int]) -> list[Record]:
    """Name the messages that have these serials, in their order."""
    rows = sorted(threads.by_serials(transaction, serials), key=lambda row: row.serial)
    return [{"thread": row.thread_name, "id": row.id} for row in rows]
