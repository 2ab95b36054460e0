"""Commands that learn facts with a model, and that run and show background jobs."""

import signal
import sys
from typing import Annotated, Any

from typer import Argument, Option

from afterword import Job, RefusedFact
from afterword.cli import facts, output
from afterword.cli.options import (
    Database,
    LogLevel,
    Model,
    Place,
    ThreadName,
    chosen_threads,
    json_option,
)
from afterword.cli.output import Output, counted


def learn(
    place: Place,
    out: Output,
    model: Model,
    thread: Annotated[str | None, Option(help="Learn only from this thread.")] = None,
) -> None:
    """Have a model note facts from the messages that it has not read, such as imported ones."""
    scope = place.open_memory(encode=True, model=model).scope(*place.labels)
    threads, changes = chosen_threads(scope, thread), []
    with output.progress_bars() as progress:
        for done, one in enumerate(threads):
            progress("learning", done, len(threads))
            changes += scope.thread(one.name).learn()
    facts.show_versions(out, changes, "Nothing new was learned.")


def settings(
    place: Place,
    out: Output,
    focus: Annotated[str | None, Option(help="What is worth remembering, in your words.")] = None,
    review: Annotated[bool | None, Option(help="Hold what is learned for approval.")] = None,
    role: Annotated[
        list[str] | None, Option(help="Whose messages to learn from. By default, the user's.")
    ] = None,
    trust: Annotated[
        bool | None, Option(help="Let the model replace a fact even if no check confirms that.")
    ] = None,
    share_lessons: Annotated[
        bool | None, Option(help="Let the scopes below share what overcame a tool's error.")
    ] = None,
    profile: Annotated[
        str | None, Option(metavar="JSON", help="A typed profile's JSON schema, or false for none.")
    ] = None,
    reset: Annotated[bool, Option("--reset", help="Drop the settings that are not given.")] = False,
) -> None:
    """Show the settings for what a model learns in a scope, or change those that are given."""
    from afterword.api import administration

    roles: Any = role or None
    given = {"focus": focus, "review": review, "roles": roles, "trust": trust}
    given |= {"profile": json_option(profile, "--profile"), "share_lessons": share_lessons}
    changes = {name: value for name, value in given.items() if value is not None}
    # A setting is nobody's memory, so the root need not be named for it.
    scope = place.open(create=bool(reset or changes), may_be_root=True)
    if reset or changes:
        own = {} if reset else administration.own_learning(scope)
        scope.set_learning(**own | changes)
    now = scope.learning()
    rows = [
        ("focus", now.focus or "the default"),
        ("review", now.review),
        ("roles", ", ".join(now.roles)),
        ("trust", now.trust),
        ("share lessons", now.share_lessons),
        ("profile", now.profile.get("title", "untitled") if now.profile else "none"),
    ]
    out.table(now, ("Setting", "Value"), rows, "")


def refused(place: Place, out: Output) -> None:
    """Show the facts that a model proposed and the checks refused, with the reasons."""

    def row(one: RefusedFact) -> output.Row:
        cited = output.cited(one.thread, one.message, one.quote)
        return one.stored_at, "\n".join((one.text, cited, one.reason))

    found = place.open().refused()
    out.table(found, ("When", "Proposal"), map(row, found), "Nothing was refused.")


def report(
    place: Place,
    out: Output,
    thread: ThreadName,
    worked: Annotated[bool, Option("--worked/--failed", help="Whether it did what was wanted.")],
    feedback: Annotated[str | None, Option(help="A few words on why.")] = None,
) -> None:
    """Say how an agent's latest run in a thread turned out, so that a similar task can learn."""
    episode = place.open(encode=True).thread(thread).report(worked, feedback)
    out.lines(episode, "Noted." if episode else "Not noted: the run is withheld or forgotten.")


def jobs(
    place: Place,
    out: Output,
    ids: Annotated[list[str] | None, Argument(help="Only the jobs with these ids.")] = None,
    retry: Annotated[bool, Option("--retry", help="Make jobs with an error due again.")] = False,
) -> None:
    """Show the background jobs that are waiting, running or failed."""

    def row(job: Job) -> output.Row:
        work = f"{job.kind} {job.thread or ''}\nin {output.path(job.scope)}"
        words = "\n".join(filter(None, (work, job.error)))
        return job.id, job.status, job.attempts, job.run_at, words

    scope = place.open()
    if retry:
        output.notice(f"Retrying {counted(scope.retry_jobs(*ids or ()), 'job')}.")
    found = [job for job in scope.jobs() if not ids or job.id in ids]
    headings = ("Id", "Status", "Tries", "Due (UTC)", "Job")
    out.table(found, headings, map(row, found), "No jobs are waiting.")


def worker(
    database: Database,
    out: Output,
    model: Model,
    once: Annotated[bool, Option("--once", help="Try every pending job once, then exit.")] = False,
    log_level: LogLevel = "info",
) -> None:
    """Run background jobs, such as learning. Any number of workers may share a database.

    With --once, the exit status is 1 if a job has an error.
    """
    from afterword.api import administration

    output.show_log(log_level)
    # Exiting through an exception returns the running job to the queue.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    memory = database.open_memory(encode=True, model=model)
    administration.load_model(memory)
    if once:
        done = memory.work()
        administration.finish_rebuilds(memory)
    else:
        output.notice("Waiting for jobs. Press Ctrl-C to stop.")
        done = administration.serve_jobs(memory)
    troubled = sum(job.error is not None for job in memory.scope().jobs())
    words = f"Finished {counted(done, 'job')}; {troubled:,} with an error remain."
    out.lines({"done": done, "with_errors": troubled}, words)
    if troubled:
        sys.exit(1)
