"""Learns from a thread a batch at a time: read, ask the model, then write in one transaction."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from afterword.base import message_formats
from afterword.base.language.claims import Comparer
from afterword.core import Core, ScopeHandle
from afterword.errors import ModelError
from afterword.jobs.queue import Lease
from afterword.kinds.facts import history, refusals
from afterword.kinds.facts.refusals import Refusal
from afterword.models.chat import Meter
from afterword.operations.learning import extraction, policy, prompts, provenance
from afterword.operations.learning.applying import carry_out
from afterword.operations.learning.profile_filling import ProfileFiller
from afterword.operations.learning.provenance import Said
from afterword.operations.learning.reconciling import Decision, Reconciler
from afterword.records import FactVersion, Learning
from afterword.storage.addresses import neighbour
from afterword.storage.rows import MessageRow
from afterword.storage.tables import facts, statements, threads
from afterword.storage.transaction import Transaction

JOB = "learn"
_BATCH_MESSAGES = 20


@dataclass(frozen=True, slots=True)
class _Batch:
    rows: Sequence[MessageRow]
    # The rows, preceded by the message before them: as the model sees them, and as stored.
    said: list[Said]
    read: Sequence[MessageRow]
    policy: Learning
    meter: Meter


class _StaleBatchError(Exception):
    """A batch's messages were changed, removed, withheld or learned while the model ran."""


def learn(
    scope: ScopeHandle,
    thread: int,
    guard: Callable[[Transaction], object] = lambda _: None,
) -> list[FactVersion]:
    """Learn from a thread's unlearned messages, and return the versions that this made.

    `guard` runs in each transaction that has an effect, and raises to prevent it.
    """
    model = scope.core.require_model()
    changes: list[FactVersion] = []
    after, failure, failed_last = 0, None, False
    while batch := _next_batch(scope, thread, after):
        try:
            decisions, refused = _decide(scope, batch)
        except ModelError as error:
            # A batch that the model refuses must not hold up the rest; two are an outage.
            if failed_last:
                raise
            after, failure, failed_last = batch.rows[-1].serial, error, True
            continue
        failed_last = False
        with suppress(_StaleBatchError), scope.writing_text() as transaction:
            guard(transaction)
            changes += _commit(transaction, batch, decisions, refused, f"model:{model.name}")
    if failure:
        raise failure
    return changes


def run_job(core: Core, lease: Lease) -> None:
    learn(ScopeHandle(core, lease.labels), lease.job.thread, lease.check)


def _next_batch(scope: ScopeHandle, thread: int, after: int) -> _Batch | None:
    with scope.reading() as transaction:
        waiting = threads.unlearned(transaction, thread, _BATCH_MESSAGES, after)
        if not waiting:
            return None
        rules, zone = policy.effective(transaction), transaction.zone
        # The model is given one date, so a batch stays within a day.
        days = [row.at.astimezone(zone).date() for row in waiting]
        rows = waiting[: next((place for place, day in enumerate(days) if day != days[0]), None)]
        before = threads.by_serials(transaction, {neighbour(rows[0].serial, -1)} - {after})
        before, said = threads.not_withheld(transaction, before), []
        for row in (*before, *rows):
            view = message_formats.view(json.loads(row.body))
            is_source = view.voice in rules.roles and row.serial >= rows[0].serial
            if is_source or view.voice in ("user", "assistant"):
                at, is_user = row.at.astimezone(zone), view.voice == "user"
                name = view.name or ("The user" if is_user else view.voice.title())
                speaker = " ".join(name.split())
                said.append(Said(row.serial, speaker, view.text, at, is_source, is_user))
        return _Batch(rows, said, (*before, *rows), rules, scope.core.meter(transaction))


def _decide(scope: ScopeHandle, batch: _Batch) -> tuple[list[Decision], list[Refusal]]:
    meter, model, rules = batch.meter, scope.core.require_model(), batch.policy
    speakers = {one.speaker for one in batch.said if one.is_source}
    comparer = Comparer(speakers if len(speakers) == 1 else ())
    refused: list[Refusal] = []
    reconciler = Reconciler(scope, model, meter, comparer, rules.trust, refused)
    meant = partial(provenance.check_meant, scope.core.encoding.reader(), batch.said)
    windows = list(extraction.windows(batch.said))
    for window in windows:
        transcript = extraction.transcript(window)
        turns, schema = prompts.extraction(transcript, window[-1].at, rules.focus)
        proposals = model.ask(turns, schema, meter).get("facts")
        check = partial(extraction.fact, window=window, meant=meant)
        for candidate in extraction.sift(proposals, window, check, refused):
            reconciler.consider(candidate)
    decisions = reconciler.decisions
    if rules.profile and windows:
        filler = ProfileFiller(scope, rules.profile, meter, windows[-1][-1].at)
        for window in windows:
            decisions += map(Decision, filler.updates(window, refused))
    return decisions, refused


def _commit(
    transaction: Transaction,
    batch: _Batch,
    decisions: list[Decision],
    refused: list[Refusal],
    by: str,
) -> list[FactVersion]:
    def identity(rows: Sequence[MessageRow]) -> set[tuple[Any, ...]]:
        return {(row.serial, row.digest, row.stored_at, row.learned) for row in rows}

    now = threads.by_serials(transaction, [row.serial for row in batch.read])
    if identity(threads.not_withheld(transaction, now)) != identity(batch.read):
        raise _StaleBatchError
    threads.mark_learned(transaction, serials := [row.serial for row in batch.rows])
    statements.mark_learned(transaction, serials)
    changes = []
    for serial in carry_out(transaction, decisions, by, refused, review=batch.policy.review):
        (row,) = facts.by_serials(transaction, [serial])
        changes.append(list(history.versions_of(transaction, transaction, row))[-1])
    refusals.record(transaction, refused, by)
    return changes
