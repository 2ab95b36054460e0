"""Withholds what the assistant and its tools said in answer to a forgotten message.

A reply tends to repeat what it answers, in words of its own. So every reply is withheld, whatever
it says, and stays in its thread for a person to read, forget or release.
"""

import json
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import takewhile

from afterword.base import message_formats
from afterword.base.language.claims import content
from afterword.base.message_formats import View
from afterword.core import Core
from afterword.operations import withholding
from afterword.records import Reference, Source
from afterword.storage import addresses
from afterword.storage.rows import MessageRow
from afterword.storage.tables import threads, withheld
from afterword.storage.transaction import Transaction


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
    return list(
        filter(_is_reply, threads.by_serials(transaction, threads.cited(transaction, said)))
    )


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
