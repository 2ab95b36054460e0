"""Threads, with their messages, those messages' earlier revisions and their summaries."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, tzinfo
from typing import Any

from sqlalchemy import BigInteger, and_, bindparam, false, func, literal_column, select

from afterword.base import message_formats, validation
from afterword.errors import InvalidInputError, NotFoundError
from afterword.records import Message, Source
from afterword.storage import addresses
from afterword.storage.addresses import thread_of, thread_serials
from afterword.storage.columns import among, in_pages
from afterword.storage.prepared import Prepared
from afterword.storage.rows import (
    MessageRow,
    RevisionRow,
    SaidRow,
    SummaryRow,
    ThreadRow,
    ThreadSizeRow,
    select_for,
)
from afterword.storage.schema import messages, revisions, summaries, threads
from afterword.storage.tables import withheld
from afterword.storage.transaction import Transaction, own

_PAGE, _SHORT_PAGE = 500, 32

# The condition that joins each of a scope's messages to its thread.
IN_THREAD = and_(own(threads), threads.c.number == messages.c.thread)

_THREADS = select_for(ThreadRow, threads).where(own(threads))
_THREAD = Prepared(_THREADS.where(threads.c.name == bindparam("thread_name")))
_HAS_NUMBER = and_(own(threads), threads.c.number == bindparam("target"))
_SAVE_THREAD = Prepared(threads.update().where(_HAS_NUMBER))
_HISTORY = Prepared(select(threads.c.history).where(_HAS_NUMBER))
_MESSAGES = (
    select_for(MessageRow, messages, thread_name=threads.c.name)
    .join_from(messages, threads, IN_THREAD)
    .where(own(messages))
)
_BY_SERIALS = Prepared(_MESSAGES.where(among(messages.c.serial, "serials")))
# This is no join, since PostgreSQL takes a scope that its statistics lack to have one thread, and
# would then look for the messages again for each thread.
_THREAD_NAME = (
    select(threads.c.name)
    .where(own(threads), threads.c.number >= messages.c.thread)
    .order_by(threads.c.number)
    .limit(literal_column("1"))
)
_SAID = Prepared(
    select_for(SaidRow, messages, thread_name=_THREAD_NAME.scalar_subquery()).where(
        own(messages), among(messages.c.serial, "serials")
    )
)
_HAS_ID = messages.c.id.in_(bindparam("ids", expanding=True))
_BY_IDS = Prepared(_MESSAGES.where(_HAS_ID, messages.c.thread == bindparam("number")))
_IN_RANGE = messages.c.serial.between(bindparam("first"), bindparam("last"))
_COUNT = bindparam("count", type_=BigInteger)
_IN_ORDER = _MESSAGES.where(_IN_RANGE).order_by(messages.c.serial).limit(_COUNT)
_OLDEST = Prepared(_IN_ORDER)
_SERIALS = select(messages.c.serial).where(own(messages), _IN_RANGE).order_by(messages.c.serial)
_NEWEST = Prepared(_MESSAGES.where(_IN_RANGE).order_by(messages.c.serial.desc()).limit(_COUNT))
_BETWEEN = and_(own(summaries), summaries.c.serial.between(bindparam("first"), bindparam("last")))
_ONE = select_for(SummaryRow, summaries).where(_BETWEEN).limit(1)
_LATEST = Prepared(_ONE.order_by(summaries.c.serial.desc()))
_EARLIEST = Prepared(_ONE.order_by(summaries.c.serial))


def find(transaction: Transaction, name: str) -> ThreadRow | None:
    return transaction.row(ThreadRow, _THREAD, thread_name=name)


def find_or_create(transaction: Transaction, name: str) -> ThreadRow:
    if (thread := find(transaction, name)) is not None:
        return thread
    state = transaction.state
    if state.last_thread >= addresses.MAX_THREADS:
        raise InvalidInputError(f"A scope may have at most {addresses.MAX_THREADS:,} threads.")
    state.last_thread += 1
    transaction.insert(threads, [{"number": state.last_thread, "name": name, "last_place": 0}])
    return ThreadRow(state.last_thread, name, None, 0, None, None)


def save(transaction: Transaction, number: int, **values: Any) -> None:
    transaction.run(_SAVE_THREAD, target=number, **values)


def with_sizes(
    transaction: Transaction, after: int = 0, most: int | None = None
) -> list[ThreadSizeRow]:
    """Return the threads after a number with their sizes and dates, in order of creation."""
    later = select(threads.c.number).where(own(threads), threads.c.number > after)
    page = transaction.run(later.order_by(threads.c.number).limit(most)).scalars().all()
    if not page:
        return []
    serials = thread_serials(page[0])[0], thread_serials(page[-1])[1]
    counts = (
        select(
            messages.c.thread,
            func.count().label("message_count"),
            func.min(messages.c.at).label("first_at"),
            func.max(messages.c.at).label("last_at"),
        )
        .where(own(messages), messages.c.serial.between(*serials))
        .group_by(messages.c.thread)
        .subquery()
    )
    sizes = {name: counts.c[name] for name in ("message_count", "first_at", "last_at")}
    listed = select_for(ThreadSizeRow, threads, **sizes).outerjoin_from(
        threads, counts, counts.c.thread == threads.c.number
    )
    listed = listed.where(own(threads), threads.c.number.between(page[0], page[-1]))
    return transaction.rows(ThreadSizeRow, listed.order_by(threads.c.number))


def by_serials(transaction: Transaction, serials: Iterable[int]) -> list[MessageRow]:
    return transaction.rows(MessageRow, _BY_SERIALS, serials=serials)


def said(transaction: Transaction, serials: Iterable[int]) -> list[SaidRow]:
    return transaction.rows(SaidRow, _SAID, serials=serials)


def by_ids(transaction: Transaction, thread: int, ids: Iterable[str]) -> Iterator[MessageRow]:
    for page in in_pages(ids):
        yield from transaction.rows(MessageRow, _BY_IDS, ids=page, number=thread)


def cited(
    transaction: Transaction, sources: Iterable[Source], *, required: bool = False
) -> dict[int, str | None]:
    """Map each source's serial to its quote. A missing one raises if `required`, or is left out."""
    found: dict[int, str | None] = {}
    for source in sources:
        thread = find(transaction, source.thread)
        rows = list(by_ids(transaction, thread.number, [source.id])) if thread else []
        if required and not rows:
            raise NotFoundError(f"The thread {source.thread!r} has no message {source.id!r}.")
        found |= {row.serial: source.quote for row in rows}
    return found


