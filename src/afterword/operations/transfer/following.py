"""Keeps imported facts in step with the notes and rows that they came from.

A fact follows its source only when the source has changed since the last import. So a correction
that was made here stands until then.
"""

import hashlib
import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any

from afterword.base import validation
from afterword.kinds.facts import notes, remembering, versions
from afterword.kinds.facts.notes import body_of, markers_of_note, of_files, untitled
from afterword.kinds.facts.remembering import NewFact
from afterword.kinds.facts.versions import Cause, Step
from afterword.kinds.kind import Tally
from afterword.operations.transfer.parsed import ParsedFolder, ParsedNotes
from afterword.storage.rows import FactChangeRow, FactRow
from afterword.storage.tables import facts, markers
from afterword.storage.transaction import Transaction

_IMPORT = Cause("import")
# A section that more files than this have is a template's.
_MOST_SAYERS = 20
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
    for row, file, heading in notes.stored(transaction):
        stored[file][heading] = row
    earlier = _Earlier(transaction, stored, [one for one in batch if isinstance(one, ParsedNotes)])
    folders = tuple(f"{one.path}/" for one in batch if isinstance(one, ParsedFolder))
    for one in batch:
        if isinstance(one, ParsedNotes):
            old = one.file if one.file in stored else earlier.moved_from(one, folders)
            own = stored.pop(old, {})
            one = _without_forgotten(transaction, one, tally) if one.source == "document" else one
            for heading, (text, _) in one.sections.items():
                if heading not in own:
                    _add(transaction, one, heading, earlier, tally)
                elif _would_bring_back(transaction, own[heading], heading, text):
                    tally.count_forgotten()
                else:
                    wanted = {"text": text, "metadata": _metadata(one, heading)}
                    now = datetime.now(UTC)
                    _follow(transaction, own.pop(heading), wanted, now, tally, heading)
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
        for row, file, _ in of_files(facts.by_serials(transaction, gone)):
            is_moved = isinstance(one, ParsedFolder) and file in one.files
            if row.state == "active" and not is_moved:
                versions.apply(transaction, row, Step("retire", {"state": "retired"}), _IMPORT)
                tally.retired += 1


def _without_forgotten(
    transaction: Transaction, document: ParsedNotes, tally: Tally
) -> ParsedNotes:
    each = {
        heading: list(notes.sentences_of(heading, one.text))
        for heading, one in document.sections.items()
    }
    gone = markers.present(transaction, {marker for some in each.values() for _, marker in some})
    kept = {}
    for heading, note in document.sections.items():
        if body := "".join(words for words, marker in each[heading] if marker not in gone).strip():
            opening = note.text.removesuffix(body_of(heading, note.text))
            kept[heading] = note._replace(text=opening + body)
    tally.count_forgotten(len(each) - len(kept))
    return replace(document, sections=kept if gone else document.sections)


def _metadata(file: ParsedNotes, heading: str) -> str | None:
    pages = dict(zip(("page", "last_page"), file.sections[heading].pages, strict=False))
    return validation.metadata(
        {"source": file.source, "file": file.file, "heading": heading, **pages}
    )


