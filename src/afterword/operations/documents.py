"""Lists a scope's imported documents and files of notes, and deletes one as a whole."""

from collections import defaultdict
from pathlib import Path

from afterword.base import paths, validation
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError, NotFoundError
from afterword.kinds.facts import notes
from afterword.kinds.kind import Removal
from afterword.operations.removal import pending
from afterword.operations.removal.carrying_out import carry_out
from afterword.records import Document, Forgotten
from afterword.storage.rows import FactRow
from afterword.storage.transaction import Transaction


def listed(scope: ScopeHandle) -> list[Document]:
    with scope.reading() as transaction:
        return [
            Document(
                name=Path(file).name,
                file=file,
                sections=len(active),
                at=max(row.at for row in active).astimezone(transaction.zone),
            )
            for file, rows in sorted(_by_file(transaction).items())
            if (active := [row for row in rows if row.state == "active"])
        ]


def delete(scope: ScopeHandle, name: str) -> Forgotten:
    core = scope.core
    with core.database.removing(scope.labels, scope.also) as transaction:
        scope.require_precondition(transaction.connection)
        files = _by_file(transaction)
        removal = Removal((), {"facts": files[_file(scope, name, files)]}, may_return=True)
        counts = carry_out(core.database, transaction, removal)
        pending.add_scrub(core, transaction.connection)
    pending.clean_up(core)
    return Forgotten(facts=counts["facts"])


def _by_file(transaction: Transaction) -> dict[str, list[FactRow]]:
    found = defaultdict(list)
    for row, file, _ in notes.stored(transaction):
        found[file].append(row)
    return found


def _file(scope: ScopeHandle, name: str, files: dict[str, list[FactRow]]) -> str:
    path = Path(validation.text(name, "A document's name"))
    if "\0" in name:
        raise InvalidInputError("A document's name cannot hold a NUL character.")
    named = [one for one in files if one == name] or [
        one for one in files if one.endswith(f"/{path.as_posix()}") or Path(one) == path.resolve()
    ]
    if not named:
        raise NotFoundError(f"There is no document {name!r} in {paths.describe(scope.labels)}.")
    if len(named) > 1:
        raise InvalidInputError(f"{name!r} could be {' or '.join(named[:5])}. Give its whole path.")
    return named[0]
