"""The same API for asyncio. Each call runs the whole synchronous operation in a thread."""

import asyncio
import functools
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import tzinfo
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar
from zoneinfo import ZoneInfo

from afterword.api.episodes import Episodes
from afterword.api.instructions import Instructions
from afterword.api.memory import Memory
from afterword.api.scope import Scope
from afterword.api.thread import Thread
from afterword.api.values import Values
from afterword.base import paths, validation
from afterword.base.threads import to_writer_thread
from afterword.core import ScopeHandle
from afterword.errors import UnavailableError
from afterword.storage.database import waiting_at_most

P = ParamSpec("P")
Result = TypeVar("Result")
Sync = TypeVar("Sync")
Named = TypeVar("Named", bound=Thread | Episodes | Instructions | Values)


class _Zone:
    """A time zone that is yet to be stored, since `AsyncMemory.scope` may not block."""

    def __init__(self, labels: tuple[str, ...], store: Callable[[], object]) -> None:
        self.labels, self.store, self.lock = labels, store, threading.Lock()


class _Runner:
    """Runs operations in threads. Those that may wait for a lock have threads of their own."""

    def __init__(self) -> None:
        self.zones: list[_Zone] = []

    async def write(self, operation: Callable[[], Result]) -> Result:
        """Store every time zone that is waiting, and then run the operation."""
        zones = list(self.zones)

        def in_order() -> Result:
            self._store(zones)
            return operation()

        return await to_writer_thread(in_order)

    async def read(self, operation: Callable[[], Result], scope: ScopeHandle) -> Result:
        """Run an operation that only reads, after the time zones that could change its result."""
        zones = [
            one
            for one in list(self.zones)
            if paths.contains(one.labels, scope.labels) or paths.contains(scope.labels, one.labels)
        ]
        # Most calls of `scope` repeat the stored zone, which takes only a read to find out.
        if zones and not await asyncio.to_thread(self._store_at_once, zones):
            await to_writer_thread(self._store, zones)
        return await asyncio.to_thread(operation)

    def _store(self, zones: list[_Zone]) -> None:
        for zone in zones:
            with zone.lock:
                if zone in self.zones:
                    zone.store()
                    self.zones.remove(zone)

    def _store_at_once(self, zones: list[_Zone]) -> bool:
        """Store zones unless that means waiting for a lock. Returns whether they were stored."""
        if any(zone.lock.locked() for zone in zones):
            return False
        with suppress(UnavailableError), waiting_at_most(0.01):
            self._store(zones)
            return True
        return False


class _Mirror(Generic[Sync]):
    def __init__(self, sync: Sync, runner: _Runner) -> None:
        self._sync = sync
        self._runner = runner

    def __repr__(self) -> str:
        return repr(self._sync).replace("<", "<Async", 1)

    async def _read(self, operation: Callable[[], Result]) -> Result:
        return await self._runner.read(operation, self._sync._scope)  # type: ignore[attr-defined]


class _NamedMirror(_Mirror[Named]):
    @property
    def name(self) -> str:
        """The name by which its scope knows it."""
        return self._sync.name


def twin(
    method: Callable[Concatenate[Any, P], Result],
    run: Callable[..., Awaitable[Any]] = to_writer_thread,
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, Result]]:
    """Make the asyncio twin of a method, for a class that has both, such as `put` and `aput`."""
    name = method.__name__

    @functools.wraps(method)
    async def awaited(self: object, /, *args: P.args, **kwargs: P.kwargs) -> Result:
        # The method is looked up by name, since a subclass may override it.
        result: Result = await run(getattr(self, name), *args, **kwargs)
        return result

    awaited.__name__ = f"a{name}"
    awaited.__doc__ = f"The asyncio twin of `{name}`, with the same arguments."
    return awaited


def _in_thread(
    method: Callable[Concatenate[Sync, P], Result],
) -> Callable[Concatenate[_Mirror[Sync], P], Coroutine[Any, Any, Result]]:
    """Mirror a method that may write, or run for long."""

    @functools.wraps(method)
    async def mirrored(self: _Mirror[Sync], /, *args: P.args, **kwargs: P.kwargs) -> Result:
        return await self._runner.write(lambda: method(self._sync, *args, **kwargs))

    return mirrored


