"""The part that all removals share: each kind takes its turn, and the removal is logged."""

from collections.abc import Collection, Iterable, Mapping

from sqlalchemy import Connection

from afterword.jobs import queue
from afterword.kinds.kind import Removal
from afterword.kinds.registry import COUNTED, KINDS
from afterword.storage import addresses, fence
from afterword.storage.addresses import Stretch
from afterword.storage.database import Database
from afterword.storage.tables import graphs, removals, threads, transcripts
from afterword.storage.tables.removals import HeldHistory
from afterword.storage.transaction import Transaction


def stretches(serials: Iterable[int]) -> list[Stretch]:
    return [(first, last) for first, last in addresses.runs(sorted(serials))]


def carry_out(database: Database, transaction: Transaction, removal: Removal) -> Mapping[str, int]:
    """Remove from every kind, and return how many memories went, by the name of their kind."""
    labels = transaction.key.labels
    numbers = {addresses.thread_of(first) for first, _ in removal.stretches}
    held = [
        HeldHistory(labels, name, up_to)
        for name, up_to in threads.held_elsewhere(transaction, numbers).items()
    ]
    if removal.thread and graphs.is_saved_elsewhere(transaction, removal.thread):
        held.append(HeldHistory(labels, removal.thread, is_graph=True))
    copied = transcripts.markers_between(transaction, removal.stretches)
    counts = {kind.name: kind.remove(transaction, removal) for kind in KINDS}
    # Jobs that belong to no thread, whose number is 0, read the instructions.
    queue.cut_causes(
        transaction,
        {*removal.texts, *(text for texts in removal.thread_texts.values() for text in texts)},
        numbers | ({0} if numbers or counts["instructions"] or counts["episodes"] else set()),
    )
    if not removal.is_trial:
        names = {*removal.thread_texts, *filter(None, [removal.thread])}
        subjects = {removals.anything_in(labels), *removal.subjects}
        subjects.update(removals.thread(labels, name) for name in names)
        log(database, transaction.connection, subjects, removal.words_to_cover())
        removals.record_histories(transaction.connection, held)
        removals.keep(transaction.connection, labels, copied)
    return {kind.name: counts[kind.name] for kind in COUNTED}


def log(
    database: Database, connection: Connection, subjects: Collection[bytes], words: Iterable[str]
) -> None:
    """Log a removal for the fences of work under way. If such work made it, tell its fence so."""
    stamp = removals.record(connection, subjects)
    if own := fence.current(database):
        own.made(stamp, words)
