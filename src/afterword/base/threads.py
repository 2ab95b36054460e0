"""Threads for calls that may wait for a write lock, and for work that need not be waited for."""

import asyncio
import contextvars
import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache, partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
Result = TypeVar("Result")

# Threads start only as they are needed. Writers beyond this many wait for one another.
_MOST_WRITERS = 64
_log = logging.getLogger("afterword")


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Return the pool of this process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(_MOST_WRITERS, thread_name_prefix="afterword-writer")


async def to_writer_thread(
    function: Callable[P, Result], /, *args: P.args, **kwargs: P.kwargs
) -> Result:
    """Do as `asyncio.to_thread` does, without taking one of its few threads."""
    call = partial(contextvars.copy_context().run, partial(function, *args, **kwargs))
    return await asyncio.get_running_loop().run_in_executor(_pool(os.getpid()), call)


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(usable_cores(), thread_name_prefix="afterword-meanwhile")


def meanwhile(work: Callable[[], Result]) -> Callable[[], Result]:
    """Start a model's run on another core, and return the function that waits for its result.

    If no thread has taken the work up by then, that function does it itself.
    """
    try:
        future = _helpers(os.getpid()).submit(work)
    except RuntimeError:
        return work  # Python is ending, and starts no more threads.
    return lambda: work() if future.cancel() else future.result()


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def turn_to_compute() -> threading.Lock:
    """Return the lock to hold during many small NumPy operations, and never while waiting.

    Each of them lets go of the interpreter's lock. Threads that do so at once keep waking each
    other, which doubles the time that they take.
    """
    return _turns.setdefault(os.getpid(), threading.Lock())


# A forked child may inherit a lock that is held, so each process has its own.
_turns: dict[int, threading.Lock] = {}


class Afterwards:
    """Runs work in turn on a background thread. Python does not exit until that is done."""

    def __init__(self) -> None:
        # These go by process, since a forked child has none of its parent's threads.
        self._threads: dict[int, ThreadPoolExecutor] = {}
        self._last: dict[int, Future[None]] = {}

    def run(self, work: Callable[[], None]) -> None:
        new = ThreadPoolExecutor(1, thread_name_prefix="afterword-afterwards")
        thread = self._threads.setdefault(process := os.getpid(), new)
        try:
            self._last[process] = thread.submit(_logged, work)
        except RuntimeError:
            work()  # Python is ending, and starts no more threads.

    def wait(self, seconds: float | None = None) -> None:
        if last := self._last.get(os.getpid()):
            wait([last], seconds)

    def close(self) -> None:
        if thread := self._threads.pop(os.getpid(), None):
            thread.shutdown()


def _logged(work: Callable[[], None]) -> None:
    try:
        work()
    except Exception:  # noqa: BLE001
        _log.exception("Work in the background failed.")
