"""Erases a scope and its descendants: at once for every reader, and then row by row."""

from contextlib import suppress

from afterword.base import paths
from afterword.base.paths import Labels
from afterword.core import Core, ScopeHandle
from afterword.jobs.queue import SupersededError
from afterword.kinds.registry import COUNTED
from afterword.kinds.store import writing
from afterword.operations.removal import pending, replies
from afterword.operations.removal.carrying_out import log
from afterword.operations.runs import proposals
from afterword.records import Forgotten
from afterword.storage.rows import PendingRemovalRow
from afterword.storage.tables import episodes, erasing, graphs, items, removals, transcripts


def erase(scope: ScopeHandle) -> Forgotten:
    core, labels = scope.core, scope.labels
    with core.database.transaction(write=True) as connection:
        if not erasing.lock(connection, labels) and not items.any_written_by(connection, labels):
            return Forgotten()
        scope.require_precondition(connection)
        counts = {
            kind.name: erasing.count(connection, labels, next(iter(kind.tables)))
            for kind in COUNTED
        }
        held = list(erasing.held_elsewhere(connection, labels))
        owned = graphs.names_within(connection, labels, owned=True)
        subjects = [*map(removals.graph_thread, owned), *replies.subjects(connection, labels)]
        copied = transcripts.markers_within(connection, labels)
        teams = episodes.teams_within(connection, labels)
        erasing.hide(connection, labels)
        # Left alone, these would go on in whatever takes the scope's names next.
        inside = [
            row.id
            for row in removals.pending(connection)
            if row.path is not None and paths.contains(labels, paths.from_path(row.path))
        ]
        removals.remove_pending(connection, inside)
        row = pending.add(connection, "erase")
        log(core.database, connection, [removals.whole_scope(labels), *subjects], ())
        removals.record_histories(connection, held)
        counts["items"] += items.disown(connection, labels)
        removals.keep(connection, labels, copied)
    finish(core, row, labels)
    for team in teams:
        proposals.retire(core, paths.from_path(team))
    pending.clean_up(core)
    return Forgotten(**counts)  # type: ignore[arg-type]


def finish(core: Core, row: PendingRemovalRow, labels: Labels = ()) -> None:
    """Delete the hidden scopes at or below `labels`, and what their runs stored elsewhere."""
    with core.database.transaction(write=False) as connection:
        holders = items.holding_disowned(connection)
    for holder in holders:
        with suppress(SupersededError), core.database.removing(holder) as transaction:
            if not (gone := items.disowned(transaction)):
                raise SupersededError
            for item in gone:
                writing.remove(transaction, item)
    while True:
        with core.database.transaction(write=True) as connection:
            if not erasing.delete_batch(connection, labels):
                pending.close(core, connection, row)
                return
            removals.change_pending(connection, row)
        core.database.give_way()
