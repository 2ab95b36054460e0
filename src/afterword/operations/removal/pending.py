"""The record of a removal that is under way, by which another process can finish it.

A long removal starts at the step "erase", "prune" or "delete". On SQLite every removal then goes on
to "scrub", or to "deferred" if the scrub is left for later.
"""

import secrets
from datetime import UTC, datetime

from sqlalchemy import Connection

from afterword.core import Core
from afterword.errors import StorageError, warn
from afterword.jobs import queue
from afterword.storage.rows import PendingRemovalRow, RemovalStep
from afterword.storage.tables import removals


def add(
    connection: Connection, step: RemovalStep, path: str | None = None, bound: int | None = None
) -> PendingRemovalRow:
    now = datetime.now(UTC)
    row = PendingRemovalRow(secrets.token_hex(8), step, path, bound, queue.new_holder(), now)
    removals.add_pending(connection, row)
    return row


def add_scrub(core: Core, connection: Connection) -> None:
    """Note, in a removal's own transaction, that the files hold its traces."""
    if core.database.keeps_traces:
        add(connection, "deferred" if core.defers_scrub else "scrub")


def close(core: Core, connection: Connection, row: PendingRemovalRow) -> None:
    """Note that all of a long removal's rows are gone."""
    removals.remove_pending(connection, [row.id])
    add_scrub(core, connection)


def is_abandoned(row: PendingRemovalRow) -> bool:
    """Whether the process that was doing the removal has died, or has long made no progress."""
    is_recent = datetime.now(UTC) < row.touched_at + queue.LEASE
    return row.step != "deferred" and not (is_recent and queue.may_be_alive(row.holder))


def scrub(core: Core) -> int:
    """Clear the files of all finished removals at once, and return how many there were."""
    with core.database.transaction(write=False) as connection:
        rows = [row for row in removals.pending(connection) if row.step in ("scrub", "deferred")]
    if rows:
        core.database.scrub()
        with core.database.transaction(write=True) as connection:
            removals.remove_pending(connection, [row.id for row in rows])
    return len(rows)


def clean_up(core: Core) -> None:
    """Scrub after a removal, unless that is deferred.

    The removal is committed, so a failure to scrub must not look like its own.
    """
    if core.defers_scrub or not core.database.keeps_traces:
        return
    try:
        scrub(core)
    except StorageError as error:
        warn(
            f"The removal is done, but traces may stay in the bytes of {core.database.name} until "
            f"the next one, or `afterword scrub`: {error}"
        )
