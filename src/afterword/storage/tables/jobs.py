"""The rows of background jobs, of the rebuilds that wait, and of the tokens that were used."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, and_, func, select

from afterword.base import paths
from afterword.base.paths import Labels
from afterword.storage.prepared import Prepared
from afterword.storage.rows import JobRow, every, first, select_for
from afterword.storage.schema import jobs, rebuilds, scopes, threads, usage
from afterword.storage.tables.scopes import in_scope, within
from afterword.storage.transaction import Transaction, key_of, own

# The names of the rebuilds. They are stored, so they never change.
PASSAGES, STATEMENTS = "passages", "statements"

_CURSORS = Prepared(select(rebuilds.c.name, rebuilds.c.cursor).where(own(rebuilds)))
_EVERY = select(scopes.c.path, rebuilds.c.name).join_from(rebuilds, scopes, in_scope(rebuilds))
_OF_THREAD = and_(
    threads.c.tenant == jobs.c.tenant,
    threads.c.scope == jobs.c.scope,
    threads.c.number == jobs.c.thread,
)
_JOBS = (
    select_for(JobRow, jobs, path=scopes.c.path, thread_name=threads.c.name)
    .join_from(jobs, scopes, in_scope(jobs))
    .outerjoin(threads, _OF_THREAD)
    .order_by(jobs.c.run_at, jobs.c.id)
)


def listed(connection: Connection, labels: Labels) -> list[JobRow]:
    return every(JobRow, connection.execute(_JOBS.where(within(labels))))


def again(connection: Connection, job: JobRow) -> JobRow | None:
    key = key_of(paths.from_path(job.path))
    same = (jobs.c.tenant == key.tenant, jobs.c.scope == key.number, jobs.c.id == job.id)
    return first(JobRow, connection.execute(_JOBS.where(*same)))


def due(
    connection: Connection,
    moment: datetime,
    most: int,
    kinds: Iterable[str],
    only: Labels | None = None,
) -> list[JobRow]:
    """Return the jobs whose time has come, and that have not failed for good.

    With `only`, they are that scope's own, and its parent's feedback, which reads no thread.
    """
    ready = [~jobs.c.failed, jobs.c.kind.in_(list(kinds)), jobs.c.run_at <= moment]
    if only is not None:
        inherited = (scopes.c.path == paths.to_path(only[:-1])) & (jobs.c.thread == 0)
        ready.append((scopes.c.path == paths.to_path(only)) | inherited)
    return every(JobRow, connection.execute(_JOBS.where(*ready).limit(most)))


def by_id(transaction: Transaction, id: str) -> JobRow | None:
    return transaction.row(JobRow, _JOBS.where(own(jobs), jobs.c.id == id))


def for_thread(transaction: Transaction, kind: str, thread: int) -> JobRow | None:
    wanted = _JOBS.where(own(jobs), jobs.c.thread == thread, jobs.c.kind == kind)
    return transaction.row(JobRow, wanted)


def add(transaction: Transaction, row: Mapping[str, Any]) -> None:
    transaction.insert(jobs, [row])


def change(transaction: Transaction, id: str, **values: Any) -> None:
    transaction.update(jobs, values, jobs.c.id == id)


def remove(transaction: Transaction, id: str) -> None:
    transaction.delete(jobs, jobs.c.id == id)


def remove_for_thread(transaction: Transaction, thread: int) -> None:
    transaction.delete(jobs, jobs.c.thread == thread)


def with_errors(transaction: Transaction) -> list[JobRow]:
    return transaction.rows(JobRow, _JOBS.where(own(jobs), jobs.c.error.is_not(None)))


def add_usage(transaction: Transaction, model: str, input_tokens: int, output_tokens: int) -> None:
    added = {"calls": 1, "input_tokens": input_tokens, "output_tokens": output_tokens}
    more = {name: usage.c[name] + count for name, count in added.items()}
    if not transaction.update(usage, more, usage.c.model == model):
        transaction.insert(usage, [{"model": model, **added}])


def totals(connection: Connection, labels: Labels) -> dict[str, int]:
    sums = [func.sum(usage.c[name]) for name in ("calls", "input_tokens", "output_tokens")]
    used = select(*sums).join_from(usage, scopes, in_scope(usage)).where(within(labels))
    counts = select(func.count().filter(~jobs.c.failed), func.count().filter(jobs.c.failed))
    queued = counts.join_from(jobs, scopes, in_scope(jobs)).where(within(labels))
    names = ("model_calls", "input_tokens", "output_tokens", "pending_jobs", "failed_jobs")
    values = (*connection.execute(used).one(), *connection.execute(queued).one())
    return {name: int(value or 0) for name, value in zip(names, values, strict=True)}


def rebuild_cursors(transaction: Transaction) -> dict[str, int]:
    """Return the cursor of each of the scope's unfinished rebuilds, by name."""
    return dict(transaction.run(_CURSORS))


def rebuilds_everywhere(connection: Connection) -> list[tuple[Labels, str]]:
    """Return the scope and the name of every unfinished rebuild in the database."""
    return [(paths.from_path(row.path), row.name) for row in connection.execute(_EVERY)]


def move_rebuild(transaction: Transaction, name: str, cursor: int) -> None:
    """Record that everything up to `cursor` is rebuilt."""
    transaction.update(rebuilds, {"cursor": cursor}, rebuilds.c.name == name)


def unmark_rebuild(transaction: Transaction, name: str) -> None:
    """Record that nothing is left to rebuild."""
    transaction.delete(rebuilds, rebuilds.c.name == name)
