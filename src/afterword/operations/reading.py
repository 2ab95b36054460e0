"""Reads the user's messages once they are stored, outside any transaction."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import partial
from itertools import groupby

from afterword.base import message_formats, validation
from afterword.base.message_formats import Incoming, View
from afterword.base.threads import meanwhile
from afterword.core import ScopeHandle
from afterword.errors import StorageError, UnavailableError, warn
from afterword.jobs.queue import SupersededError
from afterword.kinds.profile import indexing
from afterword.kinds.profile.indexing import typed
from afterword.models.encoder import quantised
from afterword.models.onnx import side_by_side
from afterword.operations import orders_to_forget
from afterword.operations.removal.replies import is_answer
from afterword.reader.labels import ANSWER
from afterword.reader.reading import LOOKS_BACK, Reader, Reading
from afterword.recall.conversations import PAUSE
from afterword.storage import addresses
from afterword.storage.database import unsynced
from afterword.storage.rows import MessageRow, PassageRow, StatementRow
from afterword.storage.tables import markers, passages, statements, threads, transcripts
from afterword.storage.transaction import ScopeState, Transaction

_BATCH, _AGREES, _MOST_AHEAD = 128, 0.5, 2_000
# The parts of a grade.
_READ, _WITH_VECTORS, _BY_NETWORK = 1, 2, 4


@dataclass(frozen=True, slots=True)
class _Waiting:
    queued: StatementRow
    row: MessageRow
    view: View
    earlier: list[str]
    # The message's first passage, once that is encoded.
    opening: PassageRow | None


def grade(scope: ScopeHandle) -> int:
    """Grade this process's reader and encoder. A message read at a lower grade is read again."""
    encoding = scope.core.encoding
    has_vectors = encoding.encoder is not None and not encoding.has_failed_to_load
    return _READ + _WITH_VECTORS * has_vectors + _BY_NETWORK * encoding.reader().is_network


def read_ahead(scope: ScopeHandle, thread: str, message: Incoming) -> Callable[[], object]:
    """Start reading a short message on another core, while it is being encoded and stored.

    Returns what waits for that. The reader remembers its reading, so `read_waiting` is then quick.
    """
    text, encoding = typed(message.view), scope.core.encoding
    if message.view.voice != "user" or len(text) > _MOST_AHEAD or not encoding.quick:
        return lambda: None
    with scope.reading() as transaction:
        known = threads.find(transaction, thread)
        at = validation.moment_or_now(message.at, transaction.zone)
        stretch = addresses.thread_serials(known.number if known else 0)
        run = statements.latest_wholes(transaction, *stretch, LOOKS_BACK) if known else []
        rows = threads.by_serials(transaction, _framing(run, at)) if run else []
    earlier = [typed(message_formats.view(json.loads(row.body))) for row in sorted(rows)]
    return meanwhile(partial(encoding.reader().read, text, earlier))


def _framing(run: Sequence[StatementRow], at: datetime) -> list[int]:
    return [one.serial for one in run[-LOOKS_BACK:] if abs(at - one.at) <= PAUSE]


def read_waiting(scope: ScopeHandle, most: int = 2**62, *, for_reader: bool = False) -> bool:
    """Read a scope's new messages, newest first, and carry out the orders to forget among them.

    The messages are stored whatever happens here, so a failure is only a warning. If it is
    `for_reader`, a lock that is taken raises instead. Returns whether none are left.
    """
    scope, best = scope.alone, grade(scope)
    try:
        while most > 0:
            with scope.reading() as transaction:
                batch, state = _waiting(transaction, best), transaction.state
                zone = transaction.zone
            reached = _read(scope, batch, best, state, zone) if batch else best
            if len(batch) < _BATCH:
                return True
            best, most = reached, most - len(batch)
    except StorageError as error:
        if for_reader and isinstance(error, UnavailableError):
            raise
        warn(f"The profile lacks some messages, which cannot be read yet. {error}")
        return True
    return False


def _waiting(transaction: Transaction, best: int) -> list[_Waiting]:
    queued = sorted(statements.waiting(transaction, best, _BATCH), key=lambda one: one.serial)
    if not queued:
        return []
    framings = {}
    for thread, group in groupby(queued, lambda one: addresses.thread_of(one.serial)):
        first, run = addresses.thread_serials(thread)[0], list[StatementRow]()
        for one in group:
            # In an import, a message's earlier ones are mostly those that wait with it.
            if not run or one.serial - run[-1].serial > 2:
                run = statements.latest_wholes(transaction, first, one.serial - 1, LOOKS_BACK)
            framings[one] = _framing(run, one.at)
            run.append(one)
    serials = {one.serial for one in queued}.union(*framings.values())
    rows = {row.serial: row for row in threads.by_serials(transaction, serials)}
    views = {at: message_formats.view(json.loads(row.body)) for at, row in rows.items()}
    firsts = passages.candidates(transaction, [addresses.address_of(one.serial) for one in queued])
    encoded = {addresses.serial_of(one.address): one for one in firsts if one.vector}
    return [
        _Waiting(
            one,
            rows[at],
            views[at],
            [typed(views[to]) for to in before if to in views],
            encoded.get(at),
        )
        for one, before in framings.items()
        if (at := one.serial) in rows
    ]


