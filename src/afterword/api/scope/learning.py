"""The methods of `Scope` for what is learned: the profile, the settings and the jobs."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from afterword.base import validation
from afterword.base.observing import observed
from afterword.base.validation import When
from afterword.core import ScopeHandle
from afterword.jobs import queue
from afterword.kinds.facts import refusals
from afterword.operations import profile
from afterword.operations.learning import policy, profile_reading
from afterword.operations.learning.profile_reading import Model
from afterword.prompt import briefing
from afterword.records import Fact, Job, Learning, Profile, ProfileEntry, RefusedFact, Role
from afterword.storage.tables import jobs


@observed("scope", quiet="learning refused profile_as profile jobs")
class LearningMethods:
    _scope: ScopeHandle

    def profile(
        self, request: str | None = None, *, budget: int | None = None, at: When | None = None
    ) -> Profile:
        """Return what is known about the user, from their own words and from facts.

        Args:
            request: A message from the user. With it, the profile has only the entries that bear on
                that message, and those that go with every one.
            budget: The most tokens that `str()` of the result may take.
            at: The moment at which the entries must hold; by default, now.
        """
        return briefing.profile(
            self._scope,
            None if request is None else validation.text(request, "The request"),
            None if budget is None else validation.count(budget, "`budget`"),
            at,
        )

    def dismiss(self, entry: str | ProfileEntry, *, by: str = "user") -> None:
        """Take an entry out of the profile for good, with the statements that only repeat it.

        A statement is a sentence of the user's. Its message stays, and can still be recalled. An
        entry that is a fact is retired.

        Args:
            entry: The entry, or its id.
            by: Who is recorded in a fact's history as retiring it.

        Raises:
            NotFoundError: The profile has no such entry.
            InvalidInputError: The entry is a fact that this scope only inherits.
        """
        profile.dismiss(self._scope, _entry_id(entry), validation.name(by, "`by`"))

    def promote(
        self, entry: str | ProfileEntry, text: str | None = None, *, by: str = "user"
    ) -> Fact:
        """Turn a statement of the profile into a fact, which takes its place there.

        Args:
            entry: The statement, or its id.
            text: The fact's wording. By default, the statement's own.
            by: Who is recorded in the fact's history as the author.

        Returns:
            The fact. It keeps the statement's dates, and cites its message.

        Raises:
            NotFoundError: The profile has no such entry.
            InvalidInputError: The entry is a fact already, or the text is empty.
        """
        wording = None if text is None else validation.text(text, "A fact")
        wording = wording and self._scope.core.storable(wording)
        return profile.promote(self._scope, _entry_id(entry), wording, validation.name(by, "`by`"))

    def profile_as(self, model: type[Model], *, at: When | None = None) -> Model:
        """Read a typed profile, whose fields a chat model fills after `set_learning(profile=...)`.

        A field with no value takes its default. So does one whose value the Pydantic model
        rejects, with an `AfterwordWarning`.

        Args:
            model: A Pydantic model's class.
            at: The moment to read it at; by default, now.

        Raises:
            InvalidInputError: `model` is no Pydantic model, or has a field that cannot be learned.
            NotFoundError: A field has no default, and no value yet.
        """
        with self._scope.reading() as transaction:
            return profile_reading.instance(transaction, model, at)

    def learning(self) -> Learning:
        """Read the learning settings, each from this scope, its nearest ancestor or the default."""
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
            trust: Whether a new fact replaces an older one whenever the model says so. By default
                Afterword checks that, and leaves what it cannot confirm for `settle` to decide.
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
        """List the latest 200 facts that a model proposed and the checks refused, newest first."""
        with self._scope.reading() as transaction:
            return refusals.listing(transaction)

    def jobs(self) -> list[Job]:
        """List the unfinished background jobs of this scope and its descendants, soonest first."""
        with self._scope.core.database.transaction(write=False) as connection:
            return [queue.to_job(row) for row in jobs.listed(connection, self._scope.labels)]

    def retry_jobs(self, *ids: str) -> int:
        """Make jobs due now, each with all of its attempts again, and return how many they are.

        Args:
            *ids: Ids from `jobs`. With none, every job that has an error is retried.

        Raises:
            NotFoundError: No unfinished job has one of the ids.
        """
        checked = [validation.name(id, "A job's id") for id in ids]
        return queue.retry(self._scope.core.database, self._scope.labels, checked)


def _entry_id(entry: object) -> str:
    return entry.id if isinstance(entry, ProfileEntry) else validation.name(entry, "An id")