def _reading(
    method: Callable[Concatenate[Sync, P], Result],
) -> Callable[Concatenate[_Mirror[Sync], P], Coroutine[Any, Any, Result]]:
    """Mirror a method that only reads, and so never waits behind a writer."""

    @functools.wraps(method)
    async def mirrored(self: _Mirror[Sync], /, *args: P.args, **kwargs: P.kwargs) -> Result:
        return await self._read(lambda: method(self._sync, *args, **kwargs))

    return mirrored


def _opens_like(memory: Callable[P, Memory]) -> Callable[Concatenate[_Mirror[Memory], P], None]:
    @functools.wraps(Memory.__init__)
    def initialise(self: _Mirror[Memory], /, *args: P.args, **kwargs: P.kwargs) -> None:
        _Mirror.__init__(self, memory(*args, **kwargs), _Runner())

    return initialise


class AsyncThread(_NamedMirror[Thread]):
    """The asyncio twin of `Thread`, from `AsyncScope.thread`."""

    add = _in_thread(Thread.add)
    message = _reading(Thread.message)
    messages = _reading(Thread.messages)
    context = _reading(Thread.context)
    report = _in_thread(Thread.report)
    learn = _in_thread(Thread.learn)
    withhold = _in_thread(Thread.withhold)
    release = _in_thread(Thread.release)
    delete = _in_thread(Thread.delete)


class AsyncEpisodes(_NamedMirror[Episodes]):
    """The asyncio twin of `Episodes`, from `AsyncScope.episodes`."""

    add = _in_thread(Episodes.add)
    similar = _reading(Episodes.similar)
    predict = _reading(Episodes.predict)
    all = _reading(Episodes.all)
    retire = _in_thread(Episodes.retire)
    restore = _in_thread(Episodes.restore)


class AsyncInstructions(_NamedMirror[Instructions]):
    """The asyncio twin of `Instructions`, from `AsyncScope.instructions`."""

    @property
    async def text(self) -> str:
        """The rules in force, one a line. Await it."""
        return await self._read(lambda: self._sync.text)

    @property
    async def version(self) -> int:
        """The number of this scope's version that is in force, or 0. Await it."""
        return await self._read(lambda: self._sync.version)

    rules = _reading(Instructions.rules)
    set = _in_thread(Instructions.set)
    learn = _in_thread(Instructions.learn)
    history = _reading(Instructions.history)
    rollback = _in_thread(Instructions.rollback)
    lock = _in_thread(Instructions.lock)
    unlock = _in_thread(Instructions.unlock)
    approve = _in_thread(Instructions.approve)
    reject = _in_thread(Instructions.reject)


class AsyncValues(_NamedMirror[Values]):
    """The asyncio twin of `Values`, from `AsyncScope.values`."""

    get = _reading(Values.get)
    items = _reading(Values.items)
    set = _in_thread(Values.set)
    compare_and_set = _in_thread(Values.compare_and_set)


