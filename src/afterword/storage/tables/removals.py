"""What is kept about removals. These rows belong to no scope, so that they outlast an erase."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, select, update

from afterword.base.paths import Labels
from afterword.storage.columns import in_pages, microseconds
from afterword.storage.prepared import Prepared
from afterword.storage.rows import PendingRemovalRow, RemovedHistoryRow, every, first, select_for
from afterword.storage.schema import pending_removals, removals, removed_histories, settings

KEPT_FOR = timedelta(days=7)
# The subject that stands in for entries that have left the log, under the last of their stamps.
EXPIRED = b"expired"

_CLOCK = Prepared(select(func.max(removals.c.stamp)))
_SINCE = Prepared(
    select(removals.c.stamp, removals.c.subject).where(removals.c.stamp > bindparam("after"))
)
_TURN = select(settings.c.name).where(settings.c.name == "format").with_for_update()
_HAS_SUBJECT = removed_histories.c.subject == bindparam("wanted")
_HISTORY = Prepared(select_for(RemovedHistoryRow, removed_histories).where(_HAS_SUBJECT))
_PENDING = select_for(PendingRemovalRow, pending_removals).order_by(pending_removals.c.touched_at)


def _subject(*parts: object) -> bytes:
    return hashlib.sha256(json.dumps(parts).encode()).digest()[:16]


def whole_scope(labels: Labels) -> bytes:
    """Name the erasure of a scope and its descendants."""
    return _subject("scope", labels)


def anything_in(labels: Labels) -> bytes:
    """Name any removal from a scope."""
    return _subject("anything", labels)


def thread(labels: Labels, name: str) -> bytes:
    """Name a removal from a thread's log or from its state."""
    return _subject("thread", labels, name)


def interrupted(labels: Labels, name: str) -> bytes:
    """Name the removal of a whole thread that was waiting for a reply."""
    return _subject("interrupted", labels, name)


def memory(labels: Labels, id: str, within: str | None = None) -> bytes:
    """Name the removal of one memory. `within` is a message's thread or an item's namespace."""
    return _subject("memory", labels, id, within)


def graph_thread(name: str) -> bytes:
    """Name a LangGraph thread by its id, which all scopes share."""
    return _subject("graph", name)


def clock(connection: Connection) -> int:
    """Return the stamp of the latest removal."""
    return _CLOCK.run(connection, {}).scalar() or 0


def since(connection: Connection, stamp: int) -> list[tuple[int, bytes]]:
    """Return the stamp and subject of each entry after this stamp."""
    return [(one, bytes(subject)) for one, subject in _SINCE.run(connection, {"after": stamp})]


def is_logged(connection: Connection, subject: bytes, since: datetime | None = None) -> bool:
    found = select(removals.c.stamp).where(removals.c.subject == subject)
    if since is not None:
        found = found.where(removals.c.at >= since)
    return connection.execute(found.limit(1)).first() is not None


def hold_off(connection: Connection) -> None:
    """Keep any removal from being logged until this transaction ends."""
    connection.execute(_TURN.with_for_update(read=True))


def record(connection: Connection, subjects: Collection[bytes]) -> int:
    """Log a removal, and return its stamp. Call this last in its transaction.

    Removals take turns from here until they commit, so stamps rise in commit order. A stamp is a
    time in microseconds, so that they go on rising after a backup is restored.
    """
    connection.execute(_TURN)
    now = datetime.now(UTC)
    stamp = max(clock(connection) + 1, microseconds(now))
    rows = [{"stamp": stamp, "subject": one, "at": now} for one in set(subjects)]
    is_old = removals.c.at < now - KEPT_FOR
    if (last := connection.scalar(select(func.max(removals.c.stamp)).where(is_old))) is not None:
        connection.execute(delete(removals).where(is_old))
        rows.append({"stamp": last, "subject": EXPIRED, "at": now})
    connection.execute(removals.insert(), rows)
    return stamp


class HeldHistory(NamedTuple):
    """A thread whose history a caller holds. `is_graph` if another checkpointer has its states."""

    labels: Labels
    name: str
    up_to: int | None = None
    is_graph: bool = False


def record_histories(connection: Connection, held: Iterable[HeldHistory]) -> None:
    """Note that these threads have had messages removed."""
    now, found = datetime.now(UTC), dict[bytes, dict[str, Any]]()
    for one in held:
        subject = graph_thread(one.name) if one.is_graph else thread(one.labels, one.name)
        found[subject] = {"owner": whole_scope(one.labels), "held_up_to": one.up_to, "at": now}
        found.setdefault(thread(one.labels, one.name), found[subject])
    rows = [{"subject": subject, **row} for subject, row in found.items()]
    if rows:
        earlier = delete(removed_histories).where(_HAS_SUBJECT)
        connection.execute(earlier, [{"wanted": subject} for subject in found])
        connection.execute(removed_histories.insert(), rows)


def keep(connection: Connection, labels: Labels, markers: Collection[bytes]) -> None:
    """Keep the markers of a transcript's removed messages, even if their scope is erased."""
    if not markers:
        return
    connection.execute(_TURN)
    shared = {"owner": whole_scope(labels), "at": datetime.now(UTC)}
    if new := set(markers) - lasting(connection, markers):
        connection.execute(removed_histories.insert(), [{"subject": one, **shared} for one in new])


def lasting(connection: Connection, markers: Collection[bytes]) -> set[bytes]:
    """Return those of the markers that are kept."""
    subject, pages = removed_histories.c.subject, in_pages(markers)
    found = (connection.scalars(select(subject).where(subject.in_(page))) for page in pages)
    return {bytes(one) for page in found for one in page}


def history(connection: Connection, subject: bytes) -> RemovedHistoryRow | None:
    return first(RemovedHistoryRow, _HISTORY.run(connection, {"wanted": subject}))


def pending(connection: Connection) -> list[PendingRemovalRow]:
    return every(PendingRemovalRow, connection.execute(_PENDING))


def add_pending(connection: Connection, row: PendingRemovalRow) -> None:
    connection.execute(pending_removals.insert(), row._asdict())


def change_pending(connection: Connection, row: PendingRemovalRow, **values: Any) -> bool:
    """Change a pending removal. Return False if it is gone, or is at another step by now."""
    same = (pending_removals.c.id == row.id, pending_removals.c.step == row.step)
    changes: Mapping[str, Any] = {**values, "touched_at": datetime.now(UTC)}
    return bool(connection.execute(update(pending_removals).where(*same).values(changes)).rowcount)


def remove_pending(connection: Connection, ids: Iterable[str]) -> None:
    for id in ids:
        connection.execute(delete(pending_removals).where(pending_removals.c.id == id))
