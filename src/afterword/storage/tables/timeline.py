"""When a scope's messages were said, read without their text."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, select, tuple_

from afterword.storage import addresses
from afterword.storage.addresses import Stretch
from afterword.storage.columns import among
from afterword.storage.schema import messages
from afterword.storage.tables import withheld
from afterword.storage.transaction import Transaction, own

# Most conversations are short, so pages start small and grow.
_FIRST_PAGE, _LARGEST_PAGE = 64, 4096


class Said(NamedTuple):
    at: datetime
    serial: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Within:
    """Which messages to read. None means any, and `until` is exclusive."""

    since: datetime | None = None
    until: datetime | None = None
    # The numbers of the threads, and the serials of the messages, that may be read.
    threads: tuple[int, ...] | None = None
    serials: tuple[int, ...] | None = None
    # Stretches of serials to pass over.
    skip: tuple[Stretch, ...] = ()
    # Withheld messages are passed over too, but for those in the threads with these numbers.
    open_threads: tuple[int, ...] = ()

    def spans(self, said: Said) -> bool:
        """Whether a message falls in the period."""
        is_early = self.since is not None and said.at < self.since
        return not is_early and (self.until is None or said.at < self.until)


def by_time(transaction: Transaction, within: Within, *, backwards: bool) -> Iterator[Said]:
    """The messages of all threads in order of time, a page at a time."""
    wanted = _admitted(transaction, within)
    if within.since is not None:
        wanted = wanted.where(messages.c.at >= within.since)
    if within.until is not None:
        wanted = wanted.where(messages.c.at < within.until)
    return _pages(transaction, wanted, ("at", "serial"), backwards)


def along_thread(
    transaction: Transaction, within: Within, serial: int, *, backwards: bool
) -> Iterator[Said]:
    """The messages of one thread by serial, from this one up to the edge of the period."""
    first, last = addresses.thread_serials(addresses.thread_of(serial))
    stretch = (first, serial) if backwards else (serial, last)
    wanted = _admitted(transaction, within).where(messages.c.serial.between(*stretch))
    # The period is applied here, so that the database reads by serial and not by time.
    return takewhile(within.spans, _pages(transaction, wanted, ("serial",), backwards))


def _admitted(transaction: Transaction, within: Within) -> Select[Any]:
    clauses: list[ColumnElement[bool]] = [own(messages)]
    if within.threads is not None:
        clauses.append(among(messages.c.thread, within.threads))
    if within.serials is not None:
        clauses.append(among(messages.c.serial, within.serials))
    clauses += [~messages.c.serial.between(*stretch) for stretch in within.skip]
    if transaction.state.withholdings:
        is_open = among(messages.c.thread, within.open_threads)
        clauses.append(is_open | ~withheld.covers(messages.c.serial))
    return select(messages.c.at, messages.c.serial).where(*clauses)


def _pages(
    transaction: Transaction, wanted: Select[Any], order: tuple[str, ...], backwards: bool
) -> Iterator[Said]:
    columns = [messages.c[name] for name in order]
    wanted = wanted.order_by(*(column.desc() if backwards else column for column in columns))
    remaining, size = wanted, _FIRST_PAGE
    while True:
        page = transaction.rows(Said, remaining.limit(size))
        yield from page
        if len(page) < size:
            return
        key, reached = tuple_(*columns), tuple(getattr(page[-1], name) for name in order)
        remaining = wanted.where(key < reached if backwards else key > reached)
        size = min(4 * size, _LARGEST_PAGE)
