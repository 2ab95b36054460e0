"""Makes a check and the write that depends on it count as one step.

A check may read in many transactions, or be a dry run, so it cannot hold the write lock. Instead
the write looks, under its lock, whether anything was written since the check began.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from afterword.api.handles import handle_of
from afterword.api.scope import Scope
from afterword.base.paths import Labels
from afterword.errors import ConflictError
from afterword.storage.tables import scopes, surveys
from afterword.storage.transaction import open_scope

Result = TypeVar("Result")
_ATTEMPTS = 8


class _OvertakenError(ConflictError):
    """Another write came between the check and the lock."""


def _writes(connection: Connection, labels: Labels) -> object:
    state = open_scope(connection, labels).state
    # A scope has no lasting epoch before its first write.
    return state.writes and (state.epoch, state.writes)


def _contents(connection: Connection, labels: Labels) -> object:
    counts = scopes.counts(connection, labels)
    return {**counts, "unencoded": 0}, list(surveys.tended_facts(connection, labels))


def run(scope: Scope, step: Callable[[Scope], Result], *, with_descendants: bool = False) -> Result:
    """Run a step that checks and then writes once, through the scope that it is given.

    If the scope has changed meanwhile, that write is refused and the step runs again. With
    descendants, only a change to their counts or their pinned or corrected facts counts.
    """
    handle, mark = handle_of(scope), _contents if with_descendants else _writes

    def require(before: object, connection: Connection) -> None:
        if mark(connection, handle.labels) != before:
            raise _OvertakenError

    for _ in range(_ATTEMPTS):
        with handle.reading() as transaction:
            before = mark(transaction.connection, handle.labels)
        try:
            return step(Scope(replace(handle, precondition=partial(require, before))))
        except _OvertakenError:
            continue
    raise ConflictError("Something else keeps writing to this scope. Try again in a moment.")
