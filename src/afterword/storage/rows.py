"""The rows that leave `storage`, as frozen and typed values. `schema` explains their columns.

They are named tuples, which cost a recall less to make and to read than the driver's own rows.
"""

from datetime import datetime
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Select, Table, select

from afterword.records import FactAction, Shape

AnyRow = TypeVar("AnyRow", bound=NamedTuple)


def select_for(kind: type[AnyRow], table: Table, **others: ColumnElement[Any]) -> Select[Any]:
    """Select a row type's fields in its order. `others` are those that `table` does not have."""
    columns = (others[name] if name in others else table.c[name] for name in kind._fields)
    return select(*columns)


def every(kind: type[AnyRow], found: Any) -> list[AnyRow]:
    """Type all rows of the result of a `select_for`."""
    return list(map(kind._make, found.all()))


def first(kind: type[AnyRow], found: Any) -> AnyRow | None:
    """Type the first row of the result of a `select_for`, if it has one."""
    row = found.first()
    return None if row is None else kind._make(row)


class ThreadRow(NamedTuple):
    number: int
    name: str
    title: str | None
    last_place: int
    state_from: int | None
    aside: str | None
    origin: int | None = None


class ThreadSizeRow(NamedTuple):
    number: int
    name: str
    title: str | None
    message_count: int | None
    first_at: datetime | None
    last_at: datetime | None


class MessageRow(NamedTuple):
    serial: int
    at: datetime
    stored_at: datetime
    shape: Shape
    digest: bytes
    metadata: str | None
    body: str
    id: str
    thread: int
    thread_name: str
    learned: bool


class SaidRow(NamedTuple):
    serial: int
    at: datetime
    metadata: str | None
    body: str
    id: str
    thread_name: str


class RevisionRow(NamedTuple):
    serial: int
    at: datetime
    stored_at: datetime
    shape: Shape
    digest: bytes
    metadata: str | None
    body: str


class SummaryRow(NamedTuple):
    serial: int
    text: str


class StatementRow(NamedTuple):
    """One sentence of the message `serial`, which begins at the character `start`.

    Each of the user's messages also has a row with no text, for what holds of it as a whole.
    """

    serial: int
    start: int
    id: str
    at: datetime
    speaker: str | None
    # Whether a chat model has read the message.
    learned: bool = False
    # For a whole message, how well it has been read so far.
    grade: int | None = None
    # A sentence's topic, or the kind of the whole message.
    topic: str = ""
    # What the message holds besides the user's own words, such as "pasted" text.
    setting: str = ""
    # In percent, the chance that it lasts, and a byte for that of each side and each flag.
    confidence: int = 0
    chances: bytes = b""
    # Where in `text` the words are that tell it.
    part_start: int = 0
    part_stop: int = 0
    valid_from: datetime | None = None
    valid_until: datetime | None = None
    vector: bytes | None = None
    text: str = ""

    @property
    def part(self) -> str:
        return self.text[self.part_start : self.part_stop]


class BeginningRow(NamedTuple):
    key: int
    exchange: int
    body: str | None


class FactRow(NamedTuple):
    serial: int
    id: str
    text: str
    digest: bytes
    state: Literal["active", "retired", "proposed"]
    pinned: bool
    key: str | None
    replaces: str | None
    line: str
    said: list[datetime]
    at: datetime
    stored_at: datetime
    valid_from: datetime | None
    valid_until: datetime | None
    metadata: str | None
    perhaps_replaces: str | None


class RefusalRow(NamedTuple):
    number: int
    first_read: int
    last_read: int
    id: str
    actor: str
    stored_at: datetime
    reason: str
    text: str
    quote: str | None
    message_id: str
    thread: str


class FactChangeRow(NamedTuple):
    serial: int
    version: int
    action: FactAction
    actor: str
    stored_at: datetime
    said_at: datetime | None
    unsaid_at: datetime | None
    undoes: int | None
    fields: str


