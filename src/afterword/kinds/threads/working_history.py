"""Which of a thread's messages a framework goes on from, where that is not simply all of them.

A framework may compact its history, and a run may fail. Neither changes the log. This records the
difference by serial, and holds the words only of what nobody said, such as a summary.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from heapq import merge
from typing import Any

from afterword.base import masking, paths
from afterword.kinds.threads import quoting
from afterword.storage import addresses
from afterword.storage.addresses import Stretch
from afterword.storage.tables import removals, threads
from afterword.storage.transaction import Transaction

Fields = Mapping[str, Any]
# A message with its serial, which is 0 for one that the framework made up.
Numbered = tuple[int, Fields]


@dataclass(frozen=True, slots=True)
class WorkingHistory:
    # The messages that the framework took out, and those of runs that failed or are under way.
    dropped: Sequence[Stretch] = ()
    unfinished: Sequence[Stretch] = ()
    # What it made up, each with the serial of the message that it follows.
    inserted: Sequence[tuple[int, Fields]] = ()

    def is_dropped(self, serial: int) -> bool:
        return addresses.is_within(serial, self.dropped)

    def is_unfinished(self, serial: int) -> bool:
        return addresses.is_within(serial, self.unfinished)

    def finished(self, serials: Iterable[int]) -> "WorkingHistory":
        return replace(self, unfinished=addresses.without(self.unfinished, stretches(serials)))

    def woven(self, logged: Iterable[Numbered]) -> Iterator[Numbered]:
        """Yield the history, given the log."""
        left_out = addresses.merged([*self.dropped, *self.unfinished])
        kept = ((at, at, one) for at, one in logged if not addresses.is_within(at, left_out))
        made = ((after, 0, one) for after, one in self.inserted)
        return ((serial, one) for _, serial, one in merge(kept, made, key=lambda row: row[0]))

    def shortened(
        self, before: Iterable[int], after: Sequence[Numbered], *, masks_secrets: bool
    ) -> "WorkingHistory":
        """Return it once a framework has replaced the messages `before` with those `after`."""
        inserted, last = [], 0
        for serial, fields in after:
            last = max(serial, last)
            if not serial:
                inserted.append((last, masking.masked_json(fields) if masks_secrets else fields))
        gone = set(before).difference([0], (serial for serial, _ in after))
        dropped = addresses.merged([*self.dropped, *stretches(gone)])
        return replace(self, dropped=dropped, inserted=inserted)


def stretches(serials: Iterable[int]) -> list[Stretch]:
    return addresses.merged((one, one) for one in serials if addresses.is_message(one))


def read(transaction: Transaction, thread: int) -> WorkingHistory:
    stored = json.loads(threads.history(transaction, thread) or "{}")
    stamp, watched = stored.pop("quotes", (0, ()))
    found = WorkingHistory(**{name: list(map(tuple, rows)) for name, rows in stored.items()})
    # A summary may quote another scope's facts, and a removal there does not come here.
    removed = removals.since(transaction.connection, stamp) if watched else ()
    is_stale = any(one == removals.EXPIRED or one.hex() in watched for _, one in removed)
    return WorkingHistory(unfinished=found.unfinished) if is_stale else found


def save(transaction: Transaction, thread: int, history: WorkingHistory) -> None:
    inserted = [
        (after, quoting.referenced(one) if quoting.quotes(one) else one)
        for after, one in history.inserted
    ]
    history = replace(history, inserted=inserted)
    filled = {name: rows for name, rows in asdict(history).items() if rows}
    others = [
        one.key.labels
        for one in transaction.visible()
        if one.key != transaction.key and one.state.last_serial
    ]
    if inserted and others:
        wholes = (removals.whole_scope(one) for labels in others for one in paths.lineage(labels))
        watched = [one.hex() for one in (*map(removals.anything_in, others), *wholes)]
        filled["quotes"] = removals.clock(transaction.connection), watched
    threads.save(transaction, thread, history=json.dumps(filled) if filled else None)


def undo_compactions(transaction: Transaction, numbers: Iterable[int] | None = None) -> None:
    """Have threads go on from their logs again, since a summary may hold words that have to go."""
    for thread in threads.with_history(transaction) if numbers is None else numbers:
        if (history := read(transaction, thread)).inserted:
            save(transaction, thread, WorkingHistory(unfinished=history.unfinished))
