"""Checks all the files of an import, and only then writes them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby

from afterword.base.paths import Labels
from afterword.core import Core, Progress, ScopeHandle
from afterword.errors import EncoderError, InvalidInputError, warn
from afterword.kinds.kind import Parsed, Tally
from afterword.kinds.registry import COUNTED, KINDS
from afterword.kinds.threads.kind import ParsedMessage
from afterword.operations import appending, rebuilding
from afterword.operations.transfer import checking, following, gathering
from afterword.operations.transfer.checking import Checked, Options
from afterword.operations.transfer.parsed import (
    FollowedFact,
    ParsedFolder,
    ParsedMarker,
    ParsedNotes,
    ParsedOrigin,
    ParsedRewind,
    ParsedScope,
    Skipped,
    masked,
)
from afterword.operations.transfer.removed import rewind, without_removed
from afterword.records import Imported
from afterword.storage.tables import markers, removals, threads, transcripts
from afterword.storage.transaction import Transaction

# Other writers get their turn between batches.
_BATCH_MEMORIES = 2_000
_BATCH_CHARACTERS = 4_000_000
_KIND_OF = {parsed: kind for kind in KINDS for parsed in kind.parsed_types}


def import_files(scope: ScopeHandle, files: object, options: Options) -> Imported:
    core = scope.core
    if options.date_order not in (None, "dmy", "mdy"):
        raise InvalidInputError(f"The date order must be dmy or mdy, not {options.date_order!r}.")
    fence, checked, tally = core.database.new_fence(), Checked(), Tally()
    touched: dict[Labels, bool] = {}
    with closing(checked):
        with gathering.gathered(files) as gathered:
            checking.check(scope, gathered, options, checked)
        done = 0
        if options.timezone:
            with fence.applied(), core.database.writing(scope.labels) as transaction:
                transaction.state.timezone = options.timezone
        for inner, batch in _batches(checked):
            # What an earlier batch stored and a removal took must not go on in a later one.
            fence.saw(removals.thread(inner, one.thread) for one in _messages(batch))
            with fence.applied(), core.database.writing(inner) as transaction:
                _write(core, transaction, batch, tally)
            touched[inner] = touched.get(inner) or any(one.characters for one in batch)
            done += len(batch)
            if options.progress:
                options.progress("storing", done, checked.scratch.size)
    homes = [labels for labels, has_memories in touched.items() if has_memories]
    return finish(core, tally, homes, options.progress)


def store(scope: ScopeHandle, records: Sequence[Parsed], tally: Tally) -> None:
    """Store records that were checked elsewhere, as if they had come from a file."""
    if scope.core.masks_secrets:
        records = list(map(masked, records))
    for _, batch in _batches((scope.labels, one) for one in records):
        with scope.writing() as transaction:
            _write(scope.core, transaction, batch, tally)


def _batches(checked: Iterable[tuple[Labels, Parsed]]) -> Iterator[tuple[Labels, list[Parsed]]]:
    for labels, group in groupby(checked, lambda pair: pair[0]):
        batch: list[Parsed] = []
        characters = 0
        for _, parsed in group:
            if len(batch) >= _BATCH_MEMORIES or characters >= _BATCH_CHARACTERS:
                yield labels, batch
                batch, characters = [], 0
            characters += parsed.characters
            batch.append(parsed)
        yield labels, batch


def _write(core: Core, transaction: Transaction, batch: Sequence[Parsed], tally: Tally) -> None:
    """Store checked records in the transaction's scope, and count what becomes of them."""
    # An import removes nothing, so a marker for a memory that is still here is left out.
    if forgotten := {one.marker for one in batch if isinstance(one, ParsedMarker)}:
        markers.add(transaction, forgotten.difference(markers.of_living(transaction)))
    for skipped in (one for one in batch if isinstance(one, Skipped)):
        tally.skipped[skipped.reason] += skipped.count
    given, batch = _messages(batch), without_removed(transaction, batch, is_asked=True)
    tally.count_forgotten(len(given) - len(_messages(batch)))
    kept = (one for one in batch if not isinstance(one, Skipped | ParsedNotes | ParsedFolder))
    for kind, group in groupby(kept, lambda one: _KIND_OF.get(type(one))):
        if kind is not None:
            kind.restore(core.database, transaction, list(group), tally)
            appending.after_revisions(transaction, tally.reworded)
            tally.reworded.clear()
            continue
        for one in group:
            if isinstance(one, ParsedScope):
                transaction.state.timezone = transaction.state.timezone or one.timezone
                transaction.state.learning = transaction.state.learning or one.learning
            elif isinstance(one, ParsedRewind):
                rewind(core, transaction, one)
            elif isinstance(one, FollowedFact):
                following.store_row(transaction, one.fact, tally)
            elif isinstance(one, ParsedOrigin) and (row := threads.find(transaction, one.thread)):
                threads.save(transaction, row.number, origin=one.origin)
    threads.mark_imported(transaction, (one.thread for one in given if not one.stored_at))
    transcripts.mark(transaction, (one.thread for one in given if one.is_unique))
    if notes := [one for one in batch if isinstance(one, ParsedNotes | ParsedFolder)]:
        following.store_notes(transaction, notes, tally)


def _messages(batch: Sequence[Parsed]) -> list[ParsedMessage]:
    return [one for one in batch if isinstance(one, ParsedMessage)]


def finish(
    core: Core, tally: Tally, scopes: Sequence[Labels], progress: Progress | None
) -> Imported:
    """Encode what was stored in these scopes, and report on the import."""
    try:
        rebuilding.encode(core, scopes, progress)
    except EncoderError as error:
        warn(f"The file is stored and can be found by its words, but is not all encoded. {error}")
    return Imported(
        **{kind.name: tally.added[kind.name] for kind in COUNTED},
        revised=tally.revised,
        already_present=tally.present,
        skipped=dict(+tally.skipped),
        retired=tally.retired,
        scopes=tuple(scopes),
    )
