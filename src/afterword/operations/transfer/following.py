"""Keeps imported facts in step with the notes and rows that they came from.

A fact follows its source only when the source has changed since the last import. So a correction
that was made here stands until then.
"""

import hashlib
import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any

from afterword.base import validation
from afterword.kinds.facts import remembering, versions
from afterword.kinds.facts.kind import NOTE, markers_of_note
from afterword.kinds.facts.remembering import NewFact
from afterword.kinds.facts.versions import Cause, Step
from afterword.kinds.kind import Tally
from afterword.operations.transfer.parsed import ParsedFolder, ParsedNotes
from afterword.storage.rows import FactChangeRow, FactRow
from afterword.storage.tables import facts, markers
from afterword.storage.transaction import Transaction

_IMPORT = Cause("import")
# The notes that are stored, by file and heading.
_Stored = Mapping[str, Mapping[str, FactRow]]


def store_row(transaction: Transaction, new: NewFact, tally: Tally) -> None:
    if row := facts.by_id(transaction, new.id):
        at = validation.moment_or_now(new.at, transaction.zone)
        end = validation.optional_moment(new.valid_until, "The expiry", transaction.zone)
        # An older file must not undo what a newer one brought.
        wanted = {"text": new.text, "valid_until": end} if at >= row.at else {}
        _follow(transaction, row, wanted, at, tally)
    elif markers.present(transaction, [markers.marker(new.id)]):
        tally.count_forgotten()
    else:
        is_new = not remembering.is_known(transaction, new)
        tally.count("facts", is_new and remembering.remember(transaction, new, _IMPORT)[1])


def store_notes(
    transaction: Transaction, batch: Sequence[ParsedNotes | ParsedFolder], tally: Tally
) -> None:
    stored: defaultdict[str, dict[str, FactRow]] = defaultdict(dict)
    for row, file, heading in _notes(facts.with_metadata(transaction, NOTE, 2**31)):
        stored[file][heading] = row
    earlier = _Earlier(transaction, stored, [one for one in batch if isinstance(one, ParsedNotes)])
    for one in batch:
        if isinstance(one, ParsedNotes):
            own = stored.pop(one.file, {})
            for heading, text in one.sections.items():
                if heading not in own:
                    _add(transaction, one.file, heading, text, earlier, tally)
                elif _would_bring_back(transaction, own[heading], heading, text):
                    tally.count_forgotten()
                else:
                    _follow(transaction, own.pop(heading), {"text": text}, datetime.now(UTC), tally)
            gone = [row.serial for row in own.values()]
        else:
            deleted = (file for file in stored if file.startswith(f"{one.path}/"))
            gone = [
                row.serial
                for file in deleted
                if file not in one.files and not Path(file).exists()
                for row in stored[file].values()
            ]
        # They are read again, because a file that was moved has taken its notes along.
        for row, file, _ in _notes(facts.by_serials(transaction, gone)):
            is_moved = isinstance(one, ParsedFolder) and file in one.files
            if row.state == "active" and not is_moved:
                versions.apply(transaction, row, Step("retire", {"state": "retired"}), _IMPORT)
                tally.retired += 1


def _notes(rows: Sequence[FactRow]) -> Iterator[tuple[FactRow, str, str]]:
    for row in rows:
        metadata = validation.loaded_metadata(row.metadata)
        if metadata.get("source") == "markdown" and {"file", "heading"} <= metadata.keys():
            yield row, str(metadata["file"]), str(metadata["heading"])


