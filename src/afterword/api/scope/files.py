"""The methods of `Scope` that import and export files."""

import os
from collections.abc import Sequence
from typing import IO, Literal
from zoneinfo import ZoneInfo

from afterword.base import validation
from afterword.base.observing import observed
from afterword.core import Progress, ScopeHandle
from afterword.operations import documents
from afterword.operations.transfer import checking, exporting, importing
from afterword.records import Document, Forgotten, Imported

File = str | os.PathLike[str] | IO[bytes]


@observed("scope")
class FileMethods:
    _scope: ScopeHandle

    def import_file(
        self,
        file: File | Sequence[File],
        *,
        thread: str | None = None,
        encoding: str | None = None,
        date_order: Literal["dmy", "mdy"] | None = None,
        timezone: str | ZoneInfo | None = None,
        by_project: bool = False,
        progress: Progress | None = None,
    ) -> Imported:
        """Import chats, facts, notes or documents, or restore an export.

        Every file is checked before anything is written, and a second run adds nothing.

        Args:
            file: The path of a file, a folder or a ZIP archive, a file that is open for reading
                bytes, or a list of these. A file's content tells its format.
            thread: The thread for messages that name none; by default, the file's name.
            encoding: The text's encoding. It is needed unless that is UTF-8, UTF-16 or UTF-32.
            date_order: How to read a date such as 03/04/2027, if the file does not show it: `"dmy"`
                or `"mdy"`.
            timezone: A zone for the scope, in which times with no offset are read. It is stored
                only if the file is accepted.
            by_project: Put each of Claude Code's transcripts in its project's scope, below this
                one, as a coding agent's hooks do.
            progress: Called with the name of a stage, how much of it is done and its total.

        Raises:
            InvalidInputError: A file cannot be read or has a fault. Nothing is imported.
            MissingExtraError: A transcript needs the `secrets` extra, or a PDF, Word or HTML file
                the `documents` extra.
        """
        zone = None if timezone is None else validation.timezone(timezone).key
        options = checking.Options(thread, encoding, date_order, progress, zone, bool(by_project))
        return importing.import_files(self._scope, file, options)

    def documents(self) -> list[Document]:
        """List the documents and files of notes that were imported into this scope, by path."""
        return documents.listed(self._scope)

    def delete_document(self, document: str | os.PathLike[str] | Document) -> Forgotten:
        """Remove all the facts of one imported file, with their versions.

        Unlike forgotten facts, they return if the file is imported again.

        Args:
            document: A record from `documents`, or the file's path or name.

        Raises:
            NotFoundError: This scope has no such document.
            InvalidInputError: Several documents have that name.
        """
        given = document.file if isinstance(document, Document) else document
        file = os.fspath(given) if isinstance(given, os.PathLike) else given
        return documents.delete(self._scope, file)

    def export(
        self,
        file: str | os.PathLike[str] | IO[str],
        *,
        format: Literal["jsonl", "markdown"] | None = None,
        progress: Progress | None = None,
    ) -> int:
        """Write one snapshot of this scope and its descendants.

        Args:
            file: A path, or a file that is open for writing text.
            format: `"jsonl"`, which `import_file` restores whole, or `"markdown"`, for a person to
                read. By default it is Markdown only for a path that ends in `.md`.
            progress: Called with the name of a stage, how much of it is done and its total.

        Returns:
            The number of records written.

        Raises:
            InvalidInputError: The path is that of a database.
            StorageError: The file cannot be written.
        """
        return exporting.export(self._scope, file, format, progress)