def _read(
    scope: ScopeHandle, batch: Sequence[_Waiting], best: int, state: ScopeState, zone: tzinfo
) -> int:
    """Read and store a batch, and return the grade that it reached."""
    reader = scope.core.encoding.reader()

    def read(one: _Waiting) -> Reading:
        return reader.read(typed(one.view), one.earlier)

    readings = side_by_side(read, batch) if reader.is_network else list(map(read, batch))
    found, orders, proposals = {}, {}, {}
    for one, reading in zip(batch, readings, strict=True):
        serial = one.row.serial
        found[serial] = indexing.rows_of(one.row, one.view, reading, best, zone)
        if validation.loaded_metadata(one.row.metadata).get(indexing.PICKED) is True:
            found[serial][1:] = [indexing.picked(one.row, one.view.text)]
        if reading.traits["agrees"] >= _AGREES:
            proposals[serial], accepted = _proposal(scope, one.row, reader)
            found[serial] += accepted
        if orders_to_forget.is_one(reading):
            orders[serial] = orders_to_forget.named(scope, one.row, typed(one.view), reading)
    vectors = _vectors(scope, batch, found, state.encoder)
    for rows in found.values():
        rows[1:] = [row._replace(vector=vectors.get(row.part)) for row in rows[1:]]
        if not all(row.vector for row in rows[1:]):
            rows[0] = rows[0]._replace(grade=best & ~_WITH_VECTORS)
    # If this write is lost, the messages are read again. An order to forget must not wait for that.
    syncing = nullcontext() if orders else unsynced()
    with suppress(SupersededError), syncing, scope.writing() as transaction:
        if transaction.state.epoch != state.epoch:
            raise SupersededError  # The scope was erased or restored while its messages were read.
        current = _unchanged(transaction, batch)
        if any(found[one.row.serial][1:] for one in current) and markers.has_any(transaction):
            for one in current:
                rows = found[one.row.serial]
                own = [row for row in rows if row.serial == one.row.serial]
                rows[: len(own)] = indexing.without_dismissed(
                    transaction, one.row, one.view.text, own
                )
        new = [row for one in current for row in found[one.row.serial]]
        if proposals:
            new = _still_proposed(transaction, new, [row for row in proposals.values() if row])
        statements.replace(transaction, [one.queued for one in current], new)
        for one in current:
            if meant := orders.get(one.row.serial):
                orders_to_forget.carry_out(scope.core, transaction, one.row, meant)
    return min(rows[0].grade or best for rows in found.values())


def _proposal(
    scope: ScopeHandle, yes: MessageRow, reader: Reader
) -> tuple[MessageRow | None, list[StatementRow]]:
    """Read what a coding agent proposed just before the user agreed."""
    with scope.reading() as transaction:
        if not transcripts.are_in(transaction):
            return None, []
        rows = threads.before(transaction, yes.serial, statements.FARTHEST_YES)
    for row in reversed(rows):
        view = message_formats.view(fields := json.loads(row.body))
        if is_answer(fields):
            reading = reader.read(view.text, [ANSWER])
            return row, indexing.accepted(row, view.text, reading, yes.serial - row.serial)
        if view.voice != "tool":
            break
    return None, []


def _still_proposed(
    transaction: Transaction, rows: Sequence[StatementRow], read: Sequence[MessageRow]
) -> list[StatementRow]:
    """Leave out a proposal that was dismissed, or whose message changed while it was read."""
    stored = threads.by_serials(transaction, [one.serial for one in read])
    now = threads.not_withheld(transaction, stored)
    same = {one.serial for one in read if one in now}
    marks = (markers.marker(one.id) for one in rows if one.serial in same)
    gone = markers.present(transaction, marks)
    return [
        one
        for one in rows
        if not one.setting.startswith(statements.ACCEPTED)
        or (one.serial in same and markers.marker(one.id) not in gone)
    ]


def _vectors(
    scope: ScopeHandle,
    batch: Sequence[_Waiting],
    found: Mapping[int, list[StatementRow]],
    encoder: str | None,
) -> dict[str, bytes | None]:
    """Encode the statements, but for those of a message whose own encoding has failed."""
    ready = [(one, one.opening) for one in batch if one.opening]
    # A short message that tells one thing has the vector of that already.
    vectors = {one.view.text[first.start : first.stop]: first.vector for one, first in ready}
    parts = list({row.part for one, _ in ready for row in found[one.row.serial][1:]} - {*vectors})
    if parts and scope.core.encoding.is_current(encoder):
        encoded = scope.core.encoding.texts(parts)
        vectors |= {text: quantised(one.vector) for text, one in zip(parts, encoded, strict=False)}
    return vectors


def _unchanged(transaction: Transaction, batch: Sequence[_Waiting]) -> list[_Waiting]:
    """Pass over a message that was revised, removed, withheld or read by someone else meanwhile."""
    serials = [one.row.serial for one in batch]
    queued, rows = statements.wholes(transaction, serials), threads.by_serials(transaction, serials)
    same = set(rows)
    return [one for one in batch if queued.get(one.row.serial) == one.queued and one.row in same]
