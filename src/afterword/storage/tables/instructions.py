"""The versions of instructions, and feedback that waits for a job."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import bindparam, select

from afterword.storage.prepared import Prepared
from afterword.storage.rows import FeedbackRow, InstructionRow, select_for
from afterword.storage.schema import feedback, instructions
from afterword.storage.transaction import Transaction, own

_VERSIONS = select_for(InstructionRow, instructions).where(own(instructions))
_NEWEST = (
    _VERSIONS.where(instructions.c.name == bindparam("part"))
    .order_by(instructions.c.version.desc())
    .limit(1)
)
_LATEST = Prepared(_NEWEST)
_LATEST_APPLIED = Prepared(_NEWEST.where(instructions.c.status == "applied"))
_NAMES = Prepared(select(instructions.c.name).where(own(instructions)).distinct())


def versions(transaction: Transaction, name: str | None = None) -> list[InstructionRow]:
    wanted = _VERSIONS if name is None else _VERSIONS.where(instructions.c.name == name)
    return transaction.rows(InstructionRow, wanted.order_by(instructions.c.version))


def latest(transaction: Transaction, name: str, *, applied: bool) -> InstructionRow | None:
    return transaction.row(InstructionRow, _LATEST_APPLIED if applied else _LATEST, part=name)


def by_number(transaction: Transaction, name: str, version: int) -> InstructionRow | None:
    wanted = (instructions.c.name == name, instructions.c.version == min(version, 2**31 - 1))
    return transaction.row(InstructionRow, _VERSIONS.where(*wanted))


def by_id(transaction: Transaction, id: str) -> InstructionRow | None:
    return transaction.row(InstructionRow, _VERSIONS.where(instructions.c.id == id))


def names(transaction: Transaction) -> Sequence[str]:
    return transaction.run(_NAMES).scalars()


def that_read(
    transaction: Transaction, first_serial: int, last_serial: int
) -> list[InstructionRow]:
    """Return the versions whose rules were drawn from any message in this range of serials."""
    overlap = (instructions.c.first_read <= last_serial, instructions.c.last_read >= first_serial)
    return transaction.rows(InstructionRow, _VERSIONS.where(*overlap))


def add(transaction: Transaction, row: Mapping[str, Any]) -> None:
    transaction.insert(instructions, [row])


def change(transaction: Transaction, id: str, **values: Any) -> None:
    transaction.update(instructions, values, instructions.c.id == id)


def add_feedback(transaction: Transaction, body: str) -> None:
    transaction.insert(feedback, [{"serial": transaction.state.next_serial(), "body": body}])


def waiting_feedback(transaction: Transaction) -> list[FeedbackRow]:
    waiting = select_for(FeedbackRow, feedback).where(own(feedback))
    return transaction.rows(FeedbackRow, waiting.order_by(feedback.c.serial.desc()))


def remove_feedback(transaction: Transaction, serial: int) -> bool:
    return bool(transaction.delete(feedback, feedback.c.serial == serial))
