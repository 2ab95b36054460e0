"""Writes an export: the lossless format that docs/reference/files.md describes, or Markdown."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from afterword.base import paths, validation
from afterword.base.files import whole_file
from afterword.base.paths import Labels
from afterword.base.serialization import json_text
from afterword.core import Progress, ScopeHandle
from afterword.errors import InvalidInputError, StorageError
from afterword.kinds.kind import Record
from afterword.kinds.registry import KINDS
from afterword.operations.transfer import markdown_export, sections
from afterword.storage.database import Database
from afterword.storage.tables import markers, scopes
from afterword.storage.transaction import Transaction, open_scope

VERSION = 1


def export(scope: ScopeHandle, file: object, format: object, progress: Progress | None) -> int:
    if format is None:
        suffix = Path(file).suffix.lower() if isinstance(file, str | os.PathLike) else ""
        format = "markdown" if suffix in sections.MARKDOWN_SUFFIXES else "jsonl"
    validation.one_of(format, ("jsonl", "markdown"), "format")
    return (_as_markdown if format == "markdown" else _as_records)(scope, file, progress)


def _as_markdown(scope: ScopeHandle, file: object, progress: Progress | None) -> int:
    database, written = scope.core.database, 0
    with _output(database, file) as output, database.transaction(write=False) as connection:
        every = scopes.subtree(connection, scope.labels) or [scope.labels]
        for place, inner in enumerate(every, 1):
            for text, memories in markdown_export.blocks(open_scope(connection, inner)):
                output.write(f"{text}\n\n")
                written += memories
            if progress:
                progress("exporting", place, len(every))
    return written


def _as_records(scope: ScopeHandle, file: object, progress: Progress | None) -> int:
    database, labels = scope.core.database, scope.labels
    with _output(database, file) as output, database.transaction(write=False) as connection:
        counts = scopes.counts(connection, labels)
        total = sum(counts[name] for name in ("scopes", "threads", "messages", "facts", "episodes"))
        output.write(json_text({"afterword": VERSION, "scope": paths.to_path(labels)}) + "\n")
        written = 0
        for inner in scopes.subtree(connection, labels):
            for record in _records(open_scope(connection, inner), labels):
                present = {
                    key: value for key, value in record.items() if value not in (None, {}, [])
                }
                output.write(json_text(present) + "\n")
                written += 1
                if progress and not written % 500:
                    progress("exporting", written, max(written, total))
        output.write(json_text({"type": "end", "records": written}) + "\n")
    return written


@contextmanager
def _output(database: Database, file: Any) -> Iterator[IO[str]]:
    """Open the export's target. A file at that path is replaced only once the export is whole."""
    if not isinstance(file, str | os.PathLike):
        if not hasattr(file, "write") or isinstance(file, io.BufferedIOBase | io.RawIOBase):
            raise InvalidInputError("Give a path, or a file that is open for writing text.")
        yield file
        return
    path = Path(file).expanduser().resolve()
    if database.owns_file(path):
        raise InvalidInputError(f"{path} is the database itself. Export to another file.")
    try:
        if path.exists() and not path.is_file():
            with path.open("w", encoding="utf-8") as device:
                yield device
            return
        if path.exists() and _is_database(path):
            raise InvalidInputError(f"{path} is a database, and stays. Export to another file.")
        with (
            whole_file(path) as partial,
            partial.open("w", encoding="utf-8", newline="\n") as output,
        ):
            yield output
    except OSError as error:
        raise StorageError(f"{path} cannot be written: {error.strerror or error}.") from error


def _is_database(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def _records(transaction: Transaction, top: Labels) -> Iterator[Record]:
    zone = transaction.state.timezone
    # A zone that is inherited from outside the export would otherwise be lost.
    owner = next((one for one in transaction.visible() if one.state.timezone), None)
    if owner and not paths.contains(top, owner.key.labels):
        zone = owner.state.timezone
    yield {
        "type": "scope",
        "scope": transaction.key.path,
        "timezone": zone,
        "learning": json.loads(transaction.state.learning or "{}"),
    }
    for marker in markers.every(transaction):
        yield {"type": "forgotten", "marker": marker.hex()}
    for kind in KINDS:
        yield from kind.export(transaction)
