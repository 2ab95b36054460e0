"""One user's, team's or agent's memory."""

from collections.abc import Iterable, Mapping
from datetime import tzinfo
from typing import Any

from afterword.api.episodes import Episodes
from afterword.api.instructions import Instructions, give_feedback
from afterword.api.scope.facts import FactMethods
from afterword.api.scope.files import FileMethods
from afterword.api.scope.learning import LearningMethods
from afterword.api.scope.removal import RemovalMethods
from afterword.api.thread import Thread
from afterword.api.values import Values
from afterword.base import paths, validation
from afterword.base.filters import MetadataFilter
from afterword.base.observing import observed
from afterword.base.validation import When
from afterword.core import ScopeHandle
from afterword.kinds.episodes import recording
from afterword.kinds.instructions.feedback import part_names
from afterword.kinds.threads import log
from afterword.operations import withholding
from afterword.operations.runs import lessons
from afterword.recall import request
from afterword.records import InstructionVersion, Kind, Lesson, Message, Recalled, Stats, ThreadInfo
from afterword.storage.tables import jobs, scopes, settings


@observed(
    "scope",
    quiet="threads withheld episode_names lessons instruction_names stats",
    skip="thread episodes values instructions recall",
)
class Scope(FileMethods, RemovalMethods, LearningMethods, FactMethods):
    """The memories under one path of labels, from `Memory.scope`.

    A scope reads its own memories, and its ancestors' facts, episodes and instructions. It writes
    only its own. A time may be a `datetime`, a `date` or ISO 8601 text, and one without an offset
    is in the scope's zone.
    """

    def __init__(self, scope: ScopeHandle) -> None:
        self._scope = scope

    def __repr__(self) -> str:
        return f"<Scope {self.path!r}>"

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels that name the scope, such as `("acme", "al")`. The root has none."""
        return self._scope.labels

    @property
    def path(self) -> str:
        """The labels as the command line takes them: percent-encoded and joined by slashes."""
        return paths.to_path(self._scope.labels)

    @property
    def timezone(self) -> tzinfo:
        """The zone stored for this scope or its nearest ancestor, and otherwise UTC."""
        with self._scope.reading() as transaction:
            return transaction.zone

    def thread(self, name: str, *, private: bool = False) -> Thread:
        """Get a conversation by its name. Nothing is stored until a message is added.

        Args:
            name: The thread's name, which is unique in this scope.
            private: Withhold all of it from other threads, and learn nothing from it. It stays so
                until `Thread.release`, however it is opened later.
        """
        return Thread(self._scope, name, private=bool(private))

    def threads(
        self, *, after: str | ThreadInfo | None = None, limit: int | None = None
    ) -> list[ThreadInfo]:
        """List this scope's threads in order of creation: all of them, or one page.

        Args:
            after: The last thread of the page before, or its name. Only a `ThreadInfo` still works
                once that thread is deleted.
            limit: The most threads to return.

        Raises:
            NotFoundError: No thread has the name in `after`.
        """
        most = None if limit is None else validation.count(limit, "`limit`")
        with self._scope.reading() as transaction:
            return log.listing(transaction, after, most)

    def withheld(self) -> list[Message]:
        """List the messages that are withheld one by one, by thread and in order.

        `Thread.release` restores one. To find the threads that are private whole, use `threads`.
        """
        with self._scope.reading() as transaction:
            return withholding.listing(transaction)

    def episodes(self, name: str) -> Episodes:
        """Get a set of past cases by its name. Nothing is stored until an episode is added.

        Args:
            name: The set's name, such as `"triage"`.
        """
        return Episodes(self._scope, name)

    def episode_names(self) -> list[str]:
        """List the names of the sets of episodes that this scope has or inherits, sorted."""
        with self._scope.reading() as transaction:
            return recording.names(transaction)

    def lessons(self) -> list[Lesson]:
        """List the ways in which agents have overcome their tools' errors, the most helpful first.

        A scope that has `share_lessons` set lists those of all the scopes that share through it.
        """
        with self._scope.reading() as transaction:
            return lessons.listing(transaction)

    def instruction_names(self) -> list[str]:
        """List the names of the instructions' parts: those with a default, then the stored ones.

        Inherited parts are among them.
        """
        with self._scope.reading() as transaction:
            return part_names(transaction, self._scope.core.instructions)

    def values(self, name: str) -> Values:
        """Get a set of the program's own JSON values by its name.

        Args:
            name: The set's name, such as `"cursors"`.
        """
        return Values(self._scope, name)

    def instructions(self, name: str) -> Instructions:
        """Get one part of the system prompt by its name.

        Args:
            name: The part's name, such as `"tone"`.
        """
        return Instructions(self._scope, name)

    def feedback(
        self,
        text: str,
        *,
        thread: str | None = None,
        review: bool | None = None,
        background: bool = False,
        by: str = "user",
    ) -> list[InstructionVersion]:
        """Improve whichever parts of the instructions a piece of feedback concerns.

        The chat model picks the parts. With no model, the part nearest in meaning is taken. Each
        then changes as with `Instructions.learn`.

        Args:
            text: The feedback, of up to 1,000 characters.
            thread: The name of the conversation that the feedback is about.
            review: Whether the changes wait for `Instructions.approve`. By default the scope's
                `learning` settings decide.
            background: Leave the work to a job, and return at once.
            by: Who is recorded as the author, unless a model makes the edits.

        Returns:
            A version for each part concerned, or none with `background`.

        Raises:
            NotFoundError: The thread does not exist.
            ModelError: The model failed.
        """
        return give_feedback(
            self._scope, text, None, thread=thread, review=review, background=background, by=by
        )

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
        """Find the messages and facts that best answer a question.

        If the encoder cannot be loaded, it warns and searches by words alone.

        Args:
            question: What to look for, in plain words.
            limit: The most hits to return.
            budget: The most tokens that the result may take as a string.
            at: When the question is asked; by default, now. It picks the facts that hold, and words
                such as "last week" count from then.
            kind: Search only `"message"` or `"fact"`, or a list of kinds.
            thread: Search only the messages of this thread, or of these threads.
            since: Search only what was said from this time on.
            until: Search only what was said before this time.
            metadata: A filter that the metadata must match, such as `{"stars": {"$gte": 8}}`.
            floor: Whether to leave out memories that show no sign of being relevant.
            explain: Give each hit an `explanation` of its score.

        Returns:
            The hits, best first. As a string, they are dated and ready for a prompt.

        Raises:
            EncoderMismatchError: The stored vectors come from another encoder.
        """
        wanted = request.Request(
            question=validation.text(question, "The question"),
            limit=validation.count(limit, "`limit`"),
            budget=None if budget is None else validation.count(budget, "`budget`"),
            kinds=request.kinds(kind),
            threads=request.threads(thread),
            metadata=None if metadata is None else MetadataFilter(metadata),
            floor=floor,
            explain=explain,
            at=at,
            since=since,
            until=until,
        )
        return self._scope.recall(wanted)

    def stats(self) -> Stats:
        """Count the memories, jobs and model calls of this scope and its descendants."""
        database = self._scope.core.database
        self._scope.core.encoding.afterwards.wait()
        with database.transaction(write=False) as connection:
            encoder = settings.read(connection, "encoder")
            return Stats(
                **scopes.counts(connection, self._scope.labels),
                **jobs.totals(connection, self._scope.labels),
                encoder=encoder and encoder["name"],
                bytes=database.size(connection),
            )
