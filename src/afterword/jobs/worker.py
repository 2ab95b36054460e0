"""Runs jobs: in the caller's thread, or in a background thread that never blocks exit."""

import atexit
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import islice

from afterword.base import observing
from afterword.base.paths import Labels
from afterword.errors import AfterwordError, StorageError, warn
from afterword.jobs import queue
from afterword.jobs.queue import Lease, SupersededError
from afterword.storage.database import Database
from afterword.storage.rows import JobRow
from afterword.storage.tables import jobs

Handler = Callable[[Lease], object]

POLL_SECONDS = 1.0
_log = observing.JOBS


def _warn_of(id: str, cause: str) -> None:
    warn(f"The job {id} failed, and `afterword jobs` shows it. {cause}")


def _log_failure(id: str, cause: str) -> None:
    # A provider's error can quote the prompt, and no removal reaches a log.
    kind = queue.cause_opening(cause)
    ending = f" {kind}." if kind else ""
    _log.warning("The job %s failed, and `afterword jobs` shows it.%s", id, ending)


class Worker:
    def __init__(
        self,
        database: Database,
        handlers: Mapping[str, Handler],
        rebuilds: Callable[[], Iterator[object]],
    ) -> None:
        """`rebuilds` goes through the unfinished rebuilds, and does a batch for each `next`."""
        self._rebuilds = rebuilds
        self._database = database
        self._handlers = handlers
        self._stopped = threading.Event()
        self._reset()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._turn = threading.Lock()
        self._thread: threading.Thread | None = None
        self._lease: Lease | None = None

    def _notice_fork(self) -> None:
        if self._process != os.getpid():
            self._reset()  # A fork leaves the thread and its job with the parent.

    def drain(self, labels: Labels, most: int | None) -> int:
        """Try every pending job once, due or not. Returns how many were done."""
        self._notice_fork()
        with self._turn:
            with self._database.transaction(write=False) as connection:
                waiting = [job for job in jobs.listed(connection, labels) if not job.failed]
            if kinds := {job.kind for job in waiting}.difference(self._handlers):
                warn(
                    f"Jobs to {' and '.join(sorted(kinds))} are waiting for a Memory with a model."
                )
            runs = (run for job in waiting for run in self._runs(job))
            return sum(islice(runs, most))

    def _runs(self, job: JobRow | None) -> Iterator[int]:
        """Run a job, and run it again while it queues itself anew. Yield 1 for each success.

        A job that works through a queue, such as the waiting feedback, takes one entry a run.
        """
        while job is not None and self._attempt(job, _warn_of):
            yield 1
            with self._database.transaction(write=False) as connection:
                job = jobs.again(connection, job) if job.thread == 0 else None

    def serve(self, only: Labels | None = None) -> int:
        """Run all jobs, or `only` one scope's, as they come due, until `stop`. Count those done."""
        self._notice_fork()
        done, pause, rebuilding = 0, 0.0, self._rebuilding()
        while not self._stopped.wait(pause):
            try:
                with self._database.transaction(write=False) as connection:
                    waiting = jobs.due(connection, datetime.now(UTC), 200, self._handlers, only)
                before = done
                for job in waiting:
                    with self._turn:
                        done += self._attempt(job, _log_failure)
                pause = 0 if next(rebuilding) or done > before else POLL_SECONDS
            except StorageError as error:
                if not self._stopped.is_set():
                    _log.warning("Background jobs are waiting for the database: %s", error)
                pause = 5 * POLL_SECONDS
        return done

    def _rebuilding(self) -> Iterator[bool]:
        """Do a batch of a rebuild for each `next`, and yield whether there was one to do."""
        while True:
            resume_at = 0.0
            try:
                yield from (True for _ in self._rebuilds())
            except Exception as error:  # noqa: BLE001 - reported, and jobs must go on
                # Only the database's errors are known not to quote a text.
                said = error if isinstance(error, StorageError) else type(error).__name__
                if not self._stopped.is_set():
                    _log.warning("A rebuild failed, and is tried again in a minute: %s", said)
                resume_at = time.monotonic() + 60
            yield False
            while time.monotonic() < resume_at:
                yield False

    def start(self, only: Labels | None = None) -> None:
        self._notice_fork()
        if self._thread is None and not self._stopped.is_set():
            self._thread = threading.Thread(
                target=self.serve, args=[only], name="afterword-worker", daemon=True
            )
            self._thread.start()
            atexit.register(self.stop)

    def stop(self) -> None:
        """Hand back the job under way, without waiting for its model."""
        self._notice_fork()
        self._stopped.set()
        atexit.unregister(self.stop)
        if lease := self._lease:
            try:
                with suppress(SupersededError):
                    lease.release()
            except StorageError as error:
                _log.warning("A job stays leased for up to a minute: %s", error)

    def _attempt(self, job: JobRow, report: Callable[[str, str], None]) -> bool:
        if self._stopped.is_set() or job.kind not in self._handlers or queue.is_held(job):
            return False
        if (lease := queue.claim(self._database, job)) is None:
            return False
        with suppress(SupersededError), self._holding(lease):
            try:
                with observing.operation(f"job.{job.kind}", lease.labels, log=_log) as work:
                    work.note({"afterword.job_id": job.id, "afterword.attempt": job.attempts + 1})
                    self._handlers[job.kind](lease)
            except SupersededError:
                raise
            except Exception as error:  # noqa: BLE001 - stored with the job, and reported
                cause = str(error) if isinstance(error, AfterwordError) else repr(error)
                lease.fail(cause)
                report(job.id, cause)
                return False
            except BaseException:
                with suppress(SupersededError):
                    lease.release()
                raise
            lease.finish()
            return True
        return False

    @contextmanager
    def _holding(self, lease: Lease) -> Iterator[None]:
        ended = threading.Event()

        def keep_alive() -> None:
            while not ended.wait(queue.LEASE.total_seconds() / 4) and not self._stopped.is_set():
                try:
                    lease.renew()
                except SupersededError:
                    return
                except StorageError as error:
                    _log.warning("A job's lease could not be renewed: %s", error)

        self._lease = lease
        threading.Thread(target=keep_alive, name="afterword-lease", daemon=True).start()
        try:
            yield
        finally:
            self._lease = None
            ended.set()
