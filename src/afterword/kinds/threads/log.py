"""A thread's log: appending, revising, reading and removing messages."""

import json
import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from afterword.base import completions, message_formats, validation
from afterword.base.message_formats import Incoming, View
from afterword.base.quotation import HEADING
from afterword.errors import InvalidInputError, NotFoundError
from afterword.kinds.profile import indexing as profile_indexing
from afterword.kinds.threads import quoting
from afterword.kinds.threads.own_tools import Recallable
from afterword.recall.indexing import Document, index
from afterword.records import Message, Source, ThreadInfo
from afterword.storage import addresses
from afterword.storage.rows import MessageRow, RevisionRow, ThreadRow
from afterword.storage.tables import markers, passages, statements, threads, withheld
from afterword.storage.transaction import Transaction


@dataclass(frozen=True, slots=True)
class Entry:
    """A message to append. An import also knows its earlier revisions and when it was stored."""

    id: str
    message: Incoming
    stored_at: datetime | None = None
    earlier: Sequence["Entry"] = ()
    learned: bool = False
    withheld: bool = False

    def masked(self) -> "Entry":
        # After words such as "the password is", a line's reference would pass for a secret.
        return replace(self, message=quoting.storable(self.message).masked())


@dataclass(slots=True)
class Appended:
    rows: list[MessageRow] = field(default_factory=list)
    new: int = 0
    revised: int = 0
    # The new text of each message whose words were revised, by serial.
    reworded: dict[int, str] = field(default_factory=dict)
    present: int = 0
    forgotten: int = 0


def entries(messages: object, *, of_run: bool = False) -> list[Entry]:
    """Check one message or several. Those without an id get a random one.

    A tool's result that is too large is kept in part, and so is any such message `of_run`.
    """
    given = completions.messages_in(messages)
    checked = []
    for place, message in enumerate(given, 1):
        try:
            incoming = message_formats.accept_oversize(message, any_role=of_run)
        except InvalidInputError as error:
            raise InvalidInputError(f"Message {place} of {len(given)}: {error}") from None
        checked.append(Entry(incoming.view.id or secrets.token_hex(8), incoming))
    return checked


def searched_texts(entries: Iterable[Entry]) -> Iterator[str]:
    """Yield the texts that are likely to be indexed, so that they can be encoded beforehand."""
    return (one.message.view.text for one in entries if HEADING not in one.message.body)


def append(
    transaction: Transaction, name: str, entries: Sequence[Entry], *, replay: bool = False
) -> Appended:
    """Add messages to a thread, revise those whose id is known, and skip forgotten ones.

    With `replay`, content that a message has had before does not revise it again. So importing an
    old file does not undo a later revision.
    """
    result = Appended()
    marker_of = {entry.id: markers.marker(entry.id, name) for entry in entries}
    forgotten = markers.present(transaction, marker_of.values())
    kept = [entry for entry in entries if marker_of[entry.id] not in forgotten]
    result.forgotten = len(entries) - len(kept)
    if not kept:
        return result
    thread = threads.find_or_create(transaction, name)
    known = {row.id: row for row in threads.by_ids(transaction, thread.number, marker_of)}
    unwritten: list[tuple[MessageRow, View]] = []
    place = thread.last_place
    for entry in kept:
        current = known.get(entry.id)
        entry = _with_references(entry)
        row = _row(transaction, thread, entry)
        if current is None:
            place += 1
            row = row._replace(serial=addresses.message_serial(thread.number, place))
            unwritten.append((row, entry.message.view))
            if entry.withheld:
                withheld.add(transaction, [(row.serial, row.serial)])
            if entry.earlier:
                earlier = map(_with_references, entry.earlier)
                rows = [_row(transaction, thread, one) for one in earlier]
                threads.add_revisions(transaction, row.serial, rows)
            result.new += 1
        elif _says_nothing_new(transaction, row, current, replay) or _is_as_read(row, current):
            row = current
            result.present += 1
        else:
            _write(transaction, unwritten)
            # New metadata, or a new shape for the same words, is nothing new to learn from.
            earlier_text = message_formats.view(json.loads(current.body)).text
            is_reworded = entry.message.view.text != earlier_text
            row = row._replace(
                serial=current.serial,
                metadata=row.metadata or current.metadata,
                at=row.at if entry.message.at else current.at,
                learned=current.learned and not is_reworded,
            )
            threads.revise(transaction, current, row)
            passages.remove(transaction, row.serial, row.serial)
            statements.remove_between(transaction, row.serial, row.serial)
            _index(transaction, [(row, entry.message.view)])
            result.revised += 1
            if is_reworded:
                result.reworded[row.serial] = entry.message.view.text
        known[entry.id] = row
        result.rows.append(row)
    if place > addresses.MAX_MESSAGES_IN_THREAD:
        raise InvalidInputError(
            f"A thread may have at most {addresses.MAX_MESSAGES_IN_THREAD:,} messages."
        )
    _write(transaction, unwritten)
    if place != thread.last_place:
        threads.save(transaction, thread.number, last_place=place)
    return result


