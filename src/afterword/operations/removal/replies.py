"""Withholds the replies to a forgotten message, and refuses one to a removed conversation.

A reply tends to repeat what it answers, in words of its own. So every reply is withheld, whatever
it says, and stays in its thread for a person to read, forget or release.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from typing import Any

from sqlalchemy import Connection

from afterword.base import message_formats
from afterword.base.language.claims import content
from afterword.base.message_formats import View
from afterword.base.paths import Labels
from afterword.core import Core
from afterword.errors import RemovedError
from afterword.operations import withholding
from afterword.records import Reference, Source
from afterword.storage import addresses
from afterword.storage.rows import MessageRow
from afterword.storage.tables import erasing, removals, threads, withheld
from afterword.storage.transaction import Transaction

# A model or a tool that has not answered by then is taken not to be at work any more.
_LONGEST_WAIT = timedelta(hours=1)


def following(transaction: Transaction, gone: Set[int]) -> Iterator[MessageRow]:
    """Yield the rest of the exchange of each of these messages. Call it before they are removed."""
    for row in sorted(threads.by_serials(transaction, gone)):
        if _view(row).voice != "system":
            last = addresses.thread_serials(row.thread)[1]
            later = threads.between(transaction, row.serial + 1, last)
            yield from takewhile(lambda one: one.serial not in gone and _is_reply(one), later)


def leading(rows: Iterable[MessageRow]) -> Iterator[MessageRow]:
    """Yield the replies that come before the next message of the user's."""
    return takewhile(_is_reply, rows)


def to_withheld(transaction: Transaction, new: Sequence[MessageRow]) -> list[MessageRow]:
    """Return those of a thread's new messages that answer a user's message which is withheld."""
    answers, marked = list(leading(new)), withheld.marked(transaction)
    first = addresses.thread_serials(new[0].thread)[0]
    if not (answers and any(first <= one < new[0].serial for one, _ in marked)):
        return []
    earlier = threads.backwards_from(transaction, new[0].serial)
    asked = next((row.serial for row in earlier if not _is_reply(row)), 0)
    return answers if addresses.is_within(asked, marked) else []


def repeating(transaction: Transaction, remaining: Iterable[Reference]) -> list[MessageRow]:
    """Return the replies among the places where forgotten words still stand."""
    said = [Source(thread=one.thread, id=one.id) for one in remaining if one.thread]
    rows = threads.by_serials(transaction, threads.cited(transaction, said))
    return list(filter(_is_reply, rows))


def sharing_words(replies: Iterable[MessageRow], texts: Iterable[str]) -> list[Reference]:
    telling = set[int]().union(*map(content, texts))
    return named(row for row in replies if not telling.isdisjoint(content(_view(row).text)))


def withhold(core: Core, transaction: Transaction, replies: Iterable[MessageRow]) -> None:
    withholding.withhold(core, transaction, [(row.serial, row.serial) for row in replies])


def named(rows: Iterable[MessageRow]) -> list[Reference]:
    return [Reference(kind="message", id=row.id, thread=row.thread_name) for row in rows]


def _is_reply(row: MessageRow) -> bool:
    return _view(row).voice in ("assistant", "tool")


def _view(row: MessageRow) -> View:
    return message_formats.view(json.loads(row.body))


def subjects(connection: Connection, labels: Labels, name: str | None = None) -> Iterator[bytes]:
    """Name for the log of removals each thread that waits for a reply and is about to go.

    They are those of a scope and its descendants, or else the one that is named.
    """
    since = datetime.now(UTC) - _LONGEST_WAIT
    for owner, thread, body in erasing.last_messages(connection, labels, since, name):
        if not is_answer(json.loads(body)):
            yield removals.interrupted(owner, thread)


def is_answer(fields: Mapping[str, Any]) -> bool:
    """Whether a message is the assistant's, and calls no tool."""
    return message_formats.view(fields).voice == "assistant" and not (
        message_formats.listed_calls(fields)
        or any(map(message_formats.is_call, [fields, *message_formats.blocks_of(fields)]))
    )


def refuse_reply(transaction: Transaction, name: str) -> None:
    """Raise `RemovedError` if the thread was removed in mid-turn, and nobody has spoken since.

    This needs no fence, so it also serves a caller that opens the thread anew for each step.
    """
    if (thread := threads.find(transaction, name)) and thread.last_place:
        return
    subject = removals.interrupted(transaction.key.labels, name)
    if removals.is_logged(transaction.connection, subject, datetime.now(UTC) - _LONGEST_WAIT):
        raise RemovedError(
            f"The thread {name!r} was erased or deleted while it waited for this reply, so the "
            "reply was not stored. Start again with a message from the user."
        )
