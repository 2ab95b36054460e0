"""Keeps removed messages, and the titles made from them, out of what is read from a file."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import tzinfo

from afterword.base import validation
from afterword.core import Core
from afterword.kinds.kind import Parsed
from afterword.kinds.threads.kind import ParsedMessage, ParsedThread
from afterword.operations import withholding
from afterword.operations.transfer.parsed import ParsedCopy, ParsedRewind
from afterword.records import Source
from afterword.storage import addresses
from afterword.storage.tables import markers, removals, threads
from afterword.storage.transaction import Transaction


def without_removed(
    transaction: Transaction, batch: Sequence[Parsed], *, is_asked: bool
) -> list[Parsed]:
    """Return the batch without what was forgotten, in whichever file it now stands.

    What was deleted, pruned or erased stays out too, unless someone asked for this file's import.
    """
    marked = [(one, _marker(one, transaction.zone)) for one in batch]
    wanted = {marker for _, marker in marked if marker}
    gone = markers.present(transaction, wanted)
    if not is_asked:
        copies = [one for one in batch if isinstance(one, ParsedCopy)]
        wanted |= {markers.of_title(one.original_thread) for one in copies}
        gone |= removals.lasting(transaction.connection, wanted)
        # A thread that lost messages was recorded, so a fork has nothing to add to it.
        unwanted = (one for one in copies if markers.of_title(one.original_thread) in gone)
        gone |= {markers.in_any_thread(one.original) for one in unwanted}
    # A copy may be copied in turn, and a fork's title is made from the messages that it copied.
    passed_on = {new for one, marker in marked if marker in gone for new in _passed_on(one)}
    if is_asked:
        markers.add(transaction, passed_on)
    elif passed_on:
        removals.keep(transaction.connection, transaction.key.labels, passed_on)
    gone |= passed_on
    kept = []
    for one, marker in marked:
        if marker not in gone and not isinstance(one, ParsedCopy):
            kept.append(one)
        elif isinstance(one, ParsedThread):
            kept.append(replace(one, title=None))
    return kept


def rewind(core: Core, transaction: Transaction, turns: ParsedRewind) -> None:
    """Withhold the turns that were taken back, once."""
    done = markers.marker(f"rewound {turns.first}", turns.thread)
    named = [Source(thread=turns.thread, id=one) for one in (turns.first, turns.until) if one]
    first, *until = (next(iter(threads.cited(transaction, [one])), 0) for one in named)
    if first and all(until) and not markers.present(transaction, [done]):
        (last,) = threads.latest(transaction, addresses.thread_of(first), 1)
        stop = until[0] - 1 if until else last.serial
        withholding.withhold(core, transaction, [(first, stop)] if stop >= first else [])
        markers.add(transaction, [done])


def _marker(parsed: Parsed, zone: tzinfo) -> bytes | None:
    match parsed:
        case ParsedMessage(is_unique=True, id=str(id)) | ParsedCopy(original=id):
            return markers.in_any_thread(id)
        # An export names its threads, and must restore a copy that was not forgotten.
        case ParsedMessage(stored_at=None, message=said):
            return markers.of_imported(said.digest, said.at and validation.in_zone(said.at, zone))
        case ParsedThread():
            return markers.of_title(parsed.name)
    return None


def _passed_on(parsed: Parsed) -> Iterable[bytes]:
    match parsed:
        case ParsedMessage():
            return [markers.of_title(parsed.thread)]
        case ParsedCopy():
            return [markers.of_title(parsed.thread), markers.in_any_thread(parsed.id)]
    return []
