"""Which other scopes a scope's tool results quote, each by its names in the log of removals."""

from collections.abc import Collection

from sqlalchemy import Connection, delete, select, true, update

from afterword.base import paths
from afterword.base.paths import Labels
from afterword.storage.schema import borrowings, scopes
from afterword.storage.transaction import Transaction, own


def lenders(transaction: Transaction) -> set[bytes]:
    found = transaction.run(select(borrowings.c.lender).where(own(borrowings)))
    return set(map(bytes, found.scalars()))


def add(transaction: Transaction, wanted: Collection[bytes]) -> None:
    new = set(wanted) - lenders(transaction)
    transaction.insert(borrowings, [{"lender": one, "due": False} for one in new])


def call_in(connection: Connection, lender: bytes) -> None:
    connection.execute(update(borrowings).where(borrowings.c.lender == lender).values(due=True))


def due(connection: Connection) -> list[Labels]:
    same = (borrowings.c.tenant == scopes.c.tenant) & (borrowings.c.scope == scopes.c.scope)
    found = select(scopes.c.path).join_from(borrowings, scopes, same).distinct()
    found = found.where(borrowings.c.due == true(), ~scopes.c.erasing)
    return list(map(paths.from_path, connection.scalars(found)))


def clear(transaction: Transaction) -> bool:
    return bool(transaction.run(delete(borrowings).where(own(borrowings))).rowcount)
