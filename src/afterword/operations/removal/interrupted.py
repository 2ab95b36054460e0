"""Refuses the reply to a conversation that was erased or deleted while its model was thinking.

A fence does this for work that holds one. This needs none, so it also serves a caller that opens
the thread anew for each step, in any process.
"""

import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Connection

from afterword.base import message_formats
from afterword.base.paths import Labels
from afterword.errors import RemovedError
from afterword.storage.tables import erasing, removals, threads
from afterword.storage.transaction import Transaction

# A model or a tool that has not answered by then is taken not to be at work any more.
_LONGEST_WAIT = timedelta(hours=1)


def subjects(connection: Connection, labels: Labels, name: str | None = None) -> Iterator[bytes]:
    """Name for the log of removals each thread that waits for a reply and is about to go.

    They are those of a scope and its descendants, or else the one that is named.
    """
    since = datetime.now(UTC) - _LONGEST_WAIT
    for owner, thread, body in erasing.last_messages(connection, labels, since, name):
        if not is_answer(json.loads(body)):
            yield removals.interrupted(owner, thread)


def is_answer(fields: Mapping[str, Any]) -> bool:
    """Whether a message is the assistant's, and calls no tool."""
    return message_formats.view(fields).voice == "assistant" and not (
        message_formats.listed_calls(fields)
        or any(map(message_formats.is_call, [fields, *message_formats.blocks_of(fields)]))
    )


def refuse_reply(transaction: Transaction, name: str) -> None:
    """Raise `RemovedError` if the thread was removed in mid-turn, and nobody has spoken since."""
    if (thread := threads.find(transaction, name)) and thread.last_place:
        return
    subject = removals.interrupted(transaction.key.labels, name)
    if removals.is_logged(transaction.connection, subject, datetime.now(UTC) - _LONGEST_WAIT):
        raise RemovedError(
            f"The thread {name!r} was erased or deleted while it waited for this reply, so the "
            "reply was not stored. Start again with a message from the user."
        )
