"""Threads that come from a coding agent's transcripts, which outlive a removal and get copied."""

import re
from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import Connection, and_, select

from afterword.base.paths import Labels
from afterword.storage.addresses import Stretch
from afterword.storage.schema import messages, scopes, threads
from afterword.storage.tables import markers
from afterword.storage.tables.scopes import in_scope, within
from afterword.storage.transaction import Transaction, own

# In `threads.origin`, where a hash of a path is never negative.
_ORIGIN = -1
# An id that Afterword gave may be a hash of the message's text.
_OWN_ID = re.compile(r"[0-9a-f]{16}|[0-9a-f]{32}")
_IS_TRANSCRIPT = threads.c.origin == _ORIGIN
_IN_THREAD = and_(
    messages.c.tenant == threads.c.tenant,
    messages.c.scope == threads.c.scope,
    messages.c.thread == threads.c.number,
)


def mark(transaction: Transaction, names: Iterable[str]) -> None:
    for name in set(names):
        transaction.update(threads, {"origin": _ORIGIN}, threads.c.name == name)


def are_in(transaction: Transaction) -> bool:
    found = select(threads.c.number).where(own(threads), _IS_TRANSCRIPT)
    return transaction.run(found.limit(1)).first() is not None


def markers_between(transaction: Transaction, stretches: Iterable[Stretch]) -> set[bytes]:
    """Return the markers of the transcripts' messages among these, and of their threads' titles."""
    found = select(messages.c.id, threads.c.name).join_from(messages, threads, _IN_THREAD)
    found = found.where(own(messages), _IS_TRANSCRIPT)
    each = (transaction.run(found.where(messages.c.serial.between(*one))) for one in stretches)
    return set(_markers(row for rows in each for row in rows))


def markers_within(connection: Connection, labels: Labels) -> set[bytes]:
    """Return the same for all messages of a scope and its descendants."""
    joined = scopes.join(threads, in_scope(threads)).join(messages, _IN_THREAD)
    found = select(messages.c.id, threads.c.name).select_from(joined)
    return set(_markers(connection.execute(found.where(within(labels), _IS_TRANSCRIPT))))


def _markers(rows: Iterable[Sequence[str]]) -> Iterator[bytes]:
    for id, name in rows:
        yield markers.of_title(name)
        if not _OWN_ID.fullmatch(id):
            yield markers.in_any_thread(id)
