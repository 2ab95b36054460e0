"""Takes a removal to the tool results of other scopes, which quote what they inherit or read."""

from collections.abc import Iterable
from contextlib import suppress

from afterword.base import paths
from afterword.base.paths import Labels
from afterword.core import Core, ScopeHandle
from afterword.jobs.queue import SupersededError
from afterword.kinds.threads import quoting, working_history
from afterword.storage.tables import borrowings, graphs, removals, threads


def note(scope: ScopeHandle, quoted: Iterable[Labels]) -> None:
    """Record that a tool result of this scope is about to quote these."""
    others = set(quoted) - {scope.labels}
    wanted = {removals.whole_scope(one) for labels in others for one in paths.lineage(labels)}
    if not (wanted := wanted | set(map(removals.anything_in, others))):
        return
    with scope.reading() as transaction:
        if wanted <= borrowings.lenders(transaction):
            return
    with scope.writing() as transaction:
        borrowings.add(transaction, wanted)


def blank(core: Core) -> None:
    """Blank the tool results of every scope that quotes one which has had a removal."""
    with core.database.transaction(write=False) as connection:
        due = borrowings.due(connection)
    for labels in due:
        with suppress(SupersededError), core.database.removing(labels) as transaction:
            if not borrowings.clear(transaction):
                raise SupersededError  # The rollback keeps an erased scope from coming back.
            for thread in threads.quoting(transaction):
                quoting.blank_before(transaction, thread)
            working_history.undo_compactions(transaction)
            graphs.lock_all(transaction.connection, labels, descendants=False)
            graphs.blank_recalled(transaction.connection, labels, descendants=False)
