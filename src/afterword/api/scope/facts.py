"""The methods of `Scope` that keep, list and change facts."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from types import EllipsisType
from typing import Any

from afterword.api import fact_batches
from afterword.base import validation
from afterword.base.filters import MetadataFilter
from afterword.base.observing import observed
from afterword.base.validation import When
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError
from afterword.kinds.facts import editing, history, remembering
from afterword.kinds.facts.versions import Cause
from afterword.operations.removal import forgetting
from afterword.records import Fact, FactVersion, Message, Source
from afterword.storage.transaction import Transaction


@observed("scope", quiet="facts fact history")
class FactMethods:
    _scope: ScopeHandle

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
        """Keep a fact, and return it. Saying the same again confirms it, and adds no second fact.

        Args:
            text: The fact, such as `"Lives in Berlin"`.
            at: When it was said; by default, now. Words such as "this week" count from then.
            key: What the fact is about, such as `"home"`. It replaces facts with the same key that
                were said earlier.
            replaces: An earlier fact, or its id, that this one takes the place of.
            valid_from: When it starts to hold.
            valid_until: The first moment at which it no longer holds.
            read_dates: Whether time words in the text set `valid_from` and `valid_until`, if those
                are not given.
            pinned: Put it in every prompt while it holds, whatever the question.
            metadata: JSON to keep with it, which filters can match.
            sources: The messages that it comes from. It is forgotten with them.
            proposed: Keep it out of use until `approve` is called.
            by: Who is recorded in its history as the author.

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
            by: Who is recorded as the author of the facts that have no `by` of their own.

        Returns:
            The new or confirmed facts in the same order, as they stand once all are stored.

        Raises:
            InvalidInputError: A fact cannot be used. The error gives its place in the list.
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
        """List the facts that hold at a moment: this scope's own, and then the inherited ones.

        Args:
            at: The moment; by default, now.
            all: List facts of every status, such as expired, replaced and proposed ones.
            key: List only the facts with this key.
            metadata: A filter that their metadata must match, as in `recall`.
            after: The last fact of the page before, or its id. It may have been forgotten since.
            limit: The most facts to return.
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
        """Read one fact as it stands now, whatever its status. It may be an inherited one.

        Args:
            id: The fact's id.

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
        """Correct a fact as if it had always been so. Whatever is left out stays as it is.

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
        with self._changing(fact, if_version) as transaction:
            return editing.edit(transaction, _id(fact), edits, _cause(by))

    def retire(self, fact: str | Fact, *, by: str = "user", if_version: int | None = None) -> Fact:
        """Hide a fact, or turn down a proposed one. `undo` brings it back.

        Args:
            fact: The fact or its id.
            by: Who is recorded in its history as the author.
            if_version: Change nothing unless the fact is still at this `Fact.version`.

        Raises:
            NotFoundError: No fact has that id.
            InvalidInputError: The fact is inherited.
            ConflictError: The fact is not at `if_version`.
        """
        with self._changing(fact, if_version) as transaction:
            return editing.retire(transaction, _id(fact), _cause(by))

    def retire_many(self, facts: Iterable[str | Fact], *, by: str = "user") -> list[Fact]:
        """Hide several facts in one transaction, all or none, and return them in the same order.

        Args:
            facts: Up to 10,000 facts or their ids.
            by: Who is recorded in their history as the author.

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

        Raises:
            NotFoundError: No fact has that id.
            InvalidInputError: The fact is inherited, or is not waiting for approval.
            ConflictError: The fact is not at `if_version`.
        """
        with self._changing(fact, if_version) as transaction:
            return editing.approve(transaction, _id(fact), _cause(by))

    def settle(
        self, fact: str | Fact, *, replace: bool, by: str = "user", if_version: int | None = None
    ) -> Fact:
        """Decide whether a fact that is perhaps outdated has been replaced.

        Learning links two facts when it cannot confirm that the newer replaces the older.

        Args:
            fact: Either of the two linked facts. A proposed one is approved as well.
            replace: True if the newer replaces the older, and False if both hold.
            by: Who is recorded in the history as the author.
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
        with self._changing(fact, if_version) as transaction:
            return editing.settle(transaction, _id(fact), replace, _cause(by))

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
            version: A version's number, from `history`; by default, the latest that is not undone.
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
        with self._changing(fact, if_version) as transaction:
            return editing.undo(transaction, _id(fact), version, _cause(by))

    @contextmanager
    def _changing(self, fact: str | Fact, if_version: int | None) -> Iterator[Transaction]:
        with self._scope.writing_text() as transaction:
            remembering.require_version(transaction, _id(fact), if_version)
            yield transaction


def _id(fact: object) -> str:
    return forgetting.target(fact).id


def _cause(by: object) -> Cause:
    return Cause(validation.name(by, "`by`"))
