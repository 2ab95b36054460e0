"""The stretches of messages that are withheld. None of them overlaps or touches another.

A private thread is one stretch over all of its serials, so it covers what is yet to be said.
"""

from collections.abc import Iterable

from sqlalchemy import ColumnElement, delete, func, select

from afterword.storage import addresses
from afterword.storage.addresses import Stretch
from afterword.storage.columns import among
from afterword.storage.prepared import Prepared
from afterword.storage.schema import withheld
from afterword.storage.transaction import Transaction, own

_ALL = Prepared(
    select(withheld.c.first, withheld.c.last).where(own(withheld)).order_by(withheld.c.first)
)


def stretches(transaction: Transaction, but_for: Iterable[int] = ()) -> tuple[Stretch, ...]:
    """Return the scope's stretches in order, `but_for` those of the threads with these numbers."""
    if not transaction.state.withholdings:
        return ()
    shown = set(but_for)
    found = transaction.run(_ALL)
    return tuple((first, last) for first, last in found if addresses.thread_of(first) not in shown)


def is_private(transaction: Transaction, thread: int) -> bool:
    return addresses.thread_serials(thread) in stretches(transaction)


def covers(serial: ColumnElement[int]) -> ColumnElement[bool]:
    """Build the condition that a message is withheld."""
    nearest = select(withheld.c.last).where(own(withheld), withheld.c.first <= serial)
    nearest = nearest.order_by(withheld.c.first.desc()).limit(1)
    return func.coalesce(nearest.scalar_subquery(), 0) >= serial


def add(transaction: Transaction, wanted: Iterable[Stretch]) -> list[Stretch]:
    """Withhold these stretches, and return the parts that were not withheld before."""
    before = stretches(transaction)
    after = addresses.merged([*before, *wanted])
    _save(transaction, before, after)
    return addresses.without(after, before)


def remove(transaction: Transaction, wanted: Iterable[Stretch]) -> list[Stretch]:
    """Release these stretches, and return the parts that were withheld."""
    before = stretches(transaction)
    after = addresses.without(before, wanted)
    _save(transaction, before, after)
    return addresses.without(before, after)


def _save(transaction: Transaction, before: Iterable[Stretch], after: list[Stretch]) -> None:
    old, new = set(before), set(after)
    if gone := [first for first, _ in old - new]:
        transaction.run(delete(withheld).where(own(withheld), among(withheld.c.first, gone)))
    transaction.insert(withheld, [{"first": first, "last": last} for first, last in new - old])
    transaction.state.withholdings = len(after)