def set_aside(thread: ThreadRow | None) -> tuple[tuple[int, int], ...]:
    """Return the stretches of serials that have left the state of the thread's graph."""
    return tuple(map(tuple, json.loads(thread.aside))) if thread and thread.aside else ()


def history(transaction: Transaction, number: int) -> str | None:
    stored: str | None = transaction.run(_HISTORY, target=number).scalar()
    return stored


def with_history(transaction: Transaction) -> list[int]:
    found = select(threads.c.number).where(own(threads), threads.c.history.is_not(None))
    return list(transaction.run(found).scalars())


def by_number(transaction: Transaction, number: int) -> ThreadRow | None:
    return transaction.row(ThreadRow, _THREADS.where(threads.c.number == number))


def mark_imported(transaction: Transaction, names: Iterable[str]) -> None:
    """Give these threads the origin 0, which stands for any file, unless they have one."""
    for name in set(names):
        unmarked = (threads.c.name == name, threads.c.origin.is_(None))
        transaction.update(threads, {"origin": 0}, *unmarked)


def imported(transaction: Transaction) -> dict[str, int]:
    """Return the number of each thread that came from a file of chats, by its name."""
    found = select(threads.c.name, threads.c.number).where(own(threads), threads.c.origin >= 0)
    return {row.name: row.number for row in transaction.run(found)}


def in_any_thread(transaction: Transaction, id: str) -> list[MessageRow]:
    found = _MESSAGES.where(messages.c.id == id).order_by(messages.c.thread)
    return transaction.rows(MessageRow, found)


def ids_in_other_threads(transaction: Transaction, name: str, ids: Sequence[str]) -> set[str]:
    """Return those of the ids that a message has in any thread but the named one."""
    found = _MESSAGES.with_only_columns(messages.c.id, threads.c.name).where(_HAS_ID)
    rows = (row for page in in_pages(ids) for row in transaction.run(found, ids=page))
    return {row.id for row in rows if row.name != name}


def in_order(transaction: Transaction, thread: int | None = None) -> Iterator[MessageRow]:
    """Yield a thread's messages, or all of the scope's, reading a page at a time."""
    stretch = addresses.all_messages() if thread is None else thread_serials(thread)
    return between(transaction, *stretch)


def between(transaction: Transaction, start: int, last: int) -> Iterator[MessageRow]:
    """Yield the messages from one serial to another, both included, reading a page at a time."""
    while page := transaction.rows(MessageRow, _OLDEST, first=start, last=last, count=_PAGE):
        yield from page
        start = page[-1].serial + 1


def backwards_from(transaction: Transaction, serial: int) -> Iterator[MessageRow]:
    """Yield the messages before this one in its thread, latest first, reading a page at a time."""
    while page := before(transaction, serial, _SHORT_PAGE):
        yield from reversed(page)
        serial = page[0].serial


def _after(thread: int, serial: int) -> dict[str, int]:
    """Return the parameters for the range of a thread's serials that come after this one."""
    start, last = thread_serials(thread)
    return {"first": max(start, serial + 1), "last": last}


def earliest(transaction: Transaction, thread: int, count: int, after: int = 0) -> list[MessageRow]:
    return transaction.rows(MessageRow, _OLDEST, count=count, **_after(thread, after))


def latest(transaction: Transaction, thread: int, count: int) -> list[MessageRow]:
    return latest_between(transaction, *thread_serials(thread), count)


def latest_between(transaction: Transaction, start: int, last: int, count: int) -> list[MessageRow]:
    return transaction.rows(MessageRow, _NEWEST, first=start, last=last, count=count)[::-1]


