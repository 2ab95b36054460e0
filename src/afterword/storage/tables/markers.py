"""Markers that a memory was forgotten. Each is a hash, mostly of its id, and holds no text."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime

from sqlalchemy import bindparam, select

from afterword.records import Source
from afterword.storage.columns import in_pages
from afterword.storage.prepared import Prepared
from afterword.storage.schema import episodes, facts, forgotten, instructions, messages, threads
from afterword.storage.tables.threads import IN_THREAD
from afterword.storage.transaction import Transaction, own

# A shorter text, such as "Tuesday", may well be said again about something else.
TELLING_LENGTH = 12

_ALL = select(forgotten.c.marker).where(own(forgotten))
_AMONG = Prepared(_ALL.where(forgotten.c.marker.in_(bindparam("markers", expanding=True))))


def marker(id: str, thread: str | None = None) -> bytes:
    return hashlib.sha256(json.dumps([thread, id]).encode()).digest()[:16]


def in_any_thread(id: str) -> bytes:
    """Mark a transcript's message, which keeps its id when a fork copies it."""
    return _of("message", id)


def of_title(thread: str) -> bytes:
    """Mark the title of a thread that lost a message, since it may hold that message's words."""
    return _of("title", thread)


def of_note(digest: bytes) -> bytes:
    """Mark an imported note by its text, which is all that it keeps when its file is moved."""
    return _of("note", digest.hex())


def of_imported(digest: bytes, at: datetime | None) -> bytes:
    """Mark an imported message by its words and time, which it keeps in a file of another name."""
    return _of("imported", f"{digest.hex()} {at and at.astimezone(UTC)}")


def _of(kind: str, name: str) -> bytes:
    return hashlib.sha256(json.dumps({kind: name}).encode()).digest()[:16]


def present(transaction: Transaction, markers: Iterable[bytes]) -> set[bytes]:
    found = (transaction.run(_AMONG, markers=page).scalars() for page in in_pages(markers))
    return {one for page in found for one in page}


def was_forgotten(transaction: Transaction, id: str, sources: Iterable[Source] = ()) -> bool:
    """Whether the scope has forgotten a memory, or any of the messages that it was made from."""
    origins = (marker(one.id, one.thread) for one in sources)
    return bool(present(transaction, [marker(id), *origins]))


def add(transaction: Transaction, markers: Iterable[bytes]) -> None:
    new = set(markers)
    transaction.insert(forgotten, [{"marker": one} for one in new - present(transaction, new)])


def remove(transaction: Transaction, one: bytes) -> bool:
    return bool(transaction.delete(forgotten, forgotten.c.marker == one))


def add_facts(transaction: Transaction, serials: Mapping[str, int]) -> None:
    """Leave the markers of these facts, which are given by id, and note where each stood."""
    new = {marker(id): serial for id, serial in serials.items()}
    known = present(transaction, new)
    rows = [{"marker": one, "fact": serial} for one, serial in new.items() if one not in known]
    transaction.insert(forgotten, rows)


def serial_of_fact(transaction: Transaction, id: str) -> int | None:
    """Return the serial that a forgotten fact had."""
    found = select(forgotten.c.fact).where(own(forgotten), forgotten.c.marker == marker(id))
    return transaction.run(found).scalar()


def every(transaction: Transaction) -> list[bytes]:
    return sorted(transaction.run(_ALL).scalars())


def of_living(transaction: Transaction) -> Iterator[bytes]:
    """Yield the marker that each of the scope's memories would leave if it were forgotten."""
    for table in (facts, episodes, instructions):
        yield from map(marker, transaction.run(select(table.c.id).where(own(table))).scalars())
    spoken = select(messages.c.id, threads.c.name).join_from(messages, threads, IN_THREAD)
    yield from (marker(*row) for row in transaction.run(spoken.where(own(messages))))


def has_any(transaction: Transaction) -> bool:
    return transaction.run(_ALL.limit(1)).first() is not None
