"""Tells whether a reply may repeat words that were removed or withheld while it was written.

It goes by the thread's log and its stored beginning, so it serves any handle in any process.
"""

import json
from itertools import takewhile

from afterword.base import message_formats
from afterword.core import ScopeHandle
from afterword.kinds.threads import quoting
from afterword.operations.removal import interrupted
from afterword.prompt import beginnings
from afterword.storage import addresses
from afterword.storage.tables import removals, threads, withheld
from afterword.storage.transaction import Transaction

_LOOKED_BACK = 20


def may_repeat(scope: ScopeHandle, transaction: Transaction, name: str, is_models: bool) -> bool:
    """Judge the thread's next message. A tool's result has read no prompt, and a model's has."""
    if (thread := threads.find(transaction, name)) is None or not thread.last_place:
        return False
    last = addresses.message_serial(thread.number, thread.last_place)
    if addresses.is_within(last, withheld.marked(transaction)):
        return True
    sent = beginnings.last_sent(transaction, name)
    has_had_removal = sent is None or removals.clock(transaction.connection) > sent.stamp
    rows = threads.latest(transaction, thread.number, _LOOKED_BACK if has_had_removal else 1)
    if not rows or rows[-1].serial != last:
        return has_had_removal
    bodies = [json.loads(row.body) for row in reversed(rows)]
    if sent is None or not is_models or interrupted.is_answer(bodies[0]):
        return False
    steps = takewhile(lambda one: one.voice != "user", map(message_formats.view, bodies))
    if has_had_removal and any(quoting.BLANK in one.text for one in steps):
        return True
    return sent.has_lost_words(scope, transaction, thread.number)
