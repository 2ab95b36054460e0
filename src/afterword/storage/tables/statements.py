"""The rows of statements, and those that say how each of the user's messages was read."""

from collections.abc import Iterable, Sequence

from sqlalchemy import BigInteger, and_, bindparam, case, delete, or_

from afterword.storage.columns import among
from afterword.storage.prepared import Prepared
from afterword.storage.rows import StatementRow, select_for
from afterword.storage.schema import statements
from afterword.storage.transaction import Transaction, own

# The `start` of the row for a message as a whole, and its `grade` before it is read.
WHOLE, UNREAD = -1, 0
# The setting of an assistant's proposal, followed by how many places later the user's yes stands.
ACCEPTED, FARTHEST_YES = "accepted ", 2

_ALL = select_for(StatementRow, statements).where(own(statements))
_SENTENCES = _ALL.where(statements.c.start > WHOLE)
_WHOLES = _ALL.where(statements.c.start == WHOLE)
_NEWEST_FIRST = (statements.c.serial.desc(), statements.c.start.desc())
_WAITING = Prepared(
    _ALL.where(statements.c.grade < bindparam("grade"))
    .order_by(statements.c.grade, statements.c.serial.desc())
    .limit(bindparam("most"))
)
_BETWEEN = statements.c.serial.between(bindparam("first"), bindparam("last"))
_LATEST = Prepared(
    _WHOLES.where(_BETWEEN).order_by(statements.c.serial.desc()).limit(bindparam("most"))
)
_OF_MESSAGES = Prepared(_WHOLES.where(among(statements.c.serial, "serials")))
_OF_YES = (
    and_(
        statements.c.setting == f"{ACCEPTED}{far}", statements.c.serial + far >= bindparam("first")
    )
    for far in range(1, FARTHEST_YES + 1)
)
# A proposal's rows go with its own message, and with the user's yes to it.
_REMOVE = delete(statements).where(
    own(statements),
    statements.c.serial.between(
        bindparam("first", type_=BigInteger) - FARTHEST_YES, bindparam("last")
    ),
    or_(statements.c.serial >= bindparam("first"), *_OF_YES),
)


def add(transaction: Transaction, rows: Sequence[StatementRow]) -> None:
    transaction.insert(statements, [row._asdict() for row in rows])
    transaction.has_unread |= any(row.grade == UNREAD for row in rows)
    transaction.state.statement_writes += sum(row.start > WHOLE for row in rows)


def remove_between(transaction: Transaction, first_serial: int, last_serial: int) -> None:
    """Delete the rows of these messages."""
    removed = transaction.run(_REMOVE, first=first_serial, last=last_serial)
    transaction.state.statement_writes += removed.rowcount


def replace(
    transaction: Transaction, old: Sequence[StatementRow], new: Sequence[StatementRow]
) -> None:
    """Put a new reading in place of the rows `old`, which are for whole messages."""
    transaction.run_each(_REMOVE, [{"first": row.serial, "last": row.serial} for row in old])
    transaction.state.statement_writes += any(row.grade != UNREAD for row in old)
    add(transaction, new)


def set_aside(transaction: Transaction, rows: Sequence[StatementRow], setting: str) -> None:
    """Delete these statements, and give their messages a setting."""
    for row in rows:
        of_message = statements.c.serial == row.serial
        transaction.delete(statements, of_message, statements.c.start == row.start)
        transaction.update(statements, {"setting": setting}, of_message)
    transaction.state.statement_writes += len(rows)


def mark_learned(transaction: Transaction, serials: Iterable[int]) -> None:
    marked = transaction.update(statements, {"learned": True}, among(statements.c.serial, serials))
    transaction.state.statement_writes += marked


def of_messages(transaction: Transaction, serials: Iterable[int]) -> list[StatementRow]:
    found = _SENTENCES.where(among(statements.c.serial, serials))
    return transaction.rows(StatementRow, found)


def wholes(transaction: Transaction, serials: Iterable[int]) -> dict[int, StatementRow]:
    """Return the row of each of these messages that is the user's and is not withheld."""
    rows = transaction.rows(StatementRow, _OF_MESSAGES, serials=serials)
    return {row.serial: row for row in rows}


def latest_wholes(transaction: Transaction, first: int, last: int, most: int) -> list[StatementRow]:
    """Return the last rows for whole messages between two serials, oldest first."""
    return transaction.rows(StatementRow, _LATEST, first=first, last=last, most=most)[::-1]


def by_id(transaction: Transaction, id: str) -> StatementRow | None:
    return transaction.row(StatementRow, _SENTENCES.where(statements.c.id == id))


def surest(transaction: Transaction, first_topics: Sequence[str], most: int) -> list[StatementRow]:
    """The surest statements. Those on `first_topics` count as if they were surer by half."""
    bonus = case((statements.c.topic.in_(first_topics), 50), else_=0)
    found = _SENTENCES.order_by((statements.c.confidence + bonus).desc(), *_NEWEST_FIRST)
    return transaction.rows(StatementRow, found.limit(most))


def waiting(transaction: Transaction, grade: int, most: int) -> list[StatementRow]:
    """Return the rows of messages that have a lower grade: the lowest, and then the newest."""
    return transaction.rows(StatementRow, _WAITING, grade=grade, most=most)