class AsyncScope(_Mirror[Scope]):
    """The asyncio twin of `Scope`, from `AsyncMemory.scope`."""

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels that name the scope, such as `("acme", "al")`. The root has none."""
        return self._sync.labels

    @property
    def path(self) -> str:
        """The labels as the command line takes them: percent-encoded and joined by slashes."""
        return self._sync.path

    @property
    async def timezone(self) -> tzinfo:
        """The zone stored for this scope or its nearest ancestor, and otherwise UTC. Await it."""
        return await self._read(lambda: self._sync.timezone)

    def thread(self, name: str, *, private: bool = False) -> AsyncThread:
        """Get a conversation by `name` and `private`, as `Scope.thread` does. It is not awaited."""
        return AsyncThread(self._sync.thread(name, private=private), self._runner)

    def episodes(self, name: str) -> AsyncEpisodes:
        """Get a set of past cases by its `name`, as `Scope.episodes` does. It is not awaited."""
        return AsyncEpisodes(self._sync.episodes(name), self._runner)

    def instructions(self, name: str) -> AsyncInstructions:
        """Get a part of the prompt by `name`, as `Scope.instructions` does. It is not awaited."""
        return AsyncInstructions(self._sync.instructions(name), self._runner)

    def values(self, name: str) -> AsyncValues:
        """Get a set of JSON values by its `name`, as `Scope.values` does. It is not awaited."""
        return AsyncValues(self._sync.values(name), self._runner)

    @asynccontextmanager
    async def fenced(self, thread: str | None = None) -> AsyncIterator[None]:
        """Fence an `async with` block, and optionally a `thread`, as `Scope.fenced` does."""
        fence = await self._read(lambda: self._sync._new_fence(thread))
        with fence.applied():
            yield

    episode_names = _reading(Scope.episode_names)
    instruction_names = _reading(Scope.instruction_names)
    feedback = _in_thread(Scope.feedback)
    threads = _reading(Scope.threads)
    withheld = _reading(Scope.withheld)
    remember = _in_thread(Scope.remember)
    fact = _reading(Scope.fact)
    facts = _reading(Scope.facts)
    history = _reading(Scope.history)
    edit = _in_thread(Scope.edit)
    retire = _in_thread(Scope.retire)
    remember_many = _in_thread(Scope.remember_many)
    retire_many = _in_thread(Scope.retire_many)
    approve = _in_thread(Scope.approve)
    settle = _in_thread(Scope.settle)
    undo = _in_thread(Scope.undo)
    learning = _reading(Scope.learning)
    lessons = _reading(Scope.lessons)
    documents = _reading(Scope.documents)
    delete_document = _in_thread(Scope.delete_document)
    set_learning = _in_thread(Scope.set_learning)
    refused = _reading(Scope.refused)
    profile_as = _reading(Scope.profile_as)
    recall = _reading(Scope.recall)
    profile = _reading(Scope.profile)
    dismiss = _in_thread(Scope.dismiss)
    promote = _in_thread(Scope.promote)
    forget = _in_thread(Scope.forget)
    erase = _in_thread(Scope.erase)
    prune = _in_thread(Scope.prune)
    jobs = _reading(Scope.jobs)
    retry_jobs = _in_thread(Scope.retry_jobs)
    import_file = _in_thread(Scope.import_file)
    export = _reading(Scope.export)
    stats = _reading(Scope.stats)


class AsyncMemory(_Mirror[Memory]):
    """The asyncio twin of `Memory`, which takes the same arguments.

    Creating it opens the database and blocks, so do that at start-up. Use it in an `async with`
    block, or await `close`.
    """

    __init__ = _opens_like(Memory)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def scope(
        self,
        *labels: str,
        timezone: str | ZoneInfo | None = None,
        also: Iterable[AsyncScope | Sequence[str]] = (),
    ) -> AsyncScope:
        """Get the scope with these `labels` and `also`, as `Memory.scope` does. It is not awaited.

        `timezone` is stored before the next awaited call that writes, or that reads this scope.
        """
        scope = self._sync.scope(*labels, also=also)  # type: ignore[arg-type]
        if timezone is not None:
            zone = validation.timezone(timezone)
            store = functools.partial(self._sync.scope, *labels, timezone=zone)
            self._runner.zones.append(_Zone(scope.labels, store))
        return AsyncScope(scope, self._runner)

    async def scopes(
        self,
        *labels: str,
        after: AsyncScope | Sequence[str] | None = None,
        limit: int | None = None,
    ) -> list[AsyncScope]:
        """List the scopes at or below `labels`, with `after` and `limit` as in `Memory.scopes`."""
        last = after.labels if isinstance(after, AsyncScope) else after
        listed = functools.partial(self._sync.scopes, *labels, after=last, limit=limit)
        found = await self._runner.read(listed, self._sync.scope(*labels)._scope)
        return [AsyncScope(one, self._runner) for one in found]

    async def close(self) -> None:
        """Stop the background worker and close the database, as `Memory.close` does."""
        try:
            await self._runner.write(lambda: None)
        finally:
            await to_writer_thread(self._sync.close)

    work = _in_thread(Memory.work)
    copy_to = _in_thread(Memory.copy_to)
    backup = _in_thread(Memory.backup)
    scrub = _in_thread(Memory.scrub)
    doctor = _in_thread(Memory.doctor)
    reindex = _in_thread(Memory.reindex)
