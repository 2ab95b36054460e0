"""Forgets memories that the caller names, in one transaction."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Protocol, runtime_checkable

from afterword.base import message_formats, paths, validation
from afterword.core import ScopeHandle
from afterword.errors import NotFoundError
from afterword.jobs.queue import SupersededError
from afterword.kinds.kind import Kind, Removal, Target
from afterword.kinds.registry import KINDS
from afterword.operations.removal import pending, remains, replies
from afterword.operations.removal.carrying_out import carry_out, stretches
from afterword.records import Episode, Fact, Forgotten, Hit, InstructionVersion, Message, Source
from afterword.storage.rows import MessageRow, RevisionRow
from afterword.storage.tables import facts, markers, threads, transcripts
from afterword.storage.tables.items import store_path
from afterword.storage.transaction import Transaction


@runtime_checkable
class StoreItem(Protocol):
    """An item that a LangGraph store returned."""

    namespace: tuple[str, ...]
    key: str


def target(memory: object, thread: str | None = None) -> Target:
    if isinstance(memory, Message | Hit | Source):
        return Target(memory.id, memory.thread)
    if isinstance(memory, Fact | Episode | InstructionVersion):
        return Target(memory.id, None)
    if isinstance(memory, StoreItem):
        return Target(memory.key, None, store_path(memory.namespace))
    name = None if thread is None else validation.name(thread, "A thread's name")
    return Target(validation.name(memory, "An id"), name)


def forget(
    scope: ScopeHandle, targets: Sequence[Target], *, with_sources: bool, dry_run: bool
) -> Forgotten:
    core = scope.core
    with suppress(SupersededError), core.database.removing(scope.labels, scope.also) as transaction:
        scope.require_precondition(transaction.connection)
        removal = _planned(transaction, targets, with_sources)
        removal.is_trial = dry_run
        gone = {one for first, last in removal.stretches for one in range(first, last + 1)}
        answers = list(replies.following(transaction, gone))
        counts = carry_out(core.database, transaction, removal)
        replies.withhold(core, transaction, answers)
        if dry_run:
            remaining = remains.find(transaction, removal)
            repeats = replies.repeating(transaction, remaining)
            raise SupersededError  # A dry run is rolled back.
        pending.add_scrub(core, transaction.connection)
    if not dry_run:
        pending.clean_up(core)
        # This search reads the whole scope, so it waits until the lock is given up.
        with scope.reading() as transaction:
            remaining = remains.find(transaction, removal)
            repeats, epoch = replies.repeating(transaction, remaining), transaction.state.epoch
        if {row.serial for row in repeats} - {row.serial for row in answers}:
            with suppress(SupersededError), core.database.removing(scope.labels) as transaction:
                if transaction.state.epoch != epoch:
                    raise SupersededError
                replies.withhold(core, transaction, repeats)
    paraphrases = replies.sharing_words(answers, removal.texts)
    return Forgotten(
        **counts,
        sources=tuple(removal.remaining_sources),
        removed=tuple(removal.removed),
        covered=tuple(removal.covered),
        remaining=tuple(dict.fromkeys([*remaining, *paraphrases])),
        withheld=tuple(dict.fromkeys(replies.named([*answers, *repeats]))),
        revived=(),
    )


def _planned(transaction: Transaction, targets: Sequence[Target], with_sources: bool) -> Removal:
    """Work out which messages go, and leave their markers."""
    named: dict[str, list[Any]] = defaultdict(list)
    for kind, row in (_resolve(transaction, one) for one in targets):
        named[kind.name].append(row)
    spoken = {row.serial for row in named["messages"]}
    if with_sources:
        cited = facts.sources(transaction, [row.serial for row in named["facts"]])
        spoken |= {source.message for source in cited}
    spoken = _with_twins(transaction, spoken)
    gone = threads.by_serials(transaction, spoken)
    markers.add(transaction, [markers.marker(row.id, row.thread_name) for row in gone])
    markers.add(transaction, transcripts.markers_between(transaction, stretches(spoken)))
    # A thread's title was made from its messages, so it may hold their words.
    for number in {row.thread for row in gone}:
        if (thread := threads.by_number(transaction, number)) and thread.title:
            markers.add(transaction, [markers.of_title(thread.name)])
        if thread and thread.origin is not None and thread.origin >= 0:
            imported = [row for row in gone if row.thread == number]
            markers.add(transaction, _markers_of_imported(transaction, imported))
        threads.save(transaction, number, title=None)
    return Removal(stretches(spoken), named, covers_words=True)


def _markers_of_imported(transaction: Transaction, rows: Sequence[MessageRow]) -> Iterator[bytes]:
    """Yield the markers that keep these messages out of a copy of their file."""
    for row in rows:
        versions: list[MessageRow | RevisionRow] = [row]
        versions += threads.revisions_of(transaction, row.serial, row.serial)
        # A message that came with no time has that of its first storing.
        is_timed = row.at not in {one.stored_at for one in versions}
        for one in versions:
            text = message_formats.view(json.loads(one.body)).text
            if is_timed or len(text) >= markers.TELLING_LENGTH:
                yield markers.of_imported(one.digest, one.at if is_timed else None)


def _resolve(transaction: Transaction, wanted: Target) -> tuple[Kind, object]:
    for kind in sorted(KINDS, key=lambda kind: kind.has_chosen_ids):
        if (row := kind.find(transaction, wanted)) is not None:
            return kind, row
    for kind in KINDS:
        kind.refuse_inherited(transaction, wanted)
    where = f" in the thread {wanted.thread!r}" if wanted.thread else ""
    raise NotFoundError(
        f"No memory{where} has the id {wanted.id!r} in {paths.describe(transaction.key.labels)}."
    )


def _with_twins(transaction: Transaction, spoken: set[int]) -> set[int]:
    """Add the copies of these messages that a copied LangGraph thread recorded under its name."""

    def is_in_graph(row: MessageRow) -> bool:
        thread = threads.by_number(transaction, row.thread)
        return thread is not None and thread.state_from is not None

    return spoken | {
        twin.serial
        for row in threads.by_serials(transaction, spoken)
        for twin in threads.in_any_thread(transaction, row.id)
        if twin.digest == row.digest and is_in_graph(row) and is_in_graph(twin)
    }
