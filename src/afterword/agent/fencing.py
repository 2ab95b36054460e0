"""Fences for adapters, so that a run cannot write back what was removed while it ran.

`storage.fence` explains how a fence works.
"""

from collections.abc import Iterator, Set
from contextlib import AbstractContextManager, contextmanager, nullcontext

from afterword.core import ScopeHandle
from afterword.storage.fence import Fence, current, find_with

__all__ = ["Fence", "Turn", "begin", "current", "find_with"]


def begin(scope: ScopeHandle, thread: str | None = None) -> Fence:
    """Start the fence of one run, before the run reads anything.

    Within `fence.applied()`, each write raises `RemovedError` once the scope is erased, the thread
    loses a message, or a memory that was recalled is forgotten.
    """
    fence = scope.core.database.new_fence()
    fence.belongs_to(scope.labels, thread)
    return fence


class Turn:
    """Fences a chat history that is read before a model's call, and added to after it."""

    def __init__(self, scope: ScopeHandle, thread: str) -> None:
        self._scope, self._thread = scope, thread
        self.end()

    def end(self) -> None:
        self._fence: Fence | None = None
        # Hashes of the messages that any read of this turn returned, and that the last one did.
        self._ever_read: set[int] = set()
        self._last_read: Set[int] = set()

    def reading(self) -> AbstractContextManager[Fence]:
        self._fence = current(self._scope.core.database) or begin(self._scope)
        self._fence.belongs_to(self._scope.labels, self._thread)
        return self._fence.applied()

    def read(self, hashes: Set[int]) -> None:
        self._ever_read |= hashes
        self._last_read = hashes

    @contextmanager
    def writing(self, earlier: Set[int]) -> Iterator[None]:
        """End the turn with a write. `earlier` has hashes of its messages before the exchange.

        A caller may read the history again, and add what that lacks of its copy. After a removal
        that would be the removed messages, so a write that holds any of those is refused.
        """
        fence, vanished = self._fence, self._ever_read - self._last_read
        self.end()
        if fence and vanished & earlier:
            raise fence.end()
        with fence.applied() if fence else nullcontext():
            yield
