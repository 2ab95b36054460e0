"""Rebuilds and encodes whole scopes."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from afterword.base.paths import Labels
from afterword.core import Core, Progress, ScopeHandle
from afterword.errors import EncoderError
from afterword.jobs.queue import SupersededError
from afterword.kinds.registry import KINDS
from afterword.operations.reading import read_waiting
from afterword.recall.encoding import OUTDATED
from afterword.recall.indexing import Document, index
from afterword.storage.tables import passages, rebuilds
from afterword.storage.tables.scopes import encoded_with
from afterword.storage.transaction import Transaction


def documents(transaction: Transaction) -> Iterator[Document]:
    for kind in KINDS:
        yield from kind.documents(transaction, 0)


def rebuild(core: Core, scopes: list[Labels], progress: Progress | None) -> None:
    """Rebuild the scopes' passages from their stored text.

    Each scope is rebuilt in one transaction, so it can be searched by its words throughout.
    """
    for done, labels in enumerate(scopes, 1):
        with core.database.writing(labels) as transaction:
            _index_anew(transaction)
        if progress:
            progress("indexing", done, len(scopes))


def queue_outdated(core: Core) -> None:
    """Drop the vectors that an upgrade marked as outdated, and queue their texts for the encoder.

    Recall works by words meanwhile, and encodes the queue as it does any other.
    """
    with core.database.transaction(write=False) as connection:
        outdated = encoded_with(connection, OUTDATED)
    for labels in outdated:
        with suppress(SupersededError), core.database.writing(labels) as transaction:
            if transaction.state.encoder != OUTDATED:
                raise SupersededError  # Another process came first, or erased the scope.
            _index_anew(transaction)


def _index_anew(transaction: Transaction) -> None:
    passages.remove_all(transaction)
    index(transaction, documents(transaction))
    rebuilds.unmark(transaction, rebuilds.PASSAGES)
    for kind in KINDS:
        kind.rebuild(transaction)


def encode(core: Core, scopes: Iterable[Labels], progress: Progress | None) -> int:
    """Encode all that waits in these scopes. Returns how many passages that was."""
    waiting = {}
    for labels in scopes:
        with core.database.reading(labels) as transaction:
            waiting[labels] = transaction.state.unencoded
    done, total = 0, sum(waiting.values())

    def advance(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress("encoding", done, max(done, total))

    failures = []
    for labels in filter(waiting.__getitem__, waiting):
        try:
            core.encoding.encode_waiting(labels, progress=advance)
        except EncoderError as error:
            failures.append(error)  # one scope's bad text must not hold up the others
    for labels in waiting:
        read_waiting(ScopeHandle(core, labels))
    if failures:
        raise failures[0]
    return done