def before(transaction: Transaction, serial: int, count: int) -> list[MessageRow]:
    """Return the messages that come just before one in its thread, in order."""
    start = thread_serials(thread_of(serial))[0]
    return latest_between(transaction, start, serial - 1, count)


def unlearned(transaction: Transaction, thread: int, most: int, after: int) -> list[MessageRow]:
    waiting = _IN_ORDER.where(messages.c.learned == false(), ~withheld.covers(messages.c.serial))
    return transaction.rows(MessageRow, waiting, count=most, **_after(thread, after))


def mark_learned(transaction: Transaction, serials: Iterable[int]) -> None:
    transaction.update(messages, {"learned": True}, among(messages.c.serial, serials))


def serials_before(transaction: Transaction, moment: datetime, after: int, most: int) -> list[int]:
    """Return the first serials beyond `after` whose messages were said before a moment."""
    old = select(messages.c.serial).where(
        own(messages), messages.c.serial > after, messages.c.at < moment
    )
    return list(transaction.run(old.order_by(messages.c.serial).limit(most)).scalars())


def serials_between(transaction: Transaction, start: int, last: int, most: int) -> list[int]:
    found = transaction.run(_SERIALS.limit(_COUNT), first=start, last=last, count=most)
    return list(found.scalars())


def held_elsewhere(transaction: Transaction, numbers: Iterable[int]) -> dict[str, int | None]:
    """Map the name of each of these threads whose history a caller holds to its `held_up_to`."""
    held = (among(threads.c.number, numbers), threads.c.held_up_to.is_not(None))
    found = select(threads.c.name, threads.c.held_up_to).where(own(threads), *held)
    return {row.name: row.held_up_to for row in transaction.run(found)}


def add(transaction: Transaction, rows: Sequence[MessageRow]) -> None:
    transaction.insert(messages, [row._asdict() for row in rows])


def revise(transaction: Transaction, earlier: MessageRow, later: MessageRow) -> None:
    add_revisions(transaction, earlier.serial, [earlier])
    values = {**_revised_columns(later), "learned": later.learned}
    transaction.update(messages, values, messages.c.serial == earlier.serial)


def _revised_columns(row: MessageRow) -> dict[str, Any]:
    return {name: getattr(row, name) for name in RevisionRow._fields}


def add_revisions(transaction: Transaction, serial: int, rows: Sequence[MessageRow]) -> None:
    known = select(func.count()).where(own(revisions), revisions.c.serial == serial)
    numbered = enumerate(rows, transaction.run(known).scalar_one() + 1)
    new = [{**_revised_columns(row), "serial": serial, "revision": at} for at, row in numbered]
    transaction.insert(revisions, new)


def revisions_of(transaction: Transaction, first: int, last: int) -> list[RevisionRow]:
    found = select_for(RevisionRow, revisions).order_by(revisions.c.serial, revisions.c.revision)
    wanted = revisions.c.serial.between(first, last)
    return transaction.rows(RevisionRow, found.where(own(revisions), wanted))


def remove_messages(transaction: Transaction, first: int, last: int) -> int:
    transaction.delete(revisions, revisions.c.serial.between(first, last))
    return transaction.delete(messages, messages.c.serial.between(first, last))


def remove(transaction: Transaction, number: int) -> None:
    transaction.delete(threads, threads.c.number == number)
    for _ in range(1 + withheld.is_private(transaction, number)):  # Its privacy, then its marks.
        withheld.remove(transaction, [thread_serials(number)])


def not_withheld(transaction: Transaction, rows: Iterable[MessageRow]) -> list[MessageRow]:
    hidden = withheld.stretches(transaction)
    return [row for row in rows if not addresses.is_within(row.serial, hidden)]


def to_message(row: MessageRow, zone: tzinfo, is_withheld: bool = False) -> Message:
    body = json.loads(row.body)
    view = message_formats.view(body)
    return Message(
        id=row.id,
        thread=row.thread_name,
        role=view.role,
        name=view.name,
        content=view.content,
        text=view.text,
        at=row.at.astimezone(zone),
        metadata=validation.loaded_metadata(row.metadata),
        withheld=is_withheld,
        _body=body,
        _shape=row.shape,
    )


def latest_summary(transaction: Transaction, thread: int) -> SummaryRow | None:
    return transaction.row(SummaryRow, _LATEST, **_after(thread, 0))


def summaries_covering(transaction: Transaction, serial: int) -> SummaryRow | None:
    """Return the earliest summary that covers this message."""
    return transaction.row(SummaryRow, _EARLIEST, **_after(thread_of(serial), serial - 1))


def add_summary(transaction: Transaction, serial: int, text: str) -> None:
    """Store a summary up to a message. Earlier ones stay, for contexts and rebuilds to use."""
    transaction.insert(summaries, [{"serial": serial, "text": text}])


def remove_summaries_covering(transaction: Transaction, serial: int) -> bool:
    last = thread_serials(thread_of(serial))[1]
    return bool(transaction.delete(summaries, summaries.c.serial.between(serial, last)))
