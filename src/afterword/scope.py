"""One user's, team's or agent's memory."""

import os
from collections.abc import Iterable, Mapping
from datetime import tzinfo
from typing import IO, Any, Literal

from afterword import checks, paths, removal
from afterword.checks import When
from afterword.core import Core, Progress
from afterword.errors import InvalidInputError
from afterword.facts import book
from afterword.filters import MetadataFilter
from afterword.paths import Labels
from afterword.recall import request
from afterword.recall.search import Searcher
from afterword.records import (
    Fact,
    Forgotten,
    Hit,
    Imported,
    Kind,
    Message,
    Recalled,
    Stats,
    ThreadInfo,
)
from afterword.storage import scopes, settings
from afterword.thread import Thread
from afterword.threads import log
from afterword.transfer import exporting, importing


class Scope:
    """The memories under one path of labels, from `Memory.scope`.

    It reads its own memories and its ancestors' facts, and writes only its own.
    """

    def __init__(self, core: Core, labels: Labels, also: tuple[Labels, ...] = ()) -> None:
        self._core = core
        self._labels = labels
        self._also = also

    def __repr__(self) -> str:
        return f"<Scope {self.path!r}>"

    @property
    def labels(self) -> tuple[str, ...]:
        return self._labels

    @property
    def path(self) -> str:
        """The labels as the command line takes them: percent-encoded and joined by slashes."""
        return paths.to_path(self._labels)

    @property
    def timezone(self) -> tzinfo:
        """The zone stored for this scope or its nearest ancestor, and otherwise UTC."""
        with self._core.database.reading(self._labels) as transaction:
            return transaction.zone

    def thread(self, name: str) -> Thread:
        return Thread(self._core, self._labels, name)

    def threads(self) -> list[ThreadInfo]:
        """This scope's threads, in order of creation."""
        with self._core.database.reading(self._labels) as transaction:
            return log.listing(transaction)

    def remember(
        self, text: str, *, at: When | None = None, metadata: Mapping[str, Any] | None = None
    ) -> Fact:
        """Keep a fact. Saying the same again returns the fact that is already kept."""
        statement = book.Statement(
            checks.text(text, "A fact"),
            None if at is None else checks.moment(at, "`at`"),
            checks.metadata(metadata),
        )
        with self._core.writing(self._labels, self._also) as transaction:
            return book.remember(transaction, statement)[0]

    def facts(self, *, metadata: Mapping[str, Any] | None = None) -> list[Fact]:
        """This scope's facts and then those it inherits, each in order of arrival."""
        wanted = None if metadata is None else MetadataFilter(metadata)
        with self._core.database.reading(self._labels, self._also) as transaction:
            return book.listing(transaction, wanted)

    def recall(
        self,
        question: str,
        *,
        limit: int = 10,
        budget: int | None = None,
        at: When | None = None,
        kind: Kind | Iterable[Kind] | None = None,
        thread: str | Iterable[str] | None = None,
        since: When | None = None,
        until: When | None = None,
        metadata: Mapping[str, Any] | None = None,
        floor: bool = True,
        explain: bool = False,
    ) -> Recalled:
        """The memories that best answer a question: at most `limit`, within `budget` tokens.

        `at` is when the question is asked, and anchors words such as "last week". `kind`,
        `thread`, `since`, `until` and `metadata` narrow the search. With `floor`, memories that
        show no sign of being relevant are left out.
        """
        wanted = request.Request(
            question=checks.text(question, "The question"),
            limit=checks.count(limit, "`limit`"),
            budget=None if budget is None else checks.count(budget, "`budget`"),
            kinds=request.kinds(kind),
            threads=request.threads(thread),
            metadata=None if metadata is None else MetadataFilter(metadata),
            floor=floor,
            explain=explain,
            at=at,
            since=since,
            until=until,
        )
        core = self._core
        searcher = Searcher(core.database, core.encoding, core.count_tokens)
        return searcher.recall(self._labels, self._also, wanted)

    def forget(self, *memories: str | Fact | Message | Hit, thread: str | None = None) -> Forgotten:
        """Remove facts or messages for good, all or none.

        `thread` is needed only for a message's id that several threads use.
        """
        if not memories:
            raise InvalidInputError("Name at least one memory to forget.")
        targets = [removal.target(memory, thread) for memory in memories]
        with self._core.removing(self._labels, self._also) as transaction:
            return removal.forget(transaction, targets)

    def import_file(
        self,
        file: str | os.PathLike[str] | IO[bytes],
        *,
        thread: str | None = None,
        encoding: str | None = None,
        date_order: Literal["dmy", "mdy"] | None = None,
        progress: Progress | None = None,
    ) -> Imported:
        """Import chats or facts from JSON, JSON Lines or CSV, or restore an export.

        The whole file is checked before anything is written, and a second run adds nothing.
        `thread` takes the messages that name no thread; by default it is the file's name.
        """
        options = importing.Options(thread, encoding, date_order, progress)
        return importing.import_file(self._core, self._labels, file, options)

    def export(
        self, file: str | os.PathLike[str] | IO[str], *, progress: Progress | None = None
    ) -> int:
        """Write this scope and its descendants as JSON Lines. Returns the number of records."""
        return exporting.export(self._core.database, self._labels, file, progress)

    def stats(self) -> Stats:
        database = self._core.database
        with database.transaction(write=False) as connection:
            encoder = settings.read(connection, "encoder")
            return Stats(
                **scopes.counts(connection, self._labels),
                encoder=encoder and encoder["name"],
                bytes=database.size(connection),
            )
