"""Shares out the cores: a spare one for a native call, and turns for work that needs Python."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from queue import SimpleQueue
from typing import Any

from afterword.base.threads import usable_cores


class Call:
    """A call on the spare core.

    This uses only locks and queues that are written in C. Ctrl-C can leave those of
    `concurrent.futures` locked for good, and every recall would pass through them.
    """

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function
        self._value: Any = None
        self._error: Exception | None = None
        self.unstarted, self._unfinished = threading.Lock(), threading.Lock()
        self.unstarted.acquire()
        self._unfinished.acquire()

    def run(self) -> None:
        self.unstarted.release()
        try:
            self._value = self._function()
        except Exception as error:  # noqa: BLE001
            self._error = error
        finally:
            self._unfinished.release()

    def wait(self) -> None:
        with self._unfinished:
            pass

    def result(self) -> Any:
        self.wait()
        if self._error:
            raise self._error
        return self._value


class SpareCore:
    """Runs a native call on another core, while the caller goes on in Python."""

    def __init__(self, calls: SimpleQueue[Call]) -> None:
        self._calls = calls
        self.running: Call | None = None

    def start(self, function: Callable[[], Any]) -> Call:
        """Start a function that lets go of the interpreter's lock."""
        self._calls.put(call := Call(function))
        self.running = call
        # If this thread went straight on, the other would not get the interpreter's lock for 5 ms.
        call.unstarted.acquire()
        return call


def _serve(calls: SimpleQueue[Call]) -> None:
    while True:
        calls.get().run()


class _Process:
    def __init__(self) -> None:
        # An entry for each caller that would like the spare core now.
        self.callers: list[None] = []
        self.turn = threading.Lock()

    @cached_property
    def spare(self) -> SimpleQueue[Call] | None:
        """The queue of the spare core's thread, which is started when it is first needed."""
        if usable_cores() < 2:
            return None
        calls: SimpleQueue[Call] = SimpleQueue()
        try:
            threading.Thread(None, _serve, "afterword-encoder", [calls], daemon=True).start()
        except RuntimeError:
            return None  # Python is ending, or may start no more threads.
        return calls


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
def spare_core(*, wanted: bool = True) -> Iterator[SpareCore | None]:
    """Lend the spare core to a caller who is alone. With several at once, none is spare."""
    process = _process(os.getpid())
    core = SpareCore(process.spare) if wanted and not process.callers and process.spare else None
    try:
        with in_line():
            yield core
    finally:
        # A call whose result was not needed must end too, since the caller may fork or exit next.
        if core and core.running:
            core.running.wait()


def turn_to_compute() -> threading.Lock:
    """Return the lock to hold during many small NumPy operations, and never while waiting.

    Each of them lets go of the interpreter's lock. Threads that do so at once keep waking each
    other, which doubles the time that they take.
    """
    return _process(os.getpid()).turn