class CitationRow(NamedTuple):
    """One version of the fact `serial` cites the message whose serial is `message`."""

    serial: int
    version: int
    message: int
    quote: str | None


class SourceRow(NamedTuple):
    """A citation, with the message's `id` and the name of its `thread`."""

    serial: int
    version: int
    message: int
    quote: str | None
    id: str
    thread: str


class EpisodeRow(NamedTuple):
    serial: int
    id: str
    name: str
    digest: bytes
    retired: bool
    sources: str | None
    at: datetime
    stored_at: datetime
    metadata: str | None
    body: str


class InstructionRow(NamedTuple):
    name: str
    version: int
    id: str
    status: Literal["applied", "proposed", "approved", "rejected", "outdated", "refused"]
    action: Literal["set", "learn", "lock", "unlock", "rollback", "approve"]
    actor: str
    stored_at: datetime
    first_read: int | None
    last_read: int | None
    cause: str | None
    layer: str
    removed: str
    added: str


class FeedbackRow(NamedTuple):
    serial: int
    body: str


class ItemRow(NamedTuple):
    serial: int
    namespace: str
    key: str
    place: int
    created_at: datetime
    updated_at: datetime
    lifetime: int | None
    expires_at: datetime | None
    text: str | None
    value: str
    writer: str | None


class JobRow(NamedTuple):
    id: str
    kind: str
    # It is 0 for a job that belongs to no thread.
    thread: int
    created_at: datetime
    run_at: datetime
    deadline: datetime | None
    causes: int
    attempts: int
    failed: bool
    lease: str | None
    leased_until: datetime | None
    error: str | None
    path: str
    thread_name: str | None


class TokenRow(NamedTuple):
    id: str
    digest: bytes
    name: str
    access: Literal["read", "write", "erase"]
    is_link: bool
    created_at: datetime
    expires_at: datetime | None
    path: str


class SearchedRow(NamedTuple):
    """What a search reads of a passage. `terms` are the bytes of an array of 32-bit integers."""

    address: int
    at: int
    kind: int
    voice: int
    length: int
    terms: bytes
    signs: bytes | None
    version: int


class PassageRow(NamedTuple):
    address: int
    kind: int
    voice: int
    at: int
    start: int
    stop: int
    length: int
    asking: int
    timed: bool
    terms: NDArray[np.int32]
    vector: bytes | None


# What the ranker reads of a passage, as bytes that join into arrays at once: these numbers in 64
# bits each, its terms in 32, its vector and its tokens. The last two may be empty.
PackedPassage = tuple[bytes, bytes, bytes, bytes]
PACKED_NUMBERS = (*PassageRow._fields[:-2], "term_count")


class UnencodedRow(NamedTuple):
    address: int
    version: int
    text: str


RemovalStep = Literal["erase", "prune", "delete", "scrub", "deferred"]


class PendingRemovalRow(NamedTuple):
    id: str
    step: RemovalStep
    path: str | None
    bound: int | None
    holder: str
    touched_at: datetime


class RemovedHistoryRow(NamedTuple):
    owner: bytes
    held_up_to: int | None
    at: datetime


class OwnerRow(NamedTuple):
    """The scope that a LangGraph thread is stored in. Unless it is `bound`, a run may claim it."""

    name: str
    path: str
    bound: bool
    stamp: int
    writers: str


class PartRow(NamedTuple):
    number: int
    digest: int | None
    message_id: str | None
    said: int | None
    stub: str | None
    repeats: str | None
    type: str
    data: bytes | None


class CheckpointRow(NamedTuple):
    space: int
    id: str
    namespace: str
    parent: str | None
    run: int | None
    layout: str
    type: str
    data: bytes


class WriteRow(NamedTuple):
    space: int
    id: str
    task: str
    position: int
    task_path: str
    channel: str
    layout: str


class TranscriptRow(NamedTuple):
    space: int
    id: str
    parent: str | None
    fork_seq: int | None
    head: int
    layout: str
