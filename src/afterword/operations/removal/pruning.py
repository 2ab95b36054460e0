"""Removes a thread, or all old messages, in transactions short enough to hold up no one.

Each batch takes its messages with all that came from them, so the database is whole between any
two, and a crash leaves only the rest to do.
"""

from collections import Counter
from contextlib import suppress
from datetime import datetime

from afterword.base import paths
from afterword.base.paths import Labels
from afterword.core import Core, ScopeHandle
from afterword.errors import NotFoundError
from afterword.jobs.queue import SupersededError
from afterword.kinds.kind import Removal
from afterword.operations.removal import pending, replies
from afterword.operations.removal.carrying_out import carry_out, stretches
from afterword.records import Forgotten
from afterword.storage import addresses
from afterword.storage.columns import from_microseconds, microseconds
from afterword.storage.rows import PendingRemovalRow
from afterword.storage.tables import graphs, jobs, removals, scopes, threads, withheld
from afterword.storage.transaction import Transaction

# A pruned message may be alone in its thread, and then costs far more than one of a long run.
_PRUNED_AT_ONCE, _DELETED_AT_ONCE = 100, 500


def delete_thread(scope: ScopeHandle, name: str) -> Forgotten:
    core, counts = scope.core, Counter[str]()
    with core.database.removing(scope.labels) as transaction:
        scope.require_precondition(transaction.connection)
        thread = threads.find(transaction, name)
        if thread is None and not graphs.of_scope(transaction, lock=False, names=[name]):
            raise NotFoundError(f"There is no thread {name!r} in {paths.describe(scope.labels)}.")
        last = addresses.message_serial(thread.number, thread.last_place) if thread else 0
        row = pending.add(transaction.connection, "delete", transaction.key.path, last)
        is_done = _delete_batch(core, transaction, row, counts, name)
    if not is_done:
        counts += finish_deleting(core, row)
    pending.clean_up(core)
    return Forgotten(**counts)  # type: ignore[arg-type]


def clear_thread(scope: ScopeHandle, name: str) -> None:
    """Delete a thread if it exists, for a conversation that goes on. A private one stays so."""
    with scope.reading() as transaction:
        thread = threads.find(transaction, name)
        is_private = thread is not None and withheld.is_private(transaction, thread.number)
    with suppress(NotFoundError):
        delete_thread(scope, name)
    if is_private:
        with scope.writing() as transaction:
            number = threads.find_or_create(transaction, name).number
            withheld.add(transaction, [addresses.thread_serials(number)])


def finish_deleting(core: Core, row: PendingRemovalRow) -> Counter[str]:
    counts, is_done = Counter[str](), False
    with suppress(SupersededError):
        while not is_done:
            core.database.give_way()
            with core.database.removing(paths.from_path(row.path or "")) as transaction:
                _go_on(transaction, row)
                is_done = _delete_batch(core, transaction, row, counts)
    return counts


def _go_on(transaction: Transaction, row: PendingRemovalRow) -> None:
    """Show that the removal is alive. Raise if an erase or another process has finished it."""
    if not removals.change_pending(transaction.connection, row):
        raise SupersededError


def _delete_batch(
    core: Core,
    transaction: Transaction,
    row: PendingRemovalRow,
    counts: Counter[str],
    name: str | None = None,
) -> bool:
    """Delete the thread's oldest messages, and return whether that was all.

    The first batch is given the thread's `name`, and takes its checkpoints too.
    """
    last = row.bound or 0
    number = addresses.thread_of(last)
    first = addresses.thread_serials(number)[0]
    serials = threads.serials_between(transaction, first, last, _DELETED_AT_ONCE + 1)
    is_done = len(serials) <= _DELETED_AT_ONCE
    taken = [(first, last if is_done else serials[-2])] if last else []
    removal = Removal(taken, thread=name)
    if name is not None:
        labels = transaction.key.labels
        removal.subjects.update(replies.subjects(transaction.connection, labels, name))
    counts.update(carry_out(core.database, transaction, removal))
    if is_done:
        if last:
            _remove_if_empty(transaction, number)
        pending.close(core, transaction.connection, row)
    return is_done


def _remove_if_empty(transaction: Transaction, number: int) -> None:
    if not threads.serials_between(transaction, *addresses.thread_serials(number), 1):
        threads.remove(transaction, number)
        jobs.remove_for_thread(transaction, number)


def prune(scope: ScopeHandle, before: datetime, dry_run: bool) -> Forgotten:
    """Remove old messages from a scope and its descendants. What was learned from them stays."""
    core = scope.core
    with core.database.transaction(write=False) as connection:
        old = scopes.messages_before(connection, scope.labels, before)
    if dry_run or not old:
        return Forgotten(messages=sum(old.values()))
    with core.database.transaction(write=True) as connection:
        row = pending.add(connection, "prune", paths.to_path(scope.labels), microseconds(before))
    total = finish_pruning(core, row)
    pending.clean_up(core)
    return Forgotten(messages=total)


def finish_pruning(core: Core, row: PendingRemovalRow) -> int:
    before = from_microseconds(row.bound or 0)
    with core.database.transaction(write=False) as connection:
        old = scopes.messages_before(connection, paths.from_path(row.path or ""), before)
    total = sum(_prune_scope(core, row, labels, before) for labels in old)
    with core.database.transaction(write=True) as connection:
        pending.close(core, connection, row)
    return total


def _prune_scope(core: Core, row: PendingRemovalRow, labels: Labels, before: datetime) -> int:
    total, after, is_last = 0, 0, False
    with suppress(SupersededError):
        while not is_last:
            with core.database.removing(labels) as transaction:
                _go_on(transaction, row)
                old = threads.serials_before(transaction, before, after, _PRUNED_AT_ONCE + 1)
                if not old:
                    raise SupersededError
                is_last, old = len(old) <= _PRUNED_AT_ONCE, old[:_PRUNED_AT_ONCE]
                removal = Removal(stretches(old), takes_derived=False)
                carry_out(core.database, transaction, removal)
                for number in sorted(set(map(addresses.thread_of, old))):
                    # A private thread stays, or its next message would open an ordinary one.
                    if not withheld.is_private(transaction, number):
                        _remove_if_empty(transaction, number)
            total, after = total + len(old), old[-1]
            core.database.give_way()
    return total
