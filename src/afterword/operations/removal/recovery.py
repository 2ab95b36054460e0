"""Finishes the removals that a crash interrupted."""

from afterword.core import Core
from afterword.operations.removal import erasing, pending, pruning
from afterword.storage.tables import removals


def finish(core: Core, *, only_abandoned: bool = True) -> None:
    """Finish pending removals. Deferred scrubs are left."""
    with core.database.transaction(write=False) as connection:
        rows = [row for row in removals.pending(connection) if row.step != "deferred"]
    rows = [row for row in rows if not only_abandoned or pending.is_abandoned(row)]
    for row in rows:
        if row.step == "erase":
            erasing.finish(core, row)
        elif row.step == "prune":
            pruning.finish_pruning(core, row)
        elif row.step == "delete":
            pruning.finish_deleting(core, row)
    if rows:
        pending.clean_up(core)
