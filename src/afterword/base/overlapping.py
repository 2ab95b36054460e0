"""Shares out the cores: a spare one for a native call, and turns for work that needs Python."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from afterword.base.threads import usable_cores


class SpareCore:
    """Runs a native call on another core, while the caller goes on in Python."""

    def __init__(self, thread: ThreadPoolExecutor) -> None:
        self._thread = thread
        self.running: Future[Any] | None = None

    def start(self, call: Callable[[], Any]) -> Future[Any] | None:
        """Start a call that lets go of the interpreter's lock. Returns None if Python is ending."""
        (waiting := threading.Lock()).acquire()

        def run() -> Any:
            waiting.release()
            return call()

        try:
            self.running = self._thread.submit(run)
        except RuntimeError:
            return None
        # If this thread went straight on, the other would not get the interpreter's lock for 5 ms.
        waiting.acquire()
        return self.running


class _Process:
    def __init__(self) -> None:
        self.spare = ThreadPoolExecutor(1, "afterword-encoder") if usable_cores() > 1 else None
        # An entry for each caller that would like the spare core now.
        self.callers: list[None] = []
        self.turn = threading.Lock()


@cache
def _process(id: int) -> _Process:
    """A forked child has none of its parent's threads, so each process has its own."""
    return _Process()


@contextmanager
def in_line() -> Iterator[None]:
    """Count as work that wants a core, so that none is lent as spare meanwhile."""
    (callers := _process(os.getpid()).callers).append(None)
    try:
        yield
    finally:
        callers.pop()


@contextmanager
def spare_core() -> Iterator[SpareCore | None]:
    """Lend the spare core to a caller who is alone. With several at once, none is spare."""
    process = _process(os.getpid())
    core = SpareCore(process.spare) if process.spare and not process.callers else None
    try:
        with in_line():
            yield core
    finally:
        # A call whose result was not needed must end too, since the caller may fork next.
        if core and core.running:
            core.running.exception()


def turn_to_compute() -> threading.Lock:
    """Return the lock to hold during many small NumPy operations, and never while waiting.

    Each of them lets go of the interpreter's lock. Threads that do so at once keep waking each
    other, which doubles the time that they take.
    """
    return _process(os.getpid()).turn
