"""Removal for good, across all kinds of memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Row

from afterword import checks, paths
from afterword.episodes import journal
from afterword.errors import InvalidInputError, NotFoundError
from afterword.facts import book
from afterword.instructions import ledger
from afterword.paths import Labels
from afterword.records import Episode, Fact, Forgotten, Hit, InstructionVersion, Message, Source
from afterword.storage import (
    addresses,
    episodes,
    facts,
    instructions,
    jobs,
    markers,
    passages,
    scopes,
    threads,
)
from afterword.storage.database import Database
from afterword.storage.transaction import Transaction
from afterword.threads import summarising


@dataclass(frozen=True, slots=True)
class Target:
    id: str
    thread: str | None


def target(memory: object, thread: str | None = None) -> Target:
    if isinstance(memory, Message | Hit | Source):
        return Target(memory.id, memory.thread)
    if isinstance(memory, Fact | Episode | InstructionVersion):
        return Target(memory.id, None)
    name = None if thread is None else checks.name(thread, "A thread's name")
    return Target(checks.name(memory, "An id"), name)


def forget(transaction: Transaction, targets: Sequence[Target], with_sources: bool) -> Forgotten:
    found: dict[str, dict[object, Row[Any]]] = {"item": {}, "episode": {}, "version": {}}
    for kind, row in (_resolve(transaction, one) for one in targets):
        found[kind][row.item if kind == "item" else row.id] = row
    for row in found["episode"].values():
        episodes.remove(transaction, row.item)
        passages.remove(transaction, row.item, row.item)
        markers.add(transaction, [markers.marker(row.id)])
    items = {row.item for row in found["item"].values()}
    stated, spoken = {item for item in items if item < 0}, {item for item in items if item > 0}
    if with_sources:
        spoken |= {source.message for source in facts.sources(transaction, stated)}
    for item in spoken:
        stated |= _only_derived(transaction, item, item)
    remaining = {
        source.message: Source(thread=source.thread, id=source.id)
        for source in facts.sources(transaction, stated)
        if source.message not in spoken
    }
    gone = threads.by_items(transaction, spoken)
    markers.add(transaction, [markers.marker(row.id, row.thread_name) for row in gone])
    for number in {row.thread for row in gone}:
        threads.save(transaction, number, title=None)  # a title is made from the messages
    for item in spoken:
        found["version"] |= {row.id: row for row in instructions.that_read(transaction, item, item)}
    for row in found["version"].values():
        ledger.purge(transaction, row)
    for item in spoken:
        _remove_messages(transaction, item, item)
    _remove_facts(transaction, stated)
    return Forgotten(
        messages=len(spoken),
        facts=len(stated),
        episodes=len(found["episode"]),
        instructions=len(found["version"]),
        sources=tuple(remaining.values()),
    )


def _only_derived(transaction: Transaction, first: int, last: int) -> set[int]:
    """The facts learned from these messages, less those that someone also stated outright."""
    derived = {source.item for source in facts.derived_from(transaction, first, last)}
    return derived - {
        change.item
        for change in facts.changes(transaction, derived)
        if change.action == "confirm" and not change.actor.startswith("model:")
    }


def _resolve(transaction: Transaction, wanted: Target) -> tuple[str, Row[Any]]:
    """A fact or message is an "item"; the others are an "episode" and a "version"."""
    for kind, table in (("item", facts), ("episode", episodes), ("version", instructions)):
        if wanted.thread is None and (row := table.by_id(transaction, wanted.id)):
            return kind, row
    rows = threads.in_any_thread(transaction, wanted.id)
    rows = [row for row in rows if wanted.thread in (None, row.thread_name)]
    if len(rows) == 1:
        return "item", rows[0]
    if rows:
        names = ", ".join(repr(row.thread_name) for row in rows[:5])
        raise InvalidInputError(
            f"{len(rows)} threads have a message {wanted.id!r} ({names}). Name the thread too."
        )
    if wanted.thread is None and any(facts.by_id(one, wanted.id) for one in transaction.visible()):
        return "item", book.find_own(transaction, wanted.id, "forget")
    if wanted.thread is None and any(
        episodes.by_id(one, wanted.id) for one in transaction.visible()
    ):
        return "episode", journal.find_own(transaction, wanted.id)
    where = f" in the thread {wanted.thread!r}" if wanted.thread else ""
    raise NotFoundError(
        f"No memory{where} has the id {wanted.id!r} in {paths.describe(transaction.key.labels)}."
    )


def _remove_messages(transaction: Transaction, first: int, last: int) -> int:
    passages.remove(transaction, first, last)
    facts.remove_sources(transaction, first, last)
    summarising.invalidate(transaction, first)
    return threads.remove_messages(transaction, first, last)


def _remove_facts(transaction: Transaction, items: set[int]) -> None:
    markers.add(transaction, [markers.marker(row.id) for row in facts.by_items(transaction, items)])
    for item in items:
        facts.remove(transaction, item)
        passages.remove(transaction, item, item)
    jobs.blank_errors(transaction)


def _remove_thread(transaction: Transaction, number: int) -> None:
    threads.remove(transaction, number)
    jobs.remove_for_thread(transaction, number)


def delete_thread(transaction: Transaction, name: str) -> Forgotten:
    if (thread := threads.find(transaction, name)) is None:
        raise NotFoundError(
            f"There is no thread {name!r} in {paths.describe(transaction.key.labels)}."
        )
    items = addresses.thread_items(thread.number)
    derived = _only_derived(transaction, *items)
    learned = instructions.that_read(transaction, *items)
    for row in learned:
        ledger.purge(transaction, row)
    removed = _remove_messages(transaction, *items)
    _remove_facts(transaction, derived)
    _remove_thread(transaction, thread.number)
    return Forgotten(messages=removed, facts=len(derived), instructions=len(learned))


def erase(database: Database, labels: Labels) -> Forgotten:
    with database.transaction(write=True) as connection:
        removed = scopes.erase(connection, labels)
    database.scrub()
    return Forgotten(
        messages=removed["messages"],
        facts=removed["facts"],
        episodes=removed["episodes"],
        instructions=removed["instructions"],
    )


def prune(database: Database, labels: Labels, before: datetime, dry_run: bool) -> Forgotten:
    """Remove old messages from a scope and its descendants. Their facts stay."""
    with database.transaction(write=False) as connection:
        subtree = scopes.subtree(connection, labels)
    total = 0
    for inner in subtree:
        with database.reading(inner) as transaction:
            old = threads.items_before(transaction, before)
        if old and not dry_run:
            with database.writing(inner) as transaction:
                old = threads.items_before(transaction, before)
                for first, last in _runs(old):
                    _remove_messages(transaction, first, last)
                for number in {item >> addresses.PLACE_BITS for item in old}:
                    if not threads.latest(transaction, number, 1):
                        _remove_thread(transaction, number)
                jobs.blank_errors(transaction)
        total += len(old)
    if total and not dry_run:
        database.scrub()
    return Forgotten(messages=total)


def _runs(items: Sequence[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for item in items:
        if runs and runs[-1][1] == item - 1:
            runs[-1][1] = item
        else:
            runs.append([item, item])
    return runs
