"""A job's life: enqueued with its cause, leased, and then done, tried again or failed."""

import os
import re
import secrets
import socket
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from afterword.base import paths
from afterword.base.language import words
from afterword.base.paths import Labels
from afterword.errors import NotFoundError
from afterword.records import Job
from afterword.storage.database import Database
from afterword.storage.rows import JobRow
from afterword.storage.tables import jobs
from afterword.storage.transaction import Transaction

LEASE = timedelta(seconds=60)
MAX_ATTEMPTS = 8
_FIRST_RETRY = timedelta(seconds=5)
_RELEASED = {"lease": None, "leased_until": None}
_REMOVED = "The details were removed along with a memory, since they could have quoted it."
# How an error opens, before it has the chance to quote: with its type, and perhaps an HTTP status.
_OPENING = re.compile(
    r"(?:The model \S+ failed: )?[A-Z]\w*(?=[:(])(?:: (?:Error code: )?[45]\d\d(?= |$))?"
)
# A word that was escaped like this would not be found.
_ESCAPE = re.compile(r"\\[uUx][0-9a-fA-F]{2}|%[89A-F][0-9A-F]|&#")


class SupersededError(Exception):
    """Rolls back a write that is no longer wanted, or whose job another worker has taken.

    Taking a scope's lock creates its row, so even a commit with no changes would bring an erased
    scope back.
    """


@dataclass(frozen=True, slots=True)
class Schedule:
    """Run once the thread has been quiet for `after`, or `within` that long of its cause."""

    after: timedelta
    within: timedelta


def enqueue(transaction: Transaction, kind: str, thread: int, schedule: Schedule) -> None:
    now = datetime.now(UTC)
    job = jobs.for_thread(transaction, kind, thread)
    deadline = job.deadline if job and job.deadline else now + schedule.within
    run_at = min(now + schedule.after, deadline)
    if job is None:
        identity = {"id": secrets.token_hex(8), "kind": kind, "thread": thread, "created_at": now}
        counts = {"attempts": 0, "causes": 1, "failed": False}
        jobs.add(transaction, {**identity, **counts, "run_at": run_at, "deadline": deadline})
        return
    # A new message neither cuts a back-off short nor hides a failure; it earns one more try.
    run_at = max(run_at, job.run_at) if job.error else run_at
    attempts = min(job.attempts, MAX_ATTEMPTS - 1)
    changes = {"run_at": run_at, "deadline": deadline, "attempts": attempts, "failed": False}
    jobs.change(transaction, job.id, causes=job.causes + 1, **changes)


def is_held(job: JobRow) -> bool:
    if job.lease is None or job.leased_until is None or job.leased_until <= datetime.now(UTC):
        return False
    return may_be_alive(job.lease)


def new_holder() -> str:
    """Make a token for a lease or a removal, from which `may_be_alive` can find this process."""
    return f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(8)}"


def may_be_alive(holder: str) -> bool:
    host, process, _ = holder.rsplit(":", 2)
    if host == socket.gethostname() and os.name == "posix":
        # A holder known to be dead is not waited for. A wrong guess only repeats a model call.
        try:
            with suppress(PermissionError):
                os.kill(int(process), 0)
        except ProcessLookupError:
            return False
    return True


@dataclass(frozen=True, slots=True)
class Lease:
    database: Database
    labels: Labels
    job: JobRow
    token: str
    # The scope's count of removals when the job was taken.
    removals: int

    def check(self, transaction: Transaction) -> JobRow:
        """Raise unless this lease still holds the job. Call it in each transaction that writes."""
        job = jobs.by_id(transaction, self.job.id)
        if job is None or job.lease != self.token:
            raise SupersededError
        return job

    @contextmanager
    def _held(self) -> Iterator[tuple[Transaction, JobRow]]:
        with self.database.writing(self.labels) as transaction:
            yield transaction, self.check(transaction)

    def renew(self) -> None:
        with self._held() as (transaction, job):
            jobs.change(transaction, job.id, leased_until=datetime.now(UTC) + LEASE)

    def finish(self) -> None:
        with self._held() as (transaction, job):
            if job.causes == self.job.causes:
                jobs.remove(transaction, job.id)
            else:  # More work arrived while the job ran.
                jobs.change(transaction, job.id, attempts=0, error=None, **_RELEASED)

    def release(self) -> None:
        """Hand the job back untried."""
        with self._held() as (transaction, job):
            jobs.change(transaction, job.id, attempts=max(job.attempts - 1, 0), **_RELEASED)

    def fail(self, error: str) -> None:
        with self._held() as (transaction, job):
            run_at = datetime.now(UTC) + _FIRST_RETRY * 3 ** (job.attempts - 1)
            failed = job.attempts >= MAX_ATTEMPTS
            error = error if transaction.state.removals == self.removals else bare_cause(error)
            jobs.change(
                transaction, job.id, error=error[:2000], run_at=run_at, failed=failed, **_RELEASED
            )


