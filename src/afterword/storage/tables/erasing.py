"""Erases scopes in two steps: all are hidden at once, and then their rows go a batch at a time."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, Table, and_, exists, func, select, tuple_, update

from afterword.base import paths
from afterword.base.paths import Labels
from afterword.storage import addresses, schema
from afterword.storage.columns import among
from afterword.storage.schema import checkpoints, graph_threads, messages, scopes, threads
from afterword.storage.tables.removals import HeldHistory
from afterword.storage.tables.scopes import at_or_below, in_scope, within

_BATCH_SCOPES, _BATCH_ROWS = 40, 2_000
# Rows of these tables are found without their scope, so hiding it would not hide them.
_FOUND_ALONE = (graph_threads, schema.tokens, schema.jobs, schema.rebuilds)


def lock(connection: Connection, labels: Labels) -> bool:
    """Wait for the writers of a scope and its descendants. Return whether any of them exists."""
    found = select(scopes.c.scope).where(at_or_below(labels))
    in_order = found.order_by(scopes.c.tenant, scopes.c.scope)
    return bool(connection.execute(in_order.with_for_update()).all())


def count(connection: Connection, labels: Labels, table: Table) -> int:
    rows = select(func.count()).select_from(scopes.join(table, in_scope(table)))
    return connection.execute(rows.where(within(labels))).scalar_one()


def held_elsewhere(connection: Connection, labels: Labels) -> Iterator[HeldHistory]:
    """Yield the threads whose history a caller holds."""
    saved_here = exists().where(
        checkpoints.c.tenant == graph_threads.c.tenant,
        checkpoints.c.scope == graph_threads.c.scope,
        checkpoints.c.thread == graph_threads.c.thread,
    )
    logs = select(scopes.c.path, threads.c.name, threads.c.held_up_to)
    logs = logs.join_from(scopes, threads, in_scope(threads))
    held = logs.where(within(labels), threads.c.held_up_to.is_not(None))
    for path, name, up_to in connection.execute(held).all():
        yield HeldHistory(paths.from_path(path), name, up_to)
    graphs = select(scopes.c.path, graph_threads.c.name)
    graphs = graphs.join_from(scopes, graph_threads, in_scope(graph_threads))
    for path, name in connection.execute(graphs.where(within(labels), ~saved_here)).all():
        yield HeldHistory(paths.from_path(path), name, is_graph=True)


def last_messages(
    connection: Connection, labels: Labels, since: datetime, name: str | None
) -> Iterator[tuple[Labels, str, str]]:
    """Yield the scope, name and last body of each thread that was added to since a moment."""
    last = addresses.sql_message_serial(threads.c.number, threads.c.last_place)
    found = (
        select(scopes.c.path, threads.c.name, messages.c.body)
        .join_from(scopes, threads, in_scope(threads))
        .join(messages, and_(in_scope(messages), messages.c.serial == last))
        .where(within(labels), messages.c.stored_at >= since)
    )
    if name is not None:
        found = found.where(scopes.c.path == paths.to_path(labels), threads.c.name == name)
    for path, thread, body in connection.execute(found).all():
        yield paths.from_path(path), thread, body


def hide(connection: Connection, labels: Labels) -> None:
    """Make a scope and its descendants read as empty. The caller holds their locks."""
    inside = select(scopes.c.tenant, scopes.c.scope).where(within(labels))
    for table in _FOUND_ALONE:
        connection.execute(table.delete().where(tuple_(table.c.tenant, table.c.scope).in_(inside)))
    connection.execute(update(scopes).where(within(labels)).values(erasing=True))


def delete_batch(connection: Connection, labels: Labels, *, descendants: bool = True) -> bool:
    """Delete some rows of the hidden scopes at or below `labels`. Return False if none was left."""
    hidden = select(scopes.c.tenant, scopes.c.scope).where(scopes.c.erasing, at_or_below(labels))
    if not descendants:
        hidden = hidden.where(scopes.c.path == paths.to_path(labels))
    hidden = hidden.order_by(scopes.c.tenant, scopes.c.scope).limit(_BATCH_SCOPES)
    keys = [(tenant, number) for tenant, number in connection.execute(hidden.with_for_update())]
    if not keys:
        return False
    room = _BATCH_ROWS
    for table in schema.SCOPED_TABLES[1:]:
        room -= _delete_some(connection, table, keys, room)
        if room <= 0:
            return True
    connection.execute(scopes.delete().where(_of(scopes, keys)))
    return True


def _of(table: Table, keys: Sequence[tuple[int, int]]) -> ColumnElement[bool]:
    tenants, numbers = {one[0] for one in keys}, [one[1] for one in keys]
    return and_(among(table.c.tenant, tenants), among(table.c.scope, numbers))


def _delete_some(
    connection: Connection, table: Table, keys: Sequence[tuple[int, int]], most: int
) -> int:
    """Delete the first `most` rows that these scopes have in a table, and return how many went."""
    key = list(table.primary_key)
    in_order = select(*key).where(_of(table, keys)).order_by(*key)
    last = connection.execute(in_order.offset(most - 1).limit(1)).first()
    if last is None:
        return connection.execute(table.delete().where(_of(table, keys))).rowcount
    # Two statements, because each of them is a range of the table's key.
    tenant, number, *rest = last
    earlier = [one for one in keys if one < (tenant, number)]
    connection.execute(table.delete().where(_of(table, earlier)))
    partly = (table.c.tenant == tenant, table.c.scope == number)
    if rest:
        bound = tuple_(*rest, types=[column.type for column in key[2:]])
        partly += (tuple_(*key[2:]) <= bound,)  # type: ignore[assignment]
    connection.execute(table.delete().where(*partly))
    return most
