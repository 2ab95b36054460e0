"""Reads a scope's profile, and lets a person dismiss an entry or turn it into a fact."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from functools import partial

from afterword.base import paths, validation
from afterword.base.paths import Labels
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError, NotFoundError, StorageError, warn
from afterword.kinds.facts import editing, remembering
from afterword.kinds.facts.versions import Cause
from afterword.kinds.profile import choosing, entries, indexing, overlap
from afterword.kinds.profile.classifier import CORE_TOPICS
from afterword.kinds.profile.entries import CORE_MARK, Entries, Entry
from afterword.models.encoder import Floats, Scale
from afterword.operations import rebuilding
from afterword.records import Fact, ProfileEntry, Source
from afterword.storage.addresses import Stretch, is_within
from afterword.storage.rows import StatementRow
from afterword.storage.tables import facts, rebuilds, statements, threads
from afterword.storage.transaction import Transaction

# How much of a rebuild, and how many statements' encoding, a reader stops for.
_CATCH_UP_BATCHES, _CATCH_UP_STATEMENTS = 25, 1_024


@dataclass(frozen=True, slots=True)
class Known:
    """What is known about the user at one moment. `places` are those of the entries that hold."""

    entries: Entries
    places: list[int]
    moment: datetime
    zone: tzinfo
    labels: Labels

    @property
    def holding(self) -> list[Entry]:
        return [self.entries.all[place] for place in self.places]

    def outside(self, shown: Sequence[Stretch]) -> "Known":
        """Leave out the statements that were made in these messages."""
        each = ((place, self.entries.all[place]) for place in self.places)
        places = [at for at, one in each if one.fact or not is_within(one.message or 0, shown)]
        return replace(self, places=places)

    def for_request(self, request: str, vector: Floats | None, scale: Scale) -> list[Entry]:
        return choosing.for_request(self.entries, self.places, request, vector, scale)


def known(scope: ScopeHandle, at: object) -> Known:
    """Read the entries, after finding and encoding any statements that are still to be."""
    found, is_unbuilt = _read(scope, at)
    if is_unbuilt:
        _finish_building(scope)
    if is_unbuilt or not (found.entries.is_encoded or scope.core.encoding.encoder is None):
        encode = partial(indexing.encode_waiting, scope, _CATCH_UP_STATEMENTS, for_reader=True)
        scope.core.encoding.unless_busy(scope.labels, encode)
        found, _ = _read(scope, at)
    return found


def _read(scope: ScopeHandle, at: object) -> tuple[Known, bool]:
    with scope.reading() as transaction:
        moment = validation.moment_or_now(at, zone := transaction.zone)
        found = entries.read(scope, transaction, moment)
        is_unbuilt = rebuilds.STATEMENTS in rebuilding.pending(transaction)
    places = [
        place
        for place, one in enumerate(found.all)
        if one.fact or (not one.has_ended(moment) and (at is None or one.at <= moment))
    ]
    return Known(found, places, moment, zone, scope.labels), is_unbuilt


def _finish_building(scope: ScopeHandle) -> None:
    advice = "`afterword reindex --pending` finishes it."
    try:
        advance = partial(rebuilding.advance, scope.alone, rebuilds.STATEMENTS, _CATCH_UP_BATCHES)
        if not scope.core.encoding.unless_busy(scope.labels, advance):
            warn(f"The profile is still being built from earlier messages. {advice}")
    except StorageError as error:
        warn(f"The profile lacks what was said before the upgrade. {advice} {error}")


def described(scope: ScopeHandle, found: Known, chosen: Mapping[Entry, bool]) -> list[ProfileEntry]:
    """Describe entries, each of which is given with whether it is in the core."""
    with scope.reading() as transaction:
        rows = threads.by_serials(transaction, {one.message for one in chosen if one.message})
    sources = {row.serial: Source(thread=row.thread_name, id=row.id) for row in rows}
    scope.saw([*sources.values(), *(one.fact for one in chosen if one.fact)])
    return [
        _public(one, is_core, sources.get(one.message or 0), scope.labels, found.zone)
        for one, is_core in chosen.items()
        # A statement whose message was removed a moment ago is left out.
        if one.fact or one.message in sources
    ]


def _public(
    entry: Entry, is_core: bool, source: Source | None, labels: Labels, zone: tzinfo
) -> ProfileEntry:
    return ProfileEntry(
        kind="fact" if entry.fact else "statement",
        id=entry.id,
        text=entry.text,
        topic=entry.topic,
        core=is_core,
        at=entry.at.astimezone(zone),
        speaker=entry.speaker,
        scope=entry.fact.scope if entry.fact else labels,
        source=source,
        valid_from=entry.valid_from and entry.valid_from.astimezone(zone),
        valid_until=entry.valid_until and entry.valid_until.astimezone(zone),
    )


def dismiss(scope: ScopeHandle, id: str, by: str) -> None:
    """Take an entry out of the profile, and the repeats of it that would take its place."""
    with scope.writing() as transaction:
        same = dismissed_with(transaction, id)
        if statements.by_id(transaction, id) is None:
            editing.retire(transaction, id, Cause(by))
        indexing.dismiss(transaction, same)


def dismissed_with(transaction: Transaction, id: str) -> list[StatementRow]:
    """Return the statements that dismissing an entry takes out of the profile."""
    if (row := statements.by_id(transaction, id)) is not None:
        claim = overlap.claim_of(", ".join(overlap.lasting_parts(row.text)))
        return [
            one
            for one in statements.on_topic(transaction, row.topic)
            if one.speaker == row.speaker and (one.id == id or _says_only(one.text, claim))
        ]
    _require_fact(transaction, id)
    claim = overlap.claim_of(remembering.find_own(transaction, id, "retire").text)
    return [
        one
        for one in statements.surest(transaction, (), entries.MOST_STATEMENTS)
        if _says_only(one.text, claim)
    ]


def _says_only(sentence: str, claim: overlap.Claim) -> bool:
    if not overlap.claim_of(sentence).terms & claim.terms:
        return False
    return overlap.repeats(overlap.claim_of(", ".join(overlap.lasting_parts(sentence))), claim)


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
            # Whatever its wording, it stays in the core if that is where the statement was.
            metadata=validation.metadata(CORE_MARK if row.topic in CORE_TOPICS else None),
        )
        serial, _ = remembering.remember(transaction, new, Cause(by, {row.serial: row.text}))
        indexing.dismiss(transaction, [row])
        return remembering.read(transaction, serial)
