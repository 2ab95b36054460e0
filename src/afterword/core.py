"""The parts that a Memory, its scopes and its threads share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from afterword.errors import ModelError
from afterword.jobs.queue import Schedule
from afterword.models.chat import ChatModel
from afterword.paths import Labels
from afterword.recall.encoding import Encoding
from afterword.recall.packing import TokenCounter
from afterword.recall.search import Searcher
from afterword.storage.database import Database
from afterword.storage.transaction import Transaction

# Called with the name of a stage, how much of it is done and how much there is.
Progress = Callable[[str, int, int], None]


@dataclass(frozen=True, slots=True)
class Core:
    database: Database
    encoding: Encoding
    count_tokens: TokenCounter
    model: ChatModel | None
    # When to learn from new messages; None if only on request.
    schedule: Schedule | None
    # Tells this process's worker, if it has one, that there is a job.
    wake: Callable[[], None]

    @property
    def searcher(self) -> Searcher:
        return Searcher(self.database, self.encoding, self.count_tokens)

    def require_model(self) -> ChatModel:
        if self.model is None:
            raise ModelError("This needs a chat model: pass model= to Memory, or --model.")
        return self.model

    @contextmanager
    def writing(self, labels: Labels, also: Iterable[Labels] = ()) -> Iterator[Transaction]:
        """A write whose text commits first, and is encoded afterwards."""
        with self.database.writing(labels, also) as transaction:
            before = transaction.state.version
            yield transaction
        if transaction.state.version != before:
            self.encoding.after_write(labels, before)

    @contextmanager
    def removing(self, labels: Labels, also: Iterable[Labels] = ()) -> Iterator[Transaction]:
        with self.database.writing(labels, also) as transaction:
            yield transaction
        self.database.scrub()
