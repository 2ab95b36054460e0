"""Tells whether a reply may repeat words that were removed or withheld while it was written.

It goes by the thread's log and its stored beginning, so it serves any handle in any process.
"""

import json
from itertools import chain, takewhile

from afterword.base import message_formats
from afterword.base.message_formats import View
from afterword.base.quotation import HEADING
from afterword.core import ScopeHandle
from afterword.kinds.threads import quoting
from afterword.operations.removal import replies
from afterword.prompt import beginnings
from afterword.storage import addresses
from afterword.storage.rows import MessageRow
from afterword.storage.tables import removals, threads, withheld
from afterword.storage.transaction import Transaction


def may_repeat(scope: ScopeHandle, transaction: Transaction, name: str, is_models: bool) -> bool:
    """Whether a thread's next reply may repeat such words. Only a model's has read the prompt."""
    if (thread := threads.find(transaction, name)) is None or not thread.last_place:
        return False
    last = addresses.message_serial(thread.number, thread.last_place)
    if addresses.is_within(last, withheld.marked(transaction)):
        return True
    sent = beginnings.last_sent(transaction, name)
    has_had_removal = sent is None or removals.clock(transaction.connection) > sent.stamp
    rows = threads.latest(transaction, thread.number, 1)
    if not rows or rows[-1].serial != last:
        return has_had_removal
    if sent is None or not is_models or replies.is_answer(json.loads(rows[-1].body)):
        return False
    lost = _missing(transaction, rows[-1], sent.first_step).difference(sent.missing)
    # A model may itself edit or retire a fact that it found, and then say so.
    if any(has_had_removal or not quoting.is_of_fact(one) for one in lost):
        return True
    return sent.has_lost_words(scope, transaction, thread.number)


def _missing(transaction: Transaction, last: MessageRow, first_shown: int) -> set[str]:
    """Return the references in the exchange's results whose words are no longer available."""

    def view(row: MessageRow) -> View:
        return message_formats.view(json.loads(row.body))

    rows = chain([last], threads.backwards_from(transaction, last.serial))
    steps = takewhile(lambda row: row.serial >= first_shown and view(row).voice != "user", rows)
    results = [row for row in steps if HEADING in row.body]
    return quoting.missing(view(row).text for row in quoting.shown(transaction, results))
