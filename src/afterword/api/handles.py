"""The way from a public object to the scope behind it. Only this module looks inside them."""

from afterword.api.aio import AsyncMemory, AsyncScope, AsyncThread
from afterword.api.memory import Memory
from afterword.api.scope import Scope
from afterword.api.thread import Thread
from afterword.base import validation
from afterword.core import ScopeHandle
from afterword.errors import InvalidInputError
from afterword.operations.removal import pruning
from afterword.prompt.briefing import Workplace

# What an adapter can be given. A Memory stands for its root scope.
Home = Memory | Scope | AsyncMemory | AsyncScope


def handle_of(home: object) -> ScopeHandle:
    """Return the handle of a scope, or of a Memory's root scope. Anything else is refused."""
    home = home._sync if isinstance(home, AsyncMemory | AsyncScope) else home
    if isinstance(home, Memory):
        return ScopeHandle(home._core, ())
    if isinstance(home, Scope):
        return home._scope
    raise InvalidInputError(f"Give a Memory or a scope, not {validation.shown(home)}.")


def sync_thread(thread: object) -> Thread:
    """Return the `Thread` behind a thread of either API, and refuse anything else."""
    if not isinstance(thread, Thread | AsyncThread):
        raise InvalidInputError("Give a thread, such as memory.scope('al').thread('chat').")
    return thread._sync if isinstance(thread, AsyncThread) else thread


def handle_of_thread(thread: object) -> ScopeHandle:
    return sync_thread(thread)._scope


def workplace(scope: Scope, person: Scope | None) -> Workplace:
    return Workplace(handle_of(scope), None if person is None else handle_of(person))


def clear_thread(thread: Thread) -> None:
    pruning.clear_thread(thread._scope.alone, thread.name)