def claim(database: Database, seen: JobRow) -> Lease | None:
    """Take a job, unless another worker has taken or tried it since it was seen."""
    labels = paths.from_path(seen.path)
    token = new_holder()
    with suppress(SupersededError), database.writing(labels) as transaction:
        job = jobs.by_id(transaction, seen.id)
        if job is None or job.failed or job.attempts != seen.attempts or is_held(job):
            raise SupersededError
        if job.attempts >= MAX_ATTEMPTS:
            error = job.error or "Every worker that took this job stopped before it was done."
            jobs.change(transaction, job.id, failed=True, error=error, **_RELEASED)
            return None
        lease = {"lease": token, "leased_until": datetime.now(UTC) + LEASE}
        jobs.change(transaction, job.id, attempts=job.attempts + 1, deadline=None, **lease)
        return Lease(database, labels, job, token, transaction.state.removals)
    return None


def retry(database: Database, labels: Labels, ids: Collection[str]) -> int:
    with database.transaction(write=False) as connection:
        listed = jobs.listed(connection, labels)
    for id in set(ids) - {job.id for job in listed}:
        raise NotFoundError(
            f"There is no job {id!r} under {paths.describe(labels)}. It may be done."
        )
    chosen = [job for job in listed if (job.id in ids if ids else job.error)]
    for job in chosen:
        with suppress(SupersededError), database.writing(paths.from_path(job.path)) as transaction:
            if jobs.by_id(transaction, job.id) is None:
                raise SupersededError
            jobs.change(transaction, job.id, failed=False, attempts=0, run_at=datetime.now(UTC))
    return len(chosen)


def to_job(row: JobRow) -> Job:
    return Job(
        id=row.id,
        kind=row.kind,
        scope=paths.from_path(row.path),
        thread=row.thread_name,
        status="failed" if row.failed else "running" if is_held(row) else "pending",
        attempts=row.attempts,
        error=row.error,
        created_at=row.created_at,
        run_at=row.run_at,
    )


def cause_opening(error: str) -> str | None:
    """Return the part of an error that names its kind and quotes nothing, if it has one."""
    return found[0] if (found := _OPENING.match(error)) else None


def bare_cause(error: str) -> str:
    """Cut an error down to what cannot be a quote."""
    if error.endswith(_REMOVED):
        return error
    return f"{kind}. {_REMOVED}" if (kind := cause_opening(error)) else _REMOVED


def cut_causes(transaction: Transaction, texts: Collection[str], threads: Collection[int]) -> None:
    """Cut down the errors of the jobs that read these threads, or that have the texts' words."""
    if not (failed := jobs.with_errors(transaction)):
        return
    removed = set().union(*map(_telling_words, texts))
    for job in failed:
        error = job.error or ""
        details = error.removeprefix(cause_opening(error) or "")
        # An error may show a line break as "\n", which must not join the word after it.
        spaced = re.sub(r"\\[nrt]", " ", details)
        shared = removed & _telling_words(f"{details} {spaced}")
        if job.thread in threads or shared or _ESCAPE.search(details):
            jobs.change(transaction, job.id, error=bare_cause(error))


def _telling_words(text: str) -> set[str]:
    return {word.text for word in words.words(text)}.difference(words.FUNCTION_WORDS)
