"""Runs work that a caller need not wait for, in order, on a thread of its own."""

import logging
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

_log = logging.getLogger("afterword")


class Afterwards:
    """Python does not exit until what was given to it is done."""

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
