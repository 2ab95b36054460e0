"""The methods of `Scope` that remove memories for good."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, cast

from afterword.api.scope.reviving import revived
from afterword.base import validation
from afterword.base.observing import observed
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError
from afterword.operations.removal import erasing, forgetting, pruning
from afterword.operations.removal.forgetting import StoreItem
from afterword.records import Episode, Fact, Forgotten, Hit, InstructionVersion, Message, Source
from afterword.storage.fence import Fence

if TYPE_CHECKING:
    from afterword.api.scope import Scope

_OLDEST = timedelta(days=300_000)


@observed("scope", skip="fenced")
class RemovalMethods:
    _scope: ScopeHandle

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
            What was removed, where its words now read `[forgotten]`, and where they remain.

        Raises:
            NotFoundError: One of the memories does not exist.
            InvalidInputError: No memory is named, or one is inherited or has an ambiguous id.
        """
        if not memories:
            raise InvalidInputError("Name at least one memory to forget.")
        targets = [forgetting.target(memory, thread) for memory in memories]
        gone = forgetting.forget(self._scope, targets, with_sources=sources, dry_run=bool(dry_run))
        again = revived(cast("Scope", self), gone.removed) if dry_run else ()
        return replace(gone, revived=tuple(again))

    def erase(self) -> Forgotten:
        """Remove this scope and its descendants from every table and index, for good.

        On the root, that is everything in the database.
        """
        return erasing.erase(self._scope)

    def prune(self, older_than: timedelta, *, dry_run: bool = False) -> Forgotten:
        """Remove old messages from this scope and its descendants, for good.

        The facts and rules that were learned from them stay. Threads that are left empty go.

        Args:
            older_than: The age beyond which a message goes, such as `timedelta(days=90)`.
            dry_run: Only count the messages.

        Raises:
            InvalidInputError: `older_than` is not a positive `timedelta`.
        """
        if not (isinstance(older_than, timedelta) and timedelta() < older_than < _OLDEST):
            raise InvalidInputError(
                "`older_than` must be a positive timedelta, such as timedelta(days=90)."
            )
        return pruning.prune(self._scope, datetime.now(UTC) - older_than, dry_run)

    @contextmanager
    def fenced(self, thread: str | None = None) -> Iterator[None]:
        """Keep a `with` block from storing again what is removed while it runs.

        Enter the block before its first read. Each write in it raises `RemovedError` once this
        scope is erased, or once someone else removes something that the block has read. The
        adapters do this for every run.

        Args:
            thread: The name of a conversation. Any removal from it stops the block's writes too.
        """
        with self._new_fence(thread).applied():
            yield

    def _new_fence(self, thread: str | None) -> Fence:
        name = None if thread is None else validation.name(thread, "A thread's name")
        fence = self._scope.core.database.new_fence()
        fence.belongs_to(self._scope.labels, name)
        return fence
