"""Finds which scopes hold something, and which rows could hold some words."""

from collections.abc import Collection, Iterator
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, Text, and_, exists, func, or_, select

from afterword.base import paths
from afterword.base.paths import Labels
from afterword.storage import schema
from afterword.storage.schema import fact_changes, facts, instructions, items, jobs, scopes
from afterword.storage.tables.scopes import count_in_each, in_scope, within
from afterword.storage.transaction import Transaction, own

# What can be counted, each as a table and the conditions on its rows.
_COUNTED: dict[str, tuple[Table, tuple[ColumnElement[bool], ...]]] = {
    "facts": (facts, ()),
    "threads": (schema.threads, ()),
    "episodes": (schema.episodes, ()),
    "instructions": (instructions, ()),
    "proposed facts": (facts, (facts.c.state == "proposed",)),
    "linked facts": (facts, (facts.c.state == "active", facts.c.perhaps_replaces.is_not(None))),
    "proposed rules": (instructions, (instructions.c.status == "proposed",)),
    "troubled jobs": (jobs, (jobs.c.error.is_not(None),)),
}
_IS_CORRECTED = exists().where(
    and_(*(fact_changes.c[name] == facts.c[name] for name in ("tenant", "scope", "serial"))),
    fact_changes.c.action == "edit",
)


def counts(connection: Connection, labels: Labels, what: str) -> dict[Labels, int]:
    """Count something in a scope and in each descendant that has any, parents first."""
    table, wanted = _COUNTED[what]
    return count_in_each(connection, labels, table, *wanted)


def with_values(connection: Connection, labels: Labels, namespace: str) -> list[Labels]:
    return list(count_in_each(connection, labels, items, items.c.namespace == namespace))


def tended_facts(connection: Connection, labels: Labels) -> list[tuple[Labels, str, bool, bool]]:
    """List a subtree's pinned or corrected facts, each as its scope, its text and those flags."""
    found = select(scopes.c.path, facts.c.text, facts.c.pinned, _IS_CORRECTED)
    found = found.join_from(scopes, facts, in_scope(facts))
    found = found.where(within(labels), or_(facts.c.pinned, _IS_CORRECTED))
    rows = connection.execute(found.order_by(scopes.c.path, facts.c.serial.desc()))
    return [
        (paths.from_path(path), text, bool(pinned), bool(corrected))
        for path, text, pinned, corrected in rows
    ]


def backlog(connection: Connection) -> tuple[int, int, int]:
    """Count the whole database's unencoded passages, its jobs with an error, and those given up."""
    waiting = select(func.coalesce(func.sum(scopes.c.unencoded), 0)).where(within(()))
    troubled = select(func.count(jobs.c.error), func.count().filter(jobs.c.failed))
    with_error, failed = connection.execute(troubled.select_from(jobs)).one()
    return int(connection.execute(waiting).scalar_one()), with_error, failed


def mentioning(
    transaction: Transaction, table: Table, key: str, column: str, clues: Collection[str] | None
) -> Iterator[tuple[Any, str]]:
    """Yield the key and text of each row that has one of the clues, which are in lower-case ASCII.

    With no clues, every row is yielded.
    """
    text = table.c[column]
    found = select(table.c[key], text).where(own(table), text.is_not(None))
    if clues:
        found = found.where(or_(*(func.lower(text, type_=Text).contains(one) for one in clues)))
    with transaction.run(found.order_by(table.c[key]).execution_options(yield_per=500)) as rows:
        pairs: Any = rows
        yield from ((one, stored) for one, stored in pairs)
