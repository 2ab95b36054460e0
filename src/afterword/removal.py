"""Removal for good, across all kinds of memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Row

from afterword import checks, paths
from afterword.errors import InvalidInputError, NotFoundError
from afterword.records import Fact, Forgotten, Hit, Message
from afterword.storage import addresses, facts, markers, passages, threads
from afterword.storage.transaction import Transaction


@dataclass(frozen=True, slots=True)
class Target:
    id: str
    thread: str | None


def target(memory: object, thread: str | None) -> Target:
    if isinstance(memory, Message | Hit):
        return Target(memory.id, memory.thread)
    if isinstance(memory, Fact):
        return Target(memory.id, None)
    name = None if thread is None else checks.name(thread, "A thread's name")
    return Target(checks.name(memory, "An id"), name)


def forget(transaction: Transaction, targets: Sequence[Target]) -> Forgotten:
    found = {row.item: row for row in (_resolve(transaction, one) for one in targets)}
    for item, row in found.items():
        if item > 0:
            threads.remove_messages(transaction, item, item)
        else:
            facts.remove(transaction, item)
        passages.remove(transaction, item, item)
        markers.add(transaction, [markers.marker(row.id, row.thread_name if item > 0 else None)])
    messages = sum(item > 0 for item in found)
    return Forgotten(messages=messages, facts=len(found) - messages)


def _resolve(transaction: Transaction, wanted: Target) -> Row[Any]:
    if wanted.thread is None and (fact := facts.by_id(transaction, wanted.id)):
        return fact
    rows = threads.in_any_thread(transaction, wanted.id)
    rows = [row for row in rows if wanted.thread in (None, row.thread_name)]
    if len(rows) == 1:
        return rows[0]
    if rows:
        names = ", ".join(repr(row.thread_name) for row in rows[:5])
        raise InvalidInputError(
            f"{len(rows)} threads have a message {wanted.id!r} ({names}). Name the thread too."
        )
    for other in transaction.visible()[1:]:
        if wanted.thread is None and facts.by_id(other, wanted.id):
            raise InvalidInputError(
                f"The fact {wanted.id!r} is inherited from {paths.describe(other.key.labels)}, "
                "and only that scope can forget it."
            )
    where = f" in the thread {wanted.thread!r}" if wanted.thread else ""
    raise NotFoundError(
        f"No memory{where} has the id {wanted.id!r} in {paths.describe(transaction.key.labels)}."
    )


def delete_thread(transaction: Transaction, name: str) -> Forgotten:
    if (thread := threads.find(transaction, name)) is None:
        raise NotFoundError(
            f"There is no thread {name!r} in {paths.describe(transaction.key.labels)}."
        )
    items = addresses.thread_items(thread.number)
    removed = threads.remove_messages(transaction, *items)
    passages.remove(transaction, *items)
    threads.remove(transaction, thread.number)
    return Forgotten(messages=removed)
