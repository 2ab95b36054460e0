"""The stretches of messages that are withheld.

A private thread is one stretch over all of its serials, so it covers what is yet to be said. Marks
on single messages are kept beside that, so they still hold once the thread is no longer private.
"""

from collections.abc import Iterable

from sqlalchemy import ColumnElement, exists, func, or_, select

from afterword.storage import addresses
from afterword.storage.addresses import Stretch
from afterword.storage.columns import among
from afterword.storage.prepared import Prepared
from afterword.storage.schema import withheld
from afterword.storage.transaction import Transaction, own

_ALL = Prepared(
    select(withheld.c.first, withheld.c.last).where(own(withheld)).order_by(withheld.c.first)
)
_PLACES = addresses.message_serial(1, 0)


def stretches(transaction: Transaction, but_for: Iterable[int] = ()) -> tuple[Stretch, ...]:
    """Return the scope's stretches in order, `but_for` those of the threads with these numbers."""
    rows, shown = _rows(transaction), set(but_for)
    private = {addresses.thread_of(one[0]) for one in rows if _is_whole(one)}
    return tuple(
        one
        for one in rows
        if (number := addresses.thread_of(one[0])) not in shown
        and (_is_whole(one) or number not in private)
    )


def marked(transaction: Transaction) -> list[Stretch]:
    """Return the messages that are withheld by name, whether or not their thread is private."""
    return [one for one in _rows(transaction) if not _is_whole(one)]


def is_private(transaction: Transaction, thread: int) -> bool:
    return addresses.thread_serials(thread) in _rows(transaction)


def covers(serial: ColumnElement[int]) -> ColumnElement[bool]:
    """Build the condition that a message is withheld."""
    nearest = select(withheld.c.last).where(own(withheld), withheld.c.first <= serial)
    nearest = nearest.order_by(withheld.c.first.desc()).limit(1)
    in_private = exists().where(own(withheld), withheld.c.first == serial - serial % _PLACES)
    return or_(func.coalesce(nearest.scalar_subquery(), 0) >= serial, in_private)


def add(transaction: Transaction, wanted: Iterable[Stretch]) -> list[Stretch]:
    """Withhold these stretches, and return the parts that were not withheld before."""
    before, rows = _rows(transaction), [*wanted]
    rows += before
    marks = addresses.merged(one for one in rows if not _is_whole(one))
    _save(transaction, before, after := {*filter(_is_whole, rows), *marks})
    return addresses.without(after, before)


def remove(transaction: Transaction, wanted: Iterable[Stretch]) -> list[Stretch]:
    """Release these stretches, and return the parts that are no longer withheld.

    A whole thread loses its privacy if it has that, and otherwise all of its marks.
    """
    before, wanted = _rows(transaction), set(wanted)
    private = set(filter(_is_whole, before))
    marks = addresses.without(marked(transaction), wanted - private)
    _save(transaction, before, after := {*(private - wanted), *marks})
    return addresses.without(before, after)


def _is_whole(stretch: Stretch) -> bool:
    return stretch[0] % _PLACES == 0


def _rows(transaction: Transaction) -> list[Stretch]:
    if not transaction.state.withholdings:
        return []
    return [(first, last) for first, last in transaction.run(_ALL)]


def _save(transaction: Transaction, before: Iterable[Stretch], new: set[Stretch]) -> None:
    old = set(before)
    if gone := [first for first, _ in old - new]:
        transaction.delete(withheld, among(withheld.c.first, gone))
    transaction.insert(withheld, [{"first": first, "last": last} for first, last in new - old])
    transaction.state.withholdings = len(new)
