"""Rebuilds derived data, after a migration or on request, while the database stays in use.

A step goes through a scope in batches. Each batch commits together with the step's cursor, so a
rebuild that is killed goes on where it stopped, and any number of processes may work on it.
"""

import heapq
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, Generic, TypeVar

from afterword.base import message_formats
from afterword.base.message_formats import View
from afterword.base.paths import Labels
from afterword.core import Core, Progress, ScopeHandle
from afterword.errors import AfterwordError, EncoderError, StorageError, UnavailableError
from afterword.jobs.queue import SupersededError
from afterword.kinds.profile import indexing as profile_indexing
from afterword.kinds.registry import KINDS
from afterword.operations.reading import read_waiting
from afterword.recall.encoding import OUTDATED
from afterword.recall.indexing import Document, index, passage_rows, salt
from afterword.storage import addresses
from afterword.storage.rows import MessageRow
from afterword.storage.tables import jobs, passages, statements, threads
from afterword.storage.tables.scopes import encoded_with
from afterword.storage.transaction import Transaction, key_of

Source = TypeVar("Source")
Prepared = TypeVar("Prepared")

_BATCH_MEMORIES = 200
_BATCH_CHARACTERS = 200_000


@dataclass(frozen=True, slots=True)
class Batch(Generic[Source]):
    """What lies after one cursor, up to and including the next. The last batch has no `until`."""

    after: int
    until: int | None
    sources: Sequence[Source]


@dataclass(frozen=True, slots=True)
class Step(Generic[Source, Prepared]):
    """How one sort of derived data is rebuilt.

    `read` returns a bounded batch after a cursor, which starts at 0. `prepare` does the slow work,
    outside any transaction. `write` replaces what was derived from the batch, which ordinary writes
    may have derived already. It is only called if `read` still returns an equal batch under the
    scope's lock, so nothing comes back that was changed or forgotten meanwhile.

    A step that `needs_encoder` stays marked in a process that has none.
    """

    read: Callable[[Transaction, int], Batch[Source]]
    prepare: Callable[[ScopeHandle, Batch[Source]], Prepared]
    write: Callable[[Transaction, Batch[Source], Prepared], None]
    needs_encoder: bool = False


def _read_documents(transaction: Transaction, after: int) -> Batch[Document]:
    """Read the next batch of texts to index, from all kinds.

    The cursor `after` is a serial's `addresses.distance`, so that one number serves every kind.
    """

    def distance(document: Document) -> int:
        return addresses.distance(document.serial)

    kinds = (kind.documents(transaction, after) for kind in KINDS)
    found: list[Document] = []
    characters = 0
    for until, documents in groupby(heapq.merge(*kinds, key=distance), distance):
        for document in documents:
            found.append(document)
            characters += len(document.text)
        if len(found) >= _BATCH_MEMORIES or characters >= _BATCH_CHARACTERS:
            return Batch(after, until, found)
    return Batch(after, None, found)


def _split(scope: ScopeHandle, batch: Batch[Document]) -> list[dict[str, Any]]:
    return [row for one in batch.sources for row in passage_rows(one, salt(key_of(scope.labels)))]


def _replace_passages(
    transaction: Transaction, batch: Batch[Document], rows: list[dict[str, Any]]
) -> None:
    for first, last in addresses.at_distances(batch.after + 1, batch.until):
        passages.remove(transaction, first, last)
    passages.add(transaction, rows)


def _read_messages(transaction: Transaction, after: int) -> Batch[MessageRow]:
    stretch = addresses.at_distances(after + 1, None)[0]
    rows = list(islice(threads.between(transaction, *stretch), _BATCH_MEMORIES))
    return Batch(after, rows[-1].serial if len(rows) == _BATCH_MEMORIES else None, rows)


def _view(scope: ScopeHandle, batch: Batch[MessageRow]) -> list[tuple[MessageRow, View]]:
    return [(row, message_formats.view(json.loads(row.body))) for row in batch.sources]


def _queue_for_reading(
    transaction: Transaction, batch: Batch[MessageRow], viewed: list[tuple[MessageRow, View]]
) -> None:
    statements.remove_between(transaction, *addresses.at_distances(batch.after + 1, batch.until)[0])
    profile_indexing.queue(transaction, viewed)


# The names are stored. A scope's steps are finished in this order.
STEPS: dict[str, Step[Any, Any]] = {
    jobs.PASSAGES: Step(_read_documents, _split, _replace_passages),
    jobs.STATEMENTS: Step(_read_messages, _view, _queue_for_reading),
}


def advance(scope: ScopeHandle, name: str, most_batches: int) -> bool:
    """Try at most so many batches of one scope's rebuild. Returns whether it is finished.

    Call it outside any transaction.
    """
    for _ in islice(_batches(scope, name), most_batches):
        pass
    with scope.reading() as transaction:
        return name not in jobs.rebuild_cursors(transaction)


def finish(core: Core, progress: Progress | None = None) -> int:
    """Finish every rebuild in the database. Returns how many passages were made anew."""
    return sum(all_batches(core, progress))


def all_batches(core: Core, progress: Progress | None = None) -> Iterator[int]:
    """Do what `finish` does, a batch for each `next`, so that a worker can run jobs in between.

    One scope's failure does not hold up the others. The first failure is raised at the end.
    """
    with core.database.transaction(write=False) as connection:
        marked = jobs.rebuilds_everywhere(connection)
    places = {name: place for place, name in enumerate(STEPS)}
    marked.sort(key=lambda one: (one[0], places.get(one[1], 0)))
    failures = []
    for done, (labels, name) in enumerate(marked, 1):
        try:
            yield from _batches(scope := ScopeHandle(core, labels), name)
            read_waiting(scope)
        except UnavailableError:
            raise
        except AfterwordError as error:
            failures.append(error)
        if progress:
            progress("rebuilding", done, len(marked))
    if failures:
        raise failures[0]


def _batches(scope: ScopeHandle, name: str) -> Iterator[int]:
    """Try one batch after another, and yield the number of passages that each made."""
    if (step := STEPS.get(name)) is None:
        raise StorageError(
            f"{scope.core.database.name} waits for a rebuild of {name!r}, which this Afterword "
            "does not know. Upgrade Afterword."
        )
    while scope.core.encoding.encoder is not None or not step.needs_encoder:
        with scope.reading() as transaction:
            if (after := jobs.rebuild_cursors(transaction).get(name)) is None:
                return
            batch, epoch = step.read(transaction, after), transaction.state.epoch
        prepared, made = step.prepare(scope, batch), 0
        with suppress(SupersededError), scope.writing_text() as transaction:
            if (
                transaction.state.epoch != epoch
                or jobs.rebuild_cursors(transaction).get(name) != after
                or step.read(transaction, after) != batch
            ):
                raise SupersededError  # Another process came first, or the memories have changed.
            version = transaction.state.version
            step.write(transaction, batch, prepared)
            made = transaction.state.version - version
            if batch.until is None:
                jobs.unmark_rebuild(transaction, name)
            else:
                jobs.move_rebuild(transaction, name, batch.until)
        yield made


def stored_documents(transaction: Transaction) -> Iterator[Document]:
    for kind in KINDS:
        yield from kind.documents(transaction, 0)


def reindex(core: Core, scopes: list[Labels], progress: Progress | None) -> None:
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
    index(transaction, stored_documents(transaction))
    jobs.unmark_rebuild(transaction, jobs.PASSAGES)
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
