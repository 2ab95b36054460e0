"""The parts that a Memory shares with its scopes, and the handle by which code names a scope."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar, cast

from sqlalchemy import Connection

from afterword.base import masking, observing
from afterword.base.paths import Labels
from afterword.errors import ModelError
from afterword.jobs.queue import Schedule, SupersededError
from afterword.models.chat import ChatModel, Meter
from afterword.recall.encoding import Encoding
from afterword.recall.packing import TokenCounter
from afterword.recall.request import Request
from afterword.recall.retrieval import Results
from afterword.recall.search import Searcher
from afterword.records import Recalled
from afterword.storage import fence
from afterword.storage.database import Database
from afterword.storage.rows import BeginningRow
from afterword.storage.tables import jobs, removals
from afterword.storage.transaction import Transaction

# Called with the name of a stage, how much of it is done and how much there is.
Progress = Callable[[str, int, int], None]


class _HasSecrets(Protocol):
    def masked(self) -> object: ...


class _HasId(Protocol):
    @property
    def id(self) -> str: ...


Maskable = TypeVar("Maskable", bound=str | _HasSecrets)


@dataclass(frozen=True, slots=True)
class Core:
    database: Database
    encoding: Encoding
    count_tokens: TokenCounter
    model: ChatModel | None
    summary_model: ChatModel | None
    # When jobs run after new messages, and whether learning is one of them.
    schedule: Schedule
    learns_in_background: bool
    # The default text of each part of the instructions.
    instructions: Mapping[str, str]
    # Tells this process's worker, if it has one, that there is a job.
    wake: Callable[[], None]
    # Whether removals leave the clearing of a SQLite file's bytes to `Memory.scrub`.
    defers_scrub: bool = False
    # Whether secrets are masked in messages, facts, episodes and feedback before they are stored.
    masks_secrets: bool = False
    # By scope and thread, the beginnings of prompts that could not be stored without waiting.
    unstored_beginnings: dict[tuple[Labels, str], BeginningRow] = field(default_factory=dict)
    # For the latest long runs, the calls of the steps that have left their prompts.
    passed_steps: dict[object, Any] = field(default_factory=dict)

    @property
    def searcher(self) -> Searcher:
        return Searcher(self.database, self.encoding, self.count_tokens)

    def storable(self, value: Maskable) -> Maskable:
        """Return a text or a checked memory as it is to be stored: masked, if that is turned on."""
        if not self.masks_secrets:
            return value
        return cast(Maskable, masking.masked(value) if isinstance(value, str) else value.masked())

    def meter(self, seen: Transaction) -> Meter:
        """Return a function that records a model's token usage in the scope that `seen` read.

        If the scope is erased meanwhile, the usage is dropped, so that it cannot recreate the
        scope.
        """
        labels, life = seen.key.labels, seen.state.life
        existed = any(one.key == seen.key for one in seen.visible())

        def record(model: str, input_tokens: int, output_tokens: int) -> None:
            with suppress(SupersededError), self.database.writing(labels) as transaction:
                if existed and transaction.state.life != life:
                    raise SupersededError
                jobs.add_usage(transaction, model, input_tokens, output_tokens)

        return record

    def require_model(self) -> ChatModel:
        if self.model is None:
            raise ModelError("This needs a chat model: pass model= to Memory, or --model.")
        return self.model


@dataclass(frozen=True, slots=True)
class ScopeHandle:
    """One scope of one Memory, as every floor below the public API takes it."""

    core: Core
    labels: Labels
    # The scopes that it reads besides its ancestors.
    also: tuple[Labels, ...] = ()
    # Is called as soon as a write holds its lock, and raises if the write must not go ahead.
    precondition: Callable[[Connection], None] | None = field(default=None, compare=False)
    # Is the first thing that each write does.
    prepare: Callable[[Transaction], None] | None = field(default=None, compare=False)

    @property
    def alone(self) -> "ScopeHandle":
        """The same scope without the further ones that it was told to read."""
        return replace(self, also=())

    def observed(self, name: str, level: int = logging.INFO) -> observing.Work:
        """Report an operation. An agent's turn has one fence, which joins its spans in a trace."""
        return observing.operation(name, self.labels, self._current_fence, level=level)

    def _current_fence(self) -> object:
        return fence.current(self.core.database)

    def reading(self) -> AbstractContextManager[Transaction]:
        return self.core.database.reading(self.labels, self.also)

    def require_precondition(self, connection: Connection) -> None:
        if self.precondition:
            self.precondition(connection)

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        """Open a write transaction that leaves any new text waiting for the encoder."""
        with self.core.database.writing(self.labels, self.also) as transaction:
            self.require_precondition(transaction.connection)
            if self.prepare:
                self.prepare(transaction)
            yield transaction

    @contextmanager
    def writing_text(self, texts: Iterable[str] = ()) -> Iterator[Transaction]:
        """Open a write transaction, and encode its new text once it has committed.

        `texts` are those that it is known to store. If they are few, they are encoded first.
        """
        hand_over = self.core.encoding.ahead(texts)
        with self.writing() as transaction:
            before = transaction.state.version
            hand_over(transaction)
            yield transaction
        if transaction.has_queued:
            self.core.encoding.after_write(self.labels, before)

    def saw(self, memories: Iterable[_HasId]) -> None:
        """Tell the fence of the work under way, if there is one, that it has read these."""
        if own := fence.current(self.core.database):
            own.saw(
                removals.memory(
                    getattr(one, "scope", self.labels), one.id, getattr(one, "thread", None)
                )
                for one in memories
            )

    def saw_thread(self, name: str) -> None:
        """Tell that fence that the work has read a thread's log."""
        if own := fence.current(self.core.database):
            own.saw([removals.thread(self.labels, name)])

    def search(self, request: Request) -> Results:
        with self.observed("recall") as work:
            found = self.core.searcher.search(self.labels, self.also, request)
            work.returned(found.ranked)
        self.saw(one.hit for one in found.ranked)
        return found

    def recall(self, request: Request) -> Recalled:
        with self.observed("recall") as work:
            work.returned(found := self.core.searcher.recall(self.labels, self.also, request))
        self.saw((*found.hits, *found.pinned))
        return found
