"""Reads a scope's profile, and lets a person dismiss an entry or turn it into a fact."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import cached_property, partial

from afterword.base import paths, validation
from afterword.base.paths import Labels
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError, NotFoundError, StorageError, warn
from afterword.kinds.facts import editing, remembering
from afterword.kinds.facts.versions import Cause
from afterword.kinds.profile import entries, entry, indexing
from afterword.kinds.profile.changes import Changes
from afterword.kinds.profile.entries import Entries
from afterword.kinds.profile.entry import Entry
from afterword.models.encoder import Floats, Scale
from afterword.operations import reading, rebuilding
from afterword.records import Fact, ProfileEntry, Source
from afterword.storage.rows import StatementRow
from afterword.storage.tables import facts, jobs, statements, threads
from afterword.storage.transaction import Transaction

# How much of a rebuild, and how many unread messages, a prompt stops for.
_CATCH_UP_BATCHES, _CATCH_UP_MESSAGES = 25, 1_024
_ADVICE = "`afterword reindex --pending` finishes it."


@dataclass(frozen=True)
class Known:
    """What is known about the user at one moment. `places` are those of the entries that hold."""

    entries: Entries
    places: list[int]
    moment: datetime
    zone: tzinfo
    labels: Labels

    @cached_property
    def holding(self) -> list[Entry]:
        return [self.entries.all[place] for place in self.places]

    @cached_property
    def changes(self) -> Changes:
        # The news of a move may have passed, and still ends the life before it.
        past = [one for one in self.entries.all if one.fact or one.at <= self.moment]
        return self.entries.changes if len(past) == len(self.entries.all) else Changes(past)

    def likeness(self, vector: Floats | None, scale: Scale) -> dict[Entry, float]:
        """Return how near each encoded entry is to a request, on the default encoder's scale."""
        if (cosines := self.entries.likeness(vector)) is None:
            return {}
        each = zip(self.entries.all, scale.sentences(cosines).tolist(), strict=True)
        return {one: near for one, near in each if one.vector}


def known(scope: ScopeHandle, at: object) -> Known:
    """Read the entries, after any messages that are still to be read."""
    found, is_unbuilt, waiting = _read(scope, at)
    if is_unbuilt:
        _finish_building(scope)
    if is_unbuilt or waiting:
        # What was read with no encoder gets its vectors only once its message has them.
        if waiting and waiting.grade:
            scope.core.searcher.catch_up(scope.labels, ())
        catch_up = partial(reading.read_waiting, scope, _CATCH_UP_MESSAGES, for_reader=True)
        if scope.core.encoding.unless_busy(scope.labels, catch_up) is False:
            warn(f"The profile lacks some messages, which are not read yet. {_ADVICE}")
        found, *_ = _read(scope, at)
    return found


def _read(scope: ScopeHandle, at: object) -> tuple[Known, bool, StatementRow | None]:
    reader, grade = scope.core.encoding.reader(), reading.grade(scope)
    with scope.reading() as transaction:
        moment = validation.moment_or_now(at, zone := transaction.zone)
        found = entries.read(scope, transaction, moment, reader)
        is_unbuilt = jobs.STATEMENTS in jobs.rebuild_cursors(transaction)
        waiting = next(iter(statements.waiting(transaction, grade, 1)), None)
    places = [
        place
        for place, one in enumerate(found.all)
        if one.fact or (not one.has_ended(moment) and (at is None or one.at <= moment))
    ]
    return Known(found, places, moment, zone, scope.labels), is_unbuilt, waiting


def _finish_building(scope: ScopeHandle) -> None:
    try:
        advance = partial(rebuilding.advance, scope.alone, jobs.STATEMENTS, _CATCH_UP_BATCHES)
        if not scope.core.encoding.unless_busy(scope.labels, advance):
            warn(f"The profile is still being built from earlier messages. {_ADVICE}")
    except StorageError as error:
        warn(f"The profile lacks what was said before the upgrade. {_ADVICE} {error}")


