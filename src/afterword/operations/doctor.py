"""Checks a database, rebuilds what is derived, and saves what a damaged file still holds."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from sqlalchemy import Table

from afterword.base import paths
from afterword.base.paths import Labels
from afterword.core import Core, Progress
from afterword.errors import EncoderError, StorageError, UnavailableError
from afterword.kinds.kind import UNREADABLE
from afterword.kinds.registry import KINDS
from afterword.models.onnx import OnnxEncoder
from afterword.operations import rebuilding
from afterword.operations.removal import pending, recovery
from afterword.recall.encoding import Encoding
from afterword.recall.indexing import passage_rows, salt
from afterword.records import Problem
from afterword.storage import audit, schema
from afterword.storage.migrations.changes import mark_for_rebuild
from afterword.storage.sqlite.salvage import RECOVERED, salvage
from afterword.storage.tables import jobs, removals, scopes, settings, surveys, threads
from afterword.storage.transaction import Transaction, key_of

_SALVAGE = (
    "Restore a backup, or save what can be read of a file with `afterword doctor --into NEW_FILE`."
)
_COMPARED = ("address", "kind", "voice", "at", "start", "stop", "length", "asking", "timed")
# For each table, the columns that hold JSON.
JSON_COLUMNS: dict[Table, tuple[str, ...]] = {
    schema.scopes: ("last_removed",),
    **{table: names for kind in KINDS for table, names in kind.tables.items() if names},
}
_KIND_OF = {table: kind for kind in KINDS for table in kind.tables}
_BY_WORDS = "so recall works by words alone"


def examine(core: Core, *, repair: bool, progress: Progress | None) -> list[Problem]:
    database, problems = core.database, []
    if damage := database.damage():
        is_mended = repair and database.rebuild_indexes() and not database.damage()
        advice = "Its indexes were rebuilt." if is_mended else _SALVAGE
        text = f"The file is damaged ({damage}). {advice}"
        problems.append(Problem(scope=None, text=text, repaired=is_mended))
        if not is_mended:
            return problems
    problems += _unfinished_removals(core, repair)
    with database.transaction(write=False) as connection:
        every, lost = scopes.subtree(connection, ()), audit.ownerless(connection)
    for table, count in lost.items():
        problems.append(Problem(scope=None, text=f"{count:,} rows of {table} belong to no scope."))
    for done, labels in enumerate(every, 1):
        try:
            problems += _examine_scope(core, labels, repair)
        except UnavailableError:
            raise
        except StorageError as error:  # the other scopes may be sound
            problems.append(Problem(scope=labels, text=str(error)))
        if progress:
            progress("checking", done, len(every))
    return problems


def _unfinished_removals(core: Core, repair: bool) -> list[Problem]:
    with core.database.transaction(write=False) as connection:
        rows = removals.pending(connection)
    count = sum(row.step == "deferred" or pending.is_abandoned(row) for row in rows)
    if not count:
        return []
    if repair:
        recovery.finish(core)
        pending.scrub(core)
    text = f"Removals that are not finished or not scrubbed from the file: {count:,}."
    return [Problem(scope=None, text=text, repaired=repair)]


def _examine_scope(core: Core, labels: Labels, repair: bool) -> list[Problem]:
    with core.database.reading(labels) as transaction:
        if unreadable := [one.name for one in JSON_COLUMNS if not _reads(transaction, one)]:
            text = f"Some rows of {' and '.join(unreadable)} cannot be read. {_SALVAGE}"
            return [Problem(scope=labels, text=text)]
        problems = [Problem(scope=labels, text=text) for text in _damaged_memories(transaction)]
        counters_lag = bool(_lagging(transaction) or audit.threads_behind(transaction))
        index_is_wrong = jobs.PASSAGES not in jobs.rebuild_cursors(transaction) and not (
            audit.index_is_sound(transaction) and _index_matches(transaction)
        )
        index_is_wrong |= not all(kind.is_sound(transaction) for kind in KINDS)
    if counters_lag:
        text = "Its counters are behind its rows."
        problems.append(Problem(scope=labels, text=text, repaired=repair))
    if index_is_wrong:
        text = "Its search index does not match its memories."
        problems.append(Problem(scope=labels, text=text, repaired=repair))
    if repair and counters_lag:
        with core.database.writing(labels) as transaction:
            for name, value in _lagging(transaction).items():
                setattr(transaction.state, name, value)
            for number, place in audit.threads_behind(transaction).items():
                threads.save(transaction, number, last_place=place)
    if repair and index_is_wrong:
        rebuilding.reindex(core, [labels], None)
    return problems


def _reads(transaction: Transaction, table: Table) -> bool:
    try:
        return all(is_readable(table, row) for row in audit.rows(transaction, table))
    except UNREADABLE:
        return False


def _lagging(transaction: Transaction) -> dict[str, int]:
    least = audit.least_counters(transaction).items()
    return {name: one for name, one in least if abs(one) > abs(getattr(transaction.state, name))}


def _damaged_memories(transaction: Transaction) -> Iterator[str]:
    yield from (f"{count:,} {what}." for what, count in audit.dangling(transaction).items())
    for kind in KINDS:
        yield from kind.problems(transaction)


def _index_matches(transaction: Transaction) -> bool:
    def summed(rows: Iterable[Mapping[Any, Any]]) -> int:
        """Hash rows so that their order does not matter, and none has to stay in RAM."""
        return sum(hash((*map(one.get, _COMPARED), one["terms"].tobytes())) for one in rows)

    documents, scope_salt = rebuilding.stored_documents(transaction), salt(transaction.key)
    wanted = (row for one in documents for row in passage_rows(one, scope_salt))
    try:
        stored = summed(audit.rows(transaction, schema.passages))
    except UNREADABLE:
        return False
    return stored == summed(wanted)


def is_readable(table: Table, row: Mapping[str, Any]) -> bool:
    try:
        for name in JSON_COLUMNS.get(table, ()):
            if row[name] is not None:
                json.loads(row[name])
        if table is schema.scopes:
            return key_of(paths.from_path(row["path"])).number == int(row["scope"])
        return table not in _KIND_OF or _KIND_OF[table].is_readable(table, row)
    except UNREADABLE:
        return False


def save(damaged: Path, core: Core) -> list[Problem]:
    incomplete = salvage(damaged, core.database, is_readable)
    with core.database.transaction(write=True) as connection:
        # The doctor runs next, and rebuilds the passages at once.
        for name in rebuilding.STEPS.keys() - {jobs.PASSAGES}:
            mark_for_rebuild(connection, name)
    texts = [
        f"Some rows of {table} could not be read. The other {saved:,} are saved."
        for table, saved in incomplete.items()
    ]
    if "threads" in incomplete:
        texts.append(f"A thread that lost its name is now called '{RECOVERED}' and a number.")
    with core.database.transaction(write=False) as connection:
        if "scopes" in incomplete and scopes.subtree(connection, (RECOVERED,)):
            texts.append(f"The scopes that lost their names are now under '{RECOVERED}'.")
    return [Problem(scope=None, text=text) for text in texts]


def concerns(core: Core, *, thorough: bool) -> dict[str, str]:
    """Describe what is amiss under "encoder", "passages" and "jobs", in words that anyone may see.

    A `thorough` check loads the database's own encoder, and its words may name files.
    """
    if thorough:
        core.encoding.afterwards.wait()
    with core.database.transaction(write=False) as connection:
        waiting, troubled, failed = surveys.backlog(connection)
        recorded = settings.read(connection, "encoder")
    found = {}
    # An encoder that a program passes in cannot be opened from anywhere else.
    can_open = thorough and (not recorded or recorded["reopens"])
    encoding = Encoding(core.database, None) if can_open else core.encoding
    if fault := _encoder_fault(encoding, thorough):
        found["encoder"] = fault
    if waiting:
        found["passages"] = (
            f"Passages that wait for the encoder, and are found only by their words: {waiting:,}. "
            "`afterword reindex --pending` encodes them."
        )
    if troubled:
        found["jobs"] = (
            f"Jobs that have failed: {troubled:,}, of which {failed:,} will not be tried again. "
            "`afterword jobs` shows why."
        )
    return found


def _encoder_fault(encoding: Encoding, thorough: bool) -> str | None:
    encoder = encoding.encoder
    if isinstance(encoder, OnnxEncoder) and not encoder.is_at_hand():
        name = f" {encoder.name}" if thorough else ""
        return (
            f"The encoder{name} is not on this machine, {_BY_WORDS} until it is. "
            "`afterword fetch-encoder` downloads it."
        )
    if thorough and encoder:
        try:
            encoder.fingerprint()
        except EncoderError as error:
            return f"{error}, {_BY_WORDS}."
    if encoding.has_failed_to_load:
        return f"The encoder cannot be loaded, {_BY_WORDS}. `afterword doctor` shows why."
    return None
