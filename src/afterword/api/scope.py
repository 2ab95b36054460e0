"""One user's, team's or agent's memory."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import islice
from types import EllipsisType
from typing import IO, Any, Literal
from zoneinfo import ZoneInfo

from afterword.api import fact_batches
from afterword.api.episodes import Episodes
from afterword.api.instructions import Instructions, give_feedback
from afterword.api.observed import observed
from afterword.api.thread import Thread
from afterword.api.values import Values
from afterword.base import paths, validation
from afterword.base.filters import MetadataFilter
from afterword.base.validation import When
from afterword.core import Progress, ScopeHandle
from afterword.errors import InvalidInputError
from afterword.jobs import queue
from afterword.kinds.episodes import recording
from afterword.kinds.facts import editing, history, links, refusals, remembering
from afterword.kinds.facts.versions import Cause
from afterword.kinds.instructions.feedback import part_names
from afterword.kinds.threads import log
from afterword.operations import documents, profile, withholding
from afterword.operations.learning import policy, profile_reading
from afterword.operations.learning.profile_reading import Model
from afterword.operations.removal import erasing, forgetting, pruning
from afterword.operations.removal.forgetting import StoreItem
from afterword.operations.runs import lessons
from afterword.operations.transfer import checking, exporting, importing
from afterword.prompt import briefing
from afterword.recall import request
from afterword.records import (
    Document,
    Episode,
    Fact,
    FactVersion,
    Forgotten,
    Hit,
    Imported,
    InstructionVersion,
    Job,
    Kind,
    Learning,
    Lesson,
    Message,
    Profile,
    ProfileEntry,
    Recalled,
    RefusedFact,
    Role,
    Source,
    Stats,
    ThreadInfo,
)
from afterword.storage.fence import Fence
from afterword.storage.tables import jobs, scopes, settings

File = str | os.PathLike[str] | IO[bytes]


@observed(
    "scope",
    quiet="threads withheld episode_names lessons instruction_names facts fact history learning "
    "refused profile_as profile jobs stats",
    skip="thread episodes values instructions fenced recall",
)
class Scope:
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

        Returns:
            The thread.
        """
        return Thread(self._scope, name, private=bool(private))

    def threads(
        self, *, after: str | ThreadInfo | None = None, limit: int | None = None
    ) -> list[ThreadInfo]:
        """List this scope's threads: all of them, or one page.

        Args:
            after: The last thread of the page before, or its name. The record still works once the
                thread is deleted.
            limit: The most threads to return.

        Returns:
            Each thread's name, title, size and times, in order of creation.

        Raises:
            NotFoundError: No thread has the name in `after`.
        """
        most = None if limit is None else validation.count(limit, "`limit`")
        with self._scope.reading() as transaction:
            return log.listing(transaction, after, most)

    def withheld(self) -> list[Message]:
        """List the messages that are withheld one by one. `threads` tells which are private whole.

        Returns:
            The messages, by thread and in order. `Thread.release` restores one, and `forget`
            removes it for good.
        """
        with self._scope.reading() as transaction:
            return withholding.listing(transaction)

    def episodes(self, name: str) -> Episodes:
        """Get a set of past cases by its name. Nothing is stored until an episode is added.

        Args:
            name: The set's name, such as `"triage"`.

        Returns:
            The set, with the episodes that this scope inherits.
        """
        return Episodes(self._scope, name)

    def episode_names(self) -> list[str]:
        """List the sets of episodes that this scope has or inherits.

        Returns:
            Their names, sorted.
        """
        with self._scope.reading() as transaction:
            return recording.names(transaction)

    def lessons(self) -> list[Lesson]:
        """List what has overcome the errors of tools: here, or in all scopes that share here.

        Returns:
            The lessons with their counts, the most helpful first.
        """
        with self._scope.reading() as transaction:
            return lessons.listing(transaction)

    def instruction_names(self) -> list[str]:
        """List the parts of the instructions that this scope can read.

        Returns:
            The names of the parts that have a default, and then of those stored or inherited.
        """
        with self._scope.reading() as transaction:
            return part_names(transaction, self._scope.core.instructions)

    def values(self, name: str) -> Values:
        """Get a set of the program's own JSON values by its name.

        Args:
            name: The set's name, such as `"cursors"`.

        Returns:
            The set, which is empty until a value is stored.
        """
        return Values(self._scope, name)

    def instructions(self, name: str) -> Instructions:
        """Get one part of the system prompt by its name.

        Args:
            name: The part's name, such as `"tone"`.

        Returns:
            The part, with its default and the rules that this scope inherits.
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

        The model picks the parts; without one, the nearest in meaning is taken. Each then changes
        as with `Instructions.learn`.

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
            self._scope,
            text,
            None,
            thread=thread,
            review=review,
            background=background,
            by=by,
        )

    def remember(
        self,
        text: str,
        *,
        at: When | None = None,
        key: str | None = None,
        replaces: str | Fact | None = None,
        valid_from: When | None = None,
        valid_until: When | None = None,
        read_dates: bool = True,
        pinned: bool = False,
        metadata: Mapping[str, Any] | None = None,
        sources: Iterable[Message | Source] = (),
        proposed: bool = False,
        by: str = "user",
    ) -> Fact:
        """Keep a fact. Saying the same again confirms it, and adds no second fact.

        Args:
            text: The fact, such as `"Lives in Berlin"`.
            at: When it was said; by default, now. Words such as "this week" count from then.
            key: What the fact is about, such as `"home"`. It replaces facts with the same key that
                were said earlier.
            replaces: An earlier fact, or its id, that this one takes the place of.
            valid_from: When it starts to hold.
            valid_until: The first moment at which it no longer holds.
            read_dates: Whether time words in the text set the bounds that are not given.
            pinned: Put it in every prompt while it holds, whatever the question.
            metadata: JSON to keep with it, which filters can match.
            sources: The messages that it comes from. It is forgotten with them.
            proposed: Keep it out of use until `approve` is called.
            by: Who is recorded in its history as the author.

        Returns:
            The new or confirmed fact.

        Raises:
            NotFoundError: `replaces` or one of the `sources` does not exist.
        """
        given = {
            "text": text,
            "at": at,
            "key": key,
            "replaces": replaces,
            "valid_from": valid_from,
            "valid_until": valid_until,
            "read_dates": read_dates,
            "pinned": pinned,
            "metadata": metadata,
            "sources": sources,
            "proposed": proposed,
        }
        return fact_batches.remember(self._scope, [fact_batches.checked(given, by)])[0]

    def remember_many(
        self, facts: Iterable[str | Mapping[str, Any]], *, by: str = "user"
    ) -> list[Fact]:
        """Keep several facts in one transaction, all or none, and encode them together.

        Args:
            facts: Up to 10,000 facts, each as its text or as a dict of `remember`'s arguments.
            by: Who is recorded as the author of those that name none.

        Returns:
            The new or confirmed facts in the same order, as they stand once all are stored.

        Raises:
            InvalidInputError: A fact cannot be used. The error gives its place.
            NotFoundError: A fact's `replaces` or one of its `sources` does not exist.
        """
        return fact_batches.remember(self._scope, fact_batches.all_checked(facts, by))

    def facts(
        self,
        *,
        at: When | None = None,
        all: bool = False,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        after: str | Fact | None = None,
        limit: int | None = None,
    ) -> list[Fact]:
        """List the facts that hold at a moment, inherited ones included.

        Args:
            at: The moment; by default, now.
            all: List facts of every status, such as expired, replaced and proposed ones.
            key: List only the facts with this key.
            metadata: A filter that their metadata must match, as in `recall`.
            after: The last fact of the page before, or its id. It may have been forgotten since.
            limit: The most facts to return.

        Returns:
            The facts, this scope's own first.
        """
        limit = None if limit is None else validation.count(limit, "`limit`")
        wanted = None if metadata is None else MetadataFilter(metadata)
        key = None if key is None else validation.name(key, "A key")
        with self._scope.reading() as transaction:
            moment = validation.moment_or_now(at, transaction.zone)
            found = remembering.listing(
                transaction, moment, wanted, None if after is None else _id(after), key
            )
            page = list(islice((one for one in found if all or one.status == "current"), limit))
        self._scope.saw(page)
        return page

    def fact(self, id: str) -> Fact:
        """Read one fact, this scope's own or inherited.

        Args:
            id: The fact's id.

        Returns:
            The fact as it stands now, whatever its status.

        Raises:
            NotFoundError: No fact has that id.
        """
        with self._scope.reading() as transaction:
            found = remembering.by_id(transaction, _id(id))
        self._scope.saw([found])
        return found

    def history(self, fact: str | Fact) -> list[FactVersion]:
        """List every version of a fact, and of the facts that share its key or replaced it.

        Args:
            fact: The fact or its id.

        Returns:
            The versions, oldest first. Of an inherited fact there is only the one that holds.

        Raises:
            NotFoundError: No fact has that id.
        """
        with self._scope.reading() as transaction:
            return history.history(transaction, _id(fact))

    def edit(
        self,
        fact: str | Fact,
        text: str | EllipsisType = ...,
        *,
        key: str | EllipsisType | None = ...,
        valid_from: When | EllipsisType | None = ...,
        valid_until: When | EllipsisType | None = ...,
        pinned: bool | EllipsisType = ...,
        metadata: Mapping[str, Any] | EllipsisType | None = ...,
        by: str = "user",
        if_version: int | None = None,
    ) -> Fact:
        """Correct a fact, for all of its time. Whatever is left out stays as it is.

        For something that was true and has changed, use `remember` with `replaces`.

        Args:
            fact: The fact or its id.
            text: Its new words. Dates that came from the old words follow the new ones.
            key: Its new key, or None for no key.
            valid_from: When it starts to hold, or None if it holds already.
            valid_until: When it stops holding, or None if it never does.
            pinned: Whether it goes into every prompt.
            metadata: JSON that replaces its metadata, or None to clear it.
            by: Who is recorded in its history as the author.
            if_version: Change nothing unless the fact is still at this `Fact.version`.

        Returns:
            The corrected fact.

        Raises:
            NotFoundError: No fact has that id.
            InvalidInputError: The fact is inherited, or nothing to change is given.
            ConflictError: The fact is not at `if_version`.
        """
        edits = editing.checked_edits(
            text=text,
            key=key,
            valid_from=valid_from,
            valid_until=valid_until,
            pinned=pinned,
            metadata=metadata,
        )
        if self._scope.core.masks_secrets:
            edits = editing.masked(edits)
        with self._scope.writing_text() as transaction:
            remembering.require_version(transaction, _id(fact), if_version)
            return editing.edit(transaction, _id(fact), edits, _cause(by))

    def retire(self, fact: str | Fact, *, by: str = "user", if_version: int | None = None) -> Fact:
        """Hide a fact, or turn down a proposed one. `undo` brings it back.

        Args:
            fact: The fact or its id.
            by: Who is recorded in its history as the author.
            if_version: Change nothing unless the fact is still at this `Fact.version`.

        Returns:
            The retired fact.

        Raises:
            NotFoundError: No fact has that id.
            InvalidInputError: The fact is inherited.
            ConflictError: The fact is not at `if_version`.
        """
        with self._scope.writing_text() as transaction:
            remembering.require_version(transaction, _id(fact), if_version)
            return editing.retire(transaction, _id(fact), _cause(by))

    def retire_many(self, facts: Iterable[str | Fact], *, by: str = "user") -> list[Fact]:
        """Hide several facts in one transaction, all or none.

        Args:
            facts: Up to 10,000 facts or their ids.
            by: Who is recorded in their history as the author.

        Returns:
            The retired facts, in the same order.

        Raises:
            NotFoundError: No fact has one of the ids.
            InvalidInputError: One of the facts is inherited.
        """
        ids, cause = list(map(_id, fact_batches.listed(facts))), _cause(by)
        with self._scope.writing_text() as transaction:
            return editing.retire_all(transaction, ids, cause)

    def approve(self, fact: str | Fact, *, by: str = "user", if_version: int | None = None) -> Fact:
        """Accept a proposed fact, so that it takes effect.

        Args:
            fact: The fact or its id.
            by: Who is recorded in its history as the author.
            if_version: Change nothing unless the fact is still at this `Fact.version`.

        Returns:
            The approved fact.

        Raises:
            NotFoundError: No fact has that id.
            InvalidInputError: The fact is inherited, or is not waiting for approval.
            ConflictError: The fact is not at `if_version`.
        """
        with self._scope.writing_text() as transaction:
            remembering.require_version(transaction, _id(fact), if_version)
            return editing.approve(transaction, _id(fact), _cause(by))

    def settle(
        self, fact: str | Fact, *, replace: bool, by: str = "user", if_version: int | None = None
    ) -> Fact:
        """Decide whether a fact that is perhaps outdated has been replaced.

        Args:
            fact: Either of the two linked facts. A proposed one is approved as well.
            replace: True if the newer replaces the older, and False if both hold.
            by: Who decides, as the history will name them.
            if_version: Change nothing unless the fact is still at this `Fact.version`.

        Returns:
            The fact that records the decision, so that `undo` on it opens the question again.

        Raises:
            InvalidInputError: The fact has no open link, or the link is another scope's.
            NotFoundError: No fact has that id.
            ConflictError: The fact is not at `if_version`.
        """
        if not isinstance(replace, bool):
            shown = validation.shown(replace)
            raise InvalidInputError(f"`replace` must be True or False, not {shown}.")
        with self._scope.writing_text() as transaction:
            remembering.require_version(transaction, _id(fact), if_version)
            return links.settle(transaction, _id(fact), replace, _cause(by))

    def undo(
        self,
        fact: str | Fact,
        version: int | None = None,
        *,
        by: str = "user",
        if_version: int | None = None,
    ) -> Fact:
        """Take back one version of a fact, and leave the others standing.

        Undoing the first version retires the fact. Undoing an undo makes the change again.

        Args:
            fact: The fact or its id.
            version: A version's number, from `history`; by default, the latest that stands.
            by: Who is recorded in its history as the author.
            if_version: Change nothing unless the fact is still at this `Fact.version`.

        Returns:
            The fact as it would be had that version never been made.

        Raises:
            NotFoundError: The fact or the version does not exist.
            InvalidInputError: The fact is inherited, or the version is undone already.
            ConflictError: The fact is not at `if_version`.
        """
        version = None if version is None else validation.count(version, "`version`", least=1)
        with self._scope.writing_text() as transaction:
            remembering.require_version(transaction, _id(fact), if_version)
            return editing.undo(transaction, _id(fact), version, _cause(by))

    def learning(self) -> Learning:
        """Read the settings for what a model learns here.

        Returns:
            Each setting as this scope or its nearest ancestor has it, or else its default.
        """
        with self._scope.reading() as transaction:
            return policy.effective(transaction)

    def set_learning(
        self,
        *,
        focus: str | None = None,
        review: bool | None = None,
        roles: Iterable[Role] | None = None,
        trust: bool | None = None,
        profile: type | Mapping[str, Any] | Literal[False] | None = None,
        share_lessons: bool | None = None,
    ) -> None:
        """Set what a model learns in this scope and its descendants.

        Each call replaces all of the scope's own settings. Those left out are inherited.

        Args:
            focus: What is worth remembering, in your words, of up to 2,000 characters.
            review: Whether learned facts and rules wait for approval.
            roles: Whose messages facts may come from. If no scope sets it, only the user's.
            trust: Whether the model's replacements are applied even if the checks cannot confirm
                them. By default such facts are only linked, for `settle` to decide.
            profile: A Pydantic model's class, or its JSON schema, whose fields learning fills
                for `profile_as` to read. False turns off an inherited one.
            share_lessons: Whether the scopes that read this one tell each other what overcame a
                tool's error. They share the names of tools and arguments, and no values.

        Raises:
            InvalidInputError: A role is unknown, or the profile has a field that cannot be learned.
        """
        chosen = policy.stored(focus, review, roles, trust, profile, share_lessons)
        with self._scope.writing_text() as transaction:
            transaction.state.learning = chosen

    def refused(self) -> list[RefusedFact]:
        """List the latest 200 proposals that learning refused here, newest first, with reasons."""
        with self._scope.reading() as transaction:
            return refusals.listing(transaction)

    def profile_as(self, model: type[Model], *, at: When | None = None) -> Model:
        """Read the typed profile that `set_learning(profile=...)` has a chat model fill.

        A field with no value takes its default. So does one whose value the Pydantic model
        rejects, with an `AfterwordWarning`.

        Args:
            model: A Pydantic model's class.
            at: The moment to read it at; by default, now.

        Returns:
            An instance of `model`.

        Raises:
            InvalidInputError: `model` is no Pydantic model, or has a field that cannot be learned.
            NotFoundError: A field has no default, and no value yet.
        """
        with self._scope.reading() as transaction:
            return profile_reading.instance(transaction, model, at)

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

    def profile(
        self, request: str | None = None, *, budget: int | None = None, at: When | None = None
    ) -> Profile:
        """Return what is known about the user, from their own words and from facts.

        Args:
            request: If given, only what is always sent and what bears on this request.
            budget: The most tokens that `str()` of the result may take.
            at: The moment at which the entries must hold. By default, now.

        Returns:
            The entries that hold, the core first, each with its date, source and history.

        Raises:
            InvalidInputError: An argument is not of the kind described.
        """
        return briefing.profile(
            self._scope,
            None if request is None else validation.text(request, "The request"),
            None if budget is None else validation.count(budget, "`budget`"),
            at,
        )

    def dismiss(self, entry: str | ProfileEntry, *, by: str = "user") -> None:
        """Take an entry out of the profile for good, with the statements that only repeat it.

        A statement's message stays, and can still be recalled. A fact is retired.

        Args:
            entry: The entry, or its id.
            by: Who a fact's history credits with retiring it.

        Raises:
            NotFoundError: The profile has no such entry.
            InvalidInputError: The entry is a fact that this scope only inherits.
        """
        profile.dismiss(self._scope, _entry_id(entry), _cause(by).by)

    def promote(
        self, entry: str | ProfileEntry, text: str | None = None, *, by: str = "user"
    ) -> Fact:
        """Turn a statement of the profile into a fact, which takes its place there.

        Args:
            entry: The statement, or its id.
            text: The fact's wording. By default, the statement's own.
            by: Who the fact's history credits with it.

        Returns:
            The fact. It keeps the statement's dates, and cites its message.

        Raises:
            NotFoundError: The profile has no such entry.
            InvalidInputError: The entry is a fact already, or the text is empty.
        """
        wording = None if text is None else validation.text(text, "A fact")
        wording = wording and self._scope.core.storable(wording)
        return profile.promote(self._scope, _entry_id(entry), wording, _cause(by).by)

    def forget(
        self,
        *memories: str | Fact | Message | Hit | Source | Episode | InstructionVersion | StoreItem,
        thread: str | None = None,
        sources: bool = False,
        dry_run: bool = False,
    ) -> Forgotten:
        """Remove memories for good, all or none, with their versions and what came from them.

        A hash of each id stays, so that a replay or an import cannot bring the memory back.

        Args:
            *memories: Facts, messages, hits, sources, episodes, versions of instructions or store
                items, or their ids.
            thread: The thread of a message that is given by id. It is needed only if several
                threads use that id.
            sources: Also remove the messages that the facts came from.
            dry_run: Change nothing, and only return what the call would return.

        Returns:
            What was removed, what had the words covered, and where the words remain.

        Raises:
            NotFoundError: One of the memories does not exist.
            InvalidInputError: No memory is named, or one is inherited or has an ambiguous id.
        """
        if not memories:
            raise InvalidInputError("Name at least one memory to forget.")
        targets = [forgetting.target(memory, thread) for memory in memories]
        return forgetting.forget(self._scope, targets, with_sources=sources, dry_run=bool(dry_run))

    @contextmanager
    def fenced(self, thread: str | None = None) -> Iterator[None]:
        """Keep a block of your own from storing what is removed while it runs.

        Each write in the block raises `RemovedError` once this scope is erased, or once something
        that the block has read is removed by someone else. The adapters do this for every run.

        Args:
            thread: The name of a conversation. Any removal from it stops the block's writes too.

        Returns:
            A context manager, to enter before the first read.
        """
        with self._new_fence(thread).applied():
            yield

    def _new_fence(self, thread: str | None) -> Fence:
        name = None if thread is None else validation.name(thread, "A thread's name")
        fence = self._scope.core.database.new_fence()
        fence.belongs_to(self._scope.labels, name)
        return fence

    def erase(self) -> Forgotten:
        """Remove this scope and its descendants from every table and index, for good.

        On the root, that is everything in the database.

        Returns:
            How many memories of each kind were removed.
        """
        return erasing.erase(self._scope)

    def prune(self, older_than: timedelta, *, dry_run: bool = False) -> Forgotten:
        """Remove old messages from this scope and its descendants, for good.

        The facts and rules that were learned from them stay. Threads that are left empty go.

        Args:
            older_than: The age beyond which a message goes, such as `timedelta(days=90)`.
            dry_run: Only count the messages.

        Returns:
            The count, in `messages`.

        Raises:
            InvalidInputError: `older_than` is not a positive `timedelta`.
        """
        if not isinstance(older_than, timedelta) or not timedelta() < older_than < timedelta(
            days=300_000
        ):
            raise InvalidInputError(
                "`older_than` must be a positive timedelta, such as timedelta(days=90)."
            )
        return pruning.prune(self._scope, datetime.now(UTC) - older_than, dry_run)

    def jobs(self) -> list[Job]:
        """List the unfinished background jobs of this scope and its descendants.

        Returns:
            The pending, running and failed jobs, soonest first.
        """
        with self._scope.core.database.transaction(write=False) as connection:
            return [queue.to_job(row) for row in jobs.listed(connection, self._scope.labels)]

    def retry_jobs(self, *ids: str) -> int:
        """Make jobs due now, and give them all of their attempts again.

        Args:
            *ids: Ids from `jobs`. With none, every job that has an error is retried.

        Returns:
            How many jobs were made due.

        Raises:
            NotFoundError: No unfinished job has one of the ids.
        """
        return queue.retry(
            self._scope.core.database,
            self._scope.labels,
            [validation.name(id, "A job's id") for id in ids],
        )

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
                one, as the hooks do.
            progress: Called with the name of a stage, how much of it is done and its total.

        Returns:
            How many memories were added, revised, present already and skipped.

        Raises:
            InvalidInputError: A file cannot be read or has a fault. Nothing is imported.
            MissingExtraError: A transcript needs the `secrets` extra, or a PDF, Word or HTML file
                the `documents` extra.
        """
        zone = None if timezone is None else validation.timezone(timezone).key
        options = checking.Options(thread, encoding, date_order, progress, zone, bool(by_project))
        return importing.import_files(self._scope, file, options)

    def documents(self) -> list[Document]:
        """List the documents and the files of notes that were imported into this scope.

        Returns:
            One record for each file, in the order of their paths.
        """
        return documents.listed(self._scope)

    def delete_document(self, document: str | os.PathLike[str] | Document) -> Forgotten:
        """Remove all the facts of one imported file, with their versions.

        Unlike what is forgotten, they return if the file is imported again.

        Args:
            document: A record from `documents`, or the file's path or name.

        Returns:
            How many facts were removed.

        Raises:
            NotFoundError: This scope has no such document.
            InvalidInputError: Several documents have that name.
        """
        given = document.file if isinstance(document, Document) else document
        return documents.delete(
            self._scope, os.fspath(given) if isinstance(given, os.PathLike) else given
        )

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

    def stats(self) -> Stats:
        """Count what this scope and its descendants hold.

        Returns:
            The counts of memories, jobs and model calls, and the database's encoder and size.
        """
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


def _id(fact: object) -> str:
    return forgetting.target(fact).id


def _entry_id(entry: object) -> str:
    return entry.id if isinstance(entry, ProfileEntry) else validation.name(entry, "An id")


def _cause(by: object) -> Cause:
    return Cause(validation.name(by, "`by`"))