class _Earlier:
    """Finds what earlier imports made of a note whose file was since moved or copied."""

    def __init__(
        self, transaction: Transaction, stored: _Stored, files: Sequence[ParsedNotes]
    ) -> None:
        # The file and fact of each text that was imported last, though it may be corrected by now.
        self._twins: dict[bytes, tuple[str, FactRow]] = {}
        self._retired: dict[tuple[str, str], FactRow] = {}
        self._moves: dict[PurePosixPath, PurePosixPath] = {}
        # What each file said that is gone from the disk, and which of them said each thing.
        self._gone: dict[str, set[str]] = {}
        self._sayers: defaultdict[str, list[str]] = defaultdict(list)
        if any(one.sections.keys() - stored.get(one.file, {}).keys() for one in files):
            self._find_twins(transaction, stored)
            self._find_moves(files)

    def _find_twins(self, transaction: Transaction, stored: _Stored) -> None:
        own = {
            row.serial: (row, file, heading)
            for file, rows in stored.items()
            for heading, row in rows.items()
        }
        self._gone = {
            file: set() for file in stored if Path(file).is_absolute() and _is_gone(Path(file))
        }
        for serial, changes in groupby(facts.changes(transaction, own), lambda one: one.serial):
            imported, is_retired_by_import = _last_import(changes)
            if "text" in imported and not is_retired_by_import:
                row, file, heading = own[serial]
                if file in self._gone:
                    self._gone[file].add(body := body_of(heading, imported["text"]))
                    self._sayers[body].append(file)
                if notes.DOCUMENT not in (row.metadata or ""):
                    self._twins[versions.digest(imported["text"])] = file, row
                if row.state == "retired":
                    self._retired[file, heading] = row

    def moved_from(self, new: ParsedNotes, folders: tuple[str, ...]) -> str:
        """Return the path that a file had: one that is gone, and had half of its sections.

        Two models' manuals have that much in common. So a file with another name must say just the
        same, unless the old one lay in a folder that is being imported, and would be retired.
        """
        said = {body_of(heading, one.text) for heading, one in new.sections.items()}
        sayers = Counter(file for body in said for file in self._sayers[body][:_MOST_SAYERS])
        for old, _ in sayers.most_common():
            was = self._gone.get(old, set())
            is_near = Path(old).name == Path(new.file).name or old.startswith(folders)
            # A few words, such as a birthday, may be the same by chance.
            is_telling = sum(map(len, was & said)) >= markers.TELLING_LENGTH
            if is_telling and (was == said or (is_near and 2 * len(was & said) >= len(was))):
                del self._gone[old]
                self._moves[PurePosixPath(new.file)] = PurePosixPath(old)
                return old
        return new.file

    def _find_moves(self, files: Sequence[ParsedNotes]) -> None:
        """Take a file or a folder to come from another if half of its notes were there."""
        sizes, shared = Counter[PurePosixPath](), Counter[tuple[PurePosixPath, PurePosixPath]]()
        for one in files:
            path = PurePosixPath(one.file)
            sizes.update(dict.fromkeys((path, *path.parents), len(one.sections)))
            for twin in filter(None, (self.twin(text) for text, _ in one.sections.values())):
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
    transaction: Transaction, parsed: ParsedNotes, heading: str, earlier: _Earlier, tally: Tally
) -> None:
    file, text = parsed.file, parsed.sections[heading].text
    id, digest = _id(file, heading), versions.digest(text)
    places = map(markers.marker, {id, _id(earlier.path_of(file), heading)})
    # A note that is here may share its words with a forgotten one, and must still follow its file.
    words = [markers.of_note(digest)] if earlier.twin(text) else markers_of_note(heading, text)
    known = markers.present(transaction, [*places, *words])
    if known and parsed.source != "document":
        # It stays out of this file too, even once its section is edited.
        markers.add(transaction, [markers.marker(id)])
        return tally.count_forgotten()
    # A document has all of its pieces, so that deleting an older edition takes none of them.
    metadata, shares = _metadata(parsed, heading), parsed.source != "document"
    if shares and (found := earlier.twin(text) or earlier.retired(file, heading)):
        # It is read again, because this import may have changed or moved it.
        for row, old, _ in of_files(facts.by_serials(transaction, [found[1].serial])):
            if old != file and Path(old).is_absolute() and _is_gone(Path(old)):
                versions.apply(transaction, row, Step("edit", {"metadata": metadata}), _IMPORT)
            imported, is_dropped = _last_import(facts.changes(transaction, [row.serial]))
            if not is_dropped and (
                row.state == "retired" or versions.digest(imported["text"]) == digest
            ):
                return tally.count("facts", is_new=False)
    if shares and any(row.state == "active" for row in facts.by_digest(transaction, digest)):
        return tally.count("facts", is_new=False)
    id = secrets.token_hex(8) if known or facts.by_id(transaction, id) else id
    new = NewFact(text=text, metadata=metadata, read_dates=False, id=id)
    _, is_new = remembering.remember(transaction, new, _IMPORT, may_confirm=shares)
    return tally.count("facts", is_new)


def _would_bring_back(transaction: Transaction, row: FactRow, heading: str, text: str) -> bool:
    """Whether the words of a forgotten note have moved under the heading of this one."""
    if text == row.text or not markers.present(transaction, markers_of_note(heading, text)):
        return False
    imported = _last_import(facts.changes(transaction, [row.serial]))[0].get("text", "")
    return untitled(heading, imported) != untitled(heading, text)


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
    transaction: Transaction,
    row: FactRow,
    wanted: dict[str, Any],
    at: datetime,
    tally: Tally,
    heading: str = "",
) -> None:
    imported, is_retired_by_import = _last_import(facts.changes(transaction, [row.serial]))
    news = {name: value for name, value in wanted.items() if imported.get(name) != value}
    last = imported.get("text", "")
    # A new title is no change to the section, and must not undo a correction.
    is_corrected = heading and row.text != last
    if is_corrected and untitled(heading, last) == untitled(heading, wanted["text"]):
        news.pop("text", None)
    news |= {"state": "active"} if is_retired_by_import else {}
    if news:
        said_at = None if at in row.said or news.keys() == {"metadata"} else at
        versions.apply(transaction, row, Step("edit", news, said_at), _IMPORT)
    tally.revised += (is_revised := bool(news.keys() - {"metadata"}))
    tally.present += not is_revised
