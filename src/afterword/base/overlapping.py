"""Runs a native call on another core while the caller goes on in Python."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from afterword.base.threads import usable_cores


class SpareCore:
    def __init__(self) -> None:
        self.taken = threading.Lock()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="afterword-encoder")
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


@cache
def _of_process(process: int) -> SpareCore | None:
    """A forked child has none of its parent's threads, so each process has its own."""
    return SpareCore() if usable_cores() > 1 else None


@contextmanager
def spare_core() -> Iterator[SpareCore | None]:
    """Lend the spare core to one caller at a time. Others get None, and do not wait."""
    core = _of_process(os.getpid())
    if core is None or not core.taken.acquire(blocking=False):
        yield None
        return
    try:
        yield core
    finally:
        running, core.running = core.running, None
        core.taken.release()
        # A call whose result was not needed must end too, since the caller may fork next.
        if running:
            running.exception()
