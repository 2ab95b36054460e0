"""Threads and their messages in an export."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from afterword.base import message_formats, validation
from afterword.base.message_formats import Incoming
from afterword.errors import InvalidInputError
from afterword.kinds.export_fields import dated, instant, objects
from afterword.kinds.kind import Record
from afterword.kinds.threads.log import Entry
from afterword.storage import addresses
from afterword.storage.rows import MessageRow, RevisionRow
from afterword.storage.tables import threads, withheld
from afterword.storage.transaction import Transaction


@dataclass(frozen=True, slots=True)
class ParsedMessage:
    thread: str
    message: Incoming
    # The importer derives one where the file has none.
    id: str | None
    stored_at: datetime | None = None
    earlier: tuple[Entry, ...] = ()
    learned: bool = False
    # Whether its id names it in every thread, so that a fork's copy of it is no new message.
    is_unique: bool = False
    withheld: bool = False
    # Whether it was said in a private thread, which may be an open one here.
    private: bool = False

    @property
    def characters(self) -> int:
        return len(self.message.body)


@dataclass(frozen=True, slots=True)
class ParsedThread:
    name: str
    title: str | None
    # An export restores even a thread whose messages were all forgotten.
    create: bool = False
    private: bool = False

    @property
    def characters(self) -> int:
        return 0


def records(transaction: Transaction) -> Iterator[Record]:
    hidden, marked = withheld.stretches(transaction), withheld.marked(transaction)
    for thread in threads.with_sizes(transaction):
        private = addresses.thread_serials(thread.number) in hidden or None
        yield {"type": "thread", "name": thread.name, "title": thread.title, "private": private}
        earlier = defaultdict(list)
        for revision in threads.revisions_of(transaction, *addresses.thread_serials(thread.number)):
            earlier[revision.serial].append(_message(revision))
        for row in threads.in_order(transaction, thread.number):
            identity = {"type": "message", "thread": thread.name, "id": row.id}
            yield {
                **identity,
                **_message(row),
                "learned": row.learned or None,
                "withheld": addresses.is_within(row.serial, marked) or None,
                "private": private,
                "earlier": earlier.get(row.serial),
            }


def _message(row: MessageRow | RevisionRow) -> Record:
    return {"message": json.loads(row.body), "shape": row.shape, **dated(row)}


def read_thread(record: Record) -> ParsedThread:
    title = validation.text(record["title"], "The title") if record.get("title") else None
    name = validation.name(record.get("name"), "A thread's name")
    return ParsedThread(name, title, create=True, private=bool(record.get("private")))


def read_message(record: Record) -> ParsedMessage:
    id = validation.name(record.get("id"), "A message's id")
    latest = _entry(id, record)
    earlier = tuple(_entry(id, one) for one in objects(record, "earlier"))
    thread = validation.name(record.get("thread"), "A thread's name")
    marks = {name: bool(record.get(name)) for name in ("learned", "withheld", "private")}
    return ParsedMessage(thread, latest.message, id, latest.stored_at, earlier, **marks)


def _entry(id: str, record: Record) -> Entry:
    body, shape = record.get("message"), record.get("shape")
    if not isinstance(body, dict) or shape not in ("dict", "langchain"):
        raise InvalidInputError("A message needs an object in 'message', and its 'shape'.")
    message = message_formats.accept(
        {**body, "at": instant(record, "at"), "metadata": record.get("metadata")}
    )
    return Entry(id, replace(message, shape=shape), instant(record, "stored_at"))