class _Earlier:
    """Finds what earlier imports made of a note whose file was since moved or copied."""

    def __init__(
        self, transaction: Transaction, stored: _Stored, files: Sequence[ParsedNotes]
    ) -> None:
        # The file and fact of each text that was imported last, though it may be corrected by now.
        self._twins: dict[bytes, tuple[str, FactRow]] = {}
        self._retired: dict[tuple[str, str], FactRow] = {}
        self._moves: dict[PurePosixPath, PurePosixPath] = {}
        if any(one.sections.keys() - stored.get(one.file, {}).keys() for one in files):
            self._find_twins(transaction, stored)
            self._find_moves(files)

    def _find_twins(self, transaction: Transaction, stored: _Stored) -> None:
        own = {
            row.serial: (row, file, heading)
            for file, rows in stored.items()
            for heading, row in rows.items()
        }
        for serial, changes in groupby(facts.changes(transaction, own), lambda one: one.serial):
            imported, is_retired_by_import = _last_import(changes)
            if "text" in imported and not is_retired_by_import:
                row, file, heading = own[serial]
                self._twins[versions.digest(imported["text"])] = file, row
                if row.state == "retired":
                    self._retired[file, heading] = row

    def _find_moves(self, files: Sequence[ParsedNotes]) -> None:
        """Take a file or a folder to come from another if half of its notes were there."""
        sizes, shared = Counter[PurePosixPath](), Counter[tuple[PurePosixPath, PurePosixPath]]()
        for one in files:
            path = PurePosixPath(one.file)
            sizes.update(dict.fromkeys((path, *path.parents), len(one.sections)))
            for twin in filter(None, map(self.twin, one.sections.values())):
                new, old = path, PurePosixPath(twin[0])
                while new != old:
                    shared[new, old] += 1
                    if new.name != old.name or not new.name:
                        break
                    new, old = new.parent, old.parent
        for (new, old), count in shared.most_common():
            if count * 2 >= sizes[new]:
                self._moves.setdefault(new, old)

    def twin(self, text: str) -> tuple[str, FactRow] | None:
        return self._twins.get(versions.digest(text))

    def path_of(self, file: str) -> str:
        path = PurePosixPath(file)
        moved = next((one for one in (path, *path.parents) if one in self._moves), None)
        return str(self._moves[moved] / path.relative_to(moved)) if moved else file

    def retired(self, file: str, heading: str) -> tuple[str, FactRow] | None:
        """Return the note that stood under this heading before the move, if a caller retired it."""
        row = self._retired.get((old := self.path_of(file), heading))
        return (old, row) if row else None


def _id(file: str, heading: str) -> str:
    return hashlib.sha256(ascii([file, heading]).encode()).hexdigest()[:16]


def _add(
    transaction: Transaction, file: str, heading: str, text: str, earlier: _Earlier, tally: Tally
) -> None:
    id, digest = _id(file, heading), versions.digest(text)
    places = map(markers.marker, {id, _id(earlier.path_of(file), heading)})
    # A note that is here may share its words with a forgotten one, and must still follow its file.
    words = [markers.of_note(digest)] if earlier.twin(text) else markers_of_note(heading, text)
    if markers.present(transaction, [*places, *words]):
        # It stays out of this file too, even once its section is edited.
        markers.add(transaction, [markers.marker(id)])
        return tally.count_forgotten()
    metadata = validation.metadata({"source": "markdown", "file": file, "heading": heading})
    if found := earlier.twin(text) or earlier.retired(file, heading):
        # It is read again, because this import may have changed or moved it.
        for row, old, _ in _notes(facts.by_serials(transaction, [found[1].serial])):
            if old != file and Path(old).is_absolute() and _is_gone(Path(old)):
                versions.apply(transaction, row, Step("edit", {"metadata": metadata}), _IMPORT)
            imported, is_dropped = _last_import(facts.changes(transaction, [row.serial]))
            if not is_dropped and (
                row.state == "retired" or versions.digest(imported["text"]) == digest
            ):
                return tally.count("facts", is_new=False)
    if any(row.state == "active" for row in facts.by_digest(transaction, digest)):
        return tally.count("facts", is_new=False)
    id = secrets.token_hex(8) if facts.by_id(transaction, id) else id
    new = NewFact(text=text, metadata=metadata, read_dates=False, id=id)
    return tally.count("facts", remembering.remember(transaction, new, _IMPORT)[1])


def _would_bring_back(transaction: Transaction, row: FactRow, heading: str, text: str) -> bool:
    """Whether the words of a forgotten note have moved under the heading of this one."""
    if text == row.text or not markers.present(transaction, markers_of_note(heading, text)):
        return False
    return bool(_last_import(facts.changes(transaction, [row.serial]))[0].get("text") != text)


def _is_gone(file: Path) -> bool:
    """Whether a file no longer exists. One inside an archive counts as long as that does."""
    return not any(one.is_file() for one in (file, *file.parents))


def _last_import(changes: Iterable[FactChangeRow]) -> tuple[dict[str, Any], bool]:
    """Return the fields as imports last set them, and whether an import has retired the fact."""
    imported: dict[str, Any] = {}
    is_retired_by_import = False
    for change in changes:
        fields = versions.load_fields(change.fields)
        imported |= fields if change.actor == _IMPORT.by else {}
        if "state" in fields:
            is_retired_by_import = change.actor == _IMPORT.by and fields["state"] == "retired"
    return imported, is_retired_by_import


def _follow(
    transaction: Transaction, row: FactRow, wanted: dict[str, Any], at: datetime, tally: Tally
) -> None:
    imported, is_retired_by_import = _last_import(facts.changes(transaction, [row.serial]))
    news = {name: value for name, value in wanted.items() if imported.get(name) != value}
    news |= {"state": "active"} if is_retired_by_import else {}
    if news:
        said_at = None if at in row.said else at
        versions.apply(transaction, row, Step("edit", news, said_at), _IMPORT)
    tally.revised += bool(news)
    tally.present += not news