def described(scope: ScopeHandle, found: Known, chosen: Sequence[Entry]) -> list[ProfileEntry]:
    """Describe entries, each with the earlier ones that it outdated."""
    history = {one: found.changes.history(one) for one in chosen}
    every = [*chosen, *(one for earlier in history.values() for one in earlier)]
    with scope.reading() as transaction:
        rows = threads.by_serials(transaction, {one.message for one in every if one.message})
    sources = {row.serial: Source(thread=row.thread_name, id=row.id) for row in rows}
    scope.saw([*sources.values(), *(one.fact for one in every if one.fact)])

    def public(one: Entry, earlier: Sequence[Entry]) -> ProfileEntry:
        return ProfileEntry(
            kind="fact" if one.fact else "statement",
            id=one.id,
            text=one.text,
            topic=one.public_topic,
            core=one.is_core,
            always_sent=one.is_always_sent,
            sensitive=one.is_private,
            at=one.at.astimezone(found.zone),
            speaker=one.speaker,
            scope=one.fact.scope if one.fact else scope.labels,
            source=sources.get(one.message or 0),
            valid_from=one.valid_from and one.valid_from.astimezone(found.zone),
            valid_until=one.valid_until and one.valid_until.astimezone(found.zone),
            history=tuple(public(old, ()) for old in earlier if old.fact or old.message in sources),
        )

    # A statement whose message was removed a moment ago is left out.
    return [public(one, history[one]) for one in chosen if one.fact or one.message in sources]


def dismiss(scope: ScopeHandle, id: str, by: str) -> None:
    """Take an entry out of the profile, and the repeats of it that would take its place."""
    with scope.writing() as transaction:
        same = dismissed_with(transaction, id)
        if statements.by_id(transaction, id) is None:
            editing.retire(transaction, id, Cause(by))
        indexing.dismiss(transaction, same)


def dismissed_with(transaction: Transaction, id: str) -> list[StatementRow]:
    """Return the statements that dismissing an entry takes out of the profile."""
    every = statements.surest(transaction, (), entries.MOST_STATEMENTS)
    if (row := statements.by_id(transaction, id)) is not None:
        claim = entry.claim_of(row.part)
        same = (one for one in every if one.speaker == row.speaker and _says_only(one, claim))
        return list(dict.fromkeys([row, *same]))
    _require_fact(transaction, id)
    fact = remembering.find_own(transaction, id, "retire")
    claim = entry.claim_of(fact.text)
    quotes = {one.message: one.quote for one in facts.sources(transaction, [fact.serial])}
    return [
        one
        for one in every
        if _says_only(one, claim)
        or (one.serial in quotes and entry.stand_in([(fact.text, quotes[one.serial])], one.part))
    ]


def _says_only(row: StatementRow, claim: entry.Claim) -> bool:
    return entry.repeats(entry.claim_of(row.part), claim)


def _require_fact(transaction: Transaction, id: str) -> None:
    if not any(facts.by_id(source, id) for source in transaction.visible()):
        where = paths.describe(transaction.key.labels)
        raise NotFoundError(f"The profile of {where} has no entry with the id {id!r}.")


def promote(scope: ScopeHandle, id: str, text: str | None, by: str) -> Fact:
    """Make a fact of a statement, which cites its message and takes its place in the profile."""
    with scope.writing_text() as transaction:
        if (row := statements.by_id(transaction, id)) is None:
            _require_fact(transaction, id)
            raise InvalidInputError(f"The entry {id!r} is a fact already. To reword it, edit it.")
        new = remembering.NewFact(
            text=text or (f"{row.speaker}: {row.text}" if row.speaker else row.text),
            at=row.at,
            valid_from=row.valid_from,
            valid_until=row.valid_until,
            read_dates=False,
        )
        serial, _ = remembering.remember(transaction, new, Cause(by, {row.serial: row.text}))
        return remembering.read(transaction, serial)