def _with_references(entry: Entry) -> Entry:
    message = quoting.storable(entry.message)
    return entry if message is entry.message else replace(entry, message=message)


def _row(transaction: Transaction, thread: ThreadRow, entry: Entry) -> MessageRow:
    """Turn an entry into a row, which has no serial yet."""
    message, now = entry.message, datetime.now(UTC)
    return MessageRow(
        serial=0,
        at=validation.in_zone(message.at or now, transaction.zone),
        stored_at=entry.stored_at or now,
        shape=message.shape,
        digest=message.digest,
        metadata=message.metadata,
        body=message.body,
        id=entry.id,
        thread=thread.number,
        thread_name=thread.name,
        learned=entry.learned,
    )


def _says_nothing_new(
    transaction: Transaction, row: MessageRow, current: MessageRow, replay: bool
) -> bool:
    def same(stored: MessageRow | RevisionRow) -> bool:
        metadata = validation.loaded_metadata(row.metadata)
        return row.digest == stored.digest and (
            not metadata or metadata == validation.loaded_metadata(stored.metadata)
        )

    if same(current):
        return True
    serial = current.serial
    return replay and any(same(one) for one in threads.revisions_of(transaction, serial, serial))


def _is_as_read(row: MessageRow, current: MessageRow) -> bool:
    """Whether they differ only in that one has the note in place of a memory tool's result."""
    if not any(quoting.BLANK in one.body for one in (row, current)):
        return False
    new, old = (quoting.blanked(json.loads(one.body)) for one in (row, current))
    is_same = message_formats.digest(new) == message_formats.digest(old)
    return is_same and row.digest != current.digest


def _write(transaction: Transaction, unwritten: list[tuple[MessageRow, View]]) -> None:
    threads.add(transaction, [row for row, _ in unwritten])
    _index(transaction, unwritten)
    unwritten.clear()


def _index(transaction: Transaction, messages: Sequence[tuple[MessageRow, View]]) -> None:
    index(transaction, _documents(transaction, messages))
    profile_indexing.queue(transaction, messages)


def _documents(
    transaction: Transaction, messages: Iterable[tuple[MessageRow, View]]
) -> Iterator[Document]:
    recallable = Recallable(transaction)
    for row, view in messages:
        text = recallable.text(row.serial, row.body, view)
        yield Document(row.serial, "message", text, row.at, view.voice, view.name)


def documents(transaction: Transaction, after: int) -> Iterator[Document]:
    rows = threads.between(transaction, *addresses.at_distances(after + 1, None)[0])
    views = ((row, message_formats.view(json.loads(row.body))) for row in rows)
    return _documents(transaction, views)


def as_messages(transaction: Transaction, rows: Iterable[MessageRow]) -> list[Message]:
    """Return one thread's rows as the API does."""
    zone, hidden = transaction.zone, withheld.stretches(transaction)
    return [
        threads.to_message(row, zone, addresses.is_within(row.serial, hidden))
        for row in quoting.shown(transaction, rows)
    ]


def serial_of(transaction: Transaction, name: str, id: str) -> int:
    source = Source(thread=name, id=validation.name(id, "A message's id"))
    return next(iter(threads.cited(transaction, [source], required=True)))


def read(transaction: Transaction, name: str, after: str | None, most: int | None) -> list[Message]:
    start = 0 if after is None else serial_of(transaction, name, after)
    thread = threads.find(transaction, name)
    count = 2**40 if most is None else most
    rows = threads.earliest(transaction, thread.number, count, start) if thread else ()
    return as_messages(transaction, rows)


def latest(transaction: Transaction, name: str, count: int) -> list[Message]:
    thread = threads.find(transaction, name)
    rows = threads.latest(transaction, thread.number, count) if thread else ()
    return as_messages(transaction, rows)


def listing(
    transaction: Transaction, after: str | ThreadInfo | None = None, most: int | None = None
) -> list[ThreadInfo]:
    zone, start = transaction.zone, after._number if isinstance(after, ThreadInfo) else 0
    if after is not None and not start:
        name = validation.name(getattr(after, "name", after), "`after`")
        if (thread := threads.find(transaction, name)) is None:
            raise NotFoundError(f"The thread {name!r}, which `after` names, is gone or never was.")
        start = thread.number
    hidden = set(withheld.stretches(transaction))
    return [
        ThreadInfo(
            name=row.name,
            title=row.title,
            message_count=row.message_count or 0,
            first_at=row.first_at and row.first_at.astimezone(zone),
            last_at=row.last_at and row.last_at.astimezone(zone),
            private=addresses.thread_serials(row.number) in hidden,
            _number=row.number,
        )
        for row in threads.with_sizes(transaction, start, most)
    ]
