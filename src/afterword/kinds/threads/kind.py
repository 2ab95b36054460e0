"""Messages, as one kind of memory among the others."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby
from typing import Any, ClassVar

from sqlalchemy import Table

from afterword.base import message_formats, validation
from afterword.base.message_formats import Incoming
from afterword.errors import InvalidInputError
from afterword.kinds.kind import (
    MEND,
    Kind,
    Parsed,
    Record,
    Removal,
    Tally,
    Target,
    dated,
    instant,
    objects,
    texts_in,
)
from afterword.kinds.threads import log, summarising, working_history
from afterword.kinds.threads.log import Entry
from afterword.recall.indexing import Document
from afterword.records import Reference
from afterword.storage import addresses, schema
from afterword.storage.addresses import Stretch
from afterword.storage.database import Database
from afterword.storage.rows import MessageRow, RevisionRow
from afterword.storage.tables import beginnings, passages, threads, withheld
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

    def entry(self, is_open: bool) -> Entry:
        """Return the entry to append. A private message is withheld if its thread `is_open`."""
        hidden = self.withheld or (self.private and is_open)
        return Entry(str(self.id), self.message, self.stored_at, self.earlier, self.learned, hidden)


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


def _message(row: MessageRow | RevisionRow) -> Record:
    return {"message": json.loads(row.body), "shape": row.shape, **dated(row)}


def _entry(id: str, record: Record) -> Entry:
    body, shape = record.get("message"), record.get("shape")
    if not isinstance(body, dict) or shape not in ("dict", "langchain"):
        raise InvalidInputError("A message needs an object in 'message', and its 'shape'.")
    message = message_formats.accept(
        {**body, "at": instant(record, "at"), "metadata": record.get("metadata")}
    )
    return Entry(id, replace(message, shape=shape), instant(record, "stored_at"))


class MessageKind(Kind):
    name = "messages"
    tables: ClassVar = {
        schema.messages: ("body", "metadata"),
        schema.revisions: ("body", "metadata"),
        schema.threads: ("aside", "history"),
        schema.withheld: (),
        schema.summaries: (),
        schema.beginnings: ("body",),
    }
    has_chosen_ids = True
    record_types = ("thread", "message")
    parsed_types = (ParsedThread, ParsedMessage)

    def find(self, transaction: Transaction, target: Target) -> MessageRow | None:
        rows = threads.in_any_thread(transaction, target.id) if target.namespace is None else []
        rows = [row for row in rows if target.thread in (None, row.thread_name)]
        if len(rows) > 1:
            names = ", ".join(repr(row.thread_name) for row in rows[:5])
            raise InvalidInputError(
                f"{len(rows)} threads have a message {target.id!r} ({names}). Name the thread too."
            )
        return rows[0] if rows else None

    def remove(self, transaction: Transaction, removal: Removal) -> int:
        if removal.thread is not None:
            beginnings.remove(transaction, removal.thread)
        working_history.undo_compactions(transaction)
        removed = 0
        for first, last in removal.stretches:
            _note_texts(transaction, (first, last), removal)
            passages.remove(transaction, first, last)
            if summarising.invalidate(transaction, first) and removal.covers_words:
                thread = threads.by_number(transaction, addresses.thread_of(first))
                removal.removed += [Reference(kind="summary", id=thread.name)] if thread else []
            removed += threads.remove_messages(transaction, first, last)
        return removed

    def export(self, transaction: Transaction) -> Iterator[Record]:
        hidden, marked = withheld.stretches(transaction), withheld.marked(transaction)
        for thread in threads.with_sizes(transaction):
            serials = addresses.thread_serials(thread.number)
            private = serials in hidden or None
            yield {"type": "thread", "name": thread.name, "title": thread.title, "private": private}
            earlier = defaultdict(list)
            for revision in threads.revisions_of(transaction, *serials):
                earlier[revision.serial].append(_message(revision))
            for row in threads.in_order(transaction, thread.number):
                yield {
                    "type": "message",
                    "thread": thread.name,
                    "id": row.id,
                    **_message(row),
                    "learned": row.learned or None,
                    "withheld": addresses.is_within(row.serial, marked) or None,
                    "private": private,
                    "earlier": earlier.get(row.serial),
                }

    def parse(self, record: Record, held: list[Any]) -> Parsed:
        if record["type"] == "thread":
            title = validation.text(record["title"], "The title") if record.get("title") else None
            name = validation.name(record.get("name"), "A thread's name")
            return ParsedThread(name, title, create=True, private=bool(record.get("private")))
        id = validation.name(record.get("id"), "A message's id")
        latest = _entry(id, record)
        earlier = tuple(_entry(id, one) for one in objects(record, "earlier"))
        thread = validation.name(record.get("thread"), "A thread's name")
        marks = {name: bool(record.get(name)) for name in ("learned", "withheld", "private")}
        return ParsedMessage(thread, latest.message, id, latest.stored_at, earlier, **marks)

    def restore(
        self, database: Database, transaction: Transaction, batch: Sequence[Any], tally: Tally
    ) -> None:
        for name, group in groupby(batch, lambda one: getattr(one, "thread", None)):
            if name is None:
                for thread in group:
                    _restore_thread(transaction, thread)
                continue
            messages = list(group)
            unique = [one.id for one in messages if one.is_unique]
            copies = threads.ids_in_other_threads(transaction, name, unique)
            here = threads.find(transaction, name)
            is_open = not (here and withheld.is_private(transaction, here.number))
            entries = [one.entry(is_open) for one in messages if one.id not in copies]
            tally.present += len(messages) - len(entries)
            done = log.append(transaction, name, entries, replay=True)
            tally.added[self.name] += done.new
            tally.revised += done.revised
            tally.present += done.present
            tally.reworded |= done.reworded
            tally.count_forgotten(done.forgotten)

    def is_readable(self, table: Table, row: Mapping[str, Any]) -> bool:
        is_message = table in (schema.messages, schema.revisions)
        return not is_message or message_formats.view(json.loads(row["body"])) is not None

    def problems(self, transaction: Transaction) -> Iterator[str]:
        for row in threads.in_order(transaction):
            if message_formats.digest(json.loads(row.body)) != row.digest:
                which = f"{row.id!r} of {row.thread_name!r}"
                yield f"The message {which} is not as it was stored. {MEND}"

    def documents(self, transaction: Transaction, after: int) -> Iterator[Document]:
        return log.documents(transaction, after)


def _restore_thread(transaction: Transaction, parsed: ParsedThread) -> None:
    thread = (threads.find_or_create if parsed.create else threads.find)(transaction, parsed.name)
    if thread and parsed.title:
        threads.save(transaction, thread.number, title=parsed.title)
    # A thread that is here already stays as it has been set here.
    if thread and parsed.private and not thread.last_place:
        withheld.add(transaction, [addresses.thread_serials(thread.number)])


def _note_texts(transaction: Transaction, stretch: Stretch, removal: Removal) -> None:
    """Tell the kinds that hold copies what these messages and their revisions said."""
    bodies = defaultdict(list)
    for revision in threads.revisions_of(transaction, *stretch):
        bodies[revision.serial].append(revision.body)
    for row in threads.between(transaction, *stretch):
        removal.note(transaction, Reference(kind="message", id=row.id, thread=row.thread_name))
        for body in map(json.loads, (row.body, *bodies[row.serial])):
            removal.texts.add(text := message_formats.view(body).text)
            removal.message_texts.setdefault((row.thread_name, row.id), set()).add(text)
            # A graph copies a call's arguments into its tasks and interrupts.
            arguments = _arguments(body)
            removal.thread_texts.setdefault(row.thread_name, set()).update([text], arguments)


def _arguments(body: Mapping[str, Any]) -> Iterator[str]:
    calls = body.get("tool_calls")
    for call in calls if isinstance(calls, list) else ():
        yield from texts_in(call.get("args") if isinstance(call, dict) else None)
