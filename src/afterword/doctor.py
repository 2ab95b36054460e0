"""Checks a database, and rebuilds whatever is derived. It never changes a memory itself."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from afterword import reindexing, shapes
from afterword.core import Core, Progress
from afterword.errors import InvalidInputError, StorageError, UnavailableError
from afterword.graphs.layouts import Parts
from afterword.paths import Labels
from afterword.recall.indexing import passage_rows, salt
from afterword.records import Problem
from afterword.storage import audit, graphs, schema, scopes, threads
from afterword.storage.transaction import Transaction

_UNREADABLE = (ValueError, KeyError, TypeError, AttributeError, InvalidInputError)
_SALVAGE = "Restore a backup, or save what can be read with `afterword doctor --into NEW_FILE`."


def examine(core: Core, *, repair: bool, progress: Progress | None) -> list[Problem]:
    database, problems = core.database, []
    if damage := database.damage():
        is_mended = repair and database.rebuild_indexes() and not database.damage()
        advice = "Its indexes were rebuilt." if is_mended else _SALVAGE
        problems.append(
            Problem(
                scope=None, text=f"The file is damaged ({damage}). {advice}", repaired=is_mended
            )
        )
        if not is_mended:
            return problems
    with database.transaction(write=False) as connection:
        every, lost = scopes.subtree(connection, ()), audit.ownerless(connection)
    for table, count in lost.items():
        problems.append(Problem(scope=None, text=f"{count:,} rows of {table} belong to no scope."))
    for done, labels in enumerate(every, 1):
        problems += _examine_scope(core, labels, repair)
        if progress:
            progress("checking", done, len(every))
    return problems


def _examine_scope(core: Core, labels: Labels, repair: bool) -> list[Problem]:
    with core.database.reading(labels) as transaction:
        problems = [Problem(scope=labels, text=text) for text in _damaged_memories(transaction)]
        counters_lag = bool(_lagging(transaction) or audit.threads_behind(transaction))
        try:
            index_is_wrong = not (audit.index_is_sound(transaction) and _index_matches(transaction))
        except _UNREADABLE as error:
            return problems or [Problem(scope=labels, text=f"A memory cannot be read: {error}")]
    if counters_lag:
        problems.append(
            Problem(scope=labels, text="Its counters are behind its rows.", repaired=repair)
        )
    if index_is_wrong:
        problems.append(
            Problem(
                scope=labels, text="Its search index does not match its memories.", repaired=repair
            )
        )
    if repair and counters_lag:
        with core.database.writing(labels) as transaction:
            for name, value in _lagging(transaction).items():
                setattr(transaction.state, name, value)
            for number, place in audit.threads_behind(transaction).items():
                threads.save(transaction, number, last_place=place)
    if repair and index_is_wrong:
        reindexing.rebuild(core, [labels], None)
    return problems


def _lagging(transaction: Transaction) -> dict[str, int]:
    least = audit.least_counters(transaction).items()
    return {name: one for name, one in least if abs(one) > abs(getattr(transaction.state, name))}


def _damaged_memories(transaction: Transaction) -> Iterator[str]:
    yield from (f"{count:,} {what}." for what, count in audit.dangling(transaction).items())
    for row in threads.in_order(transaction):
        try:
            is_intact = shapes.digest(json.loads(row.body)) == row.digest
        except _UNREADABLE:
            is_intact = False
        if not is_intact:
            yield f"The message {row.id!r} of {row.thread_name!r} is not as it was stored."
    for graph in graphs.of_scope(transaction, lock=False):
        try:
            rows = (row for table in schema.GRAPH_TABLES[1:] for row in graph.rows(table))
            Parts(graph, [json.loads(row.layout) for row in rows])
        except UnavailableError:
            raise
        except (StorageError, *_UNREADABLE):
            yield f"The checkpoints of the thread {graph.name!r} are not whole."


def _index_matches(transaction: Transaction) -> bool:
    def summed(rows: Iterable[Mapping[Any, Any]]) -> int:
        """Whatever their order, and without holding them."""
        return sum(
            hash((one["address"], one["kind"], one["start"], one["stop"], one["terms"].tobytes()))
            for one in rows
        )

    scope_salt = salt(transaction.key)
    wanted = (
        row for one in reindexing.documents(transaction) for row in passage_rows(one, scope_salt)
    )
    return summed(wanted) == summed(row._mapping for row in audit.stored_passages(transaction))
